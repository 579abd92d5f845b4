//! The four floods. Each contender gets the same reads, from the same number of callers.

use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;
use tokio::task::JoinSet;

use super::contenders::{Contender, Counts, Key};
use super::shop::PRODUCTS;

pub(super) const CALLERS: usize = 200;

pub(super) struct Flood {
    pub name: &'static str,
    pub story: &'static str,
    pub reads: Arc<[Key]>,
    /// How long a caller rests after each read.
    pause: Duration,
}

pub(super) struct Outcome {
    pub counts: Counts,
    /// The reads that found a value.
    pub found: usize,
}

impl Flood {
    pub fn penetration() -> Self {
        let first = fastrand::u64(PRODUCTS + 1..1 << 40);
        Self::new(
            "Penetration",
            "ids that don't exist, never repeated",
            (first..first + 20_000).map(Key::Product),
        )
    }

    pub fn stampede() -> Self {
        Self::new("Stampede", "one slow key is missing", [Key::Bestsellers { days: 7 }; CALLERS])
    }

    pub fn avalanche() -> Self {
        let mut ids: Vec<_> = (1..=PRODUCTS).collect();
        fastrand::shuffle(&mut ids);
        Self::new(
            "Avalanche",
            "every key is missing at once",
            ids.into_iter().take(10_000).map(Key::Product),
        )
    }

    /// The key is drawn afresh, so Seawall can only know it by finding it.
    pub fn hot_key() -> Self {
        let hot = fastrand::u64(101..=PRODUCTS);
        let reads =
            (0..100_000).map(|_| if fastrand::u8(..10) < 9 { hot } else { fastrand::u64(1..=100) });
        // Paced, since a key is hot by its rate over a second or more.
        let pause = Duration::from_millis(4);
        Self {
            pause,
            ..Self::new("Hot key", "one key draws nine reads in ten", reads.map(Key::Product))
        }
    }

    fn new(name: &'static str, story: &'static str, reads: impl IntoIterator<Item = Key>) -> Self {
        Self { name, story, reads: reads.into_iter().collect(), pause: Duration::ZERO }
    }

    /// Empties the contender's cache, and sends it the reads.
    pub async fn send<C: Contender>(&self, contender: &Arc<C>) -> Result<Outcome> {
        contender.empty().await?;
        let before = contender.counts();
        let mut callers = JoinSet::new();
        for caller in 0..CALLERS {
            let (contender, reads, pause) =
                (Arc::clone(contender), Arc::clone(&self.reads), self.pause);
            callers.spawn(async move {
                let mut found = 0;
                for index in (caller..reads.len()).step_by(CALLERS) {
                    found += usize::from(contender.read(reads[index]).await?);
                    if !pause.is_zero() {
                        tokio::time::sleep(pause).await;
                    }
                }
                anyhow::Ok(found)
            });
        }
        let found = callers.join_all().await.into_iter().sum::<Result<_>>()?;
        let after = contender.counts();
        let counts = Counts {
            queries: after.queries - before.queries,
            store_reads: after.store_reads - before.store_reads,
        };
        Ok(Outcome { counts, found })
    }
}
