//! The sources of truth that routes load from: SQL databases and HTTP services.
//!
//! This crate is a part of the `seawall` server, and its API may change in any release.

mod address;
mod failure;
pub mod follow;
pub mod http;
mod options;
pub mod sql;
mod suggest;
pub mod template;
mod tls;

use std::sync::Arc;
use std::time::Duration;

pub use address::{Address, is_secret, url_for_config};
pub use failure::Failure;
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};
use reqwest::header::HeaderMap;
pub use suggest::suggest;

/// How long an origin gets to accept a connection.
const CONNECT_TIMEOUT: Duration = Duration::from_secs(5);

/// Finds a dead peer, and keeps a firewall from forgetting an idle connection.
const KEEPALIVE: Duration = Duration::from_secs(15);

/// The way to one origin.
#[derive(Clone)]
pub enum Client {
    Sql(Arc<sql::Database>),
    Http(Arc<http::Service>),
}

impl Client {
    /// Makes no connection yet.
    pub fn new(address: &Address, headers: &HeaderMap) -> Result<Self, String> {
        Ok(match address {
            Address::Http(remote) => Self::Http(Arc::new(http::Service::new(remote, headers)?)),
            database => Self::Sql(sql::Database::new(sql::Driver::of(database)?)),
        })
    }

    /// Whether the origin can be reached, and lets us in.
    pub async fn check(&self) -> Result<(), Failure> {
        match self {
            Self::Sql(database) => database.check().await,
            Self::Http(service) => service.check().await,
        }
    }
}

/// Makes `text` plain data in any part of a URL.
pub fn escape(text: &str) -> String {
    const RESERVED: &AsciiSet =
        &NON_ALPHANUMERIC.remove(b'-').remove(b'.').remove(b'_').remove(b'~');
    utf8_percent_encode(text, RESERVED).to_string()
}

async fn connect_in_time<T>(
    connect: impl Future<Output = Result<T, Failure>>,
) -> Result<T, Failure> {
    let late = |_| Failure::Unreachable(format!("no connection within {CONNECT_TIMEOUT:?}"));
    tokio::time::timeout(CONNECT_TIMEOUT, connect).await.map_err(late)?
}
