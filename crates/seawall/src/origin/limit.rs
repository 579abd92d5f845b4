//! The cap on concurrent calls, with a queue that turns away what it can't serve in time.

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use tokio::sync::oneshot;
use tokio::time::{Instant, timeout};

const LONGEST_QUEUE: usize = 20_000;

/// Earlier goes first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Priority {
    /// Work that a running load is waiting for.
    Nested,
    Caller,
    /// Refreshes, warm-up and scans.
    Background,
}

pub(crate) struct Limit {
    pub cap: usize,
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    running: usize,
    queues: [VecDeque<Queued>; 3],
    /// A moving average of how long a call takes.
    latency: Duration,
}

struct Queued {
    turn: oneshot::Sender<Permit>,
    deadline: Instant,
}

/// One of the cap's places.
pub(crate) struct Permit(Option<Arc<Limit>>);

impl State {
    fn ahead_of(&self, priority: Priority) -> usize {
        self.queues[..=priority as usize].iter().map(VecDeque::len).sum()
    }

    /// Whether a call behind `ahead` others should be done within `patience`, with some to spare.
    fn in_time(&self, cap: usize, priority: Priority, ahead: usize, patience: Duration) -> bool {
        // Nobody waits for background work to end, only for it to begin.
        let own = if priority == Priority::Background { 0.0 } else { 1.0 };
        let rounds = (ahead + 1) as f64 / cap as f64 + own;
        priority == Priority::Nested
            || ahead < LONGEST_QUEUE && self.latency.mul_f64(rounds) <= patience.mul_f64(0.9)
    }

    fn admits(&self, cap: usize, priority: Priority, patience: Duration, backlog: usize) -> bool {
        self.running + backlog < cap
            || self.in_time(cap, priority, self.ahead_of(priority) + backlog, patience)
    }

    /// Calls that were admitted before the origin slowed down are told now, not at their deadline.
    fn shed_the_hopeless(&mut self, cap: usize, now: Instant) {
        let callers = Priority::Caller;
        while let Some(last) = self.queues[callers as usize].back()
            && !self.in_time(
                cap,
                callers,
                self.ahead_of(callers) - 1,
                (last.deadline - now) * 10 / 9,
            )
        {
            self.queues[callers as usize].pop_back();
        }
    }
}

impl Limit {
    pub fn new(cap: usize) -> Self {
        Self { cap, state: Mutex::default() }
    }

    /// The calls running, and those queued.
    pub fn usage(&self) -> (usize, usize) {
        let state = self.state.lock();
        (state.running, state.ahead_of(Priority::Background))
    }

    pub fn admits(&self, priority: Priority, patience: Duration, backlog: usize) -> bool {
        self.state.lock().admits(self.cap, priority, patience, backlog)
    }

    pub fn observe(&self, took: Duration) {
        let mut state = self.state.lock();
        state.latency = if state.latency.is_zero() { took } else { (state.latency * 7 + took) / 8 };
    }

    /// Gives `None` if the call is shed.
    pub async fn enter(self: &Arc<Self>, priority: Priority, patience: Duration) -> Option<Permit> {
        let turn = {
            let mut state = self.state.lock();
            if state.running < self.cap {
                state.running += 1;
                return Some(Permit(Some(self.clone())));
            }
            let queue = &mut state.queues[priority as usize];
            while queue.front().is_some_and(|queued| queued.turn.is_closed()) {
                queue.pop_front();
            }
            if !state.admits(self.cap, priority, patience, 0) {
                return None;
            }
            let (turn, receiver) = oneshot::channel();
            let deadline = Instant::now() + patience;
            state.queues[priority as usize].push_back(Queued { turn, deadline });
            receiver
        };
        timeout(patience, turn).await.ok()?.ok()
    }

    /// Takes a place at once, even past the cap. The next call to end makes up for it.
    pub fn seize(self: &Arc<Self>) -> Permit {
        self.state.lock().running += 1;
        Permit(Some(self.clone()))
    }
}

impl Drop for Permit {
    fn drop(&mut self) {
        let Some(limit) = self.0.take() else { return };
        loop {
            let mut state = limit.state.lock();
            let over_cap = state.running > limit.cap;
            let next = state.queues.iter_mut().filter(|_| !over_cap).find_map(VecDeque::pop_front);
            let Some(next) = next else {
                state.running -= 1;
                return;
            };
            state.shed_the_hopeless(limit.cap, Instant::now());
            drop(state);
            match next.turn.send(Permit(Some(limit.clone()))) {
                Ok(()) => return,
                Err(mut unwanted) => unwanted.0 = None,
            }
        }
    }
}

impl Permit {
    pub fn limit(&self) -> Arc<Limit> {
        self.0.clone().expect("only a permit that nobody took is empty")
    }
}
