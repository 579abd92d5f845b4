//! A load's way to its origin: it waits for a place, and passes the breaker.

use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Arc, OnceLock, Weak};
use std::time::Duration;

use parking_lot::{Mutex, MutexGuard};
use tokio::sync::{Notify, Semaphore, SemaphorePermit, oneshot};
use tokio::task::JoinSet;
use tokio::time::{Instant, timeout};

use super::OriginStats;
use super::health::{Admission, Health, Verdict};
use super::queue::{Priority, Queue};
use crate::Error;
use crate::alerts::Event;

/// However short its caller's wait, a load has this long to gather a batch, or to get a place
/// from the fleet.
pub(crate) const LEAST_PATIENCE: Duration = Duration::from_millis(100);

/// What all the caches of one origin share in this process.
pub(super) struct Gate {
    pub name: Arc<str>,
    pub state: Mutex<State>,
    /// The fleet's budget may need another look.
    pub changed: Arc<Notify>,
    /// The task that holds places in that budget, if there is a fleet.
    pub claimant: OnceLock<JoinSet<()>>,
    scans: Semaphore,
}

/// The lane is weak, since a lane's end takes the gate's lock.
type Waiting = (oneshot::Sender<Result<Place, Error>>, Weak<LaneHandle>);

pub(super) struct State {
    pub queue: Queue<Waiting>,
    pub health: Health,
    /// The most loads that were running or waiting at once, since the budget last looked.
    pub peak: usize,
    /// Other processes are waiting, so the budget wants to hear of a place that falls idle.
    pub is_contended: bool,
    /// Most of the fleet's places were held, when the budget last looked.
    pub is_crowded: bool,
}

impl Gate {
    pub fn new(name: Arc<str>, cap: usize, health: Health) -> Self {
        let state = State {
            queue: Queue::new(cap),
            health,
            peak: 0,
            is_contended: false,
            is_crowded: false,
        };
        let (changed, claimant) = Default::default();
        Self { name, state: Mutex::new(state), changed, claimant, scans: Semaphore::new(1) }
    }

    /// Gives the free places to the loads that wait, and refuses those that the breaker does.
    pub fn dispatch(&self, mut state: MutexGuard<'_, State>) {
        let mut replies = Vec::new();
        if state.queue.queued > 0 {
            let (State { queue, health, .. }, now) = (&mut *state, Instant::now());
            let mut lanes = Vec::new();
            for (lane, cache) in Vec::from_iter(queue.waiting_lanes()) {
                match health.admission(cache, now) {
                    Admission::Go | Admission::Probe => lanes.push(lane),
                    Admission::AskFleet => self.changed.notify_one(),
                    Admission::Refuse => {
                        replies.extend(
                            queue
                                .take_all(lane)
                                .into_iter()
                                .map(|it| (it.0, Err(Error::BreakerOpen))),
                        );
                    }
                }
                queue.forget(lane, |(sender, _)| sender.is_closed());
            }
            while let Some((index, (sender, lane))) =
                queue.next(&lanes, now, |it, error| replies.push((it.0, Err(error))))
            {
                match lane.upgrade() {
                    Some(lane) => replies.push((sender, Ok(Place(Lane(lane))))),
                    None => queue.end(index),
                }
                queue.forget(index, |(sender, _)| sender.is_closed());
            }
        }
        let is_idle = state.queue.running < state.queue.allowed.all;
        if state.is_contended && (is_idle || state.queue.queued > 0) {
            self.changed.notify_one();
        }
        // A place that nobody takes is dropped, and that needs the lock.
        drop(state);
        replies.into_iter().for_each(|(sender, reply)| drop(sender.send(reply)));
    }

    pub fn stats(&self) -> OriginStats {
        let State { queue, health, is_crowded, .. } = &*self.state.lock();
        let (running, queued, places) = (queue.running, queue.queued, queue.allowed.all);
        OriginStats {
            running,
            queued,
            places,
            crowded: *is_crowded,
            breaker_open: health.is_open(),
        }
    }

    /// An event, if the breaker has opened or closed.
    pub fn breaker_event(&self, health: &mut Health) -> Option<Event> {
        let (is_open, origin) = (health.take_change()?, self.name.to_string());
        Some(if is_open {
            Event::BreakerOpened { origin }
        } else {
            Event::BreakerClosed { origin }
        })
    }
}

/// One cache's way to its origin.
#[derive(Clone)]
pub(crate) struct Lane(Arc<LaneHandle>);

pub(super) struct LaneHandle {
    gate: Arc<Gate>,
    index: usize,
    /// A hash of the cache's name, which is the same in every process, and never 0.
    cache: u32,
}

impl Drop for LaneHandle {
    fn drop(&mut self) {
        self.gate.state.lock().queue.close_lane(self.index);
    }
}

/// The answer to a request for a place.
pub(crate) enum Entering {
    Now(Place),
    Later(oneshot::Receiver<Result<Place, Error>>, Lane),
    Never(Error),
}

impl Entering {
    pub async fn place(self) -> Result<Place, Error> {
        match self {
            Self::Now(place) => Ok(place),
            Self::Later(place, _lane) => place.await.unwrap_or(Err(Error::Overloaded)),
            Self::Never(error) => Err(error),
        }
    }
}

impl Lane {
    pub(super) fn open(gate: &Arc<Gate>, cache: u32) -> Self {
        let index = gate.state.lock().queue.open_lane(cache, Instant::now());
        Self(Arc::new(LaneHandle { gate: gate.clone(), index, cache }))
    }

    fn state(&self) -> MutexGuard<'_, State> {
        self.0.gate.state.lock()
    }

    pub fn origin_stats(&self) -> OriginStats {
        self.0.gate.stats()
    }

    pub fn max_concurrency(&self) -> usize {
        self.state().queue.cap
    }

    /// Whether any load is waiting for a place: in this process, or in another.
    pub fn has_queue(&self) -> bool {
        let state = self.state();
        state.queue.queued > 0 || state.is_contended
    }

    /// Whether a load stands a chance, behind `backlog` more that haven't queued yet.
    pub fn admits(
        &self,
        priority: Priority,
        patience: Duration,
        backlog: usize,
    ) -> Result<(), Error> {
        let (State { queue, health, .. }, now) = (&*self.state(), Instant::now());
        if health.admission(self.0.cache, now) == Admission::Refuse {
            return Err(Error::BreakerOpen);
        }
        let has_room = backlog == 0 && queue.has_room(self.0.index, now);
        let is_in_time = has_room || queue.is_in_time(self.0.index, priority, patience, backlog);
        is_in_time.then_some(()).ok_or(Error::Overloaded)
    }

    /// Asks for a place. A load that wouldn't finish within `patience` is refused at once.
    pub fn request(&self, priority: Priority, patience: Duration) -> Entering {
        let (LaneHandle { gate, index, cache }, now) = (&*self.0, Instant::now());
        let State { queue, health, peak, .. } = &mut *self.state();
        let admission = health.admission(*cache, now);
        queue.forget(*index, |(sender, _)| sender.is_closed());
        let is_first = queue.note_request(*index, priority, now);
        let entering = match admission {
            Admission::Refuse => Entering::Never(Error::BreakerOpen),
            Admission::Go | Admission::Probe if is_first && queue.has_room(*index, now) => {
                queue.begin(*index, now);
                Entering::Now(Place(self.clone()))
            }
            _ if !queue.is_in_time(*index, priority, patience, 0) => {
                Entering::Never(Error::Overloaded)
            }
            _ => {
                let (sender, place) = oneshot::channel();
                queue.push(*index, priority, (sender, Arc::downgrade(&self.0)), now + patience);
                gate.changed.notify_one();
                Entering::Later(place, self.clone())
            }
        };
        *peak = (queue.running + queue.queued).max(*peak);
        entering
    }

    /// Waits for a place, for at most `patience`.
    pub async fn enter(&self, priority: Priority, patience: Duration) -> Result<Place, Error> {
        match self.request(priority, patience) {
            Entering::Now(place) => Ok(place),
            later => timeout(patience.max(LEAST_PATIENCE), later.place())
                .await
                .unwrap_or(Err(Error::Overloaded)),
        }
    }

    /// Takes a place at once, even past the cap. The next call to end makes up for it.
    pub fn seize(&self) -> Place {
        self.state().queue.begin(self.0.index, Instant::now());
        self.0.gate.changed.notify_one();
        Place(self.clone())
    }

    /// The breaker's leave to make one call.
    pub fn pass(&self) -> Result<Pass, Error> {
        let (health, cache, now) = (&mut self.state().health, self.0.cache, Instant::now());
        let probe = match health.admission(cache, now) {
            Admission::Go => None,
            Admission::Probe => Some(health.begin_probe(cache, now)),
            Admission::AskFleet if !health.is_open() => None,
            Admission::AskFleet | Admission::Refuse => return Err(Error::BreakerOpen),
        };
        Ok(Pass { lane: self.clone(), probe, is_reported: AtomicBool::new(false) })
    }

    /// Notes how a call went that another process let through.
    pub fn report(&self, verdict: Verdict) -> Option<Event> {
        let (gate, health) = (&self.0.gate, &mut self.state().health);
        health.note(self.0.cache, None, verdict, Instant::now());
        gate.changed.notify_one();
        gate.breaker_event(health)
    }

    /// The name of the origin, and a number that tells it from others of that name.
    pub fn origin(&self) -> (Arc<str>, usize) {
        (self.0.gate.name.clone(), Arc::as_ptr(&self.0.gate).addr())
    }

    /// Leave to scan for a filter, unless the origin is failing. A scan keeps its place for long,
    /// so only one runs at a time.
    pub fn turn_to_scan(&self) -> Option<SemaphorePermit<'_>> {
        let is_refused =
            self.state().health.admission(self.0.cache, Instant::now()) == Admission::Refuse;
        self.0.gate.scans.try_acquire().ok().filter(|_| !is_refused)
    }
}

/// One of the origin's places, which is given back when this is dropped.
pub(crate) struct Place(Lane);

impl Place {
    pub fn lane(&self) -> &Lane {
        &self.0
    }
}

impl Drop for Place {
    fn drop(&mut self) {
        let mut state = self.0.state();
        state.queue.end(self.0.0.index);
        self.0.0.gate.dispatch(state);
    }
}

/// Leave to make one call.
pub(crate) struct Pass {
    lane: Lane,
    /// Its number, if it is a probe.
    probe: Option<u32>,
    is_reported: AtomicBool,
}

impl Pass {
    /// Notes how the call went, unless that is known. Gives an event if that moved the breaker.
    pub fn report(&self, verdict: Verdict, took: Duration) -> Option<Event> {
        let (LaneHandle { gate, index, cache }, now) = (&*self.lane.0, Instant::now());
        if self.is_reported.swap(true, Relaxed) {
            return None;
        }
        let State { queue, health, .. } = &mut *gate.state.lock();
        queue.note_latency(*index, took, now);
        health.note(*cache, self.probe, verdict, now);
        if self.probe.is_some() || !health.news.failures.is_empty() {
            gate.changed.notify_one();
        }
        gate.breaker_event(health)
    }
}

impl Drop for Pass {
    /// A probe that was given up hands its turn on.
    fn drop(&mut self) {
        if self.probe.is_some() && !*self.is_reported.get_mut() {
            self.lane.state().health.note(
                self.lane.0.cache,
                self.probe,
                Verdict::Blameless,
                Instant::now(),
            );
        }
    }
}
