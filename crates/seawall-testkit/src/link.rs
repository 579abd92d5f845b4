//! A network that can fail, be slow, or change what it carries.

use std::io;
use std::time::Duration;

use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::tcp::{ReadHalf, WriteHalf};
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::watch;
use tokio::task::{AbortHandle, JoinSet};
use tokio::time::{Instant, sleep, sleep_until};

use crate::free_port;

/// A TCP relay to a loopback port.
pub struct Link {
    port: u16,
    state: watch::Sender<State>,
    task: AbortHandle,
}

#[derive(Clone, Copy, PartialEq)]
struct State {
    mode: Mode,
    /// Counts cuts, so that one which is healed at once still closes its connections.
    cuts: u64,
}

#[derive(Clone, Copy, PartialEq)]
enum Mode {
    Open,
    Silent,
    Cut,
}

/// How fast each connection is.
#[derive(Clone, Copy)]
struct Speed {
    connect_time: Duration,
    bytes_per_second: u32,
}

impl Speed {
    const FULL: Self = Self { connect_time: Duration::ZERO, bytes_per_second: u32::MAX };
}

impl Link {
    pub async fn to(target: u16) -> Self {
        Self::start(target, Speed::FULL, || |_: &mut Vec<u8>| {}).await
    }

    /// Each connection carries at most `bytes_per_second` each way.
    pub async fn throttled(target: u16, bytes_per_second: u32) -> Self {
        let speed = Speed { bytes_per_second, ..Speed::FULL };
        Self::start(target, speed, || |_: &mut Vec<u8>| {}).await
    }

    /// Each connection takes `connect_time` to reach the target, as if that were far away.
    pub async fn slow_to_connect(target: u16, connect_time: Duration) -> Self {
        let speed = Speed { connect_time, ..Speed::FULL };
        Self::start(target, speed, || |_: &mut Vec<u8>| {}).await
    }

    /// For each connection, `tap` makes a function that sees the target's bytes as they pass.
    pub async fn tapped<T: FnMut(&[u8]) + Send + 'static>(
        target: u16,
        tap: impl Fn() -> T + Send + 'static,
    ) -> Self {
        let observer = move || {
            let mut tap = tap();
            move |bytes: &mut Vec<u8>| tap(bytes)
        };
        Self::start(target, Speed::FULL, observer).await
    }

    /// Changes `from` to `to` in the target's replies, which must be text.
    pub async fn replacing(target: u16, from: String, to: String) -> Self {
        let replace = move |bytes: &mut Vec<u8>| {
            *bytes = str::from_utf8(bytes).unwrap().replace(&from, &to).into_bytes();
        };
        Self::start(target, Speed::FULL, move || replace.clone()).await
    }

    /// For each connection, `editor` makes a function that may change the target's bytes.
    async fn start<E: FnMut(&mut Vec<u8>) + Send + 'static>(
        target: u16,
        speed: Speed,
        editor: impl Fn() -> E + Send + 'static,
    ) -> Self {
        let port = free_port();
        let listener = TcpListener::bind(("127.0.0.1", port)).await.unwrap();
        let (state, watched) = watch::channel(State { mode: Mode::Open, cuts: 0 });
        let task = tokio::spawn(async move {
            let mut relays = JoinSet::new();
            while let Ok((client, _)) = listener.accept().await {
                while relays.try_join_next().is_some() {}
                relays.spawn(relay(client, target, speed, editor(), watched.clone()));
            }
        });
        Self { port, state, task: task.abort_handle() }
    }

    /// The port to connect to, in place of the target's.
    pub fn port(&self) -> u16 {
        self.port
    }

    /// Closes every connection, and each new one as it arrives.
    pub fn cut(&self) {
        self.state.send_modify(|state| *state = State { mode: Mode::Cut, cuts: state.cuts + 1 });
    }

    /// Keeps connections open and passes nothing on, as when a host loses power.
    /// What was sent meanwhile arrives after [`heal`](Self::heal), unless a cut comes first.
    pub fn silence(&self) {
        self.state.send_modify(|state| state.mode = Mode::Silent);
    }

    pub fn heal(&self) {
        self.state.send_modify(|state| state.mode = Mode::Open);
    }
}

impl Drop for Link {
    fn drop(&mut self) {
        self.task.abort();
    }
}

async fn relay(
    mut client: TcpStream,
    target: u16,
    Speed { connect_time, bytes_per_second }: Speed,
    edit: impl FnMut(&mut Vec<u8>),
    mut state: watch::Receiver<State>,
) {
    let cuts = state.borrow().cuts;
    let copy = async {
        if !connect_time.is_zero() {
            sleep(connect_time).await;
        }
        let mut server = TcpStream::connect(("127.0.0.1", target)).await?;
        client.set_nodelay(true)?;
        server.set_nodelay(true)?;
        let ((from_client, to_client), (from_server, to_server)) = (client.split(), server.split());
        tokio::try_join!(
            carry(from_client, to_server, bytes_per_second, |_| {}),
            carry(from_server, to_client, bytes_per_second, edit)
        )
    };
    tokio::pin!(copy);
    loop {
        let now = *state.borrow_and_update();
        if now.mode == Mode::Cut || now.cuts != cuts {
            return;
        }
        tokio::select! {
            biased;
            changed = state.changed() => if changed.is_err() { return },
            _ = &mut copy, if now.mode == Mode::Open => return,
        }
    }
}

async fn carry(
    mut from: ReadHalf<'_>,
    mut to: WriteHalf<'_>,
    bytes_per_second: u32,
    mut edit: impl FnMut(&mut Vec<u8>),
) -> io::Result<()> {
    /// How far the pace may drift, so that a small message never waits for a timer.
    const SLACK: Duration = Duration::from_millis(100);
    let (mut buffer, mut due) = (Vec::with_capacity(256 << 10), Instant::now());
    loop {
        buffer.clear();
        let len = from.read_buf(&mut buffer).await?;
        if len == 0 {
            return to.shutdown().await;
        }
        edit(&mut buffer);
        to.write_all(&buffer).await?;
        due = due.max(Instant::now()) + Duration::from_secs(len as u64) / bytes_per_second;
        if due > Instant::now() + SLACK {
            sleep_until(due - SLACK).await;
        }
    }
}
