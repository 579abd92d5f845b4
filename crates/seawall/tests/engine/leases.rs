use seawall::{Error, Event, LeaseToken, Seawall};
use tokio::time::{Instant, sleep};

use crate::table::*;

fn fleet(wall: &Seawall) -> [Items; 2] {
    [(); 2].map(|()| wall.cache("item").ttl(MINUTE).jitter(0.0).build().unwrap())
}

#[tokio::test(start_paused = true)]
async fn one_caller_gets_the_lease_and_any_process_may_fill_it() {
    for filler in 0..2 {
        let fleet = fleet(&Seawall::in_process());
        let lease = fleet[0].lease(&1, None).await.unwrap().lease.unwrap();
        let filling = async {
            sleep(ms(5000)).await;
            assert!(matches!(fleet[0].get(&1).await, Err(Error::NotCached)));
            let token: LeaseToken = lease.token().to_string().parse().unwrap();
            assert!(fleet[filler].fill(&1, token, "filled".into(), None).await.unwrap());
            assert!(!fleet[filler].fill(&1, token, "again".into(), None).await.unwrap());
        };
        let (here, there, ()) =
            tokio::join!(fleet[0].lease(&1, None), fleet[1].lease(&1, None), filling);
        for waited in [here.unwrap(), there.unwrap()] {
            assert!(waited.lease.is_none() && *waited.value.unwrap() == "filled");
        }
        sleep(ms(501)).await;
        assert!(lease.is_finished());
    }
}

#[tokio::test(start_paused = true)]
async fn a_dropped_lease_passes_to_a_waiter_at_once() {
    let (fleet, began) = (fleet(&Seawall::in_process()), Instant::now());
    let first = fleet[0].lease(&1, None).await.unwrap();
    let dropping = async {
        sleep(ms(100)).await;
        drop(first);
    };
    let (second, ()) = tokio::join!(fleet[1].lease(&1, None), dropping);
    assert!(second.unwrap().lease.is_some());
    assert_eq!(began.elapsed(), ms(100));
}

#[tokio::test(start_paused = true)]
async fn a_fill_after_an_invalidation_or_the_timeout_stores_nothing() {
    for (filler, cause) in [(0, "key"), (1, "key"), (0, "clear"), (1, "clear"), (0, "time")] {
        let fleet = fleet(&Seawall::in_process());
        let lease = fleet[0].lease(&1, None).await.unwrap().lease.unwrap();
        match cause {
            "key" => fleet[1].invalidate(&1).await.unwrap(),
            "clear" => fleet[1].clear().await.unwrap(),
            _ => sleep(ms(10_001)).await,
        }
        assert!(!fleet[filler].fill(&1, lease.token(), "old".into(), None).await.unwrap());
        assert!(matches!(fleet[0].get(&1).await, Err(Error::NotCached)));
    }
}

#[tokio::test(start_paused = true)]
async fn absence_and_failure_reach_the_waiters() {
    for filler in 0..2 {
        let fleet = fleet(&Seawall::in_process());
        let absent = fleet[0].lease(&1, None).await.unwrap().lease.unwrap();
        assert!(fleet[filler].fill_absent(&1, absent.token()).await.unwrap());
        let leased = fleet[1].lease(&1, None).await.unwrap();
        assert!(leased.value.is_none() && leased.lease.is_none());

        let failing = fleet[0].lease(&2, None).await.unwrap().lease.unwrap();
        let fail = async {
            sleep(ms(10)).await;
            fleet[filler].fail(&2, failing.token()).await
        };
        let (waited, failed) = tokio::join!(fleet[1].lease(&2, None), fail);
        assert!(waited.is_err() && failed.unwrap());
    }
}

#[tokio::test(start_paused = true)]
async fn one_caller_gets_the_old_value_with_a_lease_when_a_refresh_is_due() {
    let fleet = fleet(&Seawall::in_process());
    let lease = fleet[0].lease(&1, None).await.unwrap().lease.unwrap();
    fleet[0].fill(&1, lease.token(), "old".into(), Some(ms(10_000))).await.unwrap();
    sleep(ms(8500)).await;
    let (first, second) =
        (fleet[0].lease(&1, None).await.unwrap(), fleet[1].lease(&1, None).await.unwrap());
    assert!(first.lease.is_some() && second.lease.is_none());
    assert!(*first.value.unwrap() == "old" && *second.value.unwrap() == "old");
}

#[tokio::test(start_paused = true)]
async fn a_lease_is_counted_and_reported_alike_wherever_it_ends() {
    for filler in 0..2 {
        let wall = Seawall::in_process();
        let (fleet, mut events) = (fleet(&wall), wall.events());
        let lease = async || fleet[0].lease(&1, None).await.unwrap().lease.unwrap();
        assert!(fleet[filler].fail(&1, lease().await).await.unwrap());
        assert!(matches!(events.try_recv(), Ok(Event::LoadFailed { key, .. }) if key == "item:1"));
        sleep(ms(2000)).await;
        assert!(fleet[filler].fill(&1, lease().await, "value".into(), None).await.unwrap());
        sleep(ms(55_000)).await;
        assert!(fleet[filler].fail(&1, lease().await).await.unwrap());
        assert!(matches!(events.try_recv(), Ok(Event::RefreshFailed { .. })));

        sleep(ms(1000)).await;
        let counts = fleet.each_ref().map(Items::stats).map(|it| {
            [it.loads, it.origin_calls, it.failed_loads, it.refreshes, it.failed_refreshes]
        });
        assert_eq!((counts[filler], counts[1 - filler]), ([3, 3, 2, 1, 1], [0; 5]));
    }
}

#[tokio::test(start_paused = true)]
async fn a_lease_that_outlasts_the_timeout_is_a_failed_load_and_passes_to_a_waiter() {
    let wall = Seawall::in_process();
    let (fleet, mut events) = (fleet(&wall), wall.events());
    let _kept = fleet[0].lease(&1, None).await.unwrap();
    assert!(fleet[1].lease(&1, Some(MINUTE)).await.unwrap().lease.is_some());
    assert!(matches!(events.try_recv(), Ok(Event::LoadFailed { error: Error::TimedOut, .. })));
    let stats = fleet[0].stats();
    assert_eq!([stats.loads, stats.origin_calls, stats.failed_loads], [1; 3]);
}

#[tokio::test(start_paused = true)]
async fn a_lease_filled_elsewhere_just_in_time_has_not_timed_out() {
    let wall = Seawall::in_process();
    // The holder would hear of the fill at its first renewal, which is later than this.
    let fleet: [Items; 2] =
        [(); 2].map(|()| wall.cache("item").ttl(MINUTE).timeout(ms(200)).build().unwrap());
    let lease = fleet[0].lease(&1, None).await.unwrap().lease.unwrap();
    assert!(fleet[1].fill(&1, lease.token(), "value".into(), None).await.unwrap());
    sleep(ms(1000)).await;
    assert_eq!(fleet.map(|cache| cache.stats().loads), [0, 1]);
}

#[tokio::test(start_paused = true)]
async fn keep_warm_gives_its_leases_to_the_application_until_the_key_cools() {
    let (sender, mut due) = tokio::sync::mpsc::unbounded_channel();
    let items = Seawall::in_process().cache("item").ttl(MINUTE).jitter(0.0).keep_warm(2 * MINUTE);
    let items: Items =
        items.background_leases(move |key, lease| _ = sender.send((key, lease))).build().unwrap();
    let lease = items.lease(&1, None).await.unwrap().lease.unwrap();
    items.fill(&1, lease, "first".into(), None).await.unwrap();

    let mut refreshes = 0;
    while let Ok(Some((key, lease))) = tokio::time::timeout(2 * MINUTE, due.recv()).await {
        assert!(items.fill(&key, lease, "again".into(), None).await.unwrap());
        refreshes += 1;
        assert!(refreshes <= 2, "a refresh was taken for a read");
    }
    assert_eq!(refreshes, 2);
}
