//! What protects one origin: a cap on concurrent loads, and a breaker.

mod breaker;
mod limit;

use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use tokio::time::Instant;

pub use self::breaker::Breaker;
use self::breaker::Circuit;
pub(crate) use self::breaker::{Pass, Verdict};
pub(crate) use self::limit::{Limit, Permit, Priority};
use crate::Error;
use crate::alerts::Event;

/// A database or service, as far as its protection goes.
///
/// Caches that are given the same origin share its cap and breaker. A cache without one has
/// its own, with a cap of 32.
///
/// ```
/// let shop = seawall::Origin::builder("shop").max_concurrency(8).build();
/// assert_eq!(shop.stats().running, 0);
/// ```
#[derive(Clone)]
pub struct Origin {
    name: Arc<str>,
    pub(crate) limit: Arc<Limit>,
    circuit: Arc<Mutex<Circuit>>,
}

/// Builds an [`Origin`].
#[derive(Clone, Debug)]
#[must_use]
pub struct OriginBuilder {
    name: Arc<str>,
    max_concurrency: usize,
    breaker: Breaker,
}

/// What an origin is doing, as this process sees it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct OriginStats {
    /// Calls under way.
    pub running: usize,
    /// Calls waiting for their turn.
    pub queued: usize,
    /// Whether calls are refused until a probe succeeds.
    pub breaker_open: bool,
}

impl OriginBuilder {
    /// The most calls that this process makes at once; at least 1. The default is 32.
    pub fn max_concurrency(mut self, calls: usize) -> Self {
        self.max_concurrency = calls.max(1);
        self
    }

    /// When to stop calling an origin that fails.
    pub fn breaker(mut self, breaker: Breaker) -> Self {
        self.breaker = breaker;
        self
    }

    /// Finishes the origin.
    pub fn build(self) -> Origin {
        Origin {
            name: self.name,
            limit: Arc::new(Limit::new(self.max_concurrency)),
            circuit: Arc::new(Mutex::new(Circuit::new(self.breaker))),
        }
    }
}

impl Origin {
    /// Begins an origin. Its name appears in events and logs.
    pub fn builder(name: &str) -> OriginBuilder {
        OriginBuilder { name: name.into(), max_concurrency: 32, breaker: Breaker::default() }
    }

    /// What the origin is doing now.
    pub fn stats(&self) -> OriginStats {
        let (running, queued) = self.limit.usage();
        OriginStats { running, queued, breaker_open: self.circuit.lock().is_open() }
    }

    /// Whether a call stands a chance, behind `backlog` more that haven't queued yet.
    pub(crate) fn admits(
        &self,
        priority: Priority,
        patience: Duration,
        backlog: usize,
    ) -> Result<(), Error> {
        if self.circuit.lock().refuses(Instant::now) {
            return Err(Error::BreakerOpen);
        }
        self.limit.admits(priority, patience, backlog).then_some(()).ok_or(Error::Overloaded)
    }

    /// Waits for a turn to make one call.
    pub(crate) async fn enter(
        &self,
        priority: Priority,
        patience: Duration,
    ) -> Result<(Permit, Pass), Error> {
        let permit = self.limit.enter(priority, patience).await.ok_or(Error::Overloaded)?;
        let pass = self.circuit.lock().pass(Instant::now).ok_or(Error::BreakerOpen)?;
        Ok((permit, pass))
    }

    /// Notes how a call went. Gives an event if that moved the breaker.
    pub(crate) fn report(&self, pass: Pass, verdict: Verdict, took: Duration) -> Option<Event> {
        self.limit.observe(took);
        let opened = self.circuit.lock().record(pass, verdict, Instant::now)?;
        let origin = self.name.to_string();
        Some(if opened { Event::BreakerOpened { origin } } else { Event::BreakerClosed { origin } })
    }
}

impl fmt::Debug for Origin {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.debug_struct("Origin").field("name", &self.name).finish_non_exhaustive()
    }
}
