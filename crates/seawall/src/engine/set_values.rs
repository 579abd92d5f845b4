//! Values that an application sets: pages, locks, counters and sessions.
//!
//! A set value takes its key's place in the store, so it replaces a loaded value and fences a load.
//! Its tags have tokens of their own, which are deleted once and never again. Otherwise the resend
//! of an old invalidation could end a session, or a lock that was taken afterwards.

use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use futures_util::future::join;

use super::entries::{Entries, Reading, View};
use super::flight::EntryKey;
use super::invalidator::Reach;
use super::settings::{MAX_TAGS, Settings};
use crate::Error;
use crate::clock::LONGEST;
use crate::entry::{Extras, MAX_VALUE_LEN};
use crate::record::{self, Kind, ttl_covering};
use crate::store::{Change, Contention, Edit, Edited, StoreError, Version, Write};
use crate::tags::{PerTag, Tag, Token, digest};

pub(crate) struct SetValues<'a> {
    pub(super) settings: &'a Settings,
    pub(super) entries: &'a Entries,
    pub(super) key: &'a EntryKey,
}

/// A value to set.
pub(crate) struct Setting {
    pub body: Bytes,
    pub ttl: Duration,
    pub tags: Vec<Box<str>>,
}

/// What [`SetValues::incr`] does with a key that has no value.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum IfMissing {
    StartAtZero,
    Leave,
}

impl SetValues<'_> {
    pub async fn set(&self, setting: Setting) -> Result<(), Error> {
        let Settings { shared, group, .. } = self.settings;
        let store = &shared.store;
        loop {
            // The loaded value is outdated, even if the new one never gets as far as its write.
            let unsure =
                scopeguard::guard((), |()| shared.invalidator.remove_later(group, &self.key.name));
            let (bytes, tokens) = self.record(&setting).await?;
            scopeguard::ScopeGuard::into_inner(unsure);
            let put = async {
                store.put(&self.key.name, bytes, self.ttl(setting.ttl)).await.map(|()| true)
            };
            self.replacing(put).await?;
            if self.are_current(&tokens).await? {
                return Ok(());
            }
        }
    }

    /// Gives false if the key has a value, set or loaded.
    pub async fn add(&self, setting: Setting) -> Result<bool, Error> {
        let (mut contention, mut expected) = (Contention::begin(), None);
        loop {
            let (bytes, tokens) = self.record(&setting).await?;
            let write = Write::Put { bytes, ttl: self.ttl(setting.ttl), watch: false };
            if self.swap(expected.as_ref(), write).await? && self.are_current(&tokens).await? {
                return Ok(true);
            }
            let view = self.view().await?;
            if self.body(&view).is_some() {
                return Ok(false);
            }
            expected = view.version;
            contention.back_off().await?;
        }
    }

    pub async fn incr(&self, amount: i64, if_missing: IfMissing) -> Result<Option<i64>, Error> {
        // A counter in use is most likely to be a set value with only its key's own tags.
        let names = self.own_tags();
        let known =
            self.entries.tokens.known(&self.tags(&names)).filter(|_| !self.settings.policy.strict);
        let mut likely = known.map(|tokens| (header(names, &tokens), tokens));
        let mut contention = Contention::begin();
        loop {
            if let Some((header, tokens)) = likely.take() {
                match self.edit(header, Change::Add(amount)).await? {
                    Edited::Done(sum) if self.are_current(&tokens).await? => return Ok(Some(sum)),
                    Edited::NotAnInteger => return Err(Error::NotAnInteger),
                    _ => contention.back_off().await?,
                }
            }
            let view = self.view().await?;
            if let Some(header) = set_header(&view) {
                likely = Some((header, view.trust.tokens));
                continue;
            }
            let (sum, ttl) = match (self.body(&view), &view.entry.content) {
                (Some(body), Some(loaded)) => (
                    Edit::sum(body, amount).ok_or(Error::NotAnInteger)?,
                    loaded.expires - view.seen.0,
                ),
                _ if if_missing == IfMissing::Leave => return Ok(None),
                _ => (amount, LONGEST),
            };
            // A loaded number keeps its dependencies, so that they still invalidate it.
            let extras = self.body(&view).and(view.entry.content.as_ref()).map(|it| &it.extras);
            let tags = extras.and_then(Option::as_ref).map_or(Vec::new(), |it| it.tags.clone());
            let (bytes, _) =
                self.record(&Setting { body: sum.to_string().into(), ttl, tags }).await?;
            if self
                .swap(view.version.as_ref(), Write::Put { bytes, ttl: self.ttl(ttl), watch: false })
                .await?
            {
                return Ok(Some(sum));
            }
            contention.back_off().await?;
        }
    }

    /// Gives false if the key has no value.
    pub async fn touch(&self, ttl: Duration) -> Result<bool, Error> {
        let mut contention = Contention::begin();
        loop {
            let view = self.view().await?;
            let is_touched = match set_header(&view) {
                _ if self.body(&view).is_none() => return Ok(false),
                Some(header) => {
                    self.entries.tokens.prepare(&view.trust.tokens, Some(ttl)).await?;
                    self.edit(header, Change::Expire(self.ttl(ttl))).await? != Edited::Mismatch
                }
                None => self.entries.retime(self.key, view, ttl).await?,
            };
            if is_touched {
                self.settings.shared.local.note_change(&self.key.name);
                return Ok(true);
            }
            contention.back_off().await?;
        }
    }

    /// Deletes the key's value if it `matches`. Gives whether it did.
    pub async fn delete_if(&self, matches: impl Fn(&[u8]) -> bool) -> Result<bool, Error> {
        let mut contention = Contention::begin();
        loop {
            let view = self.view().await?;
            if !self.body(&view).is_some_and(&matches) {
                return Ok(false);
            }
            if self.swap(view.version.as_ref(), Write::Remove).await? {
                return Ok(true);
            }
            contention.back_off().await?;
        }
    }

    async fn view(&self) -> Result<View, StoreError> {
        let (shared, read) = (&self.settings.shared, |it| self.entries.read(self.key, it));
        // Where no push tells of a `clear`, an earlier read of a token can't decide who has a lock.
        let reading = Reading { is_nested: !shared.store.status().pushes, ..Reading::default() };
        match read(reading).await {
            Err(_) if shared.invalidator.pending() > 0 => {
                let _ = shared.invalidator.retry().await;
                read(reading).await
            }
            view => view,
        }
    }

    /// The bytes of the value in `view`, unless that is past its TTL.
    fn body<'v>(&self, view: &'v View) -> Option<&'v [u8]> {
        view.entry
            .content
            .as_ref()
            .filter(|it| !it.is_stale(self.settings.shared.clock.now()))?
            .body
            .as_deref()
    }

    fn own_tags(&self) -> Vec<Box<str>> {
        self.key.tags.iter().filter_map(|tag| self.settings.tag_name(tag)).map(Box::from).collect()
    }

    fn tags(&self, names: &[Box<str>]) -> PerTag<Tag> {
        self.settings.set_tags(self.key, names.iter().map(|name| &**name))
    }

    /// The record to write, and the tokens that it is valid under.
    async fn record(
        &self,
        Setting { body, ttl, tags }: &Setting,
    ) -> Result<(Bytes, PerTag<Token>), Error> {
        let mut names = [&self.own_tags()[..], tags].concat();
        names.sort_unstable();
        names.dedup();
        names.iter().try_for_each(|name| self.settings.shared.tag_key(name).map(drop))?;
        if names.len() > MAX_TAGS {
            return Err(Error::InvalidKey("it has more than 64 tags"));
        } else if body.len() > MAX_VALUE_LEN {
            return Err(Error::ValueTooLarge(body.len()));
        }
        let (tags, tokens) = (self.tags(&names), &self.entries.tokens);
        // Only a push can show afterwards that a token which was read earlier is still current.
        let known =
            tokens.known(&tags).filter(|known| known.iter().all(|token| token.watch.is_some()));
        let (tokens, _) =
            tokens.prepare(&tokens.current(&tags, known, None).await?, Some(*ttl)).await?;
        let stamp = record::begin(Kind::Set, self.entries.new_stamp(), 0);
        Ok(([&stamp[..], &header(names, &tokens), body].concat().into(), tokens))
    }

    /// Call this after a write. A push that was due before the write has been heard by then.
    async fn are_current(&self, tokens: &[Arc<Token>]) -> Result<bool, StoreError> {
        if !tokens.iter().any(|token| token.is_distrusted()) {
            return Ok(true);
        }
        let tags = Vec::from_iter(tokens.iter().map(|token| token.tag.clone()));
        Ok(digest(&self.entries.tokens.read(&tags).await?) == digest(tokens))
    }

    fn ttl(&self, ttl: Duration) -> Duration {
        ttl_covering(ttl, self.settings.shared.store.tick())
    }

    async fn edit(&self, header: Vec<u8>, change: Change) -> Result<Edited, StoreError> {
        let stamp = record::begin(Kind::Set, self.entries.new_stamp(), 0);
        self.settings.shared.store.edit(&self.key.name, &Edit { stamp, header, change }).await
    }

    /// Gives false if the key no longer holds `expected`.
    async fn swap(&self, expected: Option<&Version>, write: Write) -> Result<bool, Error> {
        let swap = self.settings.shared.store.swap(&self.key.name, expected, write);
        self.replacing(async { Ok(swap.await?.is_some()) }).await
    }

    /// Runs a write that may replace a loaded value. All else that an invalidation does is done
    /// beside it, and if the write fails or is cancelled, the loaded value is still removed.
    async fn replacing(
        &self,
        write: impl Future<Output = Result<bool, StoreError>>,
    ) -> Result<bool, Error> {
        let Settings { shared, group, .. } = self.settings;
        let unsure =
            scopeguard::guard((), |()| shared.invalidator.remove_later(group, &self.key.name));
        let rest =
            shared.invalidator.invalidate_keys(group, vec![self.key.name.clone()], Reach::Nothing);
        let (is_written, _) = join(write, rest).await;
        let is_written = is_written?;
        scopeguard::ScopeGuard::into_inner(unsure);
        shared.local.note_change(&self.key.name);
        Ok(is_written)
    }
}

fn header(tags: Vec<Box<str>>, tokens: &[Arc<Token>]) -> Vec<u8> {
    Extras { tags, tokens: digest(tokens), ..Extras::default() }.set_header()
}

/// The header of the value in `view`, if an application has set it.
fn set_header(view: &View) -> Option<Vec<u8>> {
    Some(
        view.entry
            .content
            .as_ref()
            .filter(|_| view.set_for.is_some())?
            .extras
            .as_ref()?
            .set_header(),
    )
}
