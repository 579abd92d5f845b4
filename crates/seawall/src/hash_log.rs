//! A log of hashes in the store, which any process can add to.
//!
//! Its head is one record, changed by compare-and-swap. When the head's tail grows long, it is
//! sealed into a segment that never changes. A chained hash shows a reader any gap.

use std::sync::Arc;
use std::time::Duration;

use bytes::{Buf, BufMut};
use parking_lot::Mutex;
use tokio::sync::oneshot;
use tokio::time::sleep;
use xxhash_rust::xxh3::xxh3_64_with_seed;

use crate::record::{self, Kind, unique};
use crate::store::{Read, Store, StoreError, Version, Watch};

/// How long the head lasts after its last write.
pub(crate) const LIFE: Duration = Duration::from_secs(3 * 3600);
const SEAL_AT: usize = 4096;
const ATTEMPTS: u32 = 40;
/// [`HashLog::since`] goes back no further than this many segments.
const LONGEST_WALK: u16 = 256;

/// A point in a log, in 62 bits: the low bits of its count of segments, the number of hashes after
/// those, and a digest of all that came before. So it matches no other log, and no other history.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct Cursor(pub u64);

impl Cursor {
    fn after(position: Position, tail: &[u8]) -> Self {
        let (sealed, hashes) = (position.sealed as u16, (tail.len() / 8) as u16);
        Self(
            xxh3_64_with_seed(tail, position.chain) >> 34 << 32
                | u64::from(sealed) << 16
                | u64::from(hashes),
        )
    }
}

/// A point between two segments of one log.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct Position {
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

pub(crate) struct Head {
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

    pub fn cursor(&self) -> Cursor {
        Cursor::after(self.position, &self.tail)
    }

    pub fn decode(bytes: &[u8]) -> Option<Self> {
        let (_, mut rest) = record::open(Kind::Log, record::checked(bytes)?)?;
        let position = Position::read(&mut rest)?;
        // Part of a hash would put every later one out of step.
        rest.len().is_multiple_of(size_of::<u64>()).then(|| Self { position, tail: rest.to_vec() })
    }
}

type Appended = Result<Option<Cursor>, StoreError>;
type Append = (u64, oneshot::Sender<Appended>);

pub(crate) struct HashLog {
    pub key: String,
    segment_life: Duration,
    /// Appends that wait for the next write. `None` while no task is writing.
    queue: Mutex<Option<Vec<Append>>>,
}

fn each_hash(hashes: &[u8]) -> impl Iterator<Item = u64> {
    hashes.as_chunks().0.iter().map(|&hash| u64::from_le_bytes(hash))
}

impl HashLog {
    pub fn new(key: String, segment_life: Duration) -> Self {
        Self { key, segment_life, queue: Mutex::default() }
    }

    /// Gives the log's new end, or `None` if there is no log. Then nobody is following one, and
    /// whoever begins the next will look at the origin only afterwards.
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
            let appended =
                self.extend(store, &hashes).await.map(|head| head.as_ref().map(Head::cursor));
            batch.into_iter().for_each(|(_, reply)| drop(reply.send(appended.clone())));
        }
    }

    /// Also renews the head's life. Gives the new head, if there is a log.
    pub(crate) async fn extend(
        &self,
        store: &dyn Store,
        hashes: &[u8],
    ) -> Result<Option<Head>, StoreError> {
        for attempt in 0..ATTEMPTS {
            let (Some(mut head), version) = self.head(store).await? else { return Ok(None) };
            if head.tail.len() >= SEAL_AT {
                // Named by its content, so a writer that loses the race can't spoil the winner's.
                let sealed = head.position.after(&head.tail);
                let mut segment = Vec::with_capacity(24 + head.tail.len());
                head.position.write(&mut segment);
                segment.append(&mut head.tail);
                store
                    .swap(
                        &self.segment_key(sealed),
                        None,
                        record::put(store, segment, self.segment_life),
                    )
                    .await?;
                head.position = sealed;
            }
            head.tail.put_slice(hashes);
            let write = record::put(store, head.encode(), LIFE);
            if store.swap(&self.key, version.as_ref(), write).await?.is_some() {
                return Ok(Some(head));
            }
            if attempt > 0 {
                sleep(Duration::from_millis(fastrand::u64(0..=attempt.into()))).await;
            }
        }
        // No refusal: the write is worth another try, and the log worth keeping.
        Err(StoreError::Unreachable("too many processes are writing one log".into()))
    }

    fn segment_key(&self, end: Position) -> String {
        format!("{}:segment:{:x}", self.key, end.chain)
    }

    async fn head(&self, store: &dyn Store) -> Result<(Option<Head>, Option<Version>), StoreError> {
        let record = store.read(&self.key).await?.record;
        let head = record.as_ref().and_then(|record| Head::decode(&record.bytes));
        Ok((head, record.map(|record| record.version)))
    }

    /// The head of the log, which is begun if there is none. Also gives the watch on it.
    pub async fn open(
        &self,
        store: &dyn Store,
    ) -> Result<(Option<Head>, Option<Arc<Watch>>), StoreError> {
        let Read { record, watch } = store.read(&self.key).await?;
        if let Some(head) = record.as_ref().and_then(|record| Head::decode(&record.bytes)) {
            return Ok((Some(head), watch));
        }
        let log = unique();
        let head = Head { position: Position { log, sealed: 0, chain: log }, tail: Vec::new() };
        let (version, write) =
            (record.map(|record| record.version), record::put(store, head.encode(), LIFE));
        Ok(match store.swap(&self.key, version.as_ref(), write).await? {
            Some(_) => (Some(head), None),
            None => (self.head(store).await?.0, None),
        })
    }

    /// The hashes of the segment that ends at `end`, and where it starts.
    async fn segment(
        &self,
        store: &dyn Store,
        end: Position,
    ) -> Result<Option<(Position, Vec<u8>)>, StoreError> {
        let Some(segment) = store.read(&self.segment_key(end)).await?.record else {
            return Ok(None);
        };
        let mut hashes = &segment.bytes[..];
        let start = Position::read(&mut hashes).filter(|start| start.after(hashes) == end);
        Ok(start.map(|start| (start, hashes.to_vec())))
    }

    /// Gives `take` all that was logged from `position` on, and moves `position` up.
    /// Gives false if any of it can't be had.
    pub async fn catch_up(
        &self,
        store: &dyn Store,
        take: impl Fn(u64),
        position: &mut Position,
    ) -> Result<bool, StoreError> {
        let (Some(head), _) = self.head(store).await? else { return Ok(false) };
        // All of the tail each time: after a failover it may have been cut back and regrown.
        each_hash(&head.tail).for_each(&take);
        let mut end = head.position;
        while end.log == position.log && end.sealed > position.sealed {
            let Some((start, hashes)) = self.segment(store, end).await? else { break };
            each_hash(&hashes).for_each(&take);
            end = start;
        }
        let whole = end == *position;
        if whole {
            *position = head.position;
        }
        Ok(whole)
    }

    /// Exactly what was logged after `cursor`, or `None` if that can't be known.
    pub async fn since(
        &self,
        store: &dyn Store,
        cursor: Cursor,
    ) -> Result<Option<Vec<u64>>, StoreError> {
        let (Some(Head { mut position, mut tail }), _) = self.head(store).await? else {
            return Ok(None);
        };
        let (segments, mut logged) =
            ((position.sealed as u16).wrapping_sub((cursor.0 >> 16) as u16), Vec::new());
        if segments > LONGEST_WALK {
            return Ok(None);
        }
        for _ in 0..segments {
            logged.extend(each_hash(&tail));
            let Some(earlier) = self.segment(store, position).await? else { return Ok(None) };
            (position, tail) = earlier;
        }
        let split = tail.split_at_checked(8 * usize::from(cursor.0 as u16));
        let Some((_, after)) =
            split.filter(|(before, _)| Cursor::after(position, before) == cursor)
        else {
            return Ok(None);
        };
        logged.extend(each_hash(after));
        Ok(Some(logged))
    }
}
