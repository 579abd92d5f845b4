//! Pipelined commands run side by side, and nobody can tell.

use std::collections::HashMap;

use seawall_testkit::{HttpOrigin, Redis, eventually};
use tokio::io::AsyncWriteExt;

use crate::support::*;

#[tokio::test]
async fn misses_load_side_by_side_and_are_answered_in_order() {
    let origin = HttpOrigin::start().await;
    let server = serve(&with_pages(&origin)).await;
    let mut client = Client::of(&server).await;
    client.put("own:hit", "hit").await;
    (1..=4).for_each(|id| origin.set(&format!("/{id}"), format!("page {id}")));
    origin.close_gate();
    client
        .send(&[
            "GET page:1",
            "GET own:hit",
            "DEL own:other",
            "MGET page:2 own:hit page:3",
            "PING",
            "GET page:4",
        ])
        .await;
    eventually("all four loads are running", async || origin.requests() == 4).await;
    origin.open_gate();
    let many = array(&["page 2", "hit", "page 3"]);
    assert_eq!(
        client.replies(6).await,
        [&bulk("page 1"), &bulk("hit"), ONE, &many, "+PONG\r\n", &bulk("page 4")]
    );
}

#[tokio::test]
async fn replies_ahead_of_a_slow_read_are_not_held_back() {
    let origin = HttpOrigin::start().await;
    let server = serve(&with_pages(&origin)).await;
    let mut client = Client::of(&server).await;
    origin.close_gate();
    client.send(&["PING", "GET own:a", "GET page:1"]).await;
    assert_eq!(client.replies(2).await, ["+PONG\r\n", NIL]);
}

#[tokio::test]
async fn a_random_pipeline_gives_the_replies_of_one_command_at_a_time() {
    let redis = Redis::start().await;
    for local in [true, false] {
        let server = serve(&format!("store = \"{}\"\n{OWN}local = {local}", redis.url())).await;
        let mut client = Client::of(&server).await;
        let mut random = fastrand::Rng::with_seed(1);
        let keys = ["own:a", "own:b", "own:c", "own:d"];
        for round in 0..60 {
            // Two keys start with a value, and two with a lease.
            client.ask(&format!("DEL {}", keys.join(" "))).await;
            let mut values = HashMap::new();
            let mut tokens = HashMap::new();
            for key in &keys[..2] {
                client.put(key, "first").await;
                values.insert(*key, "first");
            }
            let (mut commands, mut expected) = (Vec::new(), Vec::new());
            for key in &keys[2..] {
                tokens.insert(*key, client.lease(key).await);
            }
            for _ in 0..12 {
                let (key, other) = (keys[random.usize(..4)], keys[random.usize(..4)]);
                let value = |key| values.get(key).map_or(NIL.to_owned(), |value| bulk(value));
                // A fill may overtake a read of its key, so a leased key isn't read.
                let is_leased = tokens.contains_key(key) || tokens.contains_key(other);
                let (command, reply) = match random.u8(..8) {
                    0..3 if !is_leased => (format!("GET {key}"), value(key)),
                    3 if !is_leased => (
                        format!("MGET {key} {other}"),
                        format!("*2\r\n{}{}", value(key), value(other)),
                    ),
                    4 => {
                        values.remove(key);
                        if let Some(token) = tokens.remove(key) {
                            commands.push(format!("DEL {key}"));
                            expected.push(ONE.to_owned());
                            (format!("SW.FILL {key} {token} late"), ZERO.to_owned())
                        } else {
                            (format!("DEL {key}"), ONE.to_owned())
                        }
                    }
                    5 if tokens.is_empty() => {
                        values.clear();
                        [("SW.CLEAR own", OK), ("SW.DELTAG everything", ONE)]
                            .map(|(a, b)| (a.into(), b.into()))[round % 2]
                            .clone()
                    }
                    _ => {
                        let Some(token) = tokens.remove(key) else { continue };
                        values.insert(key, "filled");
                        (format!("SW.FILL {key} {token} filled"), ONE.to_owned())
                    }
                };
                commands.push(command);
                expected.push(reply);
            }
            let replies =
                client.ask_all(&commands.iter().map(String::as_str).collect::<Vec<_>>()).await;
            assert_eq!(replies, expected, "{commands:?}");
        }
    }
}

#[tokio::test]
async fn an_invalidation_behind_a_slow_read_removes_what_that_read_loaded() {
    let origin = HttpOrigin::start().await;
    let server = serve(&with_pages(&origin)).await;
    let mut client = Client::of(&server).await;
    origin.set("/1", "page");
    let replies = client.ask_all(&["GET page:1", "DEL page:1", "GET page:1", "GET page:1"]).await;
    assert_eq!(replies, [&bulk("page"), ONE, &bulk("page"), &bulk("page")]);
    assert_eq!(origin.requests(), 2);
}

#[tokio::test]
async fn a_client_that_stops_sending_still_gets_its_replies() {
    let origin = HttpOrigin::start().await;
    let server = serve(&with_pages(&origin)).await;
    let mut client = Client::of(&server).await;
    origin.set("/1", "page");
    client.write("GET page:1\r\nPING\r\n*2\r\n$3\r\nGE").await;
    client.0.shutdown().await.unwrap();
    assert_eq!(client.rest().await, bulk("page") + "+PONG\r\n");
}

#[tokio::test]
async fn an_invalidation_takes_effect_though_its_client_has_gone() {
    let origin = HttpOrigin::start().await;
    let server = serve(&with_pages(&origin)).await;
    let mut watcher = Client::of(&server).await;
    watcher.put("own:a", "old").await;
    origin.close_gate();
    let mut client = Client::of(&server).await;
    client.send(&["PING", "GET page:1", "SW.CLEAR own"]).await;
    eventually("the load is running", async || origin.requests() == 1).await;
    drop(client);
    origin.open_gate();
    eventually("the key is gone", async || watcher.ask("GET own:a").await == NIL).await;
}

#[tokio::test]
async fn a_client_that_dies_with_replies_unread_has_its_invalidations_run_and_its_reads_dropped() {
    let origin = HttpOrigin::start().await;
    let server = serve(&with_pages(&origin)).await;
    let mut watcher = Client::of(&server).await;
    watcher.put("own:big", &"v".repeat(1 << 20)).await;
    watcher.ask("GET own:big").await;
    let requests = "GET own:big\r\n".repeat(50) + "GET page:1\r\nDEL own:a\r\n";
    for requests in [format!("MULTI\r\n{requests}EXEC\r\n"), requests] {
        watcher.put("own:a", "old").await;
        let mut client = Client::of(&server).await;
        client.write(requests).await;
        client.reply().await;
        drop(client);
        eventually("the key is gone", async || watcher.ask("GET own:a").await == NIL).await;
    }
    assert_eq!(origin.requests(), 0);
}

#[tokio::test]
async fn an_mget_that_outlasts_wait_still_gives_defaults_and_cached_values() {
    let origin = HttpOrigin::start().await;
    let server = serve(&(with_pages(&origin) + "wait = '50ms'\ndefault = 'later'")).await;
    let mut client = Client::of(&server).await;
    client.put("own:a", "cached").await;
    origin.close_gate();
    let pages = String::from_iter((0..300).map(|id| format!(" page:{id}")));
    let reply = client.ask(&format!("MGET{pages} own:a")).await;
    assert_eq!(reply, array(&[["later"; 300].as_slice(), &["cached"]].concat()));
}

#[tokio::test]
async fn an_mget_of_ten_thousand_cold_keys_takes_few_queries() {
    let shop = Shop::new();
    shop.execute(
        "WITH RECURSIVE n(id) AS (SELECT 3 UNION ALL SELECT id + 1 FROM n WHERE id < 9000)
         INSERT INTO products SELECT id, 'n' || id, 0 FROM n",
    );
    let server = serve(&shop.config()).await;
    let mut client = Client::of(&server).await;
    let ids = (3..10_003).rev();
    let row = |id| {
        if id > 9000 {
            NIL.into()
        } else {
            bulk(&format!(r#"{{"id":{id},"name":"n{id}","price_cents":0}}"#))
        }
    };
    let command =
        format!("MGET{}", ids.clone().map(|id| format!(" product:{id}")).collect::<String>());
    let expected = format!("*10000\r\n{}", ids.map(row).collect::<String>());
    for _ in 0..2 {
        let reply = client.ask(&command).await;
        assert!(reply == expected, "{reply:.300}");
    }
    let stats = stats(&server).await;
    let product = stats["routes"]
        .as_array()
        .unwrap()
        .iter()
        .find(|route| route["name"] == "product")
        .unwrap();
    assert!(product["origin_queries"].as_u64().unwrap() <= 500, "{product}");
    let reads: u64 =
        product["reads"].as_object().unwrap().values().map(|count| count.as_u64().unwrap()).sum();
    assert_eq!(reads, 20_000);
}
