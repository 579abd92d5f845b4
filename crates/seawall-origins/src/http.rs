//! An HTTP service as an origin.

use std::sync::Arc;

use reqwest::StatusCode;
use reqwest::header::{ACCEPT_ENCODING, CONTENT_ENCODING, HeaderMap, HeaderValue};
use rustls::ClientConfig;
use rustls::pki_types::ServerName;
use seawall::MAX_VALUE_LEN;
use tokio::net::TcpStream;
use tokio_rustls::TlsConnector;
use url::{Position, Url};

use super::address::Remote;
use super::failure::with_causes;
use super::{CONNECT_TIMEOUT, Failure, KEEPALIVE, connect_in_time, escape};
use crate::template::{Pattern, Piece};

pub struct Service {
    base: Url,
    tls: Arc<ClientConfig>,
    client: reqwest::Client,
}

impl Service {
    pub(super) fn new(remote: &Remote, headers: &HeaderMap) -> Result<Self, String> {
        let tls = remote.tls.client_config()?;
        let mut headers = headers.clone();
        // Without it, a service may choose any encoding.
        headers.entry(ACCEPT_ENCODING).or_insert(HeaderValue::from_static("identity"));
        let client = reqwest::Client::builder()
            .user_agent(concat!("seawall/", env!("CARGO_PKG_VERSION")))
            .default_headers(headers)
            .tls_backend_preconfigured(tls.clone())
            // Either would send the headers to a host that the config doesn't name.
            .redirect(reqwest::redirect::Policy::none())
            .no_proxy()
            .connect_timeout(CONNECT_TIMEOUT)
            .tcp_keepalive(KEEPALIVE)
            .build()
            .map_err(|error| with_causes(&error))?;
        Ok(Self { base: remote.url.clone(), tls: Arc::new(tls), client })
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
        let url = self.url(&path.fill(|position| escape(values[position])));
        let mut response = match self.client.get(&url).send().await {
            // The service may have closed an idle connection just as it was taken, and a GET is
            // safe to repeat.
            Err(error) if error.is_request() && !error.is_connect() => {
                self.client.get(&url).send().await
            }
            response => response,
        }
        .map_err(transport_failure)?;

        let status = response.status();
        if status != StatusCode::OK {
            // A connection is only used again once its body has been read.
            if response.content_length().is_some_and(|length| length <= 64 << 10) {
                let _ = response.bytes().await;
            }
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
