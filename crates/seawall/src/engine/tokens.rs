//! Reads tags' tokens from the store, makes those that are missing, and keeps them alive.

use std::sync::Arc;
use std::time::Duration;

use bytes::{Buf, BufMut};
use futures_util::future::try_join_all;
use xxhash_rust::xxh3::xxh3_64;

use super::checked_store::CheckedStore;
use super::shared::Shared;
use crate::clock::LONGEST;
use crate::record::{self, Kind, unique};
use crate::store::{Record, StoreError};
use crate::tags::{PerTag, Tag, Token};

const ATTEMPTS: usize = 4;

pub(super) struct Tokens(pub CheckedStore);

impl Tokens {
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
        let read = self.0.read(&tag.key).await?;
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

    /// The tag's token, which is made with this `life` if there is none. Gives whether it was.
    pub async fn get_or_make(
        &self,
        tag: &Arc<Tag>,
        life: Duration,
    ) -> Result<(Arc<Token>, bool), StoreError> {
        let (mut outdated, mut is_made) = (None::<Record>, false);
        for _ in 0..ATTEMPTS {
            let mut bytes = record::begin(Kind::Token, unique(), 8);
            if let epoch @ 1.. = self.epoch(tag) {
                bytes.put_u64_le(epoch);
            }
            let write = record::put(&*self.shared().store, bytes, life);
            let expected = outdated.as_ref().map(|record| &record.version);
            is_made |= self.0.swap(&tag.key, expected, write).await?.is_some();
            let token;
            (token, outdated) = self.read_one(tag).await?;
            if !token.is_missing() {
                return Ok((token, is_made));
            }
        }
        Err(StoreError::Refused("a tag's token vanishes as soon as it is written".into()))
    }

    /// The tag's token, after seeing to it that it lasts for `life`. It is given twice that, so
    /// that it is written once in each such span.
    pub async fn extend(&self, tag: &Arc<Tag>, life: Duration) -> Result<Arc<Token>, StoreError> {
        let (token, record) = self.read_one(tag).await?;
        let needs_more =
            !token.is_missing() && !token.lasts_until(self.shared().clock.now() + life);
        let Some(Record { bytes, version, .. }) = record.filter(|_| needs_more) else {
            return Ok(token);
        };
        let write = record::put(&*self.shared().store, bytes, 2 * life);
        // A store that refuses writes can still serve its entries.
        let _ = self.0.swap(&tag.key, Some(&version), write).await;
        Ok(self.read_one(tag).await?.0)
    }

    fn epoch(&self, tag: &Tag) -> u64 {
        self.shared().nodes.epoch(self.shared().store.node_of(&tag.key))
    }

    fn shared(&self) -> &Shared {
        &self.0.0
    }
}

fn epoch_of(token: &Record) -> u64 {
    let epoch = record::open(Kind::Token, &token.bytes).map(|(_, mut rest)| rest.try_get_u64_le());
    epoch.and_then(Result::ok).unwrap_or(0)
}
