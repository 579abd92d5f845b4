//! The log of tags that were invalidated lately, which fences a tag that a load names late.
//!
//! A tag's token can't do that alone:
//!
//! 1. A load reads a row.
//! 2. The row changes, and its tag is invalidated.
//! 3. The load names the tag, and finds or makes a token that nobody is going to delete.
//!
//! So an invalidation logs its tag before it deletes the token, and a fill reads the log after it
//! has read its tokens. Either the fill finds the tag in the log, or the deletion is still to come.

use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use xxhash_rust::xxh3::xxh3_64;

use crate::clock::Time;
use crate::hash_log::{Cursor, HashLog};
use crate::key::Keyspace;
use crate::store::{Store, StoreError, Watch};
use crate::tags::{Role, Tag, Tags};

/// A load that takes longer than this isn't stored, if many tags were invalidated meanwhile.
const SEGMENT_LIFE: Duration = Duration::from_secs(120);
/// How far behind the log's end may be known, for a cache that has never had dependencies:
/// where a change is pushed, and where it isn't.
const IDLE_LAG: [Duration; 2] = [Duration::from_millis(20), Duration::from_secs(1)];

pub(crate) struct TagLog {
    pub log: Arc<HashLog>,
    /// Hears the pushes for the log's head.
    head: Arc<Tag>,
    known: Mutex<Known>,
}

/// Where the log ended when it was last read. Any earlier point is safe too, but a load that
/// starts from one may be taken for older than it is, and not be stored.
#[derive(Default)]
struct Known {
    end: Option<Cursor>,
    asked: Time,
    changes: u64,
    watch: Option<Arc<Watch>>,
}

impl TagLog {
    pub fn new(keys: &Keyspace, tags: &Tags) -> Self {
        let key = keys.record("tag-log");
        let head = tags.named(&key, Role::TAG);
        Self { log: Arc::new(HashLog::new(key, SEGMENT_LIFE)), head, known: Mutex::default() }
    }

    pub fn end(&self) -> Option<Cursor> {
        self.known.lock().end
    }

    /// Whether [`end`](Self::end) may be behind.
    pub fn is_behind(&self, now: Time) -> bool {
        let known = self.known.lock();
        known.end.is_none()
            || known.changes != self.head.changes()
            || !known.watch.as_ref().is_some_and(|it| it.holds_at(now))
    }

    /// The same, but true only once in a while.
    pub fn is_due(&self, now: Time) -> bool {
        let mut known = self.known.lock();
        let is_due = known.end.is_none()
            || now >= known.asked + IDLE_LAG[usize::from(known.watch.is_none())];
        if is_due {
            known.asked = now;
        }
        drop(known);
        is_due && self.is_behind(now)
    }

    /// If this fails, the loads that follow can't store dependencies.
    pub async fn refresh(&self, store: &dyn Store, asked: Time) {
        let changes = self.head.changes();
        if let Ok((Some(head), watch)) = self.log.open(store).await {
            *self.known.lock() = Known { end: Some(head.cursor()), asked, changes, watch };
        }
    }

    /// Logs the tag with this key.
    pub async fn append(&self, store: &Arc<dyn Store>, key: &str) -> Result<(), StoreError> {
        match self.log.append(store, xxh3_64(key.as_bytes())).await {
            Ok(end) => self.known.lock().end = end,
            Err(error @ StoreError::Unreachable(_)) => return Err(error),
            // A store that is full still deletes, and without the log no load under way is stored.
            Err(_) => store.delete(&self.log.key).await?,
        }
        Ok(())
    }

    /// Whether it is certain that none of `tags` has been logged since `start`.
    pub async fn lacks(
        &self,
        store: &dyn Store,
        tags: &[Arc<Tag>],
        start: Cursor,
    ) -> Result<bool, StoreError> {
        let Some(logged) = self.log.since(store, start).await? else {
            self.known.lock().end = None;
            return Ok(false);
        };
        let logged = foldhash::HashSet::from_iter(logged);
        Ok(!tags.iter().any(|tag| logged.contains(&xxh3_64(tag.key.as_bytes()))))
    }
}
