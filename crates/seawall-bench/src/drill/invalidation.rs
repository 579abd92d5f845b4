//! How long an old value outlives its invalidation.

use std::time::{Duration, Instant};

use futures_util::future::join_all;
use seawall_testkit::{Link, eventually};
use tokio::join;
use tokio::time::sleep;

use super::fleet::{Fleet, PROCESSES, Read, Reads, Stage, http_route, old_origin};
use super::{Findings, findings};
use crate::caches::TTL;
use crate::report::Samples;
use crate::rig::store::Store;

const MAX_LAG: Duration = Duration::from_secs(2);

pub async fn write_race(stage: Stage) -> Findings {
    let (_store, origin, fleet) = stage.over_http(TTL, "").await;
    origin.set_delay(Duration::from_millis(500));
    let write = async {
        eventually("the load has begun", async || origin.requests() > 0).await;
        origin.set("/0", "new");
        origin.set_delay(Duration::ZERO);
        fleet.callers[1][0].invalidate(0).await.expect("the store is up");
    };
    join!(fleet.callers[0][0].read(0), write);
    let reads = fleet.keep_reading(1, 2 * MAX_LAG).await;
    findings([
        ("Reads in the 4 s after that load", reads.count(|_| true)),
        ("Those that gave the old value", reads.count(|read| read.value() == Some("old"))),
        ("Errors", reads.errors()),
    ])
}

/// Milliseconds from `since` until no process gives the old value.
async fn fleet_lag(fleet: &Fleet, id: u64, since: Instant) -> f64 {
    let lags = join_all(fleet.callers.iter().map(|callers| callers[0].lag(id, since))).await;
    lags.into_iter().fold(0.0, f64::max)
}

pub async fn lag(stage: Stage) -> Findings {
    let (_store, origin, fleet) = stage.over_http(TTL, "").await;
    let mut lags = Samples::default();
    for id in 0..11 {
        fleet.each_reads(id).await;
        origin.set(&format!("/{id}"), "new");
        let invalidated = fleet.callers[0][0].invalidate(id).await.expect("the store is up");
        lags.0.push(fleet_lag(&fleet, id, invalidated).await);
    }
    findings([
        ("Until no process gives the old value, median ms", lags.median()),
        ("Until no process gives the old value, worst ms", lags.quantile(1.0)),
    ])
}

pub async fn silent_link(stage: Stage) -> Findings {
    const LABEL: &str = "Until the cut-off process stops giving the old value, ms";
    let (store, origin) = (Store::start(stage.store).await, old_origin().await);
    let Some(port) = store.only_port() else { return findings([(LABEL, f64::NAN)]) };
    let link = Link::to(port).await;
    let mut stores = vec![store.url(); PROCESSES];
    stores[0] = store.url_through(link.port());
    let fleet = stage.fleet(&stores, origin.url(), &http_route()).await;

    fleet.each_reads(0).await;
    link.silence();
    origin.set("/0", "new");
    let invalidated = fleet.callers[1][0].invalidate(0).await.expect("this link is open");
    findings([(LABEL, fleet.callers[0][0].lag(0, invalidated).await)])
}

pub async fn failed_del(stage: Stage) -> Findings {
    let (store, origin) = (Store::start(stage.store).await, old_origin().await);
    // A cut is the harder case: a frozen store still finds the DEL in its socket when it thaws.
    let link = match store.only_port() {
        Some(port) => Some(Link::to(port).await),
        None => None,
    };
    let url = link.as_ref().map_or(store.url(), |link| store.url_through(link.port()));
    let fleet = stage.fleet(&vec![url; PROCESSES], origin.url(), &http_route()).await;

    fleet.each_reads(0).await;
    link.as_ref().map_or_else(|| store.freeze(), Link::cut);
    origin.set("/0", "new");
    let refused = fleet.callers[0][0].invalidate(0).await.is_none();
    sleep(Duration::from_secs(1)).await;
    link.as_ref().map_or_else(|| store.thaw(), Link::heal);
    let returned = Instant::now();

    // A process may give the new value while it is cut off, and then the store's old one again.
    let mut reads = fleet.keep_reading(1, 3 * MAX_LAG).await;
    reads.0.retain(|read| read.value() != Some("new"));
    findings([
        ("Callers who were told that their DEL failed, of 1", f64::from(refused)),
        ("Last old value after the store's return, ms", reads.last_after(returned)),
        ("Errors", reads.errors()),
    ])
}

pub async fn churn(stage: Stage) -> Findings {
    const SPAN: Duration = Duration::from_secs(6);
    let (_store, origin, mut fleet) = stage.over_http(TTL, "").await;
    origin.set_delay(Duration::from_millis(200));
    origin.set("/0", "0");
    let writer = fleet.callers[0].pop().unwrap();
    let writers_process = Fleet { members: Vec::new(), callers: vec![fleet.callers.remove(0)] };
    // When the invalidation of each version returned.
    let write = async {
        let (began, mut ended) = (Instant::now(), Vec::new());
        while began.elapsed() < SPAN {
            origin.set("/0", (ended.len() + 1).to_string());
            ended.push(writer.invalidate(0).await.expect("the store is up"));
            sleep(Duration::from_millis(20)).await;
        }
        ended
    };
    let (ended, near, far) =
        join!(write, writers_process.keep_reading(1, SPAN), fleet.keep_reading(1, SPAN));
    let too_old = |reads: &Reads, lag: Duration| {
        let ended = |read: &Read| ended.get(read.value()?.parse::<usize>().unwrap());
        reads.count(|read| ended(read).is_some_and(|&ended| ended + lag < read.began))
    };
    findings([
        ("Reads, with loads of 200 ms and a DEL every 20 ms", (near.0.len() + far.0.len()) as f64),
        ("Values older than promised", too_old(&near, Duration::ZERO) + too_old(&far, MAX_LAG)),
        ("Longest read, ms", near.longest_millis().max(far.longest_millis())),
        ("Errors", near.errors() + far.errors()),
    ])
}
