//! The story of a miss, from top to bottom.
//!
//! 1. A key's first caller reads the store by itself. A hit there ends the story.
//! 2. Otherwise it waits in the key's flight, along with any other callers.
//! 3. The flight's driver reads the store, asks [`next`] what to do, and does it, until nobody waits.
//! 4. To load, it waits for a place at the origin, takes the lease, runs the loader, and fills the
//!    entry. The fill succeeds only while the lease is there, so an invalidation defeats it.
//! 5. The result goes to the waiters whom it is right for. The rest go round again.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use futures_util::future::poll_immediate;
use scopeguard::{ScopeGuard, guard};
use tokio::time::{sleep, timeout};
use tracing::Instrument;

use super::copies::Copies;
use super::entries::{Decode, Entries, Reading, View};
use super::fallback::Fallback;
use super::flight::{EntryKey, Flight, Handle, Waiter, Want};
use super::lifecycle::Lifecycle;
use super::loads::{BACKGROUND_PATIENCE, BatchLoader, Loads, Purpose, Ticket};
use super::next::{Action, Found, History, Scope, next};
use super::request::{IfHeld, Job, Reply, Request, Source};
use super::set_values::SetValues;
use super::settings::Settings;
use super::spread;
use super::waiters::{Arrival, Mark};
use crate::Error;
use crate::clock::Time;
use crate::origin::Priority;
use crate::policy::{Serving, Step};
use crate::store::{CALL_TIMEOUT, StoreError};

/// A read of the store, and the mark before it.
type Read = (Mark, Result<View, StoreError>);

/// One cache.
pub(crate) struct Engine {
    pub settings: Arc<Settings>,
    pub copies: Copies,
    pub(super) entries: Entries,
    pub(super) loads: Loads,
}

impl Engine {
    pub fn new(
        settings: Arc<Settings>,
        decode: Decode,
        batching: Option<(BatchLoader, usize)>,
    ) -> Self {
        let (copies, entries) =
            (Copies::new(settings.clone()), Entries::new(settings.clone(), decode));
        Self { loads: Loads::new(settings.clone(), batching), settings, copies, entries }
    }

    /// Step 1. Nobody depends on the first caller's read: callers who come meanwhile start the driver.
    pub async fn get(
        self: &Arc<Self>,
        key: EntryKey,
        request: Request,
        job: impl FnOnce() -> Job,
    ) -> Result<Reply, Error> {
        let flight = self.settings.shared.local.flights.get(key);
        let (arrival, mut read) = (flight.arrive(self.now(), request.is_nested), None);
        if arrival.number == 0 && !spread::applies(&self.settings, &flight) {
            let _expected = self.loads.expect_key();
            let (mark, view) = self.read(&flight, Default::default()).await;
            if let Some(reply) =
                view.as_ref().ok().and_then(|view| self.serve_if_fresh(&flight, mark, view))
            {
                request
                    .parent
                    .inspect(|it| it.inherit(reply.inherited.as_deref(), self.settings.shared.id));
                return Ok(reply);
            }
            read = Some((mark, view));
        }
        Box::pin(self.wait(flight, arrival, request, job(), read)).await
    }

    /// A caller who wants the lease waits from the start, so that leases go in the order of asking.
    pub async fn lease(
        self: &Arc<Self>,
        key: EntryKey,
        request: Request,
        job: Job,
    ) -> Result<Reply, Error> {
        self.entries.has_dependencies.store(true, Relaxed);
        if request.is_nested || request.is_in_any_order {
            // A hit then needs no driver, and costs a parent no wait for a place.
            return self.get(key, request, || job).await;
        }
        let flight = self.settings.shared.local.flights.get(key);
        let arrival = flight.waiters.arrive(self.now());
        self.wait(flight, arrival, request, job, None).await
    }

    async fn read(&self, flight: &Flight, earlier: (Time, Option<u64>)) -> Read {
        let mark = flight.waiters.mark(self.now());
        let reading = Reading { is_nested: flight.has_nested_reader(), may_load: true, earlier };
        (mark, self.entries.read(&flight.key, reading).await)
    }

    /// Step 2.
    async fn wait(
        self: &Arc<Self>,
        flight: Handle,
        arrival: Arrival,
        request: Request,
        job: Job,
        read: Option<Read>,
    ) -> Result<Reply, Error> {
        let (Request { priority, mut wait, if_held, is_nested, parent, .. }, policy) =
            (request, &self.settings.policy);
        // The parent's place is free from here on, since this key's load may need it.
        let nesting = parent
            .map(|it| it.load.wait_for(flight.awaited()).map(|wait| (it, wait)))
            .transpose()?;
        let (priority, mut loads_at) =
            (if is_nested { Priority::Nested } else { priority }, Time::NEVER);
        if policy.loads_after_wait && if_held == IfHeld::Wait && priority != Priority::Background {
            (loads_at, wait) = (self.now() + wait, wait + policy.wait);
        }
        let (wants_lease, deadline) = (job.is_lease(), self.now() + wait);
        let (mut reply, must_drive) =
            flight.join(Want { job: Some(job), priority, is_nested, loads_at, deadline }, arrival);
        if must_drive {
            // The driver begins right here, and gets a task only if it has to wait. A nested one
            // always gets a task, or a long chain of loaders would overflow the stack.
            let mut driver = Box::pin(self.drive(&flight, read));
            if is_nested || poll_immediate(&mut driver).await.is_none() {
                tokio::spawn(driver.in_current_span());
            } else if let Ok(reply) = reply.try_recv() {
                return reply;
            }
        }
        let expiry = async {
            let least = if if_held == IfHeld::Wait { wait } else { Duration::ZERO };
            sleep(least).await;
            // However short the wait, a caller gets a lease that is free: a read and a write.
            if wants_lease {
                let _ = timeout(wait.max(2 * CALL_TIMEOUT) - least, flight.held_up()).await;
            }
        };
        let reply = tokio::select! {
            biased;
            reply = reply => reply.unwrap_or_else(|_| Err(Error::load("the read panicked"))),
            () = expiry => match if_held {
                IfHeld::Wait => Box::pin(self.fallback().time_out(&flight, arrival)).await,
                IfHeld::GiveUp => Err(Error::WaitTimedOut),
            },
        };
        if let Some((parent, wait)) = nesting {
            parent.inherit(
                reply.as_ref().ok().and_then(|it| it.inherited.as_deref()),
                self.settings.shared.id,
            );
            match &reply {
                Ok(Reply { lease: Some(lease), .. }) => lease.nest_in(parent, wait),
                _ => Box::pin(wait.finish()).await,
            }
        }
        reply
    }

    /// Step 3.
    fn drive(
        self: &Arc<Self>,
        flight: &Handle,
        mut read: Option<Read>,
    ) -> impl Future<Output = ()> + Send + use<> {
        // If the driver panics, or is dropped with its runtime, the next caller starts another.
        let (engine, flight) =
            (self.clone(), guard(flight.clone(), |flight| flight.waiters.abandon()));
        async move {
            let (_expected, mut history, mut ticket) =
                (engine.loads.expect_key(), History::default(), None);
            while flight.waiters.keep_driving() {
                let last = match read.take() {
                    Some(read) => read,
                    None if engine.serve_spread_copy(&flight).await => continue,
                    None => engine.read(&flight, history.last_read).await,
                };
                read = engine.act(&flight, last, &mut history, &mut ticket).await;
            }
            ScopeGuard::into_inner(flight);
        }
    }

    /// Gives what to act on next, if not a new read.
    async fn act(
        self: &Arc<Self>,
        flight: &Handle,
        (mark, view): Read,
        history: &mut History,
        ticket: &mut Option<Ticket>,
    ) -> Option<Read> {
        let (key, now) = (&flight.key, self.now());
        let copy = (view.is_err() && !flight.has_nested_reader())
            .then(|| self.copies.reply(key, |copy| copy.holds_at(now)))
            .flatten();
        let found = match &view {
            Ok(view) if self.entries.is_contested(key, view) => Found::Contested,
            Ok(view) => Found::Entry { entry: &view.entry, is_watched: view.trust.watch.is_some() },
            Err(cause) => {
                self.lifecycle().store_failed(flight, cause);
                Found::NoStore {
                    has_copy: copy.is_some(),
                    failed_lately: self.loads.recent_failure(key).is_some(),
                }
            }
        };
        if let Ok(view) = &view {
            history.last_read = view.seen;
            history.note(&view.entry, mark, now);
        }
        (history.first_caller, history.loads_at, history.is_loading_here) =
            (flight.first_caller(), flight.loads_at(), flight.has_background_load());
        let action = next(&self.settings.policy, found, history, now);
        let came_before = |waiter: &Waiter| mark.is_after(waiter.arrival);
        if !matches!(action, Action::Serve(_) | Action::ServeLocalCopy) {
            flight.fail(&Error::NotCached, |waiter| waiter.request.peeks() && came_before(waiter));
        }
        ticket.take_if(|_| !matches!(action, Action::Load(_)));
        match (action, view) {
            (Action::Serve(serving), Ok(view)) => self.serve(flight, mark, view, serving),
            (Action::Serve(_) | Action::ServeLocalCopy, _) => {
                _ = self.copies.deliver(flight, mark, &copy?, None)
            }
            (Action::Fail, view) => {
                let error = self.loads.recent_failure(key).unwrap_or(Error::LoadFailedElsewhere);
                match view {
                    Ok(_) => flight.fail(&error, came_before),
                    Err(_) => self.fallback().give_up(flight, error, |_| true).await,
                }
            }
            (Action::Wait { until }, _) => {
                history.polls += 1;
                let _ =
                    flight.holding_up(timeout(until - now, flight.waiters.woken_since(mark))).await;
                flight.waiters.forget_those_who_left();
                return None;
            }
            (Action::Load(scope), view) => {
                return self.load(flight, (mark, view), scope, history, ticket).await;
            }
        }
        history.forget_waits();
        None
    }

    /// Step 4. The place comes before the lease, or loads that hold every place could wait for a
    /// key whose leaseholder needs one.
    async fn load(
        self: &Arc<Self>,
        flight: &Handle,
        (mark, view): Read,
        scope: Scope,
        history: &mut History,
        slot: &mut Option<Ticket>,
    ) -> Option<Read> {
        self.loads.queue_for_waiters(flight, slot);
        let ticket = slot.as_mut()?;
        let (kind, priority) = (ticket.job, ticket.priority);
        let turn = match self.loads.wait_for_turn(ticket, Some((flight, mark))).await {
            Ok(turn) => turn?,
            Err(error) => {
                *slot = None;
                // A caller who is more urgent than the ticket was gets a ticket of its own.
                self.fallback().give_up(flight, error, |it| it.request.priority >= priority).await;
                return None;
            }
        };
        let claim = match self.lifecycle().claim(flight, mark, view.as_ref().ok(), scope).await {
            Ok(Some(claim)) => claim,
            lost => {
                history.lost_races += 1;
                ticket.put_back(turn);
                return lost.err().map(|cause| (mark, Err(cause)));
            }
        };
        *slot = None;
        history.forget_waits();
        match flight.take_job(kind) {
            None => _ = self.lifecycle().release(flight, claim).await,
            Some((job, Some(waiter))) => {
                let reply = Reply::without_value(Source::Origin);
                let (engine, flight) = (self.clone(), flight.for_background_load());
                let lend = async move {
                    engine.lifecycle().lend(&flight, turn, claim, (job, waiter, reply)).await
                };
                tokio::spawn(lend.in_current_span());
            }
            Some((job, None)) => {
                let loading = self.loads.run(flight, turn, job);
                let outcome = flight
                    .holding_up(self.lifecycle().load(flight, claim, Purpose::Miss, loading))
                    .await;
                if let Some(error) = outcome.error {
                    self.fallback().give_up(flight, error, |_| true).await;
                }
            }
        }
        None
    }

    /// Step 5, for a value in the store. If it is due a refresh, one caller's job does that.
    fn serve(self: &Arc<Self>, flight: &Handle, mark: Mark, view: View, serving: Serving) {
        let volunteer = serving.refresh.then(|| flight.take_volunteer(mark)).flatten();
        let reply = self.entries.stored_reply(&view, serving);
        self.copies.deliver(flight, mark, &reply, view.trust());
        if let Some(volunteer) = volunteer {
            let (engine, flight) = (self.clone(), flight.for_background_load());
            let refresh =
                async move { engine.refresh(&flight, (mark, view), volunteer, reply).await };
            tokio::spawn(refresh.in_current_span());
        }
    }

    /// The same steps as [`load`](Self::load), while the old value is served.
    async fn refresh(
        &self,
        flight: &Handle,
        (mark, view): (Mark, View),
        mut volunteer: Waiter,
        old: Reply,
    ) {
        let job = volunteer.request.job.take().expect("a volunteer has a job");
        let (kind, lifecycle) = (job.kind().expect("a volunteer can load"), self.lifecycle());
        // One who is to be given the lease has to wait for it, but not for a busy origin.
        let (borrower, patience) = if job.is_lease() {
            (Some((volunteer, old)), Duration::ZERO)
        } else {
            volunteer.answer(Ok(old));
            (None, BACKGROUND_PATIENCE)
        };
        let mut ticket = self.loads.queue(kind, Priority::Background, patience);
        if let Ok(Some(turn)) = self.loads.wait_for_turn(&mut ticket, None).await
            && let Ok(Some(claim)) = lifecycle.claim(flight, mark, Some(&view), Scope::Fleet).await
        {
            drop(view);
            match borrower {
                Some((waiter, old)) => {
                    lifecycle.lend(flight, turn, claim, (job, waiter, old)).await
                }
                None => {
                    _ = lifecycle
                        .load(flight, claim, Purpose::Refresh, self.loads.run(flight, turn, job))
                        .await
                }
            }
        } else if let Some((waiter, old)) = borrower {
            waiter.answer(Ok(old));
        }
    }

    /// Serves an entry that needs neither a load nor a refresh.
    fn serve_if_fresh(&self, flight: &Flight, mark: Mark, view: &View) -> Option<Reply> {
        let policy = &self.settings.policy;
        let Step::Serve(serving @ Serving { refresh: false, .. }) =
            policy.next_step(&view.entry, self.now())
        else {
            return None;
        };
        let reply = self.entries.stored_reply(view, serving);
        self.copies.deliver(flight, mark, &reply, view.trust().filter(|_| policy.local));
        Some(reply)
    }

    async fn serve_spread_copy(&self, flight: &Flight) -> bool {
        let mark = flight.waiters.mark(self.now());
        spread::applies(&self.settings, flight) && {
            let serve = |view: &View| self.serve_if_fresh(flight, mark, view);
            Box::pin(spread::read(&self.settings, &self.entries, &flight.key, serve))
                .await
                .is_some()
        }
    }

    pub fn set_values<'a>(&'a self, key: &'a EntryKey) -> SetValues<'a> {
        SetValues { settings: &self.settings, entries: &self.entries, key }
    }

    pub(super) fn lifecycle(&self) -> Lifecycle<'_> {
        Lifecycle {
            settings: &self.settings,
            entries: &self.entries,
            copies: &self.copies,
            loads: &self.loads,
        }
    }

    pub(super) fn fallback(&self) -> Fallback<'_> {
        Fallback { settings: &self.settings, entries: &self.entries, copies: &self.copies }
    }

    pub(super) fn now(&self) -> Time {
        self.settings.shared.clock.now()
    }
}
