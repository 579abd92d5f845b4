//! Keeps what absent keys leave in the store to a bounded share of it, at any rate.
//!
//! Each absence is stored, so that a key which repeats costs one load. Past its share, a process
//! removes the oldest that it stored, with the tags' tokens that were made for it. Those that were
//! read again get a larger share of their own, which a flood of new keys doesn't touch.

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::Duration;

use futures_util::future::join_all;
use parking_lot::Mutex;

use crate::clock::Time;
use crate::recent::Recent;
use crate::store::{Store, Version, Write};

/// The bytes of the store that one process gives to absences that were read once, and to the rest.
const SHARES: [usize; 2] = [3 << 19, 4 << 20];
/// What Redis spends on a small record beside its key: the record, its expiry and its tracking.
const OVERHEAD: usize = 260;
/// This much is removed at a time, so that a flood needs few tasks.
const STEP: usize = 16 << 10;
/// How long it is remembered that an absence was read, unless a flood pushes that out.
const REMEMBERED: Duration = Duration::from_secs(30);

/// What a load that gave no value has left in the store.
pub(crate) struct Absence {
    pub key: String,
    pub hash: u64,
    pub entry: Option<Version>,
    pub tokens: Vec<Arc<str>>,
    /// A token that has longer than this to live has been put to other use.
    pub token_life: Duration,
    /// When all of it has lapsed by itself.
    pub until: Time,
}

impl Absence {
    fn size(&self) -> usize {
        // A key is held twice: for the record, and for its tracking.
        let keys = self.tokens.iter().map(|key| key.len()).chain([self.key.len()]);
        keys.map(|len| OVERHEAD + 2 * len).sum()
    }

    /// If this fails, the records lapse by themselves.
    async fn remove(self, store: &dyn Store) {
        if let Some(entry) = &self.entry {
            let _ = store.swap(&self.key, Some(entry), Write::Remove).await;
        }
        for key in &self.tokens {
            if let Some(token) = store.read(key).await.ok().and_then(|read| read.record)
                && token.left <= self.token_life + 3 * store.tick()
            {
                let _ = store.swap(key, Some(&token.version), Write::Remove).await;
            }
        }
    }
}

#[derive(Default)]
struct Queue {
    absences: VecDeque<Absence>,
    size: usize,
}

impl Queue {
    fn push(&mut self, absence: Absence) {
        self.size += absence.size();
        self.absences.push_back(absence);
    }

    /// Takes out the oldest, if they have lapsed or there is more than `share`.
    fn trim(&mut self, share: usize, now: Time) -> Vec<Absence> {
        let (room, mut trimmed) =
            (if self.size > share { share - STEP } else { share }, Vec::new());
        while self.absences.front().is_some_and(|oldest| self.size > room || oldest.until <= now) {
            let oldest = self.absences.pop_front().expect("it has a front");
            self.size -= oldest.size();
            trimmed.extend((oldest.until > now).then_some(oldest));
        }
        trimmed
    }
}

pub(crate) struct Absences {
    store: Arc<dyn Store>,
    queues: Mutex<[Queue; 2]>,
    /// Absences that were read from the store, or removed from it.
    seen: Recent<()>,
}

impl Absences {
    pub fn new(store: Arc<dyn Store>) -> Self {
        Self { store, queues: Mutex::default(), seen: Recent::default() }
    }

    pub fn note_read(&self, hash: u64, now: Time) {
        self.seen.note(hash, (), now, now + REMEMBERED);
    }

    /// `was_read` says whether the local tier has served the absence with a given hash.
    pub fn add(&self, absence: Absence, now: Time, was_read: impl Fn(u64) -> bool) {
        let [new, repeated] = &mut *self.queues.lock();
        new.push(absence);
        let mut evicted = Vec::new();
        for absence in new.trim(SHARES[0], now) {
            match was_read(absence.hash) || self.seen.get(absence.hash, now).is_some() {
                true => repeated.push(absence),
                false => evicted.push(absence),
            }
        }
        evicted.extend(repeated.trim(SHARES[1], now));
        if !evicted.is_empty() {
            evicted.iter().for_each(|absence| self.note_read(absence.hash, now));
            let store = self.store.clone();
            tokio::spawn(async move {
                join_all(evicted.into_iter().map(|it| it.remove(&*store))).await
            });
        }
    }
}
