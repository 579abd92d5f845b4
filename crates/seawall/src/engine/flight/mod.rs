//! The callers in this process who are waiting for one key, and which answers each may have.

mod all;
mod caller;

use std::ops::Deref;
use std::sync::{Arc, OnceLock, Weak};

use tokio::sync::{Notify, oneshot};

pub(crate) use self::all::Flights;
pub use self::caller::Source;
pub(super) use self::caller::Waiter;
pub(crate) use self::caller::{Job, Served, Subject};
use super::application::{Fill, LeaseToken};
use super::fallback::LastResort;
use super::load::{Errand, Loading, Running};
use crate::Error;
use crate::clock::Time;
use crate::local::LocalCopy;
use crate::origin::Priority;
use crate::store::StoreError;
use crate::sync::{Mutex, MutexGuard};

/// A moment in a flight, taken just before a command is sent or a load begins.
///
/// What that command or load gives is certainly right for the callers who arrived before the
/// mark. It is right for later ones only as far as a local copy of it would be.
#[derive(Clone, Copy)]
pub(crate) struct Mark {
    pub time: Time,
    tickets: u64,
    disturbances: u64,
    wakes: u64,
}

impl Mark {
    pub(super) fn follows(self, ticket: u64) -> bool {
        ticket < self.tickets
    }

    pub(super) fn is_disturbed_since(self, earlier: Self) -> bool {
        self.disturbances != earlier.disturbances
    }

    /// This mark, but disturbed by anything since `earlier`.
    pub(super) fn watched_since(self, earlier: Self) -> Self {
        Self { disturbances: earlier.disturbances, ..self }
    }
}

pub(crate) struct Flight {
    subject: Subject,
    state: Mutex<State>,
    woken: Notify,
    overtime: OnceLock<Box<Overtime>>,
}

/// What only the callers whose wait has run out need.
#[derive(Default)]
struct Overtime {
    held_up: Notify,
    last_resort: LastResort,
}

#[derive(Default)]
struct State {
    /// In the order of their tickets, which isn't that of their joining.
    waiters: Vec<Waiter>,
    tickets: u64,
    /// How often the key may have changed.
    disturbances: u64,
    /// How often there was reason to look at the store again.
    wakes: u64,
    /// Callers who have boarded, and aren't waiting yet.
    seated: usize,
    reading: bool,
    /// Whether the flight's task is waiting out a lease.
    waiting: bool,
    /// Loads that run beside the flight's task: refreshes, and those of applications.
    beside: usize,
    fills: Vec<(LeaseToken, oneshot::Sender<Fill>)>,
    /// The loader that the waiters are waiting for.
    loader: Weak<Running>,
}

impl State {
    fn awaits_a_load(&self) -> bool {
        self.waiting || self.loader.strong_count() > 0
    }

    fn forget_the_departed(&mut self) {
        self.waiters.retain(|waiter| !waiter.has_left());
    }
}

impl Deref for Flight {
    type Target = Subject;

    fn deref(&self) -> &Subject {
        &self.subject
    }
}

impl Flight {
    pub(super) fn mark(&self, time: Time) -> Mark {
        let State { tickets, disturbances, wakes, .. } = *self.state.lock();
        Mark { time, tickets, disturbances, wakes }
    }

    /// Gives whether the flight has no task, and the caller must start one.
    pub(super) fn join(&self, waiter: Waiter) -> bool {
        let mut state = self.state.lock();
        let (is_idle, peeks) = (!std::mem::replace(&mut state.reading, true), waiter.peeks());
        if state.waiters.len() == state.waiters.capacity() {
            // A slow load may outlast any number of impatient callers.
            state.forget_the_departed();
            let room = state.waiters.len();
            state.waiters.reserve_exact(room.max(1));
        }
        let place = state.waiters.partition_point(|other| other.ticket < waiter.ticket);
        state.waiters.insert(place, waiter);
        // One who only peeks mustn't be kept waiting for another's lease.
        if peeks && !is_idle {
            self.wake(state);
        }
        is_idle
    }

    fn wake(&self, mut state: MutexGuard<'_, State>) {
        state.wakes += 1;
        drop(state);
        self.woken.notify_one();
    }

    pub(super) async fn woken_since(&self, mark: Mark) {
        while self.state.lock().wakes == mark.wakes {
            self.woken.notified().await;
        }
    }

    /// Answers those whom `served` is right for. If the key is undisturbed since `mark`,
    /// `keep` gets the copy, before any later disturbance is counted. Gives whether it was.
    pub(super) fn serve<Displaced>(
        &self,
        mark: Mark,
        served: &Served,
        copy: Option<LocalCopy>,
        keep: impl FnOnce(LocalCopy) -> Displaced,
    ) -> bool {
        let mut state = self.state.lock();
        let undisturbed = state.disturbances == mark.disturbances;
        let copy = copy.filter(|_| undisturbed);
        let may_have = |waiter: &Waiter| {
            waiter.is_before(mark)
                || copy.as_ref().is_some_and(|copy| copy.holds_at(waiter.arrived))
        };
        let answered = take_where(&mut state.waiters, may_have);
        // Users' values may be slow to free, so that comes last, outside the lock.
        let _displaced = copy.map(keep);
        drop(state);
        answered.into_iter().for_each(|waiter| waiter.answer(Ok(served.share())));
        undisturbed
    }

    pub(super) fn fail(&self, error: &Error, whom: impl Fn(&Waiter) -> bool) {
        let failed = take_where(&mut self.state.lock().waiters, whom);
        failed.into_iter().for_each(|waiter| waiter.answer(Err(error.clone())));
    }

    /// A warm-up gains nothing from a value that isn't stored.
    pub(super) fn fail_warm_ups(&self, cause: &StoreError) {
        self.fail(&cause.clone().into(), |waiter| waiter.priority == Priority::Background);
    }

    /// The most urgent priority and the latest deadline of those who could load.
    pub(super) fn demand(&self) -> Option<(Priority, Time)> {
        let state = self.state.lock();
        let loaders = state.waiters.iter().filter(|waiter| waiter.can_load());
        loaders.map(|w| (w.priority, w.deadline)).reduce(|a, b| (a.0.min(b.0), a.1.max(b.1)))
    }

    /// Whether the next job would take the lease while an earlier caller may be yet to join.
    pub(super) fn would_lend_out_of_turn(&self) -> bool {
        let state = self.state.lock();
        let leases_later = |next: &Waiter| matches!(next.job, Some(Job::Lease)) && next.ticket > 0;
        state.seated > 0 && state.waiters.iter().find(|it| it.can_load()).is_some_and(leases_later)
    }

    /// The first loader; its caller waits on. A caller who wants the lease is taken whole.
    pub(super) fn next_job(&self) -> Option<Next> {
        let waiters = &mut self.state.lock().waiters;
        let index = waiters.iter().position(Waiter::can_load)?;
        Some(match waiters[index].job.take() {
            Some(Job::Load(job)) => Next::Load(job),
            _ => Next::Lend(waiters.remove(index)),
        })
    }

    /// Takes out a caller from before `mark` whose job can refresh the key, unless one is at it.
    pub(super) fn volunteer(&self, mark: Mark) -> Option<Waiter> {
        let mut state = self.state.lock();
        let able = |waiter: &Waiter| waiter.is_before(mark) && waiter.can_load();
        let index = state.waiters.iter().position(able).filter(|_| state.beside == 0)?;
        Some(state.waiters.remove(index))
    }

    pub(super) fn forget_the_departed(&self) {
        self.state.lock().forget_the_departed();
    }

    pub(super) fn is_loading_beside(&self) -> bool {
        self.state.lock().beside > 0
    }

    pub(super) fn set_waiting(&self, waiting: bool) {
        self.state.lock().waiting = waiting;
        self.tell_if_held_up();
    }

    /// Waits until the callers are held up by a load, rather than by the store.
    pub(super) async fn held_up_by_a_load(&self) {
        let held_up = self.overtime.get_or_init(Box::default).held_up.notified();
        if !self.state.lock().awaits_a_load() {
            held_up.await;
        }
    }

    fn tell_if_held_up(&self) {
        if let Some(overtime) = self.overtime.get()
            && self.state.lock().awaits_a_load()
        {
            overtime.held_up.notify_waiters();
        }
    }

    pub(super) fn last_resort(&self) -> &LastResort {
        &self.overtime.get_or_init(Box::default).last_resort
    }

    pub(super) fn has_caller_before(&self, mark: Mark) -> bool {
        let is_caller =
            |waiter: &&Waiter| waiter.can_load() && waiter.priority != Priority::Background;
        self.state.lock().waiters.iter().filter(is_caller).any(|waiter| waiter.is_before(mark))
    }

    pub(super) fn expect_fill(&self, token: LeaseToken, fill: oneshot::Sender<Fill>) {
        let fills = &mut self.state.lock().fills;
        fills.retain(|(_, fill)| !fill.is_closed());
        fills.push((token, fill));
    }

    pub(super) fn take_fill(&self, token: LeaseToken) -> Option<oneshot::Sender<Fill>> {
        let fills = &mut self.state.lock().fills;
        Some(fills.swap_remove(fills.iter().position(|(held, _)| *held == token)?).1)
    }

    pub(super) fn set_loader(&self, running: &Arc<Running>) {
        self.state.lock().loader = Arc::downgrade(running);
        self.tell_if_held_up();
    }

    pub(super) fn loader(&self) -> Option<Arc<Running>> {
        self.state.lock().loader.upgrade()
    }
}

pub(super) enum Next {
    Load(Box<dyn FnOnce(Errand) -> Loading + Send>),
    Lend(Waiter),
}

fn take_where(waiters: &mut Vec<Waiter>, whom: impl Fn(&Waiter) -> bool) -> Vec<Waiter> {
    if waiters.iter().all(&whom) {
        std::mem::take(waiters)
    } else {
        waiters.extract_if(.., |waiter| whom(waiter)).collect()
    }
}
