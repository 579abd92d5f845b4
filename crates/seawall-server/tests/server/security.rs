//! Passwords, TLS, browsers, and what clients and logs are told.

use std::process::Command;

use seawall_testkit::{Certificates, HttpOrigin, Server, eventually};

use crate::support::*;

const PASSWORD: &str = "s3cret:é";
const NO_AUTH: &str = "-NOAUTH Authentication required.\r\n";

async fn locked(settings: &str) -> Server {
    serve(&format!("password = \"{PASSWORD}\"\n{settings}\n{OWN}")).await
}

#[tokio::test]
async fn nothing_runs_before_the_password() {
    let server = locked("").await;
    let mut client = Client::of(&server).await;
    for command in
        ["GET own:a", "DEL own:a", "SW.HOTKEYS", "INFO", "PING", "MULTI", "HELLO 3", "CLIENT ID"]
    {
        assert_eq!(client.ask(command).await, NO_AUTH, "{command}");
    }
    for command in
        ["AUTH s3cret", "AUTH s3cret:é!", "AUTH admin s3cret:é", "HELLO 3 AUTH default wrong"]
    {
        assert_starts(&client.ask(command).await, "-WRONGPASS ");
        assert_eq!(client.ask("GET own:a").await, NO_AUTH);
    }
    client.send(&["AUTH wrong", "AUTH s3cret:é"]).await;
    assert_eq!(
        client.rest().await.lines().count(),
        1,
        "the fifth wrong password closes the connection"
    );

    for command in
        ["AUTH s3cret:é", "AUTH default s3cret:é", "HELLO 2 AUTH default s3cret:é SETNAME app"]
    {
        // The request behind it is past the limits of a stranger.
        let many = format!("EXISTS{}", " own:a".repeat(2000));
        assert_eq!(Client::of(&server).await.ask_all(&[command, &many]).await[1], ZERO);
    }
    assert!(!server.log().contains("s3cret"));
}

#[tokio::test]
async fn a_stranger_may_send_only_a_little() {
    let server = locked("").await;
    for request in
        ["*11\r\n".to_owned(), "*2\r\n$4\r\nAUTH\r\n$5000\r\n".to_owned(), "x".repeat(9000)]
    {
        let mut client = Client::of(&server).await;
        client.write(request).await;
        assert_starts(&client.rest().await, "-ERR Protocol error (before AUTH): ");
    }
}

#[tokio::test]
async fn the_http_port_needs_the_password_except_for_health_checks() {
    let server = locked("").await;
    let ask = async |path, authorization: &str| {
        fetch_with(&server, path, &format!("Host: cache.example\r\nAuthorization: {authorization}"))
            .await
    };
    for path in ["/", "/status.js", "/stats", "/metrics"] {
        assert_has(&fetch(&server, path).await, "www-authenticate: Basic");
        for wrong in ["Bearer s3cret", "Basic dXNlcjp3cm9uZw==", "Basic !", "Basic"] {
            assert_starts(&ask(path, wrong).await, "HTTP/1.1 401");
        }
        for right in ["Bearer s3cret:é", "basic dXNlcjpzM2NyZXQ6w6k="] {
            assert_starts(&ask(path, right).await, "HTTP/1.1 200");
        }
    }
    assert_starts(&fetch(&server, "/healthz").await, "HTTP/1.1 200");
    eventually("it is ready", async || fetch(&server, "/readyz").await.starts_with("HTTP/1.1 200"))
        .await;
}

#[tokio::test]
async fn both_ports_use_tls_and_a_reload_renews_the_certificate() {
    let (old, new) = (Certificates::generate(), Certificates::generate());
    let config =
        |it: &Certificates| format!("tls_cert = {:?}\ntls_key = {:?}\n{OWN}", it.cert, it.key);
    let server = serve(&config(&old)).await;
    let redis_cli = |trusted: &Certificates| {
        let mut command = Command::new("redis-cli");
        command.args(["--tls", "-p", &server.port().to_string(), "--cacert"]).arg(&trusted.ca);
        command
    };
    // Longer than TLS buffers, so it must be flushed.
    let long = "x".repeat(100_000);
    assert!(run(redis_cli(&old).args(["ECHO", &long])).await.trim() == long);
    let url = format!("https://127.0.0.1:{}/healthz", server.http_port());
    assert_has(&server.log(), url.trim_end_matches("healthz"));
    let script = "import ssl, sys, urllib.request as web; \
                  web.install_opener(web.build_opener(web.ProxyHandler({}), \
                      web.HTTPSHandler(context=ssl.create_default_context(cafile=sys.argv[2])))); \
                  print(web.urlopen(sys.argv[1]).status)";
    assert_eq!(run(Command::new("python3").args(["-c", script, &url]).arg(&old.ca)).await, "200\n");

    let mut plain = Client::of(&server).await;
    plain.write("PING\r\n").await;
    assert!(!plain.rest().await.contains("PONG"));
    assert!(!fetch(&server, "/healthz").await.contains("200"));

    assert!(server.reload(&config(&new)).await);
    assert_eq!(run(redis_cli(&new).arg("PING")).await, "PONG\n");
    assert!(!try_run(redis_cli(&old).arg("PING")).await.0);
}

#[tokio::test]
async fn what_a_browser_can_send_runs_no_command() {
    let server = serve(OWN).await;
    let mut owner = Client::of(&server).await;
    owner.put("own:a", "kept").await;
    for opening in [
        "POST / HTTP/1.1\r\nHost: localhost\r\n\r\n",
        "GET /\" HTTP/1.1\r\n",
        "DEL own:a HTTP/1.0\r\n",
        "*1 / HTTP/1.1\r\n",
        "host: localhost\r\n",
        "\x16\x03\x01\r\n",
        "x\0\x01\r\n",
    ] {
        let mut browser = Client::of(&server).await;
        browser.write(format!("{opening}DEL own:a\r\n")).await;
        let replies = browser.rest().await;
        assert_starts(&replies, "-ERR Protocol error: ");
        assert_eq!(replies.lines().count(), 1);
    }
    assert_eq!(owner.ask("GET own:a").await, bulk("kept"));
}

#[tokio::test]
async fn without_a_password_the_page_answers_only_to_this_machines_names() {
    let server = serve(OWN).await;
    for path in ["/", "/stats", "/metrics"] {
        for host in
            ["rebound.example", "localhost.rebound.example:80", "127.0.0.1.rebound.example", ""]
        {
            assert_starts(
                &fetch_with(&server, path, &format!("Host: {host}")).await,
                "HTTP/1.1 403",
            );
        }
        for host in ["localhost", "LOCALHOST:6480", "127.0.0.1:6480", "[::1]:6480"] {
            let response =
                fetch_with(&server, path, &format!("Host: {host}\r\nOrigin: http://other.example"))
                    .await;
            assert_starts(&response, "HTTP/1.1 200");
            assert_has(&response, "content-security-policy: default-src 'none';");
            assert!(!response.contains("access-control-"));
        }
    }
}

#[tokio::test]
async fn clients_are_not_told_an_origins_address_or_sql() {
    let (shop, origin) = (Shop::new(), HttpOrigin::start().await);
    let (port, pages) = (origin.port(), with_pages(&origin).replace(OWN, ""));
    let server = serve(&(shop.config() + &pages)).await;
    drop(origin);
    shop.execute("DROP TABLE products");
    let mut client = Client::of(&server).await;
    for command in ["GET product:1", "GET page:1", "MGET product:2", "EXISTS page:2"] {
        assert_eq!(
            client.ask(command).await,
            "-UNAVAILABLE the origin failed; the server's log has the cause\r\n"
        );
    }
    for command in ["INFO", "SW.EXPLAIN product:1", "SW.EXPLAIN page:1"] {
        let reply = client.ask(command).await;
        assert!(
            !reply.contains(&format!("127.0.0.1:{port}")) && !reply.contains("products"),
            "{reply}"
        );
    }
    server.await_log("no such table").await;
}

#[tokio::test]
async fn keys_and_origin_errors_stay_text_in_replies_and_logs() {
    let shop = Shop::new();
    // SQLite quotes a bad JSON path in its error, and so hands the key back.
    let route = "[route.echo]\nkey = \"echo:{path:rest}\"\nttl = \"1h\"\norigin = \"shop\"\n\
                 query = \"SELECT json_extract(1, {path}) AS found\"";
    let server = serve(&format!("{}{route}", shop.config())).await;
    let mut client = Client::of(&server).await;
    let hostile = "x\r\n+FORGED\x1b[2J\n";
    for words in [
        [hostile, "a"],
        ["GET", hostile],
        ["SW.CLEAR", hostile],
        ["CLIENT", hostile],
        ["SW.HOTKEYS", hostile],
    ] {
        let reply = client.ask_words(&words).await;
        assert_has(&reply, r"x\r\n+FORGED\u{1b}[2J\n");
    }
    assert_starts(&client.ask_words(&["GET", &format!("echo:{hostile}")]).await, "-UNAVAILABLE ");
    assert_eq!(client.ask("PING").await, "+PONG\r\n");
    server.await_log(r"x\r\n+FORGED").await;
    let log = server.log();
    assert!(!log.contains("\n+FORGED") && !log.contains('\x1b'), "{log}");
    assert!(!fetch(&server, "/metrics").await.contains("FORGED"));
}
