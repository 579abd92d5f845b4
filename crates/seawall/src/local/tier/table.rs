//! Slots by their hash, packed densely, so that finding one seldom waits for main memory.

use hashbrown::HashTable;

use crate::sync::{ShardedLock, ShardedLockReadGuard};

/// A write holds up the readers of one of these, and for longest when it grows.
const SHARDS: usize = 32;
const UNPOISONED: &str = "a write runs none of a user's code";

/// Each thread reads through its own part of a lock, so readers write no memory that they share.
pub(super) struct Table<T>([ShardedLock<Shard<T>>; SHARDS]);

pub(super) struct Shard<T> {
    places: HashTable<u32>,
    slots: Vec<(u64, T)>,
}

impl<T> Table<T> {
    pub fn new() -> Self {
        let empty = |_| ShardedLock::new(Shard { places: HashTable::new(), slots: Vec::new() });
        Self(std::array::from_fn(empty))
    }

    #[inline]
    fn shard(&self, hash: u64) -> &ShardedLock<Shard<T>> {
        // `places` uses the lowest and the highest bits.
        &self.0[(hash >> 40) as usize % SHARDS]
    }

    /// Gives `None` while the shard is being written.
    #[inline]
    pub fn try_read(&self, hash: u64) -> Option<ShardedLockReadGuard<'_, Shard<T>>> {
        self.shard(hash).try_read().ok()
    }

    #[inline]
    pub fn read(&self, hash: u64) -> ShardedLockReadGuard<'_, Shard<T>> {
        self.shard(hash).read().expect(UNPOISONED)
    }

    /// Puts `slot` under `hash`, or nothing, and gives what was there.
    pub fn replace(&self, hash: u64, slot: Option<T>) -> Option<T> {
        let mut shard = self.shard(hash).write().expect(UNPOISONED);
        match slot {
            Some(slot) => shard.insert(hash, slot),
            None => shard.remove(hash),
        }
    }
}

impl<T> Shard<T> {
    #[inline]
    fn place(&self, hash: u64) -> Option<usize> {
        let place = self.places.find(hash, |&place| self.slots[place as usize].0 == hash)?;
        Some(*place as usize)
    }

    #[inline]
    pub fn get(&self, hash: u64) -> Option<&T> {
        Some(&self.slots[self.place(hash)?].1)
    }

    fn insert(&mut self, hash: u64, slot: T) -> Option<T> {
        if let Some(place) = self.place(hash) {
            return Some(std::mem::replace(&mut self.slots[place].1, slot));
        }
        let Self { places, slots } = self;
        places.insert_unique(hash, slots.len() as u32, |&place| slots[place as usize].0);
        if slots.len() == slots.capacity() {
            // Doubling would leave up to half of it unused.
            slots.reserve_exact(slots.len() / 4 + 4);
        }
        slots.push((hash, slot));
        None
    }

    /// The last slot fills the gap.
    fn remove(&mut self, hash: u64) -> Option<T> {
        let Self { places, slots } = self;
        let found = places.find_entry(hash, |&place| slots[place as usize].0 == hash).ok()?;
        let (gap, _) = found.remove();
        let (_, removed) = slots.swap_remove(gap as usize);
        if let Some(&(moved, _)) = slots.get(gap as usize) {
            let place = places.find_mut(moved, |&place| place as usize == slots.len());
            *place.expect("every slot has its place") = gap;
        }
        if slots.capacity() > 64 + 2 * slots.len() {
            slots.shrink_to_fit();
            places.shrink_to_fit(|&place| slots[place as usize].0);
        }
        Some(removed)
    }
}
