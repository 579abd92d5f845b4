//! What protects one origin: a cap on concurrent loads, and a breaker. The fleet shares both.
//!
//! [`gate`] is where a load asks for its place. [`queue`] and [`health`] decide that within one
//! process, and [`fleet`] keeps them in step with the other processes, through the [`budget`].

mod breaker;
mod budget;
mod fleet;
mod gate;
mod health;
mod queue;
mod shares;

use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use tokio::runtime::Handle;
use tokio::task::JoinSet;
use xxhash_rust::xxh3::xxh3_64;

use self::breaker::Rules;
use self::fleet::Claimant;
pub(crate) use self::fleet::Fleet;
use self::gate::Gate;
pub(crate) use self::gate::{Entering, LEAST_PATIENCE, Lane, Pass, Place};
use self::health::Health;
pub(crate) use self::health::Verdict;
use self::queue::Places;
pub(crate) use self::queue::Priority;
use crate::SetupError;
use crate::clock::LONGEST;
use crate::record::unique;

/// A claim's counts are stored in 16 bits.
const MOST_PLACES: usize = u16::MAX as usize;

/// A database or service, as far as its protection goes.
///
/// Caches that are given the same origin share its places and its breaker, and so do the origins
/// of that name in all processes on one store and namespace. A cache without an origin has one of
/// its own, with the default settings. An origin belongs to the first shared store that it is used on.
///
/// ```
/// let shop = seawall::Origin::builder("shop").max_concurrency(8).build()?;
/// assert_eq!(shop.stats().running, 0);
/// # Ok::<(), seawall::SetupError>(())
/// ```
#[derive(Clone)]
pub struct Origin {
    gate: Arc<Gate>,
    fleet_concurrency: usize,
    cooldown: Duration,
}

/// Builds an [`Origin`].
#[derive(Clone, Debug)]
#[must_use]
pub struct OriginBuilder {
    name: Arc<str>,
    max_concurrency: usize,
    fleet_concurrency: Option<usize>,
    breaker: Rules,
    has_breaker: bool,
}

/// What an origin is doing, as this process sees it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct OriginStats {
    /// Calls under way.
    pub running: usize,
    /// Calls waiting for their turn.
    pub queued: usize,
    /// The most calls that this process may make now: its part of the fleet's places.
    pub places: usize,
    /// Whether most of the fleet's places were held, when this process last wanted one. A pool of
    /// connections should then keep no more than `places`.
    pub crowded: bool,
    /// Whether calls are refused until a probe succeeds.
    pub breaker_open: bool,
}

impl OriginBuilder {
    /// The most calls that this process makes at once; at least 1. The default is 32.
    pub fn max_concurrency(mut self, calls: usize) -> Self {
        self.max_concurrency = calls;
        self
    }

    /// The most calls that all processes make at once, up to 65,535. The default is 64, or
    /// `max_concurrency` if that is more. Without the store, each process keeps to an equal part.
    pub fn fleet_concurrency(mut self, calls: usize) -> Self {
        self.fleet_concurrency = Some(calls);
        self
    }

    /// For a cache whose values come from many origins, so that no failure speaks for the rest.
    #[doc(hidden)]
    pub fn without_breaker(mut self) -> Self {
        self.has_breaker = false;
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
        self.breaker.cooldown = cooldown.min(LONGEST);
        self
    }

    /// Finishes the origin, or names the setting that can't work.
    pub fn build(self) -> Result<Origin, SetupError> {
        let Self { name, max_concurrency, breaker, .. } = self;
        let fleet_concurrency =
            self.fleet_concurrency.unwrap_or(max_concurrency.clamp(64, MOST_PLACES));
        let is_count = (1..=MOST_PLACES).contains(&fleet_concurrency);
        SetupError::unless(is_count, "fleet_concurrency", "must be from 1 to 65,535")?;
        SetupError::unless(max_concurrency > 0, "max_concurrency", "must be 1 or more")?;
        SetupError::unless(breaker.min_failures > 0, "breaker_min_failures", "must be 1 or more")?;
        let is_share = (0.0..=1.0).contains(&breaker.failure_ratio);
        SetupError::unless(is_share, "breaker_failure_ratio", "must be from 0 to 1; try 0.5")?;
        let health = Health::new(self.has_breaker.then_some(breaker), unique() as u32);
        let gate = Arc::new(Gate::new(name, max_concurrency.min(fleet_concurrency), health));
        Ok(Origin { gate, fleet_concurrency, cooldown: breaker.cooldown })
    }
}

impl Origin {
    /// Begins an origin. Its name appears in events and logs.
    pub fn builder(name: &str) -> OriginBuilder {
        let (name, breaker) = (name.into(), Rules::default());
        OriginBuilder {
            name,
            max_concurrency: 32,
            fleet_concurrency: None,
            breaker,
            has_breaker: true,
        }
    }

    /// What the origin is doing now.
    pub fn stats(&self) -> OriginStats {
        self.gate.stats()
    }

    pub(crate) fn name(&self) -> &str {
        &self.gate.name
    }

    /// The way to this origin for the cache with this name.
    pub(crate) fn lane(&self, cache: &str) -> Lane {
        Lane::open(&self.gate, (xxh3_64(cache.as_bytes()) as u32).max(1))
    }

    /// From now on, its places come from the fleet's budget.
    pub(crate) fn join(&self, fleet: Fleet, runtime: &Handle) {
        self.gate.claimant.get_or_init(|| {
            fleet.members.join(&fleet.key);
            self.gate.state.lock().queue.allowed = Places::default();
            let (claimant, mut task) =
                (Claimant::new(fleet, self.fleet_concurrency, self.cooldown), JoinSet::new());
            task.spawn_on(
                claimant.run(Arc::downgrade(&self.gate), self.gate.changed.clone()),
                runtime,
            );
            task
        });
    }
}

impl fmt::Debug for Origin {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.debug_struct("Origin").field("name", &self.gate.name).finish_non_exhaustive()
    }
}
