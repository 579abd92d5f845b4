//! Gathers concurrent misses of different keys into one call to the origin.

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
const MOST_GATHERED: usize = 100_000;

/// Gives one result for each key, in their order.
pub(crate) type BatchLoader<K> =
    Box<dyn Fn(Vec<K>) -> BoxFuture<'static, Result<Vec<Fetched>, BoxError>> + Send + Sync>;

pub(crate) struct Batcher<K> {
    load: BatchLoader<K>,
    max_batch: usize,
    state: Mutex<State<K>>,
    /// A batch is full, or one has ended.
    changed: Notify,
}

struct State<K> {
    gathered: Vec<Member<K>>,
    collecting: bool,
    running: usize,
    /// Until then, the last batch suggests that a miss won't stay alone.
    crowded_until: Option<Instant>,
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
        let state =
            State { gathered: Vec::new(), collecting: false, running: 0, crowded_until: None };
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
            let deadline = Instant::now() + errand.patience;
            state.gathered.push(Member { key, errand, deadline, reply });
            if state.gathered.len() == self.max_batch {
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
                state.running += 1;
                state.crowded_until = (size > 1).then(|| now + GATHER_WHILE_BUSY);
                tokio::spawn(self.clone().run(engine.clone(), batch, turn).in_current_span());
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
            let until = {
                let state = self.state.lock();
                let others = engine.notes.reading.load(Relaxed) > state.gathered.len()
                    || state.gathered.len() > 1
                    || state.crowded_until.is_some_and(|until| began < until);
                match state.running {
                    _ if state.gathered.len() >= self.max_batch => return,
                    0 if others => began + GATHER,
                    0 => return,
                    _ => began + GATHER_WHILE_BUSY,
                }
            };
            if Instant::now() >= until || timeout_at(until, self.changed.notified()).await.is_err()
            {
                return;
            }
        }
    }

    /// A batch that fails is split in halves, until the keys at fault stand alone.
    async fn run(
        self: Arc<Self>,
        engine: Arc<Engine>,
        batch: Vec<Member<K>>,
        turn: (Permit, Pass),
    ) {
        let (mut batches, mut first_turn) = (vec![batch], Some(turn));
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
            match engine.call(running, only_key, || (self.load)(keys)).await {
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
        self.state.lock().running -= 1;
        self.changed.notify_one();
    }
}
