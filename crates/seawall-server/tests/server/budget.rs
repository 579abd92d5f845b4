//! The cap and the breaker, for loads that applications run.

use std::cell::Cell;
use std::time::Duration;

use futures_util::future::join_all;
use seawall_testkit::{Server, eventually};
use tokio::time::sleep;

use crate::support::*;

/// `OWN`, on an origin with this many places in the fleet.
pub fn with_places(places: usize) -> String {
    format!("[origin.app]\nfleet_concurrency = {places}\n{OWN}origin = 'app'\n")
}

async fn await_queued(server: &Server, loads: u64) {
    eventually("they wait", async || stats(server).await["origins"][0]["queued"] == loads).await;
}

#[tokio::test]
async fn leases_through_two_servers_keep_to_the_fleets_cap() {
    let (_redis, first, second) = two_servers(&with_places(4)).await;
    let (running, most) = (Cell::new(0), Cell::new(0));
    join_all((0..60).map(async |id| {
        let mut client = Client::of([&first, &second][id % 2]).await;
        let token = client.lease(&format!("own:{id}")).await;
        running.set(running.get() + 1);
        most.set(most.get().max(running.get()));
        sleep(Duration::from_millis(50)).await;
        running.set(running.get() - 1);
        assert_eq!(client.ask(&format!("SW.FILL own:{id} {token} value")).await, ONE);
    }))
    .await;
    assert_eq!(most.get(), 4);
}

#[tokio::test]
async fn a_released_lease_goes_to_the_next_caller_and_is_no_failure() {
    let (_redis, first, second) = two_servers(&with_places(1)).await;
    let (mut holder, mut next) = (Client::of(&first).await, Client::of(&second).await);
    let release = format!("SW.RELEASE own:a {}", holder.lease("own:a").await);
    next.send(&["SW.LEASE own:a"]).await;
    assert_eq!(holder.ask_all(&[&release, &release]).await, [ONE, ZERO]);
    token_in(&next.reply().await);
    assert_eq!(stats(&first).await["routes"][0]["failed_loads"], 0);
}

#[tokio::test]
async fn a_nested_lease_takes_its_parents_place() {
    let (_redis, server, _other) = two_servers(&with_places(1)).await;
    let mut client = Client::of(&server).await;
    let outer = client.lease("own:outer").await;
    assert_starts(&client.ask("SW.LEASE own:inner WAIT 0").await, "-UNAVAILABLE ");
    let inner = token_in(&client.ask(&format!("SW.LEASE own:inner WITHIN {outer}")).await);
    // A cycle fails at once, though the route would wait for five minutes.
    assert_has(&client.ask(&format!("SW.LEASE own:outer WITHIN {inner}")).await, "cycle");
    assert_eq!(client.ask(&format!("SW.FILL own:inner {inner} value")).await, ONE);

    let batch = client.ask(&format!("SW.MLEASE own:a own:b WITHIN {outer}")).await;
    for (key, token) in ["a", "b"].iter().zip(tokens_in(&batch)) {
        assert_eq!(client.ask(&format!("SW.FILL own:{key} {token} value")).await, ONE);
    }
    assert_eq!(client.ask(&format!("SW.FILL own:outer {outer} value")).await, ONE);
    assert_eq!(client.ask("EXISTS own:outer own:inner own:a own:b").await, ":4\r\n");
}

#[tokio::test]
async fn a_batch_takes_one_place_and_answers_each_key_in_its_position() {
    let config = with_places(1) + "[route.item]\nkey = 'item:{id:int}'\nttl = '1h'\norigin = 'app'";
    let (_redis, server, other) = two_servers(&config).await;
    let (mut client, mut waiter) = (Client::of(&server).await, Client::of(&other).await);
    client.put("own:cached", "value").await;
    let reply = client.ask("SW.MLEASE own:a own:cached item:x item:7 item:007").await;
    let &[a, item, _] = &tokens_in(&reply)[..] else { panic!("{reply}") };
    let pair = |token| format!("*2\r\n{NIL}{}", bulk(token));
    let pairs = [pair(a), leased("value"), format!("*2\r\n{NIL}{NIL}"), pair(item), pair(item)];
    assert_eq!(reply, format!("*5\r\n{}", pairs.concat()));

    assert_eq!(client.ask(&format!("SW.FILL own:a {a} value")).await, ONE);
    waiter.send(&["SW.LEASE own:b"]).await;
    await_queued(&other, 1).await;
    assert_eq!(client.ask(&format!("SW.ABSENT item:7 {item}")).await, ONE);
    token_in(&waiter.reply().await);
    assert_starts(&client.ask("SW.MLEASE own:a nowhere").await, "-NOROUTE ");
    assert_starts(&client.ask("SW.MLEASE own:a WITHIN own:b").await, "-ERR 'own:b' is not a token");
}

#[tokio::test]
async fn batches_of_the_same_keys_in_opposite_orders_load_each_once() {
    let (_redis, first, second) = two_servers(&with_places(2)).await;
    let load = async |server: &Server, keys: Vec<String>| {
        let mut client = Client::of(server).await;
        let reply = client.ask(&format!("SW.MLEASE {}", keys.join(" "))).await;
        assert_starts(&reply, "*100\r\n");
        for (key, pair) in keys.iter().zip(reply.split("*2\r\n").skip(1)) {
            for token in tokens_in(pair) {
                assert_eq!(client.ask(&format!("SW.FILL {key} {token} value")).await, ONE);
            }
        }
        tokens_in(&reply).len()
    };
    let keys = || (0..100).map(|key| format!("own:{key}"));
    let loads = tokio::join!(load(&first, keys().collect()), load(&second, keys().rev().collect()));
    assert_eq!(loads.0 + loads.1, 100);
}

#[tokio::test]
async fn the_leases_of_a_transaction_share_a_place_and_fail_one_by_one() {
    let (_redis, server, other) = two_servers(&with_places(2)).await;
    let (mut client, mut holder) = (Client::of(&server).await, Client::of(&other).await);
    client.put("own:c", "old").await;
    holder.lease("own:held").await;
    let replies = client
        .ask_all(&[
            "MULTI",
            "SW.LEASE own:a WAIT 500",
            "SW.LEASE own:held WAIT 500",
            "SW.LEASE nowhere WAIT 500",
            "SW.LEASE own:b WAIT 500",
            "DEL own:c",
            "SW.LEASE own:c",
            "SW.MLEASE own:d own:e",
            "EXEC",
        ])
        .await;
    let reply = replies.last().unwrap();
    let kinds = reply.lines().filter(|line| line.starts_with(['*', '-', ':']));
    let kinds = Vec::from_iter(kinds.filter_map(|line| line.split(' ').next())).join(" ");
    assert_eq!(kinds, "*7 *2 -UNAVAILABLE -NOROUTE *2 :1 *2 *2 *2 *2", "{reply}");
    assert_eq!(stats(&server).await["origins"][0]["running"], 1);
    assert_eq!(stats(&server).await["origins"][0]["places"], 1);
    for (key, token) in ["a", "b", "c", "d", "e"].iter().zip(tokens_in(reply)) {
        assert_eq!(client.ask(&format!("SW.FILL own:{key} {token} value")).await, ONE);
    }
    assert_eq!(client.ask("EXISTS own:a own:b own:c own:d own:e").await, ":5\r\n");
}

#[tokio::test]
async fn a_client_that_reads_a_whole_pipeline_first_is_told_that_it_has_every_place() {
    let (_redis, server, _other) = two_servers(&with_places(4)).await;
    let mut client = Client::of(&server).await;
    client.put("own:cached", "value").await;
    let leases = (0..1000).map(|id| array(&["SW.LEASE", &format!("own:{id}")]));
    client.write(leases.collect::<String>() + &array(&["SW.LEASE", "own:cached"])).await;
    let (tokens, refusals): (Vec<_>, Vec<_>) =
        client.replies(1000).await.into_iter().partition(|reply| reply.starts_with('*'));
    assert_eq!(tokens.len(), 4);
    refusals.iter().for_each(|refusal| assert_has(refusal, "SW.MLEASE or MULTI"));
    assert_eq!(client.reply().await, leased("value"));
}

#[tokio::test]
async fn slow_loads_refuse_nothing_on_a_pooled_connection_or_one_that_is_known_to_be_shared() {
    let (_redis, server, _other) = two_servers(&with_places(1)).await;
    let (mut pooled, mut shared) = (Client::of(&server).await, Client::of(&server).await);
    let slow_load = || sleep(Duration::from_secs(2));

    // One thread has a lease, and has put the connection back. Another thread now uses it.
    let token = pooled.lease("own:a").await;
    pooled.send(&["SW.LEASE own:b"]).await;
    slow_load().await;
    assert_eq!(shared.ask(&format!("SW.FILL own:a {token} value")).await, ONE);
    let token = token_in(&pooled.reply().await);
    assert_eq!(pooled.ask(&format!("SW.FILL own:b {token} value")).await, ONE);

    shared.send(&["SW.LEASE own:c", "SW.LEASE own:d", "SW.LEASE own:e"]).await;
    for key in ["c", "d", "e"] {
        let token = token_in(&shared.reply().await);
        if key == "d" {
            slow_load().await;
        }
        shared.send(&[&format!("SW.FILL own:{key} {token} value")]).await;
    }
    assert_eq!(shared.replies(3).await, [ONE; 3]);
}

#[tokio::test]
async fn a_failure_of_the_origin_gives_the_stale_value_or_the_default_or_an_error() {
    let with_default = "[route.flag]\nkey = 'flag:{name}'\nttl = '1h'\ndefault = 'off'";
    let (_redis, server, other) =
        two_servers(&format!("{OWN}stale_if_error = '1h'\n{with_default}")).await;
    let mut client = Client::of(&server).await;
    for (key, reporter) in [("own:a", &server), ("own:b", &other)] {
        let token = client.lease(key).await;
        assert_eq!(client.ask(&format!("SW.FILL {key} {token} old PX 1")).await, ONE);
        sleep(Duration::from_millis(20)).await;
        let failure = format!("SW.FAIL {key} {} ORIGIN", client.lease(key).await);
        assert_eq!(Client::of(reporter).await.ask(&failure).await, bulk("old"));
    }
    assert_eq!(client.ask("GET flag:new").await, NIL);
    for (key, reply) in [("flag:new", &*bulk("off")), ("own:new", "-UNAVAILABLE ")] {
        let failure = format!("SW.FAIL {key} {} ORIGIN", client.lease(key).await);
        assert_starts(&client.ask(&failure).await, reply);
    }
}

#[tokio::test]
async fn only_failures_of_the_origin_open_the_breaker_and_the_catch_all_has_none() {
    let config = with_places(8).replace("[origin.app]", "[origin.app]\nbreaker_cooldown = '1h'");
    let (_redis, first, second) = two_servers(&(config + CATCH_ALL)).await;
    let mut clients = [Client::of(&first).await, Client::of(&second).await];
    let mut loads = async |prefix: &str, option: &str| {
        let mut loads = 0;
        for id in 0..40 {
            let client = &mut clients[id % 2];
            for token in tokens_in(&client.ask(&format!("SW.LEASE {prefix}{id}")).await) {
                client.ask(&format!("SW.FAIL {prefix}{id} {token}{option}")).await;
                loads += 1;
            }
        }
        loads
    };
    assert_eq!(loads("own:mine", "").await, 40);
    assert_eq!(loads("other", " ORIGIN").await, 40);
    // Each server by itself would take eight.
    let before_it_opened = loads("own:origin", " ORIGIN").await;
    assert!((8..16).contains(&before_it_opened), "{before_it_opened}");

    let metrics = fetch(&first, "/metrics").await;
    assert_has(&metrics, r#"seawall_origin_breaker_open{origin="app"} 1"#);
    assert_has(&metrics, r#"seawall_origin_breaker_open{origin="route/any"} 0"#);
    assert_has(&metrics, r#"seawall_leases_total{route="any"} 20"#);
    assert_has(&metrics, r#"seawall_failed_loads_total{route="any"} 20"#);
    assert_has(&metrics, r#"seawall_reads_total{route="any",outcome="error"} 20"#);
}
