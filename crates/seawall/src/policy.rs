//! A cache's rules of freshness and backoff. Nothing here does I/O or reads a clock.

use std::time::Duration;

use bytes::Bytes;

use crate::Proof;
use crate::clock::{LONGEST, Time};
use crate::entry::{Content, Entry, State};

/// How long a lease lasts unless it is renewed.
pub(crate) const LEASE: Duration = Duration::from_millis(1500);
pub(crate) const RENEW_EVERY: Duration = Duration::from_millis(500);
/// How long after its backoff a failure still lengthens the next one.
pub(crate) const FAILURE_MEMORY: Duration = Duration::from_secs(2);
/// How soon to look again at an entry that is due a refresh which nobody has begun.
const RECHECK: Duration = Duration::from_millis(100);

/// How soon other processes see an invalidation.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Consistency {
    /// Within `max_lag`, and within milliseconds where the store pushes.
    #[default]
    Bounded,
    /// At once: every read asks the store.
    Strict,
}

#[derive(Clone, Debug)]
pub(crate) struct Policy {
    pub ttl: Duration,
    pub absent_ttl: Duration,
    pub jitter: f64,
    pub timeout: Duration,
    /// The longest that an application holds a lease.
    pub lease_timeout: Duration,
    pub wait: Duration,
    pub strict: bool,
    pub stale_while_refresh: Duration,
    pub stale_if_error: Duration,
    pub local: bool,
    pub spread: usize,
    /// Present if a follower of the change log invalidates the cache.
    pub proof: Option<Proof>,
    /// Whether a caller who has waited out `wait` loads for itself, and doesn't fail.
    pub loads_after_wait: bool,
}

/// What to do about an entry.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Step {
    Serve(Serving),
    /// Someone else is loading it.
    Wait {
        until: Time,
    },
    /// Its last load failed, too recently to try again.
    Fail,
    Load,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct Serving {
    pub stale: bool,
    /// A refresh is due, and nobody has begun one.
    pub refresh: bool,
    /// The step stays the same until then, unless the entry changes.
    pub until: Time,
}

/// How long to leave a key alone after this many failures in a row.
fn backoff(failures: u8) -> Duration {
    (Duration::from_millis(50) * (1 << failures.clamp(1, 5))).min(Duration::from_secs(1))
}

/// The failures in a row after one more, and when to try again.
pub(crate) fn after_failure(earlier: u8, now: Time) -> (u8, Time) {
    let failures = earlier.saturating_add(1);
    (failures, now + backoff(failures))
}

impl Content {
    pub fn is_stale(&self, now: Time) -> bool {
        now >= self.expires
    }

    /// When its load ended, or a little earlier. The record's own age doesn't tell, since each lease
    /// writes it anew. But a refresh is due a fifth of its life before it expires.
    fn loaded(&self) -> Time {
        self.expires - (self.expires - self.refresh_at + Duration::from_millis(1)) * 5
    }
}

/// The options that a cache has unless it is given others. Its builder derives the rest.
impl Default for Policy {
    fn default() -> Self {
        Self {
            ttl: Duration::ZERO,
            absent_ttl: Duration::ZERO,
            jitter: 0.1,
            timeout: Duration::from_secs(10),
            lease_timeout: Duration::ZERO,
            wait: Duration::ZERO,
            strict: false,
            stale_while_refresh: Duration::ZERO,
            stale_if_error: Duration::ZERO,
            local: true,
            spread: 1,
            proof: None,
            loads_after_wait: false,
        }
    }
}

impl Policy {
    pub fn next_step(&self, entry: &Entry, now: Time) -> Step {
        self.step(entry, entry.state, now)
    }

    /// Callers who have waited for a load share its failure, however late they hear of it.
    pub fn step_after_waiting(&self, entry: &Entry, now: Time) -> Step {
        let state = match entry.state {
            State::Failed { until } => {
                State::Failed { until: until.max(now + Duration::from_nanos(1)) }
            }
            state => state,
        };
        self.step(entry, state, now)
    }

    fn step(&self, entry: &Entry, state: State, now: Time) -> Step {
        let (busy_until, otherwise) = match state {
            State::Leased { until } if now < until => (Some(until), Step::Wait { until }),
            State::Failed { until } if now < until => (Some(until), Step::Fail),
            _ => (None, Step::Load),
        };
        let Some(content) = &entry.content else { return otherwise };
        if self.is_in_doubt(content, now) {
            let stand_in = busy_until.zip(self.fallback(content, now));
            return match (otherwise, stand_in) {
                (Step::Fail, Some((until, serving))) => {
                    Step::Serve(Serving { until: until.min(serving.until), ..serving })
                }
                _ => otherwise,
            };
        }
        let grace = match otherwise {
            Step::Fail => self.stale_if_error,
            _ if entry.failures > 0 => self.stale_if_error.min(self.stale_while_refresh(content)),
            _ => self.stale_while_refresh(content),
        };
        let stale = content.is_stale(now);
        let end = if stale { past_ttl(content, grace) } else { content.expires };
        if now >= end {
            return otherwise;
        }
        let due = now >= content.refresh_at;
        let until = if due { busy_until.unwrap_or(now + RECHECK) } else { content.refresh_at };
        Step::Serve(Serving { stale, refresh: due && busy_until.is_none(), until: until.min(end) })
    }

    /// Until when `content` may stand in for a load that failed or was shed.
    pub fn fallback_until(&self, content: &Content) -> Time {
        past_ttl(content, self.stale_if_error)
    }

    pub fn fallback(&self, content: &Content, now: Time) -> Option<Serving> {
        let until = self.fallback_until(content);
        let stale = content.is_stale(now) || self.is_in_doubt(content, now);
        (now < until).then_some(Serving { stale, refresh: false, until })
    }

    /// False if the cache is followed, and changes may be going unnoticed.
    #[inline]
    pub fn is_proven(&self, now: Time) -> bool {
        self.proof.as_ref().is_none_or(|proof| proof.holds_at(now))
    }

    /// Until when `content` is young enough to be served without a proof.
    pub fn unproven_until(&self, content: &Content) -> Time {
        // A set value comes from no row.
        let proof = self.proof.as_ref().filter(|_| content.expires != Time::NEVER);
        proof.map_or(Time::NEVER, |proof| content.loaded() + proof.lag())
    }

    /// Whether `content` may have been replaced longer ago than a followed cache allows.
    pub fn is_in_doubt(&self, content: &Content, now: Time) -> bool {
        !self.is_proven(now) && now >= self.unproven_until(content)
    }

    fn stale_while_refresh(&self, content: &Content) -> Duration {
        let own = content.extras.as_ref().and_then(|extras| extras.stale_while_refresh);
        own.unwrap_or(self.stale_while_refresh)
    }

    /// Until when the store holds `content`.
    pub fn kept_until(&self, content: &Content) -> Time {
        past_ttl(content, self.stale_while_refresh(content).max(self.stale_if_error))
    }

    /// When the entry is of no more use to anyone.
    pub fn useful_until(&self, entry: &Entry) -> Time {
        let content = entry.content.as_ref().map(|content| self.kept_until(content));
        content.unwrap_or_default().max(match entry.state {
            State::Idle => Time::ZERO,
            State::Leased { until } => until,
            State::Failed { until } => until + FAILURE_MEMORY,
        })
    }

    /// The result of a load. `random` is in `0.0..1.0`.
    pub fn content(
        &self,
        body: Option<Bytes>,
        ttl: Option<Duration>,
        now: Time,
        random: f64,
    ) -> Content {
        let full = ttl.unwrap_or(if body.is_some() { self.ttl } else { self.absent_ttl });
        let life = full.min(LONGEST).mul_f64(1.0 - self.jitter * random);
        Content { body, refresh_at: now + (life - life / 5), expires: now + life, extras: None }
    }

    /// `entry` in its next state, keeping its content for as long as that can be served.
    fn moved(&self, entry: Entry, stamp: u64, state: State, now: Time) -> Entry {
        let content = entry.content.filter(|kept| now < self.kept_until(kept));
        Entry { stamp, content, state, ..entry }
    }

    pub fn leased(&self, entry: Entry, stamp: u64, now: Time) -> Entry {
        self.moved(entry, stamp, State::Leased { until: now + LEASE }, now)
    }

    pub fn released(&self, entry: Entry, stamp: u64, now: Time) -> Entry {
        self.moved(entry, stamp, State::Idle, now)
    }

    pub fn failed(&self, entry: Entry, stamp: u64, now: Time) -> Entry {
        let (failures, until) = after_failure(entry.failures, now);
        self.moved(Entry { failures, ..entry }, stamp, State::Failed { until }, now)
    }

    pub fn filled(&self, entry: Entry, stamp: u64, content: Content) -> Entry {
        Entry { stamp, content: Some(content), state: State::Idle, failures: 0, ..entry }
    }
}

/// Absence is never served stale.
fn past_ttl(content: &Content, grace: Duration) -> Time {
    content.expires + if content.body.is_some() { grace } else { Duration::ZERO }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn backoff_doubles_from_a_tenth_of_a_second_to_one() {
        let millis = [1, 2, 3, 4, 5, 255].map(|failures| backoff(failures).as_millis());
        assert_eq!(millis, [100, 200, 400, 800, 1000, 1000]);
    }
}
