//! The invalidations that this process has yet to send: those that failed, and `settle`'s repeats.

use std::cmp::Ordering;
use std::collections::{BTreeMap, BTreeSet};
use std::hash::{Hash, Hasher};
use std::sync::Arc;

use crate::clock::Time;
use crate::engine::group::CacheGroup;
use crate::key::SALTS;

/// This bounds each kind by itself, so that a flood of one costs the others nothing.
const MOST_KEPT: usize = 100_000;

/// One write to the store that invalidates something.
#[derive(Clone)]
pub(crate) struct Invalidation {
    pub kind: Kind,
    pub key: Arc<str>,
    pub group: Arc<CacheGroup>,
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) enum Kind {
    /// Delete an entry.
    Entry,
    /// Delete a tag's token.
    Tag,
    /// Delete one of a group's tokens for `clear`, or its filter's log.
    Clear,
    /// Add the key to its group's filter.
    FilterKey,
}

impl Kind {
    pub const ALL: [Self; 4] = [Self::Entry, Self::Tag, Self::Clear, Self::FilterKey];
}

impl Invalidation {
    pub fn new(kind: Kind, key: impl Into<Arc<str>>, group: &Arc<CacheGroup>) -> Self {
        Self { kind, key: key.into(), group: group.clone() }
    }

    /// The key that it writes to.
    pub fn stored_at(&self) -> &str {
        if self.kind == Kind::FilterKey { &self.group.log.key } else { &self.key }
    }

    /// Without its log, a filter rejects nothing until it is built anew.
    pub fn of_filter(group: &Arc<CacheGroup>) -> Self {
        Self::new(Kind::Clear, &*group.log.key, group)
    }

    /// All that `clear` deletes.
    pub fn of_group(group: &Arc<CacheGroup>) -> Vec<Self> {
        let tokens = (0..SALTS).map(|salt| Self::new(Kind::Clear, group.clear_key(salt), group));
        tokens.chain([Self::of_filter(group)]).collect()
    }
}

impl Ord for Invalidation {
    fn cmp(&self, other: &Self) -> Ordering {
        (self.kind, &self.key).cmp(&(other.kind, &other.key))
    }
}

impl PartialOrd for Invalidation {
    fn partial_cmp(&self, other: &Self) -> Option<Ordering> {
        Some(self.cmp(other))
    }
}

impl PartialEq for Invalidation {
    fn eq(&self, other: &Self) -> bool {
        self.cmp(other).is_eq()
    }
}

impl Eq for Invalidation {}

impl Hash for Invalidation {
    fn hash<H: Hasher>(&self, hasher: &mut H) {
        (self.kind, &self.key).hash(hasher);
    }
}

/// The few invalidations that do the work of too many, and the names of the groups that they clear.
fn fewer(many: impl Iterator<Item = Invalidation>) -> (Vec<Invalidation>, Vec<String>) {
    let groups = many.map(|it| ((it.group.name.clone(), it.kind == Kind::FilterKey), it.group));
    let (mut few, mut cleared) = (BTreeSet::new(), Vec::new());
    for ((name, only_filter), group) in BTreeMap::from_iter(groups) {
        if only_filter {
            few.insert(Invalidation::of_filter(&group));
        } else {
            few.extend(Invalidation::of_group(&group));
            cleared.push(name);
        }
    }
    (few.into_iter().collect(), cleared)
}

#[derive(Default)]
pub(super) struct Backlog {
    /// For each kind, the failed invalidations by key, each with the number of its last failure.
    pending: [BTreeMap<Arc<str>, (u64, Invalidation)>; Kind::ALL.len()],
    /// A write sent from now on makes good the failures up to this number.
    pub failures: u64,
    repeats: BTreeSet<(Time, Invalidation)>,
}

impl Backlog {
    /// Gives the invalidations that are now pending in their place, if they are too many, and the
    /// groups that those clear.
    pub fn add_failed(&mut self, failed: &[Invalidation]) -> (Vec<Invalidation>, Vec<String>) {
        self.failures += 1;
        self.insert(failed);
        // Those that clear a group can't be made fewer.
        let mut dropped = Vec::new();
        for kind in [Kind::Entry, Kind::Tag, Kind::FilterKey] {
            if self.pending[kind as usize].len() > MOST_KEPT {
                dropped.extend(std::mem::take(&mut self.pending[kind as usize]).into_values());
            }
        }
        let (stand_ins, cleared) = fewer(dropped.into_iter().map(|(_, it)| it));
        self.insert(&stand_ins);
        (stand_ins, cleared)
    }

    fn insert(&mut self, invalidations: &[Invalidation]) {
        for it in invalidations {
            self.pending[it.kind as usize].insert(it.key.clone(), (self.failures, it.clone()));
        }
    }

    /// `failures` is what it was when the write was sent.
    pub fn landed(&mut self, invalidation: &Invalidation, failures: u64) {
        let pending = &mut self.pending[invalidation.kind as usize];
        if pending.get(&invalidation.key).is_some_and(|&(failure, _)| failure <= failures) {
            pending.remove(&invalidation.key);
        }
    }

    pub fn pending(&self, kind: Kind) -> impl ExactSizeIterator<Item = &Invalidation> {
        self.pending[kind as usize].values().map(|(_, invalidation)| invalidation)
    }

    /// The number of keys that are yet to be deleted.
    pub fn deletes(&self) -> usize {
        self.pending[..Kind::FilterKey as usize].iter().map(BTreeMap::len).sum()
    }

    pub fn must_delete(&self, key: &str) -> bool {
        self.pending[..Kind::FilterKey as usize].iter().any(|pending| pending.contains_key(key))
    }

    /// Gives the groups that will be cleared instead, if there are too many repeats.
    pub fn add_repeats(&mut self, invalidations: &[Invalidation], due: Time) -> Vec<String> {
        self.repeats.extend(invalidations.iter().map(|it| (due, it.clone())));
        // A key counts twice: for its entry, and for the filter.
        if self.repeats.len() <= 2 * MOST_KEPT {
            return Vec::new();
        }
        let dues = [self.repeats.first(), self.repeats.last()].map(|it| it.map_or(due, |it| it.0));
        let (few, cleared) = fewer(std::mem::take(&mut self.repeats).into_iter().map(|it| it.1));
        // At the first time too, or a lasting flood would put the clearing off for ever.
        self.repeats
            .extend(dues.into_iter().flat_map(|due| few.iter().map(move |it| (due, it.clone()))));
        cleared
    }

    pub fn next_repeat(&self) -> Option<Time> {
        self.repeats.first().map(|&(due, _)| due)
    }

    pub fn take_repeats(&mut self, due_by: Time) -> Vec<Invalidation> {
        let next = || {
            self.next_repeat().filter(|&due| due <= due_by).and_then(|_| self.repeats.pop_first())
        };
        std::iter::from_fn(next).map(|(_, invalidation)| invalidation).collect()
    }

    pub fn is_empty(&self) -> bool {
        self.repeats.is_empty() && self.pending.iter().all(BTreeMap::is_empty)
    }
}
