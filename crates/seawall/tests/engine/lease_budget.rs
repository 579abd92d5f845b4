//! Applications' loads, under the origin's cap and breaker.

use futures_util::future::join_all;
use seawall::{CacheBuilder, Error, Event, Lease, LeaseOptions, Origin, Seawall};
use tokio::time::{Instant, sleep};

use crate::table::*;

fn items() -> CacheBuilder<u64, String> {
    Seawall::in_process().cache("item").ttl(MINUTE).jitter(0.0)
}

fn capped(cap: usize) -> (Items, Origin) {
    let origin = Origin::builder("table").max_concurrency(cap).build().unwrap();
    (items().origin(&origin).build().unwrap(), origin)
}

async fn lease(cache: &Items, id: u64) -> Lease {
    cache.lease(&id, None).await.unwrap().lease.unwrap()
}

/// Loads `ids[0]`, which reads `ids[1]`, and so on.
async fn remember(cache: &Items, table: &Table, ids: &[u64], options: LeaseOptions) {
    let Some(id) = ids.first() else { return };
    if let Some(lease) = cache.lease_with(id, options).await.unwrap().lease {
        Box::pin(remember(cache, table, &ids[1..], options.within(*lease.token()))).await;
        table.clone().select(vec![*id]).await.unwrap();
        assert!(cache.fill(id, lease, String::new(), None).await.unwrap());
    }
}

async fn remember_many(cache: &Items, table: &Table, ids: Vec<u64>) {
    let all = cache.lease_many(&ids, LeaseOptions::new()).await.unwrap();
    assert!(all.iter().all(|it| it.value.is_some() != it.lease.is_some()));
    let leases =
        Vec::from_iter(ids.into_iter().zip(all).filter_map(|(id, it)| Some((id, it.lease?))));
    if !leases.is_empty() {
        table.clone().select(leases.iter().map(|(id, _)| *id).collect()).await.unwrap();
    }
    for (id, lease) in leases {
        assert!(cache.fill(&id, lease, String::new(), None).await.unwrap());
    }
}

#[tokio::test(start_paused = true)]
async fn nested_and_batched_leases_keep_to_a_full_cap_and_never_deadlock() {
    for seed in 0..200 {
        fastrand::seed(seed);
        let (cap, table, began) = (fastrand::usize(1..4), Table::of(0, ms(10)), Instant::now());
        let (cache, origin) = capped(cap);
        let call = async |_| {
            sleep(ms(fastrand::u64(..30))).await;
            let mut ids = fastrand::choose_multiple(0..24, fastrand::usize(1..6));
            if fastrand::bool() {
                return remember_many(&cache, &table, ids).await;
            }
            // In one order, so that no two loads need each other.
            ids.sort_unstable();
            remember(&cache, &table, &ids, LeaseOptions::new()).await;
        };
        join_all((0..12).map(call)).await;
        let mut loaded = table.state().queries.concat();
        loaded.sort_unstable();
        assert!(loaded.is_sorted_by(|a, b| a < b) && table.state().peak <= cap, "seed {seed}");
        assert!(began.elapsed() < ms(2000) && origin.stats().running == 0, "seed {seed}");
    }
}

#[tokio::test(start_paused = true)]
async fn a_batch_takes_one_place_until_its_last_lease_ends() {
    let ((cache, origin), ids) = (capped(1), Vec::from_iter(0..500));
    let mut all = cache.lease_many(&ids, LeaseOptions::new()).await.unwrap();
    assert!(all.iter().all(|it| it.lease.is_some()));
    for left in [1, 0] {
        all.truncate(left);
        sleep(ms(1)).await;
        assert_eq!(origin.stats().running, left);
    }
    assert!(matches!(
        cache.lease_many(&[1, 1], LeaseOptions::new()).await,
        Err(Error::InvalidKey(_))
    ));
}

#[tokio::test(start_paused = true)]
async fn a_cycle_among_a_leases_ancestors_fails_at_once() {
    let ((cache, _), began) = (capped(4), Instant::now());
    let within = |lease: &Lease| LeaseOptions::new().within(*lease.token());
    let outer = lease(&cache, 1).await;
    let inner = cache.lease_with(&2, within(&outer)).await.unwrap().lease.unwrap();
    assert!(matches!(cache.lease_with(&1, within(&inner)).await, Err(Error::Cycle)));
    assert_eq!(began.elapsed(), ms(0));
}

#[tokio::test(start_paused = true)]
async fn only_the_origins_failures_open_the_breaker() {
    let (cache, origin) = capped(4);
    for id in 0..20 {
        assert!(cache.fail(&id, lease(&cache, id).await).await.unwrap());
        assert!(cache.release(&100, lease(&cache, 100).await).await.unwrap());
    }
    assert!(!origin.stats().breaker_open);
    for id in 20..28 {
        let failed = cache.fail_origin(&id, lease(&cache, id).await, "refused").await;
        assert!(failed.unwrap_err().to_string().contains("refused"));
    }
    assert!(matches!(cache.lease(&30, None).await, Err(Error::BreakerOpen)));
    let stats = cache.stats();
    assert_eq!((stats.leases, stats.failed_loads, stats.errors), (48, 28, 29));
}

#[tokio::test(start_paused = true)]
async fn the_holder_of_a_failed_lease_gets_the_stale_value_or_the_default() {
    let cache = items().stale_if_error(MINUTE).default("default".into()).build().unwrap();
    cache.fill(&1, lease(&cache, 1).await, "old".into(), None).await.unwrap();
    sleep(MINUTE).await;
    for (id, expected) in [(1, ("old", true)), (2, ("default", false))] {
        let answer = cache.fail_origin(&id, lease(&cache, id).await, "down").await.unwrap();
        assert_eq!((answer.value.unwrap().as_str(), answer.stale), expected);
    }
}

#[tokio::test(start_paused = true)]
async fn a_cache_for_any_origin_takes_any_load() {
    let cache = items().any_origin().build().unwrap();
    let (slow, began) = (lease(&cache, 1).await, Instant::now());
    let own = lease(&cache, 1).await;
    assert_eq!(began.elapsed().as_secs(), 10);
    assert!(!cache.fill(&1, own, "impatient".into(), None).await.unwrap());
    for id in 2..50 {
        cache.fail_origin(&id, lease(&cache, id).await, "down").await.unwrap_err();
    }
    sleep(10 * MINUTE).await;
    assert!(cache.fill(&1, slow, "slow".into(), None).await.unwrap());
    assert_eq!(get(&cache, 1).await, some("slow"));
}

#[tokio::test(start_paused = true)]
async fn loads_that_outlast_the_timeout_are_explained_once() {
    let wall = Seawall::in_process();
    let (cache, mut events) =
        (Table::of(9, MINUTE).cache(&wall).wait(MINUTE).build().unwrap(), wall.events());
    get_all(&cache, 0..3).await;
    let told = std::iter::from_fn(|| events.try_recv().ok())
        .filter(|it| matches!(it, Event::LoadsTimeOut { .. }));
    assert_eq!(told.count(), 1);
}
