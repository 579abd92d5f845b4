//! The in-process store: a bounded map that reports changes as Redis does.

use std::sync::Arc;

use bytes::Bytes;
use futures_util::FutureExt;
use parking_lot::Mutex;

use super::{
    Call, Context, Read, Record, Store, StoreStatus, Time, Version, Watch, Write, Written,
};

/// The map, the index and the allocator, for each record.
const OVERHEAD: usize = 200;

pub struct MemoryStore {
    context: Context,
    capacity: usize,
    watch: Arc<Watch>,
    records: Mutex<Records>,
}

#[derive(Default)]
struct Records {
    by_key: foldhash::HashMap<Arc<str>, Stored>,
    /// Eviction takes whatever is nearest its end, so absence goes before values.
    by_expiry: std::collections::BTreeSet<(Time, Arc<str>)>,
    size: usize,
}

struct Stored {
    bytes: Bytes,
    expires: Time,
    watched: bool,
}

impl Records {
    fn live(&mut self, key: &str, now: Time) -> Option<&mut Stored> {
        self.by_key.get_mut(key).filter(|stored| now < stored.expires)
    }

    /// Gives the key if someone was watching it.
    fn remove(&mut self, key: &str) -> Option<Arc<str>> {
        let (key, stored) = self.by_key.remove_entry(key)?;
        self.size -= key.len() + stored.bytes.len() + OVERHEAD;
        self.by_expiry.remove(&(stored.expires, key.clone()));
        stored.watched.then_some(key)
    }

    fn insert(&mut self, key: Arc<str>, stored: Stored) {
        self.size += key.len() + stored.bytes.len() + OVERHEAD;
        self.by_expiry.insert((stored.expires, key.clone()));
        self.by_key.insert(key, stored);
    }

    fn evict(&mut self, capacity: usize, now: Time, changed: &mut Vec<Arc<str>>) {
        while let Some((expires, key)) = self.by_expiry.first().cloned() {
            if now < expires && self.size <= capacity {
                break;
            }
            changed.extend(self.remove(&key));
        }
    }
}

impl MemoryStore {
    pub fn new(capacity: usize, context: Context) -> Self {
        let watch = Arc::new(Watch::new(Time::NEVER));
        Self { context, capacity, watch, records: Mutex::default() }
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
                records.insert(key.into(), Stored { bytes, expires: now + ttl, watched: watch });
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
                stored.watched = true;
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
