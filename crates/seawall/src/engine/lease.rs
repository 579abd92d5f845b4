//! The right to load a key for the fleet. It lives in the key's entry, so deleting the
//! entry fences the load: a write succeeds only while the lease's stamp is there.

use std::sync::Arc;
use std::sync::atomic::Ordering::SeqCst;

use tokio::time::sleep;

use super::flight::Mark;
use super::look::Sighting;
use super::{Engine, Subject};
use crate::clock::Time;
use crate::entry::{Entry, State};
use crate::lock::Renew;
use crate::policy::{LEASE, RENEW_EVERY};
use crate::record::ttl_covering;
use crate::store::{StoreError, Version, Watch, Write, Written, travel_time};
use crate::tags::{PerTag, Token};

const REMOVE_RETRIES: usize = 4;

/// On what terms a load runs.
pub(super) enum Claim {
    /// For the fleet.
    Leased(Box<Held>),
    /// For this process, which may keep a copy that depends on `tokens`.
    Local { tokens: PerTag<Token>, beside: Option<Foreign> },
    /// For the callers who are already waiting.
    Unshared,
}

/// An entry that this cache can't read and may not replace. While it stays as it is,
/// the key hasn't been invalidated.
pub(super) struct Foreign {
    pub seen: Mark,
    pub watch: Arc<Watch>,
    pub until: Time,
}

impl Claim {
    pub fn offline(subject: &Subject) -> Self {
        Self::Local { tokens: subject.tags.iter().map(|tag| tag.offline()).collect(), beside: None }
    }
}

/// A lease that this process holds.
pub(super) struct Held {
    engine: Arc<Engine>,
    key: String,
    pub entry: Entry,
    /// `None` once the lease is known to be lost.
    version: Option<Version>,
    pub tokens: PerTag<Token>,
    /// Nobody here needs the load's result for its own sake.
    pub stop_if_lost: bool,
}

impl Held {
    /// Gives `None` if the entry has changed since it was sighted. It is boxed because each
    /// future that it passes through keeps room for it.
    pub async fn take(
        engine: &Arc<Engine>,
        subject: &Subject,
        sighting: Sighting,
    ) -> Result<Option<Box<Self>>, StoreError> {
        let Sighting { entry, version, tokens, .. } = sighting;
        let entry =
            engine.policy.leased(Entry { label: subject.label, ..entry }, engine.site.now());
        let written = engine.write(&subject.key, version.as_ref(), &entry, false).await?;
        Ok(written.map(|written| {
            engine.site.leases.fetch_add(1, SeqCst);
            let (engine, key, version) =
                (engine.clone(), subject.key.clone(), Some(written.version));
            Box::new(Self { engine, key, entry, version, tokens, stop_if_lost: false })
        }))
    }

    /// Replaces the leased entry. Gives `None` if the lease was lost.
    pub async fn end_with(
        &self,
        entry: &Entry,
        watch: bool,
    ) -> Result<Option<Written>, StoreError> {
        let Some(version) = &self.version else { return Ok(None) };
        // Nothing renews the lease while a large value travels, so it must last that long.
        let travel = travel_time(body_len(entry));
        if travel > RENEW_EVERY + travel_time(body_len(&self.entry)) {
            let state = State::Leased { until: self.engine.site.now() + LEASE + travel };
            let longer = Entry { state, ..self.entry.clone() };
            if Box::pin(self.engine.write(&self.key, Some(version), &longer, false))
                .await?
                .is_none()
            {
                return Ok(None);
            }
        }
        self.engine.write(&self.key, Some(version), entry, watch).await
    }

    /// If this fails, the lease lapses by itself.
    pub async fn release(&self) {
        let released = self.engine.policy.released(self.entry.clone(), self.engine.site.now());
        let _ = self.end_with(&released, false).await;
    }

    /// Removes the entry, old value and all. Gives false if the lease was lost.
    ///
    /// Redis refuses a value over its limit by closing the connection, so this keeps trying in the
    /// background for long enough to meet the next one.
    pub async fn remove(&self) -> bool {
        let (store, key, version) =
            (self.engine.site.store.clone(), self.key.clone(), self.version.clone());
        let removed = store.swap(&key, version.as_ref(), Write::Remove).await;
        if removed.is_err() {
            tokio::spawn(async move {
                for _ in 0..REMOVE_RETRIES {
                    sleep(RENEW_EVERY).await;
                    if store.swap(&key, version.as_ref(), Write::Remove).await.is_ok() {
                        break;
                    }
                }
            });
        }
        !matches!(removed, Ok(None))
    }
}

fn body_len(entry: &Entry) -> usize {
    entry.content.as_ref().and_then(|content| content.body.as_ref()).map_or(0, |body| body.len())
}

impl Renew for Held {
    async fn renew(&mut self) -> bool {
        self.entry.state = State::Leased { until: self.engine.site.now() + LEASE };
        if let Ok(written) = self.end_with(&self.entry, false).await {
            self.version = written.map(|written| written.version);
        }
        let lost = self.stop_if_lost && self.version.is_none();
        !lost && !self.engine.site.closing.load(SeqCst)
    }
}

impl Drop for Held {
    fn drop(&mut self) {
        self.engine.site.leases.fetch_sub(1, SeqCst);
    }
}

impl Engine {
    /// Stores `entry` for as long as it is of use, if the key holds `expected`.
    pub(super) async fn write(
        &self,
        key: &str,
        expected: Option<&Version>,
        entry: &Entry,
        watch: bool,
    ) -> Result<Option<Written>, StoreError> {
        let (store, now) = (&self.site.store, self.site.now());
        let life = self.policy.useful_until(entry) - now;
        let ttl = ttl_covering(life, store.tick());
        let write = match life.is_zero() {
            true => Write::Remove,
            false => Write::Put { bytes: entry.encode(now, ttl), ttl, watch },
        };
        store.swap(key, expected, write).await
    }
}
