//! Recorded traces, through caches that hold a small share of their keys.

use std::sync::Arc;
use std::time::Instant;

use anyhow::{Result, ensure};
use seawall::Seawall;

use super::scores::{Goal, Scores};
use crate::caches::in_memory::{Moka, QuickCache, lru, moka};
use crate::caches::tier_alone::TierAlone;
use crate::caches::tiered::{Ours, ours};
use crate::caches::{Contender, filled, loads};
use crate::rig::keys::Trace;
use crate::rig::pace::{Entrant, interleave};

pub async fn run(scores: &Scores, traces: &[Trace]) -> Result<()> {
    for trace in traces {
        let reads: Arc<[u64]> = trace.reads.as_slice().into();
        for percent in [1, 10] {
            let capacity = trace.counts().len() * percent / 100;
            let local_size = local_size_for(capacity).await?;
            // Seawall's misses are mostly answered by its store, so they aren't loads.
            let seawall = Entrant::new(Ours::<u64>::NAME, async || {
                let cache = in_process(local_size).1;
                let [_, rate] = replay(cache.clone(), reads.clone()).await;
                [100.0 * cache.stats().local_hits as f64 / reads.len() as f64, rate]
            });
            let entrants = [
                seawall,
                peer(&reads, move || moka(capacity)),
                peer(&reads, move || QuickCache::new(capacity)),
                peer(&reads, move || lru(capacity)),
                peer(&reads, move || TierAlone::new(capacity)),
            ];
            let [mut hit_ratios, mut rates] = interleave(scores.rounds, &entrants).await;
            hit_ratios.pop();
            let alone = rates.pop().expect("it is the last entrant");
            let path = format!("Eviction, {}, {percent}% of keys", trace.name);
            scores.compare(&path, "% hits", &hit_ratios, |_| Goal::Points(Some(-1.0)));
            let goal = |peer: &str| Goal::Higher((peer == Moka::<u64>::NAME).then_some(2.0));
            scores.compare(&format!("{path}, whole engine"), "M reads/s", &rates[..2], goal);
            rates[0] = alone;
            scores.compare(&format!("{path}, tier alone"), "M reads/s", &rates, goal);
        }
    }
    Ok(())
}

/// With Redis attached, the round trips of the misses would be all that is timed.
fn in_process(local_size: usize) -> (Seawall, Ours<u64>) {
    let wall = Seawall::builder().local_size(local_size).in_process().unwrap();
    let cache = ours(&wall, "trace").build().unwrap();
    (wall, cache)
}

/// Seawall's limit is in bytes. Finds the one at which it holds as many entries as the peers.
async fn local_size_for(entries: usize) -> Result<usize> {
    let (mut local_size, mut held) = (256 * entries, 0);
    for _ in 0..8 {
        let (wall, cache) = in_process(local_size);
        let _cache = filled::<u64, _>(cache, 3 * entries as u64).await;
        held = wall.status().local_entries;
        if held == entries {
            break;
        }
        // Half an entry more lands between two counts, rather than on the edge of one.
        local_size = local_size * (2 * entries + 1) / (2 * held + 1);
    }
    ensure!(held.abs_diff(entries) <= entries / 100, "no `local_size` holds {entries} entries");
    Ok(local_size)
}

fn peer<'a, C: Contender<u64>>(reads: &'a Arc<[u64]>, new: impl Fn() -> C + 'a) -> Entrant<'a, 2> {
    Entrant::new(C::NAME, move || replay(new(), reads.clone()))
}

/// The percentage of reads that weren't loads, and millions of reads a second.
async fn replay(cache: impl Contender<u64>, reads: Arc<[u64]>) -> [f64; 2] {
    let task = tokio::spawn(async move {
        let (began, loads_before) = (Instant::now(), loads());
        for key in reads.iter() {
            cache.read(key).await;
        }
        let (count, loads) = (reads.len() as f64, (loads() - loads_before) as f64);
        [100.0 * (1.0 - loads / count), count / began.elapsed().as_secs_f64() / 1e6]
    });
    task.await.unwrap()
}
