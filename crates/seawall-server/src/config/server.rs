//! The settings of the two ports.

use std::fmt;
use std::net::{Ipv4Addr, SocketAddr};
use std::path::PathBuf;
use std::sync::Arc;

use rustls::ServerConfig;
use seawall::tls;
use serde::de::Error;
use serde::{Deserialize, Deserializer};

use super::error::ConfigError;
use super::section::Section;
use super::values::{parsed, size, text};

const LISTEN_PORT: u16 = 6479;
const HTTP_PORT: u16 = 6480;

/// Where the server listens, whom it lets in, and what they may cost.
#[derive(Clone, PartialEq, Eq, Deserialize)]
#[serde(default)]
pub struct ServerSettings {
    /// The Redis protocol's address.
    #[serde(deserialize_with = "listen_address")]
    pub listen: ListenAddress,
    /// The permissions of the file, where `listen` is a Unix socket.
    #[serde(deserialize_with = "socket_mode")]
    pub socket_mode: u32,
    /// The address of the status page, metrics and health checks.
    #[serde(deserialize_with = "http_address")]
    pub http: SocketAddr,
    /// For both ports.
    #[serde(deserialize_with = "text")]
    pub password: Option<String>,
    #[serde(deserialize_with = "text")]
    tls_cert: Option<String>,
    #[serde(deserialize_with = "text")]
    tls_key: Option<String>,
    /// The bytes that the requests and replies of all connections may hold.
    #[serde(deserialize_with = "size")]
    pub client_memory: usize,
    /// From `tls_cert` and `tls_key`, for both ports.
    #[serde(skip)]
    pub tls: Option<TlsFiles>,
}

impl Default for ServerSettings {
    fn default() -> Self {
        Self {
            listen: ListenAddress::Tcp((Ipv4Addr::LOCALHOST, LISTEN_PORT).into()),
            socket_mode: 0o660,
            http: (Ipv4Addr::LOCALHOST, HTTP_PORT).into(),
            password: None,
            tls_cert: None,
            tls_key: None,
            client_memory: 256 << 20,
            tls: None,
        }
    }
}

/// Where Redis clients connect. It shows as it is written in a config.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum ListenAddress {
    /// An IP address and a port.
    Tcp(SocketAddr),
    /// The file of a Unix socket.
    Unix(PathBuf),
}

impl ListenAddress {
    /// `None` for a Unix socket.
    pub fn port(&self) -> Option<u16> {
        match self {
            Self::Tcp(address) => Some(address.port()),
            Self::Unix(_) => None,
        }
    }
}

impl fmt::Display for ListenAddress {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Tcp(address) => write!(formatter, "{address}"),
            Self::Unix(path) => write!(formatter, "unix:{}", path.display()),
        }
    }
}

/// The server's own certificate.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct TlsFiles {
    /// The chain, in PEM.
    pub cert: PathBuf,
    /// The private key, in PEM.
    pub key: PathBuf,
}

impl ServerSettings {
    pub(super) fn read(top: &Section) -> Result<Self, ConfigError> {
        let mut settings: Self = top.read(&[])?;
        if settings.password.as_deref() == Some("") {
            return Err(top.error("password", "it is empty; give it a value, or remove the line"));
        }
        match &mut settings.listen {
            ListenAddress::Unix(path) => *path = top.place.folder().join(&path),
            &mut ListenAddress::Tcp(address) => settings.check_tcp_listen(address, top)?,
        }
        settings
            .require_password_beyond_loopback(settings.http)
            .map_err(|problem| top.error("http", problem))?;
        settings.tls = TlsFiles::read(&settings, top)?;
        Ok(settings)
    }

    fn check_tcp_listen(&self, listen: SocketAddr, top: &Section) -> Result<(), ConfigError> {
        self.require_password_beyond_loopback(listen)
            .map_err(|problem| top.error("listen", problem))?;
        if listen == self.http && listen.port() != 0 {
            let key = if top.place.has("http") { "http" } else { "listen" };
            return Err(
                top.error(key, "`listen` and `http` are the same address; give each its own port")
            );
        }
        if top.place.has("socket_mode") {
            let problem = "it is for a Unix socket; add `listen = \"unix:PATH\"`, or remove it";
            return Err(top.error("socket_mode", problem));
        }
        Ok(())
    }

    fn require_password_beyond_loopback(&self, address: SocketAddr) -> Result<(), String> {
        if self.password.is_some() || address.ip().to_canonical().is_loopback() {
            return Ok(());
        }
        let remedy = "set SEAWALL_PASSWORD, with `password = \"${SEAWALL_PASSWORD}\"` in a config \
                      file, or listen on 127.0.0.1";
        Err(format!("{address} is beyond loopback, and there is no password; {remedy}"))
    }
}

fn listen_address<'de, D: Deserializer<'de>>(value: D) -> Result<ListenAddress, D::Error> {
    parsed(value, |text| match text.trim().strip_prefix("unix:") {
        // Clients write the same address as `unix:///run/seawall.sock`.
        Some(path) => match path.strip_prefix("//").unwrap_or(path).trim_start() {
            "" => {
                Err("write the socket's path, like \"unix:/run/seawall/seawall.sock\"".to_owned())
            }
            path => Ok(ListenAddress::Unix(path.into())),
        },
        None => tcp_address(text, LISTEN_PORT)
            .map(ListenAddress::Tcp)
            .map_err(|problem| format!("{problem}, or \"unix:PATH\"")),
    })
}

fn http_address<'de, D: Deserializer<'de>>(value: D) -> Result<SocketAddr, D::Error> {
    parsed(value, |text| tcp_address(text, HTTP_PORT))
}

fn tcp_address(text: &str, example_port: u16) -> Result<SocketAddr, String> {
    let address = text.trim().replace("localhost:", "127.0.0.1:").parse();
    address
        .map_err(|_| format!("write an IP address and a port, like \"127.0.0.1:{example_port}\""))
}

/// It must be in quotes, since a bare `660` and `0o660` are different numbers.
fn socket_mode<'de, D: Deserializer<'de>>(value: D) -> Result<u32, D::Error> {
    let digits: String = text(value)?;
    let mode = u32::from_str_radix(digits.trim(), 8).ok().filter(|mode| *mode <= 0o777);
    mode.ok_or_else(|| Error::custom("write three octal digits, as for chmod, like \"660\""))
}

impl TlsFiles {
    fn read(settings: &ServerSettings, top: &Section) -> Result<Option<Self>, ConfigError> {
        let path = |name: &Option<String>| name.as_ref().map(|name| top.place.folder().join(name));
        let (cert, key) = match (path(&settings.tls_cert), path(&settings.tls_key)) {
            (None, None) => return Ok(None),
            (Some(cert), Some(key)) => (cert, key),
            (Some(_), None) => {
                return Err(top.error("tls_cert", "it needs its private key; add `tls_key`"));
            }
            (None, Some(_)) => {
                return Err(top.error("tls_key", "it needs its certificate; add `tls_cert`"));
            }
        };
        let files = Self { cert, key };
        files.load().map_err(|(key, problem)| top.error(key, problem))?;
        Ok(Some(files))
    }

    /// A mistake comes with the config key that it is in.
    pub(crate) fn load(&self) -> Result<Arc<ServerConfig>, (&'static str, String)> {
        let chain = tls::read_certificates(&self.cert).map_err(|problem| ("tls_cert", problem))?;
        let private = tls::read_key(&self.key).map_err(|problem| ("tls_key", problem))?;
        let config = ServerConfig::builder_with_provider(Arc::new(tls::provider()))
            .with_safe_default_protocol_versions()
            .and_then(|builder| builder.with_no_client_auth().with_single_cert(chain, private));
        config.map(Arc::new).map_err(|error| {
            let remedy = "name that certificate's own key";
            ("tls_key", format!("it doesn't go with `tls_cert` ({error}); {remedy}"))
        })
    }
}

impl fmt::Debug for ServerSettings {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut settings = formatter.debug_struct("ServerSettings");
        settings
            .field("listen", &self.listen)
            .field("http", &self.http)
            .field("tls", &self.tls)
            .finish_non_exhaustive()
    }
}
