//! The callers who wait for one key, and the marks that say which of them may have an answer.

use tokio::sync::{Notify, oneshot};

use crate::clock::Time;
use crate::sync::{Mutex, MutexGuard};

/// A moment, taken just before a command is sent or a load begins.
///
/// What that command or load gives is certainly right for the callers who arrived before the
/// mark. A later caller may have seen an invalidation return that the result doesn't reflect.
#[derive(Clone, Copy)]
pub(super) struct Mark {
    pub time: Time,
    arrivals: u64,
    changes: u64,
    wakes: u64,
}

impl Mark {
    pub fn is_after(self, arrival: Arrival) -> bool {
        arrival.number < self.arrivals
    }

    /// This mark, as if it had been taken before any caller arrived.
    pub fn before_anyone(self) -> Self {
        Self { arrivals: 0, ..self }
    }

    /// Whether the key may have changed between `earlier` and this mark.
    pub fn has_changed_since(self, earlier: Self) -> bool {
        self.changes != earlier.changes
    }
}

/// When a caller came. Numbers give an order where times would tie.
#[derive(Clone, Copy)]
pub(super) struct Arrival {
    pub number: u64,
    pub time: Time,
}

/// `Q` is what a caller asks for, and `R` its reply.
pub(super) struct Waiter<Q, R> {
    pub request: Q,
    pub arrival: Arrival,
    reply: oneshot::Sender<R>,
}

impl<Q, R> Waiter<Q, R> {
    pub fn answer(self, reply: R) {
        let _ = self.reply.send(reply);
    }

    pub fn has_left(&self) -> bool {
        self.reply.is_closed()
    }
}

pub(super) struct Waiters<Q, R> {
    state: Mutex<State<Q, R>>,
    woken: Notify,
}

struct State<Q, R> {
    /// In the order that they arrived, which isn't that of their joining.
    waiters: Vec<Waiter<Q, R>>,
    arrivals: u64,
    /// How often the key may have changed.
    changes: u64,
    /// How often there was reason to read the store again.
    wakes: u64,
    /// Whether some future is working to answer the waiters.
    is_driven: bool,
}

impl<Q, R> Default for Waiters<Q, R> {
    fn default() -> Self {
        let state =
            State { waiters: Vec::new(), arrivals: 0, changes: 0, wakes: 0, is_driven: false };
        Self { state: Mutex::new(state), woken: Notify::new() }
    }
}

impl<Q, R> Waiters<Q, R> {
    pub fn arrive(&self, time: Time) -> Arrival {
        let mut state = self.state.lock();
        state.arrivals += 1;
        Arrival { number: state.arrivals - 1, time }
    }

    pub fn mark(&self, time: Time) -> Mark {
        let State { arrivals, changes, wakes, .. } = *self.state.lock();
        Mark { time, arrivals, changes, wakes }
    }

    /// Gives where the reply will come, and whether the caller must start driving.
    pub fn join(&self, request: Q, arrival: Arrival) -> (oneshot::Receiver<R>, bool) {
        let (reply, receiver) = oneshot::channel();
        let State { waiters, is_driven, .. } = &mut *self.state.lock();
        if waiters.len() == waiters.capacity() {
            // A slow load may outlast any number of impatient callers.
            waiters.retain(|waiter| !waiter.has_left());
            waiters.reserve_exact(waiters.len().max(1));
        }
        let index = waiters.partition_point(|other| other.arrival.number < arrival.number);
        waiters.insert(index, Waiter { request, arrival, reply });
        (receiver, !std::mem::replace(is_driven, true))
    }

    /// Gives false, and the next caller to join must start driving, if nobody is waiting.
    pub fn keep_driving(&self) -> bool {
        let mut state = self.state.lock();
        state.is_driven = !state.waiters.is_empty();
        state.is_driven
    }

    /// The driver has died. The waiters find that out from their channels.
    pub fn abandon(&self) {
        let mut state = self.state.lock();
        state.is_driven = false;
        let _waiters = std::mem::take(&mut state.waiters);
        drop(state);
    }

    pub fn note_change(&self) {
        let mut state = self.state.lock();
        state.changes += 1;
        self.wake_with(state);
    }

    pub fn wake(&self) {
        self.wake_with(self.state.lock());
    }

    fn wake_with(&self, mut state: MutexGuard<'_, State<Q, R>>) {
        state.wakes += 1;
        drop(state);
        self.woken.notify_one();
    }

    /// For the driver alone.
    pub async fn woken_since(&self, mark: Mark) {
        while self.state.lock().wakes == mark.wakes {
            self.woken.notified().await;
        }
    }

    pub fn forget_those_who_left(&self) {
        drop(self.take(Waiter::has_left));
    }

    pub fn with<T>(&self, look: impl FnOnce(&mut Vec<Waiter<Q, R>>) -> T) -> T {
        look(&mut self.state.lock().waiters)
    }

    pub fn take(&self, whom: impl Fn(&Waiter<Q, R>) -> bool) -> Vec<Waiter<Q, R>> {
        self.with(|waiters| take_where(waiters, whom))
    }

    /// Takes the waiters who arrived before `mark`. If the key hasn't changed since then, it also
    /// takes the later ones that `may_share` names, and runs `keep` before any change is noted.
    pub fn take_to_serve<T>(
        &self,
        mark: Mark,
        may_share: impl Fn(&Waiter<Q, R>) -> bool,
        keep: impl FnOnce() -> T,
    ) -> (Vec<Waiter<Q, R>>, Option<T>) {
        let mut state = self.state.lock();
        let is_unchanged = state.changes == mark.changes;
        let whom = |it: &Waiter<Q, R>| mark.is_after(it.arrival) || is_unchanged && may_share(it);
        (take_where(&mut state.waiters, whom), is_unchanged.then(keep))
    }
}

fn take_where<T>(all: &mut Vec<T>, whom: impl Fn(&T) -> bool) -> Vec<T> {
    match all.iter().all(&whom) {
        true => std::mem::take(all),
        false => all.extract_if(.., |it| whom(it)).collect(),
    }
}
