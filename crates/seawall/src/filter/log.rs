//! The log of keys that may have come to exist since a filter was built, and the filters in this
//! process that follow it.

use std::ops::Deref;
use std::sync::{Arc, Weak};

use parking_lot::Mutex;

use super::Filter;
use crate::hash_log::{HashLog, LIFE};
use crate::key::Keyspace;

pub(crate) struct Log {
    log: Arc<HashLog>,
    filters: Mutex<Vec<Weak<Filter>>>,
}

impl Deref for Log {
    type Target = Arc<HashLog>;

    fn deref(&self) -> &Arc<HashLog> {
        &self.log
    }
}

impl Log {
    pub fn new(name: &str, keys: &Keyspace) -> Self {
        let key = keys.record(format_args!("filter:{name}"));
        // Its segments must last through several rebuilds.
        Self { log: Arc::new(HashLog::new(key, LIFE)), filters: Mutex::default() }
    }

    /// The cache whose log has this key, given without its namespace.
    pub fn name_in(key: &str) -> Option<&str> {
        key.strip_prefix(":filter:")
    }

    pub fn follow_with(&self, filter: &Arc<Filter>) {
        let mut filters = self.filters.lock();
        filters.retain(|filter| filter.strong_count() > 0);
        filters.push(Arc::downgrade(filter));
    }

    fn each_filter(&self, act: impl FnMut(Arc<Filter>)) {
        self.filters.lock().iter().filter_map(Weak::upgrade).for_each(act);
    }

    pub fn has_filters(&self) -> bool {
        self.filters.lock().iter().any(|filter| filter.strong_count() > 0)
    }

    pub fn wake_filters(&self) {
        self.each_filter(|filter| filter.log_changed.notify_one());
    }

    /// This process has deleted the log, or means to.
    pub fn fail_open_here(&self) {
        self.each_filter(|filter| filter.fail_open());
    }

    pub fn add_here(&self, hash: u64) {
        self.each_filter(|filter| filter.add(hash));
    }
}
