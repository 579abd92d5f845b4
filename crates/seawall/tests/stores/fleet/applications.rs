//! What applications do for themselves, on every store: leases with dependencies, and set values.

use std::time::Duration;

use futures_util::future::join_all;
use seawall::{Error, FillOptions, KeyState, SetOptions};
use seawall_testkit::eventually;

use super::{Fleet, PROCESSES};
use crate::backend::{Backend, on_every_store, run_together};
use crate::client::{MINUTE, noise};

on_every_store!(applications_are_served);

async fn applications_are_served(backend: Backend) {
    run_together! { &backend;
        a_dependency_is_fenced_and_invalidates,
        no_increment_is_lost,
        of_many_adds_one_wins,
        a_set_value_has_its_own_ttl_and_tags,
    }
}

async fn a_dependency_is_fenced_and_invalidates(backend: &Backend) {
    let fleet = Fleet::on(backend, "dependent", |rows| rows).await;
    let tags = || FillOptions::new().depends_on((0..10).map(|id| format!("artists:{id}")));
    for (id, tag) in [(1, "artists:7"), (2, "artists:*")] {
        for is_kept in [false, true] {
            let lease = fleet.caches[0].lease(&id, None).await.unwrap().lease.unwrap();
            fleet.walls[1].invalidate_tag(if is_kept { "artists:70" } else { tag }).await.unwrap();
            let filling = fleet.caches[2].fill_with(&id, &lease, Some("filled".into()), tags());
            assert_eq!(filling.await.unwrap(), is_kept);
        }
        assert!(fleet.all_read(id, "filled").await);
        fleet.walls[0].invalidate_tag(tag).await.unwrap();
        fleet.all_learn(id, "first").await;
    }
}

async fn no_increment_is_lost(backend: &Backend) {
    let fleet = Fleet::on(backend, "counter", |rows| rows).await;
    join_all(fleet.caches.iter().map(async |cache| {
        for _ in 0..50 {
            cache.incr(&1, 2).await.unwrap();
        }
    }))
    .await;
    assert!(fleet.all_read(1, (100 * PROCESSES).to_string()).await);
    let cache = &fleet.caches[0];
    assert_eq!(cache.incr(&2, i64::MIN + 1).await.unwrap(), i64::MIN + 1);
    assert_eq!(cache.incr(&2, -1).await.unwrap(), i64::MIN);
    assert!(matches!(cache.incr(&2, -1).await, Err(Error::NotAnInteger)));
}

async fn of_many_adds_one_wins(backend: &Backend) {
    let fleet =
        Fleet::on(backend, "lock", |rows| rows.consistency(seawall::Consistency::Strict)).await;
    for _ in 0..5 {
        let adds = (0..20).map(|owner| {
            fleet.caches[owner % PROCESSES].add(&1, vec![owner as u8], SetOptions::new())
        });
        let won = Vec::from_iter(join_all(adds).await.into_iter().map(Result::unwrap));
        assert_eq!(won.iter().filter(|it| **it).count(), 1);
        for owner in (0..20).rev() {
            assert_eq!(fleet.caches[0].delete_if(&1, vec![owner as u8]).await.unwrap(), won[owner]);
        }
    }
}

async fn a_set_value_has_its_own_ttl_and_tags(backend: &Backend) {
    let fleet = Fleet::on(backend, "set", |rows| rows).await;
    let (cache, large) = (&fleet.caches[0], noise(1_500_000));
    assert!(fleet.all_read(1, "first").await);
    cache.set(&1, large.to_vec(), SetOptions::new().ttl(MINUTE).tags(["sessions"])).await.unwrap();
    fleet.all_learn(1, &large).await;
    assert!(cache.touch(&1, Some(60 * MINUTE)).await.unwrap());
    assert!(cache.explain(&1).await.unwrap().life.unwrap() > 59 * MINUTE);
    assert!(fleet.all_read(1, &large).await);
    fleet.walls[0].invalidate_tag("sessions").await.unwrap();
    fleet.all_learn(1, "first").await;

    cache.set(&2, "1".into(), SetOptions::new().ttl(Duration::from_secs(2))).await.unwrap();
    cache.incr_existing(&2, 1).await.unwrap();
    eventually("the counter expires", async || {
        cache.explain(&2).await.unwrap().state == KeyState::Missing
    })
    .await;
}
