//! Kills, freezes and fails over the follower, the store and the database, and checks that no read
//! gives a row that was replaced longer ago than promise 10 allows.
//!
//! A wrong value must outlast that bound to be seen. So each row is read while it is written, which
//! is when a wrong value gets in, then left alone, and read on every server once the bound has passed.

use std::collections::{BTreeMap, HashMap};
use std::ops::Range;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use seawall_testkit::{Balancer, Redis, Server, eventually};
use tokio::task::JoinSet;
use tokio::time::{Instant, sleep, sleep_until, timeout};

use super::database::{Database, Kind, Writer};
use super::{FILTER, SERVERS, config, leader, start_servers, status, version_in};
use crate::support::{connect, long_run, ms, variable};

const FOLLOW_LAG: Duration = ms(3000);
const MAX_LAG: Duration = ms(1000);
/// Stands for one load's time.
const LOAD: Duration = ms(500);
const BOUND: Duration = FOLLOW_LAG.saturating_add(MAX_LAG).saturating_add(LOAD);

/// How long after a database is back its breaker may still be open.
const RECOVERY: Duration = ms(2000);

const WRITE_INTERVAL: Duration = ms(50);
/// Every other write inserts a row, so each of these is updated every 20 s.
const ROWS: usize = 200;

#[tokio::test(flavor = "multi_thread", worker_threads = 1)]
async fn no_fault_leaves_an_old_row_on_synchronous_postgres() {
    run(Kind::SynchronousPostgres).await;
}

#[tokio::test(flavor = "multi_thread", worker_threads = 1)]
#[ignore = "scripts/follow-faults runs it"]
async fn no_fault_leaves_an_old_row_on_postgres() {
    run(Kind::Postgres).await;
}

#[tokio::test(flavor = "multi_thread", worker_threads = 1)]
#[ignore = "scripts/follow-faults runs it"]
async fn no_fault_leaves_an_old_row_on_mariadb() {
    run(Kind::MariaDb).await;
}

#[tokio::test(flavor = "multi_thread", worker_threads = 1)]
#[ignore = "scripts/follow-faults runs it"]
async fn no_fault_leaves_an_old_row_on_mysql() {
    run(Kind::MySql).await;
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
enum Fault {
    FreezeStandby,
    KillFollower,
    FreezeFollower,
    StopFollower,
    KillStore,
    FreezeStore,
    FailOverStore,
    KillDatabase,
    FreezeDatabase,
    FailOverDatabase,
}

const FAULTS: [Fault; 10] = {
    use Fault::*;
    [
        FreezeStandby,
        KillFollower,
        FreezeFollower,
        StopFollower,
        KillStore,
        FreezeStore,
        FailOverStore,
        KillDatabase,
        FreezeDatabase,
        FailOverDatabase,
    ]
};

/// What the writer and the readers saw.
#[derive(Default)]
struct History {
    /// For each row, its versions, with when each commit was acknowledged.
    writes: HashMap<usize, Vec<(u64, Instant)>>,
    reads: Vec<Read>,
    failed_reads: usize,
    /// When the database couldn't be reached, which excuses an old value.
    outages: Vec<Range<Instant>>,
}

#[derive(Debug)]
struct Read {
    id: usize,
    version: u64,
    during: Range<Instant>,
}

struct Traffic {
    database: String,
    /// Each server's URL and connection.
    servers: Vec<(String, tokio::sync::Mutex<Option<redis::aio::MultiplexedConnection>>)>,
    history: Mutex<History>,
    /// Held during each write. A failover takes it, since the checker can't allow for lost commits.
    writing: tokio::sync::Mutex<()>,
}

/// All that the faults act on.
struct World {
    kind: Kind,
    primary: Database,
    standby: Database,
    database_address: Balancer,
    store: Redis,
    store_address: Balancer,
    servers: Vec<Server>,
    traffic: Arc<Traffic>,
}

async fn run(kind: Kind) {
    let seed = variable("SEAWALL_SEED").unwrap_or(1);
    let (mut world, mut random) = (World::start(kind).await, fastrand::Rng::with_seed(seed));
    let mut traffic = JoinSet::new();
    traffic.spawn(world.traffic.clone().write());
    traffic.spawn(world.traffic.clone().flood());

    let (began, mut counts) = (Instant::now(), BTreeMap::<Fault, usize>::new());
    let mut faults = vec![Fault::FreezeFollower, Fault::FreezeStandby];
    while long_run().map_or(!faults.is_empty(), |length| began.elapsed() < length) {
        if faults.is_empty() {
            faults = FAULTS.to_vec();
            random.shuffle(&mut faults);
        }
        let (fault, fault_began) = (faults.pop().unwrap(), began.elapsed());
        world.inject(fault, ms(random.u64(500..8000))).await;
        *counts.entry(fault).or_default() += 1;
        println!("{kind:?}: {fault:?} from {fault_began:.1?} to {:.1?}", began.elapsed());
        // The next fault's clear would hide what this one left behind.
        sleep(BOUND + RECOVERY).await;
    }
    leader(&world.servers).await;
    traffic.shutdown().await;

    let history = world.traffic.history.lock().unwrap();
    let judged = Vec::from_iter(history.reads.iter().filter(|read| history.is_judged(read)));
    let wrong = Vec::from_iter(judged.iter().filter(|read| history.due(read) > read.version));
    let absent = wrong.iter().filter(|read| read.version == 0).count();
    println!(
        "{kind:?}, seed {seed}, {:.0?}: {} faults {counts:?}; {} commits; {} reads, {} more failed; \
         {} judged, of which {} were old and {absent} absent",
        began.elapsed(),
        counts.values().sum::<usize>(),
        history.writes.values().map(Vec::len).sum::<usize>(),
        history.reads.len(),
        history.failed_reads,
        judged.len(),
        wrong.len() - absent,
    );
    let first = wrong.iter().take(10).map(|it| (it.id, it.version, it.during.start - began));
    assert!(wrong.is_empty(), "id, version and time: {:?}", Vec::from_iter(first));
    assert!(judged.len() > 20, "too few reads came after a write");
}

impl History {
    /// The oldest version that `read` may give. 0 if no write binds it yet.
    fn due(&self, read: &Read) -> u64 {
        let writes = self.writes.get(&read.id).into_iter().flatten();
        let binding = writes.filter(|(_, committed)| *committed + BOUND < read.during.start);
        binding.map(|(version, _)| *version).max().unwrap_or(0)
    }

    /// No outage excuses a row's reading as absent behind the filter, but one can excuse its absence
    /// being cached, and the two look alike.
    fn is_judged(&self, read: &Read) -> bool {
        let overlaps =
            |it: &Range<Instant>| it.start < read.during.end && read.during.start < it.end;
        self.due(read) > 0 && !self.outages.iter().any(overlaps)
    }
}

impl Traffic {
    async fn write(self: Arc<Self>) {
        let (mut connection, mut readers) = (None::<Writer>, JoinSet::new());
        for version in 2_u64.. {
            sleep(WRITE_INTERVAL).await;
            while readers.try_join_next().is_some() {}
            let half = version as usize / 2;
            let id = if version % 2 == 0 { half % ROWS } else { ROWS + half };
            // Half of the new rows aren't read before the bound, so that only the filter is tested.
            let is_chased = version % 4 != 1;
            let write = async {
                let _writing = self.writing.lock().await;
                if connection.is_none() {
                    connection = Writer::connect(&self.database).await;
                }
                connection.as_mut()?.write(id, version).await.then(Instant::now)
            };
            let chase = async {
                loop {
                    if is_chased {
                        self.read(fastrand::usize(..SERVERS), id).await;
                    }
                    sleep(ms(2)).await;
                }
            };
            let committed = tokio::select! {
                biased;
                committed = timeout(ms(30_000), write) => committed.ok().flatten(),
                () = chase => unreachable!(),
            };
            let Some(committed) = committed else {
                connection = None;
                continue;
            };
            self.history.lock().unwrap().writes.entry(id).or_default().push((version, committed));
            for server in 0..SERVERS {
                let traffic = self.clone();
                readers.spawn(async move {
                    if is_chased {
                        traffic.read(server, id).await;
                    }
                    sleep_until(committed + BOUND + ms(10)).await;
                    traffic.read(server, id).await;
                });
            }
        }
    }

    /// Uses up the few checks at the origin by which a filter would find a missed row anyway.
    async fn flood(self: Arc<Self>) {
        loop {
            let read = |server| self.read(server, 1 << 40 | fastrand::usize(..1 << 30));
            let _ = timeout(ms(100), futures_util::future::join_all((0..SERVERS).map(read))).await;
            sleep(ms(50)).await;
        }
    }

    async fn read(&self, server: usize, id: usize) {
        let ((url, shared), began) = (&self.servers[server], Instant::now());
        let get = async {
            let mut connection = shared.lock().await;
            if connection.is_none() {
                *connection = connect(url).await.ok();
            }
            let mut own = connection.clone()?;
            drop(connection);
            let reply = redis::cmd("GET").arg(format!("item:{id}")).query_async(&mut own).await;
            if reply.as_ref().is_err_and(|error| error.is_unrecoverable_error()) {
                *shared.lock().await = None;
            }
            reply.ok()
        };
        let value = get.await;
        let mut history = self.history.lock().unwrap();
        match value.map(version_in) {
            Some(version) => {
                history.reads.push(Read { id, version, during: began..Instant::now() })
            }
            None => history.failed_reads += 1,
        }
    }
}

impl World {
    async fn start(kind: Kind) -> Self {
        let (primary, store) = (Database::start(kind, ROWS).await, Redis::start().await);
        let standby = primary.standby(kind).await;
        let database_address = Balancer::to(&[primary.port()]).await;
        let store_address = Balancer::to(&[store.port()]).await;
        let database = primary.url_at(database_address.port());
        let store_url = format!("redis://127.0.0.1:{}", store_address.port());
        let servers =
            start_servers(&(config(&store_url, &database, FOLLOW_LAG, MAX_LAG) + FILTER)).await;
        let traffic = Arc::new(Traffic {
            database,
            servers: servers.iter().map(|server| (server.url(), Default::default())).collect(),
            history: Mutex::default(),
            writing: Default::default(),
        });
        Self { kind, primary, standby, database_address, store, store_address, servers, traffic }
    }

    async fn inject(&mut self, fault: Fault, length: Duration) {
        let (follower, began) = (leader(&self.servers).await, Instant::now());
        let follower = &mut self.servers[follower];
        match fault {
            Fault::FreezeStandby => self.standby.freeze_for(length).await,
            Fault::KillFollower => follower.restart().await,
            Fault::FreezeFollower => {
                follower.process().freeze();
                sleep(length).await;
                follower.process().thaw();
            }
            Fault::StopFollower => {
                follower.stop().await;
                follower.restart().await;
            }
            Fault::KillStore => {
                self.store.kill();
                sleep(length).await;
                self.store.restart().await;
            }
            Fault::FreezeStore => {
                self.store.freeze();
                sleep(length).await;
                self.store.thaw();
            }
            Fault::FailOverStore => self.fail_over_store(length.min(ms(3000))).await,
            Fault::KillDatabase => {
                self.primary.crash_for(length / 4).await;
                self.excuse(began);
            }
            Fault::FreezeDatabase => {
                self.primary.freeze_for(length).await;
                self.excuse(began);
            }
            Fault::FailOverDatabase => self.fail_over_database().await,
        }
        // Each server answers again before the next fault.
        for server in &self.servers {
            status(server).await;
        }
    }

    /// The replica misses the invalidations of the last `lost`.
    async fn fail_over_store(&mut self, lost: Duration) {
        self.store.run(&["CONFIG", "SET", "repl-diskless-sync-delay", "0"]).await;
        let replica = Redis::start().await;
        replica.run(&["REPLICAOF", "127.0.0.1", &self.store.port().to_string()]).await;
        eventually("the replica has the data", async || {
            replica.info("master_link_status").await.as_deref() == Some("up")
        })
        .await;
        replica.run(&["REPLICAOF", "NO", "ONE"]).await;
        sleep(lost).await;
        self.store_address.switch_to(&[replica.port()]);
        self.store = replica;
    }

    async fn fail_over_database(&mut self) {
        let traffic = self.traffic.clone();
        let no_writes = traffic.writing.lock().await;
        self.standby.catch_up_with(&self.primary).await;
        self.standby.promote().await;
        let began = Instant::now();
        self.database_address.switch_to(&[self.standby.port()]);
        std::mem::swap(&mut self.primary, &mut self.standby);
        match &mut self.standby {
            Database::Postgres(old) => old.crash().await,
            Database::MySql(old) => old.process().kill(),
        }
        drop(no_writes);
        self.excuse(began);
        self.standby = self.primary.standby(self.kind).await;
    }

    fn excuse(&self, began: Instant) {
        self.traffic.history.lock().unwrap().outages.push(began..Instant::now() + RECOVERY);
    }
}
