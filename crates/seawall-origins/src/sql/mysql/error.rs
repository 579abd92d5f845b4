//! What goes wrong on a MySQL connection, and whose fault it is.

use std::io;

use mysql_common::packets::ServerError;

use crate::Failure;

#[derive(Debug)]
pub(super) enum Error {
    Server(ServerError<'static>),
    /// The connection can't be used again.
    Io(io::Error),
    /// Seawall itself won't go on. The connection is in order.
    Declined(Failure),
}

impl From<io::Error> for Error {
    fn from(error: io::Error) -> Self {
        Self::Io(error)
    }
}

impl From<Error> for Failure {
    fn from(error: Error) -> Self {
        let error = match error {
            Error::Server(error) => error,
            Error::Io(error) => return Self::of_transport(&error),
            Error::Declined(failure) => return failure,
        };
        let message = error.message_str().into_owned();
        let state = error.sql_state_ref().map(|state| state.as_str()).unwrap_or_default();
        match (error.error_code(), state.get(..2).unwrap_or_default()) {
            // Too many connections, shutting down, killed, or idle for too long.
            (1040 | 1053 | 1203 | 1226 | 1927 | 4031, _) | (_, "08") => Self::Unreachable(message),
            // Out of disk, memory, threads or statements, or damaged. Codes below 1000 are the
            // system's.
            (..1000 | 1016 | 1021 | 1024 | 1026 | 1030 | 1037 | 1041 | 1114 | 1135, _)
            | (1194 | 1195 | 1461, _)
            // Waited for a lock, ran out of time, or met a change of the table.
            | (1205 | 1206 | 1412 | 1615 | 3024, _)
            | (_, "40" | "70")
            // Our host is blocked, the server is offline, or a proxy can't reach it.
            | (1129 | 3032 | 2000..3000 | 9000..10000, _) => Self::Busy(message),
            (1267 | 1270 | 1271, _) | (_, "21" | "22" | "23" | "45") => Self::Data(message),
            // Most errors share the state HY000, among them those of functions given a bad key.
            _ => Self::Mistake(message),
        }
    }
}
