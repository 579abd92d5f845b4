//! A flight's task: it looks at the store and acts on what it finds, until nobody is waiting.

use std::sync::Arc;

use std::time::Duration;

use super::flight::{Flight, Mark, Served, Source, Waiter};
use super::lease::Claim;
use super::look::{Earlier, Sighting};
use super::{Engine, Subject};
use crate::Error;
use crate::alerts::Event;
use crate::clock::Time;
use crate::entry::{Content, State};
use crate::local::{LocalCopy, Value};
use crate::origin::Priority;
use crate::policy::{Serving, Step};
use crate::stats::Count;
use crate::store::{StoreError, Watch};
use crate::tags::Token;

/// After waiting out this many leases, a process loads for itself, so that it can't starve.
const PATIENCE: usize = 2;
const FIRST_POLL: Duration = Duration::from_millis(4);
const SLOWEST_POLL: Duration = Duration::from_millis(100);

/// What the callers who are still waiting have been through.
#[derive(Default)]
pub(super) struct History {
    /// The stamps of the leases that they have waited for.
    leases: Vec<u64>,
    polls: u32,
    pub lost_races: usize,
}

/// How long a copy of an answer may be trusted.
pub(super) struct Trust<'a> {
    /// Without one, `max_lag` from the mark.
    pub watch: Option<Arc<Watch>>,
    pub tokens: &'a [Arc<Token>],
}

/// An answer on its way to the callers.
pub(super) struct Outcome<'a> {
    pub content: &'a Content,
    pub value: Option<(Value, usize)>,
    pub serving: Serving,
    pub source: Source,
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
        let mut sighting = match sighting {
            Ok(sighting) => sighting,
            Err(error) => {
                self.site.note(&error);
                return Box::pin(self.go_around_store(flight, mark)).await;
            }
        };
        let now = self.site.now();
        if let State::Failed { until } = &mut sighting.entry.state
            && !history.leases.is_empty()
        {
            // Those who waited for a load share its failure, however late they hear of it.
            *until = (*until).max(now + Duration::from_nanos(1));
        }
        let step = self.policy.next_step(&sighting.entry, now);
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
                if !history.leases.contains(&sighting.entry.stamp) {
                    history.leases.push(sighting.entry.stamp);
                }
                // A load that stores nothing is of no use to a warm-up.
                let has_callers = || {
                    flight.demand().is_some_and(|(priority, _)| priority != Priority::Background)
                };
                if history.leases.len() <= PATIENCE || flight.is_loading_beside() || !has_callers()
                {
                    return Box::pin(self.wait(flight, mark, &sighting, until, history)).await;
                }
                Box::pin(self.load(flight, Claim::Unshared)).await;
            }
            Step::Load => {
                if !Box::pin(self.lease_and_load(flight, mark, sighting, history)).await {
                    return;
                }
            }
        }
        *history = History::default();
    }

    fn serve_stored(
        self: &Arc<Self>,
        flight: &Arc<Flight>,
        mark: Mark,
        sighting: Sighting,
        serving: Serving,
    ) {
        let volunteer = serving.refresh.then(|| flight.volunteer(mark)).flatten();
        let trust = Trust { watch: sighting.watch.clone(), tokens: &sighting.tokens };
        let (served, _) = self.deliver(flight, mark, sighting.outcome(serving), Some(trust));
        if let Some(volunteer) = volunteer {
            self.refresh(flight, sighting, volunteer, served);
        }
    }

    /// Answers the callers whom `outcome` is right for, and keeps a local copy if that is safe.
    /// Also gives whether the key was undisturbed since `mark`.
    pub(super) fn deliver(
        &self,
        flight: &Flight,
        mark: Mark,
        outcome: Outcome<'_>,
        trust: Option<Trust<'_>>,
    ) -> (Served, bool) {
        let Outcome { content, value, serving, source } = outcome;
        let (value, size) = value.unzip();
        if flight.probe && value.is_some() {
            self.admit_missed_row(flight);
        }
        let copy = trust.filter(|_| !self.policy.strict).map(|Trust { watch, tokens }| LocalCopy {
            value: value.clone(),
            until: match watch {
                Some(_) => serving.until,
                None => serving.until.min(mark.time + self.site.context.max_lag),
            },
            fallback_until: self.policy.fallback_until(content),
            basis: self.notes.bases.get(self.id, serving.stale, watch, tokens),
        });
        let served = Served::new(value, source, serving.stale, serving.until);
        let undisturbed = flight.serve(mark, &served, copy, |copy| {
            if self.policy.local {
                let key = self.naming.spelling(&flight.key);
                self.site.process.local.insert(flight.hash, key, copy, size.unwrap_or(0));
            }
        });
        (served, undisturbed)
    }

    fn admit_missed_row(&self, subject: &Subject) {
        let (site, (filter, _)) = (&self.site, self.filter.as_ref().expect("only filters probe"));
        if filter.lacks(site.process.keys.fleet_hash(&subject.key), site.now()) {
            site.admit(&self.family, &subject.key);
            self.counters.count(Count::FilterMiss);
            let (cache, key) = (self.family.name.clone(), self.display(subject));
            site.process.alerts.raise(Event::FilterMissedRow { cache, key });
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
    pub(super) async fn wait_for_beside(&self, flight: &Flight, mark: Mark) {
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
    pub(super) async fn go_around_store(self: &Arc<Self>, flight: &Arc<Flight>, mark: Mark) {
        let now = self.site.now();
        if let Some(served) = self.local_answer(flight, |copy| copy.holds_at(now)) {
            flight.serve(mark, &served, None, drop);
            return;
        }
        flight.fail(&Error::NotCached, Waiter::peeks);
        if let Some(error) = self.recent_failure(flight) {
            self.give_up(flight, error, |_| true).await;
        } else if flight.is_loading_beside() {
            self.wait_for_beside(flight, mark).await;
        } else {
            self.load(flight, Claim::offline(flight)).await;
        }
    }

    fn local_answer(
        &self,
        subject: &Subject,
        usable: impl Fn(&LocalCopy) -> bool,
    ) -> Option<Served> {
        self.inspect_copy(subject.hash, self.naming.spelling(&subject.key), |copy| {
            let stale = copy.basis.stale || !copy.holds_at(self.site.now());
            usable(copy).then(|| Served::new(copy.value.clone(), Source::Local, stale, copy.until))
        })
    }

    fn recent_failure(&self, subject: &Subject) -> Option<Error> {
        let now = self.site.now();
        let failure = self.notes.failures.get(subject.hash, now)?;
        (now < failure.retry_at).then_some(failure.error)
    }

    /// Answers `whom` with a stale value if the cache allows one, or else with `error`.
    pub(super) async fn give_up(
        &self,
        flight: &Flight,
        error: Error,
        whom: impl Fn(&Waiter) -> bool,
    ) {
        let mark = flight.mark(self.site.now());
        match self.fall_back(flight, error).await {
            Ok(served) => drop(flight.serve(mark, &served, None, drop)),
            Err(error) => flight.fail(&error, |waiter| waiter.is_before(mark) && whom(waiter)),
        }
    }

    /// Asks the store afresh, because a value that was invalidated is never served.
    pub(super) async fn fall_back(&self, subject: &Subject, error: Error) -> Result<Served, Error> {
        if self.policy.stale_if_error.is_zero() {
            return Err(error);
        }
        let looked = self.look(subject, &subject.key, &mut Earlier::default()).await;
        let now = self.site.now();
        let served = match looked {
            Ok(Sighting { entry, value, .. }) => {
                let content = entry.content.filter(|c| now < self.policy.fallback_until(c));
                let value = value.map(|(value, _)| value);
                content.map(|c| Served::new(value, Source::Store, now >= c.expires, now))
            }
            // Cut off from both, a process serves a value that it has heard nothing against.
            // An origin that is only busy doesn't count.
            Err(_) if matches!(error, Error::Overloaded) => None,
            Err(_) => self.local_answer(subject, |copy| {
                copy.value.is_some() && now < copy.fallback_until && !copy.basis.is_disturbed()
            }),
        };
        served.ok_or(error)
    }
}

impl Sighting {
    pub(super) fn outcome(&self, serving: Serving) -> Outcome<'_> {
        let content = self.entry.content.as_ref().expect("only content is served");
        Outcome { content, value: self.value.clone(), serving, source: Source::Store }
    }
}
