//! Short-lived notes about keys.

use foldhash::HashMap;
use parking_lot::Mutex;

use crate::clock::Time;

/// A map from key hashes whose entries lapse. It holds at most twice its live entries.
pub(crate) struct Recent<V> {
    notes: Mutex<Notes<V>>,
}

struct Notes<V> {
    by_hash: HashMap<u64, (Time, V)>,
    sweep_at: usize,
}

impl<V> Default for Recent<V> {
    fn default() -> Self {
        Self { notes: Mutex::new(Notes { by_hash: HashMap::default(), sweep_at: 0 }) }
    }
}

impl<V: Clone> Recent<V> {
    pub fn note(&self, hash: u64, value: V, now: Time, until: Time) {
        let mut notes = self.notes.lock();
        if notes.by_hash.len() >= notes.sweep_at {
            notes.by_hash.retain(|_, (until, _)| now < *until);
            notes.by_hash.shrink_to_fit();
            notes.sweep_at = 2 * notes.by_hash.len() + 64;
        }
        notes.by_hash.insert(hash, (until, value));
    }

    pub fn get(&self, hash: u64, now: Time) -> Option<V> {
        let notes = self.notes.lock();
        notes.by_hash.get(&hash).filter(|(until, _)| now < *until).map(|(_, value)| value.clone())
    }
}
