//! A cache's entries in the store: here reading one, and in [`lease`] writing one.

mod lease;

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};
use std::time::Duration;

use futures_util::future::join3;
use xxhash_rust::xxh3::xxh3_64;

pub(super) use self::lease::{Fill, HeldLease};
use super::checked_store::CheckedStore;
use super::dependency::Dependencies;
use super::flight::EntryKey;
use super::request::{Reply, Source};
use super::settings::Settings;
use super::shared::Shared;
use super::tokens::Tokens;
use crate::clock::Time;
use crate::entry::{Content, Entry, MAX_VALUE_LEN, ReadAt};
use crate::local::{Trust, Value};
use crate::policy::Serving;
use crate::recent::Recent;
use crate::record::unique;
use crate::store::{Read, StoreError, Version};
use crate::tags::{PerTag, Tag, Token, digest};
use crate::{BoxError, Error};

/// Turns a stored body into a value, and gives the memory that it holds.
pub(crate) type Decode = Box<dyn Fn(&[u8]) -> Result<(Value, usize), BoxError> + Send + Sync>;

/// What a read is for.
#[derive(Clone, Copy, Default)]
pub(super) struct Reading {
    /// A load will use its answer, and so relies on nothing that this process read earlier.
    pub is_nested: bool,
    /// If it misses, a load may follow.
    pub may_load: bool,
    /// [`View::seen`] of the last read, which bounds the age of an entry that was written since.
    pub earlier: (Time, Option<u64>),
}

/// What one read of a key found.
pub(super) struct View {
    /// Empty if the store has none, or only one that is invalidated or unreadable.
    pub entry: Entry,
    /// The entry's value, and the memory that it holds.
    pub value: Option<(Value, usize)>,
    /// What is left of its TTL, if an application has set it.
    pub set_for: Option<Duration>,
    /// Until when the store keeps a record that this cache can't read.
    pub unreadable_until: Option<Time>,
    pub version: Option<Version>,
    /// The key's own tokens come first, and then those of the value's dependencies.
    pub trust: Trust,
    /// What the load that made this read inherits, if one did.
    pub inherited: Option<Arc<Dependencies>>,
    /// When it was asked for, and the stamp that it found.
    pub seen: (Time, Option<u64>),
}

impl View {
    /// `None` for a set value, which is never kept in this process.
    pub fn trust(&self) -> Option<&Trust> {
        self.set_for.is_none().then_some(&self.trust)
    }
}

pub(super) struct Entries {
    settings: Arc<Settings>,
    pub store: CheckedStore,
    pub tokens: Tokens,
    decode: Decode,
    /// Scrambled, this gives records their stamps.
    next_stamp: AtomicU64,
    /// Keys whose entry was unreadable, and has been replaced.
    replaced: Recent<()>,
    /// Whether this cache's loads may name dependencies, and so need the tag log's exact end.
    pub has_dependencies: AtomicBool,
}

impl Entries {
    pub fn new(settings: Arc<Settings>, decode: Decode) -> Self {
        let (store, (replaced, has_dependencies)) =
            (CheckedStore(settings.shared.clone()), Default::default());
        let (tokens, next_stamp) = (Tokens::new(store.clone(), &settings.policy), unique().into());
        Self { settings, store, tokens, decode, next_stamp, replaced, has_dependencies }
    }

    fn shared(&self) -> &Shared {
        &self.store.0
    }

    fn now(&self) -> Time {
        self.shared().clock.now()
    }

    pub fn new_stamp(&self) -> u64 {
        xxh3_64(&self.next_stamp.fetch_add(1, Relaxed).to_le_bytes())
    }

    pub fn read<'a>(
        &'a self,
        key: &'a EntryKey,
        reading: Reading,
    ) -> impl Future<Output = Result<View, StoreError>> {
        self.read_at(key, &key.name, reading)
    }

    /// `name` is the key's own, or that of one of its spread copies.
    pub async fn read_at(
        &self,
        key: &EntryKey,
        name: &str,
        reading: Reading,
    ) -> Result<View, StoreError> {
        let (Shared { store, local, absences, .. }, asked) = (self.shared(), self.now());
        let is_log_behind = reading.may_load
            && match self.has_dependencies.load(Relaxed) {
                true => local.tag_log.is_behind(asked),
                false => local.tag_log.is_due(asked),
            };
        let (Read { record, watch }, tokens) = match self.known_tokens(&key.tags, reading) {
            Some(tokens) if !is_log_behind => (self.store.read(name).await?, Ok(tokens)),
            known => {
                let log = async {
                    if is_log_behind {
                        local.tag_log.refresh(&**store, asked).await
                    }
                };
                let tokens = self.tokens.current(&key.tags, known, None);
                let (read, tokens, ()) = Box::pin(join3(self.store.read(name), tokens, log)).await;
                (read?, tokens)
            }
        };
        let stamp = record.as_ref().and_then(Entry::stamp_of);
        let written_after = if stamp == reading.earlier.1 { Time::ZERO } else { reading.earlier.0 };
        let at = ReadAt { asked, answered: self.now(), tick: store.tick(), written_after };
        let set_value = record.as_ref().and_then(Content::of_set_value);
        let set_for = record.as_ref().filter(|_| set_value.is_some()).map(|record| record.left);
        let mut entry = match set_value {
            Some(content) => Some(Entry { content: Some(content), ..Entry::empty(key.label, 0) }),
            None => record
                .as_ref()
                .and_then(|it| Entry::decode(it, at))
                .filter(|it| key.label.accepts(it.label)),
        };
        let mut is_unreadable = record.is_some() && entry.is_none();

        // A set value has no need of the key's own tokens, unless it turns out to be invalid.
        let mut tokens = tokens;
        if set_for.is_none()
            && let (Some(found), Ok(known)) = (&entry, &tokens)
            && found.tokens != digest(known)
        {
            // It may be this process that is behind.
            let current = Box::pin(self.tokens.read(&key.tags)).await?;
            (entry, tokens) = (entry.filter(|entry| entry.tokens == digest(&current)), Ok(current));
        }
        let mut more_tokens = PerTag::new();
        if let Some(found) = &mut entry
            && let Some(content) =
                found.content.as_ref().filter(|it| set_for.is_some() || !it.tags().is_empty())
        {
            match Box::pin(self.check_tags(key, content, reading)).await? {
                Some(checked) => more_tokens = checked,
                // A lease beside the value stays good.
                None => found.content = None,
            }
        }
        let value = entry.as_ref().and_then(Entry::body).map(&self.decode).transpose();
        let value = value.unwrap_or_else(|_| {
            (is_unreadable, entry) = (true, None);
            None
        });
        let has_content = entry.as_ref().is_some_and(|entry| entry.content.is_some());
        let set_for = set_for.filter(|_| has_content);
        let mut tokens = if set_for.is_some() { PerTag::new() } else { tokens? };
        let entry = entry.unwrap_or_else(|| Entry::empty(key.label, digest(&tokens)));
        tokens.extend(more_tokens.into_iter().filter(|_| has_content));
        if let Some(absences) = absences.as_ref().filter(|_| has_content && value.is_none()) {
            absences.note_read(key.hash, asked);
        }
        Ok(View {
            entry,
            value,
            set_for,
            unreadable_until: record.as_ref().filter(|_| is_unreadable).map(|it| asked + it.left),
            version: record.map(|record| record.version),
            inherited: reading.is_nested.then(|| self.settings.inherited(&tokens).into()),
            trust: Trust { watch, tokens },
            seen: (asked, stamp),
        })
    }

    /// The tokens of the tags that `content` names, unless it was made under others.
    async fn check_tags(
        &self,
        key: &EntryKey,
        content: &Content,
        reading: Reading,
    ) -> Result<Option<PerTag<Token>>, StoreError> {
        let names = content.tags().iter().map(|tag| &**tag);
        let tags = match content.expires {
            Time::NEVER => self.settings.set_tags(key, names),
            _ => {
                self.has_dependencies.store(true, Relaxed);
                self.settings.dependency_tags(key, names)
            }
        };
        let is_valid = |tokens: &PerTag<Token>| {
            content.extras.as_ref().is_some_and(|it| it.tokens == digest(tokens))
        };
        match self.known_tokens(&tags, reading).filter(is_valid) {
            Some(known) => Ok(Some(known)),
            None => Ok(Some(self.tokens.read(&tags).await?).filter(is_valid)),
        }
    }

    fn known_tokens(&self, tags: &[Arc<Tag>], reading: Reading) -> Option<PerTag<Token>> {
        if self.settings.policy.strict || reading.is_nested {
            None
        } else {
            self.tokens.known(tags)
        }
    }

    /// Whether the entry is unreadable again, after this process has replaced it once.
    pub fn is_contested(&self, key: &EntryKey, view: &View) -> bool {
        view.unreadable_until.is_some() && self.replaced.get(key.hash, self.now()).is_some()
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
        content: &Content,
        value: Option<(Value, usize)>,
        serving: Serving,
        source: Source,
    ) -> Reply {
        let ((value, size), Serving { stale, until, .. }) = (value.unzip(), serving);
        let (refresh_at, fallback_until) =
            (content.refresh_at, self.settings.policy.fallback_until(content));
        Reply {
            value,
            size: size.unwrap_or(0),
            stale,
            refresh_at,
            until,
            unproven_until: self.settings.policy.unproven_until(content),
            fallback_until,
            ..Reply::without_value(source)
        }
    }

    /// The reply for an entry whose content the policy says to serve.
    pub fn stored_reply(&self, view: &View, serving: Serving) -> Reply {
        let content = view.entry.content.as_ref().expect("only content is served");
        Reply {
            inherited: view.inherited.clone(),
            ..self.reply(content, view.value.clone(), serving, Source::Store)
        }
    }
}
