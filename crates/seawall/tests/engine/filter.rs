use futures_util::{StreamExt, stream};
use seawall::{Event, Origin, Seawall, Source};
use tokio::time::sleep;

use crate::table::*;

async fn built(table: &Table, wall: &Seawall) -> Items {
    let cache = table.filtered(wall).build().unwrap();
    sleep(ms(300)).await;
    assert!(cache.stats().filter_bytes.is_some());
    cache
}

/// Uses up this second's probes.
async fn flood(cache: &Items) {
    get_all(cache, 1 << 40..(1 << 40) + 20).await;
}

#[tokio::test(start_paused = true)]
async fn absent_keys_that_never_repeat_stop_at_the_filter() {
    let table = Table::of(50_000, ms(0));
    let cache = built(&table, &Seawall::in_process()).await;
    for id in 100_000..120_000 {
        assert_eq!(get(&cache, id).await, None);
    }
    assert!(table.queries() <= 25, "{}", table.queries());
    assert_eq!(cache.read(&777_777).await.unwrap().source, Source::Filter);
    assert_eq!(get(&cache, 49_999).await, some("row 49999"));
}

#[tokio::test(start_paused = true)]
async fn a_later_cache_takes_the_shared_filter_with_its_log_and_does_not_scan() {
    let (table, wall) = (Table::of(100, ms(0)), Seawall::in_process());
    let _first = built(&table, &wall).await;
    // It has no filter of its own, and inserts enough to seal several segments of the log.
    let writer = table.cache(&wall).build().unwrap();
    for id in 1000..3000 {
        table.set(id, "inserted");
        writer.invalidate(&id).await.unwrap();
    }
    let later = built(&table, &wall).await;
    flood(&later).await;
    assert!(get_all(&later, 1000..3000).await.into_iter().all(|row| row.unwrap().is_some()));
    assert_eq!(table.state().scans, 1);
}

#[tokio::test(start_paused = true)]
async fn the_filter_grows_with_the_table_without_a_gap() {
    let table = Table::of(100, ms(0));
    let cache = built(&table, &Seawall::in_process()).await;
    let small = cache.stats().filter_bytes.unwrap();
    for ids in Vec::from_iter(1000..21_000).chunks(500) {
        ids.iter().for_each(|&id| table.set(id, "inserted"));
        cache.invalidate_many(ids).await.unwrap();
        flood(&cache).await;
        assert!(cache.get_many(ids).await.unwrap().iter().all(Option::is_some));
        assert!(cache.stats().filter_bytes.is_some());
        sleep(ms(200)).await;
    }
    assert!(cache.stats().filter_bytes.unwrap() > small * 3 / 2);
}

#[tokio::test(start_paused = true)]
async fn a_scan_that_breaks_off_rejects_nothing_and_is_tried_again() {
    let (table, wall) = (Table::of(100, ms(0)), Seawall::in_process());
    table.state().down = true;
    let (mut events, cache) = (wall.events(), table.filtered(&wall).build().unwrap());
    sleep(ms(300)).await;
    assert!(matches!(events.try_recv(), Ok(Event::FilterFailed { .. })));
    table.state().down = false;
    assert!(get_all(&cache, 0..100).await.into_iter().all(|row| row.unwrap().is_some()));
    assert_eq!(cache.stats().filter_bytes, None);
    sleep(ms(2000)).await;
    assert!(cache.stats().filter_bytes.is_some());
}

#[tokio::test(start_paused = true)]
async fn outside_a_flood_a_row_inserted_without_an_invalidation_is_found_and_reported() {
    let (table, wall) = (Table::of(100, ms(0)), Seawall::in_process());
    let (cache, mut events) = (built(&table, &wall).await, wall.events());
    table.set(500, "unannounced");
    assert_eq!(get(&cache, 500).await, some("unannounced"));
    assert!(matches!(events.try_recv(), Ok(Event::FilterMissedRow { .. })));
    assert!(!cache.explain(&500).await.unwrap().rejected_by_filter);
}

#[tokio::test(start_paused = true)]
async fn rows_imported_before_a_clear_are_found() {
    let table = Table::of(100, ms(0));
    let cache = built(&table, &Seawall::in_process()).await;
    (500..700).for_each(|id| table.set(id, "imported"));
    cache.clear().await.unwrap();
    for ids in [500..600, 600..700] {
        assert!(get_all(&cache, ids).await.into_iter().all(|row| row.unwrap().is_some()));
        sleep(ms(3000)).await;
    }
    assert!(cache.stats().filter_bytes.is_some());
}

#[tokio::test(start_paused = true)]
async fn the_filter_is_rebuilt_hourly_and_forgets_deleted_rows() {
    let table = Table::of(100, ms(0));
    let cache = built(&table, &Seawall::in_process()).await;
    table.state().rows.remove(&5);
    sleep(61 * MINUTE).await;
    assert!(cache.explain(&5).await.unwrap().rejected_by_filter);
    assert_eq!(table.state().scans, 2);
}

#[tokio::test(start_paused = true)]
async fn slow_scans_take_turns_and_leave_the_origin_to_callers() {
    let (table, wall) = (Table::of(100, ms(5)), Seawall::in_process());
    let origin = Origin::builder("db").max_concurrency(2).build().unwrap();
    let slow_scan = || stream::once(sleep(MINUTE)).map(|()| Ok::<u64, &str>(1));
    let filtered: [Items; 3] = ["a", "b", "c"].map(|name| {
        wall.cache(name).ttl(MINUTE).origin(&origin).filter(slow_scan).build().unwrap()
    });
    let cache = table.cache(&wall).origin(&origin).build().unwrap();
    for done in 0..3 {
        sleep(ms(1000)).await;
        assert_eq!(origin.stats().running, 1);
        assert_eq!(get(&cache, done).await, Some(format!("row {done}")));
        sleep(MINUTE).await;
    }
    assert!(filtered.iter().all(|cache| cache.stats().filter_bytes.is_some()));
}

#[tokio::test(start_paused = true)]
async fn no_scan_begins_while_the_breaker_refuses_loads() {
    let (table, wall) = (Table::of(100, ms(0)), Seawall::in_process());
    let origin = Origin::builder("db").breaker_min_failures(1).build().unwrap();
    table.state().poison = Some(0);
    table.cache(&wall).origin(&origin).build().unwrap().get(&0).await.unwrap_err();
    let cache = table.filtered(&wall).origin(&origin).build().unwrap();
    sleep(ms(1900)).await;
    assert_eq!(table.state().scans, 0);
    sleep(ms(500)).await;
    assert!(cache.stats().filter_bytes.is_some());
}
