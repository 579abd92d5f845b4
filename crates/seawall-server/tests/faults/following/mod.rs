//! Four servers follow a database whose writers send no `DEL`.
//!
//! `outages` checks promise 10 under faults. `speed` measures, and runs only when asked for.

mod database;
mod outages;
mod speed;

use std::time::Duration;

use seawall_testkit::{Server, eventually};

use crate::support::{binary, stats};

const SERVERS: usize = 4;
const FILTER: &str = "filter = true";

/// `items` has an `id` and a `version`, which only grows. A row that isn't there has version 0.
fn config(store: &str, database: &str, follow_lag: Duration, max_lag: Duration) -> String {
    format!(
        "store = '{store}'\nmax_lag = '{}ms'
         [origin.db]\nurl = '{database}'\nfollow = true\nfollow_lag = '{}ms'\nbreaker_cooldown = '1s'
         [route.item]\nkey = 'item:{{id:int}}'\norigin = 'db'\ntable = 'items'\ncolumns = ['version']
         ttl = '1h'\nabsent_ttl = '1h'\nstale_while_refresh = '1h'\ntimeout = '2s'\n",
        max_lag.as_millis(),
        follow_lag.as_millis()
    )
}

fn version_in(value: Option<String>) -> u64 {
    value.map_or(0, |json| json.trim_matches(|it: char| !it.is_ascii_digit()).parse().unwrap())
}

async fn start_servers(config: &str) -> Vec<Server> {
    let mut servers = Vec::new();
    for _ in 0..SERVERS {
        servers.push(Server::start(binary(), config).await);
    }
    leader(&servers).await;
    servers
}

async fn status(server: &Server) -> serde_json::Value {
    stats(server).await["following"][0].take()
}

/// Waits until some server follows, and gives its position.
async fn leader(servers: &[Server]) -> usize {
    let mut found = None;
    eventually("a server follows", async || {
        for (position, server) in servers.iter().enumerate() {
            let status = status(server).await;
            if status["is_leader"] == true && status["is_stalled"] == false {
                found = Some(position);
            }
        }
        found.is_some()
    })
    .await;
    found.unwrap()
}
