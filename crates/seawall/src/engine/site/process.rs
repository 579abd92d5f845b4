//! All that this process believes about the store, and how word of a change corrects it.

use std::collections::BTreeMap;
use std::sync::Arc;

use parking_lot::Mutex;

use super::Family;
use super::backlog::Backlog;
use crate::alerts::{Alerts, Event};
use crate::clock::Clock;
use crate::engine::flight::Flights;
use crate::filter::Log;
use crate::key::Keyspace;
use crate::local::LocalTier;
use crate::store::{Listener, StoreError};
use crate::tags::Tags;

/// No cache's name has a colon.
const TAGGED: &str = ":tagged";

pub(crate) struct Process {
    pub keys: Keyspace,
    pub local: LocalTier,
    pub flights: Flights,
    pub tags: Tags,
    pub backlog: Backlog,
    pub alerts: Alerts,
    /// Every entry with a tag is in this family too, so one `clear` can stand in for any tags.
    pub tagged: Arc<Family>,
    families: Mutex<BTreeMap<String, Arc<Family>>>,
    clock: Clock,
}

impl Process {
    pub fn new(namespace: &str, local_size: usize, clock: Clock) -> Self {
        let keys = Keyspace::new(namespace);
        let tagged = Arc::new(Family::new(TAGGED, &keys));
        Self {
            keys,
            local: LocalTier::new(local_size),
            flights: Flights::default(),
            tags: Tags::default(),
            backlog: Backlog::default(),
            alerts: Alerts::new(),
            families: Mutex::new([(tagged.name.clone(), tagged.clone())].into()),
            tagged,
            clock,
        }
    }

    pub fn family(&self, name: &str) -> Arc<Family> {
        let new = || Arc::new(Family::new(name, &self.keys));
        self.families.lock().entry(name.to_owned()).or_insert_with(new).clone()
    }

    pub fn families(&self) -> Vec<Arc<Family>> {
        self.families.lock().values().cloned().collect()
    }

    /// Stops trusting whatever was read from this key of the store.
    pub fn disturb(&self, key: &str) {
        if !self.keys.is_record(key) {
            // A flight keeps its copy under its own lock. So either it sees this
            // disturbance and keeps nothing, or its copy is there to be removed.
            let hash = self.keys.hash(key);
            self.flights.disturb(hash);
            self.local.remove(hash);
        } else if let Some(name) = Log::name_in(self.keys.strip(key)) {
            if let Some(family) = self.families.lock().get(name) {
                family.log.wake_filters();
            }
        } else {
            self.tags.disturb(key);
        }
    }
}

impl Listener for Process {
    fn changed(&self, key: &[u8]) {
        if let Ok(key) = str::from_utf8(key) {
            self.disturb(key);
        }
    }

    fn flushed(&self) {
        self.flights.wake_all();
        self.families().iter().for_each(|family| family.log.wake_filters());
    }

    fn lost(&self, node: usize, cause: &StoreError) {
        self.replay(node, self.clock.now());
        self.flights.wake_all();
        self.alerts.raise(Event::StoreLost { node, cause: cause.to_string() });
    }

    fn restored(&self, node: usize) {
        self.backlog.wake.notify_one();
        self.alerts.raise(Event::StoreRestored { node });
    }
}
