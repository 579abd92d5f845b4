//! Sends invalidations to the store, and keeps at those that fail.

mod backlog;

use std::collections::BTreeSet;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, AtomicUsize, Ordering::SeqCst};
use std::time::Duration;

use futures_util::future::{join, join_all};
use parking_lot::Mutex;
use tokio::runtime::Handle;
use tokio::sync::Notify;
use tokio::task::AbortHandle;
use tokio::time::{sleep, timeout};

pub(crate) use self::backlog::Invalidation;
use self::backlog::{Backlog, Kind};
use super::group::CacheGroup;
use super::local_state::LocalState;
use crate::Error;
use crate::alerts::{Alerts, Event};
use crate::clock::Time;
use crate::continuity::{Nodes, Remedies};
use crate::entry::Content;
use crate::store::{Contention, Context, Store, StoreError, Write};

const RETRY_EVERY: Duration = Duration::from_millis(250);
/// Writes in flight at once.
const CHUNK: usize = 1024;

/// What an invalidation removes. Only its first attempt may remove a set value: by the time of a
/// later one, that could be a lock which someone else has taken.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Reach {
    Anything,
    Loaded,
    /// The caller replaces the entry itself.
    Nothing,
}

pub(crate) struct Invalidator {
    store: Arc<dyn Store>,
    context: Context,
    local: Arc<LocalState>,
    nodes: Arc<Nodes<Invalidation>>,
    alerts: Arc<Alerts>,
    /// The runtime of the store's connections, which may outlive that of a caller.
    home: Option<Handle>,
    /// The backlog, and the task that works it off.
    backlog: Mutex<(Backlog, Option<AbortHandle>)>,
    /// [`Backlog::deletes`], which every read looks at.
    deletes: AtomicUsize,
    under_way: AtomicUsize,
    tags_invalidated: AtomicU64,
    wake: Notify,
}

impl Invalidator {
    pub fn new(
        (store, context): (Arc<dyn Store>, Context),
        local: Arc<LocalState>,
        nodes: Arc<Nodes<Invalidation>>,
        alerts: Arc<Alerts>,
        home: Option<Handle>,
    ) -> Self {
        let (backlog, deletes, under_way, tags_invalidated, wake) = Default::default();
        Self {
            store,
            context,
            local,
            nodes,
            alerts,
            home,
            backlog,
            deletes,
            under_way,
            tags_invalidated,
            wake,
        }
    }

    pub async fn invalidate_keys(
        self: &Arc<Self>,
        group: &Arc<CacheGroup>,
        keys: Vec<String>,
        reach: Reach,
    ) -> Result<(), Error> {
        // Even without a filter of its own: another process's cache of this name may have one.
        let both = |key: Arc<str>| {
            [Kind::FilterKey, Kind::Entry].map(|kind| Invalidation::new(kind, key.clone(), group))
        };
        self.invalidate(keys.into_iter().map(Arc::from).flat_map(both).collect(), group, reach)
            .await
    }

    pub async fn invalidate_tags(self: &Arc<Self>, keys: Vec<String>) -> Result<(), Error> {
        let group = &self.local.tagged;
        let tags = keys.into_iter().map(|key| Invalidation::new(Kind::Tag, key, group));
        self.invalidate(tags.collect(), group, Reach::Anything).await
    }

    pub async fn clear(
        self: &Arc<Self>,
        group: &Arc<CacheGroup>,
        reach: Reach,
    ) -> Result<(), Error> {
        self.invalidate(Invalidation::of_group(group), group, reach).await
    }

    /// Adds a key to the fleet's filter, in the background.
    pub fn add_to_filter(self: &Arc<Self>, group: &Arc<CacheGroup>, key: &str) {
        self.retry_later(&[Invalidation::new(Kind::FilterKey, key, group)]);
    }

    /// Removes the key's loaded value, in the background.
    pub fn remove_later(self: &Arc<Self>, group: &Arc<CacheGroup>, key: &str) {
        self.retry_later(&[Invalidation::new(Kind::Entry, key, group)]);
    }

    /// Grows before this process stops trusting a tag that it has invalidated.
    pub fn tags_invalidated(&self) -> u64 {
        self.tags_invalidated.load(SeqCst)
    }

    /// Whether the store's record of `key` is one that this process has failed to delete.
    #[inline]
    pub fn is_pending(&self, key: &str) -> bool {
        self.deletes.load(SeqCst) > 0 && self.backlog.lock().0.must_delete(key)
    }

    /// Whether the filter's log with this key may lack something that this process has invalidated.
    pub fn may_lack_keys(&self, log: &str) -> bool {
        let lacks = |it: &Backlog| it.pending(Kind::FilterKey).len() > 0 || it.must_delete(log);
        !self.nodes.are_all_checked() || lacks(&self.backlog.lock().0)
    }

    /// The keys and tags that are yet to be deleted; but at least 1 while anything has failed.
    pub fn pending(&self) -> usize {
        let (backlog, _) = &*self.backlog.lock();
        backlog.deletes().max(backlog.pending(Kind::FilterKey).len().min(1))
    }

    /// Counts an invalidation as under way, until what this gives is dropped.
    pub fn begin(self: &Arc<Self>) -> impl Send + use<> {
        self.under_way.fetch_add(1, SeqCst);
        scopeguard::guard(self.clone(), |this| _ = this.under_way.fetch_sub(1, SeqCst))
    }

    /// Whether no invalidation is under way, pending or yet to be repeated.
    pub fn is_done(&self) -> bool {
        let (backlog, _) = &*self.backlog.lock();
        backlog.is_empty() && self.under_way.load(SeqCst) == 0
    }

    /// Sends the whole backlog now. Repeats that aren't due yet are better sent early than never.
    pub async fn flush(self: &Arc<Self>) -> Result<(), StoreError> {
        self.send_repeats(Time::NEVER).await;
        self.retry().await
    }

    async fn invalidate(
        self: &Arc<Self>,
        invalidations: Vec<Invalidation>,
        group: &CacheGroup,
        reach: Reach,
    ) -> Result<(), Error> {
        let _under_way = self.begin();
        if let settle = group.settle()
            && !settle.is_zero()
        {
            let due = self.context.clock.now() + settle;
            let cleared = self.backlog.lock().0.add_repeats(&invalidations, due);
            self.work_off_backlog(cleared);
        }
        self.send_or_retry_later(invalidations, reach).await
    }

    async fn send_or_retry_later(
        self: &Arc<Self>,
        all: Vec<Invalidation>,
        reach: Reach,
    ) -> Result<(), Error> {
        // Whatever is left in these is retried, so a caller that is cancelled loses nothing.
        let [mut unsent, mut failed] =
            [all, Vec::new()].map(|list| scopeguard::guard(list, |left| self.retry_later(&left)));
        let mut result = Ok(());
        while !unsent.is_empty() {
            let from = unsent.len().saturating_sub(CHUNK);
            let outcomes = self.send_all(&unsent[from..], reach).await;
            for (invalidation, outcome) in unsent.drain(from..).zip(outcomes) {
                let Err(error) = outcome else { continue };
                if invalidation.kind != Kind::FilterKey || invalidation.group.log.has_filters() {
                    result = Err(error.into());
                }
                failed.push(invalidation);
            }
        }
        result
    }

    async fn send_all(
        self: &Arc<Self>,
        all: &[Invalidation],
        reach: Reach,
    ) -> Vec<Result<(), StoreError>> {
        let (failures, connection) =
            (self.backlog.lock().0.failures, self.nodes.latest_connection());
        let sends = join_all(all.iter().map(|it| self.send(it, reach, failures, connection)));
        // This tells the fleet that the node has invalidations which a restart could lose.
        let nodes = BTreeSet::from_iter(all.iter().map(|it| self.store.node_of(it.stored_at())));
        let quiet_keys =
            Vec::from_iter(nodes.into_iter().filter_map(|it| self.nodes.quiet_key(it)));
        let (outcomes, _) =
            join(sends, join_all(quiet_keys.iter().map(|key| self.store.delete(key)))).await;
        outcomes
            .iter()
            .filter_map(|it| it.as_ref().err())
            .for_each(|it| self.alerts.store_failed(it));
        outcomes
    }

    async fn send(
        self: &Arc<Self>,
        invalidation: &Invalidation,
        reach: Reach,
        failures: u64,
        connection: u64,
    ) -> Result<(), StoreError> {
        let Invalidation { kind, key, group } = invalidation;
        let could_be_lost = match kind {
            Kind::Entry => self.delete_entry(group, key, reach).await.map(|()| true)?,
            Kind::Tag => {
                let logged = self.local.tag_log.append(&self.store, key).await;
                self.delete_token(key, reach).await.and(logged).map(|()| true)?
            }
            Kind::Clear if **key == group.log.key => self.store.delete(key).await.map(|()| true)?,
            Kind::Clear => self.delete_token(key, reach).await.map(|()| true)?,
            Kind::FilterKey => {
                match group.log.append(&self.store, self.local.keys.fleet_hash(key)).await {
                    Ok(end) => end.is_some() || group.log.has_filters(),
                    Err(error @ StoreError::Unreachable(_)) => return Err(error),
                    // A store that is full still deletes, and without its log every filter fails open.
                    Err(refusal) => {
                        self.alerts.store_failed(&refusal);
                        Box::pin(self.send(
                            &Invalidation::of_filter(group),
                            reach,
                            failures,
                            connection,
                        ))
                        .await?;
                        true
                    }
                }
            }
        };
        let (node, now) = (self.store.node_of(invalidation.stored_at()), self.context.clock.now());
        let log_node =
            (*kind == Kind::Tag).then(|| self.store.node_of(&self.local.tag_log.log.key));
        let has_landed = |node| self.nodes.landed(node, invalidation.clone(), connection, now);
        if could_be_lost
            && !(has_landed(node) && log_node.filter(|&it| it != node).is_none_or(has_landed))
        {
            self.retry_later(std::slice::from_ref(invalidation));
            return Ok(());
        }
        self.apply_here(invalidation);
        if reach != Reach::Nothing {
            let (backlog, _) = &mut *self.backlog.lock();
            backlog.landed(invalidation, failures);
            self.deletes.store(backlog.deletes(), SeqCst);
        }
        Ok(())
    }

    async fn delete_token(&self, key: &str, reach: Reach) -> Result<(), StoreError> {
        if reach != Reach::Anything {
            return self.store.delete(key).await;
        }
        let twin = self.local.for_set_values(key);
        let (deleted, twin_deleted) = join(self.store.delete(key), self.store.delete(&twin)).await;
        self.local.note_change(&twin);
        deleted.and(twin_deleted)
    }

    /// Deletes the key, unless it holds a set value.
    async fn delete_loaded(&self, key: &str) -> Result<(), StoreError> {
        let mut contention = Contention::begin();
        loop {
            let record = match self.store.read(key).await {
                // No set value is of a kind that can't be read.
                Err(StoreError::Refused(_)) => return self.store.delete(key).await,
                read => read?.record.filter(|record| Content::of_set_value(record).is_none()),
            };
            let Some(record) = record else { return Ok(()) };
            if self.store.swap(key, Some(&record.version), Write::Remove).await?.is_some() {
                return Ok(());
            }
            contention.back_off().await?;
        }
    }

    /// Spread copies lapse within `max_lag` anyway; deleting them only makes that sooner.
    async fn delete_entry(
        &self,
        group: &CacheGroup,
        key: &str,
        reach: Reach,
    ) -> Result<(), StoreError> {
        let copies = group.copy_keys(&*self.store, key);
        // The entry goes first, or a copy could be filled from it again.
        match reach {
            Reach::Anything => self.store.delete(key).await?,
            Reach::Loaded => Box::pin(self.delete_loaded(key)).await?,
            Reach::Nothing => {}
        }
        if !copies.is_empty() {
            let (hash, now) = (self.local.keys.hash(key), self.context.clock.now());
            group.outdated_copies.note(hash, (), now, now + self.context.max_lag);
            join_all(copies.iter().map(|copy| self.store.delete(copy))).await;
        }
        Ok(())
    }

    fn apply_here(&self, Invalidation { kind, key, group }: &Invalidation) {
        match kind {
            Kind::FilterKey => group.log.add_here(self.local.keys.fleet_hash(key)),
            _ if **key == group.log.key => group.log.fail_open_here(),
            Kind::Entry => self.local.note_change(key),
            Kind::Tag | Kind::Clear => {
                self.tags_invalidated.fetch_add(1, SeqCst);
                self.local.note_change(key);
            }
        }
    }

    /// From now until they land, this process doesn't use the store for these keys.
    fn retry_later(self: &Arc<Self>, failed: &[Invalidation]) {
        if failed.is_empty() {
            return;
        }
        let (stand_ins, cleared) = {
            let (backlog, _) = &mut *self.backlog.lock();
            let overflow = backlog.add_failed(failed);
            self.deletes.store(backlog.deletes(), SeqCst);
            overflow
        };
        failed.iter().chain(&stand_ins).for_each(|it| self.apply_here(it));
        self.work_off_backlog(cleared);
    }

    /// Call this after adding to the backlog, with the groups that had too much in it.
    fn work_off_backlog(self: &Arc<Self>, cleared: Vec<String>) {
        cleared
            .into_iter()
            .for_each(|cache| self.alerts.raise(Event::InvalidationsOverflowed { cache }));
        let (_, task) = &mut *self.backlog.lock();
        // A task that is finished, yet still listed, was dropped with its runtime.
        if task.as_ref().is_none_or(AbortHandle::is_finished)
            && let Some(runtime) = self.home.clone().or_else(|| Handle::try_current().ok())
        {
            *task = Some(runtime.spawn(self.clone().run()).abort_handle());
        }
        self.wake.notify_one();
    }

    async fn run(self: Arc<Self>) {
        let next_repeat = || {
            let (backlog, task) = &mut *self.backlog.lock();
            task.take_if(|_| backlog.is_empty());
            task.is_some().then(|| backlog.next_repeat().unwrap_or(Time::NEVER))
        };
        while let Some(due) = next_repeat() {
            let clock = self.context.clock;
            let _ = timeout((due - clock.now()).min(RETRY_EVERY), self.wake.notified()).await;
            if join(self.send_repeats(clock.now()), self.retry()).await.1.is_err() {
                // Each new failure wakes this task, and mustn't set off a retry of them all.
                sleep(RETRY_EVERY).await;
            }
        }
    }

    async fn send_repeats(self: &Arc<Self>, due_by: Time) {
        // Counted before they leave the backlog.
        let _under_way = self.begin();
        let repeats = self.backlog.lock().0.take_repeats(due_by);
        let _ = self.send_or_retry_later(repeats, Reach::Loaded).await;
    }

    /// Each kind by itself, since all of a filter's keys can be waiting for one dead node.
    pub async fn retry(self: &Arc<Self>) -> Result<(), StoreError> {
        join_all(Kind::ALL.map(|kind| self.retry_kind(kind))).await.into_iter().collect()
    }

    async fn retry_kind(self: &Arc<Self>, kind: Kind) -> Result<(), StoreError> {
        let mut pending = Vec::from_iter(self.backlog.lock().0.pending(kind).cloned());
        // Mixed, so that the keys of a dead node don't stand in the way of the others.
        fastrand::shuffle(&mut pending);
        let mut result = Ok(());
        for chunk in pending.chunks(CHUNK) {
            let outcomes = self.send_all(chunk, Reach::Loaded).await;
            let is_hopeless = outcomes.iter().all(Result::is_err);
            result = outcomes.into_iter().chain([result]).collect();
            if is_hopeless {
                break;
            }
        }
        result
    }
}

impl Remedies<Invalidation> for Invalidator {
    fn send_again(self: Arc<Self>, invalidations: Vec<Invalidation>) {
        self.retry_later(&invalidations);
    }

    fn distrust(&self, node: usize) {
        self.local.tags.distrust_all(|key| self.store.node_of(key) == node);
        self.wake.notify_one();
    }
}
