//! MySQL and MariaDB, through read-only sessions and prepared statements.

mod sql;
mod values;

use std::collections::HashMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use mysql_async::prelude::Queryable;
use mysql_async::{
    Conn, DriverError, Error, IoError, Opts, OptsBuilder, ServerError, SslOpts, UrlError,
};
use parking_lot::Mutex;
pub(super) use sql::{TABLES, batch, describe, is_view};

use super::Dialect;
use super::json::Shaper;
use super::statement::{Parameter, Rows, Shape, Statement};
use crate::address::Remote;
use crate::tls::Mode;
use crate::{Failure, KEEPALIVE};

/// Without autocommit, a connection would keep reading its first snapshot.
/// A warm-up reads its list no faster than it loads, which the server must wait for.
const SESSION: &str = "SET NAMES utf8mb4, autocommit = 1, net_write_timeout = 3600, \
     sql_select_limit = 18446744073709551615; \
                       SET SESSION TRANSACTION READ ONLY";

#[derive(Clone)]
pub struct Driver(Arc<Shared>);

struct Shared {
    options: Opts,
    /// The same without TLS, if the URL allows that.
    plain: Option<Opts>,
    lacks_tls: AtomicBool,
    /// Whether each text column that was seen, by schema, table and name, is MariaDB's JSON.
    holds_json: Mutex<HashMap<[String; 3], bool>>,
}

impl Driver {
    pub(super) fn new(remote: &Remote) -> Result<Self, String> {
        let written = Opts::from_url(remote.url.as_str()).map_err(|error| match error {
            UrlError::UnknownParameter { param } => {
                format!("`{param}` is not a parameter that Seawall knows; remove it")
            }
            _ => {
                "this is not a MySQL URL; write it like \"mysql://user:${PASSWORD}@host:3306/name\""
                    .to_owned()
            }
        })?;
        let mode = if written.ssl_opts().is_some() { Mode::Verify } else { remote.tls.mode };
        // The driver would announce TLS on a socket, and then go on without it.
        let mode = match (written.socket(), mode) {
            (None, mode) => mode,
            (Some(_), Mode::Prefer | Mode::Disable) => Mode::Disable,
            (Some(_), Mode::NoVerify | Mode::Verify) => {
                return Err("a `socket` has no TLS; remove `sslmode` and `tls_ca`".into());
            }
        };
        let authorities = remote.tls.authorities();
        let tls = SslOpts::default()
            .with_disable_built_in_roots(remote.tls.authority.is_some())
            .with_root_certs(
                authorities.into_iter().map(|authority| authority.to_vec().into()).collect(),
            )
            .with_danger_accept_invalid_certs(mode != Mode::Verify);
        let plain = OptsBuilder::from_opts(written)
            .prefer_socket(false)
            .tcp_keepalive(Some(KEEPALIVE))
            .setup(vec![SESSION]);
        Ok(Self(Arc::new(Shared {
            options: plain.clone().ssl_opts((mode != Mode::Disable).then_some(tls)).into(),
            plain: (mode == Mode::Prefer).then(|| plain.into()),
            lacks_tls: AtomicBool::new(false),
            holds_json: Mutex::default(),
        })))
    }

    pub(super) async fn connect(&self) -> Result<Connection, Failure> {
        let Shared { options, plain, lacks_tls, .. } = &*self.0;
        // A server counts each broken-off handshake against our host, so one that lacks TLS is
        // asked only once.
        let first = plain.as_ref().filter(|_| lacks_tls.load(Ordering::Relaxed)).unwrap_or(options);
        let connected = match (Conn::new(first.clone()).await, plain) {
            (Err(Error::Driver(DriverError::NoClientSslFlagFromServer)), Some(plain)) => {
                lacks_tls.store(true, Ordering::Relaxed);
                Conn::new(plain.clone()).await
            }
            (connected, _) => connected,
        };
        let connection = connected.map_err(|error| {
            lacks_tls.store(false, Ordering::Relaxed);
            match error {
                Error::Driver(DriverError::NoClientSslFlagFromServer) => Failure::Barred(
                    "the server does not support TLS; \
                         turn TLS on there, or remove `sslmode` and `tls_ca`"
                        .into(),
                ),
                Error::Server(_) => Failure::from(error)
                    .in_connecting("check the user, password and database in the URL"),
                _ => error.into(),
            }
        })?;
        Ok(Connection { connection, driver: self.clone() })
    }
}

pub(super) struct Connection {
    connection: Conn,
    driver: Driver,
}

impl Connection {
    pub(super) async fn run(&mut self, statement: &Statement, rows: &Rows) -> Result<(), Failure> {
        let outcome = self.read(statement, rows).await;
        // A user's SQL may have set variables or taken locks.
        if statement.shape == Shape::Object && !matches!(outcome, Err(Failure::Unreachable(_))) {
            self.connection
                .reset()
                .await
                .map_err(|error| Failure::Unreachable(error.to_string()))?;
        }
        outcome
    }

    async fn read(&mut self, statement: &Statement, rows: &Rows) -> Result<(), Failure> {
        let prepared = self.connection.prep(statement.sql.as_str()).await?;
        if usize::from(prepared.num_params()) != statement.parameters.len() {
            return Err(Failure::Mistake("the SQL has a `?` of its own".into()));
        }
        if statement.shape == Shape::Columns {
            for column in prepared.columns().iter() {
                rows.send(vec![
                    Some(column.name_str().into_owned()),
                    Some(values::family(column).to_owned()),
                    Some(column.decimals().to_string()),
                ])
                .await;
            }
            // Kept in the cache, it would describe the table as it was.
            return Ok(self.connection.close(prepared).await?);
        }
        if statement.shape != Shape::Text {
            self.learn_json_columns(&prepared.columns()).await?;
        }
        let parameters: Vec<_> = statement.parameters.iter().map(values::parameter).collect();
        let result = self.connection.exec_iter(prepared, parameters).await;
        let mut result = result.map_err(|error| execution_failure(error, statement))?;
        let columns = result.columns().unwrap_or_default();
        let shaper = Shaper::new(statement.shape, columns.iter().map(|column| column.name_str()));
        let holds_json: Vec<_> =
            columns.iter().map(|column| self.driver.holds_json(column) == Some(true)).collect();
        while let Some(row) = result.next().await? {
            let cells = columns.iter().zip(&holds_json).enumerate();
            rows.send(shaper.row(
                cells.map(|(at, (column, holds_json))| values::cell(&row[at], column, *holds_json)),
            ))
            .await;
        }
        Ok(result.drop_result().await?)
    }

    /// MariaDB's JSON is text with a check, and only the table's definition shows that.
    async fn learn_json_columns(&mut self, columns: &[mysql_async::Column]) -> Result<(), Failure> {
        for column in columns {
            if self.driver.holds_json(column).is_some() {
                continue;
            }
            let source = values::source(column);
            let [schema, table, name] = source.each_ref().map(|name| Dialect::MySql.quote(name));
            let shown = self
                .connection
                .query_first::<mysql_async::Row, _>(format!("SHOW CREATE TABLE {schema}.{table}"))
                .await;
            let definition = match shown.map_err(Failure::from) {
                Err(failure) if failure.is_passing() => return Err(failure),
                // A derived table has no definition, and a user with only some columns may not see
                // it.
                shown => shown.ok().flatten().and_then(|row| row.get_opt::<String, _>(1)?.ok()),
            };
            let holds_json = definition.is_some_and(|definition| {
                definition.contains(&format!("CHECK (json_valid({name}))"))
            });
            self.driver.0.holds_json.lock().insert(source, holds_json);
        }
        Ok(())
    }

    /// Ends the whole connection: ending only the query would do nothing if it hasn't begun yet.
    pub(super) async fn stop(self) {
        if let Ok(mut other) = self.driver.connect().await {
            let _ = other
                .connection
                .query_drop(format!("KILL CONNECTION {}", self.connection.id()))
                .await;
        }
    }
}

impl Driver {
    /// `None` until the column's table has been looked at.
    fn holds_json(&self, column: &mysql_async::Column) -> Option<bool> {
        if values::may_be_json(column) {
            self.0.holds_json.lock().get(&values::source(column)).copied()
        } else {
            Some(false)
        }
    }
}

fn execution_failure(error: Error, statement: &Statement) -> Failure {
    let is_foreign =
        |parameter: &Parameter| matches!(parameter, Parameter::Text(text) if !text.is_ascii());
    match error {
        // The key has a character that the column's character set lacks.
        Error::Server(ServerError { code: 1267 | 1270 | 1271 | 3988, message, .. })
            if statement.parameters.iter().any(is_foreign) =>
        {
            Failure::ImpossibleKey(message)
        }
        // The key is compared with a date, and is none.
        Error::Server(ServerError { code: 1525, message, .. }) => Failure::ImpossibleKey(message),
        error => error.into(),
    }
}

impl From<Error> for Failure {
    fn from(error: Error) -> Self {
        let error = match error {
            Error::Server(error) => error,
            Error::Driver(DriverError::PacketTooLarge) => return Self::too_large(),
            Error::Driver(DriverError::Params(_) | DriverError::MixedParams) => {
                return Self::Mistake("the SQL has a `:name` parameter of its own".into());
            }
            // Each of its two wrappers would add "Input/output error".
            Error::Io(IoError::Io(error)) => return Self::of_transport(&error),
            error => return Self::of_transport(&error),
        };
        match (error.code, error.state.get(..2).unwrap_or_default()) {
            // Too many connections, shutting down, killed, or idle for too long.
            (1040 | 1053 | 1203 | 1226 | 1927 | 4031, _) | (_, "08") => {
                Self::Unreachable(error.message)
            }
            // Out of disk, memory, threads or statements, or damaged. Codes below 1000 are the
            // system's.
            (..1000 | 1016 | 1021 | 1024 | 1026 | 1030 | 1037 | 1041 | 1114 | 1135, _)
            | (1194 | 1195 | 1461, _)
            // Waited for a lock, ran out of time, or met a change of the table.
            | (1205 | 1206 | 1412 | 1615 | 3024, _)
            | (_, "40" | "70")
            // Our host is blocked, the server is offline, or a proxy can't reach it.
            | (1129 | 3032 | 2000..3000 | 9000..10000, _) => Self::Busy(error.message),
            (1267 | 1270 | 1271, _) | (_, "21" | "22" | "23" | "45") => Self::Data(error.message),
            // Most errors share the state HY000, among them those of functions given a bad key.
            _ => Self::Mistake(error.message),
        }
    }
}
