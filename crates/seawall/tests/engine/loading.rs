use std::sync::{Arc, OnceLock};

use futures_util::TryFutureExt;
use futures_util::future::try_join_all;
use seawall::{BoxError, Error, MAX_VALUE_LEN, Origin, Seawall, Source};
use tokio::time::{Instant, sleep};

use crate::table::*;

#[tokio::test(start_paused = true)]
async fn callers_who_miss_together_share_one_load() {
    let table = Table::of(1, ms(200));
    let cache = table.plain();
    for answer in get_all(&cache, [0; 200]).await {
        assert_eq!(*answer.unwrap().unwrap(), "row 0");
    }
    assert_eq!(cache.read(&0).await.unwrap().source, Source::Local);
    let stats = cache.stats();
    assert_eq!(
        (table.queries(), stats.loads, stats.loaded_reads, stats.local_hits),
        (1, 1, 200, 1)
    );
}

#[tokio::test(start_paused = true)]
async fn a_slow_load_keeps_its_lease_and_wakes_the_waiter_at_once() {
    let (table, wall) = (Table::of(1, ms(9000)), Seawall::in_process());
    let [first, second] = [(); 2].map(|()| table.cache(&wall).build().unwrap());
    let began = Instant::now();
    let loading = spawn_get(&first, 0);
    sleep(ms(100)).await;
    assert_eq!(second.read(&0).await.unwrap().source, Source::Store);
    assert_eq!((began.elapsed(), table.queries()), (ms(9000), 1));
    assert_eq!(loading.await.unwrap(), some("row 0"));
}

#[tokio::test(start_paused = true)]
async fn a_cancelled_first_caller_changes_nothing_for_the_rest() {
    let table = Table::of(1, ms(200));
    let cache = table.plain();
    let first = spawn_get(&cache, 0);
    sleep(ms(50)).await;
    let second = spawn_get(&cache, 0);
    first.abort();
    assert_eq!((second.await.unwrap(), table.queries()), (some("row 0"), 1));
}

#[tokio::test(start_paused = true)]
async fn a_panic_is_a_failed_load() {
    let (table, wall) = (Table::of(1, ms(0)), Seawall::in_process());
    let [first, second] = [(); 2].map(|()| table.cache(&wall).build().unwrap());
    let panics = async || -> Result<Option<String>, BoxError> {
        sleep(ms(100)).await;
        panic!("no luck")
    };
    let began = Instant::now();
    let (loading, (waiting, elsewhere)) = tokio::join!(first.get_with(&0, panics), async {
        sleep(ms(10)).await;
        tokio::join!(first.get(&0), second.get(&0))
    });
    for answer in [loading, waiting] {
        assert_eq!(answer.unwrap_err().to_string(), "the load failed: the loader panicked");
    }
    assert!(matches!(elsewhere, Err(Error::LoadFailedElsewhere)));
    assert_eq!((began.elapsed(), first.stats().failed_loads), (ms(100), 1));
    sleep(ms(100)).await;
    assert_eq!(get(&first, 0).await, some("row 0"));
}

#[tokio::test(start_paused = true)]
async fn absence_is_cached_briefly() {
    let table = Table::of(0, ms(0));
    let cache = table.plain();
    assert_eq!(get(&cache, 7).await, None);
    table.set(7, "new");
    sleep(ms(23_000)).await;
    assert_eq!((get(&cache, 7).await, table.queries()), (None, 1));
    sleep(ms(7000)).await;
    assert_eq!(get(&cache, 7).await, some("new"));
}

#[tokio::test(start_paused = true)]
async fn a_failure_is_shared_and_backed_off_but_never_cached_as_absence() {
    let (table, wall) = (Table::of(1, ms(0)), Seawall::in_process());
    let [first, second] = [(); 2].map(|()| table.cache(&wall).build().unwrap());
    table.state().down = true;
    for (attempt, backoff) in [100, 200, 400, 800, 1000, 1000].into_iter().enumerate() {
        assert!(first.get(&0).await.unwrap_err().to_string().contains("the table is down"));
        sleep(ms(backoff - 1)).await;
        assert!(matches!(second.get(&0).await, Err(Error::LoadFailedElsewhere)));
        assert_eq!(table.queries(), attempt + 1);
        sleep(ms(1)).await;
    }
    table.state().down = false;
    assert_eq!(get(&second, 0).await, some("row 0"));
}

#[tokio::test(start_paused = true)]
async fn empty_zero_and_null_are_values() {
    let wall = Seawall::in_process();
    let json =
        wall.cache::<u8, serde_json::Value>("json").ttl(MINUTE).local(false).build().unwrap();
    for (key, value) in (0..).zip([serde_json::Value::Null, 0.into(), "".into()]) {
        let loaded = value.clone();
        json.get_with(&key, || async { Ok::<_, BoxError>(Some(loaded)) }).await.unwrap();
        assert_eq!(json.get(&key).await.unwrap().as_deref(), Some(&value));
    }
    let bytes = wall.cache::<u8, Vec<u8>>("raw").ttl(MINUTE).local(false).build_bytes().unwrap();
    bytes.get_with(&0, || async { Ok::<_, BoxError>(Some(Vec::new())) }).await.unwrap();
    assert_eq!(bytes.get(&0).await.unwrap().as_deref(), Some(&Vec::new()));
}

#[tokio::test(start_paused = true)]
async fn a_load_is_dropped_at_its_timeout_and_leaves_no_lease() {
    let table = Table::of(1, MINUTE);
    let cache = table.cache(&Seawall::in_process()).timeout(ms(3000)).wait(MINUTE).build().unwrap();
    assert!(matches!(cache.get(&0).await, Err(Error::TimedOut)));
    assert_eq!(table.state().running, 0);
    assert!(!cache.explain(&0).await.unwrap().loading);
}

#[tokio::test(start_paused = true)]
async fn a_caller_stops_waiting_and_the_load_goes_on() {
    let table = Table::of(1, ms(500));
    let cache = table.cache(&Seawall::in_process()).wait(ms(100)).build().unwrap();
    assert!(matches!(cache.get(&0).await, Err(Error::WaitTimedOut)));
    sleep(ms(500)).await;
    assert_eq!((get(&cache, 0).await, table.queries()), (some("row 0"), 1));
}

#[tokio::test(start_paused = true)]
async fn a_value_over_the_limit_is_an_error_that_names_its_size() {
    let cache =
        Seawall::in_process().cache::<u8, Vec<u8>>("raw").ttl(MINUTE).build_bytes().unwrap();
    let load = |len| move || async move { Ok::<_, BoxError>(Some(vec![0; len])) };
    assert_eq!(
        cache.get_with(&0, load(MAX_VALUE_LEN)).await.unwrap().unwrap().len(),
        MAX_VALUE_LEN
    );
    let over = cache.get_with(&1, load(MAX_VALUE_LEN + 1)).await;
    assert!(matches!(over, Err(Error::ValueTooLarge(len)) if len == MAX_VALUE_LEN + 1));
}

/// Key `n` loads by reading key `next(n)`, until there is none.
fn chained(batched: bool, next: fn(u64) -> Option<u64>) -> Items {
    let itself = Arc::new(OnceLock::<Items>::new());
    let inner = itself.clone();
    let load = move |id: u64| {
        let cache = inner.get().unwrap().clone();
        async move {
            sleep(ms(10)).await;
            let Some(next) = next(id) else { return Ok((id, "end".to_owned())) };
            Ok::<_, Error>((id, format!("{id} {}", cache.get(&next).await?.unwrap())))
        }
    };
    let origin = Origin::builder("db").max_concurrency(2).build().unwrap();
    let cache = Seawall::in_process().cache("chain").ttl(MINUTE).origin(&origin).max_batch(4);
    let cache = match batched {
        true => cache.batch_loader(move |ids| try_join_all(ids.into_iter().map(&load))),
        false => cache.loader(move |id| load(id).map_ok(|(_, row)| Some(row))),
    };
    itself.get_or_init(|| cache.build().unwrap()).clone()
}

#[tokio::test(start_paused = true)]
async fn nested_loads_work_when_the_cap_is_full() {
    // Also with keys that wait for others of the same batch.
    let nexts = [|id| (id < 200).then_some(id + 100), |id| (id % 100 < 5).then_some(id + 1)];
    for (next, third) in nexts.into_iter().zip(["3 103 end", "3 4 end"]) {
        for batched in [false, true] {
            let (cache, began) = (chained(batched, next), Instant::now());
            let answers = get_all(&cache, (0..20).chain(100..120)).await;
            let rows = Vec::from_iter(answers.into_iter().map(|answer| answer.unwrap().unwrap()));
            assert_eq!(*rows[3], third);
            assert!(began.elapsed() < ms(1000), "{:?}", began.elapsed());
        }
    }
}

#[tokio::test(start_paused = true)]
async fn a_cycle_of_loaders_is_an_error_at_once() {
    for batched in [false, true] {
        for ids in [vec![0], vec![0, 1, 2]] {
            let (cache, began) = (chained(batched, |id| Some((id + 1) % 3)), Instant::now());
            for answer in get_all(&cache, ids).await {
                let error = answer.unwrap_err().to_string();
                assert!(error.contains("cycle"), "{error}");
            }
            assert!(began.elapsed() < ms(100), "{:?}", began.elapsed());
        }
    }
}

#[tokio::test(start_paused = true)]
async fn two_versions_side_by_side_stop_replacing_each_others_entries() {
    let (table, wall) = (Table::of(1, ms(1)), Seawall::in_process());
    let text = table.cache(&wall).build().unwrap();
    let number = wall.cache::<u64, u32>("item").ttl(MINUTE).local(false).build().unwrap();
    for _ in 0..40 {
        assert_eq!(get(&text, 0).await, some("row 0"));
        let load = async || Ok::<_, BoxError>(Some(5));
        assert_eq!(number.get_with(&0, load).await.unwrap().as_deref(), Some(&5));
        sleep(ms(1000)).await;
    }
    assert_eq!(table.queries(), 2, "each replaces the other's entry once");
    assert_eq!(number.stats().loads, 40, "with no local tier, it has nowhere to keep its own");
}

#[tokio::test(start_paused = true)]
async fn an_entry_of_another_version_is_a_miss() {
    let (table, wall) = (Table::of(1, ms(0)), Seawall::in_process());
    get(&table.cache(&wall).version("1").build().unwrap(), 0).await;
    table.set(0, "reshaped");
    assert_eq!(get(&table.cache(&wall).build().unwrap(), 0).await, some("row 0"));
    assert_eq!(get(&table.cache(&wall).version("2").build().unwrap(), 0).await, some("reshaped"));
}

#[tokio::test(start_paused = true)]
async fn a_cache_of_whole_keys_shares_with_the_typed_one() {
    let (table, wall) = (Table::of(50, ms(0)), Seawall::in_process());
    let typed = table.cache(&wall).build().unwrap();
    let whole =
        wall.cache::<String, Vec<u8>>("item").whole_keys().ttl(MINUTE).build_bytes().unwrap();
    get(&typed, 42).await;
    assert_eq!(*whole.get("item:42").await.unwrap().unwrap(), b"\"row 42\"");
    table.set(42, "new");
    whole.invalidate("item:42").await.unwrap();
    assert_eq!(get(&typed, 42).await, some("new"));
}
