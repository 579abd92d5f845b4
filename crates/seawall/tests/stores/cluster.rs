//! Redis Cluster while it changes.

use seawall::store::StoreError;
use seawall_testkit::{Cluster, Link, Redis, eventually, free_port};

use crate::client::{Client, Heard, Writers, record, refusal};
use crate::redis::{LONGER_THAN_A_PROBE, documented_acl};

/// The server that was given `key` at the start.
pub async fn server_of(cluster: &Cluster, key: &str) -> usize {
    Cluster::first_owner(cluster.slot_of(key).await)
}

fn keys(prefix: &str) -> impl Iterator<Item = String> {
    (0..10).map(move |n| format!("{prefix}{n}"))
}

#[tokio::test]
async fn keys_go_straight_to_their_nodes_from_one_seed() {
    let cluster = Cluster::start().await;
    let seed = cluster.nodes[1].url();
    let client = Client::connect(&seed.replace("redis:", "redis+cluster:")).await;
    assert_eq!(client.status().nodes, 3);
    for prefix in ["plain", "{tag}", "{}", "{}{tag}", "}{", "{{tag}}", "a{键}b{c}"] {
        for key in keys(prefix) {
            client.create(&key).await;
        }
    }
    for node in &cluster.nodes {
        assert_eq!(node.info("errorstat_MOVED").await, None);
    }
    assert!(refusal(&seed).await.contains("redis+cluster://"));
}

#[tokio::test(flavor = "multi_thread")]
async fn a_slot_moves_under_load_without_an_error_or_a_watch_left_behind() {
    let cluster = Cluster::start().await;
    let client = Client::connect(&cluster.url()).await;
    let (slot, from) = (cluster.slot_of("moving").await, server_of(&cluster, "moving").await);
    let to = (from + 1) % 3;
    let old_node = client.node_of("moving");
    let (bytes, version) = client.create("{moving}still").await;
    let watch = client.read("{moving}still").await.unwrap().watch.unwrap();
    assert!(client.read("{moving}absent").await.unwrap().watch.is_none());

    let writers = Writers::start(&client, keys("{moving}"));
    writers.advance().await;
    cluster.begin_migration(slot, from, to).await;
    client.hears(Heard::Changed("{moving}still".into())).await;
    assert_eq!(client.bytes("{moving}still").await, Some(bytes));
    client.create("{moving}new").await;
    client.delete("{moving}new").await.unwrap();
    writers.advance().await;
    cluster.finish_migration(slot, from, to).await;
    writers.advance().await;

    let errors = writers.finish().await;
    assert!(errors.is_empty(), "{errors:?}");
    assert!(watch.is_revoked() && !client.has_lost_a_node());
    assert_ne!(client.node_of("moving"), old_node);
    client.set("{moving}still", Some(&version), &record(b"")).await.unwrap();
}

#[tokio::test]
async fn a_slot_that_moves_while_nobody_calls_revokes_the_watch() {
    let cluster = Cluster::start().await;
    let client = Client::connect(&cluster.url()).await;
    let (slot, from) = (cluster.slot_of("key").await, server_of(&cluster, "key").await);
    client.create("key").await;
    let watch = client.read("key").await.unwrap().watch.unwrap();
    cluster.begin_migration(slot, from, (from + 1) % 3).await;
    cluster.finish_migration(slot, from, (from + 1) % 3).await;
    eventually("the watch is revoked", async || watch.is_revoked()).await;
}

/// Waits for a write through `client` to land on `server`.
pub async fn await_writes_on(server: &Redis, client: &Client, prefix: &str) {
    eventually("writes reach the new primary", async || {
        let bytes = record(b"");
        let key = format!("{prefix}{}", String::from_utf8_lossy(&bytes));
        let write = crate::client::put(&bytes, crate::client::MINUTE);
        server.info("role").await.as_deref() == Some("master")
            && client.swap(&key, None, write).await.is_ok()
            && server.try_query(&["EXISTS", &key]).await.unwrap_or(false)
    })
    .await;
}

#[tokio::test(flavor = "multi_thread")]
async fn a_successor_takes_over_its_primarys_number() {
    let mut cluster = Cluster::start().await;
    let first = server_of(&cluster, "key").await;
    let second = cluster.add_replica(first).await;
    let client = Client::connect(&cluster.url()).await;
    let node = client.node_of("key");
    let elsewhere = Writers::start(&client, [client.key_on((node + 1) % 3, "other")]);
    let comings_and_goings = || {
        let is_about_a_node = |it: &Heard| matches!(it, Heard::Lost(_) | Heard::Restored(_));
        client.heard().into_iter().filter(is_about_a_node).collect::<Vec<_>>()
    };

    // A planned failover loses no write, and sends no push.
    let writers = Writers::start(&client, keys("{key}"));
    writers.advance().await;
    cluster.nodes[second].run(&["CLUSTER", "FAILOVER"]).await;
    await_writes_on(&cluster.nodes[second], &client, "{key}").await;
    writers.advance().await;
    writers.finish().await;
    assert_eq!(comings_and_goings()[..2], [Heard::Lost(node), Heard::Restored(node)]);

    eventually("the old primary is a replica", async || {
        cluster.nodes[first].info("master_link_status").await.as_deref() == Some("up")
    })
    .await;
    client.forget();
    cluster.nodes[second].kill();
    await_writes_on(&cluster.nodes[first], &client, "{key}").await;
    assert_eq!(comings_and_goings()[..2], [Heard::Lost(node), Heard::Restored(node)]);
    assert_eq!(client.node_of("key"), node);
    assert!(elsewhere.finish().await.is_empty());

    client.create("key").await;
    client.read("key").await.unwrap().watch.unwrap();
    cluster.nodes[first].run(&["DEL", "key"]).await;
    client.hears(Heard::Changed("key".into())).await;
}

#[tokio::test]
async fn a_dead_node_fails_only_its_own_keys() {
    let mut cluster = Cluster::start().await;
    let early = Client::connect(&cluster.url()).await;
    let dead = server_of(&cluster, "key").await;
    cluster.nodes[dead].kill();
    for client in [early, Client::open(&cluster.url()).await] {
        let node = client.node_of("key");
        client.hears(Heard::Lost(node)).await;
        assert!(matches!(client.read("key").await, Err(StoreError::Unreachable(_))));
        for other in (0..3).filter(|&other| other != node) {
            assert_eq!(client.bytes(&client.key_on(other, "key")).await, None);
        }
        assert_eq!((client.status().nodes, client.status().nodes_up), (3, 2));
    }
}

#[tokio::test]
async fn a_cluster_that_is_down_at_start_is_connected_to_later() {
    let mut cluster = Cluster::start().await;
    cluster.nodes.iter_mut().for_each(|node| node.kill());
    let client = Client::open(&cluster.url()).await;
    assert_eq!(client.heard(), [Heard::Lost(0)]);
    assert!(matches!(client.read("key").await, Err(StoreError::Unreachable(_))));
    for node in &mut cluster.nodes {
        node.restart().await;
    }
    eventually("all three nodes are up", async || client.status().nodes_up == 3).await;
    client.hears(Heard::Restored(0)).await;
    client.create("key").await;
}

#[tokio::test]
async fn a_primary_that_is_cut_off_from_its_cluster_is_left() {
    let cluster = Cluster::start().await;
    let client = Client::connect(&cluster.url()).await;
    let alone = server_of(&cluster, "key").await;
    (0..3).filter(|&node| node != alone).for_each(|node| cluster.nodes[node].freeze());
    client.hears(Heard::Lost(client.node_of("key"))).await;
}

#[tokio::test]
async fn a_cluster_is_found_through_a_seed_that_is_slow_to_connect_to() {
    let cluster = Cluster::start().await;
    let link = Link::slow_to_connect(cluster.nodes[0].port(), LONGER_THAN_A_PROBE).await;
    let (dead, slow) = (free_port(), link.port());
    let client = Client::open(&format!("redis+cluster://127.0.0.1:{dead},127.0.0.1:{slow}")).await;
    eventually("all three nodes are up", async || client.status().nodes_up == 3).await;
}

#[tokio::test]
async fn the_documented_acl_is_enough_and_lets_nobody_change_the_cluster() {
    let cluster = Cluster::start().await;
    for node in &cluster.nodes {
        node.run(&documented_acl("seawall on")).await;
        node.run(&documented_acl("seawall +asking")).await;
    }
    let login = |url: String| url.replace("//", "//seawall:PASSWORD@");
    let (client, key) = (Client::connect(&login(cluster.url())).await, "sw:key");
    let (_, version) = client.create(key).await;
    let (slot, from) = (cluster.slot_of(key).await, server_of(&cluster, key).await);
    cluster.begin_migration(slot, from, (from + 1) % 3).await;
    client.set(key, Some(&version), &record(b"")).await.unwrap();
    for node in &cluster.nodes {
        assert_eq!(node.query::<Vec<redis::Value>>(&["ACL", "LOG"]).await, []);
    }

    let mut user = redis::Client::open(login(cluster.nodes[0].url())).unwrap();
    let denied = redis::cmd("CLUSTER").arg("BUMPEPOCH").exec(&mut user).unwrap_err();
    assert_eq!(denied.code(), Some("NOPERM"));

    // Without it, a primary that is cut off would go unnoticed.
    cluster.nodes[0].run(&["ACL", "SETUSER", "seawall", "-cluster", "+cluster|slots"]).await;
    assert!(refusal(&login(cluster.url())).await.contains("+cluster|info"));
}
