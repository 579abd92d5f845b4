use seawall::{BoxError, Seawall, Source};

use crate::table::*;

fn small_wall() -> Seawall {
    Seawall::builder().local_size(1 << 20).in_process().unwrap()
}

#[tokio::test(start_paused = true)]
async fn a_local_hit_allocates_nothing() {
    let wall = Seawall::in_process();
    let numbers = Table::of(5000, ms(0)).cache(&wall).tags(|_| vec!["all".into()]).build().unwrap();
    let load = |_| async { Ok::<_, BoxError>(Some(1)) };
    let pairs = wall.cache::<(u32, String), u8>("pair").ttl(MINUTE).loader(load).build().unwrap();
    let pair = (7, "a:b".repeat(500));
    get_all(&numbers, 0..5000).await;
    pairs.get(&pair).await.unwrap();
    let counted = allocation_counter::measure(|| {
        use futures_util::FutureExt;
        for id in (0..5000).flat_map(|id| [id, id]) {
            assert!(numbers.get(&id).now_or_never().unwrap().unwrap().is_some());
            assert!(pairs.inspect(&pair, |value| value.is_some()).now_or_never().unwrap().unwrap());
        }
    });
    assert_eq!(counted.count_total, 0);
}

#[tokio::test(start_paused = true)]
async fn the_byte_limit_holds_and_popular_keys_survive_a_scan() {
    let wall = small_wall();
    let cache = Table::of(30_000, ms(0)).cache(&wall).build().unwrap();
    for id in 100..30_000 {
        get(&cache, id).await;
        get(&cache, id % 100).await;
        assert!(wall.status().local_bytes <= 1 << 20);
    }
    assert!(wall.status().local_bytes > 900 << 10);
    assert_eq!(cache.stats().local_hits, 29_800);
}

/// The memory still allocated after reading far more keys than the local tier holds.
fn memory_held(local: bool, key_len: usize, tags: usize) -> i64 {
    let mut runtime = tokio::runtime::Builder::new_current_thread();
    let runtime = runtime.enable_time().start_paused(true).build().unwrap();
    let wall = runtime.block_on(async { small_wall() });
    let cache = wall.cache("item").ttl(MINUTE).local(local);
    let cache = cache.tags(move |key| (0..tags).map(|tag| format!("{tag}:{key}")).collect());
    let cache = cache.loader(async |_: String| Ok::<_, BoxError>(Some(1u8))).build().unwrap();
    let overfill = async {
        for id in 0..(3 << 20) / (150 + key_len + tags * (400 + key_len)) {
            cache.get(&format!("k{id:0key_len$}")).await.unwrap();
        }
    };
    allocation_counter::measure(|| runtime.block_on(overfill)).bytes_current
}

#[test]
fn the_byte_limit_holds_in_real_memory() {
    for (key_len, tags) in [(8, 0), (1000, 0), (8, 1), (8, 4), (1000, 1)] {
        let held = memory_held(true, key_len, tags) - memory_held(false, key_len, tags);
        let share = held as f64 / f64::from(1 << 20);
        assert!((0.5..1.1).contains(&share), "{share}, for keys of {key_len} with {tags} tags");
    }
}

#[tokio::test(start_paused = true)]
async fn absent_keys_cannot_push_values_out() {
    let wall = small_wall();
    let cache = Table::of(4000, ms(0)).cache(&wall).build().unwrap();
    for id in 0..30_000 {
        get(&cache, id).await;
    }
    for id in 0..4000 {
        assert_eq!(cache.read(&id).await.unwrap().source, Source::Local);
    }
    assert!(wall.status().local_bytes <= 1 << 20);
}

#[tokio::test(start_paused = true)]
async fn a_small_value_does_not_keep_its_large_buffer_alive() {
    let cache = small_wall().cache::<u8, Vec<u8>>("raw").ttl(MINUTE).build_bytes().unwrap();
    let mut buffer = vec![1; 1 << 22];
    buffer.truncate(10);
    let value = cache.get_with(&0, || async { Ok::<_, BoxError>(Some(buffer)) }).await;
    assert_eq!(value.unwrap().unwrap().capacity(), 10);
}

#[tokio::test(start_paused = true)]
async fn a_value_too_large_for_the_local_tier_is_served_from_the_store() {
    let table = Table::of(1, ms(0));
    let cache = table.cache(&small_wall()).build().unwrap();
    table.set(0, &"x".repeat(1 << 20));
    get(&cache, 0).await;
    assert_eq!(cache.read(&0).await.unwrap().source, Source::Store);
}

#[tokio::test(start_paused = true)]
async fn a_full_in_process_store_still_keeps_leases_absence_and_short_lived_values() {
    let (table, wall) = (Table::of(1, ms(10)), small_wall());
    let bulk = wall.cache::<u32, Vec<u8>>("bulk").ttl(60 * MINUTE).local(false);
    let bulk =
        bulk.loader(async |_| Ok::<_, BoxError>(Some(vec![0; 10_000]))).build_bytes().unwrap();
    for key in 0..4000 {
        bulk.get(&key).await.unwrap();
    }
    assert_eq!(bulk.explain(&0).await.unwrap().state, seawall::KeyState::Missing);
    let cache = table.cache(&wall).ttl(ms(5000)).local(false).build().unwrap();
    for _ in 0..3 {
        get_all(&cache, [0, 404]).await;
    }
    assert_eq!(table.queries(), 2);

    table.state().delay = ms(0);
    for absent in 1000..11_000 {
        get(&cache, absent).await;
    }
    assert_eq!(bulk.explain(&3000).await.unwrap().state, seawall::KeyState::Fresh);
}

#[tokio::test(flavor = "multi_thread")]
async fn a_read_within_a_read_does_not_deadlock_with_a_write() {
    let (table, wall) = (Table::of(1, ms(0)), Seawall::in_process());
    let cache = table.cache(&wall).build().unwrap();
    get(&cache, 0).await;
    let (writer, runtime) = (cache.clone(), tokio::runtime::Handle::current());
    let writing = cache.try_inspect(&0, |value| {
        let writing = std::thread::spawn(move || runtime.block_on(writer.invalidate(&0)));
        // This ends once the write is waiting for the outer read.
        while cache.try_inspect(&0, |_| ()).is_some() {}
        assert_eq!((value.cloned(), wall.status().local_entries), (some("row 0"), 1));
        writing
    });
    writing.unwrap().join().unwrap().unwrap();
    assert_eq!(cache.try_inspect(&0, |_| ()), None);
}
