//! Sends invalidations to the store, and keeps at those that fail.

use std::sync::Arc;
use std::time::Duration;

use futures_util::future::{join, join_all};
use tokio::runtime::Handle;
use tokio::time::{sleep, timeout};

use super::backlog::{Act, Notice};
use super::{Family, Site};
use crate::Error;
use crate::clock::Time;
use crate::store::StoreError;

const RETRY_EVERY: Duration = Duration::from_millis(250);
/// Notices in flight at once.
const CHUNK: usize = 1024;

/// Notices on their way. Whatever is left when this is dropped is owed, so a caller
/// that is cancelled loses nothing.
struct Unsent<'a> {
    site: &'a Arc<Site>,
    notices: Vec<Notice>,
    failed: Vec<Notice>,
}

impl Drop for Unsent<'_> {
    fn drop(&mut self) {
        self.failed.append(&mut self.notices);
        if !self.failed.is_empty() {
            self.site.process.owe(std::mem::take(&mut self.failed));
        }
        self.site.tend();
    }
}

impl Site {
    pub async fn invalidate_keys(
        self: &Arc<Self>,
        family: &Arc<Family>,
        keys: Vec<String>,
    ) -> Result<(), Error> {
        let mut notices = Vec::with_capacity(2 * keys.len());
        for key in keys {
            let delete = Notice::delete(key, family);
            // Even without a filter of its own: another process's cache of this name may have one.
            notices.extend([delete.clone().admission(), delete]);
        }
        self.invalidate(notices, family.settle()).await
    }

    pub async fn invalidate_tag(self: &Arc<Self>, tag: &str) -> Result<(), Error> {
        let (key, family) = (self.tag_key(tag)?.into(), &self.process.tagged);
        let notice = Notice { key, act: Act::DeleteTag, family: family.clone() };
        self.invalidate(vec![notice], family.settle()).await
    }

    pub async fn clear(self: &Arc<Self>, family: &Arc<Family>) -> Result<(), Error> {
        let notices = family.clear_keys(&self.process.keys).map(|key| Notice::delete(key, family));
        self.invalidate(notices.collect(), family.settle()).await
    }

    /// Adds a key to the fleet's filter, in the background.
    pub fn admit(self: &Arc<Self>, family: &Arc<Family>, key: &str) {
        let notices = vec![Notice::delete(key, family).admission()];
        drop(Unsent { site: self, notices, failed: Vec::new() });
    }

    async fn invalidate(
        self: &Arc<Self>,
        notices: Vec<Notice>,
        settle: Duration,
    ) -> Result<(), Error> {
        // Dropped after `unsent`, so that a notice is owed before it stops being counted.
        let _under_way = self.process.begin_invalidation();
        if !settle.is_zero() {
            self.process.backlog.repeat(&notices, self.now() + settle);
        }
        let mut unsent = Unsent { site: self, notices, failed: Vec::new() };
        let mut result = Ok(());
        while !unsent.notices.is_empty() {
            let from = unsent.notices.len().saturating_sub(CHUNK);
            let outcomes = self.send_all(&unsent.notices[from..]).await;
            for (notice, outcome) in unsent.notices.drain(from..).zip(outcomes) {
                let Err(error) = outcome else { continue };
                let optional = notice.act == Act::Admit && !notice.family.log.has_filters();
                if !optional {
                    result = Err(error.into());
                }
                unsent.failed.push(notice);
            }
        }
        result
    }

    async fn send_all(&self, notices: &[Notice]) -> Vec<Result<(), StoreError>> {
        let failures = self.process.backlog.failures();
        let outcomes = join_all(notices.iter().map(|notice| self.send(notice, failures))).await;
        outcomes.iter().filter_map(|outcome| outcome.as_ref().err()).for_each(|it| self.note(it));
        outcomes
    }

    async fn send(&self, notice: &Notice, failures: u64) -> Result<(), StoreError> {
        let (process, key, family) = (&self.process, &*notice.key, &notice.family);
        let written = match notice.act {
            Act::Admit => {
                match family.log.append(&self.store, process.keys.fleet_hash(key)).await {
                    Ok(logged) => (logged || family.log.has_filters()).then_some(&*family.log.key),
                    Err(error @ StoreError::Unreachable(_)) => return Err(error),
                    // A store that is full still deletes, and without its log every filter fails open.
                    Err(refusal) => {
                        self.note(&refusal);
                        Box::pin(self.send(&Notice::delete(&*family.log.key, family), failures))
                            .await?;
                        Some(&*family.log.key)
                    }
                }
            }
            _ if !process.keys.is_record(key) => {
                self.delete_with_copies(family, key).await?;
                Some(key)
            }
            _ => self.store.delete(key).await.map(|()| Some(key))?,
        };
        let node = written.map(|key| self.store.node_of(key));
        if !process.backlog.land(notice.clone(), node, failures, self.now()) {
            process.owe(vec![notice.clone()]);
        }
        process.apply(notice);
        Ok(())
    }

    /// Copies lapse within `max_lag` anyway; deleting them only makes that sooner.
    async fn delete_with_copies(&self, family: &Family, key: &str) -> Result<(), StoreError> {
        let copies = family.copy_keys(self, key);
        // The entry goes first, or a copy could be filled from it again.
        self.store.delete(key).await?;
        if !copies.is_empty() {
            let (hash, now) = (self.process.keys.hash(key), self.now());
            family.outdated_copies.note(hash, (), now, now + self.context.max_lag);
            join_all(copies.iter().map(|copy| self.store.delete(copy))).await;
        }
        Ok(())
    }

    fn tend(self: &Arc<Self>) {
        if let Ok(runtime) = Handle::try_current()
            && self.process.backlog.needs_tending()
        {
            runtime.spawn(self.clone().tend_backlog());
        }
    }

    async fn tend_backlog(self: Arc<Self>) {
        let backlog = &self.process.backlog;
        while backlog.keep_tending(self.now()) {
            let repeat_in = backlog.next_repeat().unwrap_or(Time::NEVER) - self.now();
            let _ = timeout(repeat_in.min(RETRY_EVERY), backlog.wake.notified()).await;
            let ((), retried) = join(self.send_repeats(self.now()), self.retry()).await;
            if retried.is_err() {
                // Each new failure wakes this task, and mustn't set off a retry of them all.
                sleep(RETRY_EVERY).await;
            }
        }
    }

    /// A repeat that fails is owed like any other invalidation.
    pub(super) async fn send_repeats(self: &Arc<Self>, due_by: Time) {
        let backlog = &self.process.backlog;
        if backlog.next_repeat().is_some_and(|at| at <= due_by) {
            // Counted before they leave the backlog.
            let _under_way = self.process.begin_invalidation();
            let _ = self.invalidate(backlog.take_repeats(due_by), Duration::ZERO).await;
        }
    }

    pub(super) async fn retry(&self) -> Result<(), StoreError> {
        // Each act by itself: all of a filter's admissions can be waiting for one dead node.
        let acts = Act::ALL.map(|act| self.retry_all(self.process.backlog.pending_notices(act)));
        join_all(acts).await.into_iter().collect()
    }

    async fn retry_all(&self, mut notices: Vec<Notice>) -> Result<(), StoreError> {
        // Mixed, so that the keys of a dead node don't stand in the way of the others.
        fastrand::shuffle(&mut notices);
        let mut result = Ok(());
        for chunk in notices.chunks(CHUNK) {
            let errors: Vec<_> =
                self.send_all(chunk).await.into_iter().filter_map(Result::err).collect();
            let hopeless = errors.len() == chunk.len();
            result = errors.into_iter().next().map_or(result, Err);
            if hopeless {
                break;
            }
        }
        result
    }
}
