//! The list of the fleet's processes. Without the store, each takes its part of a budget by it.
//!
//! A process puts itself on the list, and keeps a presence record alive. Each looks after the next
//! one on the list, and takes off those whose presence has lapsed.

use std::sync::Arc;
use std::time::Duration;

use bytes::{Buf, BufMut};
use futures_util::future::try_join_all;
use parking_lot::Mutex;
use tokio::sync::Notify;
use tokio::time::{Instant, timeout};
use xxhash_rust::xxh3::xxh3_64;

use crate::clock::LONGEST;
use crate::key::Keyspace;
use crate::record::{self, Kind, unique};
use crate::store::{Store, StoreError, Version, Write};
use crate::tags::Tag;

const PRESENCE_EVERY: Duration = Duration::from_secs(5);
const PRESENCE_LIFE: Duration = Duration::from_secs(20);
const LOOK_EVERY: Duration = Duration::from_millis(250);
/// How often the list is read where the store can't say that it has changed.
const POLL_EVERY: Duration = Duration::from_secs(1);

#[derive(Clone, Copy, PartialEq)]
struct Member {
    process: u64,
    /// Two bits for each budget that it uses. One that seems to use more only makes shares smaller.
    budgets: u64,
}

fn bits(budget: &str) -> u64 {
    let hash = xxh3_64(budget.as_bytes());
    1 << (hash % 64) | 1 << (hash / 64 % 64)
}

pub(crate) struct Members {
    store: Arc<dyn Store>,
    keys: Keyspace,
    /// Hears the pushes for the list.
    list: Arc<Tag>,
    me: Mutex<Member>,
    last_seen: Mutex<Vec<Member>>,
    joined: Notify,
}

/// What the task remembers from one round to the next.
#[derive(Default)]
struct Memory {
    presence: Option<(Version, Instant)>,
    /// When the list was read, and the count of pushes before that if a change would be pushed.
    read: Option<(Instant, Option<u64>)>,
}

impl Members {
    pub const KEY: &str = "members";

    pub fn new(store: Arc<dyn Store>, keys: Keyspace, list: Arc<Tag>) -> Self {
        let me = Mutex::new(Member { process: unique(), budgets: 0 });
        Self { store, keys, list, me, last_seen: Mutex::default(), joined: Notify::new() }
    }

    /// Says that this process uses the budget with this key.
    pub fn join(&self, budget: &str) {
        self.me.lock().budgets |= bits(budget);
        self.joined.notify_one();
    }

    /// How many processes were last seen to use it.
    pub fn count(&self, budget: &str) -> usize {
        let bits = bits(budget);
        self.last_seen.lock().iter().filter(|member| member.budgets & bits == bits).count()
    }

    /// Runs until it is dropped.
    pub async fn run(self: Arc<Self>) {
        let mut memory = Memory::default();
        loop {
            let pause = match self.keep_listed(&mut memory).await {
                Ok(()) => LOOK_EVERY,
                Err(_) => {
                    memory.read = None;
                    POLL_EVERY
                }
            };
            let _ = timeout(pause, self.joined.notified()).await;
        }
    }

    async fn keep_listed(&self, memory: &mut Memory) -> Result<(), StoreError> {
        let (me, now) = (*self.me.lock(), Instant::now());
        if me.budgets == 0 {
            return Ok(());
        }
        let mut gone = Vec::new();
        let is_due = memory.presence.as_ref().is_none_or(|(_, at)| now >= *at + PRESENCE_EVERY);
        if is_due {
            let version = memory.presence.take().map(|(version, _)| version);
            memory.presence = self.write_presence(me.process, version).await?.map(|it| (it, now));
            gone = self.find_the_gone(me.process).await?;
        }
        let is_current = match memory.read {
            // A push is lost with its connection, so even a watched list is read now and then.
            Some((at, Some(changes))) => changes == self.list.changes() && now < at + PRESENCE_LIFE,
            Some((at, None)) => now < at + POLL_EVERY,
            None => false,
        };
        if is_current && gone.is_empty() && self.last_seen.lock().contains(&me) {
            return Ok(());
        }
        for attempt in 0..8 {
            let changes = self.list.changes();
            let read = self.store.read(&self.list.key).await?;
            let found = read.record.as_ref().map_or_else(Vec::new, |record| decode(&record.bytes));
            let mut list = found.clone();
            list.retain(|it| {
                !gone.contains(&it.process) && (it.process != me.process || *it == me)
            });
            list.extend((!list.contains(&me)).then_some(me));
            memory.read = Some((now, read.watch.map(|_| changes)));
            let write = record::put(&*self.store, encode(&list), LONGEST);
            let version = read.record.map(|record| record.version);
            if list == found
                || self.store.swap(&self.list.key, version.as_ref(), write).await?.is_some()
            {
                *self.last_seen.lock() = list;
                break;
            }
            tokio::time::sleep(Duration::from_millis(fastrand::u64(..2 << attempt))).await;
        }
        Ok(())
    }

    fn presence_key(&self, process: u64) -> String {
        self.keys.record(format_args!("process:{process:016x}"))
    }

    async fn write_presence(
        &self,
        process: u64,
        last: Option<Version>,
    ) -> Result<Option<Version>, StoreError> {
        // Its stamp stays the same, so it is either this record or missing.
        let (key, bytes) = (self.presence_key(process), record::begin(Kind::Token, process, 0));
        let (known, write) =
            (Version::of(&bytes, None), record::put(&*self.store, bytes, PRESENCE_LIFE));
        for expected in if last.is_some() { [last, None] } else { [None, Some(known)] } {
            if let Some(written) = self.store.swap(&key, expected.as_ref(), write.clone()).await? {
                return Ok(Some(written.version));
            }
        }
        Ok(None)
    }

    /// If the next process on the list is gone, all that are.
    async fn find_the_gone(&self, me: u64) -> Result<Vec<u64>, StoreError> {
        let mut others = Vec::from_iter(self.last_seen.lock().iter().map(|member| member.process));
        let after_me =
            others.iter().position(|&process| process == me).map_or(0, |index| index + 1);
        others.rotate_left(after_me);
        others.retain(|&process| process != me);
        let if_gone = async |process| {
            let read = self.store.read(&self.presence_key(process)).await?;
            Ok::<_, StoreError>(read.record.is_none().then_some(process))
        };
        match others.first() {
            Some(&next) if if_gone(next).await?.is_some() => {
                Ok(try_join_all(Vec::from_iter(others.into_iter().map(&if_gone)))
                    .await?
                    .into_iter()
                    .flatten()
                    .collect())
            }
            _ => Ok(Vec::new()),
        }
    }

    /// For a process that is about to exit. If this fails, its presence lapses by itself.
    pub async fn leave(&self) {
        let process = {
            let mut me = self.me.lock();
            me.budgets = 0;
            me.process
        };
        let Ok(Some(record)) = self.store.read(&self.list.key).await.map(|read| read.record) else {
            return;
        };
        let mut list = decode(&record.bytes);
        list.retain(|member| member.process != process);
        let write = if list.is_empty() {
            Write::Remove
        } else {
            record::put(&*self.store, encode(&list), LONGEST)
        };
        let _ = self.store.swap(&self.list.key, Some(&record.version), write).await;
    }
}

fn encode(list: &[Member]) -> Vec<u8> {
    let mut bytes = record::begin(Kind::Members, unique(), 16 * list.len());
    list.iter().flat_map(|it| [it.process, it.budgets]).for_each(|field| bytes.put_u64_le(field));
    bytes
}

fn decode(bytes: &[u8]) -> Vec<Member> {
    let member = |fields: &[u8; 16]| {
        let mut fields = &fields[..];
        Member { process: fields.get_u64_le(), budgets: fields.get_u64_le() }
    };
    record::open(Kind::Members, bytes)
        .map_or(&[][..], |(_, list)| list)
        .as_chunks()
        .0
        .iter()
        .map(member)
        .collect()
}
