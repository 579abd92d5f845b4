//! A connection of its own to the primary, for following its changes.

use mysql_common::value::Value;

use super::Driver;
use super::error::Error;
use super::wire::{OK, Wire};
use crate::Failure;

/// These make `SHOW CREATE TABLE` give one form, and keep it from queuing long behind a migration.
const SESSION: &str =
    "SET sql_mode = '', sql_quote_show_create = 1, lock_wait_timeout = 1, wait_timeout = 600";

pub(crate) struct Primary {
    wire: Wire,
}

impl Driver {
    /// Connects in a task of its own, since MySQL counts a broken-off handshake against this host.
    pub(crate) async fn connect_to_primary(&self) -> Result<Primary, Failure> {
        let driver = self.clone();
        let connecting = async move { crate::connect_in_time(driver.connect()).await };
        let mut wire = tokio::spawn(connecting).await??.wire;
        wire.run(SESSION).await?;
        Ok(Primary { wire })
    }
}

impl Primary {
    /// NULL is empty.
    pub(crate) async fn rows(&mut self, sql: &str) -> Result<Vec<Vec<String>>, Failure> {
        let text = |value| match value {
            Value::Bytes(bytes) => String::from_utf8_lossy(&bytes).into_owned(),
            _ => String::new(),
        };
        let rows = self.wire.query(sql).await?;
        Ok(rows.into_iter().map(|row| row.unwrap().into_iter().map(text).collect()).collect())
    }

    pub(crate) async fn run(&mut self, sql: &str) -> Result<(), Failure> {
        Ok(self.wire.run(sql).await?)
    }

    /// From now on the connection gives only events.
    pub(crate) async fn request_binlog(&mut self, file: &str, offset: u32) -> Result<(), Failure> {
        // The server ends any other stream with the same id, so it must be unlike a replica's.
        Ok(self.wire.request_binlog(fastrand::u32(1 << 31..), file, offset).await?)
    }

    pub(crate) async fn read_event(&mut self) -> Result<&[u8], Failure> {
        match self.wire.read().await {
            Ok([OK, event @ ..]) => Ok(event),
            Ok(_) => Err(Failure::Unreachable("the server ended the binlog".into())),
            // Access is denied.
            Err(Error::Server(error)) if matches!(error.error_code(), 1045 | 1227) => {
                Err(Failure::Barred(error.message_str().into()))
            }
            Err(error) => Err(Failure::from(error).into_unreachable()),
        }
    }

    pub(crate) async fn close(mut self) {
        self.wire.quit().await;
    }
}
