//! Takes, renews and ends an entry's lease.
//!
//! The lease lives in the entry, so deleting the entry fences the load: a later write succeeds
//! only while the lease's stamp is there.

use std::sync::Arc;
use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::time::Duration;

use futures_util::future::join;
use xxhash_rust::xxh3::xxh3_64_with_seed;

use super::{Entries, Reading, View};
use crate::absences::Absence;
use crate::engine::dependency::Dependencies;
use crate::engine::flight::EntryKey;
use crate::engine::lease::LeaseState;
use crate::engine::shared::Shared;
use crate::entry::{Content, Entry, Extras, State};
use crate::local::Trust;
use crate::lock::Renew;
use crate::policy::{LEASE, RENEW_EVERY};
use crate::record::ttl_covering;
use crate::store::{StoreError, Version, Write, Written, travel_time};
use crate::tags::{PerTag, Token, digest};

const REMOVE_RETRIES: usize = 4;

/// A lease that this process holds in the store.
pub(in crate::engine) struct HeldLease {
    shared: Arc<Shared>,
    pub entry: Entry,
    version: Version,
    pub tokens: PerTag<Token>,
    /// The keys of the short-lived tokens that were made for this load.
    made_tokens: Vec<Arc<str>>,
    /// The latest connection to the store when it was taken.
    connection: u64,
}

impl Drop for HeldLease {
    fn drop(&mut self) {
        self.shared.held_leases.fetch_sub(1, SeqCst);
    }
}

/// How a fill went.
pub(in crate::engine) enum Fill {
    Stored(Trust),
    /// The key, or a tag that it depends on, was invalidated during the load.
    Fenced,
    /// The store didn't say. As far as this process knows, nothing was invalidated.
    Unknown(StoreError),
}

/// The stamp of the entry that ends a lease. Its holder can tell that from an invalidation.
fn ending_stamp(lease: u64) -> u64 {
    xxh3_64_with_seed(b"ended", lease)
}

impl Entries {
    /// Gives `None` if the entry has changed since `view`.
    pub async fn lease(
        &self,
        key: &EntryKey,
        view: &View,
    ) -> Result<Option<HeldLease>, StoreError> {
        let (tokens, made_tokens) =
            self.tokens.prepare(&view.trust.tokens[..key.tags.len()], None).await?;
        let entry = match view.entry.tokens == digest(&tokens) {
            true => Entry { label: key.label, ..view.entry.clone() },
            false => Entry::empty(key.label, digest(&tokens)),
        };
        let entry = Entry { cursor: self.shared().local.tag_log.end(), ..entry };
        let entry = self.settings.policy.leased(entry, self.new_stamp(), self.now());
        let written = self.write(key, view.version.as_ref(), &entry).await;
        if !matches!(written, Ok(Some(_))) {
            self.note_absence(key, None, &made_tokens, Duration::ZERO);
        } else if view.unreadable_until.is_some() {
            self.replaced.note(key.hash, (), self.now(), self.now() + self.settings.policy.ttl);
        }
        Ok(written?.map(|written| self.hold(entry, written.version, tokens, made_tokens)))
    }

    /// Takes over the lease with this stamp from whichever process holds it, in order to end it.
    pub async fn adopt(&self, key: &EntryKey, stamp: u64) -> Result<Option<HeldLease>, StoreError> {
        let View { entry, version, mut trust, .. } = self.read(key, Reading::default()).await?;
        let is_leased = entry.stamp == stamp && matches!(entry.state, State::Leased { .. });
        // By its stamp alone, so that a renewal by its holder doesn't spoil the next write.
        let version =
            version.filter(|_| is_leased).map(|version| Version { hint: None, ..version });
        trust.tokens.truncate(key.tags.len());
        Ok(version.map(|version| self.hold(entry, version, trust.tokens, Vec::new())))
    }

    fn hold(
        &self,
        entry: Entry,
        version: Version,
        tokens: PerTag<Token>,
        made_tokens: Vec<Arc<str>>,
    ) -> HeldLease {
        let (shared, connection) = (self.store.0.clone(), self.shared().nodes.latest_connection());
        shared.held_leases.fetch_add(1, SeqCst);
        HeldLease { shared, entry, version, tokens, made_tokens, connection }
    }

    /// `stamp` is the lease's, if it is in the store at all.
    pub async fn lease_state(&self, key: &EntryKey, stamp: Option<u64>) -> LeaseState {
        let Some(stamp) = stamp else { return LeaseState::Held };
        let Ok(read) = self.store.read(&key.name).await else { return LeaseState::Held };
        match read.record.as_ref().and_then(Entry::stamp_of) {
            Some(found) if found == stamp => LeaseState::Held,
            Some(found) if found == ending_stamp(stamp) => LeaseState::Ended,
            _ => LeaseState::Lost,
        }
    }

    pub fn renewal<'a>(&'a self, key: &'a EntryKey, lease: &'a mut HeldLease) -> impl Renew {
        Renewal { entries: self, key, lease, is_lost: false }
    }

    pub async fn fill(
        &self,
        key: &EntryKey,
        lease: &mut HeldLease,
        mut content: Content,
        dependencies: &Dependencies,
    ) -> Fill {
        let policy = &self.settings.policy;
        let life = policy.kept_until(&content) - self.now();
        let life = (content.body.is_some() || life > policy.absent_ttl).then_some(life);
        let mut tokens = lease.tokens.clone();
        if !dependencies.is_empty() {
            match Box::pin(self.fence(key, lease, &mut content, dependencies, life)).await {
                Ok(Some(more)) => tokens.extend(more),
                unfenced => {
                    // Without a word from the store, a token says nothing of a tag that was named late.
                    unfenced.err().inspect(|error| self.shared().alerts.store_failed(error));
                    Box::pin(self.release(key, lease)).await;
                    return Fill::Fenced;
                }
            }
        }
        let entry = policy.filled(lease.entry.clone(), ending_stamp(lease.entry.stamp), content);
        let tags = PerTag::from_iter(tokens.iter().map(|token| token.tag.clone()));
        let current =
            self.tokens.current(&tags, self.known_tokens(&tags, Reading::default()), life);
        match join(self.end(key, lease, &entry), current).await {
            (Ok(Some(written)), Ok(current)) if digest(&current) == digest(&tokens) => {
                Fill::Stored(Trust { watch: written.watch, tokens: current })
            }
            (Ok(Some(_)), Err(error)) => Fill::Unknown(error),
            (Ok(_), _) => Fill::Fenced,
            // The old value mustn't stay, just because the new one is too large.
            (Err(error), _) => match Box::pin(self.remove(key, lease)).await {
                Ok(None) if !matches!(error, StoreError::Unreachable(_)) => Fill::Fenced,
                _ => Fill::Unknown(error),
            },
        }
    }

    /// Writes `dependencies` into `content`, and gives their tokens. Gives `None` if one may have
    /// been invalidated since the lease was taken.
    async fn fence(
        &self,
        key: &EntryKey,
        lease: &mut HeldLease,
        content: &mut Content,
        dependencies: &Dependencies,
        life: Option<Duration>,
    ) -> Result<Option<PerTag<Token>>, StoreError> {
        self.has_dependencies.store(true, Relaxed);
        let (Shared { nodes, store, local, .. }, Some(start)) = (self.shared(), lease.entry.cursor)
        else {
            return Ok(None);
        };
        let names = || dependencies.iter().map(|(name, _)| name);
        let tags = self.settings.dependency_tags(key, names());
        let ((tokens, made), is_unlogged) = self.tokens.fence(&tags, start, life).await?;
        lease.made_tokens.extend(made);
        // The first token stands for all tags. An inherited one must be as the inner value had it.
        let is_as_seen = dependencies
            .iter()
            .zip(&tokens[1..])
            .all(|((_, seen), token)| seen.is_none_or(|it| it == token.value));
        // A node that has reconnected may have lost the end of its log.
        if !is_unlogged
            || !is_as_seen
            || nodes.has_connected_since(store.node_of(&local.tag_log.log.key), lease.connection)
        {
            return Ok(None);
        }
        let extras = Arc::make_mut(content.extras.get_or_insert_default());
        *extras =
            Extras { tags: names().map(Box::from).collect(), tokens: digest(&tokens), ..*extras };
        Ok(Some(tokens))
    }

    /// Gives a loaded value a new TTL, unless its entry has changed since `view`.
    pub async fn retime(
        &self,
        key: &EntryKey,
        view: View,
        ttl: Duration,
    ) -> Result<bool, StoreError> {
        let (policy, Some(old)) = (&self.settings.policy, view.entry.content.clone()) else {
            return Ok(false);
        };
        let content =
            Content { extras: old.extras, ..policy.content(old.body, Some(ttl), self.now(), 0.0) };
        self.tokens
            .prepare(&view.trust.tokens, Some(policy.kept_until(&content) - self.now()))
            .await?;
        let entry = policy.filled(view.entry, self.new_stamp(), content);
        Ok(self.write(key, view.version.as_ref(), &entry).await?.is_some())
    }

    /// Records a failed load, for the fleet's waiters to share. Gives false if the lease was lost.
    pub async fn fail(&self, key: &EntryKey, lease: &HeldLease) -> bool {
        let failed = self.settings.policy.failed(
            lease.entry.clone(),
            ending_stamp(lease.entry.stamp),
            self.now(),
        );
        !matches!(self.end(key, lease, &failed).await, Ok(None))
    }

    /// Gives false if the lease was lost. If the store fails, the lease lapses by itself.
    pub async fn release(&self, key: &EntryKey, lease: &HeldLease) -> bool {
        let released = self.settings.policy.released(
            lease.entry.clone(),
            ending_stamp(lease.entry.stamp),
            self.now(),
        );
        !matches!(self.end(key, lease, &released).await, Ok(None))
    }

    /// Replaces the leased entry. Gives `None` if the lease was lost.
    async fn end(
        &self,
        key: &EntryKey,
        lease: &HeldLease,
        entry: &Entry,
    ) -> Result<Option<Written>, StoreError> {
        // Nothing renews the lease while a large value travels, so it must last that long.
        let travel = |entry: &Entry| travel_time(entry.body().map_or(0, <[u8]>::len));
        if travel(entry) > RENEW_EVERY + travel(&lease.entry) {
            let state = State::Leased { until: self.now() + LEASE + travel(entry) };
            let longer = Entry { state, ..lease.entry.clone() };
            if Box::pin(self.write(key, Some(&lease.version), &longer)).await?.is_none() {
                return Ok(None);
            }
        }
        let written = self.write(key, Some(&lease.version), entry).await;
        if entry.body().is_none() {
            let life = self.settings.policy.useful_until(entry) - self.now();
            let version = written.as_ref().ok().and_then(|it| Some(it.as_ref()?.version.clone()));
            self.note_absence(key, version.filter(|_| !life.is_zero()), &lease.made_tokens, life);
        }
        written
    }

    /// Counts what a load without a value has left in the store, for `life`, against its share.
    fn note_absence(
        &self,
        key: &EntryKey,
        entry: Option<Version>,
        tokens: &[Arc<str>],
        life: Duration,
    ) {
        let Shared { absences: Some(absences), local, .. } = self.shared() else { return };
        if entry.is_some() || !tokens.is_empty() {
            // An absence with a long TTL of its own has had its tokens extended.
            let token_life = self
                .tokens
                .first_life
                .max(if life > self.settings.policy.absent_ttl { 2 * life } else { life });
            let (now, hash, tokens) = (self.now(), key.hash, tokens.to_vec());
            let until = now + if tokens.is_empty() { life } else { token_life };
            let absence = Absence { key: key.name.clone(), hash, entry, tokens, token_life, until };
            absences.add(absence, now, |hash| local.tier.was_read(hash));
        }
    }

    /// Removes the entry, old value and all. Gives `None` if the lease was lost.
    ///
    /// Redis refuses a value over its limit by closing the connection, so this keeps trying in the
    /// background for long enough to meet the next one.
    async fn remove(
        &self,
        key: &EntryKey,
        lease: &HeldLease,
    ) -> Result<Option<Written>, StoreError> {
        let (store, key, version) =
            (self.shared().store.clone(), key.name.clone(), lease.version.clone());
        let removed = store.swap(&key, Some(&version), Write::Remove).await;
        if removed.is_err() {
            tokio::spawn(async move {
                for _ in 0..REMOVE_RETRIES {
                    tokio::time::sleep(RENEW_EVERY).await;
                    if store.swap(&key, Some(&version), Write::Remove).await.is_ok() {
                        break;
                    }
                }
            });
        }
        removed
    }

    /// Stores `entry` for as long as it is of use, if the key holds `expected`.
    async fn write(
        &self,
        key: &EntryKey,
        expected: Option<&Version>,
        entry: &Entry,
    ) -> Result<Option<Written>, StoreError> {
        let (policy, now) = (&self.settings.policy, self.now());
        let life = policy.useful_until(entry) - now;
        let ttl = ttl_covering(life, self.shared().store.tick());
        // Only a fill is followed by a local copy, which needs word of the next change.
        let watch = entry.state == State::Idle && policy.local && !policy.strict;
        let write = match life.is_zero() {
            true => Write::Remove,
            false => Write::Put { bytes: entry.encode(now, ttl), ttl, watch },
        };
        self.store.swap(&key.name, expected, write).await
    }
}

struct Renewal<'a> {
    entries: &'a Entries,
    key: &'a EntryKey,
    lease: &'a mut HeldLease,
    is_lost: bool,
}

/// A load goes on without its lease, since its own callers still need the value.
impl Renew for Renewal<'_> {
    async fn renew(&mut self) -> bool {
        let Self { entries, key, lease, is_lost } = self;
        lease.entry.state = State::Leased { until: entries.now() + LEASE };
        if !*is_lost {
            match entries.write(key, Some(&lease.version), &lease.entry).await {
                Ok(Some(written)) => lease.version = written.version,
                written => *is_lost = written.is_ok(),
            }
        }
        !lease.shared.is_closing.load(SeqCst)
    }
}
