//! Gathers one connection's concurrent calls into batches, and gives each batch its deadline.
//!
//! A task owns the socket, so a caller that leaves can't strand a reply on it.

use std::collections::VecDeque;
use std::time::Duration;

use futures_util::StreamExt;
use futures_util::future::BoxFuture;
use futures_util::stream::FuturesOrdered;
use tokio::sync::{mpsc, oneshot};
use tokio::task::AbortHandle;
use tokio::time::{MissedTickBehavior, interval};

use super::wakes::absorb_own_wakes;
use super::{Address, Meter};
use crate::store::link::Pushes;
use crate::store::{CALL_TIMEOUT, StoreError, travel_time};

/// Batches on the wire at once. A call goes at once if there is room, and is gathered if not.
const WINDOW: usize = 4;
const MAX_BATCH_LEN: usize = 512;
/// A read doesn't say how large its reply will be, so batches start short and earn their length.
const FIRST_BATCH_LEN: usize = 4;
const BATCH_BYTES: usize = 1 << 20;

/// Waiting is counted in ticks, so time in which this process couldn't run isn't the node's fault.
const TICK: Duration = Duration::from_millis(25);
/// Nor is the time that large values take to travel. A batch may save up this much of it,
/// for the node to digest them in.
const MOST_PATIENCE: Duration = Duration::from_secs(2);
/// What a batch still gets after it has waited behind a large one.
const LEAST_TURN: Duration = Duration::from_millis(100);

/// A protocol whose replies come in the order of its requests.
pub trait Wire: Send + 'static {
    type Request: Send;
    type Reply: Send;

    /// Roughly the bytes that `request` sends.
    fn size(request: &Self::Request) -> usize;

    /// Sends `requests` and gives a reply to each. An error ends the connection.
    fn exchange(
        &mut self,
        requests: Vec<Self::Request>,
    ) -> BoxFuture<'static, Result<Vec<Self::Reply>, StoreError>>;

    /// Does the work that goes on between exchanges, and ends when the connection does.
    fn driver(&mut self) -> BoxFuture<'static, StoreError>;
}

type Queued<W> = (<W as Wire>::Request, oneshot::Sender<<W as Wire>::Reply>);

pub struct Pipeline<W: Wire> {
    queue: mpsc::UnboundedSender<Queued<W>>,
    pushes: Pushes,
    task: AbortHandle,
}

impl<W: Wire> Pipeline<W> {
    /// Runs `wire` until it fails or the session ends. `meter` is its socket's.
    pub fn start(wire: W, meter: Meter, address: Address, pushes: Pushes) -> Self {
        let (queue, waiting) = mpsc::unbounded_channel();
        let batcher = Batcher { wire, waiting, sent: VecDeque::new(), batch_len: FIRST_BATCH_LEN };
        let task = tokio::spawn(absorb_own_wakes(batcher.run(meter, address, pushes.clone())));
        Self { queue, pushes, task: task.abort_handle() }
    }

    pub async fn call(&self, request: W::Request) -> Result<W::Reply, StoreError> {
        let (caller, reply) = oneshot::channel();
        let _ = self.queue.send((request, caller));
        reply.await.map_err(|_| self.pushes.cause())
    }
}

impl<W: Wire> Drop for Pipeline<W> {
    fn drop(&mut self) {
        self.task.abort();
    }
}

struct Batcher<W: Wire> {
    wire: W,
    waiting: mpsc::UnboundedReceiver<Queued<W>>,
    /// Oldest first.
    sent: VecDeque<Batch<W>>,
    batch_len: usize,
}

struct Batch<W: Wire> {
    callers: Vec<oneshot::Sender<W::Reply>>,
    patience: Duration,
}

impl<W: Wire> Batcher<W> {
    /// Ends the session before it drops any caller, so that each can learn the cause.
    async fn run(mut self, meter: Meter, address: Address, pushes: Pushes) {
        let mut driver = self.wire.driver();
        let mut exchanges = FuturesOrdered::new();
        let mut ticks = interval(TICK);
        ticks.set_missed_tick_behavior(MissedTickBehavior::Delay);
        let (mut bytes_at_tick, mut bytes_at_reply) = (0, 0);
        let mut ended = std::pin::pin!(pushes.ended());
        loop {
            tokio::select! {
                biased;
                () = &mut ended => return,
                cause = &mut driver => return pushes.closed(cause),
                Some(replies) = exchanges.next() => match replies {
                    Ok(replies) => self.deliver(replies, meter.since(&mut bytes_at_reply)),
                    Err(cause) => return pushes.closed(cause),
                },
                Some(first) = self.waiting.recv(), if self.sent.len() < WINDOW => {
                    exchanges.extend(self.gather(first).map(|batch| self.wire.exchange(batch)));
                }
                _ = ticks.tick(), if !self.sent.is_empty() => {
                    if self.is_overdue(meter.since(&mut bytes_at_tick)) {
                        let cause = format_args!("no answer within {CALL_TIMEOUT:?}");
                        return pushes.silent(address.unreachable(cause));
                    }
                }
            }
        }
    }

    /// Takes what is waiting, less the calls that were cancelled.
    fn gather(&mut self, first: Queued<W>) -> Option<Vec<W::Request>> {
        let capacity = self.batch_len.min(1 + self.waiting.len());
        let (mut requests, mut callers) =
            (Vec::with_capacity(capacity), Vec::with_capacity(capacity));
        let mut bytes = 0;
        let rest = std::iter::from_fn(|| self.waiting.try_recv().ok());
        for (request, caller) in [first].into_iter().chain(rest).filter(|it| !it.1.is_closed()) {
            bytes += W::size(&request);
            requests.push(request);
            callers.push(caller);
            if requests.len() == self.batch_len || bytes >= BATCH_BYTES {
                break;
            }
        }
        if requests.is_empty() {
            return None;
        }
        self.sent.push_back(Batch { callers, patience: CALL_TIMEOUT });
        Some(requests)
    }

    fn deliver(&mut self, replies: Vec<W::Reply>, bytes: usize) {
        let Batch { callers, .. } = self.sent.pop_front().expect("each exchange has its batch");
        if let Some(next) = self.sent.front_mut() {
            next.patience = next.patience.max(LEAST_TURN);
        }
        let would_fit = BATCH_BYTES * callers.len() / bytes.max(1);
        if bytes > BATCH_BYTES {
            self.batch_len = would_fit.max(1);
        } else {
            let earned = would_fit.min(4 * callers.len()).min(MAX_BATCH_LEN);
            self.batch_len = self.batch_len.max(earned);
        }
        for (caller, reply) in callers.into_iter().zip(replies) {
            let _ = caller.send(reply);
        }
    }

    /// Counts one tick, in which `bytes` travelled, against every batch on the wire.
    fn is_overdue(&mut self, bytes: usize) -> bool {
        let travel = travel_time(bytes);
        for batch in &mut self.sent {
            batch.patience = (batch.patience + travel).min(MOST_PATIENCE).saturating_sub(TICK);
        }
        // The others can't be answered before the oldest, which may be large.
        self.sent.front().is_some_and(|batch| batch.patience.is_zero())
    }
}
