//! Stops calls to an origin that is failing, and probes it until it recovers.

use std::collections::VecDeque;
use std::time::Duration;

use tokio::time::Instant;

use crate::clock::LONGEST;

const LONGEST_WINDOW: f64 = 10_000.0;

/// When an origin's breaker opens, and for how long.
#[derive(Clone, Copy, Debug)]
pub(super) struct Breaker {
    pub min_failures: u32,
    pub failure_ratio: f64,
    pub cooldown: Duration,
}

impl Default for Breaker {
    fn default() -> Self {
        Self { min_failures: 8, failure_ratio: 0.5, cooldown: Duration::from_secs(2) }
    }
}

/// Leave to make one call.
#[derive(Clone, Copy)]
pub(crate) struct Pass {
    /// For a probe, the time that it put the next one off to.
    probe: Option<Instant>,
}

#[derive(Clone, Copy)]
pub(crate) enum Verdict {
    Healthy,
    /// The call, for the key with this hash, failed through the origin's fault.
    Failing(u64),
    /// The call failed, but that says nothing about the origin.
    Blameless,
}

pub(super) struct Circuit {
    needed: usize,
    window: usize,
    cooldown: Duration,
    /// The latest calls; a failure is its key's hash.
    recent: VecDeque<Option<u64>>,
    next_probe: Option<Instant>,
}

impl Circuit {
    pub fn new(breaker: Breaker) -> Self {
        let needed = breaker.min_failures;
        let window = (f64::from(needed) / breaker.failure_ratio).min(LONGEST_WINDOW) as u32;
        Self {
            needed: needed as usize,
            window: window.max(needed) as usize,
            cooldown: breaker.cooldown.min(LONGEST),
            recent: VecDeque::new(),
            next_probe: None,
        }
    }

    pub fn is_open(&self) -> bool {
        self.next_probe.is_some()
    }

    pub fn refuses(&self, now: impl Fn() -> Instant) -> bool {
        self.next_probe.is_some_and(|probe| now() < probe)
    }

    pub fn pass(&mut self, now: impl Fn() -> Instant) -> Option<Pass> {
        if self.refuses(&now) {
            return None;
        }
        self.next_probe = self.next_probe.map(|_| now() + self.cooldown);
        Some(Pass { probe: self.next_probe })
    }

    /// Gives whether the breaker is now open, if that changed.
    pub fn record(
        &mut self,
        pass: Pass,
        verdict: Verdict,
        now: impl Fn() -> Instant,
    ) -> Option<bool> {
        let failure = match verdict {
            Verdict::Healthy if pass.probe.is_some() => {
                return self.next_probe.take().map(|_| false);
            }
            // It told nothing, so another may go. Only the latest probe hands its turn on,
            // or slow ones would multiply.
            Verdict::Blameless if self.is_open() && pass.probe == self.next_probe => {
                self.next_probe = Some(now());
                return None;
            }
            _ if self.is_open() => return None,
            Verdict::Healthy => None,
            // One key that keeps failing is that key's problem.
            Verdict::Failing(key) if !self.recent.contains(&Some(key)) => Some(key),
            _ => return None,
        };
        self.recent.truncate(self.window - 1);
        self.recent.push_front(failure);
        if failure.is_none() || self.recent.iter().flatten().count() < self.needed {
            return None;
        }
        self.recent.clear();
        self.next_probe = Some(now() + self.cooldown);
        Some(true)
    }
}
