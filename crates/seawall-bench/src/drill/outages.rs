//! The store or the origin goes down.

use std::time::{Duration, Instant};

use tokio::time::{sleep, timeout};

use super::fleet::Stage;
use super::{Findings, findings};
use crate::caches::TTL;
use crate::rig::store::Store;

/// Half of the keys were read before, so a cache with local copies has both kinds to answer.
pub async fn store_lost(stage: Stage, lose: impl FnOnce(&mut Store)) -> Findings {
    let (mut store, origin, mut fleet) = stage.over_http(TTL, "").await;
    origin.set_delay(Duration::from_millis(20));
    for id in 0..50 {
        fleet.each_reads(id).await;
    }
    let loads_before = origin.requests();
    lose(&mut store);
    fleet.set_patience(Duration::from_secs(5));
    let reads = fleet.keep_reading(100, Duration::from_secs(3)).await;
    findings([
        ("Reads of 100 keys in 3 s", reads.count(|_| true)),
        ("Errors, or no answer in 5 s", reads.errors()),
        ("Longest read, ms", reads.longest_millis()),
        ("Loads", (origin.requests() - loads_before) as f64),
        ("Most loads at once", origin.most_running() as f64),
    ])
}

pub async fn failing_origin(stage: Stage) -> Findings {
    const SHORT_TTL: Duration = Duration::from_secs(1);
    const KEYS: u64 = 5_000;
    const CACHED: u64 = 1_000;
    let options = "stale_if_error = '1h'\ndefault = 'default'";
    let (_store, origin, fleet) = stage.over_http(SHORT_TTL, options).await;
    fleet.share(0..CACHED, Duration::ZERO).await;
    sleep(SHORT_TTL).await;

    origin.set_status(Some(500));
    origin.set_delay(Duration::from_millis(20));
    let loads_before = origin.requests();
    let reads = fleet.share(0..KEYS, Duration::ZERO).await;
    let loads = origin.requests() - loads_before;

    origin.set_status(None);
    let returned = Instant::now();
    let normal = async {
        for id in KEYS.. {
            let reads = fleet.share((0..200).map(|caller| 200 * id + caller), Duration::ZERO).await;
            if reads.count(|read| read.value() != Some("old")) == 0.0 {
                break;
            }
            sleep(Duration::from_millis(50)).await;
        }
        returned.elapsed().as_secs_f64()
    };
    let normal = timeout(Duration::from_secs(60), normal).await.unwrap_or(f64::INFINITY);
    findings([
        ("Requests that reach it, for 5,000 keys", loads as f64),
        ("Stale values, for 1,000 expired keys", reads.count(|read| read.value() == Some("old"))),
        ("Defaults", reads.count(|read| read.value() == Some("default"))),
        ("Errors", reads.errors()),
        ("Longest read, ms", reads.longest_millis()),
        ("From its return until 200 cold keys all load, s", normal),
    ])
}
