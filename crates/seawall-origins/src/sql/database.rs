//! A pool of connections to one database, and the only way to run a statement on it.

use std::future::ready;
use std::path::Path;
use std::sync::{Arc, Weak};
use std::time::Duration;

use futures_util::stream::{self, BoxStream};
use futures_util::{StreamExt, TryStreamExt};
use parking_lot::Mutex;
use tokio::time::{Instant, sleep};

use super::statement::{Row, Rows, Shape, Statement, cell};
use super::{Column, Dialect, mysql, postgres, sqlite};
use crate::address::Remote;
use crate::{Failure, connect_in_time};

/// A connection that has idled this long is closed by the next sweep.
const MAX_IDLE: Duration = Duration::from_secs(300);
const SWEEP_INTERVAL: Duration = Duration::from_secs(60);

/// How long a database gets to stop a query that nobody waits for.
const STOP_TIMEOUT: Duration = Duration::from_secs(10);

pub enum Driver {
    Sqlite(sqlite::Driver),
    Postgres(Box<postgres::Driver>),
    MySql(mysql::Driver),
}

impl Driver {
    pub(crate) fn sqlite(path: &Path) -> Self {
        Self::Sqlite(sqlite::Driver::new(path))
    }

    pub(crate) fn postgres(remote: &Remote) -> Result<Self, String> {
        postgres::Driver::new(remote).map(Box::new).map(Self::Postgres)
    }

    pub(crate) fn mysql(remote: &Remote) -> Result<Self, String> {
        mysql::Driver::new(remote).map(Self::MySql)
    }

    async fn connect(&self) -> Result<Connection, Failure> {
        match self {
            Self::Sqlite(driver) => driver.connect().await.map(Connection::Sqlite),
            Self::Postgres(driver) => {
                driver.connect().await.map(Box::new).map(Connection::Postgres)
            }
            Self::MySql(driver) => driver.connect().await.map(Connection::MySql),
        }
    }
}

enum Connection {
    Sqlite(sqlite::Connection),
    Postgres(Box<postgres::Connection>),
    MySql(mysql::Connection),
}

/// A table or view, and the columns of its primary key.
pub struct TableName {
    /// As a route's `table` spells it.
    pub name: String,
    pub key: Vec<String>,
}

pub struct Database {
    driver: Driver,
    /// The engine caps the queries, so this needs no bound of its own.
    idle: Mutex<Vec<(Connection, Instant)>>,
}

impl Database {
    pub(crate) fn new(driver: Driver) -> Arc<Self> {
        let database = Arc::new(Self { driver, idle: Mutex::default() });
        tokio::spawn(close_idle(Arc::downgrade(&database)));
        database
    }

    pub(super) fn dialect(&self) -> Dialect {
        match self.driver {
            Driver::Sqlite(_) => Dialect::Sqlite,
            Driver::Postgres(_) => Dialect::Postgres,
            Driver::MySql(_) => Dialect::MySql,
        }
    }

    pub(crate) async fn check(self: &Arc<Self>) -> Result<(), Failure> {
        self.all(Statement::new("SELECT 'ok'", Shape::Text)).await.map(drop)
    }

    /// The columns that `select` gives, without running it.
    pub(super) async fn describe(self: &Arc<Self>, select: &str) -> Result<Vec<Column>, Failure> {
        match self.dialect() {
            Dialect::Sqlite => sqlite::describe(self, select).await,
            Dialect::Postgres => postgres::describe(self, select).await,
            Dialect::MySql => mysql::describe(self, select).await,
        }
    }

    pub async fn columns(self: &Arc<Self>, table: &str) -> Result<Vec<Column>, Failure> {
        self.describe(&format!("SELECT * FROM {}", self.dialect().quote_table(table))).await
    }

    /// The user's tables and views, by name.
    pub async fn tables(self: &Arc<Self>) -> Result<Vec<TableName>, Failure> {
        let sql = match self.dialect() {
            Dialect::Sqlite => sqlite::TABLES,
            Dialect::Postgres => postgres::TABLES,
            Dialect::MySql => mysql::TABLES,
        };
        let mut tables: Vec<TableName> = Vec::new();
        for mut row in self.all(Statement::new(sql, Shape::Text)).await? {
            let name = self.dialect().table_name(&cell(&mut row, 0), &cell(&mut row, 1));
            match tables.last_mut() {
                Some(table) if table.name == name => table.key.extend(row.pop().flatten()),
                _ => {
                    tables.push(TableName { name, key: row.pop().flatten().into_iter().collect() })
                }
            }
        }
        Ok(tables)
    }

    pub(super) async fn all(self: &Arc<Self>, statement: Statement) -> Result<Vec<Row>, Failure> {
        self.rows(statement).try_collect().await
    }

    /// Runs `statement` as the stream is read. Dropping the stream tells the database to stop.
    pub(super) fn rows(
        self: &Arc<Self>,
        statement: Statement,
    ) -> BoxStream<'static, Result<Row, Failure>> {
        let (database, (sender, mut receiver)) = (self.clone(), Rows::channel());
        let rows = stream::poll_fn(move |context| receiver.poll_recv(context)).map(Ok);
        let run = async move { database.run(&statement, &sender).await };
        let failure = stream::once(run).filter_map(|outcome| ready(outcome.err().map(Err)));
        // What has arrived is handed out first, so the driver isn't polled for each row.
        stream::select_with_strategy(rows, failure, |(): &mut ()| stream::PollNext::Left).boxed()
    }

    async fn run(&self, statement: &Statement, rows: &Rows) -> Result<(), Failure> {
        let idle = self.idle.lock().pop();
        if let Some((connection, _)) = idle {
            match self.run_on(connection, statement, rows).await {
                // It died while it idled, and its neighbours most likely did too.
                Err(Failure::Unreachable(_)) if !rows.has_begun() => self.idle.lock().clear(),
                outcome => return outcome,
            }
        }
        self.run_on(connect_in_time(self.driver.connect()).await?, statement, rows).await
    }

    async fn run_on(
        &self,
        connection: Connection,
        statement: &Statement,
        rows: &Rows,
    ) -> Result<(), Failure> {
        let mut running = Running(None);
        let outcome = match running.0.insert(connection) {
            Connection::Sqlite(connection) => connection.run(statement, rows).await,
            Connection::Postgres(connection) => connection.run(statement, rows).await,
            Connection::MySql(connection) => connection.run(statement, rows).await,
        };
        if let Some(connection) =
            running.0.take().filter(|_| !matches!(outcome, Err(Failure::Unreachable(_))))
        {
            self.idle.lock().push((connection, Instant::now()));
        }
        outcome
    }
}

async fn close_idle(database: Weak<Database>) {
    loop {
        sleep(SWEEP_INTERVAL).await;
        let Some(database) = database.upgrade() else { return };
        database.idle.lock().retain(|(_, since)| since.elapsed() < MAX_IDLE);
    }
}

/// A connection in the middle of a statement. If it is dropped so, the statement is stopped and the
/// connection closed.
struct Running(Option<Connection>);

impl Drop for Running {
    fn drop(&mut self) {
        let (Some(connection), Ok(runtime)) =
            (self.0.take(), tokio::runtime::Handle::try_current())
        else {
            return;
        };
        runtime.spawn(async move {
            let stop = async {
                match connection {
                    // Dropping it interrupts it.
                    Connection::Sqlite(_) => {}
                    Connection::Postgres(connection) => connection.stop().await,
                    Connection::MySql(connection) => connection.stop().await,
                }
            };
            let _ = tokio::time::timeout(STOP_TIMEOUT, stop).await;
        });
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test]
    async fn an_idle_connection_is_closed_without_another_query() {
        let file = tempfile::NamedTempFile::new().unwrap();
        let database = Database::new(Driver::sqlite(file.path()));
        database.check().await.unwrap();

        tokio::time::pause();
        sleep(MAX_IDLE - SWEEP_INTERVAL).await;
        assert_eq!(database.idle.lock().len(), 1);
        sleep(3 * SWEEP_INTERVAL).await;
        assert_eq!(database.idle.lock().len(), 0);
    }

    #[tokio::test]
    async fn no_idle_connection_to_a_replaced_file_outlasts_the_next_query() {
        let [file, next] = [(); 2].map(|()| tempfile::NamedTempFile::new().unwrap());
        let database = Database::new(Driver::sqlite(file.path()));
        for _ in 0..3 {
            let connection = database.driver.connect().await.unwrap();
            database.idle.lock().push((connection, Instant::now()));
        }
        next.persist(file.path()).unwrap();
        database.check().await.unwrap();
        assert_eq!(database.idle.lock().len(), 1);
    }
}
