//! One process's places at an origin, and the loads that wait for them. Nothing here does I/O.
//!
//! Each cache has a lane of its own, so that one which is slow neither takes every place nor has
//! the others' loads shed.

use std::collections::VecDeque;
use std::time::Duration;

use tokio::time::Instant;

use crate::Error;

const LONGEST_QUEUE: usize = 20_000;
/// A cache is slow if its loads take this long, or none of them has ended for this long.
const SLOW: Duration = Duration::from_millis(500);
/// A cache that has loaded within this long may well want a place again at any moment.
const ACTIVE: Duration = Duration::from_secs(10);
/// With fewer places than this, one is kept free only for a cache that is active.
const ENOUGH_TO_SPARE: usize = 8;

/// Earlier goes first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Priority {
    /// Work that a running load is waiting for.
    Nested,
    Caller,
    /// Refreshes, warm-up and scans.
    Background,
}

/// A number of places, and how many of them are for slow caches.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub(super) struct Places {
    pub all: usize,
    pub slow: usize,
}

impl Places {
    /// Slow caches leave a quarter of `all` to the others.
    pub fn of(all: usize) -> Self {
        Self { all, slow: (all - (all / 4).max(1)).max(1) }
    }
}

/// `W` is how a waiting load is told of its place.
pub(super) struct Queue<W> {
    /// `max_concurrency`.
    pub cap: usize,
    /// What the fleet's budget lets this process use now, and until when.
    pub allowed: Places,
    pub allowed_until: Option<Instant>,
    /// The places that this process can expect to get, for its estimates.
    pub expected: usize,
    pub running: usize,
    pub queued: usize,
    lanes: Vec<Option<LaneState<W>>>,
    /// Whether the lanes are of more than one cache. With one, there is nobody to leave places to.
    pub is_shared: bool,
    arrivals: u64,
    /// The two lanes that asked for a place last, and when.
    latest: [Option<(usize, Instant)>; 2],
}

struct LaneState<W> {
    cache: u32,
    running: usize,
    queues: [VecDeque<Queued<W>>; 3],
    /// A moving average of how long a call takes.
    latency: Duration,
    /// When a load last ended, or began with none running.
    progressed: Instant,
    /// Whether the fleet says that its cache's loads hang.
    is_hung: bool,
}

struct Queued<W> {
    waiter: W,
    arrival: u64,
    deadline: Instant,
}

impl<W> LaneState<W> {
    fn ahead_of(&self, priority: Priority) -> usize {
        self.queues[..=priority as usize].iter().map(VecDeque::len).sum()
    }

    fn queued(&self) -> usize {
        self.ahead_of(Priority::Background)
    }

    fn is_slow(&self, now: Instant) -> bool {
        self.is_hung || self.is_slow_here(now)
    }

    fn is_slow_here(&self, now: Instant) -> bool {
        // With nothing running it may begin one load, or it could never show that it has recovered.
        self.running > 0 && (self.latency >= SLOW || now - self.progressed >= SLOW)
    }
}

impl<W> Queue<W> {
    pub fn new(cap: usize) -> Self {
        let (allowed_until, running, queued, lanes, is_shared, arrivals, latest) =
            Default::default();
        let (allowed, expected) = (Places::of(cap), cap);
        Self {
            cap,
            allowed,
            allowed_until,
            expected,
            running,
            queued,
            lanes,
            is_shared,
            arrivals,
            latest,
        }
    }

    pub fn open_lane(&mut self, cache: u32, now: Instant) -> usize {
        let (running, queues, latency) = Default::default();
        let lane =
            Some(LaneState { cache, running, queues, latency, progressed: now, is_hung: false });
        let index = self.lanes.iter().position(Option::is_none).unwrap_or(self.lanes.len());
        self.lanes.resize_with(self.lanes.len().max(index + 1), || None);
        self.lanes[index] = lane;
        self.note_caches();
        index
    }

    pub fn close_lane(&mut self, lane: usize) {
        self.queued -= self.lane(lane).queued();
        self.lanes[lane] = None;
        self.note_caches();
    }

    fn note_caches(&mut self) {
        let mut caches = self.lanes.iter().flatten().map(|lane| lane.cache);
        self.is_shared = caches.next().is_some_and(|first| caches.any(|other| other != first));
    }

    fn lane(&self, lane: usize) -> &LaneState<W> {
        self.lanes[lane].as_ref().expect("a lane is open while it is in use")
    }

    fn lane_mut(&mut self, lane: usize) -> &mut LaneState<W> {
        self.lanes[lane].as_mut().expect("a lane is open while it is in use")
    }

    fn slow_lanes(&self, now: Instant) -> impl Iterator<Item = &LaneState<W>> {
        self.lanes.iter().flatten().filter(move |lane| self.is_shared && lane.is_slow(now))
    }

    /// Of the caches that this process has found slow, the one with the most places.
    pub fn slowest_cache(&self, now: Instant) -> Option<u32> {
        let slow = self.slow_lanes(now).filter(|lane| lane.is_slow_here(now));
        slow.max_by_key(|lane| lane.running).map(|lane| lane.cache)
    }

    pub fn note_hung(&mut self, caches: &[u32]) {
        for lane in self.lanes.iter_mut().flatten() {
            lane.is_hung = caches.contains(&lane.cache);
        }
    }

    pub fn in_use(&self, now: Instant) -> Places {
        Places { all: self.running, slow: self.slow_lanes(now).map(|lane| lane.running).sum() }
    }

    /// The places that this process could use now.
    pub fn demand(&self, now: Instant) -> Places {
        let (slow_running, slow_queued) = self
            .slow_lanes(now)
            .fold((0, 0), |sum, lane| (sum.0 + lane.running, sum.1 + lane.queued()));
        let slow = (slow_running + slow_queued).min(Places::of(self.cap).slow);
        // While a cache hangs, no slow load will be let in, so a place would be held in vain.
        let next = usize::from(!self.lanes.iter().flatten().any(|lane| lane.is_hung));
        let could_start = slow.min(self.allowed.slow + next).saturating_sub(slow_running);
        Places { all: (self.running + self.queued - slow_queued + could_start).min(self.cap), slow }
    }

    /// Each lane that has loads waiting, with its cache.
    pub fn waiting_lanes(&self) -> impl Iterator<Item = (usize, u32)> {
        let lanes =
            self.lanes.iter().enumerate().take(if self.queued > 0 { usize::MAX } else { 0 });
        lanes.filter_map(|(index, lane)| {
            lane.as_ref().filter(|it| it.queued() > 0).map(|it| (index, it.cache))
        })
    }

    /// Whether a load of this lane may begin now.
    pub fn has_room(&self, index: usize, now: Instant) -> bool {
        if self.running >= self.allowed.all || self.allowed_until.is_some_and(|until| now >= until)
        {
            return false;
        }
        let lane = self.lane(index);
        if !self.is_shared {
            return true;
        }
        // A cache isn't known to be slow at first, so it never takes the very last places.
        let is_other_active =
            self.latest.iter().flatten().any(|&(it, at)| it != index && now - at < ACTIVE);
        let can_spare_one = is_other_active || self.cap >= ENOUGH_TO_SPARE;
        let spare = (self.cap / 16).max(can_spare_one.into()).min(self.cap - 1);
        lane.running < self.cap - spare
            && (!lane.is_slow(now) || self.in_use(now).slow < self.allowed.slow)
    }

    /// Notes that the lane wants a place, and gives whether no load is ahead of it.
    pub fn note_request(&mut self, index: usize, priority: Priority, now: Instant) -> bool {
        if self.latest[0].is_some_and(|(last, _)| last != index) {
            self.latest[1] = self.latest[0];
        }
        self.latest[0] = Some((index, now));
        self.lane(index).ahead_of(priority) == 0
    }

    pub fn begin(&mut self, lane: usize, now: Instant) {
        self.running += 1;
        let lane = self.lane_mut(lane);
        lane.progressed = if lane.running == 0 { now } else { lane.progressed };
        lane.running += 1;
    }

    pub fn end(&mut self, lane: usize) {
        self.running -= 1;
        self.lane_mut(lane).running -= 1;
    }

    pub fn note_latency(&mut self, lane: usize, took: Duration, now: Instant) {
        let lane = self.lane_mut(lane);
        lane.latency = if lane.latency.is_zero() { took } else { (lane.latency * 7 + took) / 8 };
        lane.progressed = now;
    }

    /// Whether a load should be done within `patience`, behind `backlog` more that haven't queued yet.
    pub fn is_in_time(
        &self,
        lane: usize,
        priority: Priority,
        patience: Duration,
        backlog: usize,
    ) -> bool {
        let ahead = self.lane(lane).ahead_of(priority) + backlog;
        // A place that is free, or that the fleet will soon give, is always worth using.
        self.running + ahead < self.expected
            && self.lane(lane).running + ahead < Places::of(self.expected).slow
            || self.could_finish(lane, priority, ahead, patience.mul_f64(0.9))
    }

    fn could_finish(
        &self,
        lane: usize,
        priority: Priority,
        ahead: usize,
        within: Duration,
    ) -> bool {
        let lane = self.lane(lane);
        let places =
            lane.running.max(self.expected.saturating_sub(self.running - lane.running)).max(1);
        // Nobody waits for background work to end, only for it to begin.
        let own = if priority == Priority::Background { 0.0 } else { 1.0 };
        let rounds = (ahead + 1) as f64 / places as f64 + own;
        priority == Priority::Nested
            || ahead < LONGEST_QUEUE && lane.latency.mul_f64(rounds) <= within
    }

    pub fn push(&mut self, lane: usize, priority: Priority, waiter: W, deadline: Instant) {
        (self.arrivals, self.queued) = (self.arrivals + 1, self.queued + 1);
        let queued = Queued { waiter, arrival: self.arrivals, deadline };
        self.lane_mut(lane).queues[priority as usize].push_back(queued);
    }

    /// Forgets the loads at the front of the lane that have stopped waiting.
    pub fn forget(&mut self, lane: usize, has_left: impl Fn(&W) -> bool) {
        let before = self.lane(lane).queued();
        for queue in &mut self.lane_mut(lane).queues {
            while queue.front().is_some_and(|queued| has_left(&queued.waiter)) {
                queue.pop_front();
            }
        }
        self.queued -= before - self.lane(lane).queued();
    }

    pub fn take_all(&mut self, lane: usize) -> Vec<W> {
        self.queued -= self.lane(lane).queued();
        self.lane_mut(lane)
            .queues
            .iter_mut()
            .flat_map(|queue| queue.drain(..))
            .map(|it| it.waiter)
            .collect()
    }

    /// Gives a place to the next load among `lanes`: the most urgent, and of those, one from the
    /// lane that has the fewest places. Loads that can no longer finish in time go to `shed`.
    pub fn next(
        &mut self,
        lanes: &[usize],
        now: Instant,
        mut shed: impl FnMut(W, Error),
    ) -> Option<(usize, W)> {
        let first = |&index: &usize| {
            let lane = self.lane(index);
            let (priority, queue) =
                lane.queues.iter().enumerate().find(|(_, it)| !it.is_empty())?;
            self.has_room(index, now).then(|| (priority, lane.running, queue[0].arrival, index))
        };
        let (priority, .., index) = lanes.iter().filter_map(first).min()?;
        let next = self.lane_mut(index).queues[priority].pop_front()?;
        self.queued -= 1;
        self.begin(index, now);
        // Callers who were admitted before the origin slowed down are told now, not at their deadline.
        let callers = Priority::Caller;
        while let Some(last) = self.lane(index).queues[callers as usize].back()
            && !self.could_finish(
                index,
                callers,
                self.lane(index).ahead_of(callers) - 1,
                last.deadline - now,
            )
            && self.running >= self.expected.min(self.allowed.slow)
        {
            let last = self.lane_mut(index).queues[callers as usize].pop_back()?;
            self.queued -= 1;
            shed(last.waiter, Error::Overloaded);
        }
        Some((index, next.waiter))
    }
}
