//! How many of a trace's ten most read keys Seawall reports as such.

use std::time::Instant;

use anyhow::Result;
use seawall::Seawall;

use crate::caches::tiered::ours;
use crate::report::{Table, short};
use crate::rig::keys::Trace;

const TOP: usize = 10;

pub async fn run(traces: Vec<Trace>) -> Result<()> {
    let table =
        Table::new(&[("Trace", 8), ("Reads", 8), ("Seconds", 0), ("Of the true top 10", 0)]);
    for trace in traces {
        let counts = trace.counts();
        let mut ranked: Vec<_> = counts.values().copied().collect();
        ranked.sort_unstable_by(|a, b| b.cmp(a));

        let wall = Seawall::in_process();
        let cache = ours::<u64>(&wall, "trace").build()?;
        let (began, reads) = (Instant::now(), trace.reads.len());
        let replay = async move {
            for key in &trace.reads {
                cache.get(key).await?;
            }
            anyhow::Ok(())
        };
        tokio::spawn(replay).await??;

        // A key that ties with the tenth is as right as the tenth.
        let is_top = |key: &str| counts[&key["trace:".len()..].parse().unwrap()] >= ranked[TOP - 1];
        let found = wall.hot_keys().iter().take(TOP).filter(|hot| is_top(&hot.key)).count();
        let seconds = short(began.elapsed().as_secs_f64());
        table.row([trace.name, &reads.to_string(), &seconds, &found.to_string()]);
    }
    Ok(())
}
