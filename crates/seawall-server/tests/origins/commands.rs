//! `check` and `warm`, through the binary.

use std::fs;

use seawall_testkit::{HttpOrigin, Postgres, Redis, free_port};

use crate::support::{ITEMS, Sqlite, assert_has, config, run, save, seawall};

fn shop() -> Sqlite {
    Sqlite::new(
        "CREATE TABLE items (id integer PRIMARY KEY, name text); INSERT INTO items VALUES (1, 'item 1'), (2, 'item 2');
         CREATE TABLE users (name text PRIMARY KEY); INSERT INTO users VALUES ('José')",
    )
}

#[tokio::test]
async fn check_prints_the_store_s_row_and_each_route() {
    let (shop, redis) = (shop(), Redis::start().await);
    let file = save(
        shop.folder(),
        "shop.toml",
        format!("store = '{}'\n{}", redis.url(), config("sqlite://shop.db", &[ITEMS])),
    );
    let report = run(seawall("check").arg(&file)).await.unwrap();
    assert_has(
        &report,
        &[
            "woken: by push",
            "within 2s",
            "at most 2s",
            "ok  origin db",
            "item:{id:int} from table items",
        ],
    );
}

#[tokio::test]
async fn check_fails_on_whatever_cannot_be_reached() {
    let (folder, port) = (tempfile::tempdir().unwrap(), free_port());
    let unreachable = [
        (
            format!(
                "store = 'redis://:hunter2@127.0.0.1:{port}'\n[route.own]\nkey = 'own'\nttl = '1h'"
            ),
            "shop.toml:1: store",
        ),
        (
            config(&format!("postgres://app:hunter2@127.0.0.1:{port}/shop"), &[ITEMS]),
            "shop.toml:2: origin.db.url",
        ),
        (
            config(&format!("mysql://app:hunter2@127.0.0.1:{port}/shop"), &[ITEMS]),
            "shop.toml:2: origin.db.url",
        ),
        (
            config(&format!("http://app:hunter2@127.0.0.1:{port}"), &["key = 'home'\npath = '/'"]),
            "shop.toml:2: origin.db.url",
        ),
    ];
    for (text, place) in unreachable {
        let message =
            run(seawall("check").arg(save(folder.path(), "shop.toml", text))).await.unwrap_err();
        assert_has(&message, &[place, "that it is running"]);
        assert!(!message.contains("hunter2"), "{message}");
        assert!(!message.contains("Input/output error"), "{message}");
    }
}

#[tokio::test]
async fn check_and_warm_scan_no_table_for_a_filter() {
    let (folder, redis) = (tempfile::tempdir().unwrap(), Redis::start().await);
    let mut postgres = Postgres::start().await;
    postgres.run("CREATE TABLE items (id integer PRIMARY KEY); INSERT INTO items VALUES (1)").await;
    // A scan leaves an error in the log. The later routes give the first one's time to begin.
    let routes = Vec::from_iter((0..20).map(|number| {
        format!("key = 'r{number}:{{id:int}}'\ntable = 'items'\nfilter_query = 'SELECT 1 / (id - 1) AS id FROM items'")
    }));
    let routes = config(&postgres.url(), &Vec::from_iter(routes.iter().map(String::as_str)));
    let file = save(folder.path(), "shop.toml", format!("store = '{}'\n{routes}", redis.url()));

    run(seawall("check").arg(&file)).await.unwrap();
    let warmed = run(seawall("warm").arg(&file).arg(save(folder.path(), "keys", "r0:1"))).await;
    assert_has(&warmed.unwrap(), &["1 found"]);
    assert!(!postgres.process().output().contains("division by zero"));
    assert_eq!(redis.query::<Vec<String>>(&["KEYS", "*filter*"]).await, [""; 0]);

    let strict = save(folder.path(), "shop.toml", routes + "consistency = 'strict'");
    assert_has(&run(seawall("check").arg(strict)).await.unwrap_err(), &["r19.filter", "strict"]);
}

#[tokio::test]
async fn check_stores_and_deletes_a_key_of_the_namespace() {
    let (folder, redis) = (tempfile::tempdir().unwrap(), Redis::start().await);
    let check = async |rights: &[&str]| {
        let user = ["ACL", "SETUSER", "app", "reset", "on", ">sesame", "+@all"];
        redis.run(&[&user, rights].concat()).await;
        let store = redis.url().replace("://", "://app:sesame@");
        let text =
            format!("store = '{store}'\nnamespace = 'shop'\n[route.own]\nkey = 'own'\nttl = '1h'");
        run(seawall("check").arg(save(folder.path(), "shop.toml", text))).await
    };
    for rights in [&["~sw:*"][..], &["~shop:*", "-del"], &["~shop:*", "-@scripting"]] {
        let message = check(rights).await.unwrap_err();
        assert_has(&message, &["shop.toml:1: store", "namespace", "permission"]);
        assert!(!message.contains("ok  store") && !message.contains("sesame"), "{message}");
    }
    assert_has(&check(&["~shop:*"]).await.unwrap(), &["ok  store"]);
    for key in redis.query::<Vec<String>>(&["KEYS", "*"]).await {
        assert!(key.starts_with("shop::") || key.starts_with("shop:seawall-check:"), "{key}");
        assert!(redis.query::<i64>(&["PTTL", &key]).await > 0, "{key} stays for ever");
    }
    redis.run(&["CONFIG", "SET", "maxmemory", "1"]).await;
    assert_has(&check(&["~shop:*"]).await.unwrap_err(), &["shop.toml:1: store", "OOM"]);
}

#[tokio::test]
async fn check_fails_if_a_redlock_server_is_down_or_no_lock_can_be_had() {
    let (folder, store) = (tempfile::tempdir().unwrap(), Redis::start().await);
    let mut locks = [Redis::start().await, Redis::start().await, Redis::start().await];
    let (store, urls) = (store.url(), locks.each_ref().map(Redis::url));
    let text =
        format!("store = '{store}'\nredlock = {urls:?}\n[route.own]\nkey = 'own'\nttl = '1h'");
    let file = save(folder.path(), "shop.toml", text);
    let check = async || run(seawall("check").arg(&file)).await;
    check().await.unwrap();
    for server in &locks[..2] {
        server.run(&["CONFIG", "SET", "maxmemory", "1"]).await;
    }
    assert_has(&check().await.unwrap_err(), &["shop.toml:2: redlock", "no lock"]);
    locks[0].kill();
    assert_has(&check().await.unwrap_err(), &["shop.toml:2: redlock", "2 of its 3 servers"]);
}

#[tokio::test]
async fn warm_reads_keys_however_they_were_saved_or_says_why_not() {
    let (shop, redis) = (shop(), Redis::start().await);
    let routes = [ITEMS, "key = 'user:{name}'\ntable = 'users'", "key = 'own:{id}'"];
    let file = save(
        shop.folder(),
        "shop.toml",
        format!("store = '{}'\n{}", redis.url(), config("sqlite://shop.db", &routes)),
    );
    let warm = async |keys: &[u8]| {
        run(seawall("warm").arg(&file).arg(save(shop.folder(), "my keys.txt", keys))).await
    };

    let clean = "item:1\nitem:02\nitem:3\nuser:José\n";
    let summary = "3 found, 1 absent, 0 failed, 0 skipped\n";
    for keys in [
        clean,
        &clean.replace('\n', "\r\n"),
        &format!("\u{feff}{}", clean.replace('\n', " \n\n").trim_end()),
    ] {
        assert_eq!(warm(keys.as_bytes()).await.unwrap(), summary);
        // From now on, only the store has the rows.
        shop.run("DELETE FROM items; DELETE FROM users");
    }
    let piped = fs::File::open(save(shop.folder(), "piped", clean)).unwrap();
    assert_eq!(run(seawall("warm").arg(&file).stdin(piped)).await.unwrap(), summary);

    let mistakes: [(&[u8], &[&str]); 6] = [
        (b"key\nitem:1\n", &["1 found", "1 skipped", "my keys.txt:1: `key` matches no route"]),
        (b"item:1\nitem:2,5\n", &["my keys.txt:2: `item:2,5` doesn't fit the types"]),
        (b"own:1", &["my keys.txt:1", "which the application loads"]),
        (b"item:1\nuser:Jos\xe9\n", &["my keys.txt:2", "not UTF-8"]),
        (b"user:a\ruser:b\r", &["my keys.txt:1", "CR alone"]),
        (&[b'x'; 100_000], &["my keys.txt:1", "at most 4096 bytes"]),
    ];
    for (keys, expected) in mistakes {
        assert_has(&warm(keys).await.unwrap_err(), expected);
    }
}

#[tokio::test]
async fn warm_fails_when_nothing_would_be_kept_and_ignores_a_proxy_in_the_environment() {
    let (folder, redis) = (tempfile::tempdir().unwrap(), Redis::start().await);
    let (origin, proxy) = (HttpOrigin::start().await, HttpOrigin::start().await);
    let keys = save(folder.path(), "keys", "p:1");
    let warm = async |store: &str| {
        let file = save(
            folder.path(),
            "shop.toml",
            format!("{store}\n{}", config(origin.url(), &["key = 'p:{id}'\npath = '/{id}'"])),
        );
        run(seawall("warm")
            .arg(file)
            .arg(&keys)
            .env("http_proxy", proxy.url())
            .env_remove("no_proxy")
            .env_remove("NO_PROXY"))
        .await
    };
    assert_has(&warm("").await.unwrap_err(), &["no server would see the keys"]);
    assert_has(
        &warm(&format!("store = 'redis://127.0.0.1:{}'", free_port())).await.unwrap_err(),
        &["can't be reached"],
    );
    origin.set_status(Some(500));
    assert_has(
        &warm(&format!("store = '{}'", redis.url())).await.unwrap_err(),
        &["1 failed", "500"],
    );
    redis.run(&["FLUSHALL"]).await;
    redis.run(&["CONFIG", "SET", "maxmemory", "1"]).await;
    assert_has(
        &warm(&format!("store = '{}'", redis.url())).await.unwrap_err(),
        &["0 found", "1 failed", "OOM"],
    );
    assert_eq!((origin.requests(), proxy.requests()), (1, 0));
}

#[tokio::test]
async fn check_waits_for_a_store_that_is_slow_to_connect() {
    let (redis, folder) = (Redis::start().await, tempfile::tempdir().unwrap());
    let link = seawall_testkit::Link::to(redis.port()).await;
    let route = "[route.p]\nkey = 'p:{id}'\nttl = '1m'";
    let text = format!("store = 'redis://127.0.0.1:{}'\n{route}", link.port());
    link.silence();
    let mut check = seawall("check");
    let (checked, ()) =
        tokio::join!(run(check.arg(save(folder.path(), "shop.toml", text))), async {
            tokio::time::sleep(std::time::Duration::from_secs(2)).await;
            link.heal();
        });
    assert_has(&checked.unwrap(), &["ok  store Redis"]);
}
