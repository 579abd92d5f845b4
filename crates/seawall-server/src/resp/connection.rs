//! One client's socket. A single task reads, runs and writes, so a batch of hits costs one read and one write.

use std::future::poll_fn;
use std::pin::{Pin, pin};
use std::sync::Arc;
use std::task::{Context, Poll};
use std::time::Duration;

use bytes::BufMut;
use futures_util::FutureExt;
use futures_util::future::BoxFuture;
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt};
use tokio::time::{Sleep, sleep, timeout};

use super::buffer::Buffer;
use super::errors::{coded, usage};
use super::parser::Parser;
use super::pipeline::Pipeline;
use super::session::{Next, Session};
use super::stall::{STALL_DEADLINE, StallTimer};
use crate::service::{Service, StopWatcher};

const READ_SIZE: usize = 16 << 10;
/// How far the reading runs ahead of the requests that have been taken, while the client reads its replies.
const READ_AHEAD: usize = 256 << 10;
const AUTH_DEADLINE: Duration = Duration::from_secs(10);
/// Other connections get their turn after this many batches.
const BATCHES_PER_TURN: usize = 16;

/// Serves a client until it leaves or the server stops.
pub(crate) async fn serve<S: AsyncRead + AsyncWrite + Unpin>(stream: S, service: Arc<Service>) {
    let mut connection = Connection::new(stream, service);
    poll_fn(|cx| connection.poll(cx)).await;
    if !connection.pipeline.is_disconnected() {
        Box::pin(close(&mut connection.stream)).await;
    }
}

/// Tells a client that the server is full.
pub(crate) async fn refuse<S: AsyncRead + AsyncWrite + Unpin>(mut stream: S) {
    if stream.write_all(b"-UNAVAILABLE max number of clients reached\r\n").await.is_ok() {
        close(&mut stream).await;
    }
}

/// Closing with input unread resets the connection, which can cost the client its last replies.
/// So this reads on, briefly, until the client is quiet.
async fn close<S: AsyncRead + AsyncWrite + Unpin>(stream: &mut S) {
    let drain = async {
        let mut discarded = vec![0; READ_SIZE];
        let _ = stream.shutdown().await;
        while let Ok(Ok(1..)) =
            timeout(Duration::from_millis(100), stream.read(&mut discarded)).await
        {}
    };
    let _ = timeout(Duration::from_secs(2), drain).await;
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum State {
    Open,
    /// No more is read. The requests that have arrived still run.
    Closing,
}

struct Connection<S> {
    stream: S,
    state: State,
    input: Buffer,
    /// The requests of a transaction that `EXEC` has released. They go ahead of `input`.
    transaction: Buffer,
    parser: Parser,
    /// Whether every whole request in `input` has been taken.
    needs_input: bool,
    /// Exists while the rest of a request can't be read for lack of memory.
    memory_wait: Option<BoxFuture<'static, ()>>,
    session: Session,
    pipeline: Pipeline,
    /// Whether TLS may still hold bytes that were written.
    needs_flush: bool,
    stop: StopWatcher,
    auth_deadline: Option<Pin<Box<Sleep>>>,
    stall: StallTimer,
}

impl<S: AsyncRead + AsyncWrite + Unpin> Connection<S> {
    fn new(stream: S, service: Arc<Service>) -> Self {
        Self {
            stream,
            state: State::Open,
            input: Buffer::default(),
            transaction: Buffer::default(),
            parser: Parser::default(),
            needs_input: true,
            memory_wait: None,
            pipeline: Pipeline::new(service.memory.open_account()),
            needs_flush: false,
            stop: service.stop.watcher(),
            auth_deadline: service.password.is_some().then(|| Box::pin(sleep(AUTH_DEADLINE))),
            stall: StallTimer::default(),
            session: Session::new(service),
        }
    }

    fn poll(&mut self, cx: &mut Context<'_>) -> Poll<()> {
        // This comes first, so that a client that never pauses can't put it off.
        self.enforce_auth_deadline(cx);
        for _ in 0..BATCHES_PER_TURN {
            // Each step tells whether it did anything.
            let progressed =
                self.read(cx) | self.take_requests() | self.run_jobs(cx) | self.write(cx);
            if progressed {
                self.settle_account();
                continue;
            }
            self.shrink_buffers();
            if self.close_if_stalled(cx) {
                continue;
            }
            if self.state == State::Closing && self.needs_input {
                self.session.leases.release_all();
                if self.pipeline.is_empty() && !self.needs_flush {
                    return Poll::Ready(());
                }
            }
            return Poll::Pending;
        }
        self.shrink_buffers();
        cx.waker().wake_by_ref();
        Poll::Pending
    }

    fn read(&mut self, cx: &mut Context<'_>) -> bool {
        if self.state == State::Closing {
            return false;
        }
        // At a stop there is one last read, for the requests that have already arrived.
        let (limit, is_stopping) = (self.read_limit(cx), self.stop.has_fired(cx));
        if is_stopping {
            self.stop_reading();
        }
        if limit == 0 {
            return is_stopping;
        }
        let end = self.input.end();
        end.reserve(READ_SIZE);
        match pin!(self.stream.read_buf(&mut end.limit(limit))).poll(cx) {
            Poll::Pending => return is_stopping,
            Poll::Ready(Ok(1..)) => {
                self.needs_input = false;
                self.stall.reset();
                self.session.leases.note_input();
            }
            // Even after a reset, the requests that the client did send are run.
            Poll::Ready(Ok(0) | Err(_)) => self.stop_reading(),
        }
        true
    }

    /// How many bytes may be read now.
    fn read_limit(&mut self, cx: &mut Context<'_>) -> usize {
        let account = &self.pipeline.account;
        let room = account.room_for_requests();
        if self.needs_input && room == 0 {
            let wait = self.memory_wait.get_or_insert_with(|| {
                let account = Arc::clone(account);
                async move { account.wait_for(|it| it.room_for_requests() > 0).await }.boxed()
            });
            if wait.poll_unpin(cx).is_pending() {
                return 0;
            }
            self.memory_wait = None;
            return account.room_for_requests().max(READ_SIZE);
        }
        self.memory_wait = None;
        let up_to = |max_input: usize| max_input.saturating_sub(self.input.len());
        if self.needs_input {
            // The parser bounds a request that is still arriving.
            room
        } else if !self.session.is_authenticated() {
            up_to(self.session.limits().request_len)
        } else if self.has_unsent_replies() {
            // Many clients send a whole pipeline before they read. Unless the server takes all of it,
            // each side waits for the other.
            room
        } else {
            up_to(READ_AHEAD).min(account.room_for_requests_ahead())
        }
    }

    fn take_requests(&mut self) -> bool {
        if self.needs_input {
            return false;
        }
        self.pipeline.begin_batch();
        if !self.pipeline.has_room() {
            return false;
        }
        let routes = self.session.service.routes.load();
        while !self.needs_input && self.pipeline.has_room() {
            let source =
                if self.transaction.is_empty() { &mut self.input } else { &mut self.transaction };
            let next = match self.parser.parse(source.unread(), self.session.limits()) {
                Ok(Some(request)) => {
                    let len = request.frame.len();
                    let next = self.session.handle(request, &routes, &mut self.pipeline);
                    source.consume(len);
                    next
                }
                Ok(None) => {
                    self.needs_input = true;
                    break;
                }
                Err(error) => {
                    let hint = if self.session.is_authenticated() { "" } else { " (before AUTH)" };
                    self.pipeline.reply(usage(format_args!("Protocol error{hint}: {error}")));
                    Next::Close
                }
            };
            match next {
                Next::Continue => {}
                Next::Run(requests) => self.transaction = requests.into(),
                Next::Close => self.discard_input(),
            }
        }
        true
    }

    fn run_jobs(&mut self, cx: &mut Context<'_>) -> bool {
        let moved = self.pipeline.advance(cx);
        let is_aborted = self.pipeline.is_aborted();
        if is_aborted {
            self.stop_reading();
            self.stop_writing();
        }
        moved || is_aborted
    }

    fn write(&mut self, cx: &mut Context<'_>) -> bool {
        let is_disconnected = self.pipeline.is_disconnected();
        let (stream, output) = (Pin::new(&mut self.stream), &mut self.pipeline.output);
        if is_disconnected {
            let had_output = !output.is_empty();
            output.clear();
            return had_output;
        }
        let succeeded = if !output.is_empty() {
            let Poll::Ready(written) = stream.poll_write(cx, output.unread()) else { return false };
            let len = written.unwrap_or(0);
            output.consume(len);
            self.needs_flush = true;
            len > 0
        } else if self.needs_flush {
            let Poll::Ready(flushed) = stream.poll_flush(cx) else { return false };
            self.needs_flush = false;
            flushed.is_ok()
        } else {
            return false;
        };
        if succeeded {
            self.stall.reset();
        } else {
            // The reading goes on, since a socket that has failed may still hold requests.
            self.stop_writing();
        }
        true
    }

    fn has_unsent_replies(&self) -> bool {
        self.needs_flush || !self.pipeline.output.is_empty()
    }

    fn shrink_buffers(&mut self) {
        self.input.shrink();
        self.transaction.shrink();
        self.pipeline.output.shrink();
        self.parser.shrink();
        self.settle_account();
    }

    fn settle_account(&self) {
        let requests = self.input.size() + self.transaction.size() + self.parser.size();
        self.pipeline.account.set_request_buffers(requests + self.session.transaction_size());
        self.pipeline.update_account();
        self.pipeline.account.settle();
    }

    fn enforce_auth_deadline(&mut self, cx: &mut Context<'_>) {
        if self.session.is_authenticated() {
            self.auth_deadline = None;
        }
        if self.auth_deadline.take_if(|deadline| deadline.as_mut().poll(cx).is_ready()).is_some() {
            self.pipeline.reply(coded(
                "NOAUTH",
                format_args!("no password within {AUTH_DEADLINE:?}; closing"),
            ));
            self.write(cx);
            self.discard_input();
            self.stop_writing();
        }
    }

    /// Closes a connection that waits for its client and costs too much. Tells whether it did.
    fn close_if_stalled(&mut self, cx: &mut Context<'_>) -> bool {
        let account = &self.pipeline.account;
        let is_reading =
            self.state == State::Open && self.needs_input && self.memory_wait.is_none();
        let has_deadline = self.has_unsent_replies()
            || is_reading && (!self.input.is_empty() || self.pipeline.is_disconnected());
        // An open transaction has no deadline, but it can't keep memory that others need.
        let holds_transaction =
            is_reading && self.session.transaction_size() > 0 && account.is_past_allowance();
        if !(has_deadline || holds_transaction) {
            self.stall.reset();
            return false;
        }
        let Poll::Ready(stalled_for) = self.stall.poll_tick(cx) else { return false };
        if account.is_evictable() {
            self.session.service.memory.count_eviction();
            tracing::warn!(
                client = self.session.id(),
                bytes = account.held(),
                "closing a client that has stalled while `client_memory` is short; \
                 have it read its replies or send shorter pipelines, or raise that setting"
            );
        } else if !has_deadline || stalled_for < STALL_DEADLINE {
            return false;
        }
        self.stop_reading();
        self.stop_writing();
        true
    }

    /// Nothing more is sent. The requests that have arrived still run, since some are invalidations.
    fn stop_writing(&mut self) {
        self.needs_flush = false;
        self.pipeline.disconnect();
    }

    fn stop_reading(&mut self) {
        (self.state, self.memory_wait) = (State::Closing, None);
        self.session.leases.refuse_more(if self.session.service.stop.has_fired() {
            "the server is stopping"
        } else {
            "the connection is closing, so it can't hold a lease"
        });
    }

    /// Stops reading, and drops the requests that haven't been taken.
    fn discard_input(&mut self) {
        (self.input, self.transaction, self.parser) = Default::default();
        self.needs_input = true;
        self.stop_reading();
    }
}
