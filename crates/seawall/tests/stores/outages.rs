//! A node that is dead, frozen, cut off or late.

use futures_util::FutureExt;
use seawall::store::{CALL_TIMEOUT, StoreError};
use seawall_testkit::{Link, eventually};

use crate::backend::Backend;
use crate::client::{Client, Heard, MAX_LAG, record};

macro_rules! on_both {
    ($($case:ident),+ $(,)?) => {$(
        #[tokio::test]
        async fn $case() {
            let (redis, memcached) = (Backend::redis().await, Backend::memcached(1).await);
            tokio::join!(cases::$case(redis), cases::$case(memcached));
        }
    )+};
}

on_both! {
    a_store_that_is_down_at_start_is_connected_to_later,
    a_dead_node_is_bypassed_until_it_restarts,
    a_frozen_node_is_bypassed_until_it_thaws,
    a_silent_link_is_noticed_without_any_call,
    a_process_that_was_stalled_does_not_blame_the_node,
}

/// Waits until calls fail without waiting.
async fn await_bypass(client: &Client) {
    client.hears(Heard::Lost(0)).await;
    eventually("the node is bypassed", async || {
        matches!(client.read("key").now_or_never(), Some(Err(StoreError::Unreachable(_))))
    })
    .await;
    assert_eq!(client.status().nodes_up, 0);
}

mod cases {
    use super::*;

    pub async fn a_store_that_is_down_at_start_is_connected_to_later(mut backend: Backend) {
        backend.kill();
        let client = Client::open(&backend.url).await;
        await_bypass(&client).await;
        backend.restart().await;
        client.hears(Heard::Restored(0)).await;
        client.create("key").await;
    }

    pub async fn a_dead_node_is_bypassed_until_it_restarts(mut backend: Backend) {
        let client = Client::connect(&backend.url).await;
        let (_, old) = client.create("key").await;
        backend.kill();
        await_bypass(&client).await;
        backend.restart().await;
        client.hears(Heard::Restored(0)).await;

        // Memcached gives this record the CAS number that the old one had.
        let (bytes, new) = client.create("key").await;
        assert!(client.set("key", Some(&old), &record(b"")).await.is_none());
        assert_eq!(client.bytes("key").await, Some(bytes));
        client.set("key", Some(&new), &record(b"")).await.unwrap();
    }

    pub async fn a_frozen_node_is_bypassed_until_it_thaws(backend: Backend) {
        let client = Client::connect(&backend.url).await;
        let (bytes, version) = client.create("key").await;
        backend.freeze();
        let error = client.read("key").await.unwrap_err();
        assert!(error.to_string().contains("no answer within 500ms"), "{error}");
        await_bypass(&client).await;
        // Nor does it hold up a process that starts now.
        let late = Client::open(&backend.url).await;
        await_bypass(&late).await;
        let error = late.read("key").await.unwrap_err().to_string();
        assert!(error.contains(&format!(":{}: no answer", backend.port())), "{error}");

        backend.thaw();
        client.hears(Heard::Restored(0)).await;
        assert_eq!(client.bytes("key").await, Some(bytes));
        client.set("key", Some(&version), &record(b"")).await.unwrap();
    }

    pub async fn a_process_that_was_stalled_does_not_blame_the_node(backend: Backend) {
        let client = Client::connect(&backend.url).await;
        let (bytes, _) = client.create("key").await;
        backend.freeze();
        let (found, ()) = tokio::join!(client.bytes("key"), async {
            tokio::task::yield_now().await;
            // The runtime has one thread. The reply comes a little after it runs again.
            std::thread::sleep(CALL_TIMEOUT * 3 / 2);
            tokio::time::sleep(CALL_TIMEOUT / 10).await;
            backend.thaw();
        });
        assert_eq!(found, Some(bytes));
    }

    pub async fn a_silent_link_is_noticed_without_any_call(backend: Backend) {
        let link = Link::to(backend.port()).await;
        let url = backend.url.replace(&backend.port().to_string(), &link.port().to_string());
        let client = Client::connect(&url).await;
        client.create("key").await;
        let old = client.read("key").await.unwrap().watch;
        link.silence();
        let silenced = client.clock.now();
        client.hears(Heard::Lost(0)).await;

        link.heal();
        client.hears(Heard::Restored(0)).await;
        assert_eq!(client.read("key").await.unwrap().watch.is_some(), backend.pushes);
        assert!(old.is_none_or(|watch| !watch.holds_at(silenced + MAX_LAG)));
    }
}
