//! What is particular to one Redis server, and to a proxy.

use std::time::Duration;

use futures_util::future::join_all;
use seawall::store::{StoreError, Write};
use seawall_testkit::{Link, Redis, Twemproxy, eventually, free_port};
use tokio::io::copy_bidirectional;
use tokio::net::{TcpListener, TcpStream};

use crate::client::{Client, Heard, MINUTE, put, record, refusal};

pub const LONGER_THAN_A_PROBE: Duration = Duration::from_millis(1500);

async fn start() -> (Redis, Client) {
    let redis = Redis::start().await;
    let client = Client::connect(&redis.url()).await;
    (redis, client)
}

async fn calls(redis: &Redis, command: &str) -> u64 {
    let stats = redis.info(&format!("cmdstat_{command}")).await;
    stats.map_or(0, |stats| stats.split([',', '=']).nth(1).unwrap().parse().unwrap())
}

#[tokio::test]
async fn the_url_gives_the_user_the_password_and_the_database() {
    let redis = Redis::with_config("requirepass outer\nuser app on >p@ss/word ~* +@all").await;
    let port = redis.port();
    let app = Client::connect(&format!(" REDIS://app:p%40ss%2Fword@localhost:{port}/3\n")).await;
    let (bytes, _) = app.create("key").await;
    assert!(redis.info("db3").await.is_some() && redis.info("db0").await.is_none());
    let default = Client::connect(&format!("redis://:outer@127.0.0.1:{port}/3")).await;
    assert_eq!(default.bytes("key").await, Some(bytes));
    assert!(app.status().pushes && default.status().pushes);

    let no_database = refusal(&format!("redis://:outer@127.0.0.1:{port}/99")).await;
    assert!(no_database.contains("database 99"), "{no_database}");
}

#[tokio::test]
async fn a_wrong_or_missing_password_is_refused_and_not_repeated() {
    let redis = Redis::with_config("requirepass right").await;
    let proxy = Twemproxy::with_password(Some("right")).await;
    for url in [redis.url(), proxy.url()] {
        let wrong = refusal(&url.replace("//", "//:hunter2@")).await;
        assert!(wrong.contains("rejects") && !wrong.contains("hunter2"), "{wrong}");
        let missing = refusal(&url).await;
        assert!(missing.contains("needs a password"), "{missing}");
        Client::connect(&url.replace("//", "//:right@")).await.create("key").await;
    }
}

/// The words of the command in the docs that begins with `ACL SETUSER` and then `start`.
pub fn documented_acl(start: &str) -> Vec<&'static str> {
    let (docs, start) =
        (include_str!("../../../../docs/stores.md"), format!("ACL SETUSER {start}"));
    docs.lines().find(|line| line.starts_with(&start)).unwrap().split(' ').collect()
}

#[tokio::test]
async fn the_documented_acl_is_enough() {
    let redis = Redis::start().await;
    redis.run(&documented_acl("seawall on")).await;
    let client = Client::connect(&redis.url().replace("//", "//seawall:PASSWORD@")).await;
    assert!(client.status().pushes);
    client.create("sw:key").await;
    let version = client.find("sw:key").await.unwrap().version;
    let fill = Write::Put { bytes: record(b""), ttl: MINUTE, watch: true };
    let filled = client.swap("sw:key", Some(&version), fill).await.unwrap().unwrap();
    client.swap("sw:key", Some(&filled.version), Write::Remove).await.unwrap().unwrap();
    client.delete("sw:key").await.unwrap();
    assert_eq!(redis.query::<Vec<redis::Value>>(&["ACL", "LOG"]).await, []);
}

#[tokio::test]
async fn a_server_that_can_track_but_is_too_old_for_getex_is_polled() {
    let redis = Redis::with_config("rename-command GETEX \"\"").await;
    let hello: Vec<redis::Value> = redis.query(&["HELLO", "2"]).await;
    let version: String = redis::FromRedisValue::from_redis_value(hello[3].clone()).unwrap();
    let [real, old] = [&version, "6.0.20"].map(|it| format!("${}\r\n{it}\r\n", it.len()));
    let link = Link::replacing(redis.port(), real, old).await;
    let client = Client::connect(&format!("redis://127.0.0.1:{}", link.port())).await;
    let (_, version) = client.create("key").await;
    client.set("key", Some(&version), &record(b"")).await.unwrap();
    assert!(!client.status().pushes);
}

#[tokio::test]
async fn a_server_that_is_slow_to_connect_to_is_used() {
    let redis = Redis::start().await;
    let link = Link::slow_to_connect(redis.port(), LONGER_THAN_A_PROBE).await;
    let url = format!("redis://127.0.0.1:{}", link.port());
    Client::connect(&url).await.create("key").await;
}

#[tokio::test]
async fn concurrent_reads_share_commands_and_run_no_script() {
    let (redis, client) = start().await;
    client.create("key").await;
    let found = join_all((0..1000).map(|_| client.bytes("key"))).await;
    assert!(found.iter().all(Option::is_some));
    assert!(calls(&redis, "mget").await < 100);
    assert_eq!(calls(&redis, "get").await + calls(&redis, "evalsha").await, 0);
}

#[tokio::test]
async fn one_forbidden_key_does_not_fail_its_neighbours() {
    let redis = Redis::with_config("user app on nopass ~sw:* +@all").await;
    let client = Client::connect(&redis.url().replace("//", "//app:@")).await;
    let (bytes, _) = client.create("sw:key").await;
    let (ours, forbidden) = tokio::join!(client.bytes("sw:key"), client.read("private"));
    assert_eq!(ours, Some(bytes));
    assert!(matches!(forbidden, Err(StoreError::Misconfigured(_))), "{forbidden:?}");
    assert!(!client.has_lost_a_node());
}

#[tokio::test]
async fn a_key_of_another_type_is_an_empty_record_that_can_be_replaced() {
    let (redis, client) = start().await;
    redis.run(&["RPUSH", "key", "item"]).await;
    let found = client.find("key").await.unwrap();
    assert_eq!((found.bytes.len(), found.left), (0, Duration::ZERO));
    let bytes = record(b"");
    client.set("key", Some(&found.version), &bytes).await.unwrap();
    assert_eq!(client.bytes("key").await, Some(bytes));
}

#[tokio::test]
async fn a_swap_fails_if_the_record_has_more_life_than_was_read() {
    let (redis, client) = start().await;
    client.create("key").await;
    let found = client.find("key").await.unwrap();
    redis.run(&["EXPIRE", "key", "600"]).await;
    assert!(client.set("key", Some(&found.version), &record(b"")).await.is_none());
}

#[tokio::test]
async fn a_forgotten_script_is_sent_again_once() {
    let (redis, client) = start().await;
    let (bytes, version) = client.create("key").await;
    for evals in 1..=2 {
        for _ in 0..3 {
            client.set("key", Some(&version), &bytes).await.unwrap();
        }
        assert_eq!(calls(&redis, "eval").await, evals);
        redis.run(&["SCRIPT", "FLUSH"]).await;
    }
}

#[tokio::test]
async fn a_flush_revokes_the_watch() {
    let (redis, client) = start().await;
    client.create("key").await;
    let watch = client.read("key").await.unwrap().watch.unwrap();
    redis.run(&["FLUSHALL"]).await;
    client.hears(Heard::Flushed).await;
    assert!(watch.is_revoked());
    assert!(!client.read("key").await.unwrap().watch.unwrap().is_revoked());
}

#[tokio::test]
async fn a_full_server_refuses_new_records_and_still_reads_and_deletes() {
    let (redis, client) = start().await;
    let (bytes, _) = client.create("old").await;
    redis.run(&["CONFIG", "SET", "maxmemory", "1"]).await;
    for watch in [false, true] {
        let write = Write::Put { bytes: record(b""), ttl: MINUTE, watch };
        let refused = client.swap("new", None, write).await;
        assert!(matches!(&refused, Err(StoreError::Refused(why)) if why.contains("OOM")));
    }
    assert_eq!(client.bytes("old").await, Some(bytes));
    client.delete("old").await.unwrap();
    assert_eq!(client.bytes("old").await, None);
    assert!(!client.has_lost_a_node());
}

#[tokio::test]
async fn a_server_that_becomes_a_replica_is_left_until_it_is_a_primary_again() {
    let (redis, client) = start().await;
    let (bytes, version) = client.create("key").await;
    redis.run(&["REPLICAOF", "127.0.0.1", &free_port().to_string()]).await;
    let refused = client.swap("key", Some(&version), put(&bytes, MINUTE)).await;
    assert!(matches!(refused, Err(StoreError::Unreachable(_))), "{refused:?}");
    eventually("the cause is named", async || {
        client.read("key").await.is_err_and(|error| error.to_string().contains("is a replica"))
    })
    .await;
    redis.run(&["REPLICAOF", "NO", "ONE"]).await;
    client.hears(Heard::Restored(0)).await;
    client.set("key", Some(&version), &bytes).await.unwrap();
}

#[tokio::test]
async fn one_connection_that_is_closed_at_once_does_not_make_a_server_a_proxy() {
    let redis = Redis::start().await;
    let balancer = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let (url, port) = (format!("redis://{}", balancer.local_addr().unwrap()), redis.port());
    tokio::spawn(async move {
        drop(balancer.accept().await);
        while let Ok((mut client, _)) = balancer.accept().await {
            let mut server = TcpStream::connect(("127.0.0.1", port)).await.unwrap();
            tokio::spawn(async move { copy_bidirectional(&mut client, &mut server).await });
        }
    });
    assert!(Client::connect(&url).await.status().pushes);
}

#[tokio::test]
async fn a_dropped_store_closes_its_connection() {
    let (redis, client) = start().await;
    drop(client);
    eventually("only this query is connected", async || {
        redis.info("connected_clients").await.unwrap() == "1"
    })
    .await;
}

#[tokio::test]
async fn a_dead_server_behind_a_proxy_fails_only_its_own_keys() {
    let mut proxy = Twemproxy::start().await;
    let client = Client::connect(&proxy.url()).await;
    let keys: Vec<_> = (0..40).map(|n| format!("key:{n}")).collect();
    join_all(keys.iter().map(|key| client.create(key))).await;
    let surviving: Vec<String> = proxy.backends[0].query(&["KEYS", "*"]).await;
    assert!((1..40).contains(&surviving.len()));

    proxy.backends[1].kill();
    let reads = join_all(keys.iter().map(|key| client.read(key))).await;
    for (key, read) in keys.iter().zip(reads) {
        assert_eq!(read.is_ok_and(|read| read.record.is_some()), surviving.contains(key));
    }
    assert!(!client.has_lost_a_node());
}
