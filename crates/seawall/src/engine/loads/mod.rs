//! A cache's loads: their wait for a place at the origin, their call, and the memory of failures.

mod batch;
mod call;

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::Duration;

use futures_util::future::{BoxFuture, pending, poll_immediate};
use futures_util::{FutureExt, TryFutureExt};
use tokio::sync::oneshot;
use tokio::time::sleep;

pub(crate) use self::batch::BatchLoader;
use self::batch::{Batcher, Member, Seat};
use self::call::{add_dependencies, call, report, verdict};
use super::active_load::ActiveLoad;
use super::flight::{EntryKey, Flight, Handle, Waiter};
use super::lease::{LeaseState, LeaseToken, Loaded, Outcome};
use super::request::{Job, JobKind, Reply, Source};
use super::settings::Settings;
use super::waiters::Mark;
use crate::Error;
use crate::alerts::Event;
use crate::clock::Time;
use crate::origin::{Entering, LEAST_PATIENCE, Place, Priority};
use crate::policy::{FAILURE_MEMORY, RENEW_EVERY, after_failure};
use crate::recent::Recent;
use crate::stats::Count;

/// How long background work queues before it is shed.
pub(super) const BACKGROUND_PATIENCE: Duration = Duration::from_secs(1);
/// How often a key that waits for a place is read again, where the store can't say that it changed.
const REREAD_EVERY: Duration = Duration::from_secs(1);
/// How often to ask whether a lease was ended through another process, while others want its place.
const ASK_WHILE_WANTED: Duration = Duration::from_millis(25);

/// The right to call the origin now.
pub(super) enum Turn {
    Alone(Place),
    InBatch(Seat),
    /// For a lease that shares the place of others.
    Alongside,
}

/// A flight's position in the origin's queue. It is kept while the flight reads the store again.
pub(super) struct Ticket {
    /// The kind of job that the turn will fit.
    pub job: JobKind,
    pub priority: Priority,
    deadline: Time,
    turn: Option<Turn>,
    queued: Option<BoxFuture<'static, Result<Turn, Error>>>,
}

impl Ticket {
    /// For a load that had its turn, and lost the race for the lease.
    pub fn put_back(&mut self, turn: Turn) {
        self.turn = Some(turn);
    }
}

/// A caller who is to be given the lease: its job, and the reply that goes with the lease.
pub(super) type Borrower = (Job, Waiter, Reply);

/// Why a load runs.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Purpose {
    Miss,
    Refresh,
}

impl Purpose {
    /// That of a lease which is given along with `reply`.
    pub fn given(reply: &Reply) -> Self {
        if reply.source == Source::Store { Self::Refresh } else { Self::Miss }
    }
}

pub(super) struct Loads {
    settings: Arc<Settings>,
    batcher: Option<Arc<Batcher>>,
    /// Each key's last error, its failures in a row, and when to try it again.
    failures: Recent<(Error, u8, Time)>,
    has_timed_out: AtomicBool,
}

impl Loads {
    pub fn new(settings: Arc<Settings>, batching: Option<(BatchLoader, usize)>) -> Self {
        let new = |(loader, max_batch)| Arc::new(Batcher::new(settings.clone(), loader, max_batch));
        Self {
            batcher: batching.map(new),
            settings,
            failures: Recent::default(),
            has_timed_out: false.into(),
        }
    }

    /// Until what this gives is dropped, a batch waits a moment for the key that is being read.
    pub fn expect_key(&self) -> Option<impl Send + use<'_>> {
        let reading = &self.batcher.as_ref()?.reading;
        reading.fetch_add(1, Relaxed);
        Some(scopeguard::guard(reading, |reading| _ = reading.fetch_sub(1, Relaxed)))
    }

    /// Queues for the first waiter's job, as urgently and for as long as any of them needs, unless
    /// `ticket` does that already. Leaves it empty if nobody can load.
    pub fn queue_for_waiters(&self, flight: &Flight, ticket: &mut Option<Ticket>) {
        // A loader runs on for the cache's sake, but a lease is of no use once its caller has left.
        drop(
            flight
                .waiters
                .take(|it| it.has_left() && it.request.job.as_ref().is_some_and(Job::is_lease)),
        );
        let demand = flight.waiters.with(|waiters| {
            let wants = waiters.iter().map(|waiter| &waiter.request);
            let demands = wants.filter_map(|it| Some((it.loader()?, it.priority, it.deadline)));
            // One who has a place already goes first.
            let job = |first, other| if other == JobKind::LeaseAlongside { other } else { first };
            demands.reduce(|a, b| (job(a.0, b.0), a.1.min(b.1), a.2.max(b.2)))
        });
        let fits = |it: &Ticket| {
            demand.is_some_and(|(job, priority, _)| it.job == job && it.priority <= priority)
        };
        if !ticket.as_ref().is_some_and(fits) {
            *ticket = demand.map(|(job, priority, deadline)| match priority {
                Priority::Background => self.queue(job, priority, BACKGROUND_PATIENCE),
                _ => self.queue(job, priority, deadline - self.settings.shared.clock.now()),
            });
        }
    }

    pub fn queue(&self, job: JobKind, priority: Priority, patience: Duration) -> Ticket {
        let now = self.settings.shared.clock.now();
        let (mut turn, mut queued) = (None, None);
        match self.batcher.as_ref().filter(|_| job == JobKind::Batch) {
            Some(batcher) => {
                let seat = batcher.join(priority, patience);
                let seat = async { seat?.await.unwrap_or(Err(Error::ShuttingDown)) };
                queued = Some(seat.map_ok(Turn::InBatch).boxed());
            }
            None if job == JobKind::LeaseAlongside => turn = Some(Turn::Alongside),
            None => match self.settings.lane.request(priority, patience) {
                Entering::Now(place) => turn = Some(Turn::Alone(place)),
                entering => queued = Some(entering.place().map_ok(Turn::Alone).boxed()),
            },
        }
        Ticket { job, priority, deadline: now + patience.max(LEAST_PATIENCE), turn, queued }
    }

    /// Gives `None` if the store should be read again first: another process may have loaded the
    /// key since `mark`. Fails if the load is shed.
    pub async fn wait_for_turn(
        &self,
        ticket: &mut Ticket,
        woken: Option<(&Flight, Mark)>,
    ) -> Result<Option<Turn>, Error> {
        let (None, Some(queued)) = (&ticket.turn, &mut ticket.queued) else {
            return Ok(ticket.turn.take());
        };
        let reread = async {
            let Some((flight, mark)) = woken else { return pending().await };
            let _ = tokio::time::timeout(REREAD_EVERY, flight.waiters.woken_since(mark)).await;
        };
        let turn = match poll_immediate(&mut *queued).await {
            Some(turn) => turn,
            None => tokio::select! {
                biased;
                turn = queued => turn,
                () = self.settings.shared.clock.sleep_until(ticket.deadline) => Err(Error::Overloaded),
                () = reread => return Ok(None),
            },
        };
        ticket.queued = None;
        turn.map(Some).inspect_err(|_| _ = self.settings.counters.count(Count::Shed))
    }

    /// Runs a Rust loader, alone or in its batch.
    pub async fn run(
        &self,
        flight: &Handle,
        turn: Turn,
        job: Job,
    ) -> Result<Option<Loaded>, Error> {
        let loaded = match (turn, job) {
            (Turn::Alone(place), Job::Load(loader)) => {
                let load = ActiveLoad::begin(place, self.settings.shared.id)?;
                flight.set_load(&load);
                let mut loaded = call(&self.settings, &load, Some(&flight.key), loader).await?;
                add_dependencies(&self.settings, &load, &flight.key, &mut loaded);
                Ok(loaded)
            }
            (Turn::InBatch(seat), Job::Batch(key)) => {
                let (reply, loaded) = oneshot::channel();
                let _ = seat.send(Member { key, flight: flight.clone(), reply });
                drop(seat);
                loaded.await.unwrap_or(Err(Error::ShuttingDown))
            }
            _ => unreachable!("a turn is asked for one kind of job"),
        };
        loaded.map(Some)
    }

    /// Gives `waiter` the lease along with `reply`, and waits for its application to load. Gives
    /// `None` if the lease is given back or has ended elsewhere. `state` asks the store about
    /// that. `outcome` gets where to tell the application how it went.
    pub async fn lend<F: Future<Output = LeaseState>>(
        &self,
        (flight, turn, token): (&Flight, Turn, LeaseToken),
        (job, waiter, reply): Borrower,
        state: impl Fn() -> F,
        outcome: &mut Option<oneshot::Sender<Outcome>>,
    ) -> Result<Option<Loaded>, Error> {
        let Settings { shared, policy, lane, counters, .. } = &*self.settings;
        let load = match (turn, job) {
            (Turn::Alone(place), _) => ActiveLoad::begin(place, shared.id),
            (_, Job::LeaseAlongside(load)) => load.keep_running().ok_or(Error::Overloaded),
            _ => unreachable!("a turn is asked for one kind of job"),
        };
        let load = match load {
            Ok(load) => load,
            Err(error) => {
                waiter.answer(if reply.value.is_some() { Ok(reply) } else { Err(error.clone()) });
                return Err(error);
            }
        };
        let (lease, reported) =
            shared.given_leases.give(token, (flight.key.cache, flight.key.hash), load.clone());
        let _forget = scopeguard::guard((), |()| shared.given_leases.forget(token));
        let (began, purpose) = (shared.clock.now(), Purpose::given(&reply));
        counters.count(Count::Lease);
        // The read that waits for this load is counted when the load ends.
        let mut read = scopeguard::guard(Count::LoadedRead, |read| {
            _ = counters.add(read, u64::from(purpose == Purpose::Miss))
        });
        flight.set_load(&load);
        waiter.answer(Ok(Reply { lease: Some(lease), ..reply }));
        // Its application goes on loading after an invalidation, so only an ending frees its place.
        let ended_elsewhere = async {
            loop {
                sleep(if lane.has_queue() { ASK_WHILE_WANTED } else { RENEW_EVERY }).await;
                if Box::pin(state()).await == LeaseState::Ended {
                    return;
                }
            }
        };
        let mut result = tokio::select! {
            biased;
            report = reported => {
                let Ok((ending, sender)) = report else { return Ok(None) };
                *outcome = Some(sender);
                ending.into_result()
            }
            () = ended_elsewhere => return Ok(None),
            () = sleep(policy.lease_timeout) => match Box::pin(state()).await {
                LeaseState::Held => Err(Error::TimedOut),
                _ => return Ok(None),
            },
        };
        match &mut result {
            Ok(None) => return result,
            Ok(Some(loaded)) => add_dependencies(&self.settings, &load, &flight.key, loaded),
            Err(_) => *read = Count::Error,
        }
        report(&self.settings, &load, Some(&flight.key), result.as_ref().err(), began);
        if let Err(error @ Error::TimedOut) = &result {
            // The origin may be well, and only this application gone. So a waiter takes over.
            self.count(&flight.key, purpose, Some(error));
            return Ok(None);
        }
        result
    }

    /// Tells the breaker of an application's load, whose lease another process gave.
    pub fn report_from_elsewhere(&self, key: &EntryKey, error: Option<&Error>) {
        let Settings { shared, lane, counters, .. } = &*self.settings;
        counters.count(Count::OriginCall);
        if let Some(event) = lane.report(verdict(&self.settings, Some(key), error)) {
            shared.alerts.raise(event);
        }
    }

    /// The key's last error, if it is too soon to try again.
    pub fn recent_failure(&self, key: &EntryKey) -> Option<Error> {
        let now = self.settings.shared.clock.now();
        let (error, _, retry_at) = self.failures.get(key.hash, now)?;
        (now < retry_at).then_some(error)
    }

    /// `in_a_row` is the fleet's count of the key's earlier failures, if the store gave it.
    pub fn remember_failure(&self, key: &EntryKey, error: &Error, in_a_row: Option<u8>) {
        let now = self.settings.shared.clock.now();
        let earlier = in_a_row.or_else(|| Some(self.failures.get(key.hash, now)?.1));
        let (in_a_row, retry_at) = after_failure(earlier.unwrap_or(0), now);
        self.failures.note(
            key.hash,
            (error.clone(), in_a_row, retry_at),
            now,
            retry_at + FAILURE_MEMORY,
        );
    }

    /// Counts and reports a load that ran.
    pub fn count(&self, key: &EntryKey, purpose: Purpose, error: Option<&Error>) {
        let Settings { counters, shared, group, policy, .. } = &*self.settings;
        let refreshes = u64::from(purpose == Purpose::Refresh);
        counters.count(Count::Load);
        counters.add(Count::Refresh, refreshes);
        let Some(error) = error.cloned() else { return };
        counters.count(Count::FailedLoad);
        counters.add(Count::FailedRefresh, refreshes);
        let (cache, key) = self.settings.names(key);
        let is_first_time_out =
            matches!(error, Error::TimedOut) && !self.has_timed_out.swap(true, Relaxed);
        shared.alerts.raise(match purpose {
            Purpose::Refresh => Event::RefreshFailed { cache, key, error },
            Purpose::Miss => Event::LoadFailed { cache, key, error },
        });
        if is_first_time_out {
            shared
                .alerts
                .raise(Event::LoadsTimeOut { cache: group.name.clone(), timeout: policy.timeout });
        }
    }
}
