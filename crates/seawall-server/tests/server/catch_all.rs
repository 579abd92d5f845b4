//! Keys that need no config, and a route's `version`.

use std::process::Command;

use seawall_testkit::{Process, Redis, eventually, free_port};

use crate::support::*;

async fn serve_without_a_file(command: &mut Command) -> (Process, Client) {
    let port = free_port();
    let process = Process::spawn(command.args(["--listen", &format!("127.0.0.1:{port}")]));
    eventually("it serves", async || process.output().contains("the status page is at")).await;
    (process, Client::try_at(port).await.unwrap())
}

fn seawall_serve() -> Command {
    let mut command = Command::new(BINARY);
    command.arg("serve").env_remove("RUST_LOG").env_remove("SEAWALL_PASSWORD");
    command
}

#[tokio::test]
async fn servers_without_a_file_share_any_key_through_their_store() {
    let redis = Redis::start().await;
    let (process, mut first) =
        serve_without_a_file(seawall_serve().args(["--store", &redis.url()])).await;
    let (_process, mut second) = serve_without_a_file(
        seawall_serve().args(["--store", &redis.url()]).env("SEAWALL_PASSWORD", "it's ${secret}"),
    )
    .await;
    assert_starts(&second.ask("GET a").await, "-NOAUTH");
    assert_starts(&second.ask("HGET a b").await, "-NOAUTH");
    assert_eq!(second.ask_words(&["AUTH", "it's ${secret}"]).await, OK);

    process.signal("HUP");
    eventually("it says so", async || process.output().contains("no config file to reload")).await;
    for key in ["plain", "a:b:c", ":1:django", "{braces}", "two words", ""] {
        first.put(key, "value").await;
        assert_eq!(second.ask_words(&["GET", key]).await, bulk("value"), "{key:?}");
    }
}

#[tokio::test]
async fn a_wrong_flag_is_named_with_its_remedy() {
    for (flags, expected) in [
        (&["--listen", "nowhere"][..], "error: --listen: write an IP address and a port"),
        (&["--listen", "0.0.0.0:0"], "no password; set SEAWALL_PASSWORD"),
        (&["--listen", "127.0.0.1:0", "--store", "oracle://a"], "error: --store: "),
        (&["seawall.toml", "--listen", "127.0.0.1:0"], "cannot be used with"),
    ] {
        let (succeeded, output) = try_run(seawall_serve().args(flags)).await;
        assert!(!succeeded);
        assert_has(&output, expected);
    }
}

#[tokio::test]
async fn the_catch_all_takes_only_the_keys_that_no_other_route_matches() {
    let server =
        serve(&format!("{CATCH_ALL}[route.item]\nkey = 'item:{{id:int}}'\nttl = '1h'")).await;
    let mut client = Client::of(&server).await;
    for (key, route) in [("item:7", "item"), ("item:featured", "any"), ("item:7:page", "any")] {
        let explanation = client.ask(&format!("SW.EXPLAIN {key}")).await;
        assert_has(&explanation, &(bulk("route") + &bulk(route)));
    }

    // Keys that aren't text stay apart from each other, and from their own escapes.
    for key in [&b"\xff"[..], b"\xfe", "\u{fffd}\\xff".as_bytes()] {
        let header = format!("*2\r\n{}${}\r\n", bulk("SW.LEASE"), key.len());
        client.write([header.as_bytes(), key, b"\r\n"].concat()).await;
        token_in(&client.reply().await);
    }
}

#[tokio::test]
async fn a_new_version_makes_old_entries_misses() {
    let (redis, shop) = (Redis::start().await, Shop::new());
    let config = |version: &str| {
        format!(
            "store = '{}'\n[origin.app]\n[origin.shop]\nurl = 'sqlite://{}'\n\
             [route.own]\nkey = 'own:{{id}}'\nttl = '1h'\norigin = 'app'\nversion = '{version}'\n\
             [route.row]\nkey = 'row:{{id:int}}'\nttl = '1h'\norigin = 'shop'\nversion = '{version}'\n\
             table = 'products'\ncolumns = ['name']",
            redis.url(),
            shop.file().display()
        )
    };
    let server = serve(&config("1")).await;
    let mut client = Client::of(&server).await;
    client.put("own:a", "old").await;
    assert_has(&client.ask("GET row:1").await, "Kettle");
    shop.execute("UPDATE products SET name = 'Teapot'");

    let same = serve(&config("1")).await;
    let replies = Client::of(&same).await.ask_all(&["GET own:a", "GET row:1"]).await;
    assert_eq!(replies, [bulk("old"), bulk(r#"{"name":"Kettle"}"#)]);
    assert!(server.reload(&config("2")).await);
    let replies = client.ask_all(&["GET own:a", "GET row:1"]).await;
    assert_eq!(replies, [NIL, &bulk(r#"{"name":"Teapot"}"#)]);
}
