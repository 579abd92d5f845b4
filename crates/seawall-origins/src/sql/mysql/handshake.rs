//! Connects to MySQL, and starts TLS.
//!
//! MySQL counts the handshakes that a host breaks off. After 100 in a row it blocks that host for
//! every user, the application included. It doesn't count a refused login. So when Seawall won't
//! trust a server with its password, it logs in as nobody, and lets the server refuse.

use std::io;
use std::sync::Arc;
use std::time::Duration;

use mysql_common::collations::CollationId;
use mysql_common::constants::CapabilityFlags as Flags;
use mysql_common::io::ParseBuf;
use mysql_common::packets::{HandshakePacket, SslRequest};
use parking_lot::Mutex;
use rustls::client::danger::ServerCertVerifier;
use rustls::pki_types::{CertificateDer, ServerName, UnixTime};
use seawall::tls::Verifier;
use seawall::url::Url;
use socket2::{SockRef, TcpKeepalive};
use tokio::net::TcpStream;
use tokio::time::Instant;
use tokio_rustls::TlsConnector;

use super::error::Error;
use super::login::{Channel, Login};
use super::settings::{Account, Server, Settings};
use super::wire::{MAX_PACKET, Wire, serialize};
use crate::address::Remote;
use crate::tls::Mode;
use crate::{Failure, KEEPALIVE};

const CAPABILITIES: Flags = Flags::CLIENT_PROTOCOL_41
    .union(Flags::CLIENT_SECURE_CONNECTION)
    .union(Flags::CLIENT_LONG_PASSWORD)
    .union(Flags::CLIENT_TRANSACTIONS)
    .union(Flags::CLIENT_MULTI_STATEMENTS)
    .union(Flags::CLIENT_MULTI_RESULTS)
    .union(Flags::CLIENT_PLUGIN_AUTH);

pub(super) struct Connector {
    settings: Settings,
    mode: Mode,
    /// It accepts any certificate, so that the handshake ends. Then `verifier` is asked.
    tls: TlsConnector,
    verifier: Verifier,
    backoff: Mutex<Option<Backoff>>,
}

/// Where TLS itself fails, there is no way to finish the handshake. So each try waits twice as long
/// as the one before, which keeps them far below 100.
struct Backoff {
    failure: Failure,
    pause: Duration,
    until: Instant,
}

impl Connector {
    pub fn new(remote: &Remote<Url>) -> Result<Self, String> {
        let settings = Settings::read(&remote.url)?;
        if let (Server::Socket(_), Mode::Require(_)) = (&settings.server, remote.tls.mode) {
            return Err("a `socket` has no TLS; name a host in its place".into());
        }
        Ok(Self {
            settings,
            mode: remote.tls.mode,
            tls: Arc::new(remote.tls.unverified_client_config()?).into(),
            verifier: remote.tls.verifier()?,
            backoff: Mutex::default(),
        })
    }

    /// Also gives the server's id for the connection.
    pub async fn connect(&self) -> Result<(Wire, u32), Failure> {
        if let Some(backoff) = self.backoff.lock().as_ref().filter(|it| Instant::now() < it.until) {
            return Err(backoff.failure.clone());
        }
        let connected = self.shake_hands().await;
        let mut backoff = self.backoff.lock();
        match connected {
            Ok(connected) => {
                *backoff = None;
                Ok(connected)
            }
            Err(Error::Declined(failure)) => Err(failure),
            Err(Error::Io(error)) if seawall::tls::cause(&error).is_some() => {
                let (failure, now) = (Failure::of_transport(&error), Instant::now());
                // Tries that ran side by side count as one.
                if backoff.as_ref().is_none_or(|last| last.until <= now) {
                    let pause = backoff.as_ref().map_or(Duration::from_secs(1), |it| 2 * it.pause);
                    *backoff =
                        Some(Backoff { failure: failure.clone(), pause, until: now + pause });
                }
                Err(failure)
            }
            Err(error) => Err(Failure::from(error)
                .in_connecting("check the user, password and database in the URL")),
        }
    }

    async fn shake_hands(&self) -> Result<(Wire, u32), Error> {
        let mut wire = self.open().await?;
        let greeting = ParseBuf(wire.read().await?).parse::<HandshakePacket>(())?.into_owned();
        let mut capabilities = greeting.capabilities() & CAPABILITIES;
        // MySQL takes these from the request for TLS, so they must be complete before it.
        capabilities.set(Flags::CLIENT_CONNECT_WITH_DB, !self.settings.account.database.is_empty());
        let offers_tls = greeting.capabilities().contains(Flags::CLIENT_SSL);

        let (channel, refusal) = match (&self.settings.server, self.mode) {
            (Server::Socket(_), _) => (Channel::Socket, None),
            (Server::Tcp { host, .. }, Mode::Prefer | Mode::Require(_)) if offers_tls => {
                capabilities |= Flags::CLIENT_SSL;
                let collation = CollationId::UTF8MB4_GENERAL_CI as u8;
                wire.write(&serialize(&SslRequest::new(
                    capabilities,
                    MAX_PACKET as u32,
                    collation,
                )))
                .await?;
                let name = ServerName::try_from(host.clone()).map_err(io::Error::other)?;
                let certificates;
                (wire, certificates) = wire.start_tls(&self.tls, name.clone()).await?;
                (Channel::Tls, self.verify(&certificates, &name).err())
            }
            (_, Mode::Require(_)) => (Channel::Plain, Some(Failure::lacks_tls())),
            (_, Mode::Prefer | Mode::Disable) => (Channel::Plain, None),
        };

        let nobody = Account::default();
        let account = if refusal.is_some() { &nobody } else { &self.settings.account };
        let outcome = Login::new(account, channel, &greeting).run(&mut wire, capabilities).await;
        match refusal {
            Some(refusal) => Err(Error::Declined(refusal)),
            None => outcome.map(|()| (wire, greeting.connection_id())),
        }
    }

    async fn open(&self) -> io::Result<Wire> {
        match &self.settings.server {
            Server::Tcp { host, port } => {
                let stream = TcpStream::connect((host.as_str(), *port)).await?;
                stream.set_nodelay(true)?;
                SockRef::from(&stream)
                    .set_tcp_keepalive(&TcpKeepalive::new().with_time(KEEPALIVE))?;
                Ok(Wire::new(stream))
            }
            #[cfg(unix)]
            Server::Socket(path) => Ok(Wire::new(tokio::net::UnixStream::connect(path).await?)),
            #[cfg(not(unix))]
            Server::Socket(_) => Err(io::ErrorKind::Unsupported.into()),
        }
    }

    fn verify(&self, chain: &[CertificateDer], name: &ServerName) -> Result<(), Failure> {
        let verified = match chain {
            [own, others @ ..] => {
                self.verifier.verify_server_cert(own, others, name, &[], UnixTime::now())
            }
            [] => Err(rustls::Error::NoCertificatesPresented),
        };
        verified.map(drop).map_err(|error| Failure::of_transport(&error))
    }
}
