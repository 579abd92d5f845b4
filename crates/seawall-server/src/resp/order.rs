//! Decides which of a connection's commands must wait for which.
//!
//! Commands on different keys never wait for each other. On one key:
//!
//! - a read waits for the invalidations and fills ahead of it, and so sees them;
//! - an invalidation waits for everything ahead of it, and so takes nothing from an earlier read;
//! - a fill waits for no read, since that read may be waiting for this very fill.

use std::collections::HashMap;
use std::collections::hash_map::Entry;
use std::hash::BuildHasher;
use std::sync::LazyLock;
use std::time::Duration;

use futures_util::FutureExt;
use futures_util::future::BoxFuture;
use tokio_util::sync::CancellationToken;

use super::reply::Reply;

/// `SW.LEASE k`, `DEL k`, `SW.FILL k` would wait in a circle, so after this long the fill goes first.
/// That is safe: the `DEL` has not been acknowledged, and removes what the fill stores.
const FILL_PATIENCE: Duration = Duration::from_millis(500);

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Access {
    Read,
    Fill,
    Invalidate,
    /// An invalidation of keys that can't be listed: a tag's, or a route's.
    InvalidateAny,
}

/// What a command touches.
pub(super) struct Claim {
    pub access: Access,
    /// Hashes do, as a collision only adds a wait.
    keys: Vec<u64>,
}

impl Claim {
    pub fn new<'a>(access: Access, keys: impl IntoIterator<Item = &'a str>) -> Self {
        static HASHER: LazyLock<std::hash::RandomState> = LazyLock::new(Default::default);
        let mut keys: Vec<_> = keys.into_iter().map(|key| HASHER.hash_one(key)).collect();
        keys.sort_unstable();
        keys.dedup();
        Self { access, keys }
    }

    pub fn weight(&self) -> usize {
        self.keys.len().max(1)
    }
}

/// When the pipeline may start a job.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Start {
    Now,
    InWindow,
    /// When every earlier command has been answered.
    AtFront,
}

/// Fires when a write has ended.
type Done = CancellationToken;

/// The unanswered commands on one key.
#[derive(Default)]
struct Lane {
    commands: usize,
    last_fill: Option<Done>,
    last_invalidation: Option<Done>,
}

#[derive(Default)]
pub(super) struct Order {
    lanes: HashMap<u64, Lane>,
    last_invalidation_of_any: Option<Done>,
    writes: usize,
}

impl Order {
    pub fn has_writes(&self) -> bool {
        self.writes > 0
    }

    /// Puts a command behind those admitted so far. Gives when to start it, and its work with the waits added.
    pub fn admit(
        &mut self,
        claim: &Claim,
        work: BoxFuture<'static, Reply>,
    ) -> (Start, BoxFuture<'static, Reply>) {
        let access = claim.access;
        let done = (access != Access::Read).then(Done::new);
        let mut ahead: Vec<Done> = self.last_invalidation_of_any.iter().cloned().collect();
        let mut shares_a_key = false;
        for &key in &claim.keys {
            let lane = self.lanes.entry(key).or_default();
            shares_a_key |= lane.commands > 0;
            lane.commands += 1;
            ahead.extend(lane.last_fill.iter().chain(&lane.last_invalidation).cloned());
            match access {
                Access::Fill => lane.last_fill.clone_from(&done),
                Access::Invalidate => lane.last_invalidation.clone_from(&done),
                Access::Read | Access::InvalidateAny => {}
            }
        }
        if access == Access::InvalidateAny {
            self.last_invalidation_of_any.clone_from(&done);
        }
        self.writes += usize::from(done.is_some());

        let start = match access {
            Access::Fill => Start::Now,
            Access::InvalidateAny => Start::AtFront,
            Access::Invalidate if shares_a_key => Start::AtFront,
            Access::Invalidate | Access::Read => Start::InWindow,
        };
        if done.is_none() && ahead.is_empty() {
            return (start, work);
        }
        let ordered = async move {
            let _done = done.map(Done::drop_guard);
            let turn = async {
                for write in &ahead {
                    write.cancelled().await;
                }
            };
            if access == Access::Fill {
                let _ = tokio::time::timeout(FILL_PATIENCE, turn).await;
            } else {
                turn.await;
            }
            work.await
        };
        (start, ordered.boxed())
    }

    /// Forgets a command that has been answered.
    pub fn retire(&mut self, claim: &Claim) {
        self.writes -= usize::from(claim.access != Access::Read);
        if !self.has_writes() {
            self.last_invalidation_of_any = None;
        }
        for &key in &claim.keys {
            if let Entry::Occupied(mut lane) = self.lanes.entry(key) {
                lane.get_mut().commands -= 1;
                if lane.get().commands == 0 {
                    lane.remove();
                }
            }
        }
    }
}
