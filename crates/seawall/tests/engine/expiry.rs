use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::time::Duration;

use futures_util::stream;
use seawall::{BoxError, Codec, Error, Event, Expiring, Seawall, Source};
use tokio::time::{Instant, sleep};

use crate::table::*;

#[tokio::test(start_paused = true)]
async fn a_busy_key_is_refreshed_once_for_the_fleet_and_nobody_waits() {
    let (table, wall) = (Table::of(1, ms(200)), Seawall::in_process());
    let fleet = [(); 4].map(|()| table.cache(&wall).ttl(ms(2000)).build().unwrap());
    get(&fleet[0], 0).await;
    for _ in 0..900 {
        sleep(ms(10)).await;
        let asked = Instant::now();
        for cache in &fleet {
            assert!(!cache.read(&0).await.unwrap().stale);
        }
        assert_eq!(asked.elapsed(), Duration::ZERO);
    }
    assert_eq!(table.queries(), 6, "one at first, then one each 1.6 s + 0.2 s");
}

#[tokio::test(start_paused = true)]
async fn a_key_that_nobody_reads_is_not_refreshed() {
    let table = Table::of(1, ms(0));
    get(&table.plain(), 0).await;
    sleep(10 * MINUTE).await;
    assert_eq!(table.queries(), 1);
}

#[tokio::test(start_paused = true)]
async fn jitter_only_shortens_a_ttl() {
    let cache = Table::of(200, ms(0)).cache(&Seawall::in_process()).jitter(0.1).build().unwrap();
    get_all(&cache, 0..200).await;
    let mut lives = Vec::new();
    for id in 0..200 {
        lives.push(cache.explain(&id).await.unwrap().life.unwrap().as_millis());
    }
    lives.sort_unstable();
    assert!((53_999..55_000).contains(&lives[0]) && (59_000..=60_000).contains(&lives[199]));
}

#[tokio::test(start_paused = true)]
async fn a_local_copy_inherits_the_life_that_is_left() {
    let (table, wall) = (Table::of(1, ms(0)), Seawall::in_process());
    let [first, second] = [(); 2].map(|()| table.cache(&wall).build().unwrap());
    get(&first, 0).await;
    sleep(ms(40_000)).await;
    assert_eq!(second.read(&0).await.unwrap().source, Source::Store);
    table.set(0, "new");
    sleep(ms(20_000)).await;
    assert_eq!(get(&second, 0).await, some("new"));
}

#[tokio::test(start_paused = true)]
async fn a_loader_may_choose_a_shorter_longer_or_huge_ttl() {
    for (ttl, cached_after_an_hour) in
        [(ms(500), false), (120 * MINUTE, true), (Duration::MAX, true)]
    {
        let builder = Seawall::in_process().cache::<u8, u8>("c").ttl(MINUTE);
        let cache = builder.tags(|_| vec!["t".into()]).build().unwrap();
        let load = move || async move { Ok::<_, BoxError>(Expiring { value: Some(1), ttl }) };
        cache.get_with(&0, load).await.unwrap();
        sleep(ms(500)).await;
        assert_eq!(cache.get(&0).await.is_ok(), cached_after_an_hour);
        sleep(60 * MINUTE).await;
        assert_eq!(cache.get(&0).await.is_ok(), cached_after_an_hour);
    }
}

#[tokio::test(start_paused = true)]
async fn a_failing_refresh_backs_off_and_blocks_nobody() {
    let (table, wall) = (Table::of(1, ms(50)), Seawall::in_process());
    let (cache, mut events) = (table.cache(&wall).build().unwrap(), wall.events());
    get(&cache, 0).await;
    table.state().down = true;
    sleep(ms(50_000)).await;
    for _ in 0..500 {
        let asked = Instant::now();
        assert_eq!((get(&cache, 0).await, asked.elapsed()), (some("row 0"), Duration::ZERO));
        sleep(ms(10)).await;
    }
    assert_eq!((table.queries(), cache.stats().failed_refreshes), (9, 8));
    assert!(matches!(events.try_recv(), Ok(Event::RefreshFailed { key, .. }) if key == "item:0"));
    assert!(events.len() <= 5, "at most one event a second");
}

#[tokio::test(start_paused = true)]
async fn logical_expiry_serves_stale_until_a_refresh_has_failed() {
    let table = Table::of(1, ms(200));
    let cache =
        table.cache(&Seawall::in_process()).stale_while_refresh(Duration::MAX).build().unwrap();
    get(&cache, 0).await;
    table.set(0, "second");
    sleep(600 * MINUTE).await;
    let answer = cache.read(&0).await.unwrap();
    assert!(answer.stale && *answer.value.unwrap() == "row 0");
    sleep(ms(201)).await;
    assert_eq!(get(&cache, 0).await, some("second"));

    table.state().down = true;
    sleep(2 * MINUTE).await;
    assert!(cache.read(&0).await.unwrap().stale);
    sleep(ms(201)).await;
    assert!(cache.get(&0).await.is_err());
    table.state().down = false;
    table.set(0, "third");
    sleep(ms(100)).await;
    assert_eq!(get(&cache, 0).await, some("third"));
}

#[tokio::test(start_paused = true)]
async fn stale_if_error_covers_failures_and_slow_loads_within_its_span() {
    let table = Table::of(1, ms(0));
    let builder = table.cache(&Seawall::in_process()).stale_if_error(MINUTE).wait(ms(100));
    let cache = builder.default("default".into()).build().unwrap();
    get(&cache, 0).await;
    table.state().down = true;
    for delay in [0, 5000] {
        table.state().delay = ms(delay);
        sleep(ms(if delay == 0 { 61_000 } else { 2000 })).await;
        let answer = cache.read(&0).await.unwrap();
        assert!(answer.stale && *answer.value.unwrap() == "row 0");
    }
    sleep(MINUTE).await;
    assert_eq!(cache.read(&0).await.unwrap().source, Source::Default);
    table.state().down = false;
    table.state().delay = ms(0);
    table.set(0, "back");
    sleep(ms(7000)).await;
    assert_eq!(get(&cache, 0).await, some("back"), "the default is never cached");
}

#[tokio::test(start_paused = true)]
async fn without_stale_options_nothing_is_served_past_its_ttl() {
    let table = Table::of(1, ms(0));
    let cache = table.plain();
    get(&cache, 0).await;
    table.state().down = true;
    sleep(ms(59_999)).await;
    assert_eq!(get(&cache, 0).await, some("row 0"));
    sleep(ms(1)).await;
    assert!(matches!(cache.get(&0).await, Err(Error::Load(_))));
}

#[tokio::test(start_paused = true)]
async fn keep_warm_refreshes_once_for_the_fleet_and_stops_when_the_key_cools() {
    let (table, wall) = (Table::of(1, ms(0)), Seawall::in_process());
    let fleet = [(); 3].map(|()| table.cache(&wall).keep_warm(5 * MINUTE).build().unwrap());
    for cache in &fleet {
        get(cache, 0).await;
    }
    sleep(ms(250_000)).await;
    assert_eq!(table.queries(), 6, "one at first, then one each 48 s");
    assert_eq!(fleet[0].explain(&0).await.unwrap().state, seawall::KeyState::Fresh);
    sleep(30 * MINUTE).await;
    assert_eq!(table.queries(), 7);
}

#[tokio::test(start_paused = true)]
async fn keep_warm_keeps_a_key_whose_first_read_finds_a_local_copy() {
    let table = Table::of(1, ms(0));
    let cache = table.cache(&Seawall::in_process()).keep_warm(5 * MINUTE).build().unwrap();
    cache.warm(stream::iter([0])).await;
    get(&cache, 0).await;
    sleep(2 * MINUTE).await;
    assert_eq!(cache.explain(&0).await.unwrap().state, seawall::KeyState::Fresh);
}

#[tokio::test(start_paused = true)]
async fn keep_warm_ends_with_its_cache_whether_it_is_asleep_or_reading() {
    for ttl in [MINUTE, ms(100)] {
        let table = Table::of(20, ms(300));
        let tasks = || tokio::runtime::Handle::current().metrics().num_alive_tasks();
        let (wall, before) = (Seawall::in_process(), tasks());
        let cache = table.cache(&wall).ttl(ttl).keep_warm(60 * MINUTE).build().unwrap();
        for id in 0..20 {
            get(&cache, id).await;
            sleep(ms(7)).await;
        }
        drop(cache);
        sleep(ms(2000)).await;
        assert_eq!(tasks(), before, "{ttl:?}");
    }
}

#[tokio::test(start_paused = true)]
async fn keep_warm_ends_at_a_shutdown() {
    let (table, wall) = (Table::of(2, ms(0)), Seawall::in_process());
    let cache = table.cache(&wall).keep_warm(60 * MINUTE).build().unwrap();
    get(&cache, 0).await;
    wall.shutdown().await.unwrap();
    get(&cache, 1).await;
    sleep(5 * MINUTE).await;
    assert_eq!(table.queries(), 2);
}

#[tokio::test(start_paused = true)]
async fn a_fleet_that_warms_together_loads_each_key_once() {
    let (table, wall) = (Table::of(900, ms(20)), Seawall::in_process());
    let fleet = [(); 3].map(|()| table.batched(&wall).build().unwrap());
    let warming = fleet.iter().map(|cache| cache.warm(stream::iter(0..1000)));
    for warmed in futures_util::future::join_all(warming).await {
        assert_eq!((warmed.found, warmed.absent, warmed.failed), (900, 100, 0));
    }
    assert_eq!(table.state().queries.concat().len(), 1000);
}

/// Counts its decodings.
struct Counting(Arc<AtomicUsize>);

impl Codec<String> for Counting {
    fn encode(&self, value: String) -> Result<Vec<u8>, BoxError> {
        Ok(value.into())
    }

    fn decode(&self, bytes: &[u8]) -> Result<String, BoxError> {
        self.0.fetch_add(1, Relaxed);
        Ok(str::from_utf8(bytes)?.to_owned())
    }
}

#[tokio::test(start_paused = true)]
async fn callers_who_give_up_on_a_hung_origin_share_a_read_and_leave_nothing_behind() {
    let (table, decodings) = (Table::of(1, ms(0)), Arc::new(AtomicUsize::new(0)));
    let cache = table.cache(&Seawall::in_process()).wait(ms(50)).stale_if_error(60 * MINUTE);
    let cache = cache.build_with(Counting(decodings.clone())).unwrap();
    get(&cache, 0).await;
    sleep(2 * MINUTE).await;
    table.state().delay = MINUTE;
    spawn_get(&cache, 0).await.unwrap();

    let held_by_jobs = Arc::new(());
    for _ in 0..50 {
        let read = |held: Arc<()>| {
            cache.get_with(&0, move || async move { Ok::<_, BoxError>(Some(format!("{held:?}"))) })
        };
        let reads =
            futures_util::future::join_all(vec![held_by_jobs.clone(); 100].into_iter().map(read));
        assert!(reads.await.into_iter().all(|read| *read.unwrap().unwrap() == "row 0"));
    }
    assert!(decodings.load(Relaxed) < 60, "{decodings:?}");
    assert!(Arc::strong_count(&held_by_jobs) < 300, "{}", Arc::strong_count(&held_by_jobs));
}

#[tokio::test(start_paused = true)]
async fn a_caller_who_gives_up_gets_no_value_that_was_invalidated_after_another_got_it() {
    let table = Table::of(1, ms(0));
    let cache = table.cache(&Seawall::in_process()).wait(ms(50)).stale_if_error(60 * MINUTE);
    let cache = cache.build().unwrap();
    get(&cache, 0).await;
    sleep(2 * MINUTE).await;
    table.state().delay = MINUTE;
    let first = async {
        assert_eq!(get(&cache, 0).await, some("row 0"));
        cache.invalidate(&0).await.unwrap();
    };
    let second = async {
        sleep(ms(30)).await;
        cache.get(&0).await
    };
    assert!(matches!(tokio::join!(first, second).1, Err(Error::WaitTimedOut)));
}
