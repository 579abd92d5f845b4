//! The exact reply to each command.

use seawall_testkit::{HttpOrigin, Redis, eventually};

use crate::support::*;

const KETTLE: &str = r#"{"id":1,"name":"Kettle","price_cents":2900}"#;

#[tokio::test]
async fn reads_answer_as_redis_does() {
    let shop = Shop::new();
    let server = serve(&shop.config()).await;
    let mut client = Client::of(&server).await;
    client.put("own:empty", "").await;
    // The second time, every key is in the local tier.
    for _ in 0..2 {
        assert_eq!(client.ask("GET product:1").await, bulk(KETTLE));
        assert_eq!(client.ask("get product:999").await, NIL);
        assert_eq!(client.ask("GET product:1abc").await, NIL);
        assert_eq!(client.ask("GET own:unloaded").await, NIL);
        assert_eq!(client.ask("GET own:empty").await, "$0\r\n\r\n");
        assert_eq!(
            client
                .ask("MGET product:1 product:998 own:unloaded product:x own:empty product:1")
                .await,
            format!("*6\r\n{0}{NIL}{NIL}{NIL}$0\r\n\r\n{0}", bulk(KETTLE))
        );
        assert_eq!(
            client.ask("EXISTS product:1 product:1 product:997 own:empty own:unloaded").await,
            ":3\r\n"
        );
    }
}

#[tokio::test]
async fn a_typed_key_has_one_spelling_in_the_cache() {
    let shop = Shop::new();
    let server = serve(&shop.config()).await;
    let mut client = Client::of(&server).await;
    assert_eq!(client.ask("GET product:001").await, bulk(KETTLE));
    shop.execute("UPDATE products SET name = 'Teapot'");
    assert_eq!(client.ask("GET product:1").await, bulk(KETTLE));
    let replies = client.ask_all(&["DEL product:01", "GET product:001"]).await;
    assert_eq!(replies, [ONE, &bulk(&KETTLE.replace("Kettle", "Teapot"))]);
}

#[tokio::test]
async fn a_tag_is_invalidated_by_any_spelling_that_its_keys_take() {
    let config = r#"
[route.order]
key = "order:{shop:uuid}:{buyer:lower}:{id:int}"
ttl = "1h"
tags = ["shop:{shop}", "by:{buyer}", "n{id}.v1:{buyer}:{id}", "{buyer}-{id}"]

[route.invoice]
key = "invoice:{buyer:int}"
ttl = "1h"
tags = ["by:{buyer}"]

[route.note]
key = "note:{buyer}"
ttl = "1h"
tags = ["by:{buyer}"]
"#;
    let server = serve(config).await;
    let mut client = Client::of(&server).await;
    let order = "order:67e55044-10b1-426f-9247-bb680e5fe0c8:alice:42";
    for (key, tag) in [
        (order, "shop:67E55044-10B1-426F-9247-BB680E5FE0C8"),
        (order, "shop:67e5504410b1426f9247bb680e5fe0c8"),
        (order, "by:Alice"),
        (order, "n042.v1:ALICE:+42"),
        (order, "alice-42"),
        ("invoice:7", "by:007"),
        ("note:Alice", "by:Alice"),
    ] {
        client.put(key, "old").await;
        let get = format!("GET {key}");
        let replies =
            client.ask_all(&["SW.DELTAG by:Bob", &get, &format!("SW.DELTAG {tag}"), &get]).await;
        assert_eq!(replies, [ONE, &bulk("old"), ONE, NIL], "{tag}");
    }
    // In lower case this one is too long to be a tag.
    assert_eq!(client.ask(&format!("SW.DELTAG by:{}", "İ".repeat(2000))).await, ONE);
}

#[tokio::test]
async fn invalidations_count_what_they_were_given() {
    let server = serve(OWN).await;
    let mut client = Client::of(&server).await;
    for (command, reply) in [
        ("DEL own:a own:never", ":2\r\n"),
        ("UNLINK own:a", ONE),
        ("SW.DELTAG everything unused", ":2\r\n"),
        ("SW.CLEAR own", OK),
    ] {
        client.put("own:a", "old").await;
        assert_eq!(
            client.ask_all(&["GET own:a", command, "GET own:a"]).await,
            [&bulk("old"), reply, NIL]
        );
    }
}

#[tokio::test]
async fn an_unmatched_key_fails_the_whole_command() {
    let server = serve(OWN).await;
    let mut client = Client::of(&server).await;
    client.put("own:a", "kept").await;
    for command in ["GET", "MGET own:a", "EXISTS own:a", "DEL own:a", "SW.LEASE", "SW.EXPLAIN"] {
        let reply = client.ask(&format!("{command} other:1")).await;
        assert_eq!(reply, "-NOROUTE no route matches 'other:1'; INFO lists the routes\r\n");
    }
    assert_starts(&client.ask("SW.CLEAR other").await, "-NOROUTE no route is named 'other'");
    assert_eq!(client.ask("GET own:a").await, bulk("kept"));
    assert_has(&client.ask("INFO").await, "route_own:own:{name:rest}\r\n");
}

#[tokio::test]
async fn a_failed_load_fails_the_whole_command_and_is_never_nil() {
    let origin = HttpOrigin::start().await;
    let server = serve(&with_pages(&origin)).await;
    let mut client = Client::of(&server).await;
    client.put("own:a", "hit").await;
    client.ask("GET own:a").await;
    origin.set_status(Some(500));
    for command in ["GET page:1", "MGET own:a page:2", "EXISTS own:a page:3"] {
        let replies = client.ask_all(&[command, "PING"]).await;
        assert_starts(&replies[0], "-UNAVAILABLE ");
        assert_eq!(replies[1], "+PONG\r\n");
    }
}

#[tokio::test]
async fn an_invalidation_that_misses_the_store_is_an_error() {
    let mut redis = Redis::start().await;
    let server = serve(&format!("store = \"{}\"\n{OWN}", redis.url())).await;
    redis.kill();
    for reply in Client::of(&server)
        .await
        .ask_all(&["DEL own:a", "SW.DELTAG everything", "SW.CLEAR own"])
        .await
    {
        assert_eq!(
            reply,
            "-UNAVAILABLE the store can't be reached; the server's log has the cause\r\n"
        );
    }
}

#[tokio::test]
async fn hello_switches_the_protocol_from_its_own_reply_on() {
    let server = serve(OWN).await;
    let mut client = Client::of(&server).await;
    let fields = |proto| {
        let text = |words: &[&str]| words.iter().map(|word| bulk(word)).collect::<String>();
        let (start, end) = (
            text(&["server", "seawall", "version", "7.0.0", "proto"]),
            text(&["mode", "standalone", "role", "master", "modules"]),
        );
        format!("{start}:{proto}\r\n{}:1\r\n{end}*0\r\n", bulk("id"))
    };
    assert_eq!(
        client
            .ask_all(&[
                "GET own:a",
                "HELLO 3",
                "GET own:b",
                "MGET own:c",
                "HELLO 2 SETNAME app",
                "GET own:d"
            ])
            .await,
        [
            NIL,
            &format!("%7\r\n{}", fields(3)),
            "_\r\n",
            "*1\r\n_\r\n",
            &format!("*14\r\n{}", fields(2)),
            NIL
        ]
    );
    assert_eq!(client.ask("CLIENT GETNAME").await, bulk("app"));
    assert_starts(&client.ask("HELLO 4").await, "-NOPROTO ");
}

#[tokio::test]
async fn the_handshakes_of_stock_clients_are_answered() {
    let server = serve(OWN).await;
    let mut client = Client::of(&server).await;
    for (command, reply) in [
        ("PING", "+PONG\r\n"),
        ("PING hi", "$2\r\nhi\r\n"),
        ("ECHO hi", "$2\r\nhi\r\n"),
        ("SELECT 0", OK),
        ("CLIENT SETINFO LIB-NAME redis-py", OK),
        ("CLIENT GETNAME", NIL),
        ("CLIENT ID", ONE),
        ("CONFIG GET save", &array(&["save", ""])),
        ("CONFIG GET unheard-of", "*0\r\n"),
        (
            "COMMAND INFO mget unheard-of",
            "*2\r\n*10\r\n$4\r\nmget\r\n:-2\r\n*0\r\n:1\r\n:-1\r\n:1\r\n*0\r\n*0\r\n*0\r\n*0\r\n$-1\r\n",
        ),
    ] {
        assert_eq!(client.ask(command).await, reply, "{command}");
    }
    assert_has(&client.ask("INFO").await, "\r\nloading:0\r\n");
    client.send(&["QUIT", "PING"]).await;
    assert_eq!(client.rest().await, OK);
}

#[tokio::test]
async fn what_pools_send_to_clean_a_connection_is_answered() {
    let server = serve(&format!("password = 'secret'\n{OWN}")).await;
    let mut client = Client::of(&server).await;
    client.ask("HELLO 3 AUTH default secret SETNAME worker").await;
    // As deadpool-redis does at each checkout.
    assert_eq!(client.ask_all(&["UNWATCH", "PING 7"]).await, [OK, &bulk("7")]);
    assert_eq!(client.ask_all(&["MULTI", "RESET"]).await, [OK, "+RESET\r\n"]);
    assert_starts(&client.ask("PING").await, "-NOAUTH");
    assert_eq!(client.ask_all(&["AUTH secret", "CLIENT GETNAME"]).await, [OK, NIL]);
    assert_eq!(client.ask("EXEC").await, "-ERR EXEC without MULTI\r\n");
}

#[tokio::test]
async fn a_wrong_command_gets_an_error_and_the_connection_stays() {
    let server = serve(OWN).await;
    let mut client = Client::of(&server).await;
    for (command, start) in [
        ("SHUTDOWN", "-ERR unknown command 'SHUTDOWN'; "),
        ("FLUSHALL", "-UNSUPPORTED Seawall is not a general Redis, and has no FLUSHALL; "),
        ("json.get own:a", "-UNSUPPORTED Seawall is not a general Redis, and has no JSON.*; "),
        ("GET", "-ERR wrong number of arguments for 'get' command; use GET key\r\n"),
        ("GET own:a own:b", "-ERR wrong number of arguments"),
        (
            "SW.LEASE own:a SOON 5",
            "-ERR syntax error for 'sw.lease' command; use SW.LEASE key [WAIT ms] [WITHIN token",
        ),
        ("SW.LEASE own:a WAIT -1", "-ERR '-1' is not a whole number of 0 or more"),
        ("SW.FILL own:a token value PX 0", "-ERR '0' is not a whole number of 1 or more"),
        ("CLIENT MAINT_NOTIFICATIONS ON", "-ERR unknown subcommand"),
        ("CLIENT TRACKING ON", "-ERR unknown subcommand"),
        ("CONFIG SET save 1", "-ERR syntax error"),
        ("SELECT 1", "-ERR DB index is out of range"),
        ("AUTH secret", "-ERR AUTH <password> called without any password configured"),
        ("EXEC", "-ERR EXEC without MULTI\r\n"),
        ("DISCARD", "-ERR DISCARD without MULTI\r\n"),
    ] {
        assert_starts(&client.ask(command).await, start);
    }
    assert_eq!(client.ask("PING").await, "+PONG\r\n");
}

#[tokio::test]
async fn inline_commands_work_as_typed() {
    let server = serve(OWN).await;
    let mut client = Client::of(&server).await;
    client.write("PING\n\r\n  echo \t \"a b\\x21\"\r\nECHO 'it\\'s'\r\nECHO é\r\n").await;
    assert_eq!(client.replies(4).await, ["+PONG\r\n", &bulk("a b!"), &bulk("it's"), &bulk("é")]);
}

#[tokio::test]
async fn a_malformed_request_closes_only_its_own_connection() {
    let server = serve(OWN).await;
    let mut bystander = Client::of(&server).await;
    for request in [
        "*x\r\n",
        "*1\r\n:1\r\n",
        "*1\r\n$-1\r\n",
        "*1\r\n$2\r\nabc\r\n",
        "*1\r\n*1\r\n",
        "ECHO \"open\r\n",
    ] {
        let mut client = Client::of(&server).await;
        client.write(format!("GET own:a\r\n{request}PING\r\n")).await;
        let replies = client.rest().await;
        assert_starts(&replies, "$-1\r\n-ERR Protocol error: ");
        assert_eq!(replies.lines().count(), 2);
    }
    assert_eq!(bystander.ask("PING").await, "+PONG\r\n");
}

#[tokio::test]
async fn multi_groups_commands() {
    let server = serve(OWN).await;
    let mut client = Client::of(&server).await;
    client.put("own:a", "kept").await;
    let queued = "+QUEUED\r\n";
    assert_eq!(client.ask_all(&["MULTI", "DEL own:a", "DISCARD"]).await, [OK, queued, OK]);
    let replies = client.ask_all(&["MULTI", "DEL own:a", "GET", "EXEC"]).await;
    assert_starts(&replies[3], "-EXECABORT ");
    assert_eq!(client.ask_all(&["MULTI", "EXEC"]).await, [OK, "*0\r\n"]);

    let replies = client
        .ask_all(&["MULTI", "GET own:a", "GET other", "DEL own:a", "GET own:a", "EXEC", "PING"])
        .await;
    let no_route = "-NOROUTE no route matches 'other'; INFO lists the routes\r\n";
    let group = format!("*4\r\n{}{no_route}{ONE}{NIL}", bulk("kept"));
    assert_eq!(replies, [OK, queued, queued, queued, queued, &group, "+PONG\r\n"]);
}

#[tokio::test]
async fn explain_tells_a_keys_route_state_and_life_without_loading_it() {
    let shop = Shop::new();
    let server = serve(&shop.config()).await;
    let mut client = Client::of(&server).await;
    let field = |reply: &str, name: &str| {
        let after = reply.split_once(&bulk(name)).unwrap().1;
        after
            .lines()
            .nth(usize::from(after.starts_with('$') && !after.starts_with(NIL)))
            .unwrap()
            .to_owned()
    };
    for _ in 0..2 {
        let reply = client.ask("SW.EXPLAIN product:01").await;
        assert_eq!(
            ["route", "key", "state", "life_ms"].map(|it| field(&reply, it)),
            ["product", "product:1", "missing", "$-1"]
        );
    }
    let replies = client.ask_all(&["GET product:1"]).await;
    assert_eq!(replies, [bulk(KETTLE)]);
    let reply = client.ask("SW.EXPLAIN product:1").await;
    assert_eq!(field(&reply, "state"), "fresh");
    assert!(
        (200_000..=300_000).contains(&field(&reply, "life_ms")[1..].parse().unwrap()),
        "{reply}"
    );
    assert_eq!(field(&client.ask("SW.EXPLAIN product:x").await, "state"), "malformed");
}

#[tokio::test]
async fn hotkeys_names_the_busiest_key_with_its_rate() {
    let server = serve(OWN).await;
    let mut client = Client::of(&server).await;
    assert_eq!(client.ask("SW.HOTKEYS").await, "*0\r\n");
    client.put("own:hot", "value").await;
    eventually("the key is hot", async || {
        client.ask_all(&["GET own:hot"; 500]).await;
        client.ask("SW.HOTKEYS 1").await.starts_with("*1\r\n*2\r\n$7\r\nown:hot\r\n:")
    })
    .await;
    assert_eq!(client.ask("SW.HOTKEYS 0").await, "*0\r\n");
}

#[tokio::test]
async fn no_data_command_of_redis_is_an_unknown_one_and_each_refusal_is_logged_once() {
    let (redis, server) = tokio::join!(seawall_testkit::Redis::start(), serve(OWN));
    let (mut redis, mut client) =
        (Client::try_at(redis.port()).await.unwrap(), Client::of(&server).await);
    let mut tried = 0;
    for category in ["read", "write", "pubsub", "scripting", "transaction"] {
        let names = redis.ask(&format!("ACL CAT {category}")).await;
        for name in names.lines().skip(2).step_by(2).filter_map(|name| name.split('|').next()) {
            // These are Redis's own business.
            if !["lolwut", "memory", "pfdebug", "restore-asking", "multi"].contains(&name) {
                let reply = client.ask(name).await;
                assert!(!reply.starts_with("-ERR unknown"), "{reply}");
                tried += 1;
            }
        }
    }
    assert!(tried > 150, "{tried}");
    client.ask_all(&["HSET own:a b c", "hset own:b c d", "TS.ADD own:a 1 1"]).await;
    server.await_log("has no TS.*").await;
    assert_eq!(server.log().matches("has no HSET;").count(), 1);
}
