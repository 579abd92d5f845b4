//! Reads tags' tokens from the store, makes those that are missing, and keeps them alive.

use std::sync::Arc;
use std::time::Duration;

use bytes::{Buf, BufMut};
use futures_util::future::{join, try_join_all};
use tokio::task::coop::unconstrained;
use xxhash_rust::xxh3::xxh3_64;

use super::checked_store::CheckedStore;
use super::shared::Shared;
use crate::clock::LONGEST;
use crate::hash_log::Cursor;
use crate::policy::Policy;
use crate::record::{self, Kind, unique};
use crate::store::{Record, StoreError};
use crate::tags::{PerTag, Tag, Token};

const ATTEMPTS: usize = 4;
/// `clear` has few tokens, so they may as well outlast any TTL that a loader chooses.
const CLEAR_LIFE: Duration = Duration::from_secs(30 * 24 * 3600);
/// More than any store's clock is out by, so that a token's TTL tells whether it was extended.
const EXTENSION_MARGIN: Duration = Duration::from_secs(5);

/// Tokens, and the keys of those that were just made with only their first life.
pub(super) type Prepared = (PerTag<Token>, Vec<Arc<str>>);

/// Throughout, `life` is how long the entry that needs the tokens is kept. It is `None` for an
/// absence, or a load that has yet to end. A token that is made for one of those is short-lived
/// until something else uses it, so that a flood of absent keys leaves nothing lasting.
pub(super) struct Tokens {
    store: CheckedStore,
    pub first_life: Duration,
}

impl Tokens {
    pub fn new(store: CheckedStore, policy: &Policy) -> Self {
        let first_life =
            (policy.timeout + policy.absent_ttl).clamp(Duration::from_secs(30), LONGEST / 4);
        Self { store, first_life }
    }

    /// The tokens, if this process has read them lately and heard of no change.
    pub fn known(&self, tags: &[Arc<Tag>]) -> Option<PerTag<Token>> {
        let (now, mut known) = (self.shared().clock.now(), PerTag::with_capacity(tags.len()));
        for tag in tags {
            known.push(tag.known(now)?);
        }
        Some(known)
    }

    /// It writes nothing, so a tag without a token gives [`Tag::missing`].
    pub async fn read(&self, tags: &[Arc<Tag>]) -> Result<PerTag<Token>, StoreError> {
        let reads = Vec::from_iter(tags.iter().map(|tag| self.read_one(tag)));
        Ok(try_join_all(reads).await?.into_iter().map(|(token, _)| token).collect())
    }

    async fn read_one(&self, tag: &Arc<Tag>) -> Result<(Arc<Token>, Option<Record>), StoreError> {
        let Shared { clock, context, store, .. } = self.shared();
        let (changes, asked) = (tag.changes(), clock.now());
        let read = self.store.read(&tag.key).await?;
        let token = match &read.record {
            Some(record) if epoch_of(record) >= self.epoch(tag) => {
                let expires = asked + record.left.min(LONGEST) - store.tick();
                let until = if read.watch.is_some() { expires } else { asked + context.max_lag };
                tag.note_read(changes, xxh3_64(&record.bytes), read.watch, [asked, until, expires])
            }
            _ => tag.missing(),
        };
        Ok((token, read.record))
    }

    /// How long a token that exists must last. It is given twice that when it has less, so that
    /// it is written once in each such span.
    pub fn needed(&self, tag: &Tag, life: Option<Duration>) -> Duration {
        let least = if tag.role.is_clear { CLEAR_LIFE } else { self.first_life + EXTENSION_MARGIN };
        life.unwrap_or_default().max(least).min(LONGEST / 2)
    }

    fn lasts(&self, token: &Token, life: Option<Duration>) -> bool {
        token.lasts_until(self.shared().clock.now() + self.needed(&token.tag, life))
    }

    /// Makes the `seen` tokens last, and replaces those that are missing.
    pub async fn prepare(
        &self,
        seen: &[Arc<Token>],
        life: Option<Duration>,
    ) -> Result<Prepared, StoreError> {
        let now = self.shared().clock.now();
        let is_ready = |token: &Arc<Token>| token.holds_at(now) && self.lasts(token, life);
        if seen.iter().all(is_ready) {
            return Ok((seen.into(), Vec::new()));
        }
        let prepare = async |index: usize| {
            let mut token = seen[index].clone();
            if !token.is_missing() && !is_ready(&token) {
                token = self.extend(&token.tag, life).await?;
            }
            if token.is_missing() { self.make(&token.tag, life).await } else { Ok((token, false)) }
        };
        Ok(prepared(Box::pin(try_join_all(Vec::from_iter((0..seen.len()).map(&prepare)))).await?))
    }

    /// The tokens as they are now, made to last for `life` if there is one. Any that are `known`
    /// to do so aren't read.
    pub async fn current(
        &self,
        tags: &[Arc<Tag>],
        known: Option<PerTag<Token>>,
        life: Option<Duration>,
    ) -> Result<PerTag<Token>, StoreError> {
        match known {
            Some(known) if life.is_none() || known.iter().all(|token| self.lasts(token, life)) => {
                Ok(known)
            }
            _ if life.is_none() => Box::pin(self.read(tags)).await,
            _ => Ok(Box::pin(try_join_all(Vec::from_iter(
                tags.iter().map(|tag| self.extend(tag, life)),
            )))
            .await?
            .into()),
        }
    }

    /// The tokens of tags that a load has named as it ran. Gives `None` if one of them may have
    /// been invalidated since the tag log stood at `start`.
    pub async fn fence(
        &self,
        tags: &[Arc<Tag>],
        start: Cursor,
        life: Option<Duration>,
    ) -> Result<(Prepared, bool), StoreError> {
        let Shared { store, nodes, clock, local, .. } = self.shared();
        let (now, connection) = (clock.now(), nodes.latest_connection());
        // Without a push, a token that was read earlier may be gone, and the entry would be a miss.
        let get = async |index: usize| match tags[index].known(now).filter(|it| it.watch.is_some())
        {
            Some(token) => Ok((token, false, None)),
            None => self.try_make(&tags[index], None, life).await,
        };
        // The log must be read after the tokens. Where calls keep their order, that takes no round
        // trip of its own, as long as tokio doesn't make the first of them yield.
        let is_ordered = store.keeps_order() && nodes.are_all_checked();
        let read_log = || local.tag_log.lacks(&**store, tags, start);
        let gets = try_join_all(Vec::from_iter((0..tags.len()).map(&get)));
        let early = async { if is_ordered { Some(read_log().await) } else { None } };
        let (tokens, mut early) = unconstrained(join(gets, early)).await;

        let mut tokens =
            Vec::from_iter(tokens?.into_iter().map(|(token, is_made, _)| (token, is_made)));
        early.take_if(|_| {
            nodes.latest_connection() != connection || tokens.iter().any(|it| it.0.is_missing())
        });
        let finish = |(token, is_made): (Arc<Token>, bool)| async move {
            if !token.is_missing() {
                return Ok::<_, StoreError>((token, is_made));
            }
            self.make(&token.tag, life).await.map(|made| (made.0, made.1 || is_made))
        };
        tokens = try_join_all(tokens.into_iter().map(finish)).await?;
        let is_unlogged = match early {
            Some(is_unlogged) => is_unlogged?,
            None => read_log().await?,
        };
        Ok((prepared(tokens), is_unlogged))
    }

    /// The tag's token, and whether this call made it with only its first life.
    async fn make(
        &self,
        tag: &Arc<Tag>,
        life: Option<Duration>,
    ) -> Result<(Arc<Token>, bool), StoreError> {
        let (mut outdated, mut was_made) = (None, false);
        for _ in 0..ATTEMPTS {
            let (mut token, is_made, mut record) = self.try_make(tag, outdated, life).await?;
            if !token.is_missing() && token.is_distrusted() {
                // The push for its own making has overtaken the read.
                (token, record) = self.read_one(tag).await?;
            }
            (outdated, was_made) = (record, was_made || is_made);
            if !token.is_missing() {
                return Ok((token, was_made));
            }
        }
        Err(StoreError::Refused("a tag's token vanishes as soon as it is written".into()))
    }

    /// Writes a token if the key holds `outdated` or nothing, and reads it in the same round trip.
    async fn try_make(
        &self,
        tag: &Arc<Tag>,
        outdated: Option<Record>,
        life: Option<Duration>,
    ) -> Result<(Arc<Token>, bool, Option<Record>), StoreError> {
        let mut bytes = record::begin(Kind::Token, unique(), 8);
        if let epoch @ 1.. = self.epoch(tag) {
            bytes.put_u64_le(epoch);
        }
        let is_brief = life.is_none() && !tag.role.is_clear;
        let ttl = if is_brief { self.first_life } else { 2 * self.needed(tag, life) };
        let (expected, write) =
            (outdated.map(|it| it.version), record::put(&*self.shared().store, bytes, ttl));
        let (written, read) =
            join(self.store.swap(&tag.key, expected.as_ref(), write), self.read_one(tag)).await;
        let (token, record) = read?;
        // A full store refuses the write even where the token exists.
        let written = if token.is_missing() { written? } else { written.unwrap_or(None) };
        Ok((token, is_brief && written.is_some(), record))
    }

    async fn extend(
        &self,
        tag: &Arc<Tag>,
        life: Option<Duration>,
    ) -> Result<Arc<Token>, StoreError> {
        let (token, record) = self.read_one(tag).await?;
        let Some(Record { bytes, version, .. }) =
            record.filter(|_| !token.is_missing() && !self.lasts(&token, life))
        else {
            return Ok(token);
        };
        let write = record::put(&*self.shared().store, bytes, 2 * self.needed(tag, life));
        // A store that refuses writes can still serve its entries.
        let _ = self.store.swap(&tag.key, Some(&version), write).await;
        Ok(self.read_one(tag).await?.0)
    }

    fn epoch(&self, tag: &Tag) -> u64 {
        let Shared { nodes, store, .. } = self.shared();
        if tag.role.is_for_set_values { 0 } else { nodes.epoch(store.node_of(&tag.key)) }
    }

    fn shared(&self) -> &Shared {
        &self.store.0
    }
}

fn prepared(tokens: Vec<(Arc<Token>, bool)>) -> Prepared {
    let made = tokens.iter().filter(|it| it.1).map(|(token, _)| token.tag.key.clone()).collect();
    (tokens.into_iter().map(|(token, _)| token).collect(), made)
}

fn epoch_of(token: &Record) -> u64 {
    let epoch = record::open(Kind::Token, &token.bytes).map(|(_, mut rest)| rest.try_get_u64_le());
    epoch.and_then(Result::ok).unwrap_or(0)
}
