//! What a client may send, and what a bad one may cost.

use std::process::Command;

use seawall_testkit::{HttpOrigin, Redis, Server, eventually};
use tokio::io::AsyncWriteExt;

use crate::support::*;

const MIB: usize = 1 << 20;

#[tokio::test]
async fn keys_and_their_number_are_limited_and_the_connection_stays() {
    let server = serve(OWN).await;
    let mut client = Client::of(&server).await;
    let longest = format!("own:{}", "k".repeat(4092));
    client.put(&longest, "value").await;
    assert_eq!(client.ask(&format!("GET {longest}")).await, bulk("value"));
    let too_long = client.ask(&format!("GET {longest}k")).await;
    assert_eq!(too_long, "-INVALID a key is at most 4096 bytes, and this one has 4097\r\n");

    assert_eq!(client.ask(&format!("DEL{}", " own:a".repeat(10_000))).await, ":10000\r\n");
    let too_many = client.ask(&format!("MGET{}", " own:a".repeat(10_001))).await;
    assert_eq!(too_many, "-INVALID a command takes at most 10000 keys; split it\r\n");
    assert_eq!(client.ask("PING").await, "+PONG\r\n");
}

#[tokio::test]
async fn a_value_of_16_mib_passes_and_a_longer_one_is_refused_at_once() {
    let server = serve(OWN).await;
    let mut client = Client::of(&server).await;
    let value = "v".repeat(16 * MIB);
    client.put("own:big", &value).await;
    assert!(client.ask("GET own:big").await == bulk(&value));
    assert_starts(
        &client.ask(&format!("MGET{}", " own:big".repeat(17))).await,
        "-INVALID the values add up to over",
    );

    client
        .write(format!("*4\r\n$7\r\nSW.FILL\r\n$5\r\nown:a\r\n$1\r\nt\r\n${}\r\n", 16 * MIB + 1))
        .await;
    assert_eq!(
        client.rest().await,
        "-ERR Protocol error: an argument is longer than 16777216 bytes\r\n"
    );
}

#[tokio::test]
async fn clients_that_never_read_cost_bounded_memory_and_delay_nobody() {
    let server = serve(&format!("client_memory = '64MiB'\n{OWN}")).await;
    let mut bystander = Client::of(&server).await;
    bystander.put("own:big", &"v".repeat(MIB)).await;
    bystander.lease("own:busy").await;
    let before = server.resident_bytes();

    // Each asks for many gigabytes. The server stops taking its requests, so its writes stall.
    let mget = format!("MGET{}\r\n", " own:big".repeat(100));
    let mut deaf = Vec::new();
    for (first, flood) in
        [("", "GET own:big\r\n"), ("SW.LEASE own:busy\r\n", "GET own:big\r\n"), ("", &mget)]
    {
        let mut client = Client::of(&server).await;
        client.write(first).await;
        let flood = flood.repeat(200 * MIB / flood.len());
        let sent = tokio::time::timeout(
            std::time::Duration::from_millis(700),
            client.0.write_all(flood.as_bytes()),
        );
        assert!(!matches!(sent.await, Ok(Ok(()))), "the server took it all");
        deaf.push(client);
    }
    assert_eq!(bystander.ask("PING").await, "+PONG\r\n");
    let growth = server.resident_bytes().saturating_sub(before);
    assert!(growth < 100 * MIB, "{growth}");
}

#[tokio::test]
async fn long_values_are_fetched_only_as_fast_as_their_client_reads() {
    let origin = HttpOrigin::start().await;
    origin.set_fallback("v".repeat(4 * MIB));
    origin.set("/0", "short");
    let server = serve(&with_pages(&origin)).await;
    Client::of(&server).await.ask("GET page:1").await;

    let mut slow = Client::of(&server).await;
    slow.write(String::from_iter(
        [0].into_iter().chain(2..200).map(|id| format!("GET page:{id}\r\n")),
    ))
    .await;
    assert_eq!(slow.reply().await, bulk("short"));
    for _ in 0..4 {
        assert!(slow.reply().await.len() > 4 * MIB);
    }
    // The six that were read, a window of eight, and what the sockets hold.
    assert!(origin.requests() <= 24, "{}", origin.requests());
}

#[tokio::test]
async fn long_values_after_short_ones_wait_in_bounded_memory() {
    let origin = HttpOrigin::start().await;
    let redis = Redis::start().await;
    let config = with_pages(&origin).replace("[route.own]", "[route.own]\nlocal = false");
    let keys: Vec<_> = (0..160).map(|number| format!("own:{number}")).collect();
    let value = |key: &str| key.to_owned() + &"v".repeat(MIB);
    let start = async || serve(&format!("store = \"{}\"\n{config}", redis.url())).await;
    let filler = start().await;
    let mut client = Client::of(&filler).await;
    client.put("own:short", "v").await;
    for key in &keys {
        client.put(key, &value(key)).await;
    }

    let each = |verb| keys.iter().map(|key| format!("{verb} {key}\r\n")).collect::<String>();
    let values = || keys.iter().map(|key| bulk(&value(key)));
    let all = keys.join(" ");
    for page in 0..4 {
        let (requests, replies): (_, Vec<String>) = match page {
            0 => (each("GET"), values().collect()),
            1 => (each("SW.LEASE"), keys.iter().map(|key| leased(&value(key))).collect()),
            2 => (
                format!("MGET {all}\r\n"),
                vec![format!("*160\r\n{}", String::from_iter(values()))],
            ),
            _ => (format!("EXISTS page:{page} {all}\r\n"), vec![":160\r\n".into()]),
        };
        let server = start().await;
        let mut client = Client::of(&server).await;
        client.ask_all(&["GET own:short"; 200]).await;
        let before = server.resident_bytes();

        origin.close_gate();
        client.write(format!("GET page:{page}\r\n{requests}")).await;
        eventually("the reads have begun", async || origin.requests() > page).await;
        // The store answers in order, so this follows the long values.
        assert_eq!(Client::of(&server).await.ask("GET own:short").await, bulk("v"));
        let growth = server.resident_bytes().saturating_sub(before);
        // The budget lets 32 MiB wait. Without it, all 160 would.
        assert!(growth < 100 * MIB, "{growth} for {requests:.8}");
        origin.open_gate();
        assert_eq!(client.reply().await, NIL);
        assert!(client.replies(replies.len()).await == replies, "{requests:.20}");
    }
}

#[tokio::test]
async fn an_mget_is_refused_as_soon_as_its_values_pass_the_limit() {
    let origin = HttpOrigin::start().await;
    let server = serve(&with_pages(&origin)).await;
    let mut client = Client::of(&server).await;
    client.put("own:big", &"v".repeat(4 * MIB)).await;
    origin.close_gate();
    let reply = client.ask(&format!("MGET page:1{}", " own:big".repeat(65))).await;
    assert_starts(&reply, "-INVALID the values add up to over");
}

#[tokio::test]
async fn idle_and_half_sent_connections_cost_a_few_kilobytes() {
    let server = serve(OWN).await;
    let mut bystander = Client::of(&server).await;
    bystander.put("own:a", &"v".repeat(50_000)).await;
    bystander.ask("GET own:a").await;
    let before = server.resident_bytes();
    let mut clients = Vec::new();
    for number in 0..400 {
        let mut client = Client::of(&server).await;
        client.ask("GET own:a").await;
        if number % 10 == 0 {
            client.write("*2\r\n$4\r\nECHO\r\n$16000000\r\nhalf").await;
        }
        clients.push(client);
    }
    assert_eq!(bystander.ask("PING").await, "+PONG\r\n");
    let each = server.resident_bytes().saturating_sub(before) / clients.len();
    assert!(each < 10_000, "{each}");
}

#[tokio::test]
async fn the_file_limit_is_raised_and_a_client_past_the_limit_is_told() {
    let mut command = Command::new("sh");
    command.args(["-c", r#"ulimit -Sn 64 && ulimit -Hn 160 && exec "$0" "$@""#, BINARY]);
    let server = Server::with_command(command, OWN).await;
    assert_has(&server.log(), "160 open files leave room for 120 clients");
    let mut clients = Vec::new();
    for _ in 0..120 {
        let mut client = Client::of(&server).await;
        assert_eq!(client.ask("PING").await, "+PONG\r\n");
        clients.push(client);
    }
    assert_eq!(
        Client::of(&server).await.rest().await,
        "-UNAVAILABLE max number of clients reached\r\n"
    );
    assert_eq!(
        stats(&server).await["connections"],
        serde_json::json!({"open": 120, "limit": 120, "refused": 1})
    );
    clients.pop();
    eventually("there is room", async || {
        Client::of(&server).await.try_ask("PING").await.as_deref() == Some("+PONG\r\n")
    })
    .await;
}
