//! Seawall never blocks, kills or locks out the application's own use of its database.

use std::fs::{self, Permissions};
use std::os::unix::fs::PermissionsExt;
use std::path::Path;
use std::process::Command;

use futures_util::future::join_all;
use seawall_testkit::{
    Balancer, Certificates, Flavor, Link, MySql, Server, eventually, unprivileged,
};
use tempfile::TempDir;

use crate::support::{
    Database, ITEMS, Served, Sqlite, assert_has, config, item, on, on_both_flavors, refusal, serve,
};

on!([postgres, mariadb, mysql] {
    a_table_can_be_altered_while_its_warm_up_loads,
    connections_open_as_loads_need_them_and_soon_close,
});

on_both_flavors! {
    a_time_out_kills_its_own_query_and_no_stranger_s,
    no_handshake_is_broken_off,
}

async fn a_table_can_be_altered_while_its_warm_up_loads(database: Database) {
    database.add_items().await;
    let sleep = if matches!(database, Database::MySql(_)) { "sleep" } else { "pg_sleep" };
    // The list is far longer than the sockets' buffers. The loads never end, and read no table.
    let route = format!(
        "key = 'n:{{id:rest}}'\ntimeout = '1h'\n\
         query = 'SELECT {sleep}(3600 + length({{id}})) AS n'\n\
         warm_query = \"SELECT concat(a.id, repeat('-', 500), b.id) AS id FROM items a, items b WHERE b.id <= 30\""
    );
    let served = serve(&database.url(), &[&route]).await;
    let (_, origin) = served.routes.origins().next().unwrap();
    let alter = async {
        eventually("a key is loading", async || origin.stats().running > 0).await;
        let limit = match database {
            Database::MySql(_) => "SET lock_wait_timeout = 10",
            _ => "SET lock_timeout = '10s'",
        };
        database.run(&format!("{limit}; ALTER TABLE items ADD COLUMN price integer")).await;
    };
    tokio::select! {
        () = served.routes.warm_up() => panic!("the warm-up ended"),
        () = alter => {}
    }
}

async fn connections_open_as_loads_need_them_and_soon_close(database: Database) {
    let (query, count, unclean) = match database {
        Database::MySql(_) => (
            "SELECT sleep(0.2) + {n} AS n",
            "SELECT count(*) FROM information_schema.processlist WHERE user = 'reader'",
            "SHOW GLOBAL STATUS WHERE variable_name = 'Aborted_clients' AND value > 0",
        ),
        _ => (
            "SELECT {n}::int AS n FROM pg_sleep(0.2)",
            "SELECT count(*) FROM pg_stat_activity WHERE usename = 'reader'",
            "SELECT datname FROM pg_stat_database WHERE sessions_abandoned > 0 AND datname = 'own'",
        ),
    };
    let ask = async |sql| match &database {
        Database::MySql(server) => server.run(sql).await,
        Database::Postgres(postgres) => postgres.run(sql).await,
        _ => unreachable!(),
    };
    let url = match database {
        Database::MySql(_) => {
            ask("CREATE USER reader IDENTIFIED BY 'sesame'; GRANT SELECT ON shop.* TO reader")
                .await;
            database.url().replace("app:", "reader:")
        }
        _ => {
            ask("CREATE USER reader PASSWORD 'sesame'").await;
            ask("CREATE DATABASE own").await;
            database.url().replace("/postgres:", "/reader:").replace("/postgres", "/own")
        }
    };
    let were_unclean = ask(unclean).await;
    let served = serve(&url, &[&format!("key = 'n:{{n:int}}'\nquery = '{query}'")]).await;
    served.get("n:0").await;
    assert!(ask(count).await[0].parse::<usize>().unwrap() <= 1);

    assert_eq!(served.get_together(&["n:1", "n:2", "n:3", "n:4"]).await[3], r#"{"n":4}"#);
    eventually("no connection is left", async || ask(count).await == ["0"]).await;
    assert_eq!(ask(unclean).await, were_unclean);
    assert_eq!(served.get("n:5").await, r#"{"n":5}"#);
}

async fn a_time_out_kills_its_own_query_and_no_stranger_s(flavor: Flavor) {
    let (own, other) = tokio::join!(MySql::start(flavor), MySql::start(flavor));
    let balancer = Balancer::to(&[own.port()]).await;
    let running = async |server: &MySql, word: &str| {
        let others = "information_schema.processlist WHERE id <> connection_id()";
        server.run(&format!("SELECT id FROM {others} AND info LIKE '%{word}%'")).await
    };
    let next_id = async |server: &MySql| {
        server.run("SELECT connection_id() + 1").await[0].parse::<u32>().unwrap()
    };
    // Seawall's connection must have a number that the other server hasn't yet given out.
    let floor = next_id(&other).await + 5;
    while next_id(&own).await < floor {}

    let route = "key = 'slow:{n:int}'\nquery = 'SELECT benchmark({n}, md5(rand())) AS slow'\ntimeout = '4s'";
    let url = own.url().replace(&own.port().to_string(), &balancer.port().to_string());
    let served = serve(&url, &[route]).await;
    let application = async {
        let mut ids = Vec::new();
        eventually("the query runs", async || {
            ids = running(&own, "benchmark").await;
            !ids.is_empty()
        })
        .await;
        balancer.switch_to(&[other.port(), own.port()]);
        while next_id(&other).await.to_string() != ids[0] {}
        // It panics if it is killed.
        other.run("SELECT sleep(3600)").await;
    };
    let time_out = async {
        served.failure("slow:99999999999").await;
        eventually("the query has stopped", async || running(&own, "benchmark").await.is_empty())
            .await;
        assert_eq!(running(&other, "sleep").await.len(), 1);
    };
    tokio::select! {
        () = application => panic!("the application's query ended"),
        () = time_out => {}
    }
}

/// The server counts these towards blocking a host: connections that ended without a login, apart
/// from those that it refused.
async fn broken_handshakes(server: &MySql) -> i64 {
    let sql = match server.flavor() {
        Flavor::MariaDb => {
            "SELECT sum(if(variable_name = 'Aborted_connects', 1, -1) * variable_value)
             FROM information_schema.global_status
             WHERE variable_name IN ('Aborted_connects', 'Access_denied_errors')"
        }
        Flavor::MySql => {
            "SELECT variable_value - (SELECT sum(sum_error_raised)
                 FROM performance_schema.events_errors_summary_global_by_error
                 WHERE error_name LIKE 'ER_ACCESS_DENIED%' OR error_name = 'ER_PLUGIN_IS_NOT_LOADED')
             FROM performance_schema.global_status WHERE variable_name = 'Aborted_connects'"
        }
    };
    let pending = "SELECT 1 FROM information_schema.processlist WHERE user LIKE 'unauth%'";
    eventually("no handshake is under way", async || server.run(pending).await.is_empty()).await;
    server.run(sql).await[0].parse().unwrap()
}

async fn no_handshake_is_broken_off(flavor: Flavor) {
    let (certificates, stranger) = (Certificates::generate(), Certificates::generate());
    let (plain, secure) =
        tokio::join!(MySql::start(flavor), MySql::with_tls(flavor, &certificates));
    let before = [broken_handshakes(&plain).await, broken_handshakes(&secure).await];
    for (url, cause) in [
        (plain.url().replace("sesame", "changed"), "Access denied"),
        (secure.url().replace("sesame", "changed"), "Access denied"),
        (format!("{}?ssl-mode=REQUIRED", plain.url()), "does not support TLS"),
        (format!("{}?ssl-ca={}", secure.url(), stranger.ca.display()), "invalid peer certificate"),
    ] {
        let text = config(&url, &[]);
        for message in join_all([(); 5].map(|()| refusal(&text))).await {
            assert_has(&message, &[cause]);
        }
    }

    // Loads that give up while they connect.
    let link = Link::to(plain.port()).await;
    let url = plain.url().replace(&plain.port().to_string(), &link.port().to_string());
    let served = serve(&url, &["key = 'n:{n}'\nquery = 'SELECT {n}'\ntimeout = '200ms'"]).await;
    link.silence();
    assert_eq!(served.get_together(&["n:1", "n:2", "n:3"]).await, ["failed"; 3]);
    link.heal();
    eventually("a load works", async || served.try_get("n:4").await.is_ok()).await;

    assert_eq!([broken_handshakes(&plain).await, broken_handshakes(&secure).await], before);
}

/// Runs `sql` in a process of its own, since SQLite's locks belong to a process.
fn as_application(path: &Path, sql: &str) {
    let program = "import sqlite3, sys\n\
        database = sqlite3.connect(sys.argv[1])\ndatabase.executescript(sys.argv[2])\ndatabase.close()";
    let status = Command::new("python3").args(["-c", program]).arg(path).arg(sql).status();
    assert!(status.unwrap().success(), "{sql}");
}

const ITEMS_IN_WAL_MODE: &str = "PRAGMA journal_mode = WAL;
    CREATE TABLE items (id integer PRIMARY KEY, name text); INSERT INTO items VALUES (1, 'item 1')";

#[tokio::test]
async fn sqlite_s_wal_files_are_left_for_the_application_to_create() {
    let sqlite = Sqlite::new(ITEMS_IN_WAL_MODE);
    let served = serve(&sqlite.url(), &[ITEMS]).await;
    let second = Served::start(&config(&sqlite.url(), &[ITEMS])).await;
    assert_eq!([served.get("item:1").await, second.get("item:1").await], [item(1), item(1)]);
    assert_eq!(fs::read_dir(sqlite.folder()).unwrap().count(), 1);

    for id in 2..5 {
        as_application(&sqlite.path, &format!("INSERT INTO items VALUES ({id}, 'item {id}')"));
        assert_eq!(served.get(&format!("item:{id}")).await, item(id));
    }
}

#[tokio::test]
async fn sqlite_in_wal_mode_is_read_by_another_user_from_a_read_only_folder() {
    let (sqlite, home) = (Sqlite::new(ITEMS_IN_WAL_MODE), TempDir::new().unwrap());
    let allow = |mode| fs::set_permissions(sqlite.folder(), Permissions::from_mode(mode)).unwrap();
    // That user may not be let into the checkout.
    let binary = home.path().join("seawall");
    assert!(
        Command::new("cp")
            .arg(env!("CARGO_BIN_EXE_seawall"))
            .arg(&binary)
            .status()
            .unwrap()
            .success()
    );
    let mut command = Command::new(binary);
    unprivileged(&mut command, home.path());

    allow(0o555);
    let server = Server::with_command(command, &config(&sqlite.url(), &[ITEMS])).await;
    let mut client = redis::Client::open(server.url()).unwrap();
    let mut get = |key: &str| redis::cmd("GET").arg(key).query::<String>(&mut client).unwrap();
    assert_eq!(get("item:1"), item(1));
    allow(0o755);
    as_application(&sqlite.path, "INSERT INTO items VALUES (2, 'item 2')");
    assert_eq!(get("item:2"), item(2));
}

#[tokio::test]
async fn sqlite_s_writer_gets_its_turn_among_loads_that_always_overlap() {
    let sqlite = Sqlite::new("CREATE TABLE t (a); INSERT INTO t VALUES (1)");
    // Their lengths differ, so that they don't end together.
    let route = "key = 'n:{id:int}'\nquery = 'WITH RECURSIVE n(i) AS \
        (SELECT a FROM t UNION ALL SELECT i + 1 FROM n WHERE i < 5000 + {id} % 7 * 10000) SELECT max(i) FROM n'";
    let served = &serve(&sqlite.url(), &[route]).await;
    let loads = join_all((0..8).map(|caller| async move {
        for id in (caller..u64::MAX).step_by(8) {
            served.get(&format!("n:{id}")).await;
        }
    }));
    let writes = async {
        eventually("loads run", async || served.route(0).cache.stats().loads > 16).await;
        let path = sqlite.path.clone();
        let write = move || as_application(&path, "UPDATE t SET a = 2");
        tokio::task::spawn_blocking(write).await.unwrap();
    };
    tokio::select! {
        _ = loads => panic!("the loads ended"),
        () = writes => {}
    }
}
