//! A rolling upgrade: a server of this release and one of an earlier release share a store.

use std::path::Path;
use std::time::{Duration, Instant};

use seawall_testkit::Server;
use tokio::time::sleep;

use super::Findings;
use super::fleet::{Caller, Stage, old_origin};
use crate::rig::server::{self, FROM_HTTP};
use crate::rig::store::Store;

const KEYS: u64 = 100;
/// A little over the default `max_lag`.
const LAG: Duration = Duration::from_millis(2200);

pub async fn run(stage: Stage, old: Option<&Path>) -> Findings {
    let Some(old) = old else { return vec![("It needs --old".to_owned(), f64::NAN)] };
    let (store, origin) = (Store::start(stage.store).await, old_origin().await);
    let config = server::head(Some(&store.url()), "", origin.url())
        + &stage.route("item", FROM_HTTP)
        + "tags = ['items']";
    let connect = async |server: &Server| {
        Caller::connect(server.url()).await.with(stage.application(origin.url()))
    };
    // The old server runs alone at first, as it does before an upgrade.
    let old_server = Server::start(old, &config).await;
    let old = connect(&old_server).await;
    wrong_reads(&old, "old").await;
    let new_server = server::start(&config).await;
    let new = connect(&new_server).await;
    wrong_reads(&new, "old").await;
    let mut found = vec![(
        "Loads by the new, of 100 keys that the old had stored".to_owned(),
        origin.requests() as f64 - KEYS as f64,
    )];

    for (name, sender, other) in [("old", &old, &new), ("new", &new, &old)] {
        let (mut wrong, mut needless) = (0.0, 0.0);
        for (command, argument) in [("DEL", ""), ("SW.DELTAG", "items"), ("SW.CLEAR", "item")] {
            let value = format!("{:?}", Instant::now());
            origin.set_fallback(value.as_str());
            if command == "DEL" {
                for id in 0..KEYS {
                    sender.invalidate(id).await.unwrap();
                }
            } else {
                sender.send(command, argument).await;
            }
            sleep(LAG).await;
            let before = origin.requests();
            wrong += wrong_reads(other, &value).await + wrong_reads(sender, &value).await;
            needless += (origin.requests() - before) as f64 - KEYS as f64;
        }
        found.push((format!("The {name} invalidates: outdated reads, of 600"), wrong));
        found.push((format!("The {name} invalidates: keys that both load, of 300"), needless));
    }
    found
}

async fn wrong_reads(caller: &Caller, expected: &str) -> f64 {
    let mut wrong = 0.0;
    for id in 0..KEYS {
        wrong += f64::from(caller.read(id).await.value() != Some(expected));
    }
    wrong
}
