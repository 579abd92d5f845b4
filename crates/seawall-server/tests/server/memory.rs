//! All connections share one budget for their requests and replies.

use std::time::Duration;

use futures_util::future::join_all;
use seawall_testkit::{HttpOrigin, PATIENCE, Redis, Server, eventually};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::time::{sleep, timeout};

use crate::support::*;

const MIB: usize = 1 << 20;
const KEYS: usize = 40;

fn keys() -> impl Iterator<Item = String> {
    (0..KEYS).map(|number| format!("own:{number}"))
}

fn value(key: &str) -> String {
    key.to_owned() + &"v".repeat(MIB)
}

fn mget() -> String {
    format!("MGET {}\r\n", Vec::from_iter(keys()).join(" "))
}

fn gets() -> String {
    keys().map(|key| format!("GET {key}\r\n")).collect()
}

/// A server with a budget of 16 MiB, and 40 MiB of values that only its store holds.
async fn server_with_values() -> (Server, Redis) {
    let redis = Redis::start().await;
    let config = format!("client_memory = '16MiB'\nstore = '{}'\n{OWN}local = false", redis.url());
    let server = serve(&config).await;
    let mut client = Client::of(&server).await;
    for key in keys() {
        client.put(&key, &value(&key)).await;
    }
    client.ask("GET own:0").await;
    (server, redis)
}

/// Runs `work`, and fails as soon as the server has grown by `limit`.
async fn within_memory<T>(server: &Server, limit: usize, work: impl Future<Output = T>) -> T {
    let before = server.resident_bytes();
    let watch = async {
        loop {
            let growth = server.resident_bytes().saturating_sub(before);
            assert!(growth < limit, "the server grew by {} MiB", growth / MIB);
            sleep(Duration::from_millis(50)).await;
        }
    };
    tokio::select! {
        done = work => done,
        () = watch => unreachable!(),
    }
}

async fn memory(server: &Server, figure: &str) -> u64 {
    stats(server).await["client_memory"][figure].as_u64().unwrap()
}

async fn assert_all_memory_is_returned(server: &Server) {
    eventually("no memory is held", async || memory(server, "bytes").await == 0).await;
}

#[tokio::test]
async fn clients_that_leave_replies_unread_share_one_budget_and_a_reader_carries_on() {
    let (server, _redis) = server_with_values().await;
    for requests in [mget(), gets()] {
        // Each would hold 32 MiB or more, if it had a budget to itself.
        within_memory(&server, 100 * MIB, async {
            let mut stalled = Vec::new();
            for _ in 0..8 {
                let mut client = Client::of(&server).await;
                client.write(&requests).await;
                // One at a time, since reads that run together would share their values.
                timeout(PATIENCE, client.0.read_u8()).await.expect("no reply began").unwrap();
                stalled.push(client);
            }
            let mut reader = Client::of(&server).await;
            for key in keys() {
                assert!(reader.ask(&format!("GET {key}")).await == bulk(&value(&key)));
            }
        })
        .await;
        assert_all_memory_is_returned(&server).await;
    }
}

#[tokio::test]
async fn clients_that_read_get_all_their_values_though_those_far_exceed_the_budget() {
    let (server, _redis) = server_with_values().await;
    let values: String = keys().map(|key| bulk(&value(&key))).collect();
    let read = async |(requests, header): (String, &str)| {
        let mut client = Client::of(&server).await;
        client.write(requests + "PING\r\n").await;
        let expected = format!("{header}{values}+PONG\r\n");
        let mut replies = vec![0; expected.len()];
        timeout(3 * PATIENCE, client.0.read_exact(&mut replies)).await.unwrap().unwrap();
        assert!(replies == expected.as_bytes());
    };
    let clients = (0..3).flat_map(|_| [(mget(), "*40\r\n"), (gets(), "")]);
    within_memory(&server, 100 * MIB, join_all(clients.map(read))).await;
    assert_all_memory_is_returned(&server).await;
}

#[tokio::test]
async fn copies_of_local_hits_and_half_sent_requests_count_too() {
    let server = serve(&format!("client_memory = '16MiB'\n{OWN}")).await;
    let (mut reader, value) = (Client::of(&server).await, "v".repeat(8 * MIB));
    reader.put("own:big", &value).await;
    reader.ask("GET own:big").await;
    let echo = array(&["ECHO", &value]);
    for requests in ["GET own:big\r\n", &echo[..echo.len() - 2], &format!("MULTI\r\n{echo}")] {
        let evicted = memory(&server, "evicted_connections").await;
        let stall = async |_| {
            let mut client = Client::of(&server).await;
            let _ = client.0.write_all(requests.as_bytes()).await;
            std::future::pending::<()>().await;
        };
        let closed = eventually("a stalled client is closed", async || {
            memory(&server, "evicted_connections").await > evicted
        });
        within_memory(&server, 100 * MIB, async {
            tokio::select! {
                _ = join_all((0..30).map(stall)) => unreachable!(),
                () = closed => {}
            }
        })
        .await;
        assert_all_memory_is_returned(&server).await;
    }
    assert!(reader.ask("GET own:big").await == bulk(&value));
}

#[tokio::test]
async fn requests_that_each_exceed_the_budget_take_turns() {
    let server = serve(&format!("client_memory = '1MiB'\n{OWN}")).await;
    join_all((0..8).map(async |number| {
        let (mut client, key) = (Client::of(&server).await, format!("own:{number}"));
        let value = value(&key).repeat(2);
        client.put(&key, &value).await;
        assert!(client.ask(&format!("GET {key}")).await == bulk(&value));
    }))
    .await;
    assert_all_memory_is_returned(&server).await;
}

#[tokio::test]
async fn an_mget_that_fails_on_its_second_reading_closes_the_connection() {
    let origin = HttpOrigin::start().await;
    origin.set_fallback("v".repeat(MIB));
    let server = serve(&format!("client_memory = '4MiB'\n{}", with_pages(&origin))).await;
    let (mut client, mut other) = (Client::of(&server).await, Client::of(&server).await);
    client.write(format!("MGET{} page:2\r\nPING\r\n", " page:1".repeat(100))).await;
    let mut header = [0; 6];
    client.0.read_exact(&mut header).await.unwrap();
    assert_eq!(&header, b"*101\r\n");
    origin.set_status(Some(500));
    other.ask("DEL page:2").await;
    let rest = client.rest().await;
    assert!(!rest.contains(['-', '+']), "an error or a later reply stands in a value's place");
}

#[tokio::test]
async fn a_pipeline_that_is_sent_whole_before_any_reply_is_read_is_answered() {
    let server = serve(OWN).await;
    let (mut client, key) = (Client::of(&server).await, format!("own:{}", "k".repeat(1000)));
    let value = "v".repeat(1000);
    client.put(&key, &value).await;
    // Far more than the sockets hold, in both directions.
    let sent = timeout(PATIENCE, client.write(array(&["GET", &key]).repeat(40_000))).await;
    sent.expect("the server stopped reading");
    assert!(client.replies(40_000).await.iter().all(|reply| *reply == bulk(&value)));
}

#[tokio::test]
async fn a_pipeline_too_long_to_hold_is_cut_off_and_not_left_hanging() {
    let server = serve(&format!("client_memory = '4MiB'\n{OWN}")).await;
    let mut client = Client::of(&server).await;
    let requests = array(&["ECHO", &"v".repeat(1000)]).repeat(100_000);
    let sent = timeout(PATIENCE, client.0.write_all(requests.as_bytes())).await;
    sent.expect("the client was left hanging").unwrap_err();
    server.await_log("send shorter pipelines").await;
}
