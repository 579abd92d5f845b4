//! MySQL and MariaDB, through read-only sessions and prepared statements.

mod counterpart;
mod error;
mod handshake;
mod login;
mod primary;
mod settings;
mod sql;
mod values;
mod wire;

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

pub(super) use counterpart::{Counterpart, counterparts};
use mysql_common::packets::Column;
use parking_lot::Mutex;
pub(crate) use primary::Primary;
use seawall::url::Url;
pub(super) use sql::{TABLES, batch, describe, is_view, unfolded_capitals};
use tokio::time::timeout;
pub(crate) use values::time;

use self::error::Error;
use self::handshake::Connector;
use self::wire::{Prepared, Wire};
use super::Dialect;
use super::json::Shaper;
use super::statement::{Parameter, Rows, Shape, Statement};
use crate::Failure;
use crate::address::Remote;

/// Without autocommit, a connection would keep reading its first snapshot.
const SESSION: &str = "SET NAMES utf8mb4, autocommit = 1, sql_select_limit = 18446744073709551615; \
     SET SESSION TRANSACTION READ ONLY";

/// How many statements a connection keeps prepared. The server has one limit for all its clients.
const MAX_PREPARED: usize = 32;

/// The pause before each try to kill a query. Behind a balancer, only some tries reach its server.
const KILL_PAUSES_MS: [u64; 10] = [20, 20, 50, 50, 100, 200, 400, 800, 1600, 3200];

#[derive(Clone)]
pub struct Driver(Arc<Shared>);

struct Shared {
    connector: Connector,
    /// Whether each text column that was seen, by schema, table and name, is MariaDB's JSON.
    holds_json: Mutex<HashMap<[String; 3], bool>>,
}

impl Driver {
    pub(super) fn new(remote: &Remote<Url>) -> Result<Self, String> {
        let connector = Connector::new(remote)?;
        Ok(Self(Arc::new(Shared { connector, holds_json: Mutex::default() })))
    }

    pub(super) async fn connect(&self) -> Result<Connection, Failure> {
        let (mut wire, id) = self.0.connector.connect().await?;
        let remedy = "check the user, password and database in the URL";
        wire.run(SESSION).await.map_err(|error| Failure::from(error).in_connecting(remedy))?;
        let label = format!("/* seawall {:016x} */", fastrand::u64(..));
        Ok(Connection { wire, id, label, prepared: HashMap::new(), driver: self.clone() })
    }

    /// `None` until the column's table has been looked at.
    fn holds_json(&self, column: &Column) -> Option<bool> {
        if values::may_be_json(column) {
            self.0.holds_json.lock().get(&values::source(column)).copied()
        } else {
            Some(false)
        }
    }
}

pub(super) struct Connection {
    wire: Wire,
    /// The server's number for it. Another server has the same numbers for other connections.
    id: u32,
    /// A comment that begins each of its statements, and no other connection's.
    label: String,
    /// By their SQL.
    prepared: HashMap<String, Prepared>,
    driver: Driver,
}

impl Connection {
    pub(super) async fn run(&mut self, statement: &Statement, rows: &Rows) -> Result<(), Failure> {
        let outcome = self.read(statement, rows).await;
        // A user's SQL may have set variables or taken locks.
        if statement.shape == Shape::Object && !matches!(outcome, Err(Failure::Unreachable(_))) {
            self.reset().await.map_err(|error| Failure::from(error).into_unreachable())?;
        }
        outcome
    }

    async fn reset(&mut self) -> Result<(), Error> {
        self.prepared.clear();
        self.wire.reset().await?;
        self.wire.run(SESSION).await
    }

    async fn read(&mut self, statement: &Statement, rows: &Rows) -> Result<(), Failure> {
        let is_description = matches!(statement.shape, Shape::Columns | Shape::Parameters);
        if is_description {
            // One that is prepared already would describe the table as it was.
            self.unprepare_all().await?;
        }
        let prepared = self.prepare(&statement.sql).await?;
        if prepared.parameters.len() != statement.parameters.len() {
            return Err(Failure::Mistake("the SQL has a `?` of its own".into()));
        }
        if is_description {
            let Prepared { columns, parameters, .. } = &prepared;
            let described = if statement.shape == Shape::Columns { columns } else { parameters };
            for column in described.iter() {
                rows.send(values::description(column)).await;
            }
            return Ok(());
        }
        let (columns, holds_json) = self.execute(&prepared, statement).await?;
        let shaper = Shaper::new(statement.shape, columns.iter().map(|column| column.name_str()));
        while let Some(row) = self.wire.read_row(&columns).await? {
            let cells = columns.iter().zip(&holds_json).enumerate();
            let cells = cells.map(|(at, (column, holds_json))| {
                let cell = values::cell(&row[at], column);
                if *holds_json { cell.embedded() } else { cell }
            });
            rows.send(shaper.row(cells)).await;
        }
        Ok(())
    }

    async fn prepare(&mut self, sql: &str) -> Result<Prepared, Error> {
        if let Some(prepared) = self.prepared.get(sql) {
            return Ok(prepared.clone());
        }
        if self.prepared.len() >= MAX_PREPARED {
            self.unprepare_all().await?;
        }
        let prepared = self.wire.prepare(&format!("{} {sql}", self.label)).await?;
        self.prepared.insert(sql.to_owned(), prepared.clone());
        Ok(prepared)
    }

    async fn unprepare_all(&mut self) -> Result<(), Error> {
        for prepared in std::mem::take(&mut self.prepared).into_values() {
            self.wire.unprepare(prepared.id).await?;
        }
        Ok(())
    }

    /// Gives the result's columns, and whether each holds JSON. Its rows are still to be read.
    async fn execute(
        &mut self,
        prepared: &Prepared,
        statement: &Statement,
    ) -> Result<(Arc<[Column]>, Vec<bool>), Failure> {
        let parameters: Vec<_> = statement.parameters.iter().map(values::parameter).collect();
        let mut columns = prepared.columns.clone();
        loop {
            self.learn_json_columns(&columns).await?;
            let result = self.wire.execute(prepared.id, &parameters).await;
            columns = result.map_err(|error| execution_failure(error, statement))?;
            let holds_json = columns.iter().map(|column| self.driver.holds_json(column));
            if let Some(holds_json) = holds_json.collect() {
                return Ok((columns, holds_json));
            }
            // The table has gained a column since the statement was prepared.
            while self.wire.read_row(&columns).await?.is_some() {}
        }
    }

    /// MariaDB's JSON is text with a check, and only the table's definition shows that.
    async fn learn_json_columns(&mut self, columns: &[Column]) -> Result<(), Failure> {
        for column in columns {
            if self.driver.holds_json(column).is_some() {
                continue;
            }
            let source = values::source(column);
            let [schema, table, name] = source.each_ref().map(|name| Dialect::MySql.quote(name));
            let show = format!("{} SHOW CREATE TABLE {schema}.{table}", self.label);
            let definition = match self.wire.query(&show).await.map_err(Failure::from) {
                Err(failure) if failure.is_passing() => return Err(failure),
                // A derived table has no definition, and a user with only some columns may not see
                // it.
                shown => shown.ok().and_then(|rows| rows.first()?.get_opt::<String, _>(1)?.ok()),
            };
            let holds_json = definition.is_some_and(|definition| {
                definition.contains(&format!("CHECK (json_valid({name}))"))
            });
            self.driver.0.holds_json.lock().insert(source, holds_json);
        }
        Ok(())
    }

    pub(super) async fn answers_ping(&mut self) -> bool {
        self.wire.ping().await.is_ok()
    }

    pub(super) async fn close(mut self) {
        self.wire.quit().await;
    }

    /// The server notices that a client has left only when the statement ends, so it is killed from
    /// another connection.
    pub(super) async fn stop(mut self) {
        self.wire.quit().await;
        for pause in KILL_PAUSES_MS.map(Duration::from_millis) {
            if timeout(pause, self.wire.closed()).await.is_ok() {
                return;
            }
            let Ok(mut other) = self.driver.connect().await else { continue };
            let killed = other.kill(self.id, &self.label).await;
            other.close().await;
            if matches!(killed, Ok(true)) {
                return;
            }
        }
    }

    /// Kills the connection `id` only if it runs a statement with `label`, and says whether it did.
    /// After a failover or through a balancer this may be another server, where `id` is a stranger's.
    async fn kill(&mut self, id: u32, label: &str) -> Result<bool, Error> {
        let length = label.len();
        let look = format!(
            "SELECT LEFT(info, {length}) FROM information_schema.processlist WHERE id = {id}"
        );
        let shown = self.wire.query(&look).await?;
        let is_ours = shown.iter().any(|row| row.as_ref(0) == Some(&label.into()));
        if is_ours {
            self.wire.run(&format!("KILL CONNECTION {id}")).await?;
        }
        Ok(is_ours)
    }
}

fn execution_failure(error: Error, statement: &Statement) -> Failure {
    let Error::Server(report) = &error else { return error.into() };
    let is_foreign =
        |parameter: &Parameter| matches!(parameter, Parameter::Text(text) if !text.is_ascii());
    match report.error_code() {
        // The key has a character that the column's character set lacks.
        1267 | 1270 | 1271 | 3988 if statement.parameters.iter().any(is_foreign) => {
            Failure::ImpossibleKey(report.message_str().into())
        }
        // The key is compared with a date, and is none.
        1525 => Failure::ImpossibleKey(report.message_str().into()),
        _ => error.into(),
    }
}
