//! Reads that the process answers from its own memory.

use std::future::ready;
use std::hint::black_box;
use std::sync::Arc;

use amalgam::EntryOptions;
use anyhow::{Result, ensure};
use futures_util::FutureExt;
use seawall::Seawall;
use seawall_testkit::Redis;

use super::scores::{Goal, Scores};
use crate::caches::in_memory::{Pingora, moka};
use crate::caches::tiered::{Amalgam, MultiTier, Ours, amalgam, ours};
use crate::caches::{Contender, filled, loads};
use crate::rig::keys::{BenchKey, zipf};
use crate::rig::pace::{Entrant, interleave, on_threads};

const KEYS: u64 = 100_000;
/// Room to spare, so that no peer evicts.
const CAPACITY: usize = 2 * KEYS as usize;

/// A filled cache, which can be timed on any keys and number of threads.
trait Filled<K> {
    fn entrant<'a>(&'a self, threads: usize, keys: &'a [K]) -> Entrant<'a, 1>;
}

impl<K: BenchKey, C: Contender<K>> Filled<K> for C {
    fn entrant<'a>(&'a self, threads: usize, keys: &'a [K]) -> Entrant<'a, 1> {
        let read = async |key: &K| self.read(key).await;
        Entrant::new(C::NAME, move || ready([on_threads(threads, keys, &read)]))
    }
}

pub async fn integer_keys(scores: &Scores) -> Result<()> {
    hits::<u64>(scores, "integer", &Redis::start().await, Vec::new()).await
}

/// The peers that use Redis take only strings.
pub async fn string_keys(scores: &Scores) -> Result<()> {
    let redis = Redis::start().await;
    let amalgam: Amalgam = amalgam(&redis.url(), EntryOptions::default()).await;
    let multi_tier = MultiTier::new(&redis.url(), Some(CAPACITY)).await;
    let peers: Vec<Arc<dyn Filled<String>>> =
        vec![filled(amalgam.clone(), KEYS).await, filled(multi_tier, KEYS).await];
    hits(scores, "string", &redis, peers).await?;
    Ok(amalgam.shutdown().await.map(drop)?)
}

async fn hits<K: BenchKey>(
    scores: &Scores,
    kind: &str,
    redis: &Redis,
    more_peers: Vec<Arc<dyn Filled<K>>>,
) -> Result<()> {
    let wall = Seawall::connect(&redis.url()).await?;
    let cache = filled::<K, _>(ours::<K>(&wall, "local").build()?, KEYS).await;
    let mut contenders: Vec<Arc<dyn Filled<K>>> = vec![
        cache.clone(),
        filled::<K, _>(Pingora::<K>::new(CAPACITY), KEYS).await,
        filled::<K, _>(moka::<K>(CAPACITY), KEYS).await,
    ];
    contenders.extend(more_peers);

    let many: Vec<K> = zipf(KEYS).into_iter().map(K::from_id).collect();
    let one = vec![K::from_id(42); 1024];
    let loads_before = loads();
    for (spread, keys) in [("Zipf", &many), ("one key", &one)] {
        for (threads, label) in [(1, "1 thread"), (2, "2 threads")] {
            let entrants: Vec<_> = contenders.iter().map(|it| it.entrant(threads, keys)).collect();
            let [rates] = interleave(scores.rounds, &entrants).await;
            let times = |peer: &str| if peer == Pingora::<K>::NAME { 2.0 } else { 5.0 };
            let path = format!("Local hit, {spread}, {kind}, {label}");
            scores.compare(&path, "M reads/s", &rates, |peer| Goal::Higher(Some(times(peer))));
        }
    }
    ensure!(loads() == loads_before, "some reads that were timed as local hits were loads");
    let path = format!("Local hit, Zipf, {kind}: allocations");
    scores.at_most(&path, "per 1,000 reads", allocations(&cache, &many), 0.0);
    Ok(())
}

fn allocations<K: BenchKey>(cache: &Ours<K>, keys: &[K]) -> f64 {
    let read = |key| _ = black_box(Contender::read(cache, key).now_or_never());
    // A thread's first read sets up its counters.
    read(&keys[0]);
    let count = allocation_counter::measure(|| keys.iter().for_each(read)).count_total;
    1e3 * count as f64 / keys.len() as f64
}

pub async fn borrowed(scores: &Scores) -> Result<()> {
    let redis = Redis::start().await;
    let wall = Seawall::connect(&redis.url()).await?;
    let cache = filled::<u64, _>(ours::<u64>(&wall, "borrowed").build()?, 1).await;
    let read = async |key: &u64| cache.inspect(key, |value| value.unwrap().len()).await.unwrap();
    let entrant =
        |name, threads| Entrant::new(name, move || ready([on_threads(threads, &[0; 1024], &read)]));
    let entrants = [entrant("Seawall", 2), entrant("itself on 1 thread", 1)];
    let [rates] = interleave(scores.rounds, &entrants).await;
    let path = "One hot key, borrowed, 2 threads";
    scores.compare(path, "M reads/s", &rates, |_| Goal::Higher(Some(1.8)));
    Ok(())
}
