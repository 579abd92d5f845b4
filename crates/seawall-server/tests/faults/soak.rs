//! Mixed load on keys that never repeat. Whatever is kept for good shows as growth.

use std::ops::Range;
use std::path::Path;
use std::time::Duration;

use redis::aio::MultiplexedConnection;
use seawall_testkit::{Redis, Server, eventually};
use tempfile::TempDir;
use tokio::time::{Instant, MissedTickBehavior, interval};

use crate::support::{binary, connect, is_unoptimized, long_run, ms, stats};

const MIB: usize = 1 << 20;
const SHORT_RUN: Duration = Duration::from_secs(3);
/// By half of this, the local tier is full and entries are expiring.
const PLATEAU_SHOWS_AFTER: Duration = Duration::from_secs(600);
/// On a slow machine, a short run goes on until it has filled the local tier this often.
const FILLS: usize = 3;
/// The least that the local tier charges for a copy beside its value.
const COPY_OVERHEAD: usize = 160;
/// What a release build holds before its first request, rounded up.
const IDLE_RELEASE: usize = 15_000_000;
/// The server's default, in seconds.
const ABSENT_TTL: u64 = 30;

struct Shape {
    value_len: usize,
    local_size: usize,
    /// In seconds. An entry's expiry drops its copy, so this must let live copies fill the tier.
    ttl: u64,
    ids_in_a_round: u64,
    round_every: Duration,
}

#[tokio::test]
async fn nothing_grows_under_endless_small_values() {
    let local_size = if long_run().is_some() { 8 * MIB } else { MIB / 16 };
    let (value_len, round_every) = (20, ms(160));
    soak(Shape { value_len, local_size, ttl: 90, ids_in_a_round: 16, round_every }).await;
}

#[tokio::test]
async fn nothing_grows_under_endless_large_values() {
    let local_size = if long_run().is_some() { 64 * MIB } else { 16 * MIB };
    let (value_len, round_every) = (1_000_000, ms(1000));
    soak(Shape { value_len, local_size, ttl: 30, ids_in_a_round: 4, round_every }).await;
}

fn config(shape: &Shape, store: &Redis, folder: &Path) -> String {
    let file = folder.join("soak.db");
    let rows = "CREATE TABLE known (id INTEGER PRIMARY KEY); INSERT INTO known VALUES (-1)";
    rusqlite::Connection::open(&file).unwrap().execute_batch(rows).unwrap();
    let half = (shape.value_len - r#"{"v":""}"#.len()) / 2;
    let query = format!("SELECT hex(zeroblob({half})) AS v WHERE {{id}} >= 0");
    format!(
        r#"
store = "{store}"
local_size = "{kib}KiB"
origin.db.url = "sqlite://{file}"
route.plain = {{ key = "plain:{{id:int}}", origin = "db", ttl = "{ttl}s", query = "{query}" }}
route.filtered = {{ key = "filtered:{{id:int}}", origin = "db", ttl = "{ttl}s", table = "known", filter = true }}

[route.tagged]
key = "tagged:{{id:int}}"
origin = "db"
ttl = "{ttl}s"
query = "{query}"
tags = ["all", "item:{{id}}"]
"#,
        store = store.url(),
        ttl = shape.ttl,
        kib = shape.local_size >> 10,
        file = file.display(),
    )
}

/// Uses each id for the first and last time. Two of its keys have values.
async fn send_round(client: &mut MultiplexedConnection, ids: Range<u64>, value_len: usize) {
    let (mut values, mut rest) = (redis::pipe(), redis::pipe());
    for id in ids {
        values.get(format!("plain:{id}")).get(format!("tagged:{id}"));
        rest.get(format!("plain:-{}", id + 1));
        match id % 16 {
            0 => rest.del(format!("plain:{id}")).ignore(),
            1 => rest.cmd("SW.DELTAG").arg(format!("item:{id}")).ignore(),
            2 => rest.del(format!("filtered:{id}")).ignore(),
            // A second read moves a copy to the local tier's main queue.
            3..6 => rest.exists(format!("plain:{id}")).ignore(),
            _ if id % 4096 == 15 => rest.cmd("SW.DELTAG").arg("all").ignore(),
            _ => &mut rest,
        };
        rest.get(format!("filtered:{id}"));
    }
    let values: Vec<Vec<u8>> = values.query_async(client).await.unwrap();
    assert!(values.iter().all(|value| value.len() == value_len));
    let absent: Vec<Option<Vec<u8>>> = rest.query_async(client).await.unwrap();
    assert!(absent.iter().all(Option::is_none));
}

#[derive(Debug)]
struct Sample {
    resident_bytes: usize,
    local_bytes: usize,
    tasks: usize,
    /// From clients to the server, and from the server to the store.
    connections: usize,
    store_keys: usize,
}

async fn sample(server: &Server, store: &Redis) -> Sample {
    let stats = stats(server).await;
    let stat = |path| stats.pointer(path).expect(path).as_u64().unwrap() as usize;
    let at_store: usize = store.info("connected_clients").await.unwrap().parse().unwrap();
    Sample {
        resident_bytes: server.resident_bytes(),
        local_bytes: stat("/local/bytes"),
        tasks: stat("/tasks"),
        connections: stat("/connections/open") + at_store,
        store_keys: store.query(&["DBSIZE"]).await,
    }
}

async fn soak(shape: Shape) {
    let (store, folder) = (Redis::start().await, TempDir::new().unwrap());
    let server = Server::start(binary(), &config(&shape, &store, folder.path())).await;
    let idle = sample(&server, &store).await;

    let length = long_run().unwrap_or(SHORT_RUN);
    let fills = if long_run().is_some() { 0 } else { FILLS };
    let least_ids = fills * shape.local_size / (2 * (shape.value_len + COPY_OVERHEAD));
    let mut pace = interval(shape.round_every);
    pace.set_missed_tick_behavior(MissedTickBehavior::Delay);
    let (started, mut ids, mut samples) = (Instant::now(), 0, Vec::new());
    let mut rounds = Vec::new();
    let mut lasting = connect(&server.url()).await.unwrap();
    while started.elapsed() < length || ids < least_ids as u64 {
        // One connection lasts for the whole run, and the others for a round each.
        let mut passing = connect(&server.url()).await.unwrap();
        let [middle, end] = [ids + shape.ids_in_a_round / 2, ids + shape.ids_in_a_round];
        tokio::join!(
            send_round(&mut lasting, ids..middle, shape.value_len),
            send_round(&mut passing, middle..end, shape.value_len),
        );
        ids = end;
        rounds.push(Instant::now());
        if started.elapsed().as_secs() >= samples.len() as u64 {
            let most = most_keys(&shape, &rounds);
            let now = sample(&server, &store).await;
            assert!(now.store_keys <= most, "the recent load explains {most} keys: {now:?}");
            samples.push(now);
        }
        if started.elapsed() < length {
            pace.tick().await;
        }
    }
    drop(lasting);
    samples.push(sample(&server, &store).await);
    println!("{}-byte values, {ids} ids in {:.0?}", shape.value_len, started.elapsed());
    println!("  before the load: {idle:?}");
    check_growth(&shape, &idle, &samples, length >= PLATEAU_SHOWS_AFTER);

    eventually("the load's tasks and connections have ended", async || {
        let now = sample(&server, &store).await;
        now.tasks <= idle.tasks + 4 && now.connections <= idle.connections + 1
    })
    .await;
    let keyspace = store.info("db0").await.unwrap();
    let counts: Vec<_> = keyspace.split([',', '=']).collect();
    assert_eq!(counts[1], counts[3], "some keys never expire: {keyspace}");
}

/// The store's keys follow the rate of the load, which a busy machine varies. So they are held
/// to what the latest `rounds` can have left, which doesn't depend on the length of the run.
fn most_keys(shape: &Shape, rounds: &[Instant]) -> usize {
    let ids_within = |seconds| {
        let recent = rounds.iter().rev().take_while(|ended| ended.elapsed().as_secs() <= seconds);
        recent.count() * shape.ids_in_a_round as usize
    };
    let life = shape.ttl + 10;
    let entries = 2 * ids_within(life) + 2 * ids_within(ABSENT_TTL + 10);
    let tokens = ids_within(2 * life);
    // The filter's log keeps a segment for hours, for each 512 invalidations.
    let segments = ids_within(u64::MAX) / 16 / 512;
    entries + tokens + segments + 20
}

fn check_growth(shape: &Shape, idle: &Sample, samples: &[Sample], must_level_off: bool) {
    type Measure = fn(&Sample) -> usize;
    let peak = |samples: &[Sample], measure: Measure| samples.iter().map(measure).max().unwrap();
    // Each with what it may vary by, beyond a tenth. Steady growth would double it.
    let measures: [(&str, Measure, usize); 3] = [
        ("resident bytes", |it| it.resident_bytes, 4 * shape.value_len),
        ("tasks", |it| it.tasks, 16),
        ("connections", |it| it.connections, 2),
    ];
    let keys: (_, Measure, _) = ("keys in the store", |it| it.store_keys, 0);
    for (name, measure, _) in measures.into_iter().chain([keys]) {
        let tenths = samples.chunks(samples.len().div_ceil(10)).map(|part| peak(part, measure));
        println!("  {name}, the peak of each part of the run: {:?}", Vec::from_iter(tenths));
    }

    let local = peak(samples, |it| it.local_bytes);
    assert!((shape.local_size * 3 / 4..=shape.local_size).contains(&local), "{local} local bytes");
    // This build's server has more than 20 MB of unoptimized code, which a release has not.
    let excused =
        if is_unoptimized() { idle.resident_bytes.saturating_sub(IDLE_RELEASE) } else { 0 };
    let resident = peak(samples, |it| it.resident_bytes) - excused;
    let most = shape.local_size * 3 / 2;
    assert!(resident <= most + 30_000_000, "{resident} resident bytes, over {most} + 30 MB");
    if must_level_off {
        let (early, late) = samples.split_at(samples.len() / 2);
        for (name, measure, noise) in measures {
            let (early, late) = (peak(early, measure), peak(late, measure));
            assert!(late <= early + early / 10 + noise, "{name} grew from {early} to {late}");
        }
    }
}
