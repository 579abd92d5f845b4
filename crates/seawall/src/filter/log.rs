//! The log of keys that may have come to exist since a filter was built.
//!
//! Its head is one record, changed by compare-and-swap. When the head's tail grows long, it is
//! sealed into a segment that never changes. A chained hash shows a reader any gap.

use std::sync::{Arc, Weak};
use std::time::Duration;

use bytes::{Buf, BufMut};
use parking_lot::Mutex;
use tokio::sync::oneshot;
use tokio::time::sleep;
use xxhash_rust::xxh3::xxh3_64_with_seed;

use super::Filter;
use super::bloom::Bloom;
use crate::key::Keyspace;
use crate::record::{self, Kind, unique};
use crate::store::{Store, StoreError, Version};

/// How long the filter's records last: several rebuilds.
pub(super) const LIFE: Duration = Duration::from_secs(3 * 3600);
const SEAL_AT: usize = 4096;
const ATTEMPTS: u32 = 40;

/// A point between two segments of one log.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) struct Position {
    /// A log that was lost and begun again has another id.
    pub log: u64,
    sealed: u64,
    chain: u64,
}

impl Position {
    pub fn write(self, bytes: &mut Vec<u8>) {
        [self.log, self.sealed, self.chain].into_iter().for_each(|field| bytes.put_u64_le(field));
    }

    pub fn read(bytes: &mut &[u8]) -> Option<Self> {
        let mut field = || bytes.try_get_u64_le().ok();
        Some(Self { log: field()?, sealed: field()?, chain: field()? })
    }

    fn after(self, segment: &[u8]) -> Self {
        let chain = xxh3_64_with_seed(segment, self.chain);
        Self { log: self.log, sealed: self.sealed.wrapping_add(1), chain }
    }
}

pub(super) struct Head {
    pub position: Position,
    /// The hashes since the last segment, eight bytes each.
    tail: Vec<u8>,
}

impl Head {
    fn encode(&self) -> Vec<u8> {
        let mut bytes = record::begin(Kind::Log, unique(), 32 + self.tail.len());
        self.position.write(&mut bytes);
        bytes.put_slice(&self.tail);
        record::with_checksum(bytes)
    }

    pub fn decode(bytes: &[u8]) -> Option<Self> {
        let (_, mut rest) = record::open(Kind::Log, record::checked(bytes)?)?;
        let position = Position::read(&mut rest)?;
        // Part of a hash would put every later one out of step.
        rest.len().is_multiple_of(size_of::<u64>()).then(|| Self { position, tail: rest.to_vec() })
    }
}

type Appended = Result<bool, StoreError>;
type Append = (u64, oneshot::Sender<Appended>);

pub(crate) struct Log {
    pub key: String,
    /// This process's filters that follow the log.
    filters: Mutex<Vec<Weak<Filter>>>,
    /// Appends that wait for the next write. `None` while no task is writing.
    queue: Mutex<Option<Vec<Append>>>,
}

impl Log {
    pub fn new(name: &str, keys: &Keyspace) -> Self {
        let key = keys.record(format_args!("filter:{name}"));
        Self { key, filters: Mutex::default(), queue: Mutex::default() }
    }

    /// The cache whose log has this key, given without its namespace.
    pub fn name_in(key: &str) -> Option<&str> {
        key.strip_prefix(":filter:")
    }

    pub fn follow_with(&self, filter: &Arc<Filter>) {
        let mut filters = self.filters.lock();
        filters.retain(|filter| filter.strong_count() > 0);
        filters.push(Arc::downgrade(filter));
    }

    fn each_filter(&self, act: impl FnMut(Arc<Filter>)) {
        self.filters.lock().iter().filter_map(Weak::upgrade).for_each(act);
    }

    pub fn has_filters(&self) -> bool {
        self.filters.lock().iter().any(|filter| filter.strong_count() > 0)
    }

    pub fn wake_filters(&self) {
        self.each_filter(|filter| filter.log_changed.notify_one());
    }

    /// This process has deleted the log, or means to.
    pub fn fail_open_here(&self) {
        self.each_filter(|filter| filter.fail_open());
    }

    pub fn add_here(&self, hash: u64) {
        self.each_filter(|filter| filter.add(hash));
    }

    /// Gives false if there is no log. Then no filter is trusted, and the next one's scan
    /// begins after its log does, so it will see the key.
    pub async fn append(self: &Arc<Self>, store: &Arc<dyn Store>, hash: u64) -> Appended {
        let (reply, appended) = oneshot::channel();
        let first = {
            let mut queue = self.queue.lock();
            let first = queue.is_none();
            queue.get_or_insert_default().push((hash, reply));
            first
        };
        if first {
            // If the task is dropped with its runtime, the next append starts another.
            let (log, store) =
                (scopeguard::guard(self.clone(), |log| *log.queue.lock() = None), store.clone());
            tokio::spawn(async move {
                log.write_queued(&*store).await;
                scopeguard::ScopeGuard::into_inner(log);
            });
        }
        appended.await.unwrap_or_else(|_| Err(StoreError::Unreachable("shutting down".into())))
    }

    async fn write_queued(&self, store: &dyn Store) {
        let next_batch = || {
            let mut queue = self.queue.lock();
            let batch = queue.take().filter(|batch| !batch.is_empty());
            *queue = batch.as_ref().map(|_| Vec::new());
            batch
        };
        while let Some(batch) = next_batch() {
            let hashes: Vec<_> = batch.iter().flat_map(|(hash, _)| hash.to_le_bytes()).collect();
            let appended = self.extend(store, &hashes).await.map(|end| end.is_some());
            batch.into_iter().for_each(|(_, reply)| drop(reply.send(appended.clone())));
        }
    }

    /// Also renews the head's life. Gives where the head begins, if there is a log.
    pub(super) async fn extend(
        &self,
        store: &dyn Store,
        hashes: &[u8],
    ) -> Result<Option<Position>, StoreError> {
        for attempt in 0..ATTEMPTS {
            let (Some(mut head), version) = self.head(store).await? else { return Ok(None) };
            if head.tail.len() >= SEAL_AT {
                // Named by its content, so a writer that loses the race can't spoil the winner's.
                let sealed = head.position.after(&head.tail);
                let mut segment = Vec::with_capacity(24 + head.tail.len());
                head.position.write(&mut segment);
                segment.append(&mut head.tail);
                store
                    .swap(&self.segment_key(sealed), None, record::put(store, segment, LIFE))
                    .await?;
                head.position = sealed;
            }
            head.tail.put_slice(hashes);
            let write = record::put(store, head.encode(), LIFE);
            if store.swap(&self.key, version.as_ref(), write).await?.is_some() {
                return Ok(Some(head.position));
            }
            if attempt > 0 {
                sleep(Duration::from_millis(fastrand::u64(0..=attempt.into()))).await;
            }
        }
        // No refusal: the write is worth another try, and the log worth keeping.
        Err(StoreError::Unreachable("too many processes are writing the filter's log".into()))
    }

    fn segment_key(&self, end: Position) -> String {
        format!("{}:segment:{:x}", self.key, end.chain)
    }

    async fn head(&self, store: &dyn Store) -> Result<(Option<Head>, Option<Version>), StoreError> {
        let record = store.read(&self.key).await?.record;
        let head = record.as_ref().and_then(|record| Head::decode(&record.bytes));
        Ok((head, record.map(|record| record.version)))
    }

    /// The id of the log, which is begun if there is none.
    pub(super) async fn open(&self, store: &dyn Store) -> Result<Option<u64>, StoreError> {
        let (head, version) = self.head(store).await?;
        if let Some(head) = head {
            return Ok(Some(head.position.log));
        }
        let log = unique();
        let head = Head { position: Position { log, sealed: 0, chain: log }, tail: Vec::new() };
        let write = record::put(store, head.encode(), LIFE);
        Ok(store.swap(&self.key, version.as_ref(), write).await?.map(|_| log))
    }

    /// Adds to `bloom` all that was logged from `position` on, and moves `position` up.
    /// Gives false if any of it can't be had.
    pub(super) async fn catch_up(
        &self,
        store: &dyn Store,
        bloom: &Bloom,
        position: &mut Position,
    ) -> Result<bool, StoreError> {
        let insert = |hashes: &[u8]| {
            hashes.as_chunks().0.iter().for_each(|&hash| bloom.insert(u64::from_le_bytes(hash)));
        };
        let (Some(head), _) = self.head(store).await? else { return Ok(false) };
        // All of the tail each time: after a failover it may have been cut back and regrown.
        insert(&head.tail);
        let mut end = head.position;
        while end.log == position.log && end.sealed > position.sealed {
            let Some(segment) = store.read(&self.segment_key(end)).await?.record else { break };
            let mut hashes = &segment.bytes[..];
            let start = Position::read(&mut hashes).filter(|start| start.after(hashes) == end);
            let Some(start) = start else { break };
            insert(hashes);
            end = start;
        }
        let whole = end == *position;
        if whole {
            *position = head.position;
        }
        Ok(whole)
    }
}
