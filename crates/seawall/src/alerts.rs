//! Events that an operator should hear of, logged and broadcast at a bounded rate.

use std::collections::HashMap;
use std::fmt;
use std::time::Duration;

use parking_lot::Mutex;
use tokio::sync::broadcast;
use tokio::time::Instant;

use crate::Error;
use crate::store::StoreError;

const QUIET_FOR: Duration = Duration::from_secs(1);

/// Something that an operator should know.
///
/// Every change of a breaker or of a store's node is sent, so the last one tells its state. Of
/// each other kind, at most one a second is sent for a cache: count failed loads and missed
/// rows with [`Stats`](crate::Stats), not with events.
#[derive(Clone, Debug)]
#[non_exhaustive]
#[allow(missing_docs, reason = "the fields' names say what they are")]
pub enum Event {
    /// A load that callers were waiting for failed.
    #[non_exhaustive]
    LoadFailed { cache: String, key: String, error: Error },
    /// A refresh failed. The old value is served for as long as the cache's options allow.
    #[non_exhaustive]
    RefreshFailed { cache: String, key: String, error: Error },
    /// A cache's loads take longer than its `timeout`, so their values are never stored. It is
    /// sent once for each cache.
    #[non_exhaustive]
    LoadsTimeOut { cache: String, timeout: Duration },
    /// A load named more than [`MAX_DEPENDENCIES`](crate::MAX_DEPENDENCIES) tags, so its value
    /// was returned but not stored.
    #[non_exhaustive]
    TooManyDependencies { cache: String, key: String },
    /// An origin is failing, and loads are refused until a probe succeeds.
    #[non_exhaustive]
    BreakerOpened { origin: String },
    /// A probe succeeded.
    #[non_exhaustive]
    BreakerClosed { origin: String },
    /// A node of the store doesn't answer, and is bypassed.
    #[non_exhaustive]
    StoreLost { node: usize, cause: String },
    /// That node answers again.
    #[non_exhaustive]
    StoreRestored { node: usize },
    /// A node of the store went back in time, and may have lost invalidations that nobody can
    /// send again. Every loaded value on it is invalidated.
    #[non_exhaustive]
    StoreRolledBack { node: usize, cause: &'static str },
    /// The store answers but refuses a command, as when it is out of memory or its ACL is too narrow.
    #[non_exhaustive]
    StoreRefused { cause: String },
    /// More invalidations were waiting than can be kept, so the cache is cleared instead.
    /// If they were of tags, `cache` is `:tagged`, and every entry that has a tag is cleared.
    #[non_exhaustive]
    InvalidationsOverflowed { cache: String },
    /// The filter rejected a key that exists: its row was inserted without an invalidation.
    #[non_exhaustive]
    FilterMissedRow { cache: String, key: String },
    /// The filter couldn't be built. It rejects nothing that it isn't sure of.
    #[non_exhaustive]
    FilterFailed { cache: String, cause: String },
    /// A load went ahead without a Redlock majority.
    #[non_exhaustive]
    RedlockSkipped { cause: &'static str },
}

impl Event {
    /// A short, stable name, fit for a metric's label.
    pub fn kind(&self) -> &'static str {
        self.identity().0
    }

    /// Probes and the breaker's cooldown pace these already.
    fn is_change_of_state(&self) -> bool {
        matches!(
            self,
            Self::BreakerOpened { .. }
                | Self::BreakerClosed { .. }
                | Self::StoreLost { .. }
                | Self::StoreRestored { .. }
                | Self::StoreRolledBack { .. }
        )
    }

    fn identity(&self) -> (&'static str, &str) {
        match self {
            Self::LoadFailed { cache, .. } => ("load_failed", cache),
            Self::RefreshFailed { cache, .. } => ("refresh_failed", cache),
            Self::LoadsTimeOut { cache, .. } => ("loads_time_out", cache),
            Self::TooManyDependencies { cache, .. } => ("too_many_dependencies", cache),
            Self::BreakerOpened { origin } => ("breaker_opened", origin),
            Self::BreakerClosed { origin } => ("breaker_closed", origin),
            Self::StoreLost { .. } => ("store_lost", ""),
            Self::StoreRestored { .. } => ("store_restored", ""),
            Self::StoreRolledBack { .. } => ("store_rolled_back", ""),
            Self::StoreRefused { .. } => ("store_refused", ""),
            Self::InvalidationsOverflowed { cache } => ("invalidations_overflowed", cache),
            Self::FilterMissedRow { cache, .. } => ("filter_missed_row", cache),
            Self::FilterFailed { cache, .. } => ("filter_failed", cache),
            Self::RedlockSkipped { .. } => ("redlock_skipped", ""),
        }
    }
}

/// Keys and causes are quoted, so that neither can forge a log line.
impl fmt::Display for Event {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::LoadFailed { key, error, .. } => {
                write!(out, "loading {key:?} failed: {:?}", error.to_string())
            }
            Self::RefreshFailed { key, error, .. } => {
                write!(out, "refreshing {key:?} failed: {:?}", error.to_string())
            }
            Self::LoadsTimeOut { cache, timeout } => write!(
                out,
                "a load of {cache:?} took longer than its `timeout` of {timeout:?}, so its value \
                 can't be cached; raise `timeout`, or make the load faster"
            ),
            Self::TooManyDependencies { key, .. } => write!(
                out,
                "{key:?} depends on more than 1,000 tags, so it isn't cached; depend on a whole \
                 table's tag in place of its rows', or read without inheriting"
            ),
            Self::BreakerOpened { origin } => write!(out, "the breaker of {origin:?} is open"),
            Self::BreakerClosed { origin } => write!(out, "the breaker of {origin:?} is closed"),
            Self::StoreLost { node, cause } => {
                write!(out, "store node {node} is bypassed: {cause:?}")
            }
            Self::StoreRestored { node } => write!(out, "store node {node} is back"),
            Self::StoreRolledBack { node, cause } => {
                write!(out, "store node {node} {cause}, so its loaded values are invalidated")
            }
            Self::StoreRefused { cause } => write!(out, "the store refused a command: {cause:?}"),
            Self::InvalidationsOverflowed { cache } => {
                write!(out, "too many invalidations are waiting; {cache:?} will be cleared")
            }
            Self::FilterMissedRow { key, .. } => {
                write!(out, "the filter missed {key:?}; invalidate each key after inserting it")
            }
            Self::FilterFailed { cache, cause } => {
                write!(out, "the filter of {cache:?} was not built: {cause:?}")
            }
            Self::RedlockSkipped { cause } => write!(out, "a load ran without Redlock: {cause}"),
        }
    }
}

pub(crate) struct Alerts {
    subscribers: broadcast::Sender<Event>,
    last_sent: Mutex<HashMap<(&'static str, String), Instant>>,
}

impl Alerts {
    pub fn new() -> Self {
        Self { subscribers: broadcast::Sender::new(256), last_sent: Mutex::default() }
    }

    pub fn subscribe(&self) -> broadcast::Receiver<Event> {
        self.subscribers.subscribe()
    }

    /// Reports an error that is worked around or retried. A lost node has been reported already.
    pub fn store_failed(&self, error: &StoreError) {
        if let StoreError::Refused(cause) | StoreError::Misconfigured(cause) = error {
            self.raise(Event::StoreRefused { cause: cause.to_string() });
        }
    }

    pub fn raise(&self, event: Event) {
        let (kind, subject) = event.identity();
        if !event.is_change_of_state() {
            let (identity, now) = ((kind, subject.to_owned()), Instant::now());
            let mut last_sent = self.last_sent.lock();
            if last_sent.get(&identity).is_some_and(|&sent| now - sent < QUIET_FOR) {
                return;
            }
            last_sent.retain(|_, sent| now - *sent < QUIET_FOR);
            last_sent.insert(identity, now);
        }
        match event {
            Event::BreakerClosed { .. } | Event::StoreRestored { .. } => {
                tracing::info!(kind, "{event}");
            }
            _ => tracing::warn!(kind, "{event}"),
        }
        let _ = self.subscribers.send(event);
    }
}
