//! TCP, with or without TLS.

use crate::store::StoreError;
use crate::store::net::{Address, Socket};

#[derive(Clone)]
pub enum Transport {
    Plain,
    #[cfg(feature = "tls")]
    Tls(tokio_rustls::TlsConnector),
}

impl Transport {
    pub async fn new(tls: bool) -> Result<Self, StoreError> {
        match tls {
            false => Ok(Self::Plain),
            #[cfg(feature = "tls")]
            true => tls::connector().await.map(Self::Tls),
            #[cfg(not(feature = "tls"))]
            true => Err(crate::store::needs_feature("tls")),
        }
    }

    pub async fn open(&self, to: &Address) -> Result<Socket, StoreError> {
        let stream = to.connect().await?;
        Ok(match self {
            Self::Plain => Socket::new(stream, to.clone()),
            #[cfg(feature = "tls")]
            Self::Tls(connector) => {
                let stream = tls::secure(connector, to, stream).await?;
                let mut socket = Socket::new(stream, to.clone());
                socket.explain = tls::explain;
                socket
            }
        })
    }
}

#[cfg(feature = "tls")]
mod tls {
    use std::path::Path;
    use std::sync::Arc;
    use std::{env, fs, io};

    use rustls::pki_types::ServerName;
    use rustls::{AlertDescription, ClientConfig, RootCertStore};
    use tokio::net::TcpStream;
    use tokio_rustls::TlsConnector;
    use tokio_rustls::client::TlsStream;

    use super::{Address, StoreError};

    /// Names its own provider, since the process-wide one is the application's to choose.
    pub async fn connector() -> Result<TlsConnector, StoreError> {
        let roots = tokio::task::spawn_blocking(roots).await;
        let roots = roots.map_err(|error| StoreError::Unreachable(error.to_string().into()))??;
        #[allow(deprecated, reason = "ring lacks only post-quantum key exchange")]
        let provider = Arc::new(rustls::crypto::ring::default_provider());
        let config = ClientConfig::builder_with_provider(provider)
            .with_safe_default_protocol_versions()
            .expect("ring has the default versions")
            .with_root_certificates(roots)
            .with_no_client_auth();
        Ok(Arc::new(config).into())
    }

    fn roots() -> Result<RootCertStore, StoreError> {
        let found = rustls_native_certs::load_native_certs();
        let mut roots = RootCertStore::empty();
        roots.add_parsable_certificates(found.certs);
        let mut faults: Vec<_> = found.errors.iter().map(ToString::to_string).collect();
        if let Some(file) = env::var_os("SSL_CERT_FILE") {
            let file = Path::new(&file);
            let mut note = |fault| faults.push(format!("SSL_CERT_FILE is {file:?}, which {fault}"));
            // The loader skips what it doesn't take for PEM, and says nothing.
            match fs::read(file) {
                Ok(bytes) if bytes.starts_with("\u{feff}-".as_bytes()) => {
                    note("begins with a byte order mark; save it without one");
                }
                Ok(_) if roots.is_empty() => note("holds no certificate in PEM form"),
                Ok(_) => {}
                Err(_) => note("can't be read"),
            }
        }
        let faults = faults.join("; ");
        if roots.is_empty() {
            let remedy = "install ca-certificates, or set SSL_CERT_FILE to a PEM file";
            let why = if faults.is_empty() { remedy } else { &faults };
            let message = format!("found no root certificates for TLS; {why}");
            return Err(StoreError::Misconfigured(message.into()));
        }
        if !faults.is_empty() {
            tracing::warn!("some root certificates for TLS weren't loaded: {faults}");
        }
        Ok(roots)
    }

    pub async fn secure(
        connector: &TlsConnector,
        to: &Address,
        stream: TcpStream,
    ) -> Result<TlsStream<TcpStream>, StoreError> {
        let name =
            ServerName::try_from(to.host.clone()).map_err(|error| to.misconfigured(error))?;
        connector.connect(name, stream).await.map_err(|error| match cause_of(&error) {
            Some(rustls::Error::InvalidCertificate(_)) => to.misconfigured(format_args!(
                "{error}; check the host name, and name a private authority in SSL_CERT_FILE"
            )),
            Some(rustls::Error::InvalidMessage(_)) => {
                to.misconfigured("it doesn't speak TLS; check the port, or use redis://")
            }
            _ => explain(to, error),
        })
    }

    /// Under TLS 1.3, a server's objection to us comes only with the first read.
    pub fn explain(to: &Address, error: io::Error) -> StoreError {
        let remedy = "which Seawall doesn't send; set tls-auth-clients no";
        match cause_of(&error) {
            Some(rustls::Error::AlertReceived(AlertDescription::CertificateRequired)) => {
                to.misconfigured(format_args!("it wants a client certificate, {remedy}"))
            }
            // TLS 1.2 has only this alert, which has other causes too.
            Some(rustls::Error::AlertReceived(AlertDescription::HandshakeFailure)) => {
                to.unreachable(format_args!("{error}; it may want a client certificate, {remedy}"))
            }
            _ => to.unreachable(error),
        }
    }

    fn cause_of(error: &io::Error) -> Option<&rustls::Error> {
        error.get_ref()?.downcast_ref()
    }
}
