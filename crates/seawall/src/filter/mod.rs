//! A Bloom filter of the keys that exist, which turns away reads of those that don't.
//!
//! One process scans the origin and publishes the filter ([`shared`]); keys invalidated since
//! go to a [`log`] in the store, which every process follows ([`upkeep`]). A filter rejects only
//! while it is complete and has read that log within `max_lag`.

mod bloom;
#[cfg(any(test, fuzzing))]
pub(crate) mod fuzzing;
mod log;
#[cfg(all(test, feature = "model-check"))]
mod models;
mod shared;
mod upkeep;

use std::sync::Arc;
use std::time::Duration;

use tokio::sync::Notify;

use self::bloom::Bloom;
pub(crate) use self::log::Log;
pub(crate) use self::upkeep::{Scan, Upkeep};
use crate::clock::{AtomicTime, Time};
use crate::sync::atomic::{AtomicBool, AtomicU32, Ordering::Relaxed};
use crate::sync::{ArcSwapOption, Mutex};

/// Rejected keys that are checked at the origin anyway, each second.
const SPOT_CHECKS: u32 = 8;
const SPOT_CHECKS_IN_A_FLOOD: u32 = 1;

#[derive(Default)]
pub(crate) struct Filter {
    bloom: ArcSwapOption<Bloom>,
    trusted_until: AtomicTime,
    unread: Mutex<Unread>,
    log_changed: Notify,
    spot_checks_left: AtomicU32,
    spot_checks_renew: AtomicTime,
    flooded: AtomicBool,
}

/// What this process has done to the log since it last asked for it.
#[derive(Default)]
struct Unread {
    added: Vec<u64>,
    deleted: bool,
}

impl Filter {
    #[inline]
    pub fn lacks(&self, hash: u64, now: Time) -> bool {
        now < self.trusted_until.get()
            && self.bloom.load().as_ref().is_some_and(|bloom| !bloom.contains(hash))
    }

    /// Whether to turn a key away, with this second's spot checks used up. Otherwise, which is nearly
    /// always, `hash` isn't even asked for.
    #[inline]
    pub fn rejects_in_flood(&self, now: Time, hash: impl FnOnce() -> u64) -> bool {
        let spent = self.spot_checks_left.load(Relaxed) == 0 && now < self.spot_checks_renew.get();
        let rejects = spent && self.lacks(hash(), now);
        if rejects && !self.flooded.load(Relaxed) {
            self.flooded.store(true, Relaxed);
        }
        rejects
    }

    /// Whether a key that the filter lacks may be checked at the origin.
    pub fn take_spot_check(&self, now: Time) -> bool {
        let (renew, second) = (self.spot_checks_renew.get(), Duration::from_secs(1));
        if now >= renew {
            self.spot_checks_renew.set(now + second);
            let flooded = self.flooded.swap(false, Relaxed) && now < renew + second;
            self.spot_checks_left
                .store(if flooded { SPOT_CHECKS_IN_A_FLOOD } else { SPOT_CHECKS }, Relaxed);
        }
        self.spot_checks_left.fetch_update(Relaxed, Relaxed, |left| left.checked_sub(1)).is_ok()
    }

    pub fn size(&self, now: Time) -> Option<usize> {
        self.bloom.load().as_ref().filter(|_| now < self.trusted_until.get()).map(|b| b.size())
    }

    fn add(&self, hash: u64) {
        let mut unread = self.unread.lock();
        unread.added.push(hash);
        if let Some(bloom) = &*self.bloom.load() {
            bloom.insert(hash);
        }
    }

    /// `bloom` has all of the log as it was when `unread` was last emptied.
    /// If `is_owed`, the log then lacked keys that only the Bloom filter in use has.
    fn trust(&self, bloom: &Arc<Bloom>, until: Time, is_owed: bool) {
        let unread = self.unread.lock();
        let is_new = !self.bloom.load().as_ref().is_some_and(|current| Arc::ptr_eq(current, bloom));
        if unread.deleted || is_new && is_owed {
            return;
        }
        if is_new {
            unread.added.iter().for_each(|&hash| bloom.insert(hash));
            self.bloom.store(Some(bloom.clone()));
        }
        self.trusted_until.set(until);
    }

    fn fail_open(&self) {
        let mut unread = self.unread.lock();
        unread.deleted = true;
        self.trusted_until.set(Time::ZERO);
        self.bloom.store(None);
    }
}
