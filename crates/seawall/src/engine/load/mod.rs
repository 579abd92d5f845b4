//! A load, from its claim to the delivery of its result.

mod batch;
mod call;
mod nesting;
mod tally;

use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use futures_util::future::{BoxFuture, join};
use tracing::Instrument;

pub(crate) use self::batch::{BatchLoader, Batcher};
pub(crate) use self::call::Errand;
pub(crate) use self::nesting::Running;
use super::answer::{Outcome, Trust};
use super::flight::{Flight, Job, Mark, Next, Served, Source, Waiter};
use super::lease::{Claim, Held};
use super::look::Sighting;
use super::{Engine, Failure};
use crate::Error;
use crate::clock::Time;
use crate::entry::MAX_VALUE_LEN;
use crate::local::Value;
use crate::lock::renewing;
use crate::origin::Priority;
use crate::policy::{FAILURE_MEMORY, Serving, after_failure};
use crate::stats::Count;
use crate::store::StoreError;
use crate::tags::digest;

/// How long background work queues. It holds a lease that a caller may come to need.
const BACKGROUND_PATIENCE: Duration = Duration::from_secs(1);

/// What a loader gave.
pub(crate) struct Fetched {
    /// `None` is absence.
    pub body: Option<Bytes>,
    pub ttl: Option<Duration>,
}

/// A load's result, and the moment that it began.
pub(crate) type Loaded = Result<(Fetched, Mark), Error>;
pub(crate) type Loading = BoxFuture<'static, Loaded>;

pub(super) struct Ended {
    /// Whether the claim still stood, so that the result, or the failure, was kept.
    pub accepted: bool,
    pub error: Option<Error>,
}

/// Keeps a flight listed, and so hearing of changes, while a load runs beside its task.
pub(super) struct Beside {
    pub engine: Arc<Engine>,
    pub flight: Arc<Flight>,
}

impl Beside {
    pub fn begin(engine: &Arc<Engine>, flight: &Arc<Flight>) -> Self {
        engine.site.process.flights.begin_beside(flight);
        Self { engine: engine.clone(), flight: flight.clone() }
    }
}

impl Drop for Beside {
    fn drop(&mut self) {
        self.engine.site.process.flights.end_beside(&self.flight);
    }
}

impl Engine {
    /// How urgent the flight's load is, and how long it may queue.
    pub(super) fn demand(&self, flight: &Flight) -> (Priority, Duration) {
        match flight.demand() {
            Some((priority, deadline)) if priority != Priority::Background => {
                (priority, deadline - self.site.now())
            }
            _ => (Priority::Background, BACKGROUND_PATIENCE),
        }
    }

    /// Spares the store a lease for a load that would only be shed.
    pub(super) fn admits(&self, flight: &Flight) -> Result<(), Error> {
        if flight.demand().is_none() {
            return Err(Error::NotCached);
        }
        let (priority, patience) = self.demand(flight);
        self.origin.admits(priority, patience, 0)
    }

    /// Loads for the callers who are waiting, with the first job that they brought.
    pub(super) async fn load(self: &Arc<Self>, flight: &Arc<Flight>, claim: Claim) {
        let (priority, patience) = self.demand(flight);
        match flight.next_job() {
            Some(Next::Load(job)) => {
                let errand = Errand::new(self, flight, priority, patience, true);
                if let Some(error) = self.carry_out(flight, claim, job(errand), false).await.error {
                    self.abandon(flight, error, priority).await;
                }
            }
            Some(Next::Lend(waiter)) => {
                tokio::spawn(
                    Beside::begin(self, flight).lend(claim, waiter, None).in_current_span(),
                );
            }
            None => {
                if let Claim::Leased(held) = claim {
                    held.release().await;
                }
            }
        }
    }

    pub(super) async fn abandon(&self, flight: &Flight, error: Error, priority: Priority) {
        match error {
            // Only peeks are left, and the next look answers them.
            Error::NotCached => return,
            Error::Overloaded | Error::BreakerOpen => drop(self.counters.count(Count::Shed)),
            _ => {}
        }
        // Callers who joined a background load get a turn of their own.
        let least = if matches!(error, Error::Overloaded) { priority } else { Priority::Nested };
        Box::pin(self.give_up(flight, error, |waiter| waiter.priority >= least)).await;
    }

    /// Loads a key again while its old value is served. `volunteer` hasn't been answered yet.
    pub(super) fn refresh(
        self: &Arc<Self>,
        flight: &Arc<Flight>,
        sighting: Sighting,
        mut volunteer: Waiter,
        served: Served,
    ) {
        let Some(Job::Load(job)) = volunteer.job.take() else {
            let beside = Beside::begin(self, flight);
            let lend = async move {
                match Held::take(&beside.engine, &beside.flight, sighting).await {
                    Ok(Some(held)) => {
                        beside.lend(Claim::Leased(held), volunteer, Some(served)).await
                    }
                    _ => volunteer.answer(Ok(served)),
                }
            };
            return drop(tokio::spawn(lend.in_current_span()));
        };
        volunteer.answer(Ok(served));
        if self.origin.admits(Priority::Background, BACKGROUND_PATIENCE, 0).is_err() {
            return;
        }
        let beside = Beside::begin(self, flight);
        let refresh = async move {
            let Beside { engine, flight } = &beside;
            if let Ok(Some(held)) = Held::take(engine, flight, sighting).await {
                let (priority, patience) = (Priority::Background, BACKGROUND_PATIENCE);
                let loading = job(Errand::new(engine, flight, priority, patience, false));
                engine.carry_out(flight, Claim::Leased(held), loading, true).await;
            }
        };
        tokio::spawn(refresh.in_current_span());
    }

    /// Runs `loading` under its claim. If it fails, that is recorded, but no caller is answered.
    pub(super) async fn carry_out(
        &self,
        flight: &Flight,
        mut claim: Claim,
        loading: impl Future<Output = Loaded> + Send,
        is_refresh: bool,
    ) -> Ended {
        let loading = async {
            let Some(redlock) = &self.site.redlock else { return loading.await };
            let (process, patience) = (&self.site.process, self.policy.timeout / 2);
            let key = process.keys.record(format_args!("lock:{}", process.keys.strip(&flight.key)));
            Box::pin(redlock.hold(&key, patience, &process.alerts, loading)).await
        };
        let loaded = match &mut claim {
            Claim::Leased(held) => {
                renewing(&mut **held, loading).await.unwrap_or(Err(Error::ShuttingDown))
            }
            _ => loading.await,
        };
        let checked =
            loaded.and_then(|(fetched, began)| Ok((self.check(&fetched)?, fetched, began)));
        self.tally(flight, checked.as_ref().err(), is_refresh);
        match checked {
            Ok((value, fetched, began)) => {
                let accepted = Box::pin(self.publish(flight, claim, fetched, value, began)).await;
                Ended { accepted, error: None }
            }
            Err(error) => {
                let record = Box::pin(self.record_failure(flight, claim, &error));
                Ended { accepted: record.await, error: Some(error) }
            }
        }
    }

    /// Callers get the value as it decodes, so that it is the same from every tier.
    pub(super) fn check(&self, fetched: &Fetched) -> Result<Option<(Value, usize)>, Error> {
        let decode = |body: &[u8]| match body.len() {
            len if len > MAX_VALUE_LEN => Err(Error::ValueTooLarge(len)),
            _ => (self.decode)(body)
                .map_err(|cause| Error::load(format!("the value can't be read back: {cause}"))),
        };
        fetched.body.as_deref().map(decode).transpose()
    }

    async fn publish(
        &self,
        flight: &Flight,
        claim: Claim,
        fetched: Fetched,
        value: Option<(Value, usize)>,
        began: Mark,
    ) -> bool {
        let (now, ttl) = (self.site.now(), fetched.ttl.unwrap_or(self.policy.ttl));
        let content = self.policy.content(fetched.body, fetched.ttl, now, fastrand::f64());
        let deliver = |mark, trust, until: Time| {
            let serving =
                Serving { stale: false, refresh: false, until: until.min(content.refresh_at) };
            let outcome = Outcome { content: &content, value, serving, source: Source::Origin };
            self.deliver(flight, mark, outcome, trust).1
        };
        let never = Time::NEVER;
        let held = match claim {
            Claim::Leased(held) => held,
            Claim::Unshared => {
                deliver(began, None, never);
                return false;
            }
            Claim::Local { ref tokens, beside } => {
                let (mark, watch, until) = match beside {
                    Some(it) => (began.watched_since(it.seen), Some(it.watch), it.until),
                    None => (began, None, never),
                };
                return deliver(mark, Some(Trust { watch, tokens }), until);
            }
        };

        let filled = self.policy.filled(held.entry.clone(), content.clone());
        let mark = flight.mark(now);
        let fill = held.end_with(&filled, self.policy.local && !self.policy.strict);
        let (written, tokens) = join(fill, self.tokens(flight, ttl)).await;
        let written = written.inspect_err(|cause| flight.fail_warm_ups(cause));
        let unstored = Trust { watch: None, tokens: &held.tokens };
        match (written, tokens) {
            (Ok(Some(written)), Ok(tokens)) if digest(&tokens) == filled.tokens => {
                deliver(mark, Some(Trust { watch: written.watch, tokens: &tokens }), never);
                return true;
            }
            (Ok(Some(_)), Err(_)) => return deliver(began, Some(unstored), never),
            (Err(StoreError::Unreachable(_)), _) => {
                let undisturbed = deliver(began, Some(unstored), never);
                held.remove().await;
                return undisturbed;
            }
            (Err(refusal), _) => {
                self.site.note(&refusal);
                let intact = held.remove().await;
                deliver(began, intact.then_some(unstored), never)
            }
            // The key or a tag was invalidated during the load.
            _ => deliver(began, None, never),
        };
        false
    }

    async fn record_failure(&self, flight: &Flight, claim: Claim, error: &Error) -> bool {
        let (now, failures) = (self.site.now(), &self.notes.failures);
        let held = if let Claim::Leased(held) = claim { Some(held) } else { None };
        if !error.is_failed_load() {
            if let Some(held) = held {
                held.release().await;
            }
            return false;
        }
        let earlier = failures.get(flight.hash, now).map_or(0, |failure| failure.in_a_row);
        let (in_a_row, retry_at) =
            after_failure(held.as_ref().map_or(earlier, |held| held.entry.failures), now);
        let failure = Failure { error: error.clone(), in_a_row, retry_at };
        failures.note(flight.hash, failure, now, retry_at + FAILURE_MEMORY);

        let Some(held) = held else { return true };
        let failed = self.policy.failed(held.entry.clone(), now);
        !matches!(held.end_with(&failed, false).await, Ok(None))
    }
}
