//! How far a follower of the database's change log is known to have come.

use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use tokio::time::Instant;

use crate::clock::{AtomicTime, Clock, LONGEST, Time};

/// A time before which every change in the database has been invalidated. Cheap to clone.
///
/// It holds for `lag` after that time, and so runs out by itself when the follower stalls or dies.
/// A cache that was built with it then takes entries that are older than `lag` as expired.
#[derive(Clone)]
pub struct Proof(Arc<State>);

struct State {
    clock: Clock,
    lag: Duration,
    /// The proven time plus `lag`, or zero.
    deadline: AtomicTime,
}

impl Proof {
    pub(crate) fn new(clock: Clock, lag: Duration) -> Self {
        Self(Arc::new(State { clock, lag: lag.min(LONGEST), deadline: AtomicTime::default() }))
    }

    /// `None` until it is first advanced.
    pub fn time(&self) -> Option<Instant> {
        let now = Instant::now();
        now.checked_sub(self.0.clock.now() - self.proven()?)
    }

    /// Does nothing if a later time is proven already.
    pub fn advance(&self, to: Instant) {
        let now = self.0.clock.now();
        self.advance_to(now - to.elapsed());
    }

    pub(crate) fn proven(&self) -> Option<Time> {
        Some(self.0.deadline.get()).filter(|it| *it != Time::ZERO).map(|it| it - self.0.lag)
    }

    pub(crate) fn advance_to(&self, time: Time) {
        self.0.deadline.raise(time + self.0.lag);
    }

    #[inline]
    pub(crate) fn holds_at(&self, time: Time) -> bool {
        time < self.0.deadline.get()
    }

    pub(crate) fn lag(&self) -> Duration {
        self.0.lag
    }
}

impl fmt::Debug for Proof {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.debug_struct("Proof").field("lag", &self.0.lag).finish_non_exhaustive()
    }
}
