//! Four servers, with readers and writers on PostgreSQL, while servers and stores are killed,
//! frozen and cut off. The simulation's checker then reads what the clients saw.
//!
//! Loads and the age of a value can't be seen from outside, so the checks of those get no input.

mod fleet;
mod route;
mod store;
mod weather;

use std::sync::Arc;
use std::time::Duration;

use seawall_testkit::Postgres;
use tokio::task::JoinSet;
use tokio::time::{Instant, sleep};

use self::fleet::Fleet;
use self::route::{ROUTES, Route};
use self::store::Store;
use self::weather::Weather;
use crate::support::{long_run, ms, variable};

const SERVERS: usize = 4;
/// Long enough for an invalidation that failed in the last storm to bind every server.
const LAST_CALM: Duration = Duration::from_secs(9);

#[tokio::test(flavor = "multi_thread", worker_threads = 1)]
async fn no_fault_breaks_a_promise_on_redis() {
    run(Store::redis().await).await;
}

#[tokio::test(flavor = "multi_thread", worker_threads = 1)]
async fn no_fault_breaks_a_promise_on_cluster() {
    run(Store::cluster().await).await;
}

#[tokio::test(flavor = "multi_thread", worker_threads = 1)]
async fn no_fault_breaks_a_promise_on_memcached() {
    run(Store::memcached().await).await;
}

/// Unoptimized, a hundred SCRAM logins take so long that some time out.
async fn waive_passwords(database: &Postgres) {
    let file = database.run("SHOW hba_file").await.remove(0);
    let rule = "host all all 127.0.0.1/32 trust";
    database.run(&format!("COPY (SELECT '{rule}') TO '{file}'; SELECT pg_reload_conf()")).await;
}

async fn run(mut store: Store) {
    let (seed, length) = (variable("SEAWALL_SEED").unwrap_or(1), long_run());
    let database = Postgres::start().await;
    waive_passwords(&database).await;
    let sql = Arc::new(database.client().await);
    let mut config = format!("origin.db.url = {:?}\n", database.url());
    let mut routes = Vec::new();
    for shape in ROUTES {
        config += &shape.config();
        routes.push(Arc::new(Route::create(shape, &sql).await));
    }
    let mut fleet = Fleet::start(&store, &config).await;

    let mut clients = JoinSet::new();
    for route in &routes {
        route.start_clients(&mut clients, &fleet.doors, &sql);
    }
    let (mut weather, started) = (Weather::new(seed, &routes), Instant::now());
    match length {
        Some(length) => {
            while started.elapsed() < length {
                weather.calm().await;
                weather.random_storm(&mut fleet, &mut store).await;
            }
            sleep(LAST_CALM).await;
        }
        None => {
            sleep(ms(2500)).await;
            weather.each_fault_briefly(&mut fleet, &mut store).await;
            sleep(ms(2500)).await;
        }
    }
    routes.iter().for_each(|route| route.stop());
    clients.join_all().await;
    fleet.assert_healthy().await;

    let faults = &weather.tally;
    let mut report =
        format!("{}, seed {seed}, {:.0?}: {faults:?}\n", store.name, started.elapsed());
    let mut kept = true;
    for route in routes {
        let verdict = route.check();
        kept &= verdict.is_ok();
        report += &format!("  {}\n", verdict.unwrap_or_else(|broken| broken));
    }
    assert!(kept, "{report}{}", fleet.last_words());
    print!("{report}");
}
