//! The callers in this process who are waiting for one key, and which answers each may have.

use std::ops::Deref;
use std::sync::{Arc, Weak};

use hashbrown::HashTable;
use parking_lot::{Mutex, MutexGuard};
use tokio::sync::{Notify, oneshot};

use super::application::{Fill, Lease, LeaseToken};
use super::load::{Errand, Loading, Running};
use crate::Error;
use crate::clock::Time;
use crate::entry::Label;
use crate::local::{LocalCopy, Value};
use crate::origin::Priority;
use crate::tags::Tag;

const SHARDS: usize = 64;

/// Where a read's answer came from.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Source {
    /// This process's local tier.
    Local,
    /// The store, perhaps after another process's load.
    Store,
    /// A load in this process.
    Origin,
    /// The filter, which knows that the key doesn't exist.
    Filter,
    /// The cache's default, for want of any other answer.
    Default,
}

/// One key of one cache.
pub(crate) struct Subject {
    pub cache: u64,
    pub hash: u64,
    /// Its name in the store.
    pub key: String,
    /// The first stands for `clear`.
    pub tags: Vec<Arc<Tag>>,
    pub label: Label,
    /// The filter lacks the key, and it is being read to check that.
    pub probe: bool,
}

/// What a caller brings, should the key need loading.
pub(crate) enum Job {
    Load(Box<dyn FnOnce(Errand) -> Loading + Send>),
    /// The caller loads for itself, if it is given the lease.
    Lease,
    /// Nothing: the caller wants only what is cached.
    Peek,
}

pub(crate) struct Served {
    pub value: Option<Value>,
    pub source: Source,
    pub stale: bool,
    /// When the entry next needs a look.
    pub until: Time,
    pub lease: Option<Lease>,
}

impl Served {
    pub(super) fn new(value: Option<Value>, source: Source, stale: bool, until: Time) -> Self {
        Self { value, source, stale, until, lease: None }
    }

    pub(super) fn share(&self) -> Self {
        Self::new(self.value.clone(), self.source, self.stale, self.until)
    }
}

type Reply = Result<Served, Error>;

pub(super) struct Waiter {
    /// `None` once it is under way.
    pub job: Option<Job>,
    pub priority: Priority,
    pub deadline: Time,
    arrived: Time,
    ticket: u64,
    reply: oneshot::Sender<Reply>,
}

impl Waiter {
    pub fn new(
        job: Job,
        priority: Priority,
        ticket: u64,
        arrived: Time,
        deadline: Time,
    ) -> (Self, oneshot::Receiver<Reply>) {
        let (reply, answer) = oneshot::channel();
        (Self { job: Some(job), priority, deadline, arrived, ticket, reply }, answer)
    }

    pub fn answer(self, reply: Reply) {
        let _ = self.reply.send(reply);
    }

    pub fn peeks(&self) -> bool {
        matches!(self.job, Some(Job::Peek))
    }

    fn can_load(&self) -> bool {
        matches!(self.job, Some(Job::Load(_) | Job::Lease))
    }

    pub fn is_before(&self, mark: Mark) -> bool {
        self.ticket < mark.tickets
    }
}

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
    /// This mark, but disturbed by anything since `earlier`.
    pub(super) fn watched_since(self, earlier: Self) -> Self {
        Self { disturbances: earlier.disturbances, ..self }
    }
}

pub(crate) struct Flight {
    subject: Subject,
    state: Mutex<State>,
    woken: Notify,
}

#[derive(Default)]
struct State {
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
        state.waiters.push(waiter);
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
    pub(super) fn serve(
        &self,
        mark: Mark,
        served: &Served,
        copy: Option<LocalCopy>,
        keep: impl FnOnce(LocalCopy),
    ) -> bool {
        let mut state = self.state.lock();
        let undisturbed = state.disturbances == mark.disturbances;
        let copy = copy.filter(|_| undisturbed);
        let may_have = |waiter: &Waiter| {
            waiter.is_before(mark)
                || copy.as_ref().is_some_and(|copy| copy.holds_at(waiter.arrived))
        };
        let answered = take_where(&mut state.waiters, may_have);
        copy.map(keep);
        drop(state);
        answered.into_iter().for_each(|waiter| waiter.answer(Ok(served.share())));
        undisturbed
    }

    pub(super) fn fail(&self, error: &Error, whom: impl Fn(&Waiter) -> bool) {
        let failed = take_where(&mut self.state.lock().waiters, whom);
        failed.into_iter().for_each(|waiter| waiter.answer(Err(error.clone())));
    }

    /// The most urgent priority and the latest deadline of those who could load.
    pub(super) fn demand(&self) -> Option<(Priority, Time)> {
        let state = self.state.lock();
        let loaders = state.waiters.iter().filter(|waiter| waiter.can_load());
        loaders.map(|w| (w.priority, w.deadline)).reduce(|a, b| (a.0.min(b.0), a.1.max(b.1)))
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
        self.state.lock().waiters.retain(|waiter| !waiter.reply.is_closed());
    }

    pub(super) fn is_loading_beside(&self) -> bool {
        self.state.lock().beside > 0
    }

    pub(super) fn set_waiting(&self, waiting: bool) {
        self.state.lock().waiting = waiting;
    }

    /// Whether the callers are held up by a load, rather than by the store.
    pub(super) fn awaits_a_load(&self) -> bool {
        let state = self.state.lock();
        state.waiting || state.loader.strong_count() > 0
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

/// This process's flights, by their key's hash. A shard is locked before its flights are.
pub(crate) struct Flights([Mutex<HashTable<Arc<Flight>>>; SHARDS]);

impl Default for Flights {
    fn default() -> Self {
        Self(std::array::from_fn(|_| Mutex::default()))
    }
}

impl Flights {
    fn shard(&self, hash: u64) -> MutexGuard<'_, HashTable<Arc<Flight>>> {
        // The table itself uses the lowest and the highest bits.
        self.0[(hash >> 40) as usize % SHARDS].lock()
    }

    pub(super) fn find(&self, subject: &Subject) -> Option<Arc<Flight>> {
        self.shard(subject.hash).find(subject.hash, |flight| is_for(flight, subject)).cloned()
    }

    /// Gives the key's flight, and the caller's number in it. The flight stays listed, and so
    /// hears of changes, until the caller [`vacate`](Self::vacate)s its seat.
    pub(super) fn board(&self, subject: Subject) -> (Arc<Flight>, u64) {
        let mut shard = self.shard(subject.hash);
        let entry = shard.entry(subject.hash, |f| is_for(f, &subject), |flight| flight.hash);
        let new = || Arc::new(Flight { subject, state: Mutex::default(), woken: Notify::new() });
        let flight = entry.or_insert_with(new).get().clone();
        let mut state = flight.state.lock();
        let ticket = state.tickets;
        (state.tickets, state.seated) = (ticket + 1, state.seated + 1);
        drop(state);
        (flight, ticket)
    }

    pub(super) fn vacate(&self, flight: &Flight) {
        self.update(flight, |state| state.seated -= 1);
    }

    /// Gives true, and the flight has no task any more, if nobody is waiting.
    pub(super) fn land(&self, flight: &Flight) -> bool {
        self.update(flight, |state| {
            state.reading = !state.waiters.is_empty();
            !state.reading
        })
    }

    /// The flight's task has died. Its waiters find that out from their channels.
    pub(super) fn crash(&self, flight: &Flight) {
        drop(self.update(flight, |state| {
            state.reading = false;
            std::mem::take(&mut state.waiters)
        }));
    }

    /// Called by the flight's task, so the flight is listed, and stays so until the load ends.
    pub(super) fn begin_beside(&self, flight: &Flight) {
        flight.state.lock().beside += 1;
    }

    pub(super) fn end_beside(&self, flight: &Flight) {
        self.update(flight, |state| state.beside -= 1);
        flight.wake(flight.state.lock());
    }

    fn update<R>(&self, flight: &Flight, change: impl FnOnce(&mut State) -> R) -> R {
        let mut shard = self.shard(flight.hash);
        let mut state = flight.state.lock();
        let result = change(&mut state);
        if !state.reading
            && state.beside + state.seated == 0
            && let Ok(listed) = shard.find_entry(flight.hash, |f| std::ptr::eq(&**f, flight))
        {
            listed.remove();
        }
        result
    }

    pub fn disturb(&self, hash: u64) {
        for flight in self.shard(hash).iter_hash(hash).filter(|flight| flight.hash == hash) {
            let mut state = flight.state.lock();
            state.disturbances += 1;
            flight.wake(state);
        }
    }

    pub fn wake_all(&self) {
        let mut all = Vec::new();
        self.0.iter().for_each(|shard| all.extend(shard.lock().iter().cloned()));
        // In an order that doesn't depend on the hash's seed, so that a simulation replays.
        all.sort_unstable_by(|a, b| a.key.cmp(&b.key));
        all.iter().for_each(|flight| flight.wake(flight.state.lock()));
    }
}

fn is_for(flight: &Flight, subject: &Subject) -> bool {
    flight.cache == subject.cache && flight.key == subject.key
}
