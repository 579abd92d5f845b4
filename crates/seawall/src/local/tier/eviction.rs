//! Which slots to drop: S3-FIFO (Yang and others, SOSP 2023), with a queue of its own for absence.
//!
//! A new value waits in a small queue, and moves to the main one if it is read there or was
//! dropped lately. The main queue gives a slot one more round for each read.

use std::collections::VecDeque;
use std::sync::atomic::Ordering::Relaxed;

use super::table::Table;
use super::{Holds, Slot};

pub(super) const MOST_USES: u8 = 3;

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Queue {
    Small,
    Main,
    Absent,
}

#[derive(Default)]
struct Fifo {
    hashes: VecDeque<u64>,
    bytes: usize,
}

impl Fifo {
    fn push(&mut self, hash: u64, weight: u32) {
        self.hashes.push_back(hash);
        self.bytes += weight as usize;
    }
}

pub(super) struct Queues {
    value_capacity: usize,
    small: Fifo,
    main: Fifo,
    /// Absence has its own share, so a flood of it can't push values out. A place here is
    /// paid for until it reaches the front, even if its key has gained a value.
    absent_capacity: usize,
    absent: VecDeque<(u64, u32)>,
    absent_bytes: usize,
    /// Fingerprints of keys lately dropped from the small queue; a newer one takes the place.
    ghosts: Vec<u16>,
}

impl Queues {
    pub fn new(capacity: usize) -> Self {
        let absent_capacity = capacity / 16;
        Self {
            value_capacity: capacity - absent_capacity,
            small: Fifo::default(),
            main: Fifo::default(),
            absent_capacity,
            absent: VecDeque::new(),
            absent_bytes: 0,
            ghosts: vec![0],
        }
    }

    pub fn bytes(&self) -> usize {
        self.small.bytes + self.main.bytes + self.absent_bytes
    }

    /// A heavier item would empty the tier for its own sake.
    pub fn heaviest(&self) -> usize {
        self.value_capacity / 2
    }

    /// Accounts for a slot that replaces `old`, and gives its queue.
    pub fn place<T>(
        &mut self,
        hash: u64,
        weight: u32,
        holds: Holds,
        old: Option<&Slot<T>>,
    ) -> Queue {
        for (queue, fifo) in [(Queue::Small, &mut self.small), (Queue::Main, &mut self.main)] {
            if let Some(old) = old.filter(|old| old.is_in(queue)) {
                fifo.bytes = fifo.bytes - old.weight as usize + weight as usize;
                return queue;
            }
        }
        if holds == Holds::Absence {
            if old.is_none() {
                self.absent.push_back((hash, weight));
                self.absent_bytes += weight as usize;
            }
            Queue::Absent
        } else if *self.ghost(hash) == fingerprint(hash) {
            self.main.push(hash, weight);
            Queue::Main
        } else {
            self.small.push(hash, weight);
            Queue::Small
        }
    }

    /// Takes out slots until the rest fit.
    pub fn evict<T>(&mut self, slots: &Table<Slot<T>>) -> Vec<Slot<T>> {
        let mut evicted = Vec::new();
        while self.absent_bytes > self.absent_capacity
            && let Some((hash, weight)) = self.absent.pop_front()
        {
            self.absent_bytes -= weight as usize;
            if slots.read(hash).get(hash).is_some_and(|slot| slot.is_in(Queue::Absent)) {
                evicted.extend(slots.replace(hash, None));
            }
        }
        while self.small.bytes + self.main.bytes > self.value_capacity {
            let from_small = self.small.bytes > self.value_capacity / 10;
            let fifo = if from_small { &mut self.small } else { &mut self.main };
            let hash = fifo.hashes.pop_front().expect("a queue with bytes has slots");
            let shard = slots.read(hash);
            let slot = shard.get(hash).expect("a queued slot is in the map");
            fifo.bytes -= slot.weight as usize;
            match slot.uses.load(Relaxed) {
                0 => {
                    drop(shard);
                    evicted.extend(slots.replace(hash, None));
                    if from_small {
                        self.remember(hash);
                    }
                }
                uses => {
                    slot.uses.store(if from_small { 0 } else { uses - 1 }, Relaxed);
                    slot.queue.store(Queue::Main as u8, Relaxed);
                    self.main.push(hash, slot.weight);
                }
            }
        }
        evicted
    }

    fn remember(&mut self, hash: u64) {
        let slots = self.small.hashes.len() + self.main.hashes.len() + 1;
        if !(slots / 2..=slots * 2).contains(&self.ghosts.len()) {
            self.ghosts = vec![0; slots];
        }
        *self.ghost(hash) = fingerprint(hash);
    }

    fn ghost(&mut self, hash: u64) -> &mut u16 {
        let index = (u128::from(hash) * self.ghosts.len() as u128) >> 64;
        &mut self.ghosts[index as usize]
    }
}

fn fingerprint(hash: u64) -> u16 {
    hash as u16 | 1
}
