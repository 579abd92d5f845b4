//! The in-process store: a bounded map that reports changes as Redis does.

use std::collections::BTreeMap;
use std::sync::Arc;

use bytes::Bytes;
use futures_util::FutureExt;

use super::{
    Call, Context, Read, Record, Store, StoreStatus, Time, Version, Watch, Write, Written,
};
use crate::sync::Mutex;

/// The map, the index and the allocator, for each record.
const OVERHEAD: usize = 256;

pub struct MemoryStore {
    context: Context,
    capacity: usize,
    class_of: fn(&[u8]) -> Class,
    watch: Arc<Watch>,
    records: Mutex<Records>,
}

/// Records leave their class in the order that they were written, but one that
/// was read since its last turn gets another.
#[derive(Clone, Copy, PartialEq)]
pub enum Class {
    /// Has a sixteenth of a full store, so that a flood of it can't push values out.
    Absence,
    /// Has a quarter. Many entries may depend on one.
    Token,
    Value,
    /// Goes last, since a load without its lease is wasted.
    Lease,
}

#[derive(Default)]
struct Records {
    by_key: foldhash::HashMap<Arc<str>, Stored>,
    queues: [BTreeMap<u64, Arc<str>>; 4],
    sizes: [usize; 4],
    writes: u64,
}

struct Stored {
    bytes: Bytes,
    expires: Time,
    watched: bool,
    read: bool,
    class: Class,
    turn: u64,
}

impl Records {
    fn live(&mut self, key: &str, now: Time) -> Option<&mut Stored> {
        self.by_key.get_mut(key).filter(|stored| now < stored.expires)
    }

    fn take(&mut self, key: &str) -> Option<(Arc<str>, Stored)> {
        let (key, stored) = self.by_key.remove_entry(key)?;
        self.sizes[stored.class as usize] -= key.len() + stored.bytes.len() + OVERHEAD;
        self.queues[stored.class as usize].remove(&stored.turn);
        Some((key, stored))
    }

    /// Gives the key if someone was watching it.
    fn remove(&mut self, key: &str) -> Option<Arc<str>> {
        self.take(key).and_then(|(key, stored)| stored.watched.then_some(key))
    }

    fn insert(&mut self, key: Arc<str>, stored: Stored) {
        self.writes += 1;
        self.sizes[stored.class as usize] += key.len() + stored.bytes.len() + OVERHEAD;
        self.queues[stored.class as usize].insert(self.writes, key.clone());
        self.by_key.insert(key, Stored { turn: self.writes, ..stored });
    }

    fn oldest(&self, class: Class) -> Option<Arc<str>> {
        self.queues[class as usize].values().next().cloned()
    }

    fn evict(&mut self, capacity: usize, now: Time, changed: &mut Vec<Arc<str>>) {
        let classes = [Class::Value, Class::Absence, Class::Token, Class::Lease];
        for class in classes {
            while let Some(key) = self.oldest(class).filter(|key| self.live(key, now).is_none()) {
                changed.extend(self.remove(&key));
            }
        }
        while self.sizes.iter().sum::<usize>() > capacity {
            let shares =
                [(Class::Absence, capacity / 16), (Class::Token, capacity / 4)].into_iter();
            let crowding = shares.filter(|&(class, share)| self.sizes[class as usize] > share);
            let oldest =
                crowding.map(|(class, _)| class).chain(classes).find_map(|it| self.oldest(it));
            let (key, stored) =
                oldest.and_then(|key| self.take(&key)).expect("something is stored");
            if stored.read {
                self.insert(key, Stored { read: false, ..stored });
            } else if stored.watched {
                changed.push(key);
            }
        }
    }
}

impl MemoryStore {
    pub fn new(capacity: usize, class_of: fn(&[u8]) -> Class, context: Context) -> Self {
        let watch = Arc::new(Watch::new(Time::NEVER));
        Self { context, capacity, class_of, watch, records: Mutex::default() }
    }

    fn swap_now(&self, key: &str, expected: Option<&Version>, write: Write) -> Option<Written> {
        let now = self.context.clock.now();
        let mut records = self.records.lock();
        let found = records.live(key, now).map(|stored| Version::of(&stored.bytes, None).stamp);
        if found.as_ref() != expected.map(|version| &version.stamp) {
            return None;
        }
        let mut changed = Vec::from_iter(records.remove(key));
        let written = match write {
            Write::Put { bytes, ttl, watch } => {
                let version = Version::of(&bytes, None);
                let (class, expires) = ((self.class_of)(&bytes), now + ttl);
                let stored = Stored { bytes, expires, watched: watch, read: false, class, turn: 0 };
                records.insert(key.into(), stored);
                Written { version, watch: watch.then(|| self.watch.clone()) }
            }
            Write::Remove => Written { version: Version::of(&[], None), watch: None },
        };
        records.evict(self.capacity, now, &mut changed);
        drop(records);
        changed.iter().for_each(|key| self.context.listener.changed(key.as_bytes()));
        Some(written)
    }
}

impl Store for MemoryStore {
    fn read<'a>(&'a self, key: &'a str) -> Call<'a, Read> {
        async move {
            let now = self.context.clock.now();
            let record = self.records.lock().live(key, now).map(|stored| {
                (stored.watched, stored.read) = (true, true);
                let version = Version::of(&stored.bytes, None);
                Record { bytes: stored.bytes.clone(), left: stored.expires - now, version }
            });
            let watch = record.is_some().then(|| self.watch.clone());
            Ok(Read { record, watch })
        }
        .boxed()
    }

    fn swap<'a>(
        &'a self,
        key: &'a str,
        expected: Option<&'a Version>,
        write: Write,
    ) -> Call<'a, Option<Written>> {
        async move { Ok(self.swap_now(key, expected, write)) }.boxed()
    }

    fn delete<'a>(&'a self, key: &'a str) -> Call<'a, ()> {
        async move {
            let watched = self.records.lock().remove(key);
            if watched.is_some() {
                self.context.listener.changed(key.as_bytes());
            }
            Ok(())
        }
        .boxed()
    }

    fn node_of(&self, _key: &str) -> usize {
        0
    }

    fn status(&self) -> StoreStatus {
        StoreStatus { kind: "in-process", pushes: true, nodes: 1, nodes_up: 1 }
    }
}
