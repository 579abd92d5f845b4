//! A change reaches the log before readers see it. Here a missing standby holds it there.

use seawall_testkit::{Flavor, eventually};

use super::{Node, PRODUCT, PRODUCTS, config, on_each_log, price, set_up};
use crate::support::Database;

on_each_log!(a_change_is_invalidated_only_once_it_is_visible);

/// Has commits wait for a standby that never comes.
async fn hold_commits(database: &Database) {
    match database {
        Database::Postgres(server) => {
            server.run("ALTER SYSTEM SET synchronous_standby_names = 'missing'").await;
            server.run("SELECT pg_reload_conf()").await;
            // The checkpointer is the process that turns the waiting on.
            server.run("CHECKPOINT").await;
        }
        Database::MySql(server) if server.flavor() == Flavor::MariaDb => {
            let sql = "SET GLOBAL rpl_semi_sync_master_wait_point = AFTER_SYNC,
                rpl_semi_sync_master_timeout = 600000; SET GLOBAL rpl_semi_sync_master_enabled = ON";
            server.run(sql).await;
        }
        _ => {
            let sql = "SET GLOBAL rpl_semi_sync_source_timeout = 600000;
                SET GLOBAL rpl_semi_sync_source_enabled = ON";
            database.run(sql).await;
        }
    }
}

async fn release_commits(database: &Database) {
    match database {
        Database::Postgres(server) => {
            server.run("ALTER SYSTEM RESET synchronous_standby_names").await;
            server.run("SELECT pg_reload_conf()").await;
        }
        Database::MySql(server) if server.flavor() == Flavor::MariaDb => {
            database.run("SET GLOBAL rpl_semi_sync_master_enabled = OFF").await;
        }
        _ => database.run("SET GLOBAL rpl_semi_sync_source_enabled = OFF").await,
    }
}

async fn await_held_commit(database: &Database) {
    eventually("the commit waits", async || match database {
        Database::Postgres(server) => {
            let sql = "SELECT 1 FROM pg_stat_activity WHERE wait_event = 'SyncRep'";
            !server.run(sql).await.is_empty()
        }
        Database::MySql(server) => {
            let sql =
                "SELECT 1 FROM information_schema.processlist WHERE state LIKE '%semi-sync ACK%'";
            !server.run(sql).await.is_empty()
        }
        _ => unreachable!(),
    })
    .await;
}

async fn a_change_is_invalidated_only_once_it_is_visible(database: Database) {
    database.run(PRODUCTS).await;
    if matches!(&database, Database::MySql(server) if server.flavor() == Flavor::MySql) {
        database.run("INSTALL PLUGIN rpl_semi_sync_source SONAME 'semisync_source.so'").await;
    }
    let config = config(&database.url(), "", &[PRODUCT]);
    set_up(&database, &config).await;
    let mut node = None;
    // The first commit is held from before the follower starts, and the second while it runs.
    for (old, new) in [(100, 1), (1, 2)] {
        hold_commits(&database).await;
        let update = format!("UPDATE products SET price = {new} WHERE id = 1");
        let reading = async {
            await_held_commit(&database).await;
            if node.is_none() {
                node = Some(Node::start(&config).await);
            }
            // A follower that didn't wait would have invalidated the key by the last of these.
            for _ in 0..20 {
                assert_eq!(node.as_ref().unwrap().get("product:1").await, price(old));
                tokio::time::sleep(std::time::Duration::from_millis(50)).await;
            }
            release_commits(&database).await;
        };
        tokio::join!(database.run(&update), reading);
        let node = node.as_ref().unwrap();
        node.await_value("product:1", &price(new)).await;
        node.catch_up().await;
    }
}
