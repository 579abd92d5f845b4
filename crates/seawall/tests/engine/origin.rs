use futures_util::stream;
use seawall::{BoxError, Error, Event, Fault, Origin, Seawall};
use tokio::time::{Instant, sleep};

use crate::table::*;

fn capped(cap: usize) -> Origin {
    Origin::builder("db").max_concurrency(cap).build().unwrap()
}

#[tokio::test(start_paused = true)]
async fn caches_on_one_origin_share_its_cap() {
    let (table, origin) = (Table::of(100, ms(50)), capped(4));
    let [a, b] =
        [(); 2].map(|()| table.cache(&Seawall::in_process()).origin(&origin).build().unwrap());
    let (from_a, from_b) = tokio::join!(get_all(&a, 0..100), get_all(&b, 0..100));
    assert!(from_a.iter().chain(&from_b).all(Result::is_ok));
    assert_eq!((table.state().peak, origin.stats().running), (4, 0));
}

#[tokio::test(start_paused = true)]
async fn under_tenfold_overload_the_excess_is_shed_early_and_the_origin_stays_useful() {
    let (table, origin) = (Table::of(30_000, ms(80)), capped(8));
    let cache = table.cache(&Seawall::in_process()).origin(&origin).wait(ms(1000)).build().unwrap();
    let mut reads = Vec::new();
    for id in 0..10_000 {
        let cache = cache.clone();
        reads.push(tokio::spawn(async move {
            let asked = Instant::now();
            (cache.get(&id).await, asked.elapsed())
        }));
        sleep(ms(1)).await;
    }
    let mut served = 0;
    for read in reads {
        match read.await.unwrap() {
            (Ok(_), _) => served += 1,
            (Err(Error::Overloaded), took) => assert!(took < ms(100), "{took:?}"),
            (Err(error), _) => panic!("{error}"),
        }
    }
    assert!(served >= 1000, "ten seconds at 100 a second, but {served}");
    assert_eq!((table.queries(), table.state().peak), (served, 8));
}

#[tokio::test(start_paused = true)]
async fn warm_up_gives_way_to_callers() {
    let table = Table::of(1000, ms(100));
    let cache = table.cache(&Seawall::in_process()).origin(&capped(2)).build().unwrap();
    let calling = async {
        sleep(ms(250)).await;
        let asked = Instant::now();
        assert!(get_all(&cache, 900..940).await.iter().all(Result::is_ok));
        assert_eq!(asked.elapsed(), ms(50 + 20 * 100));
    };
    let (warmed, ()) = tokio::join!(cache.warm(stream::iter(0..100)), calling);
    assert_eq!((warmed.found, warmed.failed), (100, 0));
}

#[tokio::test(start_paused = true)]
async fn the_breaker_spares_a_failing_origin_and_closes_through_a_probe() {
    for batched in [false, true] {
        let (table, wall, origin) = (Table::of(6000, ms(5)), Seawall::in_process(), capped(8));
        let builder = if batched { table.batched(&wall) } else { table.cache(&wall) };
        let (cache, mut events) = (builder.origin(&origin).build().unwrap(), wall.events());
        table.state().down = true;
        for round in 0..100 {
            assert!(get_all(&cache, round * 50..round * 50 + 50).await.iter().all(Result::is_err));
        }
        assert!(table.queries() < 30, "{}", table.queries());
        assert!(matches!(cache.get(&5500).await, Err(Error::BreakerOpen)));

        table.state().down = false;
        sleep(ms(2000)).await;
        assert_eq!(get(&cache, 5501).await, some("row 5501"));
        assert!(!origin.stats().breaker_open);
        let events: Vec<_> = std::iter::from_fn(|| events.try_recv().ok()).collect();
        assert!(events.iter().any(|event| matches!(event, Event::BreakerOpened { .. })));
        assert!(matches!(events.last(), Some(Event::BreakerClosed { .. })));
    }
}

#[tokio::test(start_paused = true)]
async fn bad_keys_and_impatient_callers_leave_the_breaker_closed() {
    let origin = Origin::builder("db").breaker_min_failures(2).build().unwrap();
    let table = Table::of(100, ms(50));
    let cache = table.cache(&Seawall::in_process()).origin(&origin).wait(ms(10)).build().unwrap();
    table.state().poison = Some(99);
    for id in 0..20 {
        let bad = || async { Err::<Option<String>, BoxError>(Fault::key("bad key").into()) };
        assert!(matches!(cache.get_with(&(id + 50), bad).await, Err(Error::Load(_))));
        assert!(cache.get(&99).await.is_err());
        assert!(matches!(cache.get(&id).await, Err(Error::WaitTimedOut)));
        sleep(ms(1100)).await;
    }
    assert!(!origin.stats().breaker_open);
}

/// An origin whose breaker is open, and due a probe.
async fn due_a_probe() -> Origin {
    let origin = Origin::builder("db").breaker_min_failures(2).build().unwrap();
    let table = Table::of(2, ms(0));
    table.state().down = true;
    get_all(&table.cache(&Seawall::in_process()).origin(&origin).build().unwrap(), 0..2).await;
    sleep(ms(2000)).await;
    assert!(origin.stats().breaker_open);
    origin
}

#[tokio::test(start_paused = true)]
async fn a_bad_key_does_not_use_up_the_probe() {
    let (table, origin) = (Table::of(1, ms(5)), due_a_probe().await);
    let cache = table.cache(&Seawall::in_process()).origin(&origin).build().unwrap();
    for id in 100..200 {
        let bad = async || Err::<Option<String>, _>(Fault::key("bad key"));
        assert!(matches!(cache.get_with(&id, bad).await, Err(Error::Load(_))));
    }
    assert_eq!(get(&cache, 0).await, some("row 0"));
    assert!(!origin.stats().breaker_open);
}

#[tokio::test(start_paused = true)]
async fn a_batch_with_a_bad_key_closes_the_breaker() {
    let (table, origin) = (Table::of(64, ms(5)), due_a_probe().await);
    let cache = table.batched(&Seawall::in_process()).origin(&origin).build().unwrap();
    table.state().poison = Some(17);
    let answers = get_all(&cache, 0..64).await;
    assert_eq!(Vec::from_iter((0..64).filter(|&id| answers[id].is_err())), [17]);
}

#[tokio::test(start_paused = true)]
async fn a_batch_that_probes_a_failing_origin_is_split_down_to_one_key_only() {
    let (table, origin) = (Table::of(0, ms(5)), due_a_probe().await);
    let cache = table.batched(&Seawall::in_process()).origin(&origin).build().unwrap();
    table.state().down = true;
    for round in 0..100 {
        get_all(&cache, round * 16..round * 16 + 16).await;
        sleep(ms(10)).await;
    }
    assert_eq!(Vec::from_iter(table.state().queries.iter().map(Vec::len)), [16, 8, 4, 2, 1]);
}

#[tokio::test(start_paused = true)]
async fn slow_probes_with_bad_keys_do_not_multiply() {
    let origin = due_a_probe().await;
    let slowly_bad = async |_: u64| {
        sleep(ms(4500)).await;
        Err::<Option<String>, _>(Fault::key("bad key"))
    };
    let cache = Seawall::in_process().cache("item").ttl(MINUTE).origin(&origin).wait(ms(1));
    let cache = cache.loader(slowly_bad).build().unwrap();
    for id in 0..600 {
        cache.get(&id).await.unwrap_err();
        sleep(ms(100)).await;
    }
    assert!(cache.stats().origin_calls <= 30, "one in each cooldown: {:?}", cache.stats());
}

#[tokio::test(start_paused = true)]
async fn a_time_out_in_a_nested_read_is_not_held_against_this_origin() {
    let (wall, hung, healthy) = (Seawall::in_process(), capped(32), capped(32));
    let inner = Table::of(20, MINUTE).cache(&wall).origin(&hung).build().unwrap();
    let outer = wall.cache("outer").ttl(MINUTE).origin(&healthy).timeout(ms(1000)).wait(MINUTE);
    let outer = outer.loader(move |id: u64| {
        let inner = inner.clone();
        async move { inner.get(&id).await.map(|row| row.as_deref().cloned()) }
    });
    let answers = get_all(&outer.build().unwrap(), 0..20).await;
    assert!(answers.iter().all(|answer| matches!(answer, Err(Error::TimedOut))));
    assert!(!healthy.stats().breaker_open);
    sleep(ms(10_000)).await;
    assert!(hung.stats().breaker_open);
}

#[derive(Debug, thiserror::Error)]
enum Wrapper {
    #[error(transparent)]
    Transparent(BoxError),
    #[error("with context")]
    Context(#[source] BoxError),
}

/// Ways to wrap an error. Like `anyhow`, some show only its source, and not the error itself.
const WRAPPINGS: [fn(Fault) -> BoxError; 4] = [
    |fault| fault.into(),
    |fault| Wrapper::Transparent(fault.into()).into(),
    |fault| Wrapper::Context(fault.into()).into(),
    |fault| std::io::Error::other(fault).into(),
];

#[tokio::test(start_paused = true)]
async fn a_fault_is_heeded_inside_another_error() {
    for wrap in WRAPPINGS {
        let (origin, wall) = (capped(8), Seawall::in_process());
        let bad_key =
            move |_: u64| async move { Err::<Option<String>, _>(wrap(Fault::key("bad"))) };
        let cache = wall.cache("one").ttl(MINUTE).origin(&origin).loader(bad_key).build().unwrap();
        let answers = get_all(&cache, 0..20).await;
        assert!(answers.iter().all(|answer| matches!(answer, Err(Error::Load(_)))));
        assert!(!origin.stats().breaker_open);

        let down =
            move |_| async move { Err::<Vec<(u64, String)>, _>(wrap(Fault::origin("down"))) };
        let cache = wall.cache("many").ttl(MINUTE).batch_loader(down).build().unwrap();
        assert!(get_all(&cache, 0..20).await.iter().all(Result::is_err));
        assert_eq!(cache.stats().origin_calls, 1);
    }
}

#[tokio::test(start_paused = true)]
async fn a_nested_reads_error_inside_another_is_not_held_against_this_origin() {
    let origin = capped(8);
    let nested = async |_: u64| Err::<Option<String>, _>(Wrapper::Context(Error::TimedOut.into()));
    let cache = Seawall::in_process().cache("item").ttl(MINUTE).origin(&origin).loader(nested);
    assert!(get_all(&cache.build().unwrap(), 0..20).await.iter().all(Result::is_err));
    assert!(!origin.stats().breaker_open);
}

#[tokio::test(start_paused = true)]
async fn every_change_of_the_breaker_is_an_event() {
    let (table, wall) = (Table::of(100, ms(0)), Seawall::in_process());
    let origin = Origin::builder("db").breaker_min_failures(1).breaker_cooldown(ms(100));
    let cache = table.cache(&wall).origin(&origin.build().unwrap()).build().unwrap();
    let mut events = wall.events();
    for (id, down) in [(0, true), (1, false), (2, true)] {
        table.state().down = down;
        assert_eq!(cache.get(&id).await.is_err(), down);
        sleep(ms(100)).await;
    }
    let kinds = std::iter::from_fn(|| Some(events.try_recv().ok()?.kind()));
    let expected = ["breaker_opened", "load_failed", "breaker_closed", "breaker_opened"];
    assert_eq!(kinds.collect::<Vec<_>>(), expected);
}
