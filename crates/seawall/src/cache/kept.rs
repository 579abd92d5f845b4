//! The keys that `keep_warm` refreshes unasked, and when each was last read.

use std::sync::PoisonError;
use std::time::Duration;

use crossbeam_utils::sync::ShardedLock;
use foldhash::HashMap;
use tokio::sync::watch;

use crate::clock::{AtomicTime, Time};

/// Keys that one cache keeps warm in one process. Each has a sleeping task.
const MOST_KEPT: usize = 50_000;

pub(super) struct KeptWarm {
    pub after_read: Duration,
    /// The tasks see this dropped.
    pub alive: watch::Sender<()>,
    last_reads: ShardedLock<HashMap<u64, AtomicTime>>,
}

impl KeptWarm {
    pub fn new(after_read: Duration) -> Self {
        Self { after_read, alive: watch::Sender::default(), last_reads: ShardedLock::default() }
    }

    /// Gives false if the key isn't kept, and could be.
    pub fn note_read(&self, hash: u64, now: Time) -> bool {
        let last_reads = self.last_reads.read().unwrap_or_else(PoisonError::into_inner);
        let Some(last_read) = last_reads.get(&hash) else { return last_reads.len() >= MOST_KEPT };
        // Seldom, so that the readers of a hot key don't fight over it.
        if now - last_read.get() > self.after_read / 64 {
            last_read.set(now);
        }
        true
    }

    /// Notes a read, and gives whether the key is kept from now on.
    pub fn enrol(&self, hash: u64, now: Time) -> bool {
        !self.note_read(hash, now)
            && self.write(|last_reads| last_reads.insert(hash, AtomicTime::new(now)).is_none())
    }

    pub fn has(&self, hash: u64) -> bool {
        self.last_reads.read().unwrap_or_else(PoisonError::into_inner).contains_key(&hash)
    }

    /// Gives whether the key is still wanted, and forgets it if not.
    pub fn renew(&self, hash: u64, now: Time) -> bool {
        self.write(|last_reads| {
            let wanted = last_reads.get(&hash).is_some_and(|at| now - at.get() < self.after_read);
            if !wanted {
                last_reads.remove(&hash);
            }
            wanted
        })
    }

    fn write<R>(&self, change: impl FnOnce(&mut HashMap<u64, AtomicTime>) -> R) -> R {
        change(&mut self.last_reads.write().unwrap_or_else(PoisonError::into_inner))
    }
}
