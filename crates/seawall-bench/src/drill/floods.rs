//! Many different keys at once.

use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use tokio::join;
use tokio::task::JoinSet;
use tokio::time::{interval, sleep};

use super::fleet::{Caller, Fleet, Member, PROCESSES, Read, Reads, Stage, http_route, old_origin};
use super::{Findings, findings};
use crate::caches::TTL;
use crate::report::Samples;
use crate::rig::database::Database;
use crate::rig::keys::VALUE_LEN;
use crate::rig::process::resident_bytes;
use crate::rig::server;
use crate::rig::store::Store;

const ROWS: u64 = 100_000;

async fn over_postgres(stage: Stage, options: &str) -> (Store, Database, Fleet) {
    let (store, database) = (Store::start(stage.store).await, Database::start().await);
    database.set_items(ROWS, VALUE_LEN).await;
    let route = server::route("item", TTL, &format!("table = 'items'\n{options}"));
    let fleet = stage.fleet(&vec![store.url(); PROCESSES], &database.0.url(), &route).await;
    (store, database, fleet)
}

pub async fn penetration(stage: Stage) -> Findings {
    let (store, database, fleet) = over_postgres(stage, "filter = true").await;
    for member in &fleet.members {
        if let Member::Seawall(server) = member {
            server::await_filter(server).await;
        }
    }
    let (queries, keys) = (database.queries().await, store.keys().await);
    let reads = fleet.share(ROWS..ROWS + 20_000, Duration::ZERO).await;
    findings([
        ("Queries for 20,000 absent ids", database.queries().await - queries),
        ("New keys in the store", store.keys().await - keys),
        ("Errors", reads.errors()),
    ])
}

pub async fn cold_start(stage: Stage) -> Findings {
    let (_store, database, fleet) = over_postgres(stage, "").await;
    let (queries, began) = (database.queries().await, Instant::now());
    let reads = fleet.share(0..2_000, Duration::ZERO).await;
    findings([
        ("Queries for 2,000 cold keys", database.queries().await - queries),
        ("All are answered after, ms", reads.last_after(began)),
        ("Errors", reads.errors()),
    ])
}

const SPAN: Duration = Duration::from_secs(30);
const CONCURRENCY: usize = 4;
const LOAD: Duration = Duration::from_millis(100);
/// Loads a second.
const CAPACITY: f64 = (PROCESSES * CONCURRENCY) as f64 / LOAD.as_secs_f64();

pub async fn overload(stage: Stage) -> Findings {
    let (store, origin) = (Store::start(stage.store).await, old_origin().await);
    let rest = format!("max_concurrency = {CONCURRENCY}\n{}", http_route());
    let mut fleet = stage.fleet(&vec![store.url(); PROCESSES], origin.url(), &rest).await;
    origin.set_delay(LOAD);
    fleet.each_reads(0).await;

    let processes: Vec<_> = fleet.members.iter_mut().map(|it| it.process().id()).collect();
    let memory = async {
        let mut megabytes = [0.0; 3];
        for figure in &mut megabytes {
            sleep(SPAN / 3).await;
            *figure = processes.iter().map(|&id| resident_bytes(id)).sum::<f64>() / 1e6;
        }
        megabytes
    };
    let began = Instant::now();
    let (misses, hits, memory) = join!(flood(&fleet), fleet.keep_reading(1, SPAN), memory);
    let useful = misses.count(|read| read.value().is_some() && read.ended - began <= SPAN);
    let in_span = CAPACITY * SPAN.as_secs_f64();
    let hit_millis: Samples = hits.0.iter().map(Read::millis).collect();
    let refusals = misses.0.iter().filter(|read| read.value().is_none());
    findings([
        ("Misses offered", misses.count(|_| true)),
        ("Values delivered, % of the origin's capacity", 100.0 * useful / in_span),
        ("Most loads at once, of 16", origin.most_running() as f64),
        ("A refusal, median ms", refusals.map(Read::millis).collect::<Samples>().median()),
        ("A hit meanwhile, p99 ms", hit_millis.quantile(0.99)),
        ("Errors among the hits", hits.errors()),
        ("The four servers' memory at 10 s, MB", memory[0]),
        ("The four servers' memory at 20 s, MB", memory[1]),
        ("The four servers' memory at 30 s, MB", memory[2]),
    ])
}

/// Misses arrive at a steady rate whether or not earlier ones are answered, so each takes an
/// idle connection or opens one.
async fn flood(fleet: &Fleet) -> Reads {
    let pools: [Arc<Mutex<Vec<Caller>>>; PROCESSES] = Default::default();
    let mut ticks = interval(Duration::from_secs_f64(1.0 / (10.0 * CAPACITY)));
    let mut reads = JoinSet::new();
    for id in 1..=(10.0 * CAPACITY * SPAN.as_secs_f64()) as usize {
        ticks.tick().await;
        let (pool, url) = (pools[id % PROCESSES].clone(), fleet.members[id % PROCESSES].url());
        reads.spawn(async move {
            let idle = pool.lock().unwrap().pop();
            let caller = match idle {
                Some(caller) => caller,
                None => Caller::connect(url).await,
            };
            let read = caller.read(id as u64).await;
            pool.lock().unwrap().push(caller);
            read
        });
    }
    Reads(reads.join_all().await)
}
