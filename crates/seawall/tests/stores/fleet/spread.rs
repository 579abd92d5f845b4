//! A hot key on a store with several nodes.

use std::convert::Infallible;

use seawall::Seawall;
use tokio::time::sleep;

use super::{Fleet, PROCESSES};
use crate::backend::Backend;
use crate::client::{MAX_LAG, MINUTE};

/// Each node's hits while `reads` runs.
async fn hits_during(backend: &Backend, reads: impl Future<Output = ()>) -> Vec<u64> {
    let before = backend.hits().await;
    reads.await;
    backend.hits().await.into_iter().zip(before).map(|(after, before)| after - before).collect()
}

fn assert_even(hits: &[u64]) {
    let total: u64 = hits.iter().sum();
    assert!(hits.iter().all(|&node| node * 100 <= total * 40), "{hits:?}");
}

async fn read_often(fleet: &Fleet, rounds: usize, row: &str) {
    for _ in 0..rounds {
        assert!(fleet.all_read(1, row).await);
    }
}

async fn a_hot_key_is_spread(backend: Backend) {
    let spread = |rows: super::Rows| rows.local(false).spread(3);
    let fleet = Fleet::start(&backend.url, Seawall::builder(), spread).await;
    read_often(&fleet, 300, "first").await;
    assert_even(&hits_during(&backend, read_often(&fleet, 1000, "first")).await);
    assert_eq!(fleet.database.loads(), 1);

    fleet.database.set(1, "second");
    fleet.caches[0].invalidate(&1).await.unwrap();
    for _ in 0..30 {
        assert_eq!(*fleet.caches[0].get(&1).await.unwrap().unwrap(), b"second");
    }
    sleep(MAX_LAG).await;
    read_often(&fleet, 30, "second").await;
    assert_eq!(fleet.database.loads(), 2);
}

#[tokio::test]
async fn on_cluster_no_node_serves_over_two_fifths_and_an_invalidation_reaches_every_copy() {
    a_hot_key_is_spread(Backend::cluster().await).await;
}

#[tokio::test]
async fn on_memcached_no_node_serves_over_two_fifths_and_an_invalidation_reaches_every_copy() {
    a_hot_key_is_spread(Backend::memcached(3).await).await;
}

#[tokio::test]
async fn a_key_with_a_hash_tag_is_spread_too() {
    let backend = Backend::cluster().await;
    let wall = Seawall::connect(&backend.url).await.unwrap();
    let users = wall.cache("user").ttl(MINUTE).local(false).spread(3);
    let users = users.loader(|_: String| async { Ok::<_, Infallible>(Some(1)) }).build().unwrap();
    let read = async |times| {
        for _ in 0..times {
            users.get("{alice}").await.unwrap();
        }
    };
    read(300).await;
    assert_even(&hits_during(&backend, read(3000)).await);
}

#[tokio::test]
async fn the_local_tier_keeps_a_hot_key_from_the_store() {
    let backend = Backend::redis().await;
    let fleet = Fleet::start(&backend.url, Seawall::builder(), |rows| rows).await;
    read_often(&fleet, 10, "first").await;
    let hits = hits_during(&backend, read_often(&fleet, 10_000, "first")).await;
    assert!(hits[0] * 1000 < 10_000 * PROCESSES as u64, "{hits:?}");
}
