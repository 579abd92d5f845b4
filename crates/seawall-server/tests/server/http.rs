//! Health checks, metrics and alert rules.

use std::fs;
use std::process::Command;

use seawall_testkit::{HttpOrigin, Process, Redis, eventually, free_port};
use serde_json::json;

use crate::support::*;

#[tokio::test]
async fn health_checks_do_not_depend_on_the_store() {
    let mut redis = Redis::start().await;
    redis.kill();
    let server = serve(&format!("store = \"{}\"\n{OWN}", redis.url())).await;
    assert_eq!(body(&fetch(&server, "/healthz").await), "ok\n");
    eventually("it is ready", async || body(&fetch(&server, "/readyz").await) == "ready\n").await;
    assert_has(&fetch(&server, "/metrics").await, "\nseawall_store_nodes_up 0\n");
    redis.restart().await;
    eventually("the store is up", async || stats(&server).await["store"]["nodes_up"] == 1).await;
}

#[tokio::test]
async fn health_checks_answer_while_an_origin_holds_up_the_start() {
    let silent = tokio::net::TcpListener::bind("127.0.0.1:0").await.unwrap();
    let (address, folder) = (silent.local_addr().unwrap(), tempfile::tempdir().unwrap());
    let file = folder.path().join("seawall.toml");
    let fetch = async |port, path| fetch_at(port, path, "Host: localhost").await;
    let mut starting = None;
    // Start-up gives up on the origin after five seconds, which a busy machine can use up.
    eventually("a server is caught starting", async || {
        let port = free_port();
        let config = format!(
            "listen = '127.0.0.1:0'\nhttp = '127.0.0.1:{port}'\n\
             [origin.shop]\nurl = 'postgres://app@{address}/shop'\n\
             [route.item]\nkey = 'item:{{id:int}}'\norigin = 'shop'\ntable = 'items'\nttl = '1h'"
        );
        fs::write(&file, config).unwrap();
        let mut server = Process::spawn(Command::new(BINARY).arg("serve").arg(&file));
        server.await_port(port).await;
        let (health, metrics) = (fetch(port, "/healthz").await, fetch(port, "/metrics").await);
        let ready = fetch(port, "/readyz").await;
        starting =
            (body(&ready) == "starting\n").then_some((server, port, health, [metrics, ready]));
        starting.is_some()
    })
    .await;
    let (_server, port, health, others) = starting.unwrap();
    assert_starts(&health, "HTTP/1.1 200");
    for response in others {
        assert_starts(&response, "HTTP/1.1 503");
        assert_eq!(body(&response), "starting\n");
    }
    drop(silent);
    eventually("it is ready", async || body(&fetch(port, "/readyz").await) == "ready\n").await;
}

#[tokio::test]
async fn readyz_waits_for_the_warm_up() {
    let shop = Shop::new();
    let endless = "WITH RECURSIVE n(id) AS (SELECT 1 UNION ALL SELECT id + 1 FROM n) SELECT id FROM n WHERE id < 0";
    let config =
        |query| shop.config().replace("table = ", &format!("warm_query = \"{query}\"\ntable = "));
    let mut server = serve(&config(endless)).await;
    assert_starts(&fetch(&server, "/readyz").await, "HTTP/1.1 503");
    assert_starts(&fetch(&server, "/healthz").await, "HTTP/1.1 200");
    assert!(server.stop().await.success());

    let server = serve(&config("SELECT id FROM products")).await;
    eventually("it is ready", async || fetch(&server, "/readyz").await.starts_with("HTTP/1.1 200"))
        .await;
    assert_has(&fetch(&server, "/metrics").await, "seawall_loads_total{route=\"product\"} 2\n");
}

#[tokio::test]
async fn metrics_and_stats_count_what_happened() {
    let origin = HttpOrigin::start().await;
    let server = serve(&with_pages(&origin)).await;
    let mut client = Client::of(&server).await;
    origin.set("/1", "page");
    for command in ["GET page:1", "GET page:1", "GET page:1", "GET page:2", "DEL page:1"] {
        client.ask(command).await;
    }
    origin.set_status(Some(500));
    client.ask("GET page:3").await;

    let metrics = fetch(&server, "/metrics").await;
    for line in [
        r#"seawall_reads_total{route="page",outcome="local_hit"} 2"#,
        r#"seawall_reads_total{route="page",outcome="loaded"} 2"#,
        r#"seawall_reads_total{route="page",outcome="error"} 1"#,
        r#"seawall_absent_reads_total{route="page"} 1"#,
        r#"seawall_origin_queries_total{route="page"} 3"#,
        r#"seawall_failed_loads_total{route="page"} 1"#,
        r#"seawall_invalidations_total{route="page"} 1"#,
        r#"seawall_load_duration_seconds_bucket{le="+Inf",route="page"} 3"#,
        r#"seawall_origin_breaker_open{origin="site"} 0"#,
        "seawall_connections 1",
    ] {
        assert_has(&metrics, &format!("\n{line}\n"));
    }
    assert!(!metrics.contains("page:"), "a key is a label");

    let stats = stats(&server).await;
    let page =
        stats["routes"].as_array().unwrap().iter().find(|route| route["name"] == "page").unwrap();
    assert_eq!((&page["reads"]["local_hit"], &page["origin_queries"]), (&json!(2), &json!(3)));
    assert_eq!(
        stats["origins"],
        json!([
            {"name": "site", "running": 0, "places": 32, "queued": 0, "breaker_open": false},
            {"name": "route/own", "running": 0, "places": 32, "queued": 0, "breaker_open": false},
        ])
    );
}

#[tokio::test]
async fn a_miss_that_the_application_will_load_is_not_counted_as_an_error() {
    let server = serve(OWN).await;
    assert_eq!(Client::of(&server).await.ask("GET own:a").await, NIL);
    let reads = &stats(&server).await["routes"][0]["reads"];
    assert_eq!((&reads["miss"], &reads["error"]), (&json!(1), &json!(0)));
}

#[tokio::test]
async fn promtool_accepts_the_metrics_and_the_rules_and_the_docs_cover_both() {
    let origin = HttpOrigin::start().await;
    // An empty file is a SQLite database.
    let database = tempfile::NamedTempFile::new().unwrap();
    let url = format!("sqlite://{}", database.path().display());
    let followed = format!("[origin.shop]\nurl = '{url}'\nfollow_tags = ['products']");
    let server = serve(&(with_pages(&origin) + &followed)).await;
    // Alerts have no series until the first.
    Client::of(&server).await.ask("FLUSHALL").await;
    let metrics = body(&fetch(&server, "/metrics").await).to_owned();
    let folder = tempfile::tempdir().unwrap();
    let file = folder.path().join("metrics");
    // This is the parser that Prometheus uses for a scrape in OpenMetrics.
    let timed: String = metrics
        .lines()
        .map(|line| format!("{line}{}\n", if line.starts_with('#') { "" } else { " 1" }))
        .collect();
    fs::write(&file, timed).unwrap();
    run(Command::new("promtool")
        .args(["tsdb", "create-blocks-from", "openmetrics"])
        .arg(&file)
        .arg(folder.path()))
    .await;

    let rules_file = repository().join("deploy/alerts.yml");
    run(Command::new("promtool").args(["check", "rules"]).arg(&rules_file)).await;
    run(Command::new("promtool")
        .args(["test", "rules"])
        .arg(repository().join("deploy/alerts.test.yml")))
    .await;

    let rules = fs::read_to_string(rules_file).unwrap();
    let doc = |name: &str| fs::read_to_string(repository().join("docs").join(name)).unwrap();
    for word in rules.split(|character: char| !character.is_alphanumeric() && character != '_') {
        if word.starts_with("seawall_") {
            assert_has(&metrics, &format!("\n{word}"));
        } else if word.len() > "Seawall".len() && word.starts_with("Seawall") {
            assert_has(&doc("operations.md"), &format!("`{word}`"));
        }
    }
    for family in metrics.lines().filter_map(|line| line.strip_prefix("# TYPE ")) {
        let name = family.replace(" counter", "_total");
        assert_has(&doc("metrics.md"), &format!("`{}`", name.split(' ').next().unwrap()));
    }
}

#[tokio::test]
async fn other_paths_and_methods_are_refused_with_advice() {
    let server = serve(OWN).await;
    assert_has(&fetch(&server, "/../Cargo.toml").await, "This port has /, /metrics");
    let mut client = Client::try_at(server.http_port()).await.unwrap();
    client.write("POST /stats HTTP/1.1\r\nHost: localhost\r\n\r\n").await;
    assert_starts(&client.rest().await, "HTTP/1.1 405");
}

#[tokio::test]
async fn idle_connections_cannot_keep_a_health_check_out() {
    let server = serve(OWN).await;
    let mut idle = Vec::new();
    for _ in 0..260 {
        idle.push(Client::try_at(server.http_port()).await.unwrap());
    }
    assert_starts(&fetch(&server, "/healthz").await, "HTTP/1.1 200");
    assert_eq!(idle[0].rest().await, "");
}
