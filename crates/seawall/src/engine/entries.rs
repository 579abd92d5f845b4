//! A cache's entries in the store: reading one, and taking, renewing and ending its lease.
//!
//! The lease lives in the entry, so deleting the entry fences the load: a later write succeeds
//! only while the lease's stamp is there.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed, Ordering::SeqCst};
use std::time::Duration;

use futures_util::future::{join, try_join_all};
use xxhash_rust::xxh3::{xxh3_64, xxh3_64_with_seed};

use super::checked_store::CheckedStore;
use super::flight::EntryKey;
use super::lease::LeaseState;
use super::request::{Reply, Source};
use super::shared::{Settings, Shared};
use super::tokens::Tokens;
use crate::absences::Absence;
use crate::clock::{LONGEST, Time};
use crate::entry::{Content, Entry, MAX_VALUE_LEN, ReadAt, State};
use crate::local::{Trust, Value};
use crate::lock::Renew;
use crate::policy::{LEASE, RENEW_EVERY, Serving};
use crate::recent::Recent;
use crate::record::{ttl_covering, unique};
use crate::store::{StoreError, Version, Write, Written, travel_time};
use crate::tags::{CLEAR_TAGS, PerTag, Token, digest};
use crate::{BoxError, Error};

/// `clear` has few tokens, so they may as well outlast any TTL that a loader chooses.
const CLEAR_LIFE: Duration = Duration::from_secs(30 * 24 * 3600);
/// More than any store's clock is out by, so that a token's TTL tells whether it was extended.
const EXTENSION_MARGIN: Duration = Duration::from_secs(5);
const REMOVE_RETRIES: usize = 4;

/// Turns a stored body into a value, and gives the memory that it holds.
pub(crate) type Decode = Box<dyn Fn(&[u8]) -> Result<(Value, usize), BoxError> + Send + Sync>;

/// What one read of a key found.
pub(super) struct View {
    /// Empty if the store has none, or only one that is invalidated or unreadable.
    pub entry: Entry,
    /// The entry's value, and the memory that it holds.
    pub value: Option<(Value, usize)>,
    /// Until when the store keeps a record that this cache can't read.
    pub unreadable_until: Option<Time>,
    pub version: Option<Version>,
    pub trust: Trust,
    /// When it was asked for, and the stamp that it found.
    pub seen: (Time, Option<u64>),
}

/// A lease that this process holds in the store.
pub(super) struct HeldLease {
    shared: Arc<Shared>,
    pub entry: Entry,
    version: Version,
    pub tokens: PerTag<Token>,
    /// The keys of the tokens that were made for this load alone.
    made_tokens: Vec<Arc<str>>,
}

impl Drop for HeldLease {
    fn drop(&mut self) {
        self.shared.held_leases.fetch_sub(1, SeqCst);
    }
}

/// How a fill went.
pub(super) enum Fill {
    Stored(Trust),
    /// The key or one of its tags was invalidated during the load.
    Fenced,
    /// The store didn't say. As far as this process knows, nothing was invalidated.
    Unknown(StoreError),
}

pub(super) struct Entries {
    settings: Arc<Settings>,
    store: CheckedStore,
    tokens: Tokens,
    decode: Decode,
    /// Scrambled, this gives leases their stamps.
    next_stamp: AtomicU64,
    /// Keys whose entry was unreadable, and has been replaced.
    replaced: Recent<()>,
}

impl Entries {
    pub fn new(settings: Arc<Settings>, decode: Decode) -> Self {
        let store = CheckedStore(settings.shared.clone());
        let (tokens, next_stamp, replaced) =
            (Tokens(store.clone()), unique().into(), Recent::default());
        Self { settings, store, tokens, decode, next_stamp, replaced }
    }

    fn now(&self) -> Time {
        self.store.0.clock.now()
    }

    pub fn new_stamp(&self) -> u64 {
        xxh3_64(&self.next_stamp.fetch_add(1, Relaxed).to_le_bytes())
    }

    pub fn read<'a>(&'a self, key: &'a EntryKey) -> impl Future<Output = Result<View, StoreError>> {
        self.read_at(key, &key.name, Default::default())
    }

    /// `name` is the key's own, or that of one of its spread copies. `earlier` is [`View::seen`] of
    /// the last read, which bounds the age of an entry that has been written since.
    pub async fn read_at(
        &self,
        key: &EntryKey,
        name: &str,
        earlier: (Time, Option<u64>),
    ) -> Result<View, StoreError> {
        let asked = self.now();
        let (read, mut tokens) = match self.known_tokens(key) {
            Some(tokens) => (self.store.read(name).await?, tokens),
            None => {
                let both = Box::pin(join(self.store.read(name), self.tokens.read(&key.tags))).await;
                (both.0?, both.1?)
            }
        };
        let stamp = read.record.as_ref().and_then(Entry::stamp_of);
        let written_after = if stamp == earlier.1 { Time::ZERO } else { earlier.0 };
        let at =
            ReadAt { asked, answered: self.now(), tick: self.store.0.store.tick(), written_after };
        let decoded = read.record.as_ref().and_then(|record| Entry::decode(record, at));
        let mut entry = decoded.filter(|entry| key.label.accepts(entry.label));
        let mut is_unreadable = read.record.is_some() && entry.is_none();

        if entry.as_ref().is_some_and(|entry| entry.tokens != digest(&tokens)) {
            // It may be this process that is behind.
            tokens = Box::pin(self.tokens.read(&key.tags)).await?;
            entry = entry.filter(|entry| entry.tokens == digest(&tokens));
        }
        let value = entry.as_ref().and_then(Entry::body).map(&self.decode).transpose();
        let value = value.unwrap_or_else(|_| {
            (is_unreadable, entry) = (true, None);
            None
        });
        if let Some(absences) = self.store.0.absences.as_ref().filter(|_| value.is_none())
            && entry.as_ref().is_some_and(|entry| entry.content.is_some())
        {
            absences.note_read(key.hash, asked);
        }
        Ok(View {
            entry: entry.unwrap_or_else(|| Entry::empty(key.label, digest(&tokens))),
            value,
            unreadable_until: read
                .record
                .as_ref()
                .filter(|_| is_unreadable)
                .map(|it| asked + it.left),
            version: read.record.map(|record| record.version),
            trust: Trust { watch: read.watch, tokens },
            seen: (asked, stamp),
        })
    }

    /// Whether the entry is unreadable again, after this process has replaced it once.
    pub fn is_contested(&self, key: &EntryKey, view: &View) -> bool {
        view.unreadable_until.is_some() && self.replaced.get(key.hash, self.now()).is_some()
    }

    fn known_tokens(&self, key: &EntryKey) -> Option<PerTag<Token>> {
        if self.settings.policy.strict { None } else { self.tokens.known(&key.tags) }
    }

    /// Callers get a loaded value as it decodes, so that it is the same from every tier.
    pub fn decode(&self, body: Option<&[u8]>) -> Result<Option<(Value, usize)>, Error> {
        let decode = |body: &[u8]| match body.len() {
            len if len > MAX_VALUE_LEN => Err(Error::ValueTooLarge(len)),
            _ => (self.decode)(body)
                .map_err(|cause| Error::load(format!("the value can't be read back: {cause}"))),
        };
        body.map(decode).transpose()
    }

    pub fn reply(
        &self,
        (content, value): (&Content, Option<(Value, usize)>),
        Serving { stale, until, .. }: Serving,
        source: Source,
    ) -> Reply {
        let ((value, size), refresh_at) = (value.unzip(), content.refresh_at);
        let (size, fallback_until) =
            (size.unwrap_or(0), self.settings.policy.fallback_until(content));
        let unproven_until = self.settings.policy.unproven_until(content);
        Reply {
            value,
            size,
            source,
            stale,
            refresh_at,
            until,
            unproven_until,
            fallback_until,
            lease: None,
        }
    }

    /// The reply for an entry whose content the policy says to serve.
    pub fn stored_reply(&self, view: &View, serving: Serving) -> Reply {
        let content = view.entry.content.as_ref().expect("only content is served");
        self.reply((content, view.value.clone()), serving, Source::Store)
    }

    /// How long a tag's token is first made for: enough for a load, and for absence.
    fn first_token_life(&self) -> Duration {
        let policy = &self.settings.policy;
        (policy.timeout + policy.absent_ttl).clamp(Duration::from_secs(30), LONGEST / 4)
    }

    /// How long the key's tag at `index` must last for an entry that is kept for `life`.
    fn token_life(&self, index: usize, life: Duration) -> Duration {
        let least = if index < CLEAR_TAGS {
            CLEAR_LIFE
        } else {
            self.first_token_life() + EXTENSION_MARGIN
        };
        life.max(least).min(LONGEST / 2)
    }

    /// The key's tokens for a load that is about to begin, and the keys of those that it made.
    pub async fn tokens_for_load(
        &self,
        key: &EntryKey,
        seen: &[Arc<Token>],
    ) -> Result<(PerTag<Token>, Vec<Arc<str>>), StoreError> {
        let (now, life) = (self.now(), |index| self.token_life(index, Duration::ZERO));
        // One that was read a moment ago is as good as a strict read can have it.
        let is_ready =
            |index, token: &Token| token.holds_at(now) && token.lasts_until(now + life(index));
        if seen.iter().enumerate().all(|(index, token)| is_ready(index, token)) {
            return Ok((seen.into(), Vec::new()));
        }
        let prepare = async |index: usize| {
            let (tag, mut token) = (&key.tags[index], seen[index].clone());
            if !token.is_missing() && !is_ready(index, &token) {
                token = self.tokens.extend(tag, life(index)).await?;
            }
            match token.is_missing() {
                false => Ok((token, false)),
                true if index < CLEAR_TAGS => {
                    Ok((self.tokens.get_or_make(tag, 2 * life(index)).await?.0, false))
                }
                true => self.tokens.get_or_make(tag, self.first_token_life()).await,
            }
        };
        let tokens =
            Box::pin(try_join_all((0..seen.len()).map(&prepare).collect::<Vec<_>>())).await?;
        let made =
            tokens.iter().filter(|it| it.1).map(|(token, _)| token.tag.key.clone()).collect();
        Ok((tokens.into_iter().map(|(token, _)| token).collect(), made))
    }

    /// Gives `None` if the entry has changed since `view`.
    pub async fn lease(
        &self,
        key: &EntryKey,
        view: &View,
    ) -> Result<Option<HeldLease>, StoreError> {
        let (tokens, made_tokens) = self.tokens_for_load(key, &view.trust.tokens).await?;
        let entry = match view.entry.tokens == digest(&tokens) {
            true => Entry { label: key.label, ..view.entry.clone() },
            false => Entry::empty(key.label, digest(&tokens)),
        };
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
        let View { entry, version, trust, .. } = self.read(key).await?;
        let is_leased = entry.stamp == stamp && matches!(entry.state, State::Leased { .. });
        // By its stamp alone, so that a renewal by its holder doesn't spoil the next write.
        let version =
            version.filter(|_| is_leased).map(|version| Version { hint: None, ..version });
        Ok(version.map(|version| self.hold(entry, version, trust.tokens, Vec::new())))
    }

    fn hold(
        &self,
        entry: Entry,
        version: Version,
        tokens: PerTag<Token>,
        made_tokens: Vec<Arc<str>>,
    ) -> HeldLease {
        self.store.0.held_leases.fetch_add(1, SeqCst);
        HeldLease { shared: self.store.0.clone(), entry, version, tokens, made_tokens }
    }

    pub async fn lease_state(&self, key: &EntryKey, stamp: Option<u64>) -> LeaseState {
        let Some(stamp) = stamp else { return LeaseState::Held };
        let Ok(read) = self.store.read(&key.name).await else { return LeaseState::Held };
        match read.record.as_ref().and_then(Entry::stamp_of) {
            Some(found) if found == stamp => LeaseState::Held,
            Some(found) if found == Self::ending_stamp(stamp) => LeaseState::Ended,
            _ => LeaseState::Lost,
        }
    }

    /// The stamp of the entry that ends a lease. Its holder can tell that from an invalidation.
    fn ending_stamp(lease: u64) -> u64 {
        xxh3_64_with_seed(b"ended", lease)
    }

    pub fn renewal<'a>(&'a self, key: &'a EntryKey, lease: &'a mut HeldLease) -> impl Renew {
        Renewal { entries: self, key, lease, is_lost: false }
    }

    pub async fn fill(&self, key: &EntryKey, lease: &HeldLease, content: Content) -> Fill {
        let policy = &self.settings.policy;
        let (life, is_value) = (content.expires - self.now(), content.body.is_some());
        let entry =
            policy.filled(lease.entry.clone(), Self::ending_stamp(lease.entry.stamp), content);
        // Absence that a token's first life covers leaves it short-lived.
        let life = match is_value || life > policy.absent_ttl {
            true => Some(policy.life(life)),
            false => None,
        };
        let (written, tokens) =
            join(self.end(key, lease, &entry), self.tokens_lasting(key, life)).await;
        match (written, tokens) {
            (Ok(Some(written)), Ok(tokens)) if digest(&tokens) == entry.tokens => {
                Fill::Stored(Trust { watch: written.watch, tokens })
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

    /// The key's tokens as they are now, made to last for `life`.
    async fn tokens_lasting(
        &self,
        key: &EntryKey,
        life: Option<Duration>,
    ) -> Result<PerTag<Token>, StoreError> {
        let life = |index| life.map_or(Duration::ZERO, |life| self.token_life(index, life));
        let (now, known) = (self.now(), self.known_tokens(key));
        let lasts = |(index, token): (usize, &Arc<Token>)| token.lasts_until(now + life(index));
        if let Some(known) = known.filter(|known| known.iter().enumerate().all(lasts)) {
            return Ok(known);
        }
        let extend =
            (0..key.tags.len()).map(|index| self.tokens.extend(&key.tags[index], life(index)));
        Ok(Box::pin(try_join_all(Vec::from_iter(extend))).await?.into())
    }

    /// Records a failed load, for the fleet's waiters to share. Gives false if the lease was lost.
    pub async fn fail(&self, key: &EntryKey, lease: &HeldLease) -> bool {
        let stamp = Self::ending_stamp(lease.entry.stamp);
        let failed = self.settings.policy.failed(lease.entry.clone(), stamp, self.now());
        !matches!(self.end(key, lease, &failed).await, Ok(None))
    }

    /// Gives false if the lease was lost. If the store fails, the lease lapses by itself.
    pub async fn release(&self, key: &EntryKey, lease: &HeldLease) -> bool {
        let stamp = Self::ending_stamp(lease.entry.stamp);
        let released = self.settings.policy.released(lease.entry.clone(), stamp, self.now());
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
        let Shared { absences: Some(absences), local, .. } = &*self.store.0 else { return };
        if entry.is_some() || !tokens.is_empty() {
            let token_life = match life > self.settings.policy.absent_ttl {
                true => 2 * self.token_life(CLEAR_TAGS, self.settings.policy.life(life)),
                false => self.first_token_life(),
            };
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
            (self.store.0.store.clone(), key.name.clone(), lease.version.clone());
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
        let ttl = ttl_covering(life, self.store.0.store.tick());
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
