//! Gathers one connection's concurrent calls into batches, and gives each batch its deadline.
//!
//! A task owns the socket, so a caller that leaves can't strand a reply on it.

use std::collections::VecDeque;
use std::future::poll_fn;
use std::task::{Context, Poll};
use std::time::Duration;

use bytes::BytesMut;
use futures_util::TryFutureExt;
use tokio::sync::{mpsc, oneshot};
use tokio::task::AbortHandle;
use tokio::time::{Interval, MissedTickBehavior, interval};

use super::Socket;
use crate::store::link::Pushes;
use crate::store::{CALL_TIMEOUT, StoreError, travel_time};

/// Batches on the wire at once. A call goes at once if there is room, and is gathered if not.
const WINDOW: usize = 4;
/// A batch this long gains little by growing, so it goes too, and keeps both ends busy.
const MAX_BATCH_LEN: usize = 32;
const MOST_SENT: usize = 64;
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

/// A protocol whose replies come in the order of its requests. It does no I/O.
pub trait Wire: Send + 'static {
    type Request: Send;
    type Reply: Send;

    /// Adds `request` to the batch that is being written to `output`.
    fn write(&mut self, request: Self::Request, output: &mut Vec<u8>);

    fn end_batch(&mut self, output: &mut Vec<u8>);

    /// Takes in what has arrived, and gives the oldest batch's replies once it has them all.
    /// An error ends the connection.
    fn read(&mut self, input: &mut BytesMut) -> Result<Option<Vec<Self::Reply>>, StoreError>;
}

type Queued<W> = (<W as Wire>::Request, oneshot::Sender<<W as Wire>::Reply>);

pub struct Pipeline<W: Wire> {
    queue: mpsc::UnboundedSender<Queued<W>>,
    pushes: Pushes,
    task: AbortHandle,
}

impl<W: Wire> Pipeline<W> {
    /// Speaks `wire` on `socket` until that fails or the session ends.
    pub fn start(wire: W, socket: Socket, pushes: Pushes) -> Self {
        let (queue, waiting) = mpsc::unbounded_channel();
        let mut ticks = interval(TICK);
        ticks.set_missed_tick_behavior(MissedTickBehavior::Delay);
        let batcher = Batcher {
            wire,
            socket,
            waiting,
            sent: VecDeque::new(),
            batch_len: FIRST_BATCH_LEN,
            ticks,
            traffic_at_tick: 0,
            traffic_at_reply: 0,
        };
        let task = tokio::spawn(batcher.run(pushes.clone()));
        Self { queue, pushes, task: task.abort_handle() }
    }

    /// Queues `request` at once, so that the future holds nothing of it.
    pub fn call(&self, request: W::Request) -> impl Future<Output = Result<W::Reply, StoreError>> {
        let (caller, reply) = oneshot::channel();
        let _ = self.queue.send((request, caller));
        reply.map_err(|_| self.pushes.cause())
    }
}

impl<W: Wire> Drop for Pipeline<W> {
    fn drop(&mut self) {
        self.task.abort();
    }
}

struct Batcher<W: Wire> {
    wire: W,
    socket: Socket,
    waiting: mpsc::UnboundedReceiver<Queued<W>>,
    /// Oldest first.
    sent: VecDeque<Batch<W>>,
    batch_len: usize,
    ticks: Interval,
    traffic_at_tick: usize,
    traffic_at_reply: usize,
}

struct Batch<W: Wire> {
    callers: Vec<oneshot::Sender<W::Reply>>,
    patience: Duration,
}

impl<W: Wire> Batcher<W> {
    /// Ends the session before it drops any caller, so that each can learn the cause.
    async fn run(mut self, pushes: Pushes) {
        let exchange = poll_fn(|cx| {
            if let Err(cause) = self.exchange(cx) {
                pushes.closed(cause);
            } else if self.is_overdue(cx) {
                let cause = format_args!("no answer within {CALL_TIMEOUT:?}");
                pushes.silent(self.socket.address.unreachable(cause));
            } else {
                return Poll::Pending;
            }
            Poll::Ready(())
        });
        tokio::select! {
            biased;
            () = pushes.ended() => {}
            () = exchange => {}
        }
    }

    /// Does all that can be done without waiting. It reads even while it can't write, since
    /// a server stops reading while its replies go unread.
    fn exchange(&mut self, cx: &mut Context<'_>) -> Result<(), StoreError> {
        loop {
            while self.has_room()
                && let Poll::Ready(Some(first)) = self.waiting.poll_recv(cx)
            {
                self.gather(first);
            }
            let _ = self.socket.poll_send(cx)?;
            if self.socket.poll_receive(cx)?.is_pending() {
                return Ok(());
            }
            while let Some(replies) = self.wire.read(&mut self.socket.input)? {
                self.deliver(replies);
            }
        }
    }

    fn has_room(&self) -> bool {
        let is_full = || self.batch_len.min(self.waiting.len()) == MAX_BATCH_LEN;
        self.sent.len() < WINDOW || self.sent.len() < MOST_SENT && is_full()
    }

    /// Makes a batch of what is waiting, less the calls that were cancelled.
    fn gather(&mut self, first: Queued<W>) {
        let mut callers = Vec::with_capacity(self.batch_len.min(1 + self.waiting.len()));
        let output = &mut self.socket.output;
        let start = output.len();
        let rest = std::iter::from_fn(|| self.waiting.try_recv().ok());
        for (request, caller) in [first].into_iter().chain(rest).filter(|it| !it.1.is_closed()) {
            self.wire.write(request, output);
            callers.push(caller);
            if callers.len() == self.batch_len || output.len() - start >= BATCH_BYTES {
                break;
            }
        }
        if !callers.is_empty() {
            self.wire.end_batch(output);
            self.sent.push_back(Batch { callers, patience: CALL_TIMEOUT });
        }
    }

    fn deliver(&mut self, replies: Vec<W::Reply>) {
        let Batch { callers, .. } = self.sent.pop_front().expect("only batches are answered");
        let bytes = self.socket.traffic_since(&mut self.traffic_at_reply);
        if let Some(next) = self.sent.front_mut().filter(|_| travel_time(bytes) >= TICK) {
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

    /// Counts each tick, and the bytes that travelled in it, against every batch on the wire.
    fn is_overdue(&mut self, cx: &mut Context<'_>) -> bool {
        while !self.sent.is_empty() && self.ticks.poll_tick(cx).is_ready() {
            let travel = travel_time(self.socket.traffic_since(&mut self.traffic_at_tick));
            for batch in &mut self.sent {
                batch.patience = (batch.patience + travel).min(MOST_PATIENCE).saturating_sub(TICK);
            }
        }
        // The others can't be answered before the oldest, which may be large.
        self.sent.front().is_some_and(|batch| batch.patience.is_zero())
    }
}

#[cfg(test)]
mod tests {
    use futures_util::future::join_all;
    use tokio::io::{AsyncReadExt, AsyncWriteExt, duplex};
    use tokio::time::{Instant, sleep};

    use super::*;
    use crate::store::link::{Dial, Link};
    use crate::store::net::Address;
    use crate::store::{Clock, Context};

    /// A byte for each request, and for each reply. It holds the batches' lengths.
    struct Echo(VecDeque<usize>, usize);

    impl Wire for Echo {
        type Request = ();
        type Reply = u8;

        fn write(&mut self, (): (), output: &mut Vec<u8>) {
            output.push(0);
            self.1 += 1;
        }

        fn end_batch(&mut self, _: &mut Vec<u8>) {
            self.0.push_back(std::mem::take(&mut self.1));
        }

        fn read(&mut self, input: &mut BytesMut) -> Result<Option<Vec<u8>>, StoreError> {
            let whole = self.0.front().is_some_and(|&len| len <= input.len());
            Ok(whole.then(|| input.split_to(self.0.pop_front().unwrap()).to_vec()))
        }
    }

    /// Takes this long over each batch's worth of calls.
    struct Node(Duration);

    impl Dial for Node {
        type Connection = Pipeline<Echo>;

        async fn dial(&self, pushes: Pushes) -> Result<Pipeline<Echo>, StoreError> {
            let ((near, mut far), pause) = (duplex(1 << 16), self.0);
            tokio::spawn(async move {
                let mut bytes = [0; MAX_BATCH_LEN];
                while let Ok(len @ 1..) = far.read(&mut bytes).await {
                    sleep(pause).await;
                    let _ = far.write_all(&bytes[..len]).await;
                }
            });
            let socket = Socket::new(near, Address { host: "node".into(), port: 1 });
            Ok(Pipeline::start(Echo(VecDeque::new(), 0), socket, pushes))
        }

        async fn heartbeat(&self, _: &Pipeline<Echo>) -> Result<(), StoreError> {
            Ok(())
        }

        fn can_push(_: &Pipeline<Echo>) -> bool {
            false
        }
    }

    #[tokio::test(start_paused = true)]
    async fn a_node_that_falls_behind_a_burst_is_given_up_in_time_and_one_that_keeps_up_is_not() {
        for (pause, keeps_up) in [(5, true), (70, false)] {
            let context = Context::unheard(Clock::pausable(), Duration::from_secs(2));
            let (link, _) = Link::open(Node(Duration::from_millis(pause)), 0, context);
            let (session, began) = (link.session().await.unwrap(), Instant::now());
            let replies = join_all((0..2048).map(|_| session.connection.call(()))).await;
            assert_eq!(replies.iter().all(Result::is_ok), keeps_up);
            assert!(began.elapsed() < 2 * CALL_TIMEOUT, "{:?}", began.elapsed());
        }
    }
}
