//! What holds on every store.

use std::convert::Infallible;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};
use std::sync::{Arc, mpsc};
use std::time::Duration;

use futures_util::future::join_all;
use futures_util::stream;
use seawall::{Consistency, Error, MAX_VALUE_LEN, Seawall, Source};
use seawall_testkit::{PATIENCE, eventually};
use tokio::sync::oneshot;
use tokio::time::sleep;

use super::{Fleet, MOMENT, PROCESSES, Rows};
use crate::backend::{Backend, HEAVY, on_every_store, run_together};
use crate::client::{MINUTE, noise};

on_every_store!(promises_hold);

async fn promises_hold(backend: Backend) {
    run_together! { &backend;
        a_stampede_makes_one_load,
        a_slow_load_keeps_its_lease,
        a_holder_that_stops_is_replaced_and_fenced,
        an_invalidation_fences_a_load_under_way,
        an_invalidation_reaches_other_processes,
        a_strict_read_sees_an_invalidation_at_once,
        a_plain_delete_invalidates,
        a_tag_invalidates_its_entries_and_clear_all,
        a_very_short_ttl_is_an_upper_bound,
        a_very_long_ttl_is_kept,
        a_lease_is_filled_from_another_process,
    }
    let alone = HEAVY.lock().await;
    a_large_filter_is_built_once_and_shared(&backend).await;
    the_largest_value_is_shared_and_a_larger_one_refused(&backend).await;
    drop(alone);
    a_frozen_store_fails_no_read_and_loses_no_invalidation(&backend).await;
}

async fn a_stampede_makes_one_load(backend: &Backend) {
    let fleet = Fleet::on(backend, "stampede", |rows| rows).await;
    for (id, delay) in [Duration::ZERO, MOMENT].into_iter().enumerate() {
        assert_eq!(fleet.stampede(id as u64, delay).await, 1);
    }
}

async fn a_slow_load_keeps_its_lease(backend: &Backend) {
    let fleet = Fleet::on(backend, "slow", |rows| rows).await;
    assert_eq!(fleet.stampede(1, Duration::from_millis(4200)).await, 1);
}

async fn a_holder_that_stops_is_replaced_and_fenced(backend: &Backend) {
    let fleet = Fleet::on(backend, "holder", |rows| rows.local(false)).await;
    let ((began, has_begun), (resume, resumed)) = (oneshot::channel(), mpsc::channel());
    let url = backend.url.clone();
    let holder = tokio::task::spawn_blocking(move || {
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap();
        runtime.block_on(async {
            let wall = Seawall::builder().namespace("holder").connect(&url).await.unwrap();
            let rows = wall.cache::<u64, Vec<u8>>("row").ttl(MINUTE).timeout(PATIENCE);
            let load = move || async move {
                began.send(()).unwrap();
                // Blocks this process's only thread, and so its renewals.
                resumed.recv().unwrap();
                Ok::<_, Infallible>(Some(b"late".to_vec()))
            };
            let row = rows.build_bytes().unwrap().get_with(&1, load).await.unwrap();
            assert_eq!(*row.unwrap(), b"late");
            wall.shutdown().await.unwrap();
        });
    });
    has_begun.await.unwrap();
    assert_eq!(fleet.stampede(1, Duration::ZERO).await, 1);
    resume.send(()).unwrap();
    holder.await.unwrap();
    assert!(fleet.all_read(1, "first").await);
}

async fn an_invalidation_fences_a_load_under_way(backend: &Backend) {
    let fleet = Fleet::on(backend, "race", |rows| rows).await;
    fleet.database.stalled.send_replace(true);
    let (early, ()) = tokio::join!(fleet.caches[0].get(&1), async {
        eventually("the load has read the old row", async || fleet.database.loads() == 1).await;
        fleet.database.set(1, "second");
        fleet.caches[1].invalidate(&1).await.unwrap();
        fleet.database.stalled.send_replace(false);
    });
    assert_eq!(*early.unwrap().unwrap(), b"first");
    assert!(fleet.all_read(1, "second").await);
    assert_eq!(fleet.database.loads(), 2);
}

async fn an_invalidation_reaches_other_processes(backend: &Backend) {
    let fleet = Fleet::on(backend, "reach", |rows| rows).await;
    eventually("every process has a local copy", async || {
        let answers = join_all(fleet.caches.iter().map(|cache| cache.read(&1))).await;
        answers.into_iter().all(|answer| answer.unwrap().source == Source::Local)
    })
    .await;
    fleet.database.set(1, "second");
    fleet.caches[0].invalidate(&1).await.unwrap();
    assert_eq!(*fleet.caches[0].get(&1).await.unwrap().unwrap(), b"second");
    fleet.all_learn(1, "second").await;
    assert_eq!(fleet.database.loads(), 2);
}

async fn a_strict_read_sees_an_invalidation_at_once(backend: &Backend) {
    let fleet = Fleet::on(backend, "strict", |rows| rows.consistency(Consistency::Strict)).await;
    for round in 0..10 {
        fleet.database.set(1, round.to_string());
        fleet.caches[round % PROCESSES].invalidate(&1).await.unwrap();
        assert!(fleet.all_read(1, round.to_string()).await);
    }
}

async fn a_plain_delete_invalidates(backend: &Backend) {
    let fleet = Fleet::on(backend, "sw", |rows| rows).await;
    assert!(fleet.all_read(1, "first").await);
    fleet.database.set(1, "second");
    backend.delete("sw:row:1").await;
    fleet.all_learn(1, "second").await;
}

async fn a_tag_invalidates_its_entries_and_clear_all(backend: &Backend) {
    let tagged = |rows: Rows| rows.tags(|id| vec![format!("parity:{}", id % 2)]);
    let fleet = Fleet::on(backend, "tags", tagged).await;
    for id in 0..8 {
        assert!(fleet.all_read(id, "first").await);
        fleet.database.set(id, "second");
    }
    fleet.walls[0].invalidate_tag("parity:1").await.unwrap();
    fleet.all_learn(1, "second").await;
    for id in 0..8 {
        assert!(fleet.all_read(id, ["first", "second"][id as usize % 2]).await);
        fleet.database.set(id, "third");
    }
    fleet.caches[1].clear().await.unwrap();
    join_all((0..8).map(|id| fleet.all_learn(id, "third"))).await;
}

async fn a_very_short_ttl_is_an_upper_bound(backend: &Backend) {
    let ttl = Duration::from_millis(150);
    let fleet = Fleet::on(backend, "short", |rows| rows.ttl(ttl)).await;
    for round in 0..8 {
        fleet.database.set(1, round.to_string());
        // Twice, as the last round's reads may have started a refresh.
        sleep(2 * ttl).await;
        assert!(fleet.all_read(1, round.to_string()).await);
    }
}

async fn a_very_long_ttl_is_kept(backend: &Backend) {
    let day = 24 * 60 * MINUTE;
    let fleet = Fleet::on(backend, "long", |rows| rows.ttl(45 * day).local(false)).await;
    assert!(fleet.all_read(1, "first").await && fleet.all_read(1, "first").await);
    assert_eq!(fleet.database.loads(), 1);
    let life = fleet.caches[1].explain(&1).await.unwrap().life.unwrap();
    assert!(life > 40 * day && life <= 45 * day, "{life:?}");
}

async fn a_lease_is_filled_from_another_process(backend: &Backend) {
    let fleet = Fleet::on(backend, "lent", |rows| rows).await;
    let lease = fleet.caches[0].lease(&1, None).await.unwrap().lease.unwrap();
    let fill = || fleet.caches[1].fill(&1, lease.token(), "filled".into(), None);
    // Past a renewal.
    sleep(Duration::from_millis(700)).await;
    assert!(fill().await.unwrap());
    assert!(fleet.all_read(1, "filled").await);
    fleet.caches[2].invalidate(&1).await.unwrap();
    assert!(!fill().await.unwrap());
}

async fn a_large_filter_is_built_once_and_shared(backend: &Backend) {
    const ROWS: u64 = 500_000;
    let scans = Arc::new(AtomicUsize::new(0));
    let fleet = Fleet::on(backend, "filter", |rows| {
        let scans = scans.clone();
        rows.filter(move || {
            scans.fetch_add(1, SeqCst);
            stream::iter((0..ROWS).map(Ok::<_, Infallible>))
        })
    })
    .await;
    eventually("every process has a filter larger than one Memcached item", async || {
        fleet.caches.iter().all(|cache| cache.stats().filter_bytes > Some(1 << 20))
    })
    .await;
    assert_eq!(scans.load(SeqCst), 1);

    let mut rejected = Vec::new();
    for id in ROWS..ROWS + 200 {
        let answers = join_all(fleet.caches.iter().map(|cache| cache.read(&id))).await;
        if answers.into_iter().all(|answer| answer.unwrap().source == Source::Filter) {
            rejected.push(id);
        }
        assert!(fleet.all_read(id - 200, "first").await);
    }
    assert!(rejected.len() > 150, "{}", rejected.len());
    fleet.caches[0].invalidate(&rejected[0]).await.unwrap();
    eventually("every filter admits the new row", async || {
        let states = join_all(fleet.caches.iter().map(|cache| cache.explain(&rejected[0]))).await;
        states.into_iter().all(|state| !state.unwrap().rejected_by_filter)
    })
    .await;
}

async fn the_largest_value_is_shared_and_a_larger_one_refused(backend: &Backend) {
    let fleet = Fleet::on(backend, "large", |rows| rows.local(false)).await;
    let row = noise(MAX_VALUE_LEN);
    fleet.database.set(1, row.clone());
    assert!(fleet.all_read(1, &row).await);
    assert_eq!(fleet.database.loads(), 1);

    fleet.database.set(1, noise(MAX_VALUE_LEN + 1));
    fleet.caches[0].invalidate(&1).await.unwrap();
    let refused = fleet.caches[1].get(&1).await.map(|row| row.map(|row| row.len()));
    assert!(matches!(refused, Err(Error::ValueTooLarge(_))), "{refused:?}");
}

async fn a_frozen_store_fails_no_read_and_loses_no_invalidation(backend: &Backend) {
    let fleet = Fleet::on(backend, "frozen", |rows| rows).await;
    assert!(fleet.all_read(1, "first").await);
    backend.freeze();
    assert!(fleet.all_read(2, "first").await);
    fleet.database.set(1, "second");
    assert!(matches!(fleet.caches[0].invalidate(&1).await, Err(Error::Store(_))));
    assert_eq!(*fleet.caches[0].get(&1).await.unwrap().unwrap(), b"second");

    backend.thaw();
    eventually("the invalidation lands", async || {
        fleet.walls[0].status().pending_invalidations == 0
    })
    .await;
    fleet.await_nodes_down(0).await;
    let url = &backend.url;
    let newcomer = Seawall::builder().namespace("frozen").connect(url).await.unwrap();
    let stored = newcomer.cache::<u64, Vec<u8>>("row").ttl(MINUTE).build_bytes().unwrap();
    assert!(matches!(stored.get(&1).await, Err(Error::NotCached)));
}
