//! The local tier: copies in this process's memory, within one byte limit for all caches.
//!
//! Reads take no lock and write nothing that other threads read, once a copy is popular.

mod copy;
mod eviction;

use std::hash::{BuildHasherDefault, Hasher};
use std::sync::atomic::{AtomicU8, Ordering::Relaxed};

use papaya::Guard;
use parking_lot::Mutex;

pub(crate) use self::copy::{Bases, LocalCopy, Value};
use self::eviction::{Queue, Queues};
use crate::key::Spelling;

/// What a slot costs beside its key and value: itself, the table, its queue and the allocator.
const OVERHEAD: usize = 160;
/// The map frees what it replaces in batches; this much is freed without waiting for one.
const FREE_AT_ONCE: usize = 256 << 10;

/// Keys arrive hashed.
#[derive(Default)]
struct Prehashed(u64);

impl Hasher for Prehashed {
    fn write(&mut self, _: &[u8]) {
        unreachable!("only u64 is hashed");
    }

    #[inline]
    fn write_u64(&mut self, hash: u64) {
        self.0 = hash;
    }

    #[inline]
    fn finish(&self) -> u64 {
        self.0
    }
}

type Slots = papaya::HashMap<u64, Slot, BuildHasherDefault<Prehashed>>;

enum OwnedKey {
    Number(u64),
    Text(Box<str>),
}

impl OwnedKey {
    #[inline]
    fn is(&self, key: Spelling<'_>) -> bool {
        match (self, key) {
            (Self::Number(own), Spelling::Number(other)) => *own == other,
            (Self::Text(own), Spelling::Text(other)) => **own == *other,
            _ => false,
        }
    }
}

struct Slot {
    key: OwnedKey,
    /// An emptied slot keeps its place and popularity for the key's next copy.
    copy: Option<LocalCopy>,
    weight: u32,
    uses: AtomicU8,
    queue: AtomicU8,
}

pub(crate) struct LocalTier {
    slots: Slots,
    queues: Mutex<Queues>,
}

impl LocalTier {
    pub fn new(capacity: usize) -> Self {
        Self { slots: Slots::default(), queues: Mutex::new(Queues::new(capacity)) }
    }

    /// Shows `inspect` the cache's copy of `key`, whether or not it is still usable.
    #[inline]
    pub fn inspect<R>(
        &self,
        cache: u64,
        hash: u64,
        key: Spelling<'_>,
        inspect: impl FnOnce(&LocalCopy) -> Option<R>,
    ) -> Option<R> {
        let guard = self.slots.guard();
        let slot = self.slots.get(&hash, &guard)?;
        let uses = slot.uses.load(Relaxed);
        if uses < eviction::MOST_USES {
            slot.uses.store(uses + 1, Relaxed);
        }
        inspect(slot.copy.as_ref().filter(|copy| copy.basis.cache == cache && slot.key.is(key))?)
    }

    /// `size` is the memory that the copy's value holds.
    pub fn insert(&self, hash: u64, key: Spelling<'_>, copy: LocalCopy, size: usize) {
        let (key, key_len) = match key {
            Spelling::Number(number) => (OwnedKey::Number(number), 0),
            Spelling::Text(text) => (OwnedKey::Text(text.into()), text.len()),
        };
        let weight = OVERHEAD + key_len + size + copy.basis.size();
        self.replace(hash, key, Some(copy), weight);
    }

    pub fn remove(&self, hash: u64) {
        if self.slots.pin().get(&hash).is_some_and(|slot| slot.copy.is_some()) {
            self.replace(hash, OwnedKey::Number(0), None, OVERHEAD);
        }
    }

    fn replace(&self, hash: u64, key: OwnedKey, copy: Option<LocalCopy>, weight: usize) {
        let guard = self.slots.guard();
        let mut queues = self.queues.lock();
        let (copy, weight) = match u32::try_from(weight) {
            Ok(small) if weight <= queues.heaviest() => (copy, small),
            _ => (None, OVERHEAD as u32),
        };
        let old = self.slots.get(&hash, &guard);
        if copy.is_none() && old.is_none() {
            return;
        }
        let is_value = copy.as_ref().is_some_and(|copy| copy.value.is_some());
        let queue = queues.place(hash, weight, is_value, old);
        let uses = AtomicU8::new(old.map_or(0, |old| old.uses.load(Relaxed)));
        let slot = Slot { key, copy, weight, uses, queue: AtomicU8::new(queue as u8) };
        self.slots.insert(hash, slot, &guard);
        let freed = old.map_or(0, |old| old.weight as usize) + queues.evict(&self.slots, &guard);
        let flush = queues.count_freed(freed, FREE_AT_ONCE);
        drop(queues);
        if flush {
            guard.flush();
        }
    }

    /// The number of slots, and their bytes.
    pub fn usage(&self) -> (usize, usize) {
        (self.slots.len(), self.queues.lock().bytes())
    }
}

impl Slot {
    fn is_in(&self, queue: Queue) -> bool {
        self.queue.load(Relaxed) == queue as u8
    }
}
