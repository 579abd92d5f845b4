//! What protects one origin: a cap on concurrent loads, and a breaker.

mod breaker;
mod limit;

use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use tokio::sync::{Semaphore, SemaphorePermit};
use tokio::time::Instant;

use self::breaker::{Breaker, Circuit};
pub(crate) use self::breaker::{Pass, Verdict};
pub(crate) use self::limit::{Limit, Permit, Priority};
use crate::alerts::Event;
use crate::{Error, SetupError};

/// A database or service, as far as its protection goes.
///
/// Caches that are given the same origin share its cap and breaker. A cache without one has
/// its own, with a cap of 32.
///
/// ```
/// let shop = seawall::Origin::builder("shop").max_concurrency(8).build()?;
/// assert_eq!(shop.stats().running, 0);
/// # Ok::<(), seawall::SetupError>(())
/// ```
#[derive(Clone)]
pub struct Origin {
    name: Arc<str>,
    pub(crate) limit: Arc<Limit>,
    circuit: Arc<Mutex<Circuit>>,
    scans: Arc<Semaphore>,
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
        self.max_concurrency = calls;
        self
    }

    /// The breaker opens when this many recent calls, each for another key, have failed.
    /// The default is 8.
    pub fn breaker_min_failures(mut self, failures: u32) -> Self {
        self.breaker.min_failures = failures;
        self
    }

    /// The least share of the recent calls that those failures make up. The default is 0.5.
    pub fn breaker_failure_ratio(mut self, ratio: f64) -> Self {
        self.breaker.failure_ratio = ratio;
        self
    }

    /// While the breaker is open, one call in each such span goes through as a probe.
    /// One that fails through no fault of the origin's doesn't count. The default is 2 s.
    pub fn breaker_cooldown(mut self, cooldown: Duration) -> Self {
        self.breaker.cooldown = cooldown;
        self
    }

    /// Finishes the origin, or names the setting that can't work.
    pub fn build(self) -> Result<Origin, SetupError> {
        let Self { name, max_concurrency, breaker } = self;
        SetupError::unless(max_concurrency > 0, "max_concurrency", "must be 1 or more")?;
        SetupError::unless(breaker.min_failures > 0, "breaker_min_failures", "must be 1 or more")?;
        let is_share = (0.0..=1.0).contains(&breaker.failure_ratio);
        SetupError::unless(is_share, "breaker_failure_ratio", "must be from 0 to 1; try 0.5")?;
        Ok(Origin {
            name,
            limit: Arc::new(Limit::new(max_concurrency)),
            circuit: Arc::new(Mutex::new(Circuit::new(breaker))),
            scans: Arc::new(Semaphore::new(1)),
        })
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

    /// Leave to scan for a filter, unless the origin is failing. A scan keeps its place under
    /// the cap for long, so only one runs at a time.
    pub(crate) fn turn_to_scan(&self) -> Option<SemaphorePermit<'_>> {
        self.scans.try_acquire().ok().filter(|_| !self.circuit.lock().refuses(Instant::now))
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
