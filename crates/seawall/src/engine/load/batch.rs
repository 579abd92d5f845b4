//! Gathers concurrent misses of different keys into one call to the origin.

use std::future::poll_fn;
use std::pin::pin;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use futures_util::future::BoxFuture;
use parking_lot::Mutex;
use tokio::sync::{Notify, oneshot};
use tokio::time::{Instant, timeout_at};
use tracing::Instrument;

use super::{Errand, Fetched, Loaded, Running};
use crate::engine::Engine;
use crate::origin::{Pass, Permit, Priority};
use crate::{BoxError, Error};

const GATHER: Duration = Duration::from_millis(2);
/// How long misses go on gathering while earlier batches run.
const GATHER_WHILE_BUSY: Duration = Duration::from_millis(20);
/// A batch of this many, with half of the reads under way, goes even while others run.
const PLENTY: usize = 64;
const MOST_GATHERED: usize = 100_000;

/// Gives one result for each key, in their order.
pub(crate) type BatchLoader<K> =
    Box<dyn Fn(Vec<K>) -> BoxFuture<'static, Result<Vec<Fetched>, BoxError>> + Send + Sync>;

pub(crate) struct Batcher<K> {
    load: BatchLoader<K>,
    max_batch: usize,
    state: Mutex<State<K>>,
    /// There is no need to gather more, or a batch has ended.
    changed: Notify,
}

struct State<K> {
    gathered: Vec<Member<K>>,
    collecting: bool,
    running: usize,
    /// How many keys were wanted when the last batch ended, and when that was. Callers who
    /// miss once tend to come straight back, so the next batch waits a moment for as many.
    crowd: Option<(usize, Instant)>,
}

struct Member<K> {
    key: K,
    errand: Errand,
    deadline: Instant,
    reply: oneshot::Sender<Loaded>,
}

fn refuse<K>(members: impl IntoIterator<Item = Member<K>>, error: &Error) {
    members.into_iter().for_each(|member| drop(member.reply.send(Err(error.clone()))));
}

impl<K: Clone + Send + 'static> Batcher<K> {
    pub fn new(load: BatchLoader<K>, max_batch: usize) -> Self {
        let state = State { gathered: Vec::new(), collecting: false, running: 0, crowd: None };
        Self { load, max_batch, state: Mutex::new(state), changed: Notify::new() }
    }

    pub async fn load(self: Arc<Self>, key: K, errand: Errand) -> Loaded {
        let (reply, loaded) = oneshot::channel();
        {
            let mut state = self.state.lock();
            if state.gathered.len() >= MOST_GATHERED {
                return Err(Error::Overloaded);
            }
            let backlog = state.gathered.len() / self.max_batch;
            errand.engine.origin.admits(errand.priority, errand.patience, backlog)?;
            if !std::mem::replace(&mut state.collecting, true) {
                tokio::spawn(self.clone().collect(errand.engine.clone()).in_current_span());
            }
            let (now, engine) = (Instant::now(), errand.engine.clone());
            state.gathered.push(Member { key, deadline: now + errand.patience, errand, reply });
            if self.gather_until(&state, &engine, now).is_none() {
                self.changed.notify_one();
            }
        }
        loaded.await.unwrap_or(Err(Error::ShuttingDown))
    }

    async fn collect(self: Arc<Self>, engine: Arc<Engine>) {
        while self.is_collecting() {
            self.gather(&engine).await;
            let (priority, deadline) = self.demand();
            let turn = engine.origin.enter(priority, deadline - Instant::now()).await;
            let (mut state, now) = (self.state.lock(), Instant::now());
            let turn = match turn {
                Ok(turn) => turn,
                Err(error) => {
                    let shed = |member: &mut Member<K>| member.errand.priority >= priority;
                    refuse(state.gathered.extract_if(.., shed), &error);
                    continue;
                }
            };
            // Gathering alone mustn't shed a load, however short its caller's wait.
            let late = |member: &mut Member<K>| member.deadline + 2 * GATHER_WHILE_BUSY < now;
            refuse(state.gathered.extract_if(.., late), &Error::Overloaded);
            state.gathered.sort_by_key(|member| member.errand.priority);
            let size = state.gathered.len().min(self.max_batch);
            if size > 0 {
                let batch = state.gathered.drain(..size).collect();
                self.start(&mut state, &engine, vec![batch], Some(turn));
            }
        }
    }

    fn is_collecting(&self) -> bool {
        let mut state = self.state.lock();
        state.collecting = !state.gathered.is_empty();
        state.collecting
    }

    fn demand(&self) -> (Priority, Instant) {
        let state = self.state.lock();
        let demands = state.gathered.iter().map(|member| (member.errand.priority, member.deadline));
        demands.reduce(|a, b| (a.0.min(b.0), a.1.max(b.1))).expect("only this task takes members")
    }

    async fn gather(&self, engine: &Engine) {
        let began = Instant::now();
        loop {
            let Some(until) = self.gather_until(&self.state.lock(), engine, began) else { return };
            if Instant::now() >= until || timeout_at(until, self.changed.notified()).await.is_err()
            {
                return;
            }
        }
    }

    /// Gives `None` if there is nothing to gain by waiting for more keys.
    fn gather_until(&self, state: &State<K>, engine: &Engine, began: Instant) -> Option<Instant> {
        let (gathered, reading) = (state.gathered.len(), engine.notes.reading.load(Relaxed));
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

    fn start(
        self: &Arc<Self>,
        state: &mut State<K>,
        engine: &Arc<Engine>,
        batches: Vec<Vec<Member<K>>>,
        first_turn: Option<(Permit, Pass)>,
    ) {
        state.running += 1;
        tokio::spawn(self.clone().run(engine.clone(), batches, first_turn).in_current_span());
    }

    /// A batch that fails is split in halves, until the keys at fault stand alone.
    /// They go one at a time, to spare an origin that may be failing.
    async fn run(
        self: Arc<Self>,
        engine: Arc<Engine>,
        mut batches: Vec<Vec<Member<K>>>,
        mut first_turn: Option<(Permit, Pass)>,
    ) {
        let size: usize = batches.iter().map(Vec::len).sum();
        while let Some(mut batch) = batches.pop() {
            let turn = match first_turn.take() {
                Some(turn) => Ok(turn),
                None => engine.origin.enter(Priority::Nested, engine.policy.timeout).await,
            };
            let running = match turn {
                Ok(turn) => Running::on(turn),
                Err(error) => {
                    refuse(batch, &error);
                    continue;
                }
            };
            let marks: Vec<_> =
                batch.iter().map(|member| member.errand.begin(&running.0)).collect();
            let keys = batch.iter().map(|member| member.key.clone()).collect();
            let only_key = (batch.len() == 1).then(|| batch[0].errand.flight.hash);
            let loader = Arc::downgrade(&running.0);
            let mut call = pin!(engine.call(running, only_key, || (self.load)(keys)));
            let call = poll_fn(|context| {
                let polled = call.as_mut().poll(context);
                // The key that it waits for may be in a later half, so those go on without it.
                if !batches.is_empty() && loader.upgrade().is_some_and(|it| it.is_waiting()) {
                    self.start(&mut self.state.lock(), &engine, std::mem::take(&mut batches), None);
                }
                polled
            });
            match call.await {
                Ok(results) => {
                    for (member, loaded) in batch.into_iter().zip(results.into_iter().zip(marks)) {
                        let _ = member.reply.send(Ok(loaded));
                    }
                }
                Err(failed) if failed.may_be_one_key && batch.len() > 1 => {
                    let half = batch.split_off(batch.len() / 2);
                    batches.extend([half, batch]);
                }
                Err(failed) => refuse(batch, &failed.error),
            }
        }
        let mut state = self.state.lock();
        state.running -= 1;
        state.crowd = Some((size + state.gathered.len(), Instant::now()));
        self.changed.notify_one();
    }
}
