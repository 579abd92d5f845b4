//! Keeps one process's filter current: takes the shared one or builds it, and follows the log.

use std::panic::AssertUnwindSafe;
use std::sync::Arc;
use std::time::Duration;

use futures_util::stream::BoxStream;
use futures_util::{FutureExt, StreamExt};
use parking_lot::Mutex;
use tokio::task::{JoinSet, coop};
use tokio::time::{sleep, timeout};

use super::bloom::Bloom;
use super::shared::{Manifest, Shelf};
use super::{Filter, Log};
use crate::BoxError;
use crate::clock::Time;
use crate::hash_log::{LIFE, Position};
use crate::lock::{Lock, renewing};
use crate::origin::{Lane, Priority};
use crate::record::unique;
use crate::store::{Context, Record, Store, StoreError};

const REBUILD_AFTER: Duration = Duration::from_secs(3600);
/// A filter that lasts this long ends the backoff between scans.
const STEADY_AFTER: Duration = Duration::from_secs(30);
/// A scan that gives nothing for this long has failed.
const SCAN_STALL: Duration = Duration::from_secs(300);
/// Up to this many keys are held until their number is known. More take a second scan.
const BUFFERED_KEYS: usize = 1 << 20;

/// Begins a scan of the hashes of all the keys that exist.
pub(crate) type Scan = Box<dyn Fn() -> BoxStream<'static, Result<u64, BoxError>> + Send + Sync>;

pub(crate) struct Upkeep {
    pub filter: Arc<Filter>,
    pub log: Arc<Log>,
    pub version: u32,
    pub scan: Scan,
    pub lane: Lane,
    pub store: Arc<dyn Store>,
    pub context: Context,
    /// Whether the log lacks something that this process has failed to write.
    pub is_owed: Box<dyn Fn() -> bool + Send + Sync>,
    /// The epoch of the log's node. A filter from an earlier one may lack keys that the node lost.
    pub epoch: Box<dyn Fn() -> u64 + Send + Sync>,
    pub on_failure: Box<dyn Fn(BoxError) + Send + Sync>,
}

/// A complete filter, and how much of the log it has.
#[derive(Clone)]
struct Built {
    epoch: u64,
    build: u64,
    bloom: Arc<Bloom>,
    position: Position,
}

/// The filter that this process follows the log with.
type Current = Mutex<Option<Built>>;

/// What the builder remembers from one look at the store to the next.
#[derive(Default)]
struct Memory {
    epoch: u64,
    /// A published build that can't be fetched or caught up.
    broken: Option<u64>,
    /// A build that this process's own, unpublished one is newer than.
    outdone: Option<u64>,
    /// This process's scans since a published filter last became steady.
    scans: u32,
    rest_until: Time,
}

impl Upkeep {
    /// The upkeep ends when the tasks are dropped.
    pub fn start(self) -> JoinSet<()> {
        self.log.follow_with(&self.filter);
        let (follower, mut tasks) = (Arc::new((self, Current::default())), JoinSet::new());
        let builder = follower.clone();
        tasks.spawn(async move { follower.0.follow(&follower.1).await });
        tasks.spawn(async move { builder.0.maintain(&builder.1).await });
        tasks
    }

    async fn follow(&self, current: &Current) {
        loop {
            let built = current.lock().clone();
            *self.filter.unread.lock() = Default::default();
            let (asked, is_owed) = (self.context.clock.now(), (self.is_owed)());
            if let Some(Built { epoch, build, bloom, mut position }) = built
                && let Ok(whole) =
                    self.log.catch_up(&*self.store, |hash| bloom.insert(hash), &mut position).await
            {
                let (whole, is_owed) =
                    (whole && epoch == (self.epoch)(), is_owed || (self.is_owed)());
                match whole {
                    true => self.filter.trust(&bloom, asked + self.context.max_lag, is_owed),
                    false => self.filter.fail_open(),
                }
                let mut current = current.lock();
                if current.as_ref().is_some_and(|current| current.build == build) {
                    *current = whole.then_some(Built { epoch, build, bloom, position });
                }
            }
            // However fast keys are invalidated, the log is read at a bounded rate.
            sleep(Duration::from_millis(2)).await;
            let _ = timeout(self.context.max_lag / 4, self.filter.log_changed.notified()).await;
        }
    }

    async fn maintain(&self, current: &Current) {
        let mut memory = Memory::default();
        loop {
            memory.epoch = (self.epoch)();
            let key = format!("{}:{:x}", self.log.key, u64::from(self.version) ^ memory.epoch);
            let shelf = Shelf { store: &*self.store, key: &key };
            let renewed = self.renew(&shelf, current, &mut memory).await;
            if let Ok(Some(built)) = renewed {
                *current.lock() = Some(built);
                self.filter.log_changed.notify_one();
            }
            let has_one = current.lock().is_some();
            sleep(Duration::from_millis(if has_one { 1000 } else { 100 })).await;
        }
    }

    /// Gives a filter that is newer than the current one, if there is or should be one.
    async fn renew(
        &self,
        shelf: &Shelf<'_>,
        current: &Current,
        memory: &mut Memory,
    ) -> Result<Option<Built>, StoreError> {
        let (Some(head), _) = self.log.open(shelf.store).await? else { return Ok(None) };
        let record = shelf.store.read(shelf.key).await?.record;
        let manifest = record.as_ref().and_then(|record| Manifest::decode(&record.bytes));
        let own = current.lock().as_ref().map(|own| (own.build, own.bloom.is_overfull()));

        if let Some(manifest) = manifest
            && manifest.position.log == head.position.log
            && memory.broken != Some(manifest.build)
        {
            let behind =
                |(build, _)| build != manifest.build && memory.outdone != Some(manifest.build);
            if own.is_none_or(behind) {
                let fetched = self.fetch(shelf, &manifest, memory.epoch).await?;
                memory.broken = fetched.is_none().then_some(manifest.build);
                return Ok(fetched);
            }
            let age = LIFE.saturating_sub(record.as_ref().map_or(Duration::ZERO, |it| it.left));
            if age < REBUILD_AFTER && own == Some((manifest.build, false)) {
                if age >= STEADY_AFTER {
                    (memory.scans, memory.rest_until) = (0, Time::ZERO);
                }
                return Ok(None);
            }
        }
        if self.context.clock.now() < memory.rest_until {
            return Ok(None);
        }
        let Some(_turn) = self.lane.turn_to_scan() else { return Ok(None) };
        let lock_key = format!("{}:builder", shelf.key);
        let Some(mut lock) = Lock::try_take(shelf.store, &lock_key).await? else { return Ok(None) };
        let built = renewing(&mut lock, self.rebuild(shelf, record, manifest, memory)).await;
        lock.release().await;
        built.expect("a lock never stops its work")
    }

    async fn fetch(
        &self,
        shelf: &Shelf<'_>,
        manifest: &Manifest,
        epoch: u64,
    ) -> Result<Option<Built>, StoreError> {
        let Some(bloom) = shelf.fetch(manifest).await? else { return Ok(None) };
        let mut position = manifest.position;
        let whole =
            self.log.catch_up(shelf.store, |hash| bloom.insert(hash), &mut position).await?;
        Ok(whole.then(|| Built { epoch, build: manifest.build, bloom: Arc::new(bloom), position }))
    }

    async fn rebuild(
        &self,
        shelf: &Shelf<'_>,
        old_record: Option<Record>,
        old: Option<Manifest>,
        memory: &mut Memory,
    ) -> Result<Option<Built>, StoreError> {
        let record = shelf.store.read(shelf.key).await?.record;
        if record.as_ref().map(|new| &new.bytes) != old_record.as_ref().map(|old| &old.bytes) {
            // Another process published one just before it gave up the lock.
            return Ok(None);
        }
        // Before the scan: any key that the scan misses is logged after this point.
        let Some(head) = self.log.extend(shelf.store, &[]).await? else { return Ok(None) };
        let position = head.position;
        let (build, began) = (unique(), self.context.clock.now());
        let scan = AssertUnwindSafe(self.scan_all(old.map_or(0, |old| old.keys))).catch_unwind();
        let scanned = scan.await.unwrap_or_else(|_| Err("the stream of keys panicked".into()));

        let mut published = false;
        if let Ok(bloom) = &scanned {
            let replacing = record.as_ref().map(|record| &record.version);
            let outcome = shelf.publish(build, bloom, position, replacing).await;
            published = outcome.as_ref().is_ok_and(|&published| published);
            memory.outdone = old.map(|old| old.build).filter(|_| !published);
            match (outcome, old) {
                (Ok(true), Some(old)) => shelf.discard(old.build, old.words).await,
                (Ok(true), None) => {}
                (Ok(false), _) => shelf.discard(build, bloom.words().len()).await,
                (Err(error), _) => (self.on_failure)(error.into()),
            }
        }
        // A store that keeps losing the filter mustn't keep the origin scanning.
        let doublings = (memory.scans + u32::from(!published)).min(8);
        let now = self.context.clock.now();
        memory.rest_until = now + (now - began).max(Duration::from_millis(500) * (1 << doublings));
        memory.scans = (memory.scans + 1).min(8);
        let bloom = scanned.map_err(&self.on_failure).ok();
        Ok(bloom.map(|bloom| Built {
            epoch: memory.epoch,
            build,
            bloom: Arc::new(bloom),
            position,
        }))
    }

    async fn scan_all(&self, mut expected: u64) -> Result<Bloom, BoxError> {
        // A scan would hold the only place of a cap of one for too long.
        let _place = match self.lane.max_concurrency() {
            1 => None,
            _ => Some(self.lane.enter(Priority::Background, SCAN_STALL).await?),
        };
        if expected <= BUFFERED_KEYS as u64 {
            let mut hashes = Vec::new();
            let buffer = |hash| hashes.extend((hashes.len() < BUFFERED_KEYS).then_some(hash));
            expected = self.scan_once(buffer).await?;
            if expected == hashes.len() as u64 {
                let bloom = Bloom::for_keys(expected);
                for hash in hashes {
                    bloom.insert(hash);
                    coop::consume_budget().await;
                }
                return Ok(bloom);
            }
        }
        loop {
            let bloom = Bloom::for_keys(expected);
            expected = self.scan_once(|hash| bloom.insert(hash)).await?;
            if !bloom.is_overfull() {
                return Ok(bloom);
            }
        }
    }

    /// Gives the number of keys.
    async fn scan_once(&self, mut take: impl FnMut(u64)) -> Result<u64, BoxError> {
        let (mut chunks, mut count) = ((self.scan)().ready_chunks(1024), 0);
        while let Some(chunk) =
            timeout(SCAN_STALL, chunks.next()).await.map_err(|_| "the scan of keys stalled")?
        {
            count += chunk.len() as u64;
            chunk.into_iter().try_for_each(|hash| hash.map(&mut take))?;
            // A stream that is always ready would starve reads, and the lock's renewal.
            coop::consume_budget().await;
        }
        Ok(count)
    }
}
