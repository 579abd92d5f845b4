//! What a fleet of servers does to its database, and one route to another.

use std::time::Duration;

use futures_util::future::join_all;
use seawall_testkit::{Postgres, Redis, eventually};

use crate::support::*;

const CONNECTIONS: &str =
    "select count(*) - 1 from pg_stat_activity where backend_type = 'client backend'";

/// The routes `user` and `order`, on one origin. Each `user` takes this many `seconds` to load.
async fn shop(seconds: f32) -> (Redis, Postgres, String) {
    let (redis, mut postgres) = tokio::join!(Redis::start(), Postgres::start());
    postgres.run("alter system reset max_connections").await;
    // In a debug build on a busy machine, so many logins by SCRAM would time out.
    let access = postgres.socket_folder().join("data/pg_hba.conf");
    std::fs::write(access, "host all all 127.0.0.1/32 trust").unwrap();
    postgres.restart().await;
    assert_eq!(postgres.run("show max_connections").await, ["100"]);
    let mut config =
        format!("store = '{}'\n[origin.db]\nurl = '{}'\n", redis.url(), postgres.url());
    for (name, seconds) in [("user", seconds), ("order", 0.0)] {
        postgres
            .run(&format!("create table {name}s as select generate_series(0, 2000) as id"))
            .await;
        config += &format!(
            "[route.{name}]\nkey = '{name}:{{id:int}}'\norigin = 'db'\nttl = '1h'\ntimeout = '5m'\n\
             query = 'select id from {name}s, pg_sleep({seconds}) where id = {{id}}'\n"
        );
    }
    (redis, postgres, config)
}

async fn send_reads(client: &mut Client, route: &str, ids: std::ops::Range<usize>) {
    client.write(ids.map(|id| array(&["GET", &format!("{route}:{id}")])).collect::<String>()).await;
}

fn row(id: usize) -> String {
    bulk(&format!(r#"{{"id":{id}}}"#))
}

#[tokio::test]
async fn sixteen_cold_servers_leave_a_default_postgres_room_for_the_application() {
    let (_redis, postgres, config) = shop(0.1).await;
    let servers = join_all((0..16).map(|_| serve(&config))).await;
    let application = postgres.client().await;
    let connections =
        async || application.query_one(CONNECTIONS, &[]).await.unwrap().get::<_, i64>(0);

    // They start in turn, so that each has had eight places before the next ones want theirs.
    let reads = join_all(servers.iter().enumerate().map(async |(number, server)| {
        tokio::time::sleep(Duration::from_millis(60) * number as u32).await;
        let (mut client, ids) = (Client::of(server).await, 100 * number..100 * (number + 1));
        send_reads(&mut client, "user", ids.clone()).await;
        assert!(client.replies(100).await == Vec::from_iter(ids.map(row)), "{}", server.log());
    }));
    let mut counts = Vec::new();
    let watch = async {
        loop {
            counts.push(connections().await);
            tokio::time::sleep(Duration::from_millis(50)).await;
        }
    };
    tokio::select! {
        _ = reads => {}
        _ = watch => {}
    }
    // A connection takes a moment to close after its place has gone, so the peak is left out.
    counts.sort_unstable();
    assert!(counts[counts.len() * 3 / 4] <= 72, "{counts:?}");
    assert!(servers.iter().all(|server| !server.log().contains("too many clients")));
    eventually("the idle connections have closed", async || connections().await == 0).await;
}

#[tokio::test]
async fn a_route_whose_table_is_locked_leaves_places_for_another_on_its_origin() {
    let (_redis, postgres, config) = shop(0.0).await;
    let server = serve(&config).await;
    let migration = postgres.client().await;
    migration.batch_execute("begin; alter table orders add column note text").await.unwrap();

    let (mut orders, mut users) = (Client::of(&server).await, Client::of(&server).await);
    send_reads(&mut orders, "order", 0..50).await;
    eventually("its loads are stuck, and more wait", async || {
        let origin = &stats(&server).await["origins"][0];
        origin["running"].as_u64() >= Some(6) && origin["queued"].as_u64() >= Some(40)
    })
    .await;
    // Nothing ends those loads, so a read that waited for one would get no reply.
    send_reads(&mut users, "user", 0..200).await;
    assert_eq!(users.replies(200).await, Vec::from_iter((0..200).map(row)));

    migration.batch_execute("commit").await.unwrap();
    assert_eq!(orders.replies(50).await, Vec::from_iter((0..50).map(row)));
}
