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
                Socket::new(tls::secure(connector, to, stream).await?, to.clone())
            }
        })
    }
}

#[cfg(feature = "tls")]
mod tls {
    use std::sync::Arc;

    use rustls::pki_types::ServerName;
    use rustls::{ClientConfig, RootCertStore};
    use tokio::net::TcpStream;
    use tokio_rustls::TlsConnector;
    use tokio_rustls::client::TlsStream;

    use super::{Address, StoreError};

    /// Names its own provider, since the process-wide one is the application's to choose.
    pub async fn connector() -> Result<TlsConnector, StoreError> {
        let found = tokio::task::spawn_blocking(rustls_native_certs::load_native_certs).await;
        let mut roots = RootCertStore::empty();
        roots.add_parsable_certificates(found.unwrap_or_default().certs);
        if roots.is_empty() {
            let remedy = "install ca-certificates, or set SSL_CERT_FILE to a PEM file";
            return Err(StoreError::Misconfigured(
                format!("found no root certificates for TLS; {remedy}").into(),
            ));
        }
        #[allow(deprecated, reason = "ring lacks only post-quantum key exchange")]
        let provider = Arc::new(rustls::crypto::ring::default_provider());
        let config = ClientConfig::builder_with_provider(provider)
            .with_safe_default_protocol_versions()
            .expect("ring has the default versions")
            .with_root_certificates(roots)
            .with_no_client_auth();
        Ok(Arc::new(config).into())
    }

    pub async fn secure(
        connector: &TlsConnector,
        to: &Address,
        stream: TcpStream,
    ) -> Result<TlsStream<TcpStream>, StoreError> {
        let name =
            ServerName::try_from(to.host.clone()).map_err(|error| to.misconfigured(error))?;
        connector.connect(name, stream).await.map_err(|error| {
            match error.get_ref().and_then(|inner| inner.downcast_ref()) {
                Some(rustls::Error::InvalidCertificate(_)) => to.misconfigured(format_args!(
                    "{error}; check the host name, and name a private authority in SSL_CERT_FILE"
                )),
                Some(rustls::Error::InvalidMessage(_)) => {
                    to.misconfigured("it doesn't speak TLS; check the port, or use redis://")
                }
                _ => to.unreachable(error),
            }
        })
    }
}
