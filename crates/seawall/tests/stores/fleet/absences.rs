//! A flood of keys that don't exist takes a small share of Redis, however long it lasts.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};

use futures_util::{StreamExt, stream};
use seawall::{BoxError, Cache, Seawall};
use seawall_testkit::{Redis, eventually};

use crate::backend::HEAVY;
use crate::client::MINUTE;

const FLOOD: u64 = 40_000;
const REAL: u64 = 500;
const REPEATED: u64 = u64::MAX;

async fn number(redis: &Redis, field: &str) -> u64 {
    redis.info(field).await.unwrap().parse().unwrap()
}

/// One id in it repeats.
async fn flood(cache: &Cache<u64, String>) {
    let ids = (REAL..REAL + FLOOD).map(|id| if id % 500 == 0 { REPEATED } else { id });
    stream::iter(ids).for_each_concurrent(16, async |id| drop(cache.get(&id).await)).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn absent_keys_and_their_tokens_evict_nothing_and_one_that_repeats_is_loaded_once() {
    let (redis, _alone) = (
        Redis::with_config("maxmemory 7mb\nmaxmemory-policy allkeys-lru").await,
        HEAVY.lock().await,
    );
    let (wall, loads) =
        (Seawall::connect(&redis.url()).await.unwrap(), Arc::new(AtomicUsize::new(0)));
    let counted = loads.clone();
    let products = wall
        .cache("product")
        .ttl(1440 * MINUTE)
        .absent_ttl(10 * MINUTE)
        .tags(|id| vec![format!("product:{id}")]);
    let products = products.loader(move |id: u64| {
        counted.fetch_add(usize::from(id == REPEATED), SeqCst);
        async move { Ok::<_, BoxError>((id < REAL).then(String::new)) }
    });
    let products = products.build().unwrap();
    products.get_many(&Vec::from_iter(0..REAL)).await.unwrap();
    flood(&products).await;
    assert_eq!((number(&redis, "evicted_keys").await, loads.load(SeqCst)), (0, 1));
    let token = format!("sw::tag:product:{}", REAL + FLOOD - 1);
    assert!((1..1300).contains(&redis.query::<i64>(&["TTL", &token]).await));
}

#[tokio::test(flavor = "multi_thread")]
async fn reads_that_miss_leave_few_keys_tracked() {
    let (redis, _alone) = (Redis::start().await, HEAVY.lock().await);
    let wall = Seawall::connect(&redis.url()).await.unwrap();
    flood(&wall.cache("page").ttl(MINUTE).build().unwrap()).await;
    eventually("Redis forgets them", async || number(&redis, "tracking_total_keys").await < 5000)
        .await;
}
