//! Real clients with their default options, the examples, and the status page in a browser.

use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::Once;

use futures_util::future::join_all;
use seawall_testkit::{HttpOrigin, Memcached, Redis, Server, eventually};
use tokio::net::TcpListener;

use crate::support::*;

fn install_clients() {
    static INSTALL: Once = Once::new();
    INSTALL.call_once(|| {
        let output = Command::new(repository().join("scripts/install-clients")).output().unwrap();
        assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    });
}

/// A file among the client scripts, whose packages are then installed.
fn script(name: &str) -> PathBuf {
    install_clients();
    Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/clients").join(name)
}

fn python() -> Command {
    Command::new(script(".venv/bin/python"))
}

/// Runs `client` on a server without a password, and on one with.
async fn with_and_without_a_password(client: impl Fn() -> Command) {
    let shop = Shop::new();
    for (setting, credentials) in [("", ""), ("password = \"secret\"\n", ":secret@")] {
        let server = serve(&format!("{setting}{}", shop.config())).await;
        assert_eq!(
            run(client().arg(format!("redis://{credentials}127.0.0.1:{}", server.port()))).await,
            "ok\n"
        );
    }
}

#[tokio::test]
async fn redis_py_works_sync_and_with_asyncio() {
    with_and_without_a_password(|| {
        let mut command = python();
        command.arg(script("redis_py.py"));
        command
    })
    .await;
}

#[tokio::test]
async fn node_redis_and_ioredis_work() {
    with_and_without_a_password(|| {
        let mut command = Command::new("node");
        command.arg(script("node_clients.js"));
        command
    })
    .await;
}

#[tokio::test]
async fn phpredis_works_also_with_pconnect() {
    let shop = Shop::new();
    let server = serve(&format!("password = \"secret\"\n{}", shop.config())).await;
    let port = server.port().to_string();
    assert_eq!(
        run(Command::new("php").arg(script("phpredis.php")).args([&port, "secret"])).await,
        "ok\n"
    );
}

#[tokio::test]
async fn redis_cli_and_redis_benchmark_work() {
    let shop = Shop::new();
    let server = serve(&shop.config()).await;
    let port = server.port().to_string();
    for protocol in ["-2", "-3"] {
        let output = run(Command::new("redis-cli").args([
            protocol,
            "-p",
            &port,
            "MGET",
            "product:9",
            "product:2",
        ]))
        .await;
        assert_eq!(output, "\n{\"id\":2,\"name\":\"Lantern\",\"price_cents\":1450}\n");
    }
    // Reading commands from its input, it first asks for COMMAND DOCS.
    let typed = format!("printf 'help SW.LEASE\\nEXISTS product:1\\n' | redis-cli -p {port}");
    let output = run(Command::new("sh").args(["-c", &typed])).await;
    assert_has(&output, "key [WAIT ms]");
    assert!(output.ends_with("1\n"), "{output}");

    for test in [&["-t", "ping"][..], &["-P", "32", "-r", "100", "GET", "product:__rand_int__"]] {
        let output =
            run(Command::new("redis-benchmark").args(["-p", &port, "-q", "-n", "2000"]).args(test))
                .await;
        assert_has(&output, "requests per second");
        assert!(!output.contains("WARN") && !output.contains("Error"), "{output}");
    }
}

#[tokio::test]
async fn the_examples_tell_the_same_story() {
    let shop = Shop::new();
    let examples = [
        (python(), "python/shop.py"),
        (Command::new("php"), "php/shop.php"),
        (Command::new("node"), "node/shop.js"),
    ];
    join_all(examples.map(async |(mut command, file)| {
        let server = serve(&shop.config()).await;
        command.arg(repository().join("examples").join(file)).env("SEAWALL_PORT", server.port().to_string());
        let story = "product 1: Kettle\nproduct 999: none\nloading EUR\nrate: 0.92\nrate: 0.92\n\
                     loading EUR\nafter the write: 0.95\nin the outage: 0.95\nnever cached: unavailable\n";
        assert_eq!(run(&mut command).await, story, "{file}");
    }))
    .await;
}

#[tokio::test]
async fn the_php_example_takes_no_error_for_a_miss() {
    // The errors begin at its first `GET`, or at its first `SW.LEASE`.
    for misses in [0, 2] {
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let mut php = Command::new("php");
        php.arg(repository().join("examples/php/shop.php"));
        php.env("SEAWALL_PORT", listener.local_addr().unwrap().port().to_string());
        let refuse = async {
            let mut peer = Client(tokio::io::BufReader::new(listener.accept().await.unwrap().0));
            peer.write(NIL.repeat(misses) + &"-ERR refused\r\n".repeat(20)).await;
            peer
        };
        let ((succeeded, output), _peer) = tokio::join!(try_run(&mut php), refuse);
        assert!(!succeeded && !output.contains("loading"), "{output}");
        assert_eq!(output.matches("none").count(), misses, "{output}");
        assert_has(&output, "RedisException: ERR refused");
    }
}

#[tokio::test]
async fn a_loader_in_the_node_example_can_read_while_others_wait_for_it() {
    install_clients();
    let shop = Shop::new();
    let server = serve(&shop.config()).await;
    let folder = repository().join("examples/node");
    let example = std::fs::read_to_string(folder.join("shop.js")).unwrap();
    let (helper, _story) = example.split_once("// Stands for").unwrap();
    let program = helper.to_owned()
        + r#"let loads = 0;
        const load = async () => {
          const row = JSON.parse(await cache.get("product:1"));
          return `${++loads} ${row.name} ${await remember("own:inner", async () => "inner")}`;
        };
        const values = await Promise.all(Array.from({ length: 200 }, () => remember("own:outer", load)));
        console.log(...new Set(values));
        process.exit();"#;
    let mut node = Command::new("node");
    node.current_dir(folder).env("SEAWALL_PORT", server.port().to_string());
    assert_eq!(run(node.args(["--input-type=module", "-e", &program])).await, "1 Kettle inner\n");
}

#[tokio::test]
async fn two_hundred_php_processes_cause_one_load_even_when_the_first_dies() {
    let redis = Redis::start().await;
    let config = format!("store = \"{}\"\n{OWN}", redis.url());
    let servers = join_all((0..4).map(|_| serve(&config))).await;
    let ports = servers.iter().map(|server| server.port().to_string());
    let output = run(Command::new("php").arg(script("crowd.php")).args(ports)).await;
    let count = |line| output.lines().filter(|&printed| printed == line).count();
    assert_eq!(["first", "loaded 1", "got report"].map(count), [1, 1, 198], "{output}");
}

#[tokio::test]
async fn the_status_page_shows_a_troubled_server_in_chromium() {
    let (memcached, origin) = (Memcached::start().await, HttpOrigin::start().await);
    let server: Server =
        serve(&format!("store = \"{}\"\n{}", memcached.url(), with_pages(&origin))).await;
    let mut client = Client::of(&server).await;
    let hot_key = format!("own:<b>{}</b>", "long".repeat(50));
    client.put(&hot_key, "value").await;
    origin.set_status(Some(500));
    eventually("it is ready", async || stats(&server).await["ready"] == true).await;

    let traffic = async {
        let read = format!("GET {hot_key}");
        for id in 0.. {
            client.ask_all(&[read.as_str(); 100]).await;
            client.ask(&format!("GET page:{id}")).await;
            tokio::time::sleep(std::time::Duration::from_millis(20)).await;
        }
    };
    let mut browser = Command::new("node");
    browser.arg(script("status_page.js")).arg(format!("http://127.0.0.1:{}/", server.http_port()));
    tokio::select! {
        output = run(browser.arg(server.port().to_string()).arg(&hot_key)) => assert_eq!(output, "ok\n"),
        () = traffic => unreachable!(),
    }
}

#[tokio::test]
async fn the_python_example_serves_more_threads_than_it_has_connections_or_places() {
    let server = serve(&crate::budget::with_places(2)).await;
    let example = std::fs::read_to_string(repository().join("examples/python/shop.py")).unwrap();
    let program = example.split_once("# Stands for").unwrap().0.to_owned()
        + r#"
from concurrent.futures import ThreadPoolExecutor
loads = []
def read(key):
    def load():
        loads.append(time.sleep(0.2))
        return remember(f"own:inner{key}", lambda: get("own:none") or "inner")
    return remember(f"own:{key}", load)
values = list(ThreadPoolExecutor(24).map(read, [0] * 12 + [1, 2, 3, 4] * 3))
print(len(loads), *set(values))"#;
    let mut python = python();
    python.env("SEAWALL_PORT", server.port().to_string()).args(["-c", &program]);
    assert_eq!(run(&mut python).await, "5 inner\n");
}

#[tokio::test]
async fn callers_who_share_one_connection_are_served_in_turn_within_the_cap() {
    let (_redis, first, second) = two_servers(&crate::budget::with_places(8)).await;
    let program = r#"import { setTimeout as sleep } from "node:timers/promises";
        import { Redis } from "ioredis";
        let [running, most] = [0, 0];
        const clients = process.argv.slice(1).map((url) => new Redis(url));
        const fills = await Promise.all(Array.from({ length: 300 }, async (_, id) => {
          const [, token] = await clients[id % 2].call("SW.LEASE", `own:${id}`);
          most = Math.max(most, ++running);
          await sleep(30);
          running--;
          return clients[id % 2].call("SW.FILL", `own:${id}`, token, "value");
        }));
        console.log(most, ...new Set(fills));
        process.exit();"#;
    let mut node = Command::new("node");
    node.current_dir(script("")).env("NO_COLOR", "1");
    node.args(["--input-type=module", "-e", program, &first.url(), &second.url()]);
    assert_eq!(run(&mut node).await, "8 1\n");
}
