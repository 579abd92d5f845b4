//! Reads that go to Redis: hits there, and misses.

use std::sync::Arc;
use std::time::Duration;

use amalgam::EntryOptions;
use anyhow::Result;
use seawall::Seawall;
use seawall_testkit::Redis;

use super::scores::{Goal, Scores};
use crate::caches::by_hand::ByHand;
use crate::caches::tiered::{Amalgam, LookingFirst, MultiTier, amalgam, ours};
use crate::caches::{Contender, Reads, filled, loads};
use crate::rig::pace::{Entrant, interleave, on_tasks};

/// Tasks take these in turn, so no two read one key at once and share a round trip.
const KEYS: u64 = 10_000;
const ROUND: Duration = Duration::from_millis(400);

/// Every local tier is off.
pub async fn hits(scores: &Scores) -> Result<()> {
    // Bare GET and multi-tier-cache would write the same keys, so one has a database to itself.
    let redis = Redis::start().await;
    let (url, other_database) = (redis.url(), format!("{}/1", redis.url()));
    let wall = Seawall::connect(&url).await?;
    let seawall = filled(ours::<String>(&wall, "hit").local(false).build()?, KEYS).await;
    let options = EntryOptions::default().with_skip_memory(true, true);
    let amalgam = filled(LookingFirst(amalgam(&url, options).await), KEYS).await;
    let multi_tier = filled(MultiTier::new(&url, None).await, KEYS).await;
    let bare = filled(ByHand::connect(&other_database).await, KEYS).await;

    for tasks in [64, 256] {
        let entrants = [
            hitting(&seawall, tasks),
            hitting(&multi_tier, tasks),
            hitting(&amalgam, tasks),
            hitting(&bare, tasks),
        ];
        let [rates, _] = interleave(scores.rounds, &entrants).await;
        let goal = |peer: &str| Goal::Higher((peer != ByHand::NAME).then_some(2.0));
        scores.compare(&format!("Hit in Redis, {tasks} tasks"), "k reads/s", &rates, goal);
    }
    let entrants = [hitting(&seawall, 1), hitting(&bare, 1)];
    let [_, latencies] = interleave(scores.rounds, &entrants).await;
    // 15% longer is a lead of 1 / 1.15.
    scores.compare("Hit in Redis, 1 task", "µs", &latencies, |_| Goal::Lower(Some(0.87)));
    Ok(amalgam.0.shutdown().await.map(drop)?)
}

/// Thousands of reads a second, and the microseconds that one takes.
fn hitting<C: Contender<String>>(cache: &Arc<C>, tasks: usize) -> Entrant<'_, 2> {
    Entrant::new(C::NAME, move || async move {
        let loads_before = loads();
        let done = on_tasks(tasks, 0..u64::MAX, ROUND, &Reads::of(cache, KEYS)).await;
        assert_eq!(loads(), loads_before, "{} loaded what Redis had", C::NAME);
        [done.thousands_a_second(), 1e3 * tasks as f64 / done.thousands_a_second()]
    })
}

pub async fn misses(scores: &Scores) -> Result<()> {
    let redis = Redis::start().await;
    let wall = Seawall::connect(&redis.url()).await?;
    let seawall = Arc::new(ours::<String>(&wall, "miss").build()?);
    let amalgam: Arc<Amalgam> = Arc::new(amalgam(&redis.url(), EntryOptions::default()).await);
    let [rates] = interleave(scores.rounds, &[missing(&seawall), missing(&amalgam)]).await;
    let path = "Miss, instant loader, 256 tasks";
    scores.compare(path, "k loads/s", &rates, |_| Goal::Higher(Some(2.0)));
    Ok(amalgam.shutdown().await.map(drop)?)
}

fn missing<C: Contender<String>>(cache: &Arc<C>) -> Entrant<'_, 1> {
    Entrant::new(C::NAME, async || {
        // Each id is loaded once, so the count of loads is an id that no round has reached.
        let first = loads();
        let done = on_tasks(256, first..u64::MAX, ROUND, &Reads::of(cache, u64::MAX)).await;
        assert_eq!(loads() - first, done.steps, "{} didn't load each key once", C::NAME);
        [done.thousands_a_second()]
    })
}
