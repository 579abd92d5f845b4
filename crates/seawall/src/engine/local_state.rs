//! All that this process has read from the store, and how word of a change corrects it.

use std::collections::BTreeMap;
use std::sync::{Arc, Weak};

use parking_lot::Mutex;

use super::flight::Flights;
use super::group::CacheGroup;
use crate::filter::Log;
use crate::key::Keyspace;
use crate::local::LocalTier;
use crate::tag_log::TagLog;
use crate::tags::Tags;

pub(crate) struct LocalState {
    pub keys: Keyspace,
    pub tier: LocalTier,
    pub(super) flights: Flights,
    pub(super) tags: Tags,
    pub(super) tag_log: TagLog,
    /// Every entry with a tag is in this group too, so one `clear` can stand in for any tags.
    pub tagged: Arc<CacheGroup>,
    groups: Mutex<BTreeMap<String, Weak<CacheGroup>>>,
}

impl LocalState {
    pub fn new(namespace: &str, local_size: usize) -> Self {
        let (keys, tags) = (Keyspace::new(namespace), Tags::default());
        Self {
            tier: LocalTier::new(local_size),
            flights: Flights::new(),
            tag_log: TagLog::new(&keys, &tags),
            tags,
            // No cache's name has a colon.
            tagged: Arc::new(CacheGroup::new(":tagged", &keys)),
            groups: Mutex::default(),
            keys,
        }
    }

    pub fn group(&self, name: &str) -> Arc<CacheGroup> {
        let mut groups = self.groups.lock();
        groups.get(name).and_then(Weak::upgrade).unwrap_or_else(|| {
            if groups.len().is_power_of_two() {
                groups.retain(|_, group| group.strong_count() > 0);
            }
            let group = Arc::new(CacheGroup::new(name, &self.keys));
            groups.insert(name.to_owned(), Arc::downgrade(&group));
            group
        })
    }

    /// The key of the token that set values have in place of the one with this key.
    pub(super) fn for_set_values(&self, token: &str) -> String {
        self.keys.record(format_args!("set{}", self.keys.strip(token)))
    }

    /// Stops trusting whatever was read from this key of the store.
    pub fn note_change(&self, key: &str) {
        if !self.keys.is_record(key) {
            // A flight keeps a local copy under its waiters' lock. So either it sees this
            // change and keeps nothing, or its copy is there to be removed.
            let hash = self.keys.hash(key);
            self.flights.note_change(hash);
            self.tier.remove(hash);
        } else if let Some(name) = Log::name_in(self.keys.strip(key)) {
            if let Some(group) = self.groups.lock().get(name).and_then(Weak::upgrade) {
                group.log.wake_filters();
            }
        } else {
            self.tags.distrust(key);
        }
    }

    /// Has everything that waits for a push read the store again.
    pub fn wake_all(&self) {
        self.flights.wake_all();
        let groups = Vec::from_iter(self.groups.lock().values().filter_map(Weak::upgrade));
        groups.iter().for_each(|group| group.log.wake_filters());
    }
}
