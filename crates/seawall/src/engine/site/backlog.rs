//! The invalidations that this process still owes the store, or may owe it again.

use std::collections::{BTreeMap, VecDeque};
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};
use std::time::Duration;

use parking_lot::Mutex;
use tokio::sync::Notify;

use super::{Family, Process};
use crate::alerts::Event;
use crate::clock::Time;

/// A node that is lost may have lost the writes of this long before.
const REPLAY: Duration = Duration::from_secs(10);
const MOST_PENDING: usize = 100_000;
const MOST_LANDED: usize = 250_000;

/// One write that an invalidation needs.
#[derive(Clone)]
pub(super) struct Notice {
    pub key: Arc<str>,
    pub act: Act,
    /// The caches that must be cleared if this is dropped; `None` is all of them.
    pub family: Option<Arc<Family>>,
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Act {
    Delete,
    /// Add the key to its family's filter.
    Admit,
}

impl Notice {
    pub fn delete(key: impl Into<Arc<str>>, family: Option<&Arc<Family>>) -> Self {
        Self { key: key.into(), act: Act::Delete, family: family.cloned() }
    }
}

#[derive(Default)]
pub(crate) struct Backlog {
    state: Mutex<State>,
    /// The length of `pending`, which every read looks at.
    pending_len: AtomicUsize,
    pub(super) wake: Notify,
}

#[derive(Default)]
struct State {
    /// Failed notices, each with the number of its last failure.
    pending: BTreeMap<(Act, Arc<str>), (u64, Notice)>,
    failures: u64,
    /// The value of `failures` when each node was last lost.
    losses: BTreeMap<usize, u64>,
    /// How many of `pending` stand for whole caches, and so can't be made fewer.
    irreducible: usize,
    /// Notices that landed lately, and on which node.
    landed: VecDeque<(Time, usize, Notice)>,
    /// When the newest notice that `landed` had no room for landed, for each family.
    forgotten: BTreeMap<Option<String>, Time>,
    /// Notices to repeat, by when.
    repeats: BTreeMap<Time, Vec<Notice>>,
    tended: bool,
}

impl Backlog {
    pub fn pending(&self) -> usize {
        self.pending_len.load(SeqCst)
    }

    /// Whether the store's record of `key` is one that this process has failed to delete.
    pub fn bypasses(&self, key: &str) -> bool {
        self.pending() > 0 && self.state.lock().pending.contains_key(&(Act::Delete, key.into()))
    }

    /// Whether the filter's log with this key may lack something that this process has invalidated.
    pub fn owes_log(&self, key: &str) -> bool {
        let owes_admission =
            || self.state.lock().pending.keys().next_back().is_some_and(|id| id.0 == Act::Admit);
        self.pending() > 0 && owes_admission() || self.bypasses(key)
    }

    /// A write sent from now on makes good the failures up to this number.
    pub(super) fn failures(&self) -> u64 {
        self.state.lock().failures
    }

    /// `node` is where the write went, if there was anything to write. Gives false if that node
    /// has been lost since the write was sent, too early for the replay to include it.
    #[must_use]
    pub(super) fn land(
        &self,
        notice: Notice,
        node: Option<usize>,
        failures: u64,
        now: Time,
    ) -> bool {
        let mut state = self.state.lock();
        if node.and_then(|node| state.losses.get(&node)).is_some_and(|&loss| loss > failures) {
            return false;
        }
        let id = (notice.act, notice.key.clone());
        if state.pending.get(&id).is_some_and(|&(failure, _)| failure <= failures) {
            state.pending.remove(&id);
            state.irreducible = state.irreducible.min(state.pending.len());
            self.pending_len.store(state.pending.len(), SeqCst);
        }
        state.landed.extend(node.map(|node| (now, node, notice)));
        if state.landed.len() > MOST_LANDED
            && let Some((time, _, notice)) = state.landed.pop_front()
        {
            state.forgotten.insert(notice.family.map(|family| family.name.clone()), time);
        }
        true
    }

    pub(super) fn repeat(&self, notices: &[Notice], at: Time) {
        self.state.lock().repeats.entry(at).or_default().extend_from_slice(notices);
        self.wake.notify_one();
    }

    pub(super) fn next_repeat(&self) -> Option<Time> {
        self.state.lock().repeats.keys().next().copied()
    }

    pub(super) fn take_repeats(&self, now: Time) -> Vec<Notice> {
        let repeats = &mut self.state.lock().repeats;
        let later = repeats.split_off(&(now + Duration::from_nanos(1)));
        std::mem::replace(repeats, later).into_values().flatten().collect()
    }

    pub(super) fn pending_notices(&self) -> Vec<Notice> {
        self.state.lock().pending.values().map(|(_, notice)| notice.clone()).collect()
    }

    /// Gives true if no task was tending the backlog, and the caller must start one.
    pub(super) fn needs_tending(&self) -> bool {
        !std::mem::replace(&mut self.state.lock().tended, true)
    }

    /// Forgets what is too old to replay. Gives false, and is then untended, if nothing is left.
    pub(super) fn keep_tending(&self, now: Time) -> bool {
        let mut state = self.state.lock();
        let old = state.landed.partition_point(|&(time, ..)| time + REPLAY < now);
        state.landed.drain(..old);
        state.tended =
            !(state.landed.is_empty() && state.pending.is_empty() && state.repeats.is_empty());
        if !state.tended {
            state.landed.shrink_to_fit();
        }
        state.tended
    }
}

impl Process {
    /// From now until they land, reads in this process go around these keys.
    pub(super) fn owe(&self, notices: Vec<Notice>) {
        self.owe_with_clears(notices, Vec::new());
    }

    /// Owes again what a lost node may have lost.
    pub(super) fn replay(&self, node: usize, now: Time) {
        let mut state = self.backlog.state.lock();
        let loss = state.failures + 1;
        state.failures = loss;
        state.losses.insert(node, loss);
        let mut again = Vec::new();
        state.landed.retain(|(time, landed_on, notice)| {
            again.extend((*landed_on == node && now <= *time + REPLAY).then(|| notice.clone()));
            *landed_on != node
        });
        let forgotten = std::mem::take(&mut state.forgotten).into_iter();
        let forgotten = forgotten.filter(|&(_, time)| now <= time + REPLAY).map(|(name, _)| name);
        drop(state);
        self.owe_with_clears(again, forgotten.collect());
    }

    fn owe_with_clears(&self, mut notices: Vec<Notice>, mut to_clear: Vec<Option<String>>) {
        let families = self.families();
        let mut state = self.backlog.state.lock();
        let overflows = state.pending.len() + notices.len() > MOST_PENDING + state.irreducible;
        if overflows {
            let owed = std::mem::take(&mut state.pending).into_values().map(|(_, notice)| notice);
            let names = owed.chain(notices.drain(..)).map(|notice| notice.family);
            to_clear.extend(names.map(|family| Some(family?.name.clone())));
            to_clear.sort_unstable();
            to_clear.dedup();
        }
        let named = |family: &&Arc<Family>| {
            to_clear.iter().any(|name| name.as_ref().is_none_or(|name| *name == family.name))
        };
        let cleared: Vec<_> = families.iter().filter(named).collect();
        for &family in &cleared {
            let keys = family.clear_keys(&self.keys);
            notices.extend(keys.map(|key| Notice::delete(key, Some(family))));
        }
        state.failures += 1;
        for notice in &notices {
            let owed = (state.failures, notice.clone());
            state.pending.insert((notice.act, notice.key.clone()), owed);
        }
        if overflows {
            state.irreducible = state.pending.len();
        }
        self.backlog.pending_len.store(state.pending.len(), SeqCst);
        drop(state);

        notices.iter().for_each(|notice| self.apply(notice));
        for family in cleared {
            self.alerts.raise(Event::InvalidationsOverflowed { cache: family.name.clone() });
        }
        self.backlog.wake.notify_one();
    }

    /// A notice's effect on this process.
    pub(super) fn apply(&self, notice: &Notice) {
        match (notice.act, &notice.family) {
            (Act::Admit, Some(family)) => family.log.admit_here(self.keys.fleet_hash(&notice.key)),
            (_, Some(family)) if *notice.key == family.log.key => family.log.fail_open_here(),
            _ => self.disturb(&notice.key),
        }
    }
}
