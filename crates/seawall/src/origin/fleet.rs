//! Keeps this process's claim in the fleet's [`Budget`] in step with its loads.
//!
//! A process holds places while it has work, so a steady stream of misses costs no round trips
//! for them. It gives them up when it is idle, or when others are short. An idle process sends nothing.

use std::sync::{Arc, Weak};
use std::time::Duration;

use foldhash::HashMap;
use tokio::sync::Notify;
use tokio::time::{Instant, sleep, timeout_at};

use super::budget::{Budget, Turn};
use super::gate::{Gate, State};
use super::health::{Admission, News};
use super::queue::Places;
use crate::alerts::Alerts;
use crate::members::Members;
use crate::policy::{LEASE, RENEW_EVERY};
use crate::record::{ttl_covering, unique};
use crate::store::{Store, StoreError, Version, Write};

/// A process that only waits renews its claim this many times less often, and lapses as much later.
const WAITER_SLOWNESS: u32 = 3;
/// How long an unused place is kept: with room to spare, with little, and while others are short.
const KEPT_IDLE: [Duration; 3] =
    [Duration::from_secs(1), Duration::from_millis(100), Duration::from_millis(5)];
/// With more processes than places, a turn is this long, or shorter so that a round takes [`ROUND`].
const TURN: Duration = Duration::from_millis(500);
const ROUND: Duration = Duration::from_secs(2);
/// How often a process looks for others that are short, while there is little room.
const LOOK_WHILE_CROWDED: Duration = Duration::from_millis(50);

/// Where a fleet's budget is kept.
pub(crate) struct Fleet {
    pub store: Arc<dyn Store>,
    pub key: String,
    pub members: Arc<Members>,
    pub alerts: Arc<Alerts>,
}

pub(super) struct Claimant {
    fleet: Fleet,
    process: u64,
    limits: Places,
    /// How long the record lasts while the breaker is open.
    open_life: Duration,
    /// The record as last read or written.
    budget: Budget,
    version: Option<Version>,
    /// Each other claim's beat, and since when it is known to have been that.
    beats: HashMap<u64, (u32, Instant)>,
    renewed: Instant,
    holding_since: Option<Instant>,
    /// The recent peak of demand, and when it was.
    peak: (usize, Instant),
    /// When the record must be looked at again, if ever.
    due: Option<Instant>,
    is_offline: bool,
}

impl Claimant {
    pub fn new(fleet: Fleet, places: usize, cooldown: Duration) -> Self {
        let (now, (budget, version, beats, holding_since, due, is_offline)) =
            (Instant::now(), Default::default());
        let (process, limits, open_life, peak) =
            (unique(), Places::of(places), 3 * cooldown, (0, now));
        Self {
            fleet,
            process,
            limits,
            open_life,
            budget,
            version,
            beats,
            renewed: now,
            holding_since,
            peak,
            due,
            is_offline,
        }
    }

    /// Runs until the gate is dropped.
    pub async fn run(mut self, gate: Weak<Gate>, changed: Arc<Notify>) {
        loop {
            match self.due {
                Some(due) => drop(timeout_at(due, changed.notified()).await),
                None => changed.notified().await,
            }
            let Some(gate) = gate.upgrade() else { return };
            if self.is_another_short() {
                // Only the demand of the next moment counts: a caller may be between two loads.
                let mut state = gate.state.lock();
                (state.peak, self.peak.0) = (state.queue.running + state.queue.queued, 0);
            }
            if self.is_another_short() {
                sleep(KEPT_IDLE[2]).await;
            }
            let is_due = self.due.is_some_and(|due| Instant::now() >= due);
            if (is_due || self.has_news(&mut gate.state.lock()))
                && let Err(error) = self.sync(&gate).await
            {
                self.fleet.alerts.store_failed(&error);
                self.go_offline(&gate);
            }
        }
    }

    fn is_another_short(&self) -> bool {
        !self.is_offline && self.budget.is_another_short(self.process, self.limits)
    }

    fn is_crowded(&self) -> bool {
        4 * self.budget.held() > 3 * self.limits.all
    }

    fn kept_idle(&self) -> Duration {
        KEPT_IDLE[if self.is_another_short() { 2 } else { self.is_crowded().into() }]
    }

    fn wanted(&mut self, state: &mut State, now: Instant) -> Places {
        let (demand, load) = (state.queue.demand(now), state.queue.running + state.queue.queued);
        // Loads that wait for a slow cache's share have no use for other places.
        let peak = std::mem::replace(&mut state.peak, load).saturating_sub(load) + demand.all;
        if peak >= self.peak.0 || now >= self.peak.1 + self.kept_idle() {
            self.peak = (peak, now);
        }
        // With room to spare, demand that grows needn't ask for each place.
        let all = if self.peak.0 < 2 || self.is_crowded() {
            self.peak.0
        } else {
            self.peak.0.next_power_of_two()
        };
        Places { all: all.min(state.queue.cap), slow: demand.slow }
    }

    /// Whether there is anything to tell or ask the fleet before the next look is due.
    fn has_news(&mut self, state: &mut State) -> bool {
        let (now, claim) = (Instant::now(), self.budget.claim(self.process));
        if self.is_offline {
            return self.due.is_none();
        }
        let (wanted, in_use) = (self.wanted(state, now), state.queue.in_use(now));
        let State { queue, health, .. } = state;
        let must_ask =
            queue.waiting_lanes().any(|(_, it)| health.admission(it, now) == Admission::AskFleet);
        let must_tell = health.news.probe_succeeded || !health.news.failures.is_empty();
        let has_freed = claim.all.held > in_use.all.max(queue.allowed.all.min(wanted.all))
            || claim.slow.held > in_use.slow.max(queue.allowed.slow.min(wanted.slow));
        // Wanting more is no news while this process is in line already.
        let wants_more = wanted.all > claim.all.wanted && claim.all.held >= claim.all.wanted
            || wanted.slow > claim.slow.wanted && claim.slow.held >= claim.slow.wanted;
        must_ask || must_tell || wants_more || has_freed && self.is_another_short()
    }

    async fn sync(&mut self, gate: &Gate) -> Result<(), StoreError> {
        // Where few processes write the record, it is likely to be as this one left it.
        let mut must_read =
            self.is_offline || self.budget.claims.iter().any(|it| it.process != self.process);
        for attempt in 0.. {
            let asked = Instant::now();
            if must_read {
                self.read().await?;
            }
            let (mut next, allowed, told, probe) = self.plan(&mut gate.state.lock());
            let is_holder = next.claim(self.process).all.held > 0;
            let renew_every = if is_holder { RENEW_EVERY } else { WAITER_SLOWNESS * RENEW_EVERY };
            let must_renew = next.claims.iter().any(|it| it.process == self.process)
                && asked >= self.renewed + renew_every;
            // What is gained from a record that wasn't just read is confirmed by writing it.
            if next != self.budget || must_renew || !must_read {
                next.renew(self.process, unique() as u32);
                if !self.write(next).await? {
                    must_read = true;
                    sleep(
                        Duration::from_micros(fastrand::u64(..(1000 << attempt.min(6))))
                            * attempt.min(1),
                    )
                    .await;
                    continue;
                }
                self.renewed = asked;
            }
            self.adopt(gate, allowed, &told, probe);
            break;
        }
        Ok(())
    }

    async fn read(&mut self) -> Result<(), StoreError> {
        let record = self.fleet.store.read(&self.fleet.key).await?.record;
        let (budget, ttl) =
            record.as_ref().and_then(|it| Budget::decode(&it.bytes)).unwrap_or_default();
        let age = record.as_ref().map_or(Duration::ZERO, |it| ttl.saturating_sub(it.left));
        let written = Instant::now()
            - age.saturating_sub(self.fleet.store.tick()).min(WAITER_SLOWNESS * LEASE);
        self.note(budget, record.map(|record| record.version), written);
        Ok(())
    }

    /// Gives false if another process has changed the record.
    async fn write(&mut self, next: Budget) -> Result<bool, StoreError> {
        let Fleet { store, key, .. } = &self.fleet;
        let life = (WAITER_SLOWNESS * LEASE).max(if next.breaker.is_open() {
            self.open_life
        } else {
            Duration::ZERO
        });
        let ttl = ttl_covering(life, store.tick());
        let write = match next.claims.is_empty() && !next.breaker.has_failures() {
            true => Write::Remove,
            false => Write::Put { bytes: next.encode(unique(), ttl).into(), ttl, watch: false },
        };
        let is_removal = matches!(write, Write::Remove);
        let Some(written) = store.swap(key, self.version.as_ref(), write).await? else {
            return Ok(false);
        };
        self.note(next, (!is_removal).then_some(written.version), Instant::now());
        Ok(true)
    }

    /// The record was `written` no later than that.
    fn note(&mut self, budget: Budget, version: Option<Version>, written: Instant) {
        let since = |process, beat| {
            self.beats.get(&process).filter(|it| it.0 == beat).map_or(written, |it| it.1)
        };
        self.beats = budget
            .claims
            .iter()
            .map(|it| (it.process, (it.beat, since(it.process, it.beat))))
            .collect();
        (self.budget, self.version) = (budget, version);
    }

    /// The record as it should be, what this process may then use, the news that it tells, and
    /// the cache that is to probe.
    fn plan(&mut self, state: &mut State) -> (Budget, Places, News, Option<u32>) {
        let (now, mut next) = (Instant::now(), self.budget.clone());
        next.claims.retain(|claim| {
            let life = if claim.all.held > 0 { LEASE } else { WAITER_SLOWNESS * LEASE };
            claim.process == self.process || now < self.beats[&claim.process].1 + life
        });
        for (lane, _) in Vec::from_iter(state.queue.waiting_lanes()) {
            state.queue.forget(lane, |(sender, _)| sender.is_closed());
        }
        let turn = TURN.min(ROUND * self.limits.all as u32 / next.claims.len().max(1) as u32);
        let turn = if self.holding_since.is_some_and(|since| now >= since + turn) {
            Turn::Over
        } else {
            Turn::Running
        };
        next.is_shared |= state.queue.is_shared;
        let use_and_want = [state.queue.in_use(now), self.wanted(state, now)];
        let allowed = next.settle(self.process, use_and_want, self.limits, turn);
        next.name_slow_cache(self.process, state.queue.slowest_cache(now).unwrap_or(0));
        // Less takes effect before the others are told, and more only afterwards.
        let was = state.queue.allowed;
        state.queue.allowed =
            Places { all: was.all.min(allowed.all), slow: was.slow.min(allowed.slow) };
        let waiting = Vec::from_iter(state.queue.waiting_lanes().map(|(_, cache)| cache));
        let probe = state.health.tell_fleet(&mut next.breaker, &waiting, now);
        (next, allowed, state.health.news.clone(), probe)
    }

    fn adopt(&mut self, gate: &Gate, allowed: Places, told: &News, probe: Option<u32>) {
        let (now, claim) = (Instant::now(), self.budget.claim(self.process));
        self.is_offline = false;
        let has_turn = self.budget.has_turn(self.process, self.limits);
        self.holding_since = has_turn.then(|| self.holding_since.unwrap_or(now));
        let mut state = gate.state.lock();
        state.is_crowded = self.is_crowded();
        let State { queue, health, is_contended, .. } = &mut *state;
        queue.allowed = Places { slow: allowed.slow.min(Places::of(queue.cap).slow), ..allowed };
        queue.note_hung(&self.budget.hung_caches(self.limits));
        // If this process is paused, the others take its places by then.
        queue.allowed_until = Some(self.renewed + LEASE);
        queue.expected = self.budget.fair_share(self.limits).max(allowed.all).min(queue.cap);
        *is_contended = self.is_another_short();
        health.hear_from_fleet(self.budget.breaker.clone(), told, probe, now);
        if let Some(event) = gate.breaker_event(health) {
            self.fleet.alerts.raise(event);
        }

        let look = if claim.all.held == 0 {
            // The nearer the front of the line, the sooner a place may come.
            let rounds = self.budget.position(self.process) as f64 / self.limits.all as f64;
            Duration::from_secs_f64(if rounds <= 1.0 {
                0.005 + 0.015 * rounds
            } else {
                (0.1 * rounds).min(0.25)
            })
        } else if self.is_crowded() || claim.slow.held < claim.slow.wanted {
            LOOK_WHILE_CROWDED.min(self.renewed + RENEW_EVERY - now)
        } else {
            self.renewed + RENEW_EVERY - now
        };
        self.due = (claim.process == self.process).then_some(now + look);
        gate.dispatch(state);
    }

    /// Without the store, each process keeps to an equal part of the places.
    fn go_offline(&mut self, gate: &Gate) {
        let processes = self.fleet.members.count(&self.fleet.key).max(self.budget.claims.len());
        let mut state = gate.state.lock();
        let State { queue, health, is_contended, .. } = &mut *state;
        let share = (self.limits.all / processes.max(1)).clamp(1, queue.cap);
        let is_busy = queue.running + queue.queued > 0;
        // An idle process has none, so that its next load tries the store again.
        queue.allowed = if is_busy { Places::of(share) } else { Places::default() };
        (queue.allowed_until, queue.expected, *is_contended) = (None, share, false);
        queue.note_hung(&[]);
        health.lose_fleet();
        if let Some(event) = gate.breaker_event(health) {
            self.fleet.alerts.raise(event);
        }
        (self.is_offline, self.due) = (true, is_busy.then(|| Instant::now() + RENEW_EVERY));
        gate.dispatch(state);
    }
}
