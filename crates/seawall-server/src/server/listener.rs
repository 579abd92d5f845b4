//! Accepts connections on the two ports.

use std::collections::VecDeque;
use std::io;
use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, anyhow};
use arc_swap::ArcSwapOption;
use rustls::ServerConfig;
use socket2::{SockRef, TcpKeepalive};
use tokio::net::{TcpListener, TcpSocket, TcpStream};
use tokio::sync::Semaphore;
use tokio::task::JoinHandle;
use tokio::time::{sleep, timeout};
use tokio_rustls::TlsAcceptor;
use tokio_util::either::Either;

use crate::config::TlsFiles;
use crate::service::Service;
use crate::{http, resp};

const MAX_CLIENTS: usize = 10_000;
const MAX_HTTP_CLIENTS: usize = 256;
/// How many clients can be told at once that the server is full. Others are just closed.
const MAX_REFUSALS: usize = 64;
/// Files kept from clients, for the store, the origins and the `http` port.
const RESERVED_FILES: u64 = 2_000;
const BACKLOG: u32 = 4096;
const HANDSHAKE_DEADLINE: Duration = Duration::from_secs(10);
/// A client whose host died says nothing, and would keep its seat for good.
const KEEPALIVE: TcpKeepalive = TcpKeepalive::new().with_time(Duration::from_secs(60));

/// The current certificate, which a reload can replace.
pub(super) type Tls = Arc<ArcSwapOption<ServerConfig>>;

type Stream = Either<TcpStream, Box<tokio_rustls::server::TlsStream<TcpStream>>>;

/// Raises the limit on open files, and gives the number of clients that it leaves room for.
pub(super) fn make_room_for_clients() -> usize {
    let wanted = MAX_CLIENTS as u64 + RESERVED_FILES;
    let files = rlimit::increase_nofile_limit(wanted).unwrap_or(wanted);
    let clients = MAX_CLIENTS.min((files - RESERVED_FILES.min(files / 4)) as usize);
    if clients < MAX_CLIENTS {
        tracing::warn!(
            "{files} open files leave room for {clients} clients; raise `ulimit -Hn` to {wanted} for more"
        );
    }
    clients
}

pub(super) fn load_certificate(files: &TlsFiles) -> Result<Arc<ServerConfig>> {
    files.load().map_err(|(key, problem)| anyhow!("{key}: {problem}"))
}

pub(super) fn bind(address: SocketAddr, setting: &str) -> Result<TcpListener> {
    let listen = || -> io::Result<_> {
        let socket = if address.is_ipv4() { TcpSocket::new_v4() } else { TcpSocket::new_v6() }?;
        // On Windows this would let another program take the port.
        socket.set_reuseaddr(cfg!(unix))?;
        socket.bind(address)?;
        socket.listen(BACKLOG)
    };
    listen().with_context(|| {
        format!("can't listen on {address}; free that address, or set `{setting}` to another")
    })
}

pub(super) async fn accept_resp(listener: TcpListener, service: Arc<Service>, tls: Tls) {
    let refusals = Arc::new(Semaphore::new(MAX_REFUSALS));
    loop {
        let socket = tokio::select! {
            socket = accept(&listener) => socket,
            () = service.stop.fired() => return,
        };
        let tls = tls.load_full();
        if let Some(seat) = service.clients.admit() {
            let service = Arc::clone(&service);
            tokio::spawn(async move {
                if let Some(stream) = secure(socket, tls).await {
                    resp::serve(stream, service).await;
                }
                drop(seat);
            });
        } else if let Ok(turn) = Arc::clone(&refusals).try_acquire_owned() {
            tokio::spawn(async move {
                if let Some(stream) = secure(socket, tls).await {
                    resp::refuse(stream).await;
                }
                drop(turn);
            });
        }
    }
}

pub(super) async fn accept_http(listener: TcpListener, started: http::Started, tls: Tls) {
    // When full, the oldest connection makes way, so that idle ones can't keep a health check out.
    let mut clients = VecDeque::<JoinHandle<()>>::new();
    loop {
        let socket = accept(&listener).await;
        clients.retain(|client| !client.is_finished());
        if clients.len() >= MAX_HTTP_CLIENTS
            && let Some(oldest) = clients.pop_front()
        {
            oldest.abort();
        }
        let (started, tls) = (Arc::clone(&started), tls.load_full());
        clients.push_back(tokio::spawn(async move {
            if let Some(stream) = secure(socket, tls).await {
                http::serve(stream, started).await;
            }
        }));
    }
}

async fn accept(listener: &TcpListener) -> TcpStream {
    loop {
        match listener.accept().await {
            Ok((socket, _)) => {
                // These fail only for a client that has already gone, which the first read will show.
                let _ = socket.set_nodelay(true);
                let _ = SockRef::from(&socket).set_tcp_keepalive(&KEEPALIVE);
                return socket;
            }
            Err(error)
                if matches!(
                    error.kind(),
                    io::ErrorKind::ConnectionAborted | io::ErrorKind::ConnectionReset
                ) => {}
            Err(error) => {
                tracing::warn!("can't accept a connection: {error}");
                sleep(Duration::from_secs(1)).await;
            }
        }
    }
}

async fn secure(socket: TcpStream, tls: Option<Arc<ServerConfig>>) -> Option<Stream> {
    let Some(config) = tls else { return Some(Either::Left(socket)) };
    // Boxed, so that a plain connection's task has no room set aside for it.
    let handshake = Box::pin(timeout(HANDSHAKE_DEADLINE, TlsAcceptor::from(config).accept(socket)));
    let stream = handshake
        .await
        .ok()?
        .inspect_err(|error| tracing::debug!("a TLS handshake failed: {error}"));
    Some(Either::Right(Box::new(stream.ok()?)))
}
