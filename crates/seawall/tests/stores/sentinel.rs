//! A primary that sentinels watch.

use seawall_testkit::{Redis, Sentinel, eventually, free_port};

use crate::client::{Client, Heard, refusal};
use crate::cluster::await_writes_on;
use crate::redis::documented_acl;

/// A sentinel that names `primary` for as long as a test lasts.
async fn naming(primary: &Redis, name: &str) -> Redis {
    Redis::sentinel(&format!("sentinel monitor {name} 127.0.0.1 {} 9", primary.port()), None).await
}

#[tokio::test]
async fn a_demoted_primary_is_left_though_it_still_answers() {
    let (old, new) = (Redis::start().await, Redis::start().await);
    let sentinel = naming(&old, "main").await;
    let url = format!("redis+sentinel://127.0.0.1:{}/main", sentinel.port());
    let client = Client::connect(&url).await;
    await_writes_on(&old, &client, "key").await;

    // The old primary is told nothing, as when the sentinels can't reach it.
    sentinel.run(&["SENTINEL", "REMOVE", "main"]).await;
    sentinel.run(&["SENTINEL", "MONITOR", "main", "127.0.0.1", &new.port().to_string(), "9"]).await;
    await_writes_on(&new, &client, "key").await;
    assert_eq!(client.heard()[..2], [Heard::Lost(0), Heard::Restored(0)]);
    assert_eq!(old.info("role").await.unwrap(), "master");
}

#[tokio::test]
async fn half_of_the_sentinels_must_name_the_primary() {
    let (stale, primary) = (Redis::start().await, Redis::start().await);
    let mut sentinels = [
        naming(&stale, "main").await,
        naming(&primary, "main").await,
        naming(&primary, "main").await,
    ];
    let [a, b, c] = sentinels.each_ref().map(|sentinel| sentinel.port());
    let url = format!("redis+sentinel://127.0.0.1:{a},127.0.0.1:{b},127.0.0.1:{c}/main");
    let client = Client::connect(&url).await;
    await_writes_on(&primary, &client, "key").await;

    sentinels[0].freeze();
    let watch = client.read("key").await.unwrap().watch.unwrap();
    let later = client.clock.now() + crate::client::MAX_LAG * 3 / 2;
    eventually("heartbeats go on", async || watch.holds_at(later)).await;
    assert!(!client.has_lost_a_node());

    sentinels[0].thaw();
    sentinels[1].kill();
    client.hears(Heard::Lost(0)).await;
    assert!(client.read("key").await.is_err());
    sentinels[1].restart().await;
    await_writes_on(&primary, &client, "key").await;
}

#[tokio::test]
async fn a_wrong_name_password_or_scheme_is_refused() {
    let servers = Sentinel::secured(Some(("data", "watch")), None).await;
    let url = |data: &str, rest: &str| {
        format!("redis+sentinel://:{data}@127.0.0.1:{}/{rest}", servers.sentinel.port())
    };
    for (url, cause) in [
        (url("data", "main"), "needs a password; write ?sentinel_password="),
        (url("data", "main?sentinel_password=hunter2"), "check ?sentinel_password="),
        (url("hunter2", "main?sentinel_password=watch"), "before the host"),
        (url("data", "other?sentinel_password=watch"), "watches no primary"),
        (servers.sentinel.url().replace("//", "//:watch@"), "it is a sentinel"),
    ] {
        let message = refusal(&url).await;
        assert!(message.contains(cause) && !message.contains("hunter2"), "{message}");
    }
    let client = Client::connect(&url("data", "main/2?sentinel_password=watch")).await;
    client.create("key").await;
    assert!(servers.primary.info("db2").await.is_some());
}

#[tokio::test]
async fn sentinels_that_are_down_at_start_are_no_error() {
    let client = Client::open(&format!("redis+sentinel://127.0.0.1:{}/main", free_port())).await;
    assert_eq!(client.heard(), [Heard::Lost(0)]);
    assert!(client.read("key").await.unwrap_err().to_string().contains("too few sentinels"));
}

#[tokio::test]
async fn the_documented_acl_is_enough_and_less_is_refused() {
    let primary = Redis::start().await;
    let sentinel = naming(&primary, "main").await;
    let login = "sentinel_username=watcher&sentinel_password=OTHER";
    let url = format!("redis+sentinel://127.0.0.1:{}/main?{login}", sentinel.port());
    sentinel.run(&documented_acl("watcher")).await;
    Client::connect(&url).await.create("key").await;
    assert_eq!(sentinel.query::<Vec<redis::Value>>(&["ACL", "LOG"]).await, []);

    sentinel.run(&["ACL", "SETUSER", "watcher", "-@all"]).await;
    let message = refusal(&url).await;
    assert!(message.contains("+sentinel|get-master-addr-by-name"), "{message}");
}

#[tokio::test]
async fn a_primary_that_does_not_answer_is_named() {
    let primary = Redis::start().await;
    let sentinel = naming(&primary, "main").await;
    primary.freeze();
    let url = format!("redis+sentinel://127.0.0.1:{}/main", sentinel.port());
    let error = Client::open(&url).await.read("key").await.unwrap_err().to_string();
    assert!(error.contains(&format!(":{}: no answer", primary.port())), "{error}");
}
