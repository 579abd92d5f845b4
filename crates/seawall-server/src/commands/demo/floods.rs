//! The four floods. Each cache gets the same reads, from the same number of callers.

use std::sync::Arc;

use anyhow::Result;
use tokio::task::JoinSet;

use super::caches::{Counts, DemoCache, Key};
use super::shop::PRODUCTS;

pub(super) const CALLERS: usize = 200;

pub(super) struct Flood {
    pub name: &'static str,
    pub description: &'static str,
    pub reads: Arc<[Key]>,
}

pub(super) struct Outcome {
    pub counts: Counts,
    /// The reads that found a value.
    pub found: usize,
}

impl Flood {
    /// No two share a key, so each finds its keys uncached. The flood with the hot key comes last.
    pub fn all() -> [Self; 4] {
        let mut ids: Vec<_> = (1..=PRODUCTS).map(Key::Product).collect();
        // Drawn afresh, so Seawall can only know the hot key by finding it.
        fastrand::shuffle(&mut ids);
        let (hot, lukewarm, cold) = (ids[0], &ids[1..=100], &ids[101..][..10_000]);
        let mostly_hot =
            |_| if fastrand::u8(..10) < 9 { hot } else { lukewarm[fastrand::usize(..100)] };
        let absent = fastrand::u64(PRODUCTS + 1..1 << 40);
        [
            Self::new(
                "Penetration",
                "ids that don't exist, never repeated",
                (absent..absent + 20_000).map(Key::Product),
            ),
            Self::new(
                "Stampede",
                "one slow key is missing",
                [Key::Bestsellers { days: 7 }; CALLERS],
            ),
            Self::new("Avalanche", "every key is missing at once", cold.to_vec()),
            Self::new("Hot key", "one key draws nine reads in ten", (0..100_000).map(mostly_hot)),
        ]
    }

    fn new(
        name: &'static str,
        description: &'static str,
        reads: impl IntoIterator<Item = Key>,
    ) -> Self {
        Self { name, description, reads: reads.into_iter().collect() }
    }

    pub async fn send<C: DemoCache>(&self, cache: &Arc<C>) -> Result<Outcome> {
        let before = cache.counts();
        let mut callers = JoinSet::new();
        for caller in 0..CALLERS {
            let (cache, reads) = (Arc::clone(cache), Arc::clone(&self.reads));
            callers.spawn(async move {
                let mut found = 0;
                for index in (caller..reads.len()).step_by(CALLERS) {
                    found += usize::from(cache.read(reads[index]).await?);
                    // Otherwise one caller could finish its hits before the next had begun.
                    tokio::task::yield_now().await;
                }
                anyhow::Ok(found)
            });
        }
        let found = callers.join_all().await.into_iter().sum::<Result<_>>()?;
        let after = cache.counts();
        let counts = Counts {
            queries: after.queries - before.queries,
            store_reads: after.store_reads - before.store_reads,
        };
        Ok(Outcome { counts, found })
    }
}
