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

/// How long a fill waits for the writes ahead of it. Without a limit, commands on one key could deadlock:
///
/// 1. A `SW.LEASE` waits for the holder's fill.
/// 2. A `DEL` behind it waits for that `SW.LEASE`.
/// 3. The holder's `SW.FILL`, behind both, waits for the `DEL`.
///
/// The fill may safely go first: the `DEL` has not been acknowledged, and removes what the fill stores.
const FILL_WAIT: Duration = Duration::from_millis(500);

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Access {
    Read,
    Fill,
    Invalidate,
    /// An invalidation of keys that can't be listed: a tag's, or a route's.
    InvalidateAny,
}

/// Which keys a command touches, and how.
pub(super) struct Footprint {
    pub access: Access,
    /// The keys' hashes. Two keys with one hash cause only a needless wait.
    keys: Vec<u64>,
}

impl Footprint {
    pub fn new<'a>(access: Access, keys: impl IntoIterator<Item = &'a str>) -> Self {
        static HASHER: LazyLock<std::hash::RandomState> = LazyLock::new(Default::default);
        let mut keys: Vec<_> = keys.into_iter().map(|key| HASHER.hash_one(key)).collect();
        keys.sort_unstable();
        keys.dedup();
        Self { access, keys }
    }

    /// At least 1, so that every command takes a place in the window.
    pub fn key_count(&self) -> usize {
        self.keys.len().max(1)
    }
}

/// When the pipeline may start a job.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Start {
    Now,
    /// When few enough keys are ahead of it; see `routes::Window`.
    InWindow,
    /// When every earlier command has been answered.
    AtFront,
}

/// Fires when a write has ended.
type Done = CancellationToken;

/// The unanswered commands on one key.
#[derive(Default)]
struct Unanswered {
    commands: usize,
    last_fill: Option<Done>,
    last_invalidation: Option<Done>,
}

#[derive(Default)]
pub(super) struct Order {
    by_key: HashMap<u64, Unanswered>,
    last_invalidation_of_any: Option<Done>,
    writes: usize,
}

impl Order {
    pub fn has_writes(&self) -> bool {
        self.writes > 0
    }

    /// Puts a command behind those added so far. Gives when to start it, and its work with the waits added.
    pub fn add<T: 'static>(
        &mut self,
        footprint: &Footprint,
        work: BoxFuture<'static, T>,
    ) -> (Start, BoxFuture<'static, T>) {
        let access = footprint.access;
        let done = (access != Access::Read).then(Done::new);
        let mut ahead: Vec<Done> = self.last_invalidation_of_any.iter().cloned().collect();
        let mut shares_a_key = false;
        for &key in &footprint.keys {
            let on_key = self.by_key.entry(key).or_default();
            shares_a_key |= on_key.commands > 0;
            on_key.commands += 1;
            ahead.extend(on_key.last_fill.iter().chain(&on_key.last_invalidation).cloned());
            match access {
                Access::Fill => on_key.last_fill.clone_from(&done),
                Access::Invalidate => on_key.last_invalidation.clone_from(&done),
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
                let _ = tokio::time::timeout(FILL_WAIT, turn).await;
            } else {
                turn.await;
            }
            work.await
        };
        (start, ordered.boxed())
    }

    /// Forgets a command that has been answered.
    pub fn remove(&mut self, footprint: &Footprint) {
        self.writes -= usize::from(footprint.access != Access::Read);
        if !self.has_writes() {
            self.last_invalidation_of_any = None;
        }
        for &key in &footprint.keys {
            if let Entry::Occupied(mut on_key) = self.by_key.entry(key) {
                on_key.get_mut().commands -= 1;
                if on_key.get().commands == 0 {
                    on_key.remove();
                }
            }
        }
    }
}
