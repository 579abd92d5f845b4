//! One look at a key in the store: its entry, checked against its tags.

use std::sync::Arc;
use std::time::Duration;

use futures_util::future::{join, try_join_all};

use super::{Engine, Subject};
use crate::clock::Time;
use crate::entry::{Entry, ReadAt, State};
use crate::local::Value;
use crate::store::{StoreError, Version, Watch};
use crate::tags::{CLEAR_TAGS, PerTag, Token, digest};

/// `clear` has few tokens, so they may as well outlast any TTL that a loader chooses.
const CLEAR_LIFE: Duration = Duration::from_secs(30 * 24 * 3600);

pub(super) struct Sighting {
    /// Empty if the store has none, or only one that is outdated or foreign.
    pub entry: Entry,
    /// The entry's value, and the memory that it holds.
    pub value: Option<(Value, usize)>,
    /// Until when the store keeps a record that this cache can't read.
    pub foreign_until: Option<Time>,
    pub version: Option<Version>,
    pub watch: Option<Arc<Watch>>,
    pub tokens: PerTag<Token>,
}

/// The last look of a series, which bounds the age of whatever has replaced what it saw.
#[derive(Clone, Copy, Default)]
pub(super) struct Earlier {
    asked: Time,
    stamp: Option<u64>,
}

impl Engine {
    /// `key` is the subject's own, or that of one of its copies.
    pub(super) async fn look(
        &self,
        subject: &Subject,
        key: &str,
        earlier: &mut Earlier,
    ) -> Result<Sighting, StoreError> {
        let (site, ttl) = (&*self.site, self.policy.ttl);
        let backlog = &site.process.backlog;
        if backlog.bypasses(&subject.key)
            || subject.tags.iter().any(|tag| backlog.bypasses(&tag.key))
        {
            return Err(StoreError::Unreachable("an invalidation of the key is pending".into()));
        }
        let asked = site.now();
        let (read, mut tokens) = match self.known_tokens(subject, ttl, asked) {
            Some(tokens) => (site.store.read(key).await?, tokens),
            None => {
                let both = join(site.store.read(key), self.read_tokens(subject, ttl));
                let (read, tokens) = Box::pin(both).await;
                (read?, tokens?)
            }
        };

        let stamp = read.record.as_ref().and_then(Entry::stamp_of);
        let written_after = if stamp == earlier.stamp { Time::ZERO } else { earlier.asked };
        *earlier = Earlier { asked, stamp };
        let at = ReadAt { asked, answered: site.now(), tick: site.store.tick(), written_after };
        let decoded = read.record.as_ref().and_then(|record| Entry::decode(record, at));
        let mut entry = decoded.filter(|entry| subject.label.accepts(entry.label));
        let mut foreign = read.record.is_some() && entry.is_none();

        if entry.as_ref().is_some_and(|entry| entry.tokens != digest(&tokens)) {
            // It may be this process that is behind.
            tokens = Box::pin(self.read_tokens(subject, ttl)).await?;
            entry = entry.filter(|entry| entry.tokens == digest(&tokens));
        }
        let body = entry.as_ref().and_then(|entry| entry.content.as_ref()?.body.as_deref());
        let value = body.map(&self.decode).transpose().unwrap_or_else(|_| {
            (foreign, entry) = (true, None);
            None
        });
        let entry = entry.unwrap_or_else(|| Entry {
            stamp: 0,
            label: subject.label,
            tokens: digest(&tokens),
            content: None,
            state: State::Idle,
            failures: 0,
        });
        let foreign_until = read.record.as_ref().filter(|_| foreign).map(|r| asked + r.left);
        let version = read.record.map(|record| record.version);
        Ok(Sighting { entry, value, foreign_until, version, watch: read.watch, tokens })
    }

    /// The tags' tokens, as current as this cache's consistency needs, and lasting long
    /// enough for an entry with this TTL.
    pub(super) async fn tokens(
        &self,
        subject: &Subject,
        ttl: Duration,
    ) -> Result<PerTag<Token>, StoreError> {
        match self.known_tokens(subject, ttl, self.site.now()) {
            Some(known) => Ok(known),
            None => Box::pin(self.read_tokens(subject, ttl)).await,
        }
    }

    fn known_tokens(&self, subject: &Subject, ttl: Duration, now: Time) -> Option<PerTag<Token>> {
        if self.policy.strict {
            return None;
        }
        let mut known = PerTag::with_capacity(subject.tags.len());
        for (index, tag) in subject.tags.iter().enumerate() {
            known.push(tag.known(now, self.token_life(index, ttl))?);
        }
        Some(known)
    }

    pub(super) async fn read_tokens(
        &self,
        subject: &Subject,
        ttl: Duration,
    ) -> Result<PerTag<Token>, StoreError> {
        let (store, context) = (&*self.site.store, &self.site.context);
        let mut reads = Vec::with_capacity(subject.tags.len());
        for (index, tag) in subject.tags.iter().enumerate() {
            reads.push(tag.read(store, context, self.token_life(index, ttl)));
        }
        Ok(try_join_all(reads).await?.into())
    }

    fn token_life(&self, index: usize, ttl: Duration) -> Duration {
        let life = self.policy.life(ttl);
        if index < CLEAR_TAGS { life.max(CLEAR_LIFE) } else { life }
    }
}
