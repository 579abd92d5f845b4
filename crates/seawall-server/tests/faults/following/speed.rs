//! The figures of following in `docs/performance.md`. `scripts/follow-speed` runs this.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::Duration;

use futures_util::future::join_all;
use redis::aio::MultiplexedConnection;
use seawall_testkit::{Redis, Server};
use tokio::task::JoinSet;
use tokio::time::{Instant, MissedTickBehavior, interval, sleep};

use super::database::{Database, Kind, Writer};
use super::{FILTER, config, leader, start_servers, status, version_in};
use crate::support::{connect, long_run, ms};

const ROWS: usize = 10_000;
/// The rows below this are written only by the probe.
const PROBED_ROWS: usize = 100;
const BULK_ROWS: usize = 5_000_000;

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
#[ignore = "scripts/follow-speed runs it"]
async fn latency_and_throughput() {
    for kind in [Kind::Postgres, Kind::MariaDb, Kind::MySql] {
        let (rig, length) = (Rig::start(kind, FILTER).await, long_run().unwrap_or(ms(5000)));
        rig.measure_latency(length).await;
        rig.measure_throughput(length).await;
    }
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
#[ignore = "scripts/follow-speed runs it"]
async fn memory_through_a_large_transaction() {
    for kind in [Kind::Postgres, Kind::MariaDb, Kind::MySql] {
        // A filter would grow with the table.
        Rig::start(kind, "").await.measure_memory().await;
    }
}

struct Rig {
    kind: Kind,
    database: Database,
    servers: Vec<Server>,
    clients: Vec<MultiplexedConnection>,
    /// The latest version, which is also a count of the commits.
    version: Arc<AtomicU64>,
    _store: Redis,
}

impl Rig {
    async fn start(kind: Kind, filter: &str) -> Self {
        let (database, store) = (Database::start(kind, ROWS).await, Redis::start().await);
        let url = database.url_at(database.port());
        let servers =
            start_servers(&(config(&store.url(), &url, ms(10_000), ms(2000)) + filter)).await;
        let clients = servers.iter().map(async |server| connect(&server.url()).await.unwrap());
        let clients = join_all(clients).await;
        Self { kind, database, servers, clients, version: Arc::new(2.into()), _store: store }
    }

    async fn writer(&self) -> Writer {
        Writer::connect(&self.database.url_at(self.database.port())).await.unwrap()
    }

    /// Each writer commits once in each `period`, or as fast as it can without one.
    async fn load(&self, writers: usize, period: Option<Duration>) -> JoinSet<()> {
        let mut tasks = JoinSet::new();
        for _ in 0..writers {
            let (mut writer, version) = (self.writer().await, self.version.clone());
            let mut ticks = period.map(interval);
            tasks.spawn(async move {
                loop {
                    if let Some(ticks) = &mut ticks {
                        ticks.tick().await;
                    }
                    let id = fastrand::usize(PROBED_ROWS..ROWS);
                    assert!(writer.write(id, version.fetch_add(1, Relaxed)).await);
                }
            });
            sleep(ms(1)).await;
        }
        tasks
    }

    /// Reads the row on every server until each gives `version`, or a later one.
    async fn await_version(&self, id: usize, version: u64, pause: Duration) {
        let poll = async |client: &MultiplexedConnection| {
            let (mut client, mut get) = (client.clone(), redis::cmd("GET"));
            get.arg(format!("item:{id}"));
            while get.query_async(&mut client).await.map_or(0, version_in) < version {
                if !pause.is_zero() {
                    sleep(pause).await;
                }
            }
        };
        join_all(self.clients.iter().map(poll)).await;
    }

    /// The time from a commit's acknowledgement until all four servers, which had the old row in their
    /// local tiers, give the new one. Also gives the commits a second meanwhile.
    async fn probe(&self, length: Duration) -> (Vec<Duration>, f64) {
        let (mut writer, mut times, mut ticks) =
            (self.writer().await, Vec::new(), interval(ms(25)));
        ticks.set_missed_tick_behavior(MissedTickBehavior::Delay);
        let (began, commits) = (Instant::now(), self.version.load(Relaxed));
        while began.elapsed() < length {
            let (id, version) = (times.len() % PROBED_ROWS, self.version.fetch_add(1, Relaxed));
            self.await_version(id, 1, ms(0)).await;
            ticks.tick().await;
            assert!(writer.write(id, version).await);
            let committed = Instant::now();
            self.await_version(id, version, ms(0)).await;
            times.push(committed.elapsed());
        }
        times.sort_unstable();
        (times, (self.version.load(Relaxed) - commits) as f64 / began.elapsed().as_secs_f64())
    }

    async fn measure_latency(&self, length: Duration) {
        let mut load = self.load(4, Some(ms(4))).await;
        sleep(ms(2000)).await;
        self.report("paced", self.probe(length).await);
        load.shutdown().await;
    }

    async fn measure_throughput(&self, length: Duration) {
        let follower = &self.servers[leader(&self.servers).await];
        let clears = status(follower).await["clears"].take();
        let mut load = self.load(16, None).await;
        self.report("flat out", self.probe(length).await);
        load.shutdown().await;
        assert_eq!(status(follower).await["clears"], clears, "it kept up by clearing");
    }

    fn report(&self, how: &str, (times, rate): (Vec<Duration>, f64)) {
        let [median, p99, most] = [500, 990, 1000].map(|it| times[(times.len() - 1) * it / 1000]);
        println!(
            "{:?}, {how}, {rate:.0} commits/s: median {median:.1?}, p99 {p99:.1?}, at most {most:.1?}, \
             of {} commits",
            self.kind,
            times.len()
        );
    }

    async fn measure_memory(&self) {
        let follower = &self.servers[leader(&self.servers).await];
        let (before, last) = (follower.resident_bytes(), ROWS + BULK_ROWS - 1);
        let insert = format!(
            "INSERT INTO items SELECT (a.id + 1) * {ROWS} + b.id, 1
             FROM (SELECT id FROM items WHERE id < {}) a, items b WHERE b.id < {ROWS}",
            BULK_ROWS / ROWS
        );
        let mut most = before;
        let watch = async {
            loop {
                most = most.max(follower.resident_bytes());
                sleep(ms(200)).await;
            }
        };
        let follow = async {
            self.await_version(last, 0, ms(0)).await;
            self.database.run(&insert).await;
            let committed = Instant::now();
            assert!(self.writer().await.write(0, 2).await);
            self.await_version(last, 1, ms(10)).await;
            let seen = committed.elapsed();
            let proof = async || status(follower).await["lag_seconds"].as_f64().unwrap();
            while committed.elapsed().as_secs_f64() < proof().await {
                sleep(ms(50)).await;
            }
            (seen, committed.elapsed())
        };
        let (seen, through) =
            tokio::select! { times = follow => times, () = watch => unreachable!() };
        println!(
            "{:?}, {BULK_ROWS} rows in one transaction: served after {seen:.1?}, and read to its end \
             after {through:.1?}; the follower had {} MiB before, and at most {} MiB",
            self.kind,
            before >> 20,
            most >> 20
        );
    }
}
