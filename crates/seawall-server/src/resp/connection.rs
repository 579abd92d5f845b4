//! One client's socket. A single task reads, runs and writes, so a batch of hits costs one read and one write.

use std::future::poll_fn;
use std::pin::{Pin, pin};
use std::sync::Arc;
use std::task::{Context, Poll};
use std::time::Duration;

use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt};
use tokio::time::{Sleep, sleep, timeout};

use super::buffer::Buffer;
use super::errors::{coded, usage};
use super::parser::Parser;
use super::pipeline::Pipeline;
use super::session::{Next, Session};
use crate::service::{Service, StopWatcher};

const READ_SIZE: usize = 16 << 10;
/// Many clients send a whole pipeline before they read. Reading on while replies wait keeps both sides from
/// blocking, and shows when the client has gone.
const READ_AHEAD: usize = 8 << 20;
const AUTH_DEADLINE: Duration = Duration::from_secs(10);
/// How long a client may sit in the middle of a request, or leave replies unread.
const STALL_DEADLINE: Duration = Duration::from_secs(60);
/// Other connections get their turn after this many batches.
const BATCHES_PER_TURN: usize = 16;

/// Serves a client until it leaves or the server stops.
pub(crate) async fn serve<S: AsyncRead + AsyncWrite + Unpin>(stream: S, service: Arc<Service>) {
    let mut connection = Connection::new(stream, service);
    poll_fn(|cx| connection.poll(cx)).await;
    if !connection.pipeline.is_broken() {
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
    /// No more is read. What has arrived is run.
    Ending,
}

struct Connection<S> {
    stream: S,
    state: State,
    input: Buffer,
    /// The requests of a `MULTI` group, which go ahead of `input`.
    group: Buffer,
    parser: Parser,
    /// Whether every whole request in `input` has been taken.
    starved: bool,
    session: Session,
    pipeline: Pipeline,
    /// Whether TLS may still hold bytes that were written.
    unflushed: bool,
    stop: StopWatcher,
    auth_deadline: Option<Pin<Box<Sleep>>>,
    stall_deadline: Option<Pin<Box<Sleep>>>,
}

impl<S: AsyncRead + AsyncWrite + Unpin> Connection<S> {
    fn new(stream: S, service: Arc<Service>) -> Self {
        Self {
            stream,
            state: State::Open,
            input: Buffer::default(),
            group: Buffer::default(),
            parser: Parser::default(),
            starved: true,
            pipeline: Pipeline::default(),
            unflushed: false,
            stop: service.stop.watcher(),
            auth_deadline: service.password.is_some().then(|| Box::pin(sleep(AUTH_DEADLINE))),
            stall_deadline: None,
            session: Session::new(service),
        }
    }

    fn poll(&mut self, cx: &mut Context<'_>) -> Poll<()> {
        // First, so that a stranger can't outrun it by never pausing.
        self.enforce_auth_deadline(cx);
        for _ in 0..BATCHES_PER_TURN {
            let progressed =
                self.read(cx) | self.take_requests() | self.pipeline.advance(cx) | self.write(cx);
            if progressed || self.enforce_stall_deadline(cx) {
                continue;
            }
            if self.state != State::Open && self.starved {
                self.session.leases.release_all();
                if self.pipeline.is_empty() && !self.unflushed {
                    return Poll::Ready(());
                }
            }
            self.input.rest();
            self.group.rest();
            self.pipeline.output.rest();
            self.parser.rest();
            return Poll::Pending;
        }
        cx.waker().wake_by_ref();
        Poll::Pending
    }

    fn read(&mut self, cx: &mut Context<'_>) -> bool {
        if self.state != State::Open {
            return false;
        }
        if self.stop.has_fired(cx) {
            self.end();
        }
        // The parser bounds a request that is still arriving.
        if !self.starved && self.input.len() >= READ_AHEAD.min(self.session.limits().request_len) {
            return self.state != State::Open;
        }
        let end = self.input.end();
        end.reserve(READ_SIZE);
        match pin!(self.stream.read_buf(end)).poll(cx) {
            Poll::Pending => return self.state != State::Open,
            Poll::Ready(Ok(1..)) => (self.starved, self.stall_deadline) = (false, None),
            // A reset, too, leaves requests that the client did send.
            Poll::Ready(Ok(0) | Err(_)) => self.end(),
        }
        true
    }

    fn take_requests(&mut self) -> bool {
        if self.starved || !self.pipeline.has_room() {
            return false;
        }
        let routes = self.session.service.routes.load();
        while !self.starved && self.pipeline.has_room() {
            let source = if self.group.is_empty() { &mut self.input } else { &mut self.group };
            let next = match self.parser.parse(source.unread(), self.session.limits()) {
                Ok(Some(request)) => {
                    let len = request.frame.len();
                    let next = self.session.handle(request, &routes, &mut self.pipeline);
                    source.consume(len);
                    next
                }
                Ok(None) => {
                    self.starved = true;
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
                Next::Run(requests) => self.group = requests.into(),
                Next::Close => self.abandon_input(),
            }
        }
        true
    }

    fn write(&mut self, cx: &mut Context<'_>) -> bool {
        let is_broken = self.pipeline.is_broken();
        let output = &mut self.pipeline.output;
        if is_broken {
            let had_output = !output.is_empty();
            output.clear();
            return had_output;
        }
        let result = if !output.is_empty() {
            Pin::new(&mut self.stream).poll_write(cx, output.unread()).map(
                |written| match written {
                    Ok(len @ 1..) => {
                        output.consume(len);
                        self.unflushed = true;
                        true
                    }
                    Ok(0) | Err(_) => false,
                },
            )
        } else if self.unflushed {
            Pin::new(&mut self.stream).poll_flush(cx).map(|flushed| {
                self.unflushed = false;
                flushed.is_ok()
            })
        } else {
            return false;
        };
        match result {
            Poll::Pending => return false,
            Poll::Ready(true) => self.stall_deadline = None,
            Poll::Ready(false) => self.break_off(),
        }
        true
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
            self.abandon_input();
            self.break_off();
        }
    }

    /// Tells whether it has passed.
    fn enforce_stall_deadline(&mut self, cx: &mut Context<'_>) -> bool {
        let is_input_due = self.state == State::Open
            && self.starved
            && (!self.input.is_empty() || self.pipeline.is_broken());
        if !(is_input_due || self.unflushed || !self.pipeline.output.is_empty()) {
            return false;
        }
        let deadline = self.stall_deadline.get_or_insert_with(|| Box::pin(sleep(STALL_DEADLINE)));
        let has_passed = deadline.as_mut().poll(cx).is_ready();
        if has_passed {
            self.end();
            self.break_off();
        }
        has_passed
    }

    /// Nothing more is sent. The requests that have arrived still run, since some are invalidations.
    /// A socket that has failed may yet hold some, so this doesn't end the reading.
    fn break_off(&mut self) {
        self.unflushed = false;
        self.pipeline.break_off();
    }

    fn abandon_input(&mut self) {
        (self.input, self.group, self.parser) = Default::default();
        self.starved = true;
        self.end();
    }

    fn end(&mut self) {
        self.state = State::Ending;
        self.session.leases.refuse_more(if self.session.service.stop.has_fired() {
            "the server is stopping"
        } else {
            "the connection is closing, so it can't hold a lease"
        });
    }
}
