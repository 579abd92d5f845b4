//! Connects to the first of a URL's hosts that answers, and has the role that it asks for.

use std::net::SocketAddr;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use futures_util::StreamExt;
use futures_util::stream::FuturesUnordered;
use parking_lot::Mutex;
use seawall::url::Url;
use tokio::net::lookup_host;
use tokio::time::{Instant, timeout};
use tokio_postgres::config::{LoadBalanceHosts, SslMode};
use tokio_postgres::{Client, Config, SimpleQueryMessage};
use tokio_postgres_rustls::MakeRustlsConnect;
use tokio_rustls::TlsConnector;
use tokio_util::task::AbortOnDropHandle;

use super::password;
use super::settings::{Host, Role, Settings};
use crate::address::Remote;
use crate::failure::with_causes;
use crate::tls::Mode;
use crate::{CONNECT_TIMEOUT, Failure, KEEPALIVE};

/// How long a silent host is waited for alone, before the next is tried beside it.
const HEAD_START: Duration = Duration::from_secs(1);

/// How long connections begin at a later host, after those before it have failed.
const DETOUR_TIME: Duration = Duration::from_secs(30);

pub(super) struct Connector {
    pub settings: Settings,
    pub tls: MakeRustlsConnect,
    /// The same, for a connection that `tokio-postgres` doesn't make.
    pub plain_tls: TlsConnector,
    mode: Mode,
    /// The position of that later host, and since when.
    detour: Mutex<Option<(usize, Instant)>>,
}

/// A client that is logged in.
pub(super) struct Session {
    pub client: Client,
    /// Carries the client's messages. It says goodbye and ends when the client is dropped.
    pub task: AbortOnDropHandle<Result<(), tokio_postgres::Error>>,
    pub peer: Peer,
    /// What it logged in with.
    pub config: Config,
}

/// Where a session is connected to.
pub(super) enum Peer {
    Tcp { name: String, address: SocketAddr },
    Socket(PathBuf),
}

impl Connector {
    pub fn new(remote: &Remote<Url>) -> Result<Self, String> {
        let mut settings = Settings::read(&remote.url)?;
        settings.config.keepalives_idle(KEEPALIVE);
        let mut tls = remote.tls.client_config()?;
        // `sslnegotiation=direct` needs this.
        tls.alpn_protocols = vec![b"postgresql".into()];
        let (plain_tls, tls) = (Arc::new(tls.clone()).into(), MakeRustlsConnect::new(tls));
        Ok(Self { settings, tls, plain_tls, mode: remote.tls.mode, detour: Mutex::default() })
    }

    pub async fn connect(&self) -> Result<Session, Failure> {
        match self.settings.role {
            Role::PreferStandby => {
                match timeout(CONNECT_TIMEOUT / 2, self.to_any_host(Role::Standby)).await {
                    Ok(Ok(session)) => Ok(session),
                    _ => self.to_any_host(Role::Any).await,
                }
            }
            role => self.to_any_host(role).await,
        }
    }

    /// A lone host is taken whatever it is, so that its being a standby can be reported.
    pub async fn connect_to_primary(&self) -> Result<Session, Failure> {
        self.to_any_host(if self.settings.hosts.len() > 1 { Role::Primary } else { Role::Any })
            .await
    }

    async fn to_any_host(&self, role: Role) -> Result<Session, Failure> {
        let mut order: Vec<_> = (0..self.settings.hosts.len()).collect();
        let detour = self.detour.lock().filter(|(_, since)| since.elapsed() < DETOUR_TIME);
        if self.settings.config.get_load_balance_hosts() == LoadBalanceHosts::Random {
            fastrand::shuffle(&mut order);
        } else if let Some((position, _)) = detour {
            order[..=position].rotate_right(1);
        }
        let first = order[0];
        let tries = order.into_iter().map(|position| async move {
            Ok((position, self.to_host(&self.settings.hosts[position], role).await?))
        });
        let (position, session) = first_success(tries.collect()).await?;
        if position != first {
            *self.detour.lock() = Some((position, Instant::now()));
        }
        Ok(session)
    }

    async fn to_host(&self, host: &Host, role: Role) -> Result<Session, Failure> {
        let tcp = |address| Peer::Tcp { name: host.name.clone(), address };
        let peers = match host.address {
            Some(address) => vec![tcp((address, host.port).into())],
            None if host.name.starts_with('/') => {
                vec![Peer::Socket(format!("{}/.s.PGSQL.{}", host.name, host.port).into())]
            }
            None => {
                let found = lookup_host((host.name.as_str(), host.port)).await;
                found.map_err(|error| Failure::of_transport(&error))?.map(tcp).collect()
            }
        };
        let tries = peers.into_iter().map(|peer| self.log_in(host, peer, role));
        first_success(tries.collect()).await
    }

    async fn log_in(&self, host: &Host, peer: Peer, role: Role) -> Result<Session, Failure> {
        let mut config = self.settings.config.clone();
        config.host(&host.name).port(host.port).ssl_mode(match (&peer, self.mode) {
            (Peer::Socket(_), _) | (_, Mode::Disable) => SslMode::Disable,
            (_, Mode::Prefer) => SslMode::Prefer,
            (_, Mode::Require(_)) => SslMode::Require,
        });
        if let Peer::Tcp { address, .. } = &peer {
            config.hostaddr(address.ip());
        }
        if config.get_password().is_none_or(<[u8]>::is_empty)
            && let Some(password) = password::find(&self.settings, host).await
        {
            config.password(password);
        }
        let (client, connection) = config.connect(self.tls.clone()).await.map_err(refusal)?;
        let task = AbortOnDropHandle::new(tokio::spawn(connection));
        check_role(&client, role).await?;
        Ok(Session { client, task, peer, config })
    }
}

/// Begins each try when the one before it has failed, or has had its head start.
async fn first_success<T>(
    tries: Vec<impl Future<Output = Result<T, Failure>>>,
) -> Result<T, Failure> {
    let (mut waiting, mut running) = (tries.into_iter(), FuturesUnordered::new());
    let mut failure = Failure::Unreachable("the host has no address".into());
    loop {
        running.extend(waiting.next());
        match timeout(HEAD_START, running.next()).await {
            Ok(Some(Ok(success))) => return Ok(success),
            // One host's wrong password says more than another's being down.
            Ok(Some(Err(next))) if failure.is_passing() => failure = next,
            Ok(Some(Err(_))) | Err(_) => {}
            Ok(None) => return Err(failure),
        }
    }
}

async fn check_role(client: &Client, role: Role) -> Result<(), Failure> {
    let (condition, otherwise) = match role {
        Role::Any | Role::PreferStandby => return Ok(()),
        Role::ReadWrite => ("NOT current_setting('transaction_read_only')::bool", "read-only"),
        Role::ReadOnly => ("current_setting('transaction_read_only')::bool", "not read-only"),
        Role::Primary => ("NOT pg_is_in_recovery()", "a standby"),
        Role::Standby => ("pg_is_in_recovery()", "not a standby"),
    };
    let answer =
        client.simple_query(&format!("SELECT 1 WHERE {condition}")).await.map_err(refusal)?;
    if answer.iter().any(|message| matches!(message, SimpleQueryMessage::Row(_))) {
        return Ok(());
    }
    Err(Failure::Unreachable(format!("no host fits `target_session_attrs`: one is {otherwise}")))
}

fn refusal(error: tokio_postgres::Error) -> Failure {
    let text =
        error.as_db_error().map_or_else(|| with_causes(&error), |error| error.message().to_owned());
    // PgBouncer gives every refusal one code, and the driver gives its own errors none.
    let refusals = [
        "authentication",
        "no such database",
        "no such user",
        "invalid configuration",
        "SSL required",
    ];
    let is_refusal =
        error.code().is_some_and(|code| matches!(&code.code()[..2], "28" | "3D" | "42"));
    if is_refusal || refusals.iter().any(|words| text.contains(words)) {
        Failure::Barred(format!("{text}; check the user, password and database in the URL"))
    } else if text.contains("does not support TLS") {
        Failure::lacks_tls()
    } else if error.as_db_error().is_some() {
        Failure::Unreachable(text)
    } else {
        Failure::of_transport(&error)
    }
}
