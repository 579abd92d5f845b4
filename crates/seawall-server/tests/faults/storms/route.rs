//! One route: its table, its readers and writers, and their history.

use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::Duration;

use parking_lot::Mutex;
use redis::{Cmd, RedisResult, Value};
use seawall_testkit::history::{History, Invalidation, Promises, Read, Seen};
use tokio::task::JoinSet;
use tokio::time::sleep;
use tokio_postgres::Client;

use super::SERVERS;
use super::fleet::{Door, Doors};
use crate::support::{long_run, ms};

/// Clients use this many neighbouring keys at a time, and move on slowly.
const KEYS_IN_USE: usize = 6;
/// Each has its own keys, so a key's versions are committed in order.
const WRITERS: usize = 2;
/// The server's defaults.
const MAX_LAG: Duration = Duration::from_secs(2);
const WAIT: Duration = Duration::from_secs(10);

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Shape {
    Plain,
    Strict,
    Tagged,
    Filtered,
    Stale,
    Spread,
}

pub const ROUTES: [Shape; 6] =
    [Shape::Plain, Shape::Strict, Shape::Tagged, Shape::Filtered, Shape::Stale, Shape::Spread];

impl Shape {
    fn name(self) -> String {
        format!("{self:?}").to_lowercase()
    }

    pub fn config(self) -> String {
        let name = self.name();
        let source = match self {
            Self::Filtered | Self::Spread => format!("table = '{name}_rows'"),
            // It reads, and then dawdles, so that writes overtake it.
            _ => format!(
                "query = 'SELECT version FROM {name}_rows, pg_sleep(random() / 20) WHERE id = {{id}}'"
            ),
        };
        let options = match self {
            Self::Plain => "",
            Self::Strict => "consistency = 'strict'",
            Self::Tagged => "tags = ['all', 'row:{id}']",
            Self::Filtered => "filter = true",
            Self::Stale => "stale_while_refresh = '1m'",
            Self::Spread => "local = false\nspread = 3",
        };
        let ttl = self.ttl().as_secs();
        format!(
            "[route.{name}]\nkey = '{name}:{{id:int}}'\norigin = 'db'\nttl = '{ttl}s'\n\
             {source}\n{options}\n"
        )
    }

    /// Long, so that expiry doesn't mend what an invalidation missed.
    fn ttl(self) -> Duration {
        Duration::from_secs(if self == Self::Stale { 1 } else { 60 })
    }

    /// The first key in use at `time`. Only a key that never had a row tries a filter.
    fn first_key(self, time: Duration) -> usize {
        time.as_secs() as usize / if self == Self::Filtered { 2 } else { 5 }
    }
}

pub struct Route {
    shape: Shape,
    name: String,
    pub history: Mutex<History>,
    stopped: AtomicBool,
}

impl Route {
    pub async fn create(shape: Shape, sql: &Client) -> Self {
        let spare = Duration::from_secs(600);
        let keys = shape.first_key(long_run().unwrap_or_default() + spare) + KEYS_IN_USE;
        let name = shape.name();
        let statements = format!(
            "CREATE TABLE {name}_rows (id bigint PRIMARY KEY, version bigint NOT NULL);
             INSERT INTO {name}_rows SELECT id, 0 FROM generate_series(0, {keys}, 3) AS id"
        );
        sql.batch_execute(&statements).await.unwrap();
        let history = History::new((0..keys).map(|key| key % 3 == 0));
        Self { shape, name, history: Mutex::new(history), stopped: AtomicBool::new(false) }
    }

    pub fn start_clients(
        self: &Arc<Self>,
        clients: &mut JoinSet<()>,
        doors: &Doors,
        sql: &Arc<Client>,
    ) {
        for server in 0..SERVERS {
            clients.spawn(self.clone().keep_reading(doors.clone(), server));
        }
        for writer in 0..WRITERS {
            clients.spawn(self.clone().keep_writing(doors.clone(), writer, sql.clone()));
        }
    }

    pub fn stop(&self) {
        self.stopped.store(true, Relaxed);
    }

    fn keys_in_use(&self) -> Range<usize> {
        let first = self.shape.first_key(self.history.lock().now());
        first..first + KEYS_IN_USE
    }

    async fn keep_reading(self: Arc<Self>, doors: Doors, server: usize) {
        while !self.stopped.load(Relaxed) {
            sleep(ms(fastrand::u64(..200))).await;
            let Some(mut door) = doors.of(server) else { continue };
            let key = fastrand::usize(self.keys_in_use());
            // Enough to use up the filter's probes, or to make the key hot.
            let crowd = match self.shape {
                Shape::Filtered => {
                    Vec::from_iter((0..3).map(|_| fastrand::usize(1 << 30..1 << 31)))
                }
                Shape::Spread => vec![key; 20],
                _ => Vec::new(),
            };
            if !crowd.is_empty() {
                let keys = Vec::from_iter(crowd.into_iter().map(|key| self.spelled(key)));
                ask(&doors, &mut door, redis::cmd("MGET").arg(keys)).await;
            }
            self.read(&doors, &mut door, key).await;
        }
    }

    async fn read(&self, doors: &Doors, door: &mut Door, key: usize) {
        let began = self.history.lock().now();
        let Some(reply) = ask(doors, door, redis::cmd("GET").arg(self.spelled(key))).await else {
            return;
        };
        let seen = match reply {
            Ok(Value::Nil) => Seen::Absent,
            Ok(Value::BulkString(row)) => {
                let row: serde_json::Value = serde_json::from_slice(&row).unwrap();
                let version = row["version"].as_u64().unwrap() as usize;
                Seen::Value { version, loaded: None, last_resort: false }
            }
            other => Seen::Error(format!("{other:?}")),
        };
        let mut history = self.history.lock();
        let during = began..history.now();
        history.reads.push(Read { process: door.process, key, during, seen });
    }

    async fn keep_writing(self: Arc<Self>, doors: Doors, writer: usize, sql: Arc<Client>) {
        while !self.stopped.load(Relaxed) {
            sleep(ms(fastrand::u64(..3000))).await;
            let own = Vec::from_iter(self.keys_in_use().filter(|key| key % WRITERS == writer));
            let key = fastrand::choice(own).unwrap();
            // A write soon after another races with the load that the first one caused.
            for _ in 0..fastrand::usize(1..=3) {
                let version = self.write(&sql, key).await;
                let mut door = doors.any();
                self.invalidate(&doors, &mut door, key, version).await;
                let (route, doors) = (self.clone(), doors.clone());
                let mut door = if fastrand::bool() { door } else { doors.any() };
                tokio::spawn(async move { route.read(&doors, &mut door, key).await });
                sleep(ms(fastrand::u64(..30))).await;
            }
        }
    }

    async fn write(&self, sql: &Client, key: usize) -> usize {
        let (name, exists) = (&self.name, fastrand::u8(..5) > 0);
        let version = self.history.lock().write(key, exists);
        let statement = match exists {
            true => format!(
                "INSERT INTO {name}_rows VALUES ({key}, {version}) \
                 ON CONFLICT (id) DO UPDATE SET version = {version}"
            ),
            false => format!("DELETE FROM {name}_rows WHERE id = {key}"),
        };
        sql.batch_execute(&statement).await.unwrap();
        version
    }

    async fn invalidate(&self, doors: &Doors, door: &mut Door, key: usize, version: usize) {
        let (command, argument) = match (self.shape, fastrand::u8(..8)) {
            (Shape::Tagged, 0) => ("SW.DELTAG", "all".to_owned()),
            (Shape::Tagged, 1..6) => ("SW.DELTAG", format!("row:{key}")),
            _ => ("DEL", self.spelled(key)),
        };
        let began = self.history.lock().now();
        let reply = ask(doors, door, redis::cmd(command).arg(argument)).await;
        let (process, ok) = (door.process, matches!(reply, Some(Ok(Value::Int(1)))));
        let mut history = self.history.lock();
        let during = began..history.now();
        history.invalidations.push(Invalidation { process, key, version, during, ok });
    }

    fn spelled(&self, key: usize) -> String {
        format!("{}:{key}", self.name)
    }

    /// Gives a line of figures, or the broken promise and where its history was saved.
    pub fn check(&self) -> Result<String, String> {
        let (history, name) = (self.history.lock(), &self.name);
        let promises = Promises {
            strict: self.shape == Shape::Strict,
            max_lag: MAX_LAG,
            ttl: self.shape.ttl(),
            fresh_for: Duration::ZERO,
            stale_while_refresh: ms(if self.shape == Shape::Stale { 60_000 } else { 0 }),
            stale_if_error: Duration::ZERO,
            wait: WAIT,
            cap: 8,
            fleet_cap: usize::MAX >> 1,
            slack: ms(1000),
        };
        history.check(&promises).map_err(|broken| {
            let (_, file) = tempfile::NamedTempFile::new().unwrap().keep().unwrap();
            std::fs::write(&file, history.timeline()).unwrap();
            format!("{name}: {broken}; the history is in {}", file.display())
        })?;
        let History { reads, invalidations, .. } = &*history;
        let errors = reads.iter().filter(|it| matches!(it.seen, Seen::Error(_))).count();
        let failed = invalidations.iter().filter(|it| !it.ok).count();
        assert!(errors < reads.len() && !invalidations.is_empty(), "{name} was never tried");
        let slowest = reads.iter().map(|it| it.during.end - it.during.start).max().unwrap();
        Ok(format!(
            "{name}: {} reads ({errors} errors, slowest {slowest:.1?}), {} invalidations \
             ({failed} errors)",
            reads.len(),
            invalidations.len(),
        ))
    }
}

/// Gives `None` if the server was killed before it answered.
async fn ask(doors: &Doors, door: &mut Door, command: &Cmd) -> Option<RedisResult<Value>> {
    let reply = command.query_async(&mut door.connection).await;
    (reply.is_ok() || !doors.was_killed(door.process)).then_some(reply)
}
