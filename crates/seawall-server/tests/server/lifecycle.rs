//! Stopping, reloading and restarting.

use std::cell::Cell;
use std::process::Command;

use futures_util::future::join_all;
use seawall_testkit::{HttpOrigin, Link, Redis, Server, eventually};

use crate::support::*;

#[tokio::test]
async fn a_stop_finishes_requests_and_releases_leases() {
    let (redis, origin) = (Redis::start().await, HttpOrigin::start().await);
    let config = format!("store = \"{}\"\n{}", redis.url(), with_pages(&origin));
    let (mut server, other) = tokio::join!(serve(&config), serve(&config));
    let (mut busy, mut idle) = (Client::of(&server).await, Client::of(&server).await);
    idle.lease("own:a").await;
    origin.set("/1", "page");
    origin.close_gate();
    busy.send(&["GET page:1", "PING"]).await;
    eventually("the load is running", async || origin.requests() == 1).await;

    server.process().signal("TERM");
    assert_eq!(idle.rest().await, "");
    assert_eq!(body(&fetch(&server, "/readyz").await), "stopping\n");
    eventually("no client is accepted", async || Client::try_at(server.port()).await.is_none())
        .await;
    eventually("only the busy client is left", async || {
        stats(&server).await["connections"]["open"] == 1
    })
    .await;
    Client::of(&other).await.lease("own:a").await;

    origin.open_gate();
    assert_eq!(busy.rest().await, bulk("page") + "+PONG\r\n");
    assert!(server.await_exit().await.success(), "{}", server.log());
}

#[tokio::test]
async fn a_stop_gives_no_waiter_a_token() {
    let redis = Redis::start().await;
    for store in [String::new(), format!("store = \"{}\"\n", redis.url())] {
        let mut server = serve(&format!("{store}{OWN}")).await;
        let mut holder = Client::of(&server).await;
        holder.lease("own:a").await;
        let mut waiters = Vec::new();
        for _ in 0..199 {
            let mut waiter = Client::of(&server).await;
            waiter.send(&["PING", "SW.LEASE own:a"]).await;
            assert_eq!(waiter.reply().await, "+PONG\r\n");
            waiters.push(waiter);
        }
        assert!(server.stop().await.success(), "{}", server.log());
        for waiter in &mut waiters {
            assert_eq!(waiter.rest().await, "-UNAVAILABLE the server is stopping\r\n");
        }
    }
}

#[tokio::test]
async fn a_second_signal_stops_at_once() {
    let origin = HttpOrigin::start().await;
    let mut server = serve(&with_pages(&origin)).await;
    origin.close_gate();
    let mut client = Client::of(&server).await;
    client.send(&["GET page:1"]).await;
    eventually("the load is running", async || origin.requests() == 1).await;
    server.process().signal("INT");
    eventually("it is stopping", async || server.log().contains("stopping")).await;
    assert_eq!(server.stop().await.code(), Some(1));
    assert_has(&server.log(), "stopped at once");
}

#[tokio::test]
async fn a_stop_sends_pending_invalidations_or_says_that_it_could_not() {
    let redis = Redis::start().await;
    let link = Link::to(redis.port()).await;
    for heals in [true, false] {
        let mut server =
            serve(&format!("store = \"redis://127.0.0.1:{}\"\n{OWN}", link.port())).await;
        let mut client = Client::of(&server).await;
        client.put("own:a", "old").await;
        link.cut();
        assert_starts(&client.ask("DEL own:a").await, "-UNAVAILABLE ");
        server.process().signal("TERM");
        if heals {
            link.heal();
        }
        assert_eq!(server.await_exit().await.success(), heals, "{}", server.log());
        assert_eq!(server.log().contains("never reached the store"), !heals);
        assert_eq!(redis.query::<bool>(&["EXISTS", "sw:own:a"]).await, !heals);
    }
}

#[tokio::test]
async fn a_reload_changes_routes_under_open_connections() {
    let shop = Shop::new();
    let server = serve(&shop.config()).await;
    let mut client = Client::of(&server).await;
    client.put("own:a", "kept").await;
    let token = client.lease("own:b").await;
    assert_has(&client.ask("GET product:1").await, "price_cents");

    let changed = shop
        .config()
        .replace("table = ", "columns = [\"id\", \"name\"]\ntable = ")
        .replace("rate:", "fx:");
    assert!(server.reload(&changed).await);
    assert_eq!(client.ask("GET product:1").await, bulk(r#"{"id":1,"name":"Kettle"}"#));
    assert_starts(&client.ask("GET rate:EUR").await, "-NOROUTE ");
    assert_eq!(client.ask_all(&["GET fx:EUR", "GET own:a"]).await, [NIL, &bulk("kept")]);
    assert_eq!(client.ask(&format!("SW.FILL own:b {token} value")).await, ONE);
}

#[tokio::test]
async fn a_wrong_file_keeps_the_old_routes_and_says_why() {
    let shop = Shop::new();
    let server = serve(&shop.config()).await;
    let mut client = Client::of(&server).await;
    for (config, cause) in [
        ("[route.broken".to_owned(), "seawall.toml:3"),
        (shop.config().replace("\"products\"", "\"prodcts\""), "prodcts"),
        (
            format!("password = \"new\"\n{}", shop.config()),
            "a reload can't change `password`; restart the server",
        ),
        (format!("max_lag = \"3s\"\n{}", shop.config()), "a reload can't change `max_lag`"),
        (format!("client_memory = '1GiB'\n{}", shop.config()), "can't change `client_memory`"),
        (String::new(), "it has no [route.NAME]"),
    ] {
        assert!(!server.reload(&config).await);
        assert_has(&server.log(), cause);
        client.ask("DEL product:1").await;
        assert_has(&client.ask("GET product:1").await, "Kettle");
    }
    assert_has(&fetch(&server, "/metrics").await, "\nseawall_reload_failed 1\n");
    assert!(server.reload(&shop.config()).await);
    assert_has(&fetch(&server, "/metrics").await, "\nseawall_reload_failed 0\n");
}

#[tokio::test]
async fn the_log_is_plain_text_or_json_and_names_the_addresses() {
    let mut text = serve(OWN).await;
    assert!(text.stop().await.success());
    assert_has(
        &text.log(),
        &format!("serving listen=127.0.0.1:{} http=127.0.0.1:{}", text.port(), text.http_port()),
    );
    assert!(!text.log().contains('\x1b'));

    let mut command = Command::new(BINARY);
    command.args(["--log-format", "json"]);
    let mut json = Server::with_command(command, OWN).await;
    assert!(!json.reload("wrong").await);
    assert!(json.stop().await.success());
    let lines: Vec<serde_json::Value> =
        json.log().lines().map(|line| serde_json::from_str(line).unwrap()).collect();
    assert!(lines.iter().any(|line| line["listen"] == format!("127.0.0.1:{}", json.port())));
    assert!(lines.iter().any(|line| line["level"] == "ERROR"));
}

/// Asks one server after another until one answers without an error, as a client behind a balancer would.
async fn ask_any(ports: &[u16], turn: &Cell<usize>, command: &str) -> String {
    loop {
        turn.set(turn.get() + 1);
        if let Some(mut client) = Client::try_at(ports[turn.get() % ports.len()]).await
            && let Some(reply) = client.try_ask(command).await
        {
            assert!(!reply.starts_with('-'), "{command}: {reply}");
            return reply;
        }
    }
}

#[tokio::test]
async fn a_rolling_restart_under_load_loses_no_acknowledged_invalidation() {
    let (redis, origin) = (Redis::start().await, HttpOrigin::start().await);
    origin.set_delay(std::time::Duration::from_millis(5));
    let config = format!("store = \"{}\"\n{}", redis.url(), with_pages(&origin));
    let mut servers = join_all((0..4).map(|_| serve(&config))).await;
    let ports: Vec<_> = servers.iter().map(Server::port).collect();
    let (turn, written, is_done) = (Cell::new(0), Cell::new(0usize), Cell::new(false));

    // Each key is written once, so no later invalidation can cover for a lost one.
    let write = async || {
        while !is_done.get() {
            let id = written.replace(written.get() + 1);
            origin.set(&format!("/{id}"), "old");
            ask_any(&ports, &turn, &format!("GET page:{id}")).await;
            origin.set(&format!("/{id}"), "new");
            assert_eq!(ask_any(&ports, &turn, &format!("DEL page:{id}")).await, ONE);
        }
    };
    let read = async || {
        while !is_done.get() {
            ask_any(
                &ports,
                &turn,
                &format!("GET page:{}", written.get().saturating_sub(fastrand::usize(..8))),
            )
            .await;
        }
    };
    let restart = async {
        for server in &mut servers {
            let before = written.get();
            eventually("writes go on", async || written.get() > before + 20).await;
            assert!(server.stop().await.success(), "{}", server.log());
            server.restart().await;
        }
        is_done.set(true);
    };
    tokio::join!(join_all((0..4).map(|_| write())), join_all((0..4).map(|_| read())), restart);

    // The TTL is an hour, so only an invalidation can have removed an old value.
    let command =
        format!("MGET{}", (0..written.get()).map(|id| format!(" page:{id}")).collect::<String>());
    let all_new = array(&vec!["new"; written.get()]);
    for server in &servers {
        let mut client = Client::of(server).await;
        eventually("no old value is served", async || client.ask(&command).await == all_new).await;
    }
}
