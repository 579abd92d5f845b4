//! The filter over ten million keys: its size, its build, and the cost of a rejection.

use std::convert::Infallible;
use std::future::ready;
use std::time::Instant;

use anyhow::{Context, Result};
use futures_util::stream;
use seawall::{Seawall, Source};
use seawall_testkit::{Redis, eventually};

use crate::caches::{TTL, filled, load};
use crate::report::{Table, short};
use crate::rig::keys::zipf;
use crate::rig::pace::{Entrant, interleave, on_threads};
use crate::rig::process::{peak_resident_bytes, resident_bytes};

const KEYS: u64 = 10_000_000;
const ABSENT: u64 = 1_000_000;
const CACHED: u64 = 100_000;

pub async fn run(rounds: usize) -> Result<()> {
    let redis = Redis::start().await;
    let wall = Seawall::connect(&redis.url()).await?;
    let table = Table::new(&[("Filter of 10 million keys", 44), ("Figure", 24)]);

    let (before, began) = (resident_bytes(std::process::id()), Instant::now());
    let keys = || stream::iter((0..KEYS).map(Ok::<_, Infallible>));
    let find = async |id| Ok::<_, Infallible>((id < KEYS).then(load));
    let cache = wall.cache("item").ttl(TTL).loader(find).filter(keys).build()?;
    let is_shared = async || {
        let stored: usize = redis.info("used_memory").await.unwrap().parse().unwrap();
        cache.stats().filter_bytes.is_some_and(|size| stored >= size)
    };
    eventually("the filter is built and in Redis", is_shared).await;
    table.row(["Built and shared in, s", &short(began.elapsed().as_secs_f64())]);
    let size = cache.stats().filter_bytes.context("the filter has stopped rejecting")?;
    table.row(["Size, MB", &short(size as f64 / 1e6)]);
    table.row(["Peak memory while building, MB", &short((peak_resident_bytes() - before) / 1e6)]);

    // The keys that pass aren't timed: their trips to the store would drown the rest.
    let mut absent = Vec::new();
    for id in KEYS..KEYS + ABSENT {
        if cache.read(&id).await?.source == Source::Filter {
            absent.push(id);
        }
    }
    let passed = 1.0 - absent.len() as f64 / ABSENT as f64;
    table.row(["Absent keys that pass, %", &short(100.0 * passed)]);

    let (cache, present) = (filled::<u64, _>(cache, CACHED).await, zipf(CACHED));
    let read = async |key: &u64| cache.get(key).await.unwrap();
    let entrant =
        |name, keys| Entrant::new(name, move || ready([1e3 / on_threads(1, keys, &read)]));
    let entrants =
        [entrant("Rejected read, ns", &absent), entrant("Local hit, Zipf, ns", &present)];
    let [costs] = interleave(rounds, &entrants).await;
    for cost in &costs {
        table.row([cost.name, &cost.samples.to_string()]);
    }
    let ratio = costs[0].samples.with(&costs[1].samples, |rejected, hit| rejected / hit);
    table.row(["Rejected read / local hit", &ratio.to_string()]);
    Ok(())
}
