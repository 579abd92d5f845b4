//! A flight's task: it looks at the store and acts on what it finds, until nobody is waiting.

use std::sync::Arc;
use std::time::Duration;

use tokio::time::sleep;

use super::flight::{Flight, Mark, Waiter};
use super::lease::{Claim, Foreign, Held};
use super::look::{Earlier, Sighting};
use super::{Engine, Subject};
use crate::Error;
use crate::clock::Time;
use crate::policy::{Serving, Step};
use crate::store::StoreError;

/// After waiting out this many leases, a process loads for itself, so that it can't starve.
const PATIENCE: usize = 2;
/// A key that is never seen to be leased, yet can't be leased either, is loaded without.
const MOST_LOST_RACES: usize = 8;
const FIRST_POLL: Duration = Duration::from_millis(4);
const SLOWEST_POLL: Duration = Duration::from_millis(100);
/// How long a lease is kept for the first caller, who may never be polled again.
const TURN_KEPT: Duration = Duration::from_millis(100);

/// What the callers who are still waiting have been through.
#[derive(Default)]
struct History {
    /// The stamps of the leases that they have waited for, and when each was first seen.
    leases: Vec<(u64, Mark)>,
    polls: u32,
    lost_races: usize,
}

impl History {
    /// Notes a lease, and gives the mark before which a caller has waited out enough others.
    fn meet(&mut self, lease: u64, seen: Mark) -> Option<Mark> {
        if self.leases.last().is_none_or(|&(last, _)| last != lease) {
            self.leases.drain(..self.leases.len().saturating_sub(PATIENCE));
            self.leases.push((lease, seen));
        }
        (self.leases.len() > PATIENCE).then(|| self.leases[1].1)
    }
}

/// One look at the store, and the mark before it.
pub(super) struct Looked {
    pub mark: Mark,
    pub sighting: Result<Sighting, StoreError>,
    pub earlier: Earlier,
}

impl Engine {
    /// `first` is the look that the first caller has had.
    pub(super) async fn fly(
        self: &Arc<Self>,
        flight: &Arc<Flight>,
        mut first: Option<Box<Looked>>,
    ) {
        let (mut history, mut earlier) = (History::default(), Earlier::default());
        while !self.site.process.flights.land(flight) {
            let (mark, sighting) = if let Some(first) = first.take() {
                earlier = first.earlier;
                (first.mark, first.sighting)
            } else if self.is_spread(flight) && Box::pin(self.read_spread(flight)).await {
                continue;
            } else {
                (flight.mark(self.site.now()), self.look(flight, &flight.key, &mut earlier).await)
            };
            self.act(flight, mark, sighting, &mut history).await;
        }
    }

    async fn act(
        self: &Arc<Self>,
        flight: &Arc<Flight>,
        mark: Mark,
        sighting: Result<Sighting, StoreError>,
        history: &mut History,
    ) {
        let sighting = match sighting {
            Ok(sighting) => sighting,
            Err(error) => return Box::pin(self.go_around_store(flight, mark, error)).await,
        };
        let step =
            self.policy.next_step(&sighting.entry, self.site.now(), !history.leases.is_empty());
        if !matches!(step, Step::Serve(_)) {
            flight.fail(&Error::NotCached, |waiter| waiter.peeks() && waiter.is_before(mark));
        }
        match step {
            Step::Serve(serving) => self.serve_stored(flight, mark, sighting, serving),
            Step::Fail => {
                let error = self.recent_failure(flight).unwrap_or(Error::LoadFailedElsewhere);
                flight.fail(&error, |waiter| waiter.is_before(mark));
            }
            Step::Wait { until } => {
                // A warm-up waits on, since a load that stores nothing is of no use to it.
                let long_ago = history.meet(sighting.entry.stamp, mark);
                if !long_ago.is_some_and(|it| flight.has_caller_before(it))
                    || flight.is_loading_beside()
                {
                    return Box::pin(self.wait(flight, mark, &sighting, until, history)).await;
                }
                Box::pin(self.load_in_turn(flight, Claim::Unshared)).await;
            }
            Step::Load => {
                if !Box::pin(self.lease_and_load(flight, mark, sighting, history)).await {
                    return;
                }
            }
        }
        *history = History::default();
    }

    /// Gives false if another process was quicker, and the store must be read again.
    async fn lease_and_load(
        self: &Arc<Self>,
        flight: &Arc<Flight>,
        mark: Mark,
        sighting: Sighting,
        history: &mut History,
    ) -> bool {
        let (now, foreign) = (self.site.now(), sighting.foreign_until);
        if let Err(error) = self.admits(flight) {
            self.abandon(flight, error, self.demand(flight).0).await;
            return true;
        }
        // Two versions of a program would otherwise replace each other's entries without end.
        let replaced = foreign.is_some() && self.notes.replaced.get(flight.hash, now).is_some();
        let claim = if replaced || history.lost_races >= MOST_LOST_RACES {
            let watched = sighting.watch.zip(foreign);
            let beside = watched.map(|(watch, until)| Foreign { seen: mark, watch, until });
            Claim::Local { tokens: sighting.tokens, beside }
        } else {
            match Held::take(self, flight, sighting).await {
                Ok(Some(held)) => Claim::Leased(held),
                Ok(None) => {
                    history.lost_races += 1;
                    return false;
                }
                Err(error) => {
                    Box::pin(self.go_around_store(flight, mark, error)).await;
                    return true;
                }
            }
        };
        if foreign.is_some() && !replaced {
            self.notes.replaced.note(flight.hash, (), now, now + self.policy.ttl);
        }
        if matches!(claim, Claim::Local { .. }) && flight.is_loading_beside() {
            self.wait_for_beside(flight, mark).await;
        } else {
            self.load_in_turn(flight, claim).await;
        }
        true
    }

    /// The first caller may still be at its own look. If a later one got the lease, and its reply
    /// had to follow the first's, as in a pipeline, each would wait for the other.
    async fn load_in_turn(self: &Arc<Self>, flight: &Arc<Flight>, claim: Claim) {
        let deadline = self.site.now() + TURN_KEPT;
        while flight.would_lend_out_of_turn() && self.site.now() < deadline {
            sleep(Duration::from_millis(1)).await;
        }
        self.load(flight, claim).await;
    }

    fn serve_stored(
        self: &Arc<Self>,
        flight: &Arc<Flight>,
        mark: Mark,
        sighting: Sighting,
        serving: Serving,
    ) {
        let volunteer = serving.refresh.then(|| flight.volunteer(mark)).flatten();
        let (served, _) =
            self.deliver(flight, mark, sighting.outcome(serving), Some(sighting.trust()));
        if let Some(volunteer) = volunteer {
            self.refresh(flight, sighting, volunteer, served);
        }
    }

    /// Waits for word from the store, or until the lease may have lapsed.
    async fn wait(
        &self,
        flight: &Flight,
        mark: Mark,
        sighting: &Sighting,
        lapses: Time,
        history: &mut History,
    ) {
        let mut until = lapses + Duration::from_millis(1);
        if sighting.watch.is_none() {
            history.polls += 1;
            until = until.min(self.site.now() + (FIRST_POLL * history.polls).min(SLOWEST_POLL));
        }
        self.wait_until(flight, mark, until).await;
    }

    /// Waits for a load that this process runs without a lease.
    async fn wait_for_beside(&self, flight: &Flight, mark: Mark) {
        self.wait_until(flight, mark, self.site.now() + SLOWEST_POLL).await;
    }

    async fn wait_until(&self, flight: &Flight, mark: Mark, until: Time) {
        flight.set_waiting(true);
        tokio::select! {
            biased;
            () = flight.woken_since(mark) => {}
            () = self.site.context.clock.sleep_until(until) => {}
        }
        flight.set_waiting(false);
        flight.forget_the_departed();
    }

    /// Without the store, this process's own copies and failures stand in for the fleet's.
    async fn go_around_store(
        self: &Arc<Self>,
        flight: &Arc<Flight>,
        mark: Mark,
        cause: StoreError,
    ) {
        self.site.note(&cause);
        flight.fail_warm_ups(&cause);
        let now = self.site.now();
        if let Some((served, _)) = self.local_answer(flight, |copy| copy.holds_at(now)) {
            flight.serve(mark, &served, None, drop);
            return;
        }
        flight.fail(&Error::NotCached, Waiter::peeks);
        if let Some(error) = self.recent_failure(flight) {
            self.give_up(flight, error, |_| true).await;
        } else if flight.is_loading_beside() {
            self.wait_for_beside(flight, mark).await;
        } else {
            self.load_in_turn(flight, Claim::offline(flight)).await;
        }
    }

    fn recent_failure(&self, subject: &Subject) -> Option<Error> {
        let now = self.site.now();
        let failure = self.notes.failures.get(subject.hash, now)?;
        (now < failure.retry_at).then_some(failure.error)
    }
}
