//! The connections to one database. They are opened as statements need them, and soon closed again:
//! the database has only so many, and the application needs its share.

use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::sync::{Arc, OnceLock, Weak};
use std::time::Duration;

use parking_lot::Mutex;
use tokio::sync::oneshot;
use tokio::time::{Instant, sleep, timeout};

use super::statement::{Rows, Statement};
use super::{Dialect, mysql, postgres, sqlite};
use crate::{Address, Failure, connect_in_time};

/// A connection that has idled this long is closed by the next sweep.
const MAX_IDLE: Duration = Duration::from_secs(2);
const SWEEP_INTERVAL: Duration = Duration::from_millis(250);
/// Places can move between processes about this often.
const IN_USE_SWEEP_INTERVAL: Duration = Duration::from_millis(25);

/// A connection that has idled this long must answer a ping before it is used. After a failover,
/// one to the old server may be neither closed nor answered, and would cost a load its whole time.
const PING_AFTER: Duration = Duration::from_millis(250);
const PING_TIMEOUT: Duration = Duration::from_millis(500);

/// How long a database gets to stop a query that nobody waits for, or to take a goodbye.
const STOP_TIMEOUT: Duration = Duration::from_secs(10);

pub(crate) enum Driver {
    Sqlite(sqlite::Driver),
    Postgres(postgres::Driver),
    MySql(mysql::Driver),
}

impl Driver {
    /// Makes no connection yet.
    pub(crate) fn of(address: &Address) -> Result<Self, String> {
        match address {
            Address::Sqlite(path) => Ok(Self::Sqlite(sqlite::Driver::new(path))),
            Address::Postgres(remote) => postgres::Driver::new(remote).map(Self::Postgres),
            Address::MySql(remote) => mysql::Driver::new(remote).map(Self::MySql),
            Address::Http(_) => Err("it is not a database".into()),
        }
    }

    async fn connect(&self) -> Result<Connection, Failure> {
        Ok(match self {
            Self::Sqlite(driver) => Connection::Sqlite(driver.connect().await?),
            Self::Postgres(driver) => Connection::Postgres(Box::new(driver.connect().await?)),
            Self::MySql(driver) => Connection::MySql(Box::new(driver.connect().await?)),
        })
    }
}

enum Connection {
    Sqlite(sqlite::Connection),
    Postgres(Box<postgres::Connection>),
    MySql(Box<mysql::Connection>),
}

impl Connection {
    async fn run(&mut self, statement: &Statement, rows: &Rows) -> Result<(), Failure> {
        match self {
            Self::Sqlite(connection) => connection.run(statement, rows).await,
            Self::Postgres(connection) => connection.run(statement, rows).await,
            Self::MySql(connection) => connection.run(statement, rows).await,
        }
    }

    async fn answers_ping(&mut self) -> bool {
        match self {
            Self::Sqlite(_) => true,
            Self::Postgres(connection) => connection.answers_ping().await,
            Self::MySql(connection) => connection.answers_ping().await,
        }
    }

    /// Ends a connection that is in the middle of a statement.
    async fn stop(self) {
        match self {
            // Dropping it interrupts it.
            Self::Sqlite(_) => {}
            Self::Postgres(connection) => connection.stop().await,
            Self::MySql(connection) => connection.stop().await,
        }
    }

    /// Ends an idle connection with a goodbye, without which the server would log a warning.
    async fn close(self) {
        match self {
            Self::Sqlite(_) => {}
            Self::Postgres(connection) => connection.close().await,
            Self::MySql(connection) => connection.close().await,
        }
    }
}

pub(super) struct Pool {
    driver: Driver,
    /// Each with the time of its last use, the latest last. That one is taken first, so that those
    /// which aren't needed stay idle, and close. The engine caps the statements, and so this list.
    idle: Mutex<Vec<(Connection, Instant)>>,
    /// The statements that are running.
    busy: AtomicUsize,
    /// The origin whose places these connections serve.
    pub budget: OnceLock<seawall::Origin>,
}

impl Pool {
    pub(super) fn new(driver: Driver) -> Arc<Self> {
        let pool = Arc::new(Self {
            driver,
            idle: Mutex::default(),
            busy: 0.into(),
            budget: OnceLock::new(),
        });
        tokio::spawn(close_idle(Arc::downgrade(&pool)));
        pool
    }

    pub(super) fn dialect(&self) -> Dialect {
        match self.driver {
            Driver::Sqlite(_) => Dialect::Sqlite,
            Driver::Postgres(_) => Dialect::Postgres,
            Driver::MySql(_) => Dialect::MySql,
        }
    }

    /// Dropping the future tells the database to stop.
    pub(super) async fn run(
        self: &Arc<Self>,
        statement: &Statement,
        rows: &Rows,
    ) -> Result<(), Failure> {
        self.busy.fetch_add(1, Relaxed);
        let _ended = scopeguard::guard((), |()| _ = self.busy.fetch_sub(1, Relaxed));
        if let Some(connection) = self.take_idle().await {
            match self.run_on(connection, statement, rows).await {
                // It died while it idled, and the others most likely did too.
                Err(Failure::Unreachable(_)) if !rows.has_begun() => self.idle.lock().clear(),
                outcome => return outcome,
            }
        }
        self.run_on(self.open().await?, statement, rows).await
    }

    async fn take_idle(&self) -> Option<Connection> {
        let (mut connection, last_used) = self.idle.lock().pop()?;
        if last_used.elapsed() < PING_AFTER {
            return Some(connection);
        }
        // Unless it answers, the older ones go too, even if the caller leaves during the ping.
        let drop_older = scopeguard::guard((), |()| {
            self.idle.lock().retain(|(_, other)| *other > last_used);
        });
        timeout(PING_TIMEOUT, connection.answers_ping()).await.ok().filter(|&answers| answers)?;
        scopeguard::ScopeGuard::into_inner(drop_older);
        Some(connection)
    }

    /// Connects in a task of its own, which finishes even if the caller leaves. MySQL would count a
    /// broken-off handshake against this host, and the next caller can use the connection.
    async fn open(self: &Arc<Self>) -> Result<Connection, Failure> {
        let (pool, (caller, opened)) = (self.clone(), oneshot::channel());
        tokio::spawn(async move {
            if let Err(Ok(connection)) = caller.send(connect_in_time(pool.driver.connect()).await) {
                pool.put_back(connection);
            }
        });
        opened.await.map_err(|_| Failure::Unreachable("connecting was cut short".into()))?
    }

    async fn run_on(
        &self,
        connection: Connection,
        statement: &Statement,
        rows: &Rows,
    ) -> Result<(), Failure> {
        // If this future is dropped, the statement would go on in the database.
        let mut running = scopeguard::guard(connection, |connection| {
            if let Ok(runtime) = tokio::runtime::Handle::try_current() {
                runtime.spawn(async { timeout(STOP_TIMEOUT, connection.stop()).await });
            }
        });
        let outcome = running.run(statement, rows).await;
        let connection = scopeguard::ScopeGuard::into_inner(running);
        if !matches!(outcome, Err(Failure::Unreachable(_))) {
            self.put_back(connection);
        }
        outcome
    }

    fn put_back(&self, connection: Connection) {
        self.idle.lock().push((connection, Instant::now()));
    }

    /// Closes the connections that have idled for long. While the fleet is short of places, it also
    /// closes those that have no place behind them, since the place's new holder opens one of its own.
    /// Gives the time until the next sweep.
    fn sweep(&self) -> Duration {
        let stats = self.budget.get().map(seawall::Origin::stats);
        let places = stats.filter(|stats| stats.crowded).map(|stats| stats.places);
        let (mut idle, busy) = (self.idle.lock(), self.busy.load(Relaxed));
        let old = idle.partition_point(|(_, last_used)| last_used.elapsed() >= MAX_IDLE);
        let excess = places.map_or(0, |places| (busy + idle.len()).saturating_sub(places));
        let closing = old.max(excess).min(idle.len());
        for (connection, _) in idle.drain(..closing) {
            tokio::spawn(timeout(STOP_TIMEOUT, connection.close()));
        }
        if busy + idle.len() > 0 { IN_USE_SWEEP_INTERVAL } else { SWEEP_INTERVAL }
    }
}

async fn close_idle(pool: Weak<Pool>) {
    while let Some(pause) = pool.upgrade().map(|pool| pool.sweep()) {
        sleep(pause).await;
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::sql::statement::Shape;

    #[tokio::test]
    async fn no_idle_connection_to_a_replaced_file_outlasts_the_next_query() {
        let [file, next] = [(); 2].map(|()| tempfile::NamedTempFile::new().unwrap());
        let pool = Pool::new(Driver::Sqlite(sqlite::Driver::new(file.path())));
        for _ in 0..3 {
            pool.put_back(pool.open().await.unwrap());
        }
        next.persist(file.path()).unwrap();
        pool.run(&Statement::new("SELECT 1", Shape::Text), &Rows::channel().0).await.unwrap();
        assert_eq!(pool.idle.lock().len(), 1);
    }
}
