//! An HTTP origin that counts its requests, and answers as it is told.

use std::collections::HashMap;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use tokio::io::{AsyncBufReadExt, AsyncRead, AsyncWrite, AsyncWriteExt, BufReader};
use tokio::net::TcpListener;
use tokio::sync::watch;
use tokio::task::{JoinHandle, JoinSet};
use tokio_rustls::TlsAcceptor;
use tokio_rustls::rustls::ServerConfig;
use tokio_rustls::rustls::pki_types::pem::PemObject;
use tokio_rustls::rustls::pki_types::{CertificateDer, PrivateKeyDer};

use crate::Certificates;

/// Serves the values that were set, and 404 for any other path.
///
/// An answer is decided when its request arrives, and sent after the gate and the delay:
/// so a slow request gives the old value, as a slow query does.
pub struct HttpOrigin {
    url: String,
    port: u16,
    shared: Arc<Shared>,
    task: JoinHandle<()>,
}

struct Shared {
    state: Mutex<State>,
    is_open: watch::Sender<bool>,
}

#[derive(Default)]
struct State {
    values: HashMap<String, Vec<u8>>,
    fallback: Option<Vec<u8>>,
    status: Option<u16>,
    raw_answer: Option<String>,
    delay: Duration,
    connections: usize,
    requests: HashMap<String, usize>,
    last_head: String,
    running: usize,
    most_running: usize,
}

impl HttpOrigin {
    pub async fn start() -> Self {
        Self::launch(None).await
    }

    pub async fn with_tls(certificates: &Certificates) -> Self {
        let chain = vec![CertificateDer::from_pem_file(&certificates.cert).unwrap()];
        let key = PrivateKeyDer::from_pem_file(&certificates.key).unwrap();
        #[allow(deprecated, reason = "the features of this build leave one provider")]
        let config =
            ServerConfig::builder().with_no_client_auth().with_single_cert(chain, key).unwrap();
        Self::launch(Some(Arc::new(config).into())).await
    }

    async fn launch(tls: Option<TlsAcceptor>) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let port = listener.local_addr().unwrap().port();
        let url = format!("{}://127.0.0.1:{port}", if tls.is_some() { "https" } else { "http" });
        let shared =
            Arc::new(Shared { state: Mutex::default(), is_open: watch::Sender::new(true) });
        let task = tokio::spawn(accept(listener, tls, shared.clone()));
        Self { url, port, shared, task }
    }

    /// Such as `http://127.0.0.1:4711`.
    pub fn url(&self) -> &str {
        &self.url
    }

    pub fn port(&self) -> u16 {
        self.port
    }

    /// Serves `value` at `path`, which is written as on the wire, like `/products/42`.
    pub fn set(&self, path: &str, value: impl Into<Vec<u8>>) {
        self.shared.state().values.insert(path.to_owned(), value.into());
    }

    pub fn remove(&self, path: &str) {
        self.shared.state().values.remove(path);
    }

    /// Serves `value` at every path that has none of its own.
    pub fn set_fallback(&self, value: impl Into<Vec<u8>>) {
        self.shared.state().fallback = Some(value.into());
    }

    /// Answers every request with this status, until it is `None` again. A redirect leads to
    /// `/moved`.
    pub fn set_status(&self, status: Option<u16>) {
        self.shared.state().status = status;
    }

    /// Answers every request with exactly this text, until it is `None` again.
    pub fn set_raw_answer(&self, answer: Option<&str>) {
        self.shared.state().raw_answer = answer.map(str::to_owned);
    }

    /// How many connections have been opened.
    pub fn connections(&self) -> usize {
        self.shared.state().connections
    }

    pub fn set_delay(&self, delay: Duration) {
        self.shared.state().delay = delay;
    }

    /// Holds every answer back until [`open_gate`](Self::open_gate).
    pub fn close_gate(&self) {
        self.shared.is_open.send_replace(false);
    }

    pub fn open_gate(&self) {
        self.shared.is_open.send_replace(true);
    }

    /// How many requests have arrived.
    pub fn requests(&self) -> usize {
        self.shared.state().requests.values().sum()
    }

    pub fn requests_for(&self, path: &str) -> usize {
        self.shared.state().requests.get(path).copied().unwrap_or(0)
    }

    /// The first line and the headers of the latest request.
    pub fn last_request(&self) -> String {
        self.shared.state().last_head.clone()
    }

    /// How many requests are unanswered, with their clients still there.
    pub fn running(&self) -> usize {
        self.shared.state().running
    }

    /// The most that ever ran at once.
    pub fn most_running(&self) -> usize {
        self.shared.state().most_running
    }
}

impl Drop for HttpOrigin {
    fn drop(&mut self) {
        self.task.abort();
    }
}

async fn accept(listener: TcpListener, tls: Option<TlsAcceptor>, shared: Arc<Shared>) {
    let mut connections = JoinSet::new();
    while let Ok((stream, _)) = listener.accept().await {
        shared.state().connections += 1;
        let (tls, shared) = (tls.clone(), shared.clone());
        connections.spawn(async move {
            stream.set_nodelay(true)?;
            match tls {
                Some(tls) => shared.serve(tls.accept(stream).await?).await,
                None => shared.serve(stream).await,
            }
        });
        while connections.try_join_next().is_some() {}
    }
}

impl Shared {
    fn state(&self) -> std::sync::MutexGuard<'_, State> {
        self.state.lock().unwrap()
    }

    async fn serve(&self, stream: impl AsyncRead + AsyncWrite + Unpin) -> std::io::Result<()> {
        let mut stream = BufReader::new(stream);
        loop {
            let mut head = String::new();
            while !head.ends_with("\r\n\r\n") {
                if stream.read_line(&mut head).await? == 0 {
                    return Ok(());
                }
            }
            let (answer, delay) = self.state().answer(head);
            let due = async {
                let _ = self.is_open.subscribe().wait_for(|is_open| *is_open).await;
                if !delay.is_zero() {
                    tokio::time::sleep(delay).await;
                }
            };
            let client_left = tokio::select! {
                () = due => false,
                _ = stream.fill_buf() => true,
            };
            self.state().running -= 1;
            if client_left {
                return Ok(());
            }
            stream.write_all(&answer).await?;
            stream.flush().await?;
        }
    }
}

impl State {
    fn answer(&mut self, head: String) -> (Vec<u8>, Duration) {
        let path = head.split(' ').nth(1).unwrap_or_default().to_owned();
        let (status, body) = match (self.status, self.values.get(&path).or(self.fallback.as_ref()))
        {
            (None, Some(value)) => (200, value.as_slice()),
            (status, _) => (status.unwrap_or(404), &[][..]),
        };
        let start = format!(
            "HTTP/1.1 {status} Status\r\nlocation: /moved\r\ncontent-length: {}\r\n\r\n",
            body.len()
        );
        let answer = match &self.raw_answer {
            Some(answer) => answer.clone().into_bytes(),
            None => [start.as_bytes(), body].concat(),
        };
        *self.requests.entry(path).or_default() += 1;
        self.last_head = head;
        self.running += 1;
        self.most_running = self.most_running.max(self.running);
        (answer, self.delay)
    }
}
