//! The invalidations that one node has acknowledged lately, kept in case it loses them.

use std::hash::Hash;
use std::time::Duration;

use foldhash::HashMap;

use crate::clock::Time;

/// An item is kept for one to two of these, which outlasts a failover at Redis's default timings.
const GENERATION: Duration = Duration::from_secs(150);

/// Each item is filed under a position: the first value of the marker that was written after it.
pub(super) struct Journal<T> {
    newer: HashMap<T, u64>,
    older: HashMap<T, u64>,
    /// The position of the items that come now, and how many have come under it.
    position: u64,
    unmarked: usize,
    /// The last position in `older`, and when that generation ended.
    older_end: (u64, Time),
    /// The same, for the items that are no longer kept.
    forgotten: Option<(u64, Time)>,
}

impl<T> Default for Journal<T> {
    fn default() -> Self {
        let (newer, older, older_end) = Default::default();
        Self { newer, older, position: 1, unmarked: 0, older_end, forgotten: None }
    }
}

impl<T: Clone + Ord + Hash> Journal<T> {
    /// Keeps at most `room` items. Gives how many have come since the marker last moved.
    pub fn add(&mut self, item: T, room: usize, now: Time) -> usize {
        if 2 * self.newer.len() >= room {
            self.rotate(now);
        }
        self.older.remove(&item);
        self.newer.insert(item, self.position);
        self.unmarked += 1;
        self.unmarked
    }

    pub fn forget_the_old(&mut self, now: Time) {
        if now >= self.older_end.1 + GENERATION {
            self.rotate(now);
        }
    }

    fn rotate(&mut self, now: Time) {
        if !self.older.is_empty() {
            self.forgotten = Some(self.older_end);
        }
        self.older = std::mem::take(&mut self.newer);
        self.older_end = (self.newer_end(), now);
    }

    fn newer_end(&self) -> u64 {
        self.position - u64::from(self.unmarked == 0)
    }

    /// A value for the marker that stands for every item so far.
    pub fn mark(&mut self) -> u64 {
        let marked = self.newer_end();
        (self.position, self.unmarked) = (marked + 1, 0);
        marked
    }

    /// The items that a node whose marker is at `position` may lack.
    pub fn after(&self, position: u64) -> Vec<T> {
        let items = self.newer.iter().chain(&self.older).filter(|&(_, &at)| at > position);
        let mut items = Vec::from_iter(items.map(|(item, _)| item.clone()));
        // In an order that doesn't depend on the hash's seed, so that a simulation replays.
        items.sort_unstable();
        items
    }

    /// If [`after`](Self::after) is incomplete, the time by which the missing items had landed.
    pub fn gap_after(&self, position: u64) -> Option<Time> {
        self.forgotten.filter(|&(last, _)| last > position).map(|(_, time)| time)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_marker_tells_what_to_send_again_and_whether_that_is_all() {
        let mut journal = Journal::default();
        let markers = Vec::from_iter((0..7).map(|item| {
            journal.add(item, 4, Time::ZERO);
            journal.mark()
        }));
        assert_eq!((journal.after(markers[6]), journal.mark()), (vec![], markers[6]));
        assert_eq!(
            (journal.after(markers[3]), journal.gap_after(markers[3])),
            (vec![4, 5, 6], None)
        );
        assert!(journal.gap_after(markers[2]).is_some());
    }
}
