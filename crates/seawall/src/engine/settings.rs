//! One cache's settings, and the names in the store of its keys and their tags.

use std::sync::Arc;

use xxhash_rust::xxh3::xxh3_64_with_seed;

use super::dependency::Dependencies;
use super::flight::EntryKey;
use super::group::CacheGroup;
use super::shared::Shared;
use crate::Error;
use crate::entry::Label;
use crate::key::{Naming, Spelling};
use crate::origin::Lane;
use crate::policy::Policy;
use crate::stats::Counters;
use crate::tags::{PerTag, Role, Tag, Token};

/// The most tags that one key can have.
pub const MAX_TAGS: usize = 64;

/// What the parts of one cache's engine share.
pub(crate) struct Settings {
    /// Tells this cache's flights and local copies from those of others with the same name.
    pub id: u64,
    pub shared: Arc<Shared>,
    pub group: Arc<CacheGroup>,
    pub naming: Naming,
    pub version: u32,
    pub policy: Policy,
    pub lane: Lane,
    pub counters: Counters,
}

impl Settings {
    /// All that the engine needs to know of a key.
    pub fn entry_key(&self, key: Spelling<'_>, mut tags: Vec<String>) -> Result<EntryKey, Error> {
        tags.sort_unstable();
        tags.dedup();
        if tags.len() > MAX_TAGS {
            return Err(Error::InvalidKey("it has more than 64 tags"));
        }
        let Shared { local, store, .. } = &*self.shared;
        let (hash, name) = (self.naming.hash(key), self.naming.stored(key)?);
        let mut all = PerTag::new();
        all.push(self.group.clear_tag(&local.tags, &**store, &name));
        if !tags.is_empty() {
            all.reserve_exact(1 + tags.len());
            all.push(local.tagged.clear_tag(&local.tags, &**store, &name));
        }
        for tag in &tags {
            all.push(local.tags.named(&self.shared.tag_key(tag)?, Role::TAG));
        }
        let names = tags.iter().fold(0, |hash, tag| xxh3_64_with_seed(tag.as_bytes(), hash));
        let label = Label { version: self.version, tags: names as u32 };
        Ok(EntryKey { cache: self.id, hash, name, tags: all, label })
    }

    /// The tags of a value with these dependencies. The first stands for all tags at once.
    pub(super) fn dependency_tags<'a>(
        &self,
        key: &EntryKey,
        names: impl Iterator<Item = &'a str>,
    ) -> PerTag<Tag> {
        let Shared { local, store, .. } = &*self.shared;
        let named = names.map(|name| {
            local.tags.named(&local.keys.record(format_args!("tag:{name}")), Role::TAG)
        });
        std::iter::once(local.tagged.clear_tag(&local.tags, &**store, &key.name))
            .chain(named)
            .collect()
    }

    /// The tags of a value that is set with these. The first stands for `clear`.
    pub(super) fn set_tags<'a>(
        &self,
        key: &EntryKey,
        names: impl Iterator<Item = &'a str>,
    ) -> PerTag<Tag> {
        let local = &self.shared.local;
        let tag = |key: &str, role| {
            local.tags.named(&local.for_set_values(key), Role { is_for_set_values: true, ..role })
        };
        let named =
            names.map(|name| tag(&local.keys.record(format_args!("tag:{name}")), Role::TAG));
        std::iter::once(tag(&key.tags[0].key, Role::CLEAR)).chain(named).collect()
    }

    /// The name that users know the tag by, unless it stands for `clear`.
    pub(super) fn tag_name<'a>(&self, tag: &'a Tag) -> Option<&'a str> {
        let record = self.shared.local.keys.strip(&tag.key);
        record.strip_prefix(if tag.role.is_for_set_values { ":set:tag:" } else { ":tag:" })
    }

    /// What a load inherits from a value that is valid under `tokens`.
    pub(super) fn inherited(&self, tokens: &[Arc<Token>]) -> Dependencies {
        let mut inherited = Dependencies::default();
        for token in tokens {
            if let Some(name) = self.tag_name(&token.tag) {
                inherited.add(name, (!token.tag.role.is_for_set_values).then_some(token.value));
            }
        }
        inherited
    }

    /// The cache's name and the key, as they appear in events.
    pub fn names(&self, key: &EntryKey) -> (String, String) {
        (self.group.name.clone(), self.shared.local.keys.strip(&key.name).to_owned())
    }
}
