//! What the caches of one name share: `clear`, the filter's log, and hot keys' copies.

use std::sync::{Arc, OnceLock, Weak};
use std::time::Duration;

use parking_lot::Mutex;

use super::Site;
use crate::filter::Log;
use crate::key::Keyspace;
use crate::recent::Recent;
use crate::tags::Tag;

/// How many names are tried to find one that the store puts on a given node.
const SALTS: usize = 256;

pub(crate) struct Family {
    pub name: String,
    pub log: Arc<Log>,
    /// Keys invalidated here so lately that their copies may be older.
    pub outdated_copies: Recent<()>,
    /// `clear` is a tag that every entry has. So that no node is needed by all keys, it is
    /// many tags: an entry has the first that is on its own node, and `clear` deletes them all.
    clear_tags: Box<[OnceLock<Arc<Tag>>]>,
    members: Mutex<Vec<Weak<Needs>>>,
}

/// What one cache needs of an invalidation.
pub(crate) struct Needs {
    pub spread: usize,
    pub settle: Duration,
}

impl Family {
    /// How many keys [`clear_keys`](Self::clear_keys) gives.
    pub const CLEAR_KEYS: usize = SALTS + 1;

    pub fn new(name: &str, keys: &Keyspace) -> Self {
        Self {
            name: name.to_owned(),
            log: Arc::new(Log::new(name, keys)),
            outdated_copies: Recent::lossless(),
            clear_tags: (0..SALTS).map(|_| OnceLock::new()).collect(),
            members: Mutex::default(),
        }
    }

    /// An invalidation through any cache of this name must meet the needs of all that are left.
    pub fn join(&self, needs: &Arc<Needs>) {
        let mut members = self.members.lock();
        members.retain(|member| member.strong_count() > 0);
        members.push(Arc::downgrade(needs));
    }

    fn greatest<T: Ord>(&self, need: impl Fn(&Needs) -> T) -> Option<T> {
        self.members.lock().iter().filter_map(Weak::upgrade).map(|needs| need(&needs)).max()
    }

    pub fn settle(&self) -> Duration {
        self.greatest(|needs| needs.settle).unwrap_or_default()
    }

    fn clear_key(&self, keys: &Keyspace, salt: usize) -> String {
        keys.record(format_args!("clear:{{{salt}}}{}", self.name))
    }

    /// What `clear` deletes. Without its log, the filter is built anew, and so has any new rows.
    pub fn clear_keys(&self, keys: &Keyspace) -> impl Iterator<Item = String> {
        (0..SALTS).map(|salt| self.clear_key(keys, salt)).chain([self.log.key.clone()])
    }

    pub fn clear_tag(&self, site: &Site, key: &str) -> &Arc<Tag> {
        let process = &site.process;
        let tag = |salt: usize| {
            let named = || process.tags.named(&self.clear_key(&process.keys, salt));
            self.clear_tags[salt].get_or_init(named)
        };
        let node = site.store.node_of(key);
        (0..SALTS)
            .map(tag)
            .find(|tag| site.store.node_of(&tag.key) == node)
            .unwrap_or_else(|| tag(0))
    }

    /// The names of a key's copies: each on another node, for as many nodes as there are.
    pub fn copy_keys(&self, site: &Site, key: &str) -> Vec<String> {
        let spread = self.greatest(|needs| needs.spread).unwrap_or(1);
        if spread == 1 {
            return Vec::new();
        }
        let keys = &site.process.keys;
        let first = keys.fleet_hash(key) as u16 as usize;
        let name = |salt| keys.record(format_args!("copy:{{{salt}}}{}", keys.strip(key)));
        let mut names = (first..first + SALTS).map(name);
        let nodes = site.store.status().nodes;
        if nodes <= 1 {
            // Behind a proxy there may be nodes that can't be seen.
            return names.take(spread).collect();
        }
        let mut taken = Vec::new();
        let elsewhere = |name: &String| {
            let node = site.store.node_of(name);
            let free = !taken.contains(&node);
            taken.extend(free.then_some(node));
            free
        };
        names.by_ref().filter(elsewhere).take(spread.min(nodes)).collect()
    }
}
