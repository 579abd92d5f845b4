//! A route that a change of the schema broke fails alone.

use std::process::Command;

use seawall_testkit::{Process, eventually, free_port};

use crate::support::{
    Database, ITEMS, Served, Sqlite, assert_has, check, config, item, on, refusal, save, serve,
};

on!([sqlite, postgres, mariadb, mysql] { a_route_whose_column_was_dropped_fails_alone_until_it_is_back });

const PRICES: &str = "key = 'price:{id:int}'\ntable = 'prices'\ncolumns = ['price']";
const TABLES: &str = "CREATE TABLE items (id integer PRIMARY KEY, name text); INSERT INTO items VALUES (1, 'item 1');
    CREATE TABLE prices (id integer PRIMARY KEY, price integer); INSERT INTO prices VALUES (1, 5)";

async fn a_route_whose_column_was_dropped_fails_alone_until_it_is_back(database: Database) {
    database.run(TABLES).await;
    let query = "key = 'q:{id:int}'\nquery = 'SELECT price FROM prices WHERE id = {id}'";
    let text = config(&database.url(), &[PRICES, query, ITEMS]);
    let old = Served::start(&text).await;
    assert_eq!(old.routes.broken(), [""; 0]);

    database.run("ALTER TABLE prices DROP COLUMN price").await;
    let servers = [old.reload(&text).await, Served::start(&text).await];
    for served in &servers {
        assert_eq!(served.routes.broken(), ["r0", "r1"]);
        assert_eq!(served.get("item:1").await, item(1));
        assert_has(&served.failure("price:1").await, &["no column `price`"]);
    }
    assert_has(&check(&text).await.unwrap_err(), &["route.r0.columns"]);
    assert_has(&refusal(&config(&database.url(), &[PRICES, query])).await, &["route.r0.columns"]);

    database.run("ALTER TABLE prices ADD COLUMN price integer DEFAULT 6").await;
    for served in &servers {
        eventually("the routes work again", async || {
            served.get_together(&["price:1", "q:1"]).await == [r#"{"price":6}"#; 2]
        })
        .await;
    }
}

#[tokio::test]
async fn a_reload_is_refused_only_if_its_own_change_is_broken() {
    let shop = Sqlite::new(TABLES);
    let old = serve(&shop.url(), &[ITEMS, PRICES]).await;
    let reload = async |routes: &[&str]| {
        Served::build(old.wall.clone(), &config(&shop.url(), routes), Some(&old.routes)).await
    };
    let (misspelled, added) =
        (PRICES.replace("prices", "prcies"), "key = 'n:{id}'\ntable = 'gone'");
    assert_has(&reload(&[ITEMS, &misspelled]).await.err().unwrap(), &["route.r1.table"]);
    assert_has(&reload(&[ITEMS, PRICES, added]).await.err().unwrap(), &["route.r2.table"]);

    shop.run("DROP TABLE prices");
    let edited = reload(&[ITEMS, &format!("{PRICES}\njitter = 0")]).await.unwrap();
    assert_eq!(edited.routes.broken(), ["r1"]);
}

#[tokio::test]
async fn a_reload_reads_a_key_s_new_type() {
    let shop = Sqlite::new("CREATE TABLE t (k text); INSERT INTO t VALUES ('Ab')");
    let text = config(&shop.url(), &["key = 'k:{k}'\ntable = 't'"]);
    let old = Served::start(&text).await;
    shop.run("DROP TABLE t; CREATE TABLE t (k integer); INSERT INTO t VALUES (7)");
    assert_eq!(old.reload(&text).await.get("k:7").await, r#"{"k":7}"#);
}

#[tokio::test]
async fn an_origin_that_lets_nobody_in_breaks_only_its_own_routes() {
    let shop = Sqlite::new(TABLES);
    let other = format!(
        "[origin.gone]\nurl = '{}.gone'\n[route.lost]\norigin = 'gone'\nttl = '1h'\n{PRICES}",
        shop.url()
    );
    let served = Served::start(&(config(&shop.url(), &[ITEMS]) + &other)).await;
    assert_eq!(served.routes.broken(), ["lost"]);
    assert_eq!(served.get("item:1").await, item(1));
}

#[tokio::test]
async fn the_server_names_a_broken_route_at_a_reload_and_at_start_up() {
    let shop = Sqlite::new(TABLES);
    let start = async || {
        let (port, http) = (free_port(), free_port());
        let ports = format!("listen = '127.0.0.1:{port}'\nhttp = '127.0.0.1:{http}'\n");
        let file = save(shop.folder(), "shop.toml", ports + &config(&shop.url(), &[ITEMS, PRICES]));
        let mut server =
            Process::spawn(Command::new(env!("CARGO_BIN_EXE_seawall")).arg("serve").arg(file));
        server.await_port(port).await;
        let client = redis::Client::open(format!("redis://127.0.0.1:{port}")).unwrap();
        let mut client = client.get_multiplexed_async_connection().await.unwrap();
        let value: String = redis::cmd("GET").arg("item:1").query_async(&mut client).await.unwrap();
        assert_eq!(value, item(1));
        server
    };
    let running = start().await;
    shop.run("ALTER TABLE prices DROP COLUMN price");
    running.signal("HUP");
    eventually("the reload ends", async || running.output().contains("reloaded")).await;
    for server in [running, start().await] {
        assert_has(&server.output(), &["ERROR", "the route is broken", "route.r1.columns"]);
    }
}
