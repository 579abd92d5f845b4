//! How long silence from a store means that nothing has changed.

use std::sync::Arc;

use crate::clock::{AtomicTime, Time};

/// One connection's word that it will report changes. Each heartbeat extends it.
/// A new connection gets a new watch, so copies from before a gap are never revived.
#[derive(Debug)]
pub struct Watch {
    until: AtomicTime,
}

impl Watch {
    pub fn new(until: Time) -> Self {
        Self { until: AtomicTime::new(until) }
    }

    /// A watch that runs out when this one would have.
    pub fn successor(&self) -> Self {
        Self::new(self.until.get())
    }

    /// Must not follow or race [`revoke`](Self::revoke).
    pub fn extend(&self, until: Time) {
        self.until.set(until);
    }

    /// Anything read under this watch may have changed.
    pub fn revoke(&self) {
        self.until.set(Time::ZERO);
    }

    #[inline]
    pub fn holds_at(&self, time: Time) -> bool {
        time < self.until.get()
    }

    pub fn same(a: Option<&Arc<Self>>, b: Option<&Arc<Self>>) -> bool {
        a.map(Arc::as_ptr) == b.map(Arc::as_ptr)
    }

    pub fn is_revoked(&self) -> bool {
        self.until.get() == Time::ZERO
    }
}
