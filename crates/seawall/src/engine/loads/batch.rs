//! Gathers concurrent misses of different keys into one call to the origin.
//!
//! A batch forms in two steps, because no load takes its lease before it has a place:
//!
//! 1. Keys gather, and the batch gets one place. All its keys hear of that at once.
//! 2. They take their leases, in the same round trip. Those that get one hand in their key.

use std::any::Any;
use std::future::poll_fn;
use std::pin::pin;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::time::Duration;

use futures_util::future::BoxFuture;
use parking_lot::Mutex;
use tokio::sync::{Notify, mpsc, oneshot};
use tokio::time::{Instant, timeout_at};
use tracing::Instrument;

use super::call::{add_dependencies, call};
use crate::engine::active_load::ActiveLoad;
use crate::engine::flight::Handle;
use crate::engine::lease::Loaded;
use crate::engine::settings::Settings;
use crate::error::Culprit;
use crate::origin::{Place, Priority};
use crate::{BoxError, Error};

const GATHER: Duration = Duration::from_millis(2);
/// How long misses go on gathering while earlier batches run.
const GATHER_WHILE_BUSY: Duration = Duration::from_millis(20);
/// A batch of this many, with half of the reads under way, goes even while others run.
const PLENTY: usize = 64;
const MOST_GATHERED: usize = 100_000;
/// How long a batch waits for a key whose lease is slow to come. That key then goes in a later call.
const WAIT_FOR_LEASES: Duration = Duration::from_millis(100);

/// Takes typed keys, and gives one result for each, in their order.
pub(crate) type BatchLoader = Box<
    dyn Fn(Vec<&(dyn Any + Send)>) -> BoxFuture<'static, Result<Vec<Loaded>, BoxError>>
        + Send
        + Sync,
>;

/// A key's right to be in a batch that has its place.
pub(super) type Seat = mpsc::UnboundedSender<Member>;

pub(in crate::engine) struct Member {
    pub key: Box<dyn Any + Send>,
    pub flight: Handle,
    pub reply: oneshot::Sender<Result<Loaded, Error>>,
}

pub(super) struct Batcher {
    settings: Arc<Settings>,
    loader: BatchLoader,
    max_batch: usize,
    /// Reads under way, any of which may soon need a load.
    pub reading: AtomicUsize,
    state: Mutex<State>,
    /// There is no need to gather more, or a batch has ended.
    changed: Notify,
}

#[derive(Default)]
struct State {
    gathered: Vec<Gathered>,
    is_collecting: bool,
    running: usize,
    /// How many keys were wanted when the last batch ended, and when that was. Callers who
    /// miss once tend to come straight back, so the next batch waits a moment for as many.
    crowd: Option<(usize, Instant)>,
}

struct Gathered {
    priority: Priority,
    deadline: Instant,
    seat: oneshot::Sender<Result<Seat, Error>>,
}

impl Batcher {
    pub fn new(settings: Arc<Settings>, loader: BatchLoader, max_batch: usize) -> Self {
        let (reading, state, changed) = Default::default();
        Self { settings, loader, max_batch, reading, state, changed }
    }

    pub fn join(
        self: &Arc<Self>,
        priority: Priority,
        patience: Duration,
    ) -> Result<oneshot::Receiver<Result<Seat, Error>>, Error> {
        let (mut state, now, (seat, seated)) =
            (self.state.lock(), Instant::now(), oneshot::channel());
        if state.gathered.len() >= MOST_GATHERED {
            return Err(Error::Overloaded);
        }
        self.settings.lane.admits(priority, patience, state.gathered.len() / self.max_batch)?;
        state.gathered.push(Gathered { priority, deadline: now + patience, seat });
        if self.gather_until(&state, now).is_none() {
            self.changed.notify_one();
        }
        if !std::mem::replace(&mut state.is_collecting, true) {
            drop(state);
            // If the task is dropped with its runtime, the next key starts another.
            let batcher =
                scopeguard::guard(self.clone(), |batcher| *batcher.state.lock() = State::default());
            let collect = async move {
                batcher.collect().await;
                scopeguard::ScopeGuard::into_inner(batcher);
            };
            tokio::spawn(collect.in_current_span());
        }
        Ok(seated)
    }

    async fn collect(self: &Arc<Self>) {
        while self.keep_collecting() {
            self.gather().await;
            let (priority, deadline) = self.demand();
            let place = self.settings.lane.enter(priority, deadline - Instant::now()).await;
            let mut state = self.state.lock();
            state.gathered.retain(|key| !key.seat.is_closed());
            let place = match place {
                Ok(place) => place,
                Err(error) => {
                    let shed = state.gathered.extract_if(.., |key| key.priority >= priority);
                    shed.for_each(|key| drop(key.seat.send(Err(error.clone()))));
                    continue;
                }
            };
            state.gathered.sort_by_key(|key| key.priority);
            let (size, (seat, members)) =
                (state.gathered.len().min(self.max_batch), mpsc::unbounded_channel());
            state.gathered.drain(..size).for_each(|key| drop(key.seat.send(Ok(seat.clone()))));
            state.running += 1;
            drop(state);
            let batcher = scopeguard::guard(self.clone(), move |batcher| batcher.end_batch(size));
            tokio::spawn(async move { batcher.run(members, size, place).await }.in_current_span());
        }
    }

    fn keep_collecting(&self) -> bool {
        let mut state = self.state.lock();
        state.is_collecting = !state.gathered.is_empty();
        state.is_collecting
    }

    /// The most urgent priority, and the latest deadline.
    fn demand(&self) -> (Priority, Instant) {
        let state = self.state.lock();
        let demands = state.gathered.iter().map(|key| (key.priority, key.deadline));
        demands.reduce(|a, b| (a.0.min(b.0), a.1.max(b.1))).expect("only this task takes keys out")
    }

    async fn gather(&self) {
        let began = Instant::now();
        loop {
            let Some(until) = self.gather_until(&self.state.lock(), began) else { return };
            if Instant::now() >= until || timeout_at(until, self.changed.notified()).await.is_err()
            {
                return;
            }
        }
    }

    /// Gives `None` if there is nothing to gain by waiting for more keys.
    fn gather_until(&self, state: &State, began: Instant) -> Option<Instant> {
        let (gathered, reading) = (state.gathered.len(), self.reading.load(Relaxed));
        let crowd = state.crowd.filter(|&(_, left)| began < left + GATHER_WHILE_BUSY);
        let all_here = reading <= gathered && gathered >= crowd.map_or(1, |(size, _)| size);
        if gathered >= self.max_batch || gathered >= PLENTY.max(reading / 2) {
            None
        } else if state.running > 0 {
            Some(began + GATHER_WHILE_BUSY)
        } else if all_here && (gathered == 1 || crowd.is_some_and(|(size, _)| size > 1)) {
            None
        } else {
            Some(crowd.map_or(began, |(_, left)| left.max(began)) + GATHER)
        }
    }

    fn end_batch(&self, size: usize) {
        let mut state = self.state.lock();
        state.running = state.running.saturating_sub(1);
        state.crowd = Some((size + state.gathered.len(), Instant::now()));
        self.changed.notify_one();
    }

    async fn run(
        self: &Arc<Self>,
        mut members: mpsc::UnboundedReceiver<Member>,
        size: usize,
        place: Place,
    ) {
        let mut place = Some(place);
        while let Some(first) = members.recv().await {
            let (mut batch, deadline) = (vec![first], Instant::now() + WAIT_FOR_LEASES);
            while let Ok(1..) = timeout_at(deadline, members.recv_many(&mut batch, size)).await {}
            let calls = self.clone().call_and_split(vec![batch], place.take());
            match members.is_closed() {
                true => calls.await,
                // The keys that are still to come may be what this call is waiting for.
                false => drop(tokio::spawn(calls.in_current_span())),
            }
        }
    }

    /// A batch that fails is split in halves, until the keys at fault stand alone.
    /// They go one at a time, to spare an origin that may be failing.
    fn call_and_split(
        self: Arc<Self>,
        mut batches: Vec<Vec<Member>>,
        mut place: Option<Place>,
    ) -> BoxFuture<'static, ()> {
        let Settings { lane, policy, .. } = &*self.settings;
        let (lane, patience) = (lane.clone(), policy.timeout);
        Box::pin(async move {
            while let Some(mut batch) = batches.pop() {
                let place = match place.take() {
                    Some(place) => Ok(place),
                    None => lane.enter(Priority::Nested, patience).await,
                };
                let result = match place
                    .and_then(|place| ActiveLoad::begin(place, self.settings.shared.id))
                {
                    Ok(load) => self.call(&load, &mut batch, &mut batches).await,
                    Err(error) => Err(error),
                };
                match result {
                    Ok(all) => batch
                        .into_iter()
                        .zip(all)
                        .for_each(|(it, loaded)| drop(it.reply.send(Ok(loaded)))),
                    Err(error)
                        if batch.len() > 1
                            && matches!(error.culprit(), None | Some(Culprit::Key)) =>
                    {
                        let half = batch.split_off(batch.len() / 2);
                        batches.extend([half, batch]);
                    }
                    Err(error) => {
                        batch.into_iter().for_each(|it| drop(it.reply.send(Err(error.clone()))))
                    }
                }
            }
        })
    }

    async fn call(
        self: &Arc<Self>,
        load: &Arc<ActiveLoad>,
        batch: &mut [Member],
        later_halves: &mut Vec<Vec<Member>>,
    ) -> Result<Vec<Loaded>, Error> {
        batch.iter().for_each(|member| member.flight.set_load(load));
        let flights = Vec::from_iter(batch.iter().map(|member| member.flight.clone()));
        let only_key = (flights.len() == 1).then(|| &flights[0].key);
        let loader = move || (self.loader)(batch.iter_mut().map(|member| &*member.key).collect());
        let mut calling = pin!(call(&self.settings, load, only_key, loader));
        let mut all = poll_fn(|context| {
            let polled = calling.as_mut().poll(context);
            // The key that it waits for may be in a later half, so those go on without it.
            if polled.is_pending() && !later_halves.is_empty() && load.is_waiting() {
                let rest = self.clone().call_and_split(std::mem::take(later_halves), None);
                tokio::spawn(rest.in_current_span());
            }
            polled
        })
        .await?;
        for (loaded, flight) in all.iter_mut().zip(&flights) {
            add_dependencies(&self.settings, load, &flight.key, loaded);
        }
        Ok(all)
    }
}
