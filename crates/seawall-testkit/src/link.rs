//! A network that can fail.

use tokio::io::copy_bidirectional;
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::watch;
use tokio::task::{AbortHandle, JoinSet};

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
        let port = free_port();
        let listener = TcpListener::bind(("127.0.0.1", port)).await.unwrap();
        let (state, watched) = watch::channel(State { mode: Mode::Open, cuts: 0 });
        let task = tokio::spawn(async move {
            let mut relays = JoinSet::new();
            while let Ok((client, _)) = listener.accept().await {
                while relays.try_join_next().is_some() {}
                relays.spawn(relay(client, target, watched.clone()));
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

async fn relay(mut client: TcpStream, target: u16, mut state: watch::Receiver<State>) {
    let cuts = state.borrow().cuts;
    let copy = async {
        let mut server = TcpStream::connect(("127.0.0.1", target)).await?;
        client.set_nodelay(true)?;
        server.set_nodelay(true)?;
        copy_bidirectional(&mut client, &mut server).await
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
