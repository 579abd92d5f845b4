//! Servers that die under a fleet, and a slow network.

use std::cell::Cell;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};
use std::time::Duration;

use futures_util::future::join_all;
use seawall::{Error, Event, KeyState, MAX_VALUE_LEN, Origin, Seawall, Source};
use seawall_testkit::{Cluster, Link, Redis, Sentinel, eventually};
use tokio::time::sleep;

use super::{CALLERS, Fleet, MOMENT, PROCESSES, Rows};
use crate::backend::Backend;
use crate::client::{MAX_LAG, MINUTE, noise};
use crate::cluster::server_of;

#[tokio::test]
async fn a_dead_store_fails_no_read_and_is_used_again_when_it_returns() {
    let check = async |mut backend: Backend| {
        let fleet = Fleet::start(&backend.url, Seawall::builder(), |rows| rows).await;
        assert!(fleet.all_read(1, "first").await);
        backend.kill();
        assert!(fleet.stampede(2, MOMENT).await <= PROCESSES);
        fleet.database.set(1, "second");
        assert!(matches!(fleet.caches[0].invalidate(&1).await, Err(Error::Store(_))));
        sleep(MAX_LAG).await;
        assert!(fleet.all_read(1, "second").await);

        backend.restart().await;
        fleet.await_nodes_down(0).await;
        eventually("the invalidation lands", async || {
            fleet.walls[0].status().pending_invalidations == 0
        })
        .await;
        assert_eq!(fleet.stampede(3, MOMENT).await, 1);
    };
    tokio::join!(check(Backend::redis().await), check(Backend::memcached(1).await));
}

#[tokio::test]
async fn a_store_that_is_down_at_start_up_is_gone_around_under_the_cap_and_used_once_it_starts() {
    let check = async |mut backend: Backend| {
        backend.kill();
        let origin = Origin::builder("db").max_concurrency(2).build().unwrap();
        let options = |rows: Rows| rows.origin(&origin);
        let fleet = Fleet::connect(&backend.url, Seawall::builder(), options).await;
        let cache = &fleet.caches[0];
        fleet.database.stalled.send_replace(true);
        let reads = join_all((0..10).map(|id| async move { cache.read(&id).await }));
        let (answers, ()) = tokio::join!(reads, async {
            eventually("the other loads queue", async || origin.stats().queued == 8).await;
            assert_eq!(fleet.database.loads(), 2);
            fleet.database.stalled.send_replace(false);
        });
        assert!(answers.into_iter().all(|answer| answer.unwrap().source == Source::Origin));

        backend.restart().await;
        fleet.await_nodes_down(0).await;
        assert_eq!(cache.read(&10).await.unwrap().source, Source::Origin);
        assert_eq!(fleet.caches[1].read(&10).await.unwrap().source, Source::Store);
    };
    tokio::join!(check(Backend::redis().await), check(Backend::memcached(1).await));
}

#[tokio::test]
async fn killing_the_sentinels_primary_fails_no_read_and_revives_no_value() {
    let mut servers = Sentinel::start().await;
    let fleet = Fleet::start(&servers.url(), Seawall::builder(), |rows| rows.local(false)).await;
    assert!(fleet.all_read(1, "first").await);
    let replica_has = async |servers: &Sentinel, key| servers.replica.query(&["EXISTS", key]).await;
    eventually("the entry is replicated", async || replica_has(&servers, "sw:row:1").await).await;

    // The replica can't log in again, so the invalidation dies with the primary.
    servers.replica.run(&["CONFIG", "SET", "masterauth", "wrong"]).await;
    servers.primary.run(&["CLIENT", "KILL", "TYPE", "replica"]).await;
    fleet.database.set(1, "second");
    fleet.caches[0].invalidate(&1).await.unwrap();
    assert!(replica_has(&servers, "sw:row:1").await);

    let is_over = Cell::new(false);
    let load = async {
        for id in (100..120).cycle().take_while(|_| !is_over.get()) {
            assert!(fleet.all_read(id, "first").await);
            sleep(Duration::from_millis(5)).await;
        }
    };
    let failover = async {
        sleep(MOMENT).await;
        servers.primary.kill();
        servers.await_failover().await;
        fleet.await_nodes_down(0).await;
        is_over.set(true);
    };
    tokio::join!(load, failover);

    eventually("the invalidation is sent again", async || fleet.all_read(1, "second").await).await;
    assert_eq!(fleet.stampede(2, MOMENT).await, 1);
    assert!(replica_has(&servers, "sw:row:2").await);
}

#[tokio::test]
async fn a_clusters_dead_node_leaves_the_other_keys_shared() {
    let mut cluster = Cluster::start().await;
    let fleet = Fleet::start(&cluster.url(), Seawall::builder(), |rows| rows).await;
    let mut servers = Vec::new();
    for id in 0..20 {
        servers.push(server_of(&cluster, &format!("sw:row:{id}")).await);
    }
    cluster.nodes[1].kill();
    fleet.await_nodes_down(1).await;
    for (id, server) in (0..).zip(servers) {
        let loads = fleet.stampede(id, Duration::ZERO).await;
        assert_eq!(loads, if server == 1 { PROCESSES } else { 1 }, "row {id}");
        assert_eq!(fleet.caches[0].invalidate(&id).await.is_ok(), server != 1, "row {id}");
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn a_value_that_travels_for_longer_than_a_lease_is_stored_and_loses_no_node() {
    let backend = Backend::redis().await;
    let link = Link::throttled(backend.port(), 7_000_000).await;
    let url = format!("redis://127.0.0.1:{}", link.port());
    let fleet = Fleet::start(&url, Seawall::builder(), |rows| rows.local(false)).await;
    let mut events = fleet.walls[0].events();
    let row = noise(MAX_VALUE_LEN);
    fleet.database.set(1, row.clone());
    for _ in 0..2 {
        assert!(*fleet.caches[0].get(&1).await.unwrap().unwrap() == row);
    }
    assert_eq!(fleet.database.loads(), 1);
    assert_eq!(events.try_recv().ok().map(|event| event.to_string()), None);
}

#[tokio::test]
async fn an_acl_that_misses_the_namespace_is_reported_by_reads_and_by_invalidations() {
    let redis = Redis::with_config("user app on >secret ~other:* +@all").await;
    let url = redis.url().replace("//", "//app:secret@");
    let fleet = Fleet::start(&url, Seawall::builder(), |rows| rows).await;
    let events = [0, 1].map(|process| fleet.walls[process].events());
    assert_eq!(*fleet.caches[0].get(&1).await.unwrap().unwrap(), b"first");
    assert!(matches!(fleet.caches[1].invalidate(&1).await, Err(Error::Store(_))));
    for mut events in events {
        let event = events.try_recv().unwrap();
        assert!(matches!(&event, Event::StoreRefused { cause, .. } if cause.contains("ACL")));
    }
}

#[tokio::test]
async fn a_value_that_makes_redis_close_the_connection_removes_the_old_one_and_is_still_shared() {
    let redis = Redis::with_config("proto-max-bulk-len 1mb").await;
    let options = |rows: Rows| rows.ttl(MOMENT).stale_if_error(MINUTE);
    let fleet = Fleet::start(&redis.url(), Seawall::builder(), options).await;
    assert!(fleet.all_read(1, "first").await);
    let is_stale = async || fleet.caches[0].explain(&1).await.unwrap().state == KeyState::Stale;
    eventually("the value expires", is_stale).await;
    let (row, before) = (noise(2 << 20), fleet.database.loads());
    fleet.database.set(1, row.clone());
    let reads = join_all((0..CALLERS).map(|_| fleet.caches[0].get(&1))).await;
    assert!(reads.into_iter().all(|read| *read.unwrap().unwrap() == row));
    assert_eq!(fleet.database.loads(), before + 1);
    eventually("the old value goes", async || !redis.query::<bool>(&["EXISTS", "sw:row:1"]).await)
        .await;
}

#[tokio::test]
async fn a_full_redis_takes_an_invalidation_and_no_filter_rejects_its_key() {
    for writer_has_a_filter in [false, true] {
        let (redis, scans) = (Redis::start().await, Arc::new(AtomicUsize::new(0)));
        let filtered = |rows: Rows| {
            let scans = scans.clone();
            rows.filter(move || {
                scans.fetch_add(1, SeqCst);
                futures_util::stream::iter([Ok::<_, Error>(1)])
            })
        };
        let fleet = Fleet::start(&redis.url(), Seawall::builder(), filtered).await;
        let plain = Fleet::start(&redis.url(), Seawall::builder(), |rows| rows).await;
        let rejections = async |id| {
            let explained = join_all(fleet.caches.iter().map(|cache| cache.explain(&id))).await;
            explained.iter().filter(|it| it.as_ref().unwrap().rejected_by_filter).count()
        };
        eventually("all have the filter", async || rejections(2).await == PROCESSES).await;

        // A full Redis lets a script rewrite a key, so the log is brought to need a new segment.
        plain.caches[0].invalidate_many(&[1; 512]).await.unwrap();
        redis.run(&["CONFIG", "SET", "maxmemory", "1"]).await;
        let (writer, before) =
            (if writer_has_a_filter { &fleet } else { &plain }, scans.load(SeqCst));
        writer.caches[0].invalidate(&2).await.unwrap();
        assert_eq!(writer.walls[0].status().pending_invalidations, 0);
        sleep(MAX_LAG).await;
        eventually("no filter rejects the key", async || rejections(2).await == 0).await;
        assert_eq!(scans.load(SeqCst), before);

        redis.run(&["CONFIG", "SET", "maxmemory", "0"]).await;
        eventually("the filter is back", async || rejections(3).await == PROCESSES).await;
    }
}
