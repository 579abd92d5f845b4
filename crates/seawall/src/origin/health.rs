//! Whether a call may go to the origin, by this process's own breaker and by the fleet's.

use std::time::Duration;

use tokio::time::Instant;

use super::breaker::{Breaker, Failure, Rules};

/// While the fleet's breaker is open, a process that has loads to run looks at it this often.
const VIEW_TRUSTED_FOR: Duration = Duration::from_millis(400);

#[derive(Clone, Copy)]
pub(crate) enum Verdict {
    Healthy,
    /// The call, for the key with this hash, failed through the origin's fault.
    Failing(u64),
    /// The call failed, but that says nothing about the origin.
    Blameless,
}

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Admission {
    Go,
    /// It goes as a probe, whose success closes the breaker.
    Probe,
    /// The fleet's breaker must be looked at first.
    AskFleet,
    Refuse,
}

/// What the fleet has yet to hear of this process's calls.
#[derive(Clone, Default)]
pub(super) struct News {
    pub successes: usize,
    /// Those since its last success.
    pub failures: Vec<Failure>,
    pub probe_succeeded: bool,
}

/// The fleet's breaker, as this process last saw it.
struct FleetView {
    breaker: Breaker,
    seen: Instant,
    /// When its last probe, or its opening, was first seen.
    probed: Instant,
    /// The cache whose next call is the fleet's probe.
    turn: Option<u32>,
}

pub(super) struct Health {
    /// `None` for an origin without a breaker.
    rules: Option<Rules>,
    process: u32,
    own: Breaker,
    /// When the own breaker last probed, or opened. `None` if that probe told nothing.
    probed: Option<Instant>,
    fleet: Option<FleetView>,
    /// When the latest call ended, if it succeeded.
    succeeded: Option<Instant>,
    pub news: News,
    was_open: bool,
}

impl Health {
    pub fn new(rules: Option<Rules>, process: u32) -> Self {
        let (own, probed, fleet, succeeded, news, was_open) = Default::default();
        Self { rules, process, own, probed, fleet, succeeded, news, was_open }
    }

    pub fn is_open(&self) -> bool {
        self.own.is_open() || self.fleet.as_ref().is_some_and(|fleet| fleet.breaker.is_open())
    }

    /// Gives whether it is now open, if that has changed since the last call.
    pub fn take_change(&mut self) -> Option<bool> {
        let is_open = self.is_open();
        (std::mem::replace(&mut self.was_open, is_open) != is_open).then_some(is_open)
    }

    pub fn admission(&self, cache: u32, now: Instant) -> Admission {
        let Some(rules) = &self.rules else { return Admission::Go };
        if let Some(fleet) = &self.fleet {
            // So one host with a stale password doesn't stop those that work.
            let works_here = self.succeeded.is_some_and(|at| now - at < rules.cooldown);
            match fleet.breaker.probe_after(cache, rules) {
                Some(_) if works_here || fleet.turn == Some(cache) => return Admission::Probe,
                Some(after)
                    if now >= fleet.probed + after || now >= fleet.seen + VIEW_TRUSTED_FOR =>
                {
                    return Admission::AskFleet;
                }
                Some(_) => return Admission::Refuse,
                // The others may have failed too, and that is known only once all have reported.
                None if !self.news.failures.is_empty() && !self.own.is_open() => {
                    return Admission::AskFleet;
                }
                None => {}
            }
        }
        match self.own.probe_after(cache, rules) {
            None => Admission::Go,
            Some(after) if self.probed.is_none_or(|at| now >= at + after) => Admission::Probe,
            Some(_) => Admission::Refuse,
        }
    }

    /// Uses up the turn to probe. Gives the probe's number.
    pub fn begin_probe(&mut self, cache: u32, now: Instant) -> u32 {
        if let Some(fleet) = &mut self.fleet {
            fleet.turn = None;
        }
        if self.own.is_open() {
            self.own.note_probe(cache);
            self.probed = Some(now);
        }
        self.own.probes
    }

    /// `probe` is the call's number as a probe, if it was one.
    pub fn note(&mut self, cache: u32, probe: Option<u32>, verdict: Verdict, now: Instant) {
        let Some(rules) = &self.rules else { return };
        match verdict {
            Verdict::Healthy => {
                self.succeeded = Some(now);
                self.own.note_success(rules);
                self.news.successes += 1;
                self.news.failures.clear();
                if probe.is_some() {
                    self.own.close();
                    self.news.probe_succeeded = true;
                }
            }
            Verdict::Failing(key) => {
                let failure = Failure { cache, key: (key >> 32) as u32, process: self.process };
                let was_open = self.own.is_open();
                self.own.note_failure(failure, rules, 1);
                self.probed = if was_open { self.probed } else { Some(now) };
                (self.succeeded, self.news.successes) = (None, 0);
                if self.news.failures.len() < rules.window() {
                    self.news.failures.push(failure);
                }
            }
            // It told nothing, so another may go. Only the latest probe hands its turn on,
            // or slow ones would multiply.
            Verdict::Blameless if probe == Some(self.own.probes) => {
                self.probed = None;
                if let Some(fleet) = self.fleet.as_mut().filter(|fleet| fleet.breaker.is_open()) {
                    fleet.turn = Some(cache);
                }
            }
            Verdict::Blameless => {}
        }
    }

    /// Adds this process's news to the fleet's `breaker`, and takes the turn to probe for one of
    /// the `waiting` caches if that is due. Gives that cache.
    pub fn tell_fleet(&self, breaker: &mut Breaker, waiting: &[u32], now: Instant) -> Option<u32> {
        let rules = self.rules.as_ref()?;
        if self.news.probe_succeeded {
            breaker.close();
        }
        (0..self.news.successes.min(rules.window())).for_each(|_| breaker.note_success(rules));
        // A process that fails alone has its own breaker for that.
        self.news.failures.iter().for_each(|&failure| breaker.note_failure(failure, rules, 2));
        let probed = self.fleet.as_ref().filter(|it| it.breaker.probes == breaker.probes)?.probed;
        let is_due =
            |&&cache: &&u32| breaker.probe_after(cache, rules).is_some_and(|it| now >= probed + it);
        let cache = *waiting.iter().find(is_due)?;
        breaker.note_probe(cache);
        Some(cache)
    }

    /// The fleet has heard `told`, and its breaker is now `breaker`.
    pub fn hear_from_fleet(
        &mut self,
        breaker: Breaker,
        told: &News,
        turn: Option<u32>,
        now: Instant,
    ) {
        let news = &mut self.news;
        news.successes = news.successes.saturating_sub(told.successes);
        news.failures.retain(|failure| !told.failures.contains(failure));
        news.probe_succeeded &= !told.probe_succeeded;
        let last = self.fleet.take();
        if last.as_ref().is_some_and(|last| last.breaker.is_open()) && !breaker.is_open() {
            self.own.close();
        }
        let same = last.filter(|last| last.breaker.probes == breaker.probes && breaker.is_open());
        let (probed, kept_turn) = same.map_or((now, None), |same| (same.probed, same.turn));
        self.fleet = Some(FleetView { breaker, seen: now, probed, turn: turn.or(kept_turn) });
    }

    /// Without the store, only this process's own breaker counts.
    pub fn lose_fleet(&mut self) {
        (self.fleet, self.news) = (None, News::default());
    }
}
