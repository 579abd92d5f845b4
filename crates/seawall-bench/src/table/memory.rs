//! Resident memory for each local entry, beyond its key and value.

use std::sync::{Arc, Mutex};
use std::time::Duration;

use anyhow::Result;
use seawall::Seawall;
use seawall_testkit::Redis;
use serde::{Deserialize, Serialize};

use super::scores::{Goal, Scores};
use crate::caches::in_memory::moka;
use crate::caches::tiered::ours;
use crate::caches::{Contender, Reads, load};
use crate::report::Samples;
use crate::rig::pace::{Series, on_tasks};
use crate::rig::process::{in_fresh_process, resident_bytes};

/// Enough for threads and buffers to have reached their size.
const SETTLED: u64 = 5_000;
/// A table that doubles is seen both full and half empty.
const COUNTS: [u64; 5] = [160_000, 190_000, 220_000, 260_000, 310_000];

#[derive(Serialize, Deserialize)]
pub enum Holder {
    Seawall { store: String },
    Moka,
    List,
}

/// Keys and values, and nothing else.
struct List(Mutex<Vec<(u64, Arc<String>)>>);

impl Contender<u64> for List {
    const NAME: &str = "list";

    async fn read(&self, key: &u64) -> usize {
        let value = Arc::new(load());
        self.0.lock().unwrap().push((*key, value.clone()));
        value.len()
    }
}

pub async fn run(scores: &Scores) -> Result<()> {
    let redis = Redis::start().await;
    let measure = |holder| in_fresh_process("hold", &holder).map(Samples);
    let list = measure(Holder::List)?;
    let beyond_list = |name, holder| {
        anyhow::Ok(Series { name, samples: measure(holder)?.with(&list, |all, list| all - list) })
    };
    let series = [
        beyond_list("Seawall", Holder::Seawall { store: redis.url() })?,
        beyond_list("moka", Holder::Moka)?,
    ];
    let path = "Memory for each local entry";
    scores.compare(path, "bytes", &series, |_| Goal::Lower(Some(2.0)));
    scores.at_most(path, "bytes", series[0].samples.median(), 100.0);
    Ok(())
}

/// The bytes for each entry, at each of [`COUNTS`].
pub async fn hold(holder: Holder) -> Result<Vec<f64>> {
    let most = COUNTS[COUNTS.len() - 1] as usize;
    Ok(match holder {
        Holder::Seawall { store } => {
            let wall = Seawall::builder().local_size(1 << 30).connect(&store).await?;
            let growth = growth(ours(&wall, "memory").build()?, || {
                // A fill that races with the push for its own lease keeps no copy.
                assert!(wall.status().local_entries > most - 100);
            });
            growth.await
        }
        Holder::Moka => growth(moka(2 * most), || {}).await,
        Holder::List => growth(List(Mutex::new(Vec::with_capacity(most))), || {}).await,
    })
}

async fn growth(cache: impl Contender<u64>, check: impl FnOnce()) -> Vec<f64> {
    let reads = Reads::of(&Arc::new(cache), u64::MAX);
    on_tasks(64, 0..SETTLED, Duration::MAX, &reads).await;
    let (before, mut held, mut figures) = (resident_bytes(std::process::id()), SETTLED, Vec::new());
    for count in COUNTS {
        on_tasks(64, held..count, Duration::MAX, &reads).await;
        held = count;
        figures.push((resident_bytes(std::process::id()) - before) / (count - SETTLED) as f64);
    }
    check();
    figures
}
