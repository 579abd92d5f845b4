//! An HTTP service as an origin.

use std::sync::Arc;
use std::time::{Duration, SystemTime};

use parking_lot::Mutex;
use reqwest::header::{
    ACCEPT_ENCODING, CONTENT_ENCODING, DATE, HeaderMap, HeaderValue, RETRY_AFTER,
};
use reqwest::{Client, Response, StatusCode};
use rustls::ClientConfig;
use rustls::pki_types::ServerName;
use seawall::MAX_VALUE_LEN;
use tokio::net::TcpStream;
use tokio::time::{Instant, timeout};
use tokio_rustls::TlsConnector;
use url::{Position, Url};

use crate::address::Remote;
use crate::failure::with_causes;
use crate::template::{Pattern, Piece};
use crate::{CONNECT_TIMEOUT, Failure, KEEPALIVE, connect_in_time, escape};

const MAX_HEADERS: usize = 1000;

/// A connection is used again only if its last body was read to the end. An unwanted body that
/// takes longer than this costs more than a new connection.
const DRAIN_TIMEOUT: Duration = Duration::from_millis(200);

/// A longer `Retry-After` is cut to this, since a service is often back sooner than it said.
const MAX_PAUSE: Duration = Duration::from_secs(60);

pub struct Service {
    base: Url,
    tls: Arc<ClientConfig>,
    headers: HeaderMap,
    /// It holds the idle connections.
    client: Mutex<Arc<Client>>,
    /// Until when the service has asked to be left alone.
    paused_until: Mutex<Instant>,
}

impl Service {
    pub(crate) fn new(remote: &Remote<Url>, headers: &HeaderMap) -> Result<Self, String> {
        let tls = remote.tls.client_config()?;
        let mut headers = headers.clone();
        // Without it, a service may choose any encoding.
        headers.entry(ACCEPT_ENCODING).or_insert(HeaderValue::from_static("identity"));
        let client = new_client(&tls, &headers).map_err(|error| with_causes(&error))?;
        Ok(Self {
            base: remote.url.clone(),
            tls: Arc::new(tls),
            headers,
            client: Mutex::new(client),
            paused_until: Mutex::new(Instant::now()),
        })
    }

    /// Connects without a request, since no path is known to be there.
    pub(super) async fn check(&self) -> Result<(), Failure> {
        let host = self.base.host_str().unwrap_or_default().trim_matches(['[', ']']);
        let connect = async {
            let stream =
                TcpStream::connect((host, self.base.port_or_known_default().unwrap_or_default()))
                    .await?;
            if self.base.scheme() == "https" {
                let name = ServerName::try_from(host.to_owned()).map_err(std::io::Error::other)?;
                TlsConnector::from(self.tls.clone()).connect(name, stream).await?;
            }
            std::io::Result::Ok(())
        };
        connect_in_time(async { connect.await.map_err(|error| Failure::of_transport(&error)) })
            .await
    }

    /// The body at `path`, filled in with `values`.
    pub async fn load(&self, path: &Pattern, values: &[&str]) -> Result<Option<Vec<u8>>, Failure> {
        if leaves_its_place(path, values) {
            return Ok(None);
        }
        let pause = self.paused_until.lock().saturating_duration_since(Instant::now());
        if !pause.is_zero() {
            let seconds = pause.as_secs() + 1;
            return Err(Failure::Busy(format!("the origin's Retry-After has {seconds}s to run")));
        }
        let url = self.url(&path.fill(|position| escape(values[position])));
        let mut response = self.get(&url).await.map_err(transport_failure)?;

        let status = response.status();
        if status != StatusCode::OK {
            if let Some(pause) = retry_after(&response) {
                let mut until = self.paused_until.lock();
                *until = (*until).max(Instant::now() + pause.min(MAX_PAUSE));
            }
            let drain = async { while let Ok(Some(_)) = response.chunk().await {} };
            let _ = timeout(DRAIN_TIMEOUT, drain).await;
            return absence(status);
        }
        refuse_encoding(response.headers())?;
        if response.content_length().is_some_and(|length| length > MAX_VALUE_LEN as u64) {
            return Err(Failure::too_large());
        }
        let mut body = Vec::with_capacity(response.content_length().unwrap_or(0) as usize);
        while let Some(chunk) = response.chunk().await.map_err(transport_failure)? {
            if body.len() + chunk.len() > MAX_VALUE_LEN {
                return Err(Failure::too_large());
            }
            body.extend_from_slice(&chunk);
        }
        Ok(Some(body))
    }

    async fn get(&self, url: &str) -> reqwest::Result<Response> {
        let client = self.client.lock().clone();
        // This future is dropped if the load times out.
        let unanswered = scopeguard::guard((), |()| self.drop_idle_connections(&client));
        let response = match client.get(url).send().await {
            // The service may have closed an idle connection just as it was taken, and a GET is
            // safe to repeat.
            Err(error) if error.is_request() && !error.is_connect() => client.get(url).send().await,
            response => response,
        };
        scopeguard::ScopeGuard::into_inner(unanswered);
        response
    }

    /// After a failover, connections to the old server may be neither closed nor answered, and each
    /// would cost a load its whole time.
    fn drop_idle_connections(&self, unanswered: &Arc<Client>) {
        let mut client = self.client.lock();
        if Arc::ptr_eq(&client, unanswered)
            && let Ok(fresh) = new_client(&self.tls, &self.headers)
        {
            *client = fresh;
        }
    }

    fn url(&self, path: &str) -> String {
        let base = self.base[..Position::AfterPath].trim_end_matches('/');
        match self.base.query() {
            Some(query) => {
                format!("{base}{path}{}{query}", if path.contains('?') { '&' } else { '?' })
            }
            None => format!("{base}{path}"),
        }
    }
}

fn new_client(tls: &ClientConfig, headers: &HeaderMap) -> reqwest::Result<Arc<Client>> {
    let builder = Client::builder()
        .user_agent(concat!("seawall/", env!("CARGO_PKG_VERSION")))
        .default_headers(headers.clone())
        .tls_backend_preconfigured(tls.clone())
        // Either would send the headers to a host that the config doesn't name.
        .redirect(reqwest::redirect::Policy::none())
        .no_proxy()
        .http1_max_headers(MAX_HEADERS)
        .connect_timeout(CONNECT_TIMEOUT)
        .tcp_keepalive(KEEPALIVE);
    builder.build().map(Arc::new)
}

/// How long an overloaded service asks for no requests.
fn retry_after(response: &Response) -> Option<Duration> {
    if !matches!(response.status(), StatusCode::TOO_MANY_REQUESTS | StatusCode::SERVICE_UNAVAILABLE)
    {
        return None;
    }
    let header = |name| response.headers().get(name)?.to_str().ok();
    let date = |name| httpdate::parse_http_date(header(name)?).ok();
    if let Ok(seconds) = header(RETRY_AFTER)?.parse() {
        return Some(Duration::from_secs(seconds));
    }
    // A date is by the service's own clock.
    date(RETRY_AFTER)?.duration_since(date(DATE).unwrap_or_else(SystemTime::now)).ok()
}

/// Whether a value would name another resource: a parent, or the collection itself.
fn leaves_its_place(path: &Pattern, values: &[&str]) -> bool {
    let mut before_query = path
        .0
        .iter()
        .take_while(|piece| !matches!(piece, Piece::Literal(text) if text.contains('?')));
    // Some servers decode an escaped slash before they resolve dots.
    let has_dots = |value: &&str| value.split(['/', '\\']).any(|part| matches!(part, "." | ".."));
    values.iter().any(has_dots)
        || before_query.any(|piece| matches!(piece, Piece::Value(at) if values[*at].is_empty()))
}

/// A value has no headers, so a client couldn't tell that it is compressed.
fn refuse_encoding(headers: &HeaderMap) -> Result<(), Failure> {
    let is_plain =
        |name: &HeaderValue| name.is_empty() || name.as_bytes().eq_ignore_ascii_case(b"identity");
    match headers.get_all(CONTENT_ENCODING).iter().find(|name| !is_plain(name)) {
        None => Ok(()),
        Some(name) => Err(Failure::Data(format!(
            "the origin answered with Content-Encoding {name:?}, and Seawall doesn't decompress; \
             have it send the body as it is"
        ))),
    }
}

fn absence(status: StatusCode) -> Result<Option<Vec<u8>>, Failure> {
    let answer = format!("the origin answered {status}");
    match status.as_u16() {
        404 | 410 => Ok(None),
        401 | 407 => Err(Failure::Barred(format!("{answer}; check its `headers`"))),
        408 | 429 | 500.. => Err(Failure::Busy(answer)),
        300..=399 => Err(Failure::Data(format!(
            "{answer}; redirects aren't followed, so name the final address"
        ))),
        _ => Err(Failure::Data(answer)),
    }
}

fn transport_failure(error: reqwest::Error) -> Failure {
    Failure::of_transport(&error.without_url())
}
