//! What a fleet does to its database, and one route to another.

use std::time::{Duration, Instant};

use futures_util::future::join_all;
use seawall_testkit::Postgres;
use tokio::time::sleep;
use tokio::{join, select};

use super::fleet::{Caller, Fleet, Read, Reads, Stage};
use super::{Findings, findings};
use crate::report::Samples;
use crate::rig::store::Store;

const ROUTES: [&str; 4] = ["item", "user", "order", "report"];
const TROUBLE: Duration = Duration::from_secs(20);
const CONNECTIONS: &str =
    "select count(*) - 1 from pg_stat_activity where backend_type = 'client backend'";

/// The SQL of a route, whoever runs it.
pub fn query(route: &str) -> &'static str {
    match route {
        "item" => "select body from users, pg_sleep(0.02) where id = {id}",
        "user" => "select body from users where id = {id}",
        "order" => "select body from orders where id = {id}",
        _ => "select body from orders, pg_sleep(1) where id = {id}",
    }
}

async fn start(stage: Stage, callers: &[usize]) -> (Store, Postgres, Fleet) {
    let (store, mut postgres) = join!(Store::start(stage.store), Postgres::start());
    postgres.run("alter system reset max_connections").await;
    postgres.restart().await;
    for table in ["users", "orders"] {
        let rows = "select id, 'text' as body from generate_series(0, 9999) as id";
        postgres
            .run(&format!(
                "create table {table} as {rows}; alter table {table} add primary key (id)"
            ))
            .await;
    }
    let routes =
        ROUTES.map(|name| stage.route(name, &format!("query = {:?}", query(name)))).concat();
    let stores = vec![store.url(); callers.len()];
    let fleet = stage.fleet_with(callers, &stores, &postgres.url(), &routes).await;
    (store, postgres, fleet)
}

pub async fn cold_servers(stage: Stage) -> Findings {
    let (_store, postgres, fleet) = start(stage, &[32; 16]).await;
    let watcher = postgres.client().await;
    let connections = async || watcher.query_one(CONNECTIONS, &[]).await.unwrap().get::<_, i64>(0);
    let mut most = 0;
    let watch = async {
        loop {
            most = most.max(connections().await);
            sleep(Duration::from_millis(20)).await;
        }
    };
    let reads = select! {
        reads = fleet.share(0..8_000, Duration::ZERO) => reads,
        never = watch => never,
    };
    let ended = Instant::now();
    while connections().await > 0 && ended.elapsed() < TROUBLE {
        sleep(Duration::from_millis(100)).await;
    }
    let closed =
        if connections().await > 0 { f64::INFINITY } else { ended.elapsed().as_secs_f64() };
    findings([
        ("Errors, in 8,000 reads", reads.errors()),
        ("Most connections, of PostgreSQL's 100", most as f64),
        ("All are closed after, s", closed),
    ])
}

pub async fn locked_route(stage: Stage) -> Findings {
    let (_store, postgres, fleet) = start(stage, &[0]).await;
    let migration = postgres.client().await;
    migration.batch_execute("begin; alter table orders add column note text").await.unwrap();
    let commit = async {
        sleep(TROUBLE).await;
        migration.batch_execute("commit").await.unwrap();
    };
    join!(beside("order", stage, &fleet, &postgres), commit).0
}

pub async fn slow_route(stage: Stage) -> Findings {
    let (_store, postgres, fleet) = start(stage, &[0]).await;
    beside("report", stage, &fleet, &postgres).await
}

/// How the route `user` fares beside one that is in trouble. Misses arrive at a steady rate, each on
/// a connection of its own, whether or not earlier ones are answered.
async fn beside(troubled: &str, stage: Stage, fleet: &Fleet, postgres: &Postgres) -> Findings {
    let misses = async |route: &str, rate: u64| {
        let miss = async |id: u64| {
            sleep(Duration::from_secs_f64(id as f64 / rate as f64)).await;
            let caller = Caller::connect(fleet.members[0].url()).await;
            caller.with(stage.application(&postgres.url())).read_from(route, id).await
        };
        Reads(join_all((0..rate * TROUBLE.as_secs()).map(miss)).await)
    };
    let (reads, _) = join!(misses("user", 20), misses(troubled, 12));
    findings([
        ("Errors, in 400 misses of the other route", reads.errors()),
        ("Those over 250 ms", reads.count(|read| read.millis() > 250.0)),
        ("Median, ms", reads.0.iter().map(Read::millis).collect::<Samples>().median()),
        ("Longest, ms", reads.longest_millis()),
    ])
}
