//! Each kind of record in the store is overwritten with garbage, and reads stay right.

use std::collections::BTreeMap;
use std::convert::Infallible;
use std::sync::Arc;
use std::time::Duration;

use futures_util::future::join_all;
use futures_util::stream;
use parking_lot::Mutex;
use redis::AsyncCommands;
use seawall::{Cache, Seawall, Source};
use seawall_testkit::{Redis, eventually};

use crate::support::connect;

type Table = Arc<Mutex<BTreeMap<u64, u32>>>;
type Spoil = fn(Vec<u8>) -> Vec<u8>;

/// A pattern for each kind's keys, after the namespace.
const RECORDS: [(&str, &str); 7] = [
    ("entry", "item:*"),
    ("tag", ":tag:*"),
    ("clear", ":clear:*"),
    ("log", ":filter:item"),
    ("segment", ":filter:item:segment:*"),
    ("manifest", ":filter:item:0"),
    ("part", ":filter:item:0:*:0"),
];

const GARBAGE: [(&str, Spoil); 4] = [
    ("empty", |_| Vec::new()),
    ("noise", |old| noise(old.len())),
    ("noise-after-stamp", |old| [&old[..12], &noise(old.len())].concat()),
    ("zeros-after-stamp", |old| [&old[..12], &vec![0; old.len() - 12]].concat()),
];

/// Rows of the filter's build, of its log's segment and tail, and rows that come later.
const WATCHED: [u64; 8] = [0, 1, 2, 100, 600, 1000, 2000, 3000];

fn noise(len: usize) -> Vec<u8> {
    let mut bytes = vec![0; len];
    fastrand::Rng::with_seed(1).fill(&mut bytes);
    bytes
}

async fn open(redis: &Redis, namespace: &str, table: &Table) -> (Seawall, Cache<u64, u32>) {
    let wall = Seawall::builder().namespace(namespace).connect(&redis.url()).await.unwrap();
    let (rows, keys) = (table.clone(), table.clone());
    let cache = wall
        .cache("item")
        .ttl(Duration::from_secs(600))
        .tags(|id| vec![format!("row:{id}")])
        .loader(move |id| std::future::ready(Ok::<_, Infallible>(rows.lock().get(&id).copied())))
        .filter(move || {
            stream::iter(Vec::from_iter(keys.lock().keys().copied().map(Ok::<_, Infallible>)))
        })
        .build()
        .unwrap();
    (wall, cache)
}

async fn assert_right(cache: &Cache<u64, u32>, table: &Table, case: &str) {
    for id in WATCHED {
        let expected = table.lock().get(&id).copied();
        assert_eq!(cache.get(&id).await.unwrap().as_deref().copied(), expected, "{case}: {id}");
        // The filter's probes would hide a wrong rejection from a read.
        let rejected = cache.explain(&id).await.is_ok_and(|it| it.rejected_by_filter);
        assert!(!(rejected && expected.is_some()), "{case}: the filter rejects {id}");
    }
}

async fn await_filter(cache: &Cache<u64, u32>, case: &str) {
    eventually(&format!("{case}: a filter"), async || cache.stats().filter_bytes.is_some()).await;
}

async fn spoil_and_read(redis: &Redis, case: String, pattern: &str, spoil: Spoil) {
    let table = Table::new(Mutex::new((0..10).map(|id| (id, 0)).collect()));
    let (wall, cache) = open(redis, &case, &table).await;
    await_filter(&cache, &case).await;
    for ids in [Vec::from_iter(100..612), vec![1000]] {
        table.lock().extend(ids.iter().map(|&id| (id, 0)));
        eventually("the store has it", async || cache.invalidate_many(&ids).await.is_ok()).await;
    }
    assert_right(&cache, &table, &case).await;

    let mut store = connect(&redis.url()).await.unwrap();
    let keys: Vec<String> = store.keys(format!("{case}:{pattern}")).await.unwrap();
    assert!(!keys.is_empty(), "{case}: there is no such record");
    for key in keys {
        let old = store.get(&key).await.unwrap();
        let () = store.set(&key, spoil(old)).await.unwrap();
    }
    assert_right(&cache, &table, &case).await;

    table.lock().extend([(1, 1), (2, 1), (2000, 1)]);
    eventually("the store has the invalidations", async || {
        cache.invalidate_many(&[1, 2000]).await.is_ok()
            && wall.invalidate_tag("row:2").await.is_ok()
    })
    .await;
    let (_newcomer, later) = open(redis, &case, &table).await;
    for cache in [&cache, &later] {
        assert_right(cache, &table, &case).await;
        await_filter(cache, &case).await;
        assert_right(cache, &table, &case).await;
        eventually(&format!("{case}: values are cached again"), async || {
            cache.read(&0).await.unwrap().source != Source::Origin
        })
        .await;
    }
}

#[tokio::test]
async fn reads_stay_right_whichever_record_is_garbage() {
    let redis = Redis::start().await;
    for (garbage, spoil) in GARBAGE {
        let case = |(record, pattern)| {
            spoil_and_read(&redis, format!("{record}-{garbage}"), pattern, spoil)
        };
        join_all(RECORDS.map(case)).await;
    }
}
