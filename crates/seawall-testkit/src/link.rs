//! A network that can fail.

use std::io;
use std::time::Duration;

use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::tcp::{ReadHalf, WriteHalf};
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::watch;
use tokio::task::{AbortHandle, JoinSet};
use tokio::time::{Instant, sleep_until};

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

impl Link {
    pub async fn to(target: u16) -> Self {
        Self::throttled(target, u32::MAX).await
    }

    /// Each connection carries at most `bytes_per_second` each way.
    pub async fn throttled(target: u16, bytes_per_second: u32) -> Self {
        Self::start(target, bytes_per_second, || |_: &[u8]| {}).await
    }

    /// For each connection, `tap` makes a function that sees the target's bytes as they pass.
    pub async fn tapped<T: FnMut(&[u8]) + Send + 'static>(
        target: u16,
        tap: impl Fn() -> T + Send + 'static,
    ) -> Self {
        Self::start(target, u32::MAX, tap).await
    }

    async fn start<T: FnMut(&[u8]) + Send + 'static>(
        target: u16,
        rate: u32,
        tap: impl Fn() -> T + Send + 'static,
    ) -> Self {
        let port = free_port();
        let listener = TcpListener::bind(("127.0.0.1", port)).await.unwrap();
        let (state, watched) = watch::channel(State { mode: Mode::Open, cuts: 0 });
        let task = tokio::spawn(async move {
            let mut relays = JoinSet::new();
            while let Ok((client, _)) = listener.accept().await {
                while relays.try_join_next().is_some() {}
                relays.spawn(relay(client, target, rate, tap(), watched.clone()));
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
    rate: u32,
    tap: impl FnMut(&[u8]),
    mut state: watch::Receiver<State>,
) {
    let cuts = state.borrow().cuts;
    let copy = async {
        let mut server = TcpStream::connect(("127.0.0.1", target)).await?;
        client.set_nodelay(true)?;
        server.set_nodelay(true)?;
        let ((from_client, to_client), (from_server, to_server)) = (client.split(), server.split());
        tokio::try_join!(
            carry(from_client, to_server, rate, |_| {}),
            carry(from_server, to_client, rate, tap)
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
    rate: u32,
    mut tap: impl FnMut(&[u8]),
) -> io::Result<()> {
    /// How far the pace may drift, so that a small message never waits for a timer.
    const SLACK: Duration = Duration::from_millis(100);
    let (mut buffer, mut due) = (vec![0; 256 << 10], Instant::now());
    loop {
        let len = from.read(&mut buffer).await?;
        if len == 0 {
            return to.shutdown().await;
        }
        tap(&buffer[..len]);
        to.write_all(&buffer[..len]).await?;
        due = due.max(Instant::now()) + Duration::from_secs(len as u64) / rate;
        if due > Instant::now() + SLACK {
            sleep_until(due - SLACK).await;
        }
    }
}
