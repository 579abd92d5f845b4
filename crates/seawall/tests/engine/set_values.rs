use seawall::{Cache, Error, KeyState, Seawall, SetOptions, Source};
use tokio::time::sleep;

use crate::table::*;

fn lasting(millis: u64) -> SetOptions {
    SetOptions::new().ttl(ms(millis))
}

#[tokio::test(start_paused = true)]
async fn a_set_value_is_served_from_the_store_until_its_own_ttl() {
    let table = Table::of(2, ms(0));
    let cache = table
        .cache(&Seawall::in_process())
        .stale_while_refresh(MINUTE)
        .keep_warm(MINUTE)
        .build()
        .unwrap();
    get(&cache, 1).await;
    cache.set(&1, "set".into(), lasting(200_000)).await.unwrap();
    for _ in 0..199 {
        sleep(ms(1000)).await;
        let answer = cache.read(&1).await.unwrap();
        assert_eq!((answer.value.unwrap().as_str(), answer.source), ("set", Source::Store));
    }
    assert_eq!((cache.explain(&1).await.unwrap().state, table.queries()), (KeyState::Set, 1));
    sleep(ms(1002)).await;
    assert_eq!(get(&cache, 1).await, some("row 1"));
}

#[tokio::test(start_paused = true)]
async fn a_set_or_an_add_during_a_load_wins() {
    let cache = Table::of(2, ms(100)).plain();
    let loading = [spawn_get(&cache, 0), spawn_get(&cache, 1)];
    sleep(ms(50)).await;
    cache.set(&0, "set".into(), SetOptions::new()).await.unwrap();
    assert!(cache.add(&1, "set".into(), SetOptions::new()).await.unwrap());
    futures_util::future::join_all(loading).await;
    assert_eq!([get(&cache, 0).await, get(&cache, 1).await], [some("set"), some("set")]);
}

#[tokio::test(start_paused = true)]
async fn add_touch_and_delete_see_loaded_values_and_no_absence() {
    let table = Table::of(2, ms(0));
    let cache = table.plain();
    get_all(&cache, [1, 7]).await;
    assert!(!cache.add(&1, "added".into(), lasting(10)).await.unwrap());
    assert!(!cache.touch(&7, None).await.unwrap());
    assert!(cache.add(&7, "added".into(), lasting(10)).await.unwrap());
    assert!(
        cache.touch(&1, Some(10 * MINUTE)).await.unwrap() && cache.touch(&7, None).await.unwrap()
    );
    sleep(5 * MINUTE).await;
    assert_eq!([get(&cache, 1).await, get(&cache, 7).await], [some("row 1"), some("added")]);
    assert_eq!(table.queries(), 2);
    assert!(!cache.delete_if(&7, "another".into()).await.unwrap());
    for id in [1, 7] {
        assert!(cache.delete(&id).await.unwrap() && !cache.delete(&id).await.unwrap());
    }
}

#[tokio::test(start_paused = true)]
async fn a_counter_keeps_its_ttl_and_refuses_what_is_no_integer() {
    let wall = Seawall::in_process();
    let counters: Cache<u8, i64> = wall.cache("n").ttl(MINUTE).build().unwrap();
    assert_eq!(counters.incr_existing(&1, 1).await.unwrap(), None);
    counters.set(&1, 5, lasting(1000)).await.unwrap();
    sleep(ms(900)).await;
    assert_eq!(counters.incr(&1, -7).await.unwrap(), -2);
    sleep(ms(102)).await;
    assert_eq!(counters.incr(&1, i64::MAX).await.unwrap(), i64::MAX);
    assert!(matches!(counters.incr(&1, 1).await, Err(Error::NotAnInteger)));
    assert_eq!(*counters.get(&1).await.unwrap().unwrap(), i64::MAX);

    let words = Table::default().plain();
    words.set(&1, "one".into(), SetOptions::new()).await.unwrap();
    assert!(matches!(words.incr(&1, 1).await, Err(Error::NotAnInteger)));
}

#[tokio::test(start_paused = true)]
async fn invalidations_remove_set_values_and_their_repeats_do_not() {
    let wall = Seawall::in_process();
    let cache =
        Table::default().cache(&wall).settle(ms(100)).tags(|_| vec!["own".into()]).build().unwrap();
    for way in 0..4 {
        let set = || cache.set(&1, "set".into(), SetOptions::new().tags(["given"]));
        set().await.unwrap();
        match way {
            0 => cache.invalidate(&1).await,
            1 => wall.invalidate_tag("own").await,
            2 => wall.invalidate_tag("given").await,
            _ => cache.clear().await,
        }
        .unwrap();
        assert_eq!(get(&cache, 1).await, None);
        set().await.unwrap();
        cache.invalidate_loaded([&1]).await.unwrap();
        sleep(ms(200)).await;
        assert_eq!(get(&cache, 1).await, some("set"), "way {way}");
    }
}
