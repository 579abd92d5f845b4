//! One node of the simulated store: records, and Redis's one-shot tracking.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use bytes::Bytes;
use seawall::store::{Identity, Record, StoreError, Version, Write};
use tokio::time::Instant;

#[derive(Clone)]
struct Stored {
    bytes: Bytes,
    expires: Instant,
    /// Some keys' names are random, so a seed chooses among keys by this instead.
    serial: usize,
}

pub struct Node {
    /// Like Memcached's, the clock may move a whole tick at a time.
    tick: Duration,
    started: Instant,
    pub identity: Identity,
    pub run_began: Instant,
    records: BTreeMap<String, Stored>,
    /// What each write replaced, for a failover to put back.
    undo: Vec<(Instant, String, Option<Stored>)>,
    watchers: BTreeMap<String, BTreeSet<usize>>,
    /// Keys to push, and to which connections.
    pub outbox: Vec<(usize, String)>,
    pub out_of_memory_until: Instant,
    /// The keys of the leases taken here, and when.
    pub leases: Vec<(String, Instant)>,
    pub commands: usize,
    /// Those of them that were for entries and tags.
    pub entry_commands: usize,
    writes: usize,
}

impl Node {
    pub fn new(tick: Duration) -> Self {
        let started = Instant::now();
        let (records, undo, watchers, outbox) = Default::default();
        Self {
            tick,
            started,
            identity: Identity { run: 1, ..Identity::default() },
            run_began: started,
            records,
            undo,
            watchers,
            outbox,
            out_of_memory_until: started,
            leases: Vec::new(),
            commands: 0,
            entry_commands: 0,
            writes: 0,
        }
    }

    fn now(&self) -> Instant {
        let into_tick = self.started.elapsed().as_millis().checked_rem(self.tick.as_millis());
        Instant::now() - Duration::from_millis(into_tick.unwrap_or(0) as u64)
    }

    fn set(&mut self, key: &str, stored: Option<Stored>) {
        let old = match stored.clone() {
            Some(stored) => self.records.insert(key.to_owned(), stored),
            None => self.records.remove(key),
        };
        // Deleting a key that isn't there pushes nothing.
        if old.is_some() || stored.is_some() {
            self.undo.push((Instant::now(), key.to_owned(), old));
            let watchers = self.watchers.remove(key).unwrap_or_default();
            self.outbox.extend(watchers.into_iter().map(|watcher| (watcher, key.to_owned())));
        }
    }

    pub fn watch(&mut self, key: &str, connection: usize) {
        self.watchers.entry(key.to_owned()).or_default().insert(connection);
    }

    /// Keys expire only when they are touched, so that push comes as late as it can.
    pub fn read(&mut self, key: &str) -> Option<Record> {
        let Stored { bytes, expires, .. } = self.records.get(key)?.clone();
        if expires <= self.now() {
            self.set(key, None);
            return None;
        }
        Some(Record { version: Version::of(&bytes, None), bytes, left: expires - self.now() })
    }

    pub fn swap(
        &mut self,
        key: &str,
        expected: Option<&Version>,
        write: Write,
    ) -> Result<Option<Version>, StoreError> {
        if self.read(key).map(|record| record.version.stamp) != expected.map(|it| it.stamp.clone())
        {
            return Ok(None);
        }
        let Write::Put { bytes, ttl, .. } = write else {
            self.set(key, None);
            return Ok(Some(Version::of(&[], None)));
        };
        assert!(ttl.as_millis().is_multiple_of(self.tick.as_millis().max(1)) && !ttl.is_zero());
        if Instant::now() < self.out_of_memory_until || bytes.len() > 1 << 20 {
            return Err(StoreError::Refused("out of memory".into()));
        }
        let (version, serial) = (Version::of(&bytes, None), self.writes);
        self.writes += 1;
        // An entry's state is its 14th byte, and a renewal keeps the stamp.
        if bytes.starts_with(b"SW\x01E")
            && bytes[13] == 1
            && expected.is_none_or(|old| old.stamp != version.stamp)
        {
            self.leases.push((key.to_owned(), Instant::now()));
        }
        self.set(key, Some(Stored { bytes, expires: self.now() + ttl, serial }));
        Ok(Some(version))
    }

    pub fn delete(&mut self, key: &str) {
        self.set(key, None);
    }

    /// Oldest first.
    pub fn keys(&self) -> Vec<String> {
        let mut keys: Vec<_> = self.records.iter().map(|(key, it)| (it.serial, key)).collect();
        keys.sort_unstable();
        keys.into_iter().map(|(_, key)| key.clone()).collect()
    }

    pub fn flush(&mut self) {
        self.watchers.clear();
        self.keys().iter().for_each(|key| self.set(key, None));
    }

    /// Goes back to how it was this long ago, with no push.
    pub fn roll_back(&mut self, lost: Duration) {
        let (watchers, kept) = (
            std::mem::take(&mut self.watchers),
            self.undo.partition_point(|(time, ..)| time.elapsed() >= lost),
        );
        for (_, key, old) in Vec::from_iter(self.undo[kept..].iter().rev().cloned()) {
            self.set(&key, old);
        }
        // What was undone is gone for good, but a second rollback can go further back.
        self.undo.truncate(kept);
        self.watchers = watchers;
    }

    pub fn restart(&mut self) {
        self.identity = Identity { run: self.identity.run + 1, promoted: false, ..self.identity };
        self.run_began = Instant::now();
    }

    pub fn be_replaced_by_a_replica(&mut self) {
        let Identity { address, run, .. } = self.identity;
        self.identity =
            Identity { address: address + 1, run: run + 1, replication: run, promoted: true };
    }
}
