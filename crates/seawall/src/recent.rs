//! Short-lived notes about keys.

use foldhash::HashMap;
use parking_lot::Mutex;

use crate::clock::Time;

/// About 1 MB of notes that hold nothing but their deadline.
const MOST_IN_A_GENERATION: usize = 50_000;

/// A map from key hashes whose entries lapse.
///
/// Notes are kept in two generations, and the older is dropped whole: when its last note has
/// lapsed, or when the newer is full.
pub(crate) struct Recent<V> {
    most: usize,
    notes: Mutex<Notes<V>>,
}

struct Notes<V> {
    newer: Generation<V>,
    older: Generation<V>,
}

struct Generation<V> {
    by_hash: HashMap<u64, (Time, V)>,
    /// The latest of its deadlines.
    until: Time,
}

impl<V> Default for Generation<V> {
    fn default() -> Self {
        Self { by_hash: HashMap::default(), until: Time::ZERO }
    }
}

impl<V> Default for Notes<V> {
    fn default() -> Self {
        Self { newer: Generation::default(), older: Generation::default() }
    }
}

/// For notes that only save work: in a flood, the oldest are forgotten early.
impl<V> Default for Recent<V> {
    fn default() -> Self {
        Self { most: MOST_IN_A_GENERATION, notes: Mutex::default() }
    }
}

impl<V: Clone> Recent<V> {
    /// For brief notes that a promise rests on: none is forgotten before it lapses.
    pub fn lossless() -> Self {
        Self { most: usize::MAX, ..Self::default() }
    }

    pub fn note(&self, hash: u64, value: V, now: Time, until: Time) {
        let Notes { newer, older } = &mut *self.notes.lock();
        if now >= older.until || newer.by_hash.len() >= self.most {
            *older = std::mem::take(newer);
        }
        newer.by_hash.insert(hash, (until, value));
        newer.until = newer.until.max(until);
    }

    pub fn get(&self, hash: u64, now: Time) -> Option<V> {
        let notes = &mut *self.notes.lock();
        if !notes.newer.by_hash.is_empty() && now >= notes.newer.until.max(notes.older.until) {
            *notes = Notes::default();
        }
        let note = notes.newer.by_hash.get(&hash).or_else(|| notes.older.by_hash.get(&hash));
        note.filter(|(until, _)| now < *until).map(|(_, value)| value.clone())
    }
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use super::*;

    const FLOOD: u64 = 3 * MOST_IN_A_GENERATION as u64;

    fn at(seconds: u64) -> Time {
        Time::ZERO + Duration::from_secs(seconds)
    }

    fn flooded(recent: Recent<()>) -> Recent<()> {
        (0..FLOOD).for_each(|hash| recent.note(hash, (), at(0), at(10)));
        recent
    }

    fn room<V>(recent: &Recent<V>) -> usize {
        let notes = recent.notes.lock();
        notes.newer.by_hash.capacity() + notes.older.by_hash.capacity()
    }

    #[test]
    fn a_flood_of_notes_keeps_the_newest_in_bounded_memory_and_frees_it_once_they_lapse() {
        let recent = flooded(Recent::default());
        assert!(room(&recent) <= 2 << 16);
        let mut newest = FLOOD - MOST_IN_A_GENERATION as u64..FLOOD;
        assert!(newest.all(|hash| recent.get(hash, at(9)).is_some()));
        assert_eq!((recent.get(FLOOD - 1, at(10)), room(&recent)), (None, 0));
    }

    #[test]
    fn lossless_notes_outlast_a_flood() {
        let recent = flooded(Recent::lossless());
        assert!((0..FLOOD).all(|hash| recent.get(hash, at(9)).is_some()));
    }

    #[test]
    fn a_steady_stream_of_notes_keeps_each_for_its_life_and_little_longer() {
        let recent = Recent::lossless();
        for now in 0..1000 {
            recent.note(now, now, at(now), at(now + 10));
            let oldest = now.saturating_sub(9);
            assert_eq!(recent.get(oldest, at(now)), Some(oldest));
        }
        assert!(room(&recent) < 100);
    }
}
