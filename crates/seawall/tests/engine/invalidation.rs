use futures_util::FutureExt;
use seawall::{Consistency, Error, Seawall, Source, WriteError};
use tokio::time::sleep;

use crate::table::*;

fn tagged(table: &Table, wall: &Seawall) -> seawall::CacheBuilder<u64, String> {
    table.cache(wall).tags(|id| vec!["all".into(), format!("shelf:{}", id % 2)])
}

#[derive(Clone, Copy, Debug)]
enum Way {
    Key,
    Tag,
    Clear,
}

impl Way {
    const ALL: [Self; 3] = [Self::Key, Self::Tag, Self::Clear];

    async fn invalidate(self, wall: &Seawall, cache: &Items) {
        match self {
            Self::Key => cache.invalidate(&0).await.unwrap(),
            Self::Tag => wall.invalidate_tag("shelf:0").await.unwrap(),
            Self::Clear => cache.clear().await.unwrap(),
        }
    }
}

#[tokio::test(start_paused = true)]
async fn a_load_that_was_overtaken_answers_only_its_earlier_callers() {
    for way in Way::ALL {
        for (consistency, batched) in [(Consistency::Bounded, true), (Consistency::Strict, false)] {
            let (table, wall) = (Table::of(1, ms(1000)), Seawall::in_process());
            let builder = if batched { table.batched(&wall) } else { table.cache(&wall) };
            let cache = builder.tags(|_| vec!["shelf:0".into()]).consistency(consistency);
            let cache = cache.build().unwrap();
            let early = spawn_get(&cache, 0);
            sleep(ms(100)).await;
            table.set(0, "new");
            way.invalidate(&wall, &cache).await;
            let late = spawn_get(&cache, 0);
            assert_eq!(early.await.unwrap(), some("row 0"), "{way:?}");
            assert_eq!(get(&cache, 0).await, some("new"), "{way:?}");
            assert_eq!((late.await.unwrap(), table.queries()), (some("new"), 2), "{way:?}");
        }
    }
}

#[tokio::test(start_paused = true)]
async fn a_refresh_that_was_overtaken_stores_nothing() {
    for way in Way::ALL {
        let (table, wall) = (Table::of(1, ms(1000)), Seawall::in_process());
        let cache = tagged(&table, &wall).build().unwrap();
        get(&cache, 0).await;
        sleep(ms(50_000)).await;
        get(&cache, 0).await;
        sleep(ms(100)).await;
        table.set(0, "new");
        way.invalidate(&wall, &cache).await;
        sleep(ms(2000)).await;
        assert_eq!((get(&cache, 0).await, table.queries()), (some("new"), 3), "{way:?}");
    }
}

#[tokio::test(start_paused = true)]
async fn an_invalidated_value_is_never_served_as_stale() {
    for way in Way::ALL {
        let (table, wall) = (Table::of(1, ms(0)), Seawall::in_process());
        let stale = tagged(&table, &wall).stale_if_error(10 * MINUTE);
        let cache = stale.stale_while_refresh(10 * MINUTE).build().unwrap();
        get(&cache, 0).await;
        table.state().down = true;
        way.invalidate(&wall, &cache).await;
        assert!(matches!(cache.get(&0).await, Err(Error::Load(_))), "{way:?}");
    }
}

#[tokio::test(start_paused = true)]
async fn a_tag_spares_the_entries_that_lack_it() {
    let (table, wall) = (Table::of(2, ms(0)), Seawall::in_process());
    let cache = tagged(&table, &wall).build().unwrap();
    get_all(&cache, [0, 1]).await;
    wall.invalidate_tag("shelf:0").await.unwrap();
    assert_eq!(cache.read(&1).await.unwrap().source, Source::Local);
    assert_eq!(cache.read(&0).await.unwrap().source, Source::Origin);
}

#[tokio::test(start_paused = true)]
async fn a_tag_in_use_outlives_many_ttls_without_a_miss() {
    let (table, wall) = (Table::of(1, ms(100)), Seawall::in_process());
    let cache = tagged(&table, &wall).build().unwrap();
    get(&cache, 0).await;
    for _ in 0..600 {
        sleep(ms(1000)).await;
        assert_ne!(cache.read(&0).await.unwrap().source, Source::Origin);
    }
}

#[tokio::test(start_paused = true)]
async fn invalidation_clears_absence() {
    let table = Table::of(0, ms(0));
    let cache = table.plain();
    assert_eq!(get(&cache, 3).await, None);
    table.set(3, "inserted");
    cache.invalidate(&3).await.unwrap();
    assert_eq!(get(&cache, 3).await, some("inserted"));
}

#[tokio::test(start_paused = true)]
async fn callers_are_answered_when_a_key_is_invalidated_faster_than_it_loads() {
    let table = Table::of(1, ms(200));
    let cache = table.plain();
    let mut reads = Vec::new();
    for version in 0..100 {
        table.set(0, &format!("{version:03}"));
        cache.invalidate(&0).await.unwrap();
        reads.push((format!("{version:03}"), spawn_get(&cache, 0)));
        sleep(ms(30)).await;
    }
    for (at_least, read) in reads {
        assert!(read.await.unwrap().unwrap() >= at_least);
    }
}

#[tokio::test(start_paused = true)]
async fn invalidate_after_completes_when_its_caller_is_cancelled() {
    let table = Table::of(1, ms(0));
    let cache = table.plain();
    get(&cache, 0).await;
    let writer = table.clone();
    let commit = async move {
        sleep(ms(100)).await;
        writer.set(0, "new");
        Ok::<_, String>(())
    };
    tokio::time::timeout(ms(10), cache.invalidate_after([0], commit)).await.unwrap_err();
    sleep(ms(100)).await;
    assert_eq!(get(&cache, 0).await, some("new"));
}

#[tokio::test(start_paused = true)]
async fn a_write_that_fails_still_invalidates_since_it_may_have_been_applied() {
    let table = Table::of(1, ms(0));
    let cache = table.plain();
    get(&cache, 0).await;
    table.set(0, "new");
    let result = cache.invalidate_after([0], async { Err::<(), _>("connection reset") }).await;
    assert!(matches!(result, Err(WriteError::Write("connection reset"))));
    assert_eq!(get(&cache, 0).await, some("new"));
}

#[tokio::test(start_paused = true)]
async fn settle_repeats_an_invalidation_after_the_replica_has_caught_up() {
    for way in Way::ALL {
        let (replica, wall) = (Table::of(1, ms(0)), Seawall::in_process());
        let cache = tagged(&replica, &wall).settle(ms(1000)).build().unwrap();
        let without_settle = tagged(&replica, &wall).build().unwrap();
        way.invalidate(&wall, &without_settle).await;
        assert_eq!(get(&cache, 0).await, some("row 0"));
        sleep(ms(900)).await;
        replica.set(0, "new");
        sleep(ms(101)).await;
        assert_eq!(get(&cache, 0).await, some("new"), "{way:?}");
    }
}

#[tokio::test(start_paused = true)]
async fn shutdown_releases_leases_and_sends_repeats() {
    let (table, wall) = (Table::of(2, ms(0)), Seawall::in_process());
    let cache = table.cache(&wall).settle(MINUTE).timeout(MINUTE).build().unwrap();
    cache.invalidate(&1).await.unwrap();
    get(&cache, 1).await;
    table.state().delay = ms(30_000);
    let reader = cache.clone();
    let read = tokio::spawn(async move { reader.get(&0).await });
    sleep(ms(10)).await;
    wall.shutdown().await.unwrap();
    assert!(matches!(read.await.unwrap(), Err(Error::ShuttingDown)));
    assert!(!cache.explain(&0).await.unwrap().loading);
    assert_eq!(cache.explain(&1).await.unwrap().state, seawall::KeyState::Missing);
}

#[tokio::test(start_paused = true)]
async fn a_warm_up_that_was_overtaken_stores_nothing() {
    let table = Table::of(1, ms(1000));
    let cache = table.plain();
    let write = async {
        sleep(ms(100)).await;
        table.set(0, "new");
        cache.invalidate(&0).await.unwrap();
    };
    tokio::join!(cache.warm(futures_util::stream::iter([0])), write);
    assert_eq!(get(&cache, 0).await, some("new"));
}

#[tokio::test(start_paused = true)]
async fn shutdown_waits_for_a_write_whose_caller_has_left_and_says_if_it_is_unfinished() {
    for (commit, ends_in_time) in [(ms(1000), true), (MINUTE, false)] {
        let (table, wall) = (Table::of(1, ms(0)), Seawall::in_process());
        let cache = table.cache(&wall).ttl(10 * MINUTE).build().unwrap();
        get(&cache, 0).await;
        let write = cache.invalidate_after([0], sleep(commit).map(Ok::<_, Error>));
        assert!(write.now_or_never().is_none());
        assert_eq!(wall.shutdown().await.is_ok(), ends_in_time);
        let state = cache.explain(&0).await.unwrap().state;
        assert_eq!(state == seawall::KeyState::Missing, ends_in_time);
    }
}

#[tokio::test(start_paused = true)]
async fn settle_is_the_longest_of_the_caches_that_are_still_there() {
    for by_tag in [false, true] {
        let (table, wall) = (Table::of(1, ms(0)), Seawall::in_process());
        let [long, short] =
            [5000, 1000].map(|lag| tagged(&table, &wall).settle(ms(lag)).build().unwrap());
        let cache = tagged(&table, &wall).build().unwrap();
        let repeated_after = async || {
            let invalidated =
                if by_tag { wall.invalidate_tag("all").await } else { cache.invalidate(&0).await };
            invalidated.unwrap();
            get(&cache, 0).await;
            sleep(ms(100)).await;
            for seconds in 1..=6 {
                sleep(ms(1000)).await;
                if cache.read(&0).await.unwrap().source == Source::Origin {
                    return Some(seconds);
                }
            }
            None
        };
        assert_eq!(repeated_after().await, Some(5));
        drop(long);
        assert_eq!(repeated_after().await, Some(1));
        drop(short);
        assert_eq!(repeated_after().await, None);
    }
}
