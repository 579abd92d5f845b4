//! A concurrent map from hashes to items, within a limit of bytes. It needs only `sync`
//! of this crate, so the benchmarks can time it alone.

mod eviction;
mod table;

use self::eviction::{MOST_USES, Queue, Queues};
use self::table::Table;
use crate::sync::Mutex;
use crate::sync::atomic::{AtomicU8, AtomicUsize, Ordering::Relaxed};

/// What a slot costs beside its item's own memory: itself, its queue and the allocator.
pub const OVERHEAD: usize = 128;
/// A heavier item is cloned for its reader, who is slow with it and mustn't hold up writers.
const HEAVIEST_LENT: u32 = 32 << 10;

struct Slot<T> {
    /// An emptied slot keeps its place and popularity for the key's next item.
    item: Option<T>,
    weight: u32,
    uses: AtomicU8,
    queue: AtomicU8,
}

impl<T> Slot<T> {
    fn is_in(&self, queue: Queue) -> bool {
        self.queue.load(Relaxed) == queue as u8
    }
}

/// What a read does when it meets a write.
#[derive(Clone, Copy, PartialEq)]
pub enum IfBusy {
    Wait,
    /// For a read that may be made within another, which the write is waiting for.
    Miss,
}

/// Absence has a share of its own.
#[derive(Clone, Copy, PartialEq)]
pub enum Holds {
    Value,
    Absence,
}

pub struct Tier<T> {
    slots: Table<Slot<T>>,
    /// Held for the whole of each write.
    queues: Mutex<Queues>,
    len: AtomicUsize,
    bytes: AtomicUsize,
}

impl<T: Clone> Tier<T> {
    pub fn new(capacity: usize) -> Self {
        let (len, bytes) = Default::default();
        Self { slots: Table::new(), queues: Mutex::new(Queues::new(capacity)), len, bytes }
    }

    #[inline]
    pub fn read<R>(
        &self,
        hash: u64,
        if_busy: IfBusy,
        inspect: impl FnOnce(&T) -> Option<R>,
    ) -> Option<R> {
        let shard = match if_busy {
            IfBusy::Wait => self.slots.read(hash),
            IfBusy::Miss => self.slots.try_read(hash)?,
        };
        let slot = shard.get(hash)?;
        let uses = slot.uses.load(Relaxed);
        if uses < MOST_USES {
            slot.uses.store(uses + 1, Relaxed);
        }
        let (mut item, clone) = (slot.item.as_ref()?, &mut None);
        if slot.weight > HEAVIEST_LENT {
            let owned = item.clone();
            drop(shard);
            item = clone.insert(owned);
        }
        inspect(item)
    }

    /// `size` is the memory that `item` points to.
    /// Gives what it displaced, for the caller to drop when it holds no lock.
    pub fn insert(&self, hash: u64, item: T, size: usize, holds: Holds) -> impl Sized + use<T> {
        self.replace(hash, Some(item), OVERHEAD + size, holds)
    }

    pub fn was_read(&self, hash: u64) -> bool {
        self.slots.read(hash).get(hash).is_some_and(|slot| slot.uses.load(Relaxed) > 0)
    }

    pub fn remove(&self, hash: u64) {
        if self.slots.read(hash).get(hash).is_some_and(|slot| slot.item.is_some()) {
            self.replace(hash, None, OVERHEAD, Holds::Absence);
        }
    }

    fn replace(&self, hash: u64, item: Option<T>, weight: usize, holds: Holds) -> Vec<Slot<T>> {
        let mut queues = self.queues.lock();
        let (item, weight, holds) = match u32::try_from(weight) {
            Ok(small) if weight <= queues.heaviest() => (item, small, holds),
            _ => (None, OVERHEAD as u32, Holds::Absence),
        };
        let (queue, uses) = match self.slots.read(hash).get(hash) {
            None if item.is_none() => return Vec::new(),
            old => (queues.place(hash, weight, holds, old), old.map(|old| old.uses.load(Relaxed))),
        };
        let (queue, uses) = (AtomicU8::new(queue as u8), AtomicU8::new(uses.unwrap_or(0)));
        let old = self.slots.replace(hash, Some(Slot { item, weight, uses, queue }));
        let mut evicted = queues.evict(&self.slots);
        self.len
            .store(self.len.load(Relaxed) + usize::from(old.is_none()) - evicted.len(), Relaxed);
        self.bytes.store(queues.bytes(), Relaxed);
        evicted.extend(old);
        evicted
    }

    /// The number of slots, and their bytes.
    pub fn usage(&self) -> (usize, usize) {
        (self.len.load(Relaxed), self.bytes.load(Relaxed))
    }
}
