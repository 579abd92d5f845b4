//! Gives each client of the two ports a task, up to their limits.

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Result, anyhow};
use arc_swap::ArcSwapOption;
use rustls::ServerConfig;
use tokio::sync::Semaphore;
use tokio::task::JoinHandle;
use tokio::time::timeout;
use tokio_rustls::TlsAcceptor;
use tokio_util::either::Either;

use super::listener::{Listener, Socket};
use crate::config::TlsFiles;
use crate::service::Service;
use crate::{http, resp};

const MAX_CLIENTS: usize = 10_000;
const MAX_HTTP_CLIENTS: usize = 256;
/// How many clients can be told at once that the server is full. Others are just closed.
const MAX_REFUSALS: usize = 64;
/// Open files that clients may not use up. They are for the store, the origins and the `http` port.
const RESERVED_FILES: u64 = 2_000;
const HANDSHAKE_DEADLINE: Duration = Duration::from_secs(10);

/// The current certificate, which a reload can replace.
pub(super) type Tls = Arc<ArcSwapOption<ServerConfig>>;

type Stream = Either<Socket, Box<tokio_rustls::server::TlsStream<Socket>>>;

/// Raises the limit on open files, and gives the number of clients that it leaves room for.
pub(super) fn raise_file_limit() -> usize {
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

pub(super) async fn resp_clients(listener: Listener, service: Arc<Service>, tls: Tls) {
    let refusals = Arc::new(Semaphore::new(MAX_REFUSALS));
    loop {
        let socket = tokio::select! {
            socket = listener.accept() => socket,
            () = service.stop.fired() => return,
        };
        let tls = tls.load_full();
        if let Some(permit) = service.clients.admit() {
            let service = Arc::clone(&service);
            tokio::spawn(async move {
                if let Some(stream) = handshake(socket, tls).await {
                    resp::serve(stream, service).await;
                }
                drop(permit);
            });
        } else if let Ok(permit) = Arc::clone(&refusals).try_acquire_owned() {
            tokio::spawn(async move {
                if let Some(stream) = handshake(socket, tls).await {
                    resp::refuse(stream).await;
                }
                drop(permit);
            });
        }
    }
}

pub(super) async fn http_clients(listener: Listener, service: http::ServiceCell, tls: Tls) {
    // When full, the oldest connection makes way, so that idle ones can't keep a health check out.
    let mut clients = VecDeque::<JoinHandle<()>>::new();
    loop {
        let socket = listener.accept().await;
        clients.retain(|client| !client.is_finished());
        if clients.len() >= MAX_HTTP_CLIENTS
            && let Some(oldest) = clients.pop_front()
        {
            oldest.abort();
        }
        let (service, tls) = (Arc::clone(&service), tls.load_full());
        clients.push_back(tokio::spawn(async move {
            if let Some(stream) = handshake(socket, tls).await {
                http::serve(stream, service).await;
            }
        }));
    }
}

/// Does the TLS handshake, if TLS is on. `None` if that fails.
async fn handshake(socket: Socket, tls: Option<Arc<ServerConfig>>) -> Option<Stream> {
    let Some(config) = tls else { return Some(Either::Left(socket)) };
    // Boxed, so that a plain connection's task has no room set aside for it.
    let accepting = Box::pin(timeout(HANDSHAKE_DEADLINE, TlsAcceptor::from(config).accept(socket)));
    let stream = accepting
        .await
        .ok()?
        .inspect_err(|error| tracing::debug!("a TLS handshake failed: {error}"));
    Some(Either::Right(Box::new(stream.ok()?)))
}
