//! Who follows, and what happens when it stops.

use seawall_testkit::{Balancer, Memcached, Postgres, Redis, eventually};

use super::{Node, PRODUCT, PRODUCTS, config, on_each_log, price, set_up, with_logical_wal};
use crate::support::{Database, assert_has};

on_each_log!(a_handover_clears_nothing_and_a_gap_clears_all);

const SLOTS: &str = "SELECT slot_name FROM pg_replication_slots";

fn on(store: &str, config: &str) -> String {
    format!("store = '{store}'\n{config}")
}

async fn loads(node: &Node) -> u64 {
    node.stats().await["routes"][0]["loads"].as_u64().unwrap()
}

async fn a_handover_clears_nothing_and_a_gap_clears_all(database: Database) {
    database.run(PRODUCTS).await;
    let redis = Redis::start().await;
    let config = on(&redis.url(), &config(&database.url(), "", &[PRODUCT]));
    let mut first = Node::following(&database, &config).await;
    let mut second = Node::start(&config).await;
    assert_eq!(second.status("leader").await, first.status("leader").await);
    assert_eq!([first.status("is_leader").await, second.status("is_leader").await], [true, false]);
    first.get("product:2").await;

    // A transaction that stays open would keep PostgreSQL from making a new slot.
    let open = match &database {
        Database::Postgres(server) => Some(server.client().await),
        _ => None,
    };
    if let Some(client) = &open {
        client.batch_execute("BEGIN; UPDATE products SET price = 0 WHERE id = 3").await.unwrap();
    }
    let writes = async {
        for cents in 1..=20 {
            database.run(&format!("UPDATE products SET price = {cents} WHERE id = 1")).await;
            second.await_value("product:1", &price(cents)).await;
        }
    };
    assert!(tokio::join!(first.stop(), writes).0.success());
    second.await_log("following the database's changes").await;
    let before = loads(&second).await;
    assert_eq!(second.get("product:2").await, price(200));
    assert_eq!((loads(&second).await, second.status("clears").await), (before, 0.into()));
    drop(open);

    let third = Node::start(&config).await;
    second.process().kill();
    database.run("UPDATE products SET price = 7 WHERE id = 2").await;
    third.await_value("product:2", &price(7)).await;
    assert!(third.status("last_gap").await.is_number());
    third.catch_up().await;
    let metrics = [
        r#"seawall_follow_leader{origin="db"} 1"#,
        r#"seawall_follow_gaps_total{origin="db"} 1"#,
        r#"seawall_follow_lag_seconds{origin="db"} "#,
        r#"seawall_alerts_total{kind="follow_gap"} 1"#,
    ];
    assert_has(&third.http("/metrics").await, &metrics);
}

#[tokio::test]
async fn a_reload_keeps_the_entries_of_routes_that_it_leaves_alone() {
    let database = with_logical_wal().await;
    database.run(PRODUCTS).await;
    let memcached = Memcached::start().await;
    let with = |routes: &[&str]| on(&memcached.url(), &config(&database.url(), "", routes));
    let node = Node::following(&database, &with(&[PRODUCT])).await;
    node.get("product:1").await;
    assert!(node.reload(&with(&[PRODUCT, &PRODUCT.replace("product:", "other:")])).await);
    node.catch_up().await;
    assert_eq!((node.get("product:1").await, loads(&node).await), (price(100), 1));
    node.get("other:1").await;
    database.run("UPDATE products SET price = 1").await;
    node.await_value("product:1", &price(1)).await;
    node.await_value("other:1", &price(1)).await;
}

#[tokio::test]
async fn follow_lag_bounds_staleness_while_nobody_can_follow() {
    let mut postgres = Postgres::with_logical_wal().await;
    postgres.run(PRODUCTS).await;
    postgres.run("CREATE PUBLICATION seawall FOR TABLE products").await;
    let route = format!("{PRODUCT}\nstale_while_refresh = 'forever'\nfilter = true");
    let node = Node::start(&config(&postgres.url(), "follow_lag = '1s'", &[&route])).await;
    node.catch_up().await;
    node.get("product:1").await;

    postgres.run("DROP PUBLICATION seawall").await;
    node.await_log("there is no publication").await;
    node.get("product:1").await;
    let unseen =
        "UPDATE products SET price = 1; INSERT INTO products SELECT generate_series(4, 40), 4";
    postgres.run(unseen).await;
    tokio::time::sleep(std::time::Duration::from_millis(1100)).await;
    assert_eq!(node.get("product:1").await, price(1));
    for id in 4..=40 {
        assert_eq!(node.get(&format!("product:{id}")).await, price(4));
    }
    node.await_log("follow_stalled").await;
    assert_eq!(node.status("is_stalled").await, true);

    postgres.stop().await;
    tokio::time::sleep(std::time::Duration::from_millis(1100)).await;
    assert_eq!(node.get("product:1").await, price(1), "it stands in while the origin is down");
    postgres.restart().await;
    postgres.run("CREATE PUBLICATION seawall FOR TABLE products").await;
    node.await_log("following has caught up").await;
}

#[tokio::test]
async fn a_follower_never_holds_wal_or_a_shutdown_and_is_no_synchronous_standby() {
    let mut postgres = Postgres::with_logical_wal().await;
    postgres.run(PRODUCTS).await;
    postgres.run("CREATE PUBLICATION seawall FOR TABLE products").await;
    let mut node = Node::start(&config(&postgres.url(), "", &[PRODUCT])).await;
    let await_slots = async |postgres: &Postgres, count: usize| {
        eventually("the slots are counted", async || postgres.run(SLOTS).await.len() == count).await
    };
    await_slots(&postgres, 1).await;

    // WAL of other tables is acknowledged too, and WAL of an open transaction stalls no proof.
    let open = postgres.client().await;
    postgres.run("CREATE TABLE other AS SELECT generate_series(1, 1000) AS n").await;
    let end = postgres.run("SELECT pg_current_wal_lsn()").await.remove(0);
    let released = format!("{SLOTS} WHERE confirmed_flush_lsn >= '{end}'");
    eventually("the slot moves on", async || !postgres.run(&released).await.is_empty()).await;
    open.batch_execute("BEGIN; UPDATE other SET n = 0").await.unwrap();
    node.catch_up().await;
    drop(open);

    postgres.restart().await;
    node.catch_up().await;
    node.process().freeze();
    await_slots(&postgres, 0).await;
    node.process().thaw();
    await_slots(&postgres, 1).await;

    postgres.run("ALTER SYSTEM SET synchronous_standby_names = '*'").await;
    postgres.run("SELECT pg_reload_conf()").await;
    node.await_log("list the standbys there by name").await;
    await_slots(&postgres, 0).await;
    postgres.run("ALTER SYSTEM RESET synchronous_standby_names").await;
    postgres.run("SELECT pg_reload_conf()").await;
    await_slots(&postgres, 1).await;
    node.process().kill();
    await_slots(&postgres, 0).await;
}

#[tokio::test]
async fn a_failover_is_noticed_though_the_old_primary_lives_on() {
    let database = with_logical_wal().await;
    database.run(PRODUCTS).await;
    let Database::Postgres(old) = &database else { unreachable!() };
    let address = Balancer::to(&[old.port()]).await;
    let url = old.url().replace(&old.port().to_string(), &address.port().to_string());
    let config = config(&url, "follow_lag = '2s'", &[PRODUCT]);
    set_up(&database, &config).await;
    let (new, node) = (old.standby().await, Node::start(&config).await);
    node.catch_up().await;
    new.run("SELECT pg_promote()").await;
    address.switch_to(&[new.port()]);
    node.await_log("another server now has the address").await;
    eventually("it follows the new primary", async || new.run(SLOTS).await.len() == 1).await;
}
