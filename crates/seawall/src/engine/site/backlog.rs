//! The invalidations that this process still owes the store, or may owe it again.

use std::collections::{BTreeMap, BTreeSet};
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
/// These bound each kind of notice by itself, so that a flood of one costs the others nothing.
const MOST_PENDING: usize = 100_000;
const MOST_LANDED: usize = 250_000;
const SWEEP_EVERY: Duration = Duration::from_secs(1);

/// One write that an invalidation needs.
#[derive(Clone)]
pub(super) struct Notice {
    pub key: Arc<str>,
    pub act: Act,
    pub family: Arc<Family>,
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Act {
    Delete,
    DeleteTag,
    /// Add the key to its family's filter.
    Admit,
}

impl Act {
    pub const ALL: [Self; 3] = [Self::Delete, Self::DeleteTag, Self::Admit];
}

/// What is remembered of a notice that there was no room for: its act, and its family's name.
type Dropped = (Act, String);

impl Notice {
    pub fn delete(key: impl Into<Arc<str>>, family: &Arc<Family>) -> Self {
        Self { key: key.into(), act: Act::Delete, family: family.clone() }
    }

    pub fn admission(self) -> Self {
        Self { act: Act::Admit, ..self }
    }

    fn dropped(&self) -> Dropped {
        (self.act, self.family.name.clone())
    }
}

#[derive(Default)]
pub(crate) struct Backlog {
    state: Mutex<State>,
    /// The number of keys and tags that are yet to be deleted, which every read looks at.
    deletes: AtomicUsize,
    pub(super) wake: Notify,
}

#[derive(Default)]
struct State {
    ledgers: [Ledger; Act::ALL.len()],
    failures: u64,
    /// The value of `failures` when each node was last lost.
    losses: BTreeMap<usize, u64>,
    /// When the newest of the notices that `landed` had no room for landed.
    forgotten: BTreeMap<Dropped, Time>,
    /// Notices to repeat, by when.
    repeats: BTreeMap<Time, Vec<Notice>>,
    under_way: usize,
    next_sweep: Time,
    tended: bool,
}

/// The notices of one act.
#[derive(Default)]
struct Ledger {
    /// Failed notices, each with the number of its last failure.
    pending: BTreeMap<Arc<str>, (u64, Notice)>,
    /// Notices that landed lately, by node and key, each with the time that it last did.
    landed: BTreeMap<(usize, Arc<str>), (Time, Notice)>,
}

impl State {
    fn of(&mut self, act: Act) -> &mut Ledger {
        &mut self.ledgers[act as usize]
    }

    fn owe(&mut self, notices: &[Notice]) {
        self.failures += 1;
        for notice in notices {
            let owed = (self.failures, notice.clone());
            self.of(notice.act).pending.insert(notice.key.clone(), owed);
        }
    }

    fn deletes(&mut self) -> usize {
        self.of(Act::Delete).pending.len() + self.of(Act::DeleteTag).pending.len()
    }
}

/// Counts an invalidation that is being sent, or that waits for its write, until it is dropped.
pub(crate) struct UnderWay(Arc<Process>);

impl Drop for UnderWay {
    fn drop(&mut self) {
        self.0.backlog.state.lock().under_way -= 1;
    }
}

impl Backlog {
    /// Whether no invalidation is under way, pending or yet to be repeated.
    pub(super) fn is_done(&self) -> bool {
        let state = self.state.lock();
        let owes = state.ledgers.iter().any(|ledger| !ledger.pending.is_empty());
        state.under_way == 0 && state.repeats.is_empty() && !owes
    }

    /// The keys and tags that are yet to be deleted; but at least 1 while anything is owed.
    pub fn pending(&self) -> usize {
        let mut state = self.state.lock();
        state.deletes().max(state.of(Act::Admit).pending.len().min(1))
    }

    /// Whether the store's record of `key` is one that this process has failed to delete.
    pub fn bypasses(&self, key: &str) -> bool {
        self.deletes.load(SeqCst) > 0 && {
            let mut state = self.state.lock();
            [Act::Delete, Act::DeleteTag].iter().any(|&act| state.of(act).pending.contains_key(key))
        }
    }

    /// Whether the filter's log with this key may lack something that this process has invalidated.
    pub fn owes_log(&self, key: &str) -> bool {
        let mut state = self.state.lock();
        !state.of(Act::Admit).pending.is_empty() || state.of(Act::Delete).pending.contains_key(key)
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
        let Ledger { pending, landed } = state.of(notice.act);
        if pending.get(&notice.key).is_some_and(|&(failure, _)| failure <= failures) {
            pending.remove(&notice.key);
        }
        if let Some(place) = node.map(|node| (node, notice.key.clone())) {
            if landed.len() < MOST_LANDED || landed.contains_key(&place) {
                landed.insert(place, (now, notice));
            } else {
                state.forgotten.insert(notice.dropped(), now);
            }
        }
        self.deletes.store(state.deletes(), SeqCst);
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

    pub(super) fn pending_notices(&self, act: Act) -> Vec<Notice> {
        self.state.lock().of(act).pending.values().map(|(_, notice)| notice.clone()).collect()
    }

    /// Gives true if no task was tending the backlog, and the caller must start one.
    pub(super) fn needs_tending(&self) -> bool {
        !std::mem::replace(&mut self.state.lock().tended, true)
    }

    /// Forgets what is too old to replay. Gives false, and is then untended, if nothing is left.
    pub(super) fn keep_tending(&self, now: Time) -> bool {
        let mut state = self.state.lock();
        if state.next_sweep <= now {
            state.next_sweep = now + SWEEP_EVERY;
            for ledger in &mut state.ledgers {
                ledger.landed.retain(|_, (time, _)| now <= *time + REPLAY);
            }
        }
        let is_clear = |ledger: &Ledger| ledger.landed.is_empty() && ledger.pending.is_empty();
        state.tended = !(state.repeats.is_empty() && state.ledgers.iter().all(is_clear));
        state.tended
    }
}

impl Process {
    pub fn begin_invalidation(self: &Arc<Self>) -> UnderWay {
        self.backlog.state.lock().under_way += 1;
        UnderWay(self.clone())
    }

    /// From now until they land, reads in this process go around these keys.
    pub(super) fn owe(&self, notices: Vec<Notice>) {
        self.owe_with_dropped(notices, BTreeSet::new());
    }

    /// Owes again what a lost node may have lost.
    pub(super) fn replay(&self, node: usize, now: Time) {
        let mut state = self.backlog.state.lock();
        let loss = state.failures + 1;
        state.failures = loss;
        state.losses.insert(node, loss);
        let mut again = Vec::new();
        for ledger in &mut state.ledgers {
            ledger.landed.retain(|(landed_on, _), (time, notice)| {
                again.extend((*landed_on == node && now <= *time + REPLAY).then(|| notice.clone()));
                *landed_on != node
            });
        }
        let forgotten = std::mem::take(&mut state.forgotten).into_iter();
        let forgotten = forgotten.filter(|&(_, time)| now <= time + REPLAY).map(|(what, _)| what);
        drop(state);
        self.owe_with_dropped(again, forgotten.collect());
    }

    fn owe_with_dropped(&self, mut notices: Vec<Notice>, mut dropped: BTreeSet<Dropped>) {
        let families = self.families();
        let mut state = self.backlog.state.lock();
        // Before they are counted, so that a key which is owed many times counts once.
        state.owe(&notices);
        // The notices that clear a cache can't be made fewer, so they have room of their own.
        let most = MOST_PENDING + families.len() * Family::CLEAR_KEYS;
        for act in Act::ALL {
            let pending = &mut state.of(act).pending;
            if pending.len() > most {
                dropped.extend(std::mem::take(pending).values().map(|(_, it)| it.dropped()));
                notices.retain(|notice| notice.act != act);
            }
        }
        let (stand_ins, events) = self.stand_in_for(&dropped, &families);
        state.owe(&stand_ins);
        self.backlog.deletes.store(state.deletes(), SeqCst);
        drop(state);

        notices.iter().chain(&stand_ins).for_each(|notice| self.apply(notice));
        events.into_iter().for_each(|event| self.alerts.raise(event));
        self.backlog.wake.notify_one();
    }

    /// The few notices that do the work of the many dropped, and what to report.
    fn stand_in_for(
        &self,
        dropped: &BTreeSet<Dropped>,
        families: &[Arc<Family>],
    ) -> (Vec<Notice>, Vec<Event>) {
        let (mut notices, mut events) = (Vec::new(), Vec::new());
        for family in families {
            let has_dropped =
                |act| dropped.iter().any(|dropped| dropped.0 == act && dropped.1 == family.name);
            if has_dropped(Act::Delete) || has_dropped(Act::DeleteTag) {
                let keys = family.clear_keys(&self.keys);
                notices.extend(keys.map(|key| Notice::delete(key, family)));
                events.push(Event::InvalidationsOverflowed { cache: family.name.clone() });
            } else if has_dropped(Act::Admit) {
                // Without its log the filter is built anew, and the entries can stay.
                notices.push(Notice::delete(&*family.log.key, family));
            }
        }
        (notices, events)
    }

    /// A notice's effect on this process.
    pub(super) fn apply(&self, notice: &Notice) {
        let log = &notice.family.log;
        match notice.act {
            Act::Admit => log.admit_here(self.keys.fleet_hash(&notice.key)),
            _ if *notice.key == log.key => log.fail_open_here(),
            _ => self.disturb(&notice.key),
        }
    }
}
