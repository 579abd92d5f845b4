//! What the caches of one name share: `clear`, the filter's log, and hot keys' copies.

use std::sync::{Arc, OnceLock, Weak};
use std::time::Duration;

use parking_lot::Mutex;

use crate::filter::Log;
use crate::key::{Keyspace, SALTS};
use crate::recent::Recent;
use crate::store::Store;
use crate::tags::{Role, Tag, Tags};

pub(crate) struct CacheGroup {
    pub name: String,
    pub log: Arc<Log>,
    /// Keys that this process has invalidated so lately that their spread copies may be older.
    pub outdated_copies: Recent<()>,
    /// `clear` is a tag that every entry has. So that no node is needed by all keys, it is
    /// many tags: an entry has the first that is on its own node, and `clear` deletes them all.
    clear_tags: Box<[OnceLock<Arc<Tag>>]>,
    members: Mutex<Vec<Weak<Membership>>>,
    keys: Keyspace,
}

/// One cache's settings for invalidations. While the cache exists, an invalidation through any
/// cache of its group honours them.
pub(crate) struct Membership {
    pub spread: usize,
    pub settle: Duration,
}

impl CacheGroup {
    pub fn new(name: &str, keys: &Keyspace) -> Self {
        Self {
            name: name.to_owned(),
            log: Arc::new(Log::new(name, keys)),
            outdated_copies: Recent::lossless(),
            clear_tags: (0..SALTS).map(|_| OnceLock::new()).collect(),
            members: Mutex::default(),
            keys: keys.clone(),
        }
    }

    pub fn join(&self, membership: &Arc<Membership>) {
        let mut members = self.members.lock();
        members.retain(|member| member.strong_count() > 0);
        members.push(Arc::downgrade(membership));
    }

    fn greatest<T: Ord>(&self, setting: impl Fn(&Membership) -> T) -> Option<T> {
        self.members.lock().iter().filter_map(Weak::upgrade).map(|it| setting(&it)).max()
    }

    pub fn settle(&self) -> Duration {
        self.greatest(|member| member.settle).unwrap_or_default()
    }

    pub fn clear_key(&self, salt: usize) -> String {
        self.keys.record(format_args!("clear:{{{salt}}}{}", self.name))
    }

    /// The tag for `clear` that the entry with this key has.
    pub fn clear_tag(&self, tags: &Tags, store: &dyn Store, key: &str) -> Arc<Tag> {
        let tag = |salt: usize| {
            self.clear_tags[salt].get_or_init(|| tags.named(&self.clear_key(salt), Role::CLEAR))
        };
        let node = store.node_of(key);
        let on_node = (0..SALTS).map(tag).find(|tag| store.node_of(&tag.key) == node);
        on_node.unwrap_or_else(|| tag(0)).clone()
    }

    /// The names of a key's copies: each on another node, for as many nodes as there are.
    pub fn copy_keys(&self, store: &dyn Store, key: &str) -> Vec<String> {
        let spread = self.greatest(|member| member.spread).unwrap_or(1);
        if spread == 1 {
            return Vec::new();
        }
        let (keys, nodes) = (&self.keys, store.status().nodes);
        let first = keys.fleet_hash(key) as u16 as usize;
        let name = |salt| keys.record(format_args!("copy:{{{salt}}}{}", keys.strip(key)));
        let names = (first..first + SALTS).map(name);
        if nodes <= 1 {
            // Behind a proxy there may be nodes that can't be seen.
            return names.take(spread).collect();
        }
        let mut taken = foldhash::HashSet::default();
        names.filter(|name| taken.insert(store.node_of(name))).take(spread.min(nodes)).collect()
    }
}
