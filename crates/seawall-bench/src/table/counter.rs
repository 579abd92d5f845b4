//! Many processes increment one counter, through the library and with Redis's own `INCR`.

use std::time::Instant;

use anyhow::{Result, ensure};
use redis::AsyncCommands;
use seawall::{Cache, Seawall};
use seawall_testkit::Redis;
use serde::{Deserialize, Serialize};

use super::scores::{Goal, Scores};
use crate::caches::TTL;
use crate::rig::client::connect;
use crate::rig::pace::{Entrant, interleave};
use crate::rig::process::in_fresh_process;

const PROCESSES: i64 = 16;
const EACH: i64 = 10_000;

#[derive(Clone, Copy, Serialize, Deserialize)]
pub enum Through {
    Seawall,
    Redis,
}

pub async fn run(scores: &Scores) -> Result<()> {
    let redis = Redis::start().await;
    let url = &redis.url();
    let round = |through| {
        let (order, began) = ((through, url, fastrand::u64(..)), Instant::now());
        let highest = std::thread::scope(|scope| {
            let spawn = |_| scope.spawn(|| in_fresh_process::<i64>("count", &order).unwrap());
            Vec::from_iter((0..PROCESSES).map(spawn)).into_iter().map(|it| it.join().unwrap()).max()
        });
        assert_eq!(highest, Some(PROCESSES * EACH));
        std::future::ready([(PROCESSES * EACH) as f64 / began.elapsed().as_secs_f64() / 1e3])
    };
    let entrants = [
        Entrant::new("Seawall", || round(Through::Seawall)),
        Entrant::new("bare INCR", || round(Through::Redis)),
    ];
    let [rates] = interleave(scores.rounds, &entrants).await;
    scores.compare("One counter, 16 processes", "k incrs/s", &rates, |_| Goal::Higher(Some(0.34)));
    Ok(())
}

/// One process's increments, one at a time. Gives the last count that it saw.
pub async fn count((through, url, key): (Through, String, u64)) -> Result<i64> {
    let counters: Cache<u64, i64> =
        Seawall::connect(&url).await?.cache("count").ttl(TTL).build()?;
    let (mut redis, mut last) = (connect(&url).await, 0);
    for _ in 0..EACH {
        let count = match through {
            Through::Seawall => counters.incr(&key, 1).await?,
            Through::Redis => redis.incr(key, 1).await?,
        };
        ensure!(count > last, "the counter went back");
        last = count;
    }
    Ok(last)
}
