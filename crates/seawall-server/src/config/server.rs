//! The settings of the two ports.

use std::fmt;
use std::net::{Ipv4Addr, SocketAddr};
use std::path::PathBuf;
use std::sync::Arc;

use rustls::ServerConfig;
use rustls::pki_types::PrivateKeyDer;
use rustls::pki_types::pem::PemObject;
use seawall_origins::tls;

use super::ConfigError;
use super::section::Section;

/// Where the server listens, and whom it lets in.
#[derive(Clone, PartialEq, Eq)]
pub struct ServerSettings {
    /// The Redis protocol's address.
    pub listen: SocketAddr,
    /// The address of the status page, metrics and health checks.
    pub http: SocketAddr,
    /// For both ports.
    pub password: Option<String>,
    /// For both ports.
    pub tls: Option<TlsFiles>,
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
        let password = top.text("password")?;
        if password.as_deref() == Some("") {
            return Err(top.error("password", "it is empty; give it a value, or remove the line"));
        }
        let address = |key, port| {
            let parse = |text: &str| {
                let address = text.trim().replace("localhost:", "127.0.0.1:").parse::<SocketAddr>();
                address.map_err(|_| {
                    format!("write an IP address and a port, like \"127.0.0.1:{port}\"")
                })
            };
            let address = top.parsed(key, parse)?.unwrap_or((Ipv4Addr::LOCALHOST, port).into());
            if password.is_none() && !address.ip().to_canonical().is_loopback() {
                let remedy = "add `password = \"${SEAWALL_PASSWORD}\"`, or listen on 127.0.0.1";
                return Err(top.error(
                    key,
                    format_args!(
                        "{address} is beyond loopback, and there is no password; {remedy}"
                    ),
                ));
            }
            Ok(address)
        };
        let (listen, http) = (address("listen", 6479)?, address("http", 6480)?);
        if listen == http && listen.port() != 0 {
            let key = if top.place.has("http") { "http" } else { "listen" };
            return Err(
                top.error(key, "`listen` and `http` are the same address; give each its own port")
            );
        }
        Ok(Self { listen, http, password, tls: TlsFiles::read(top)? })
    }
}

impl TlsFiles {
    fn read(top: &Section) -> Result<Option<Self>, ConfigError> {
        let (cert, key) = match (top.path("tls_cert")?, top.path("tls_key")?) {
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
        // The path isn't quoted, in case the key itself was pasted in its place.
        let private = PrivateKeyDer::from_pem_file(&self.key).map_err(|error| {
            let remedy = "name a PEM file without a passphrase";
            ("tls_key", format!("can't read a private key there ({error}); {remedy}"))
        })?;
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
