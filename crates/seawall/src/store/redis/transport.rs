//! The way to a Redis server: TCP, TLS or a Unix socket.

use std::path::PathBuf;

use crate::store::StoreError;
use crate::store::net::{Address, Socket};

#[derive(Clone)]
pub enum Transport {
    Plain,
    #[cfg(unix)]
    Unix,
    #[cfg(feature = "tls")]
    Tls(tokio_rustls::TlsConnector),
}

/// The PEM files that a URL names.
#[derive(Default, PartialEq)]
pub struct TlsFiles {
    pub authority: Option<PathBuf>,
    pub cert: Option<PathBuf>,
    pub key: Option<PathBuf>,
}

impl Transport {
    pub fn unix() -> Result<Self, StoreError> {
        #[cfg(unix)]
        return Ok(Self::Unix);
        #[cfg(not(unix))]
        Err(crate::store::net::url_mistake("names a Unix socket, which this system lacks"))
    }

    /// `listed` are the servers in the URL.
    #[cfg(feature = "tls")]
    pub async fn tls(files: TlsFiles, listed: Vec<Address>) -> Result<Self, StoreError> {
        let connector = tokio::task::spawn_blocking(move || tls::connector(files, listed)).await;
        let connector = connector.unwrap_or_else(|error| Err(error.to_string()));
        connector.map(Self::Tls).map_err(|problem| StoreError::Misconfigured(problem.into()))
    }

    #[cfg(not(feature = "tls"))]
    pub async fn tls(_: TlsFiles, _: Vec<Address>) -> Result<Self, StoreError> {
        Err(crate::store::needs_feature("tls"))
    }

    pub async fn open(&self, to: &Address) -> Result<Socket, StoreError> {
        match self {
            Self::Plain => Ok(Socket::new(to.connect().await?, to.clone())),
            #[cfg(unix)]
            Self::Unix => {
                let stream = tokio::net::UnixStream::connect(&to.host).await;
                Ok(Socket::new(stream.map_err(|error| to.unreachable(error))?, to.clone()))
            }
            #[cfg(feature = "tls")]
            Self::Tls(connector) => tls::open(connector, to).await,
        }
    }
}

#[cfg(feature = "tls")]
mod tls {
    use std::io;
    use std::sync::Arc;

    use rustls::pki_types::ServerName;
    use rustls::{AlertDescription as Alert, Error};
    use tokio_rustls::TlsConnector;

    use super::{Address, Socket, StoreError, TlsFiles};
    use crate::tls::{self, Check, ClientCertificate, Verifier};

    /// Reads files, and so blocks.
    pub fn connector(files: TlsFiles, listed: Vec<Address>) -> Result<TlsConnector, String> {
        let client = match (files.cert, files.key) {
            (Some(cert), Some(key)) => Some(ClientCertificate { cert, key }),
            (Some(both), None) => Some(ClientCertificate { cert: both.clone(), key: both }),
            (None, Some(_)) => return Err("the store's URL has tls_key; add tls_cert".into()),
            (None, None) => None,
        };
        let authorities = match &files.authority {
            Some(path) => tls::read_certificates(path)?,
            None => tls::system_authorities()?,
        };
        // A cluster or a sentinel may announce IP addresses, under a certificate for the URL's name.
        let aliases = listed.into_iter().filter_map(|it| ServerName::try_from(it.host).ok());
        let verifier =
            Verifier::new(Check::AuthorityAndName, authorities).with_aliases(aliases.collect());
        Ok(Arc::new(tls::client_config(verifier, client.as_ref())?).into())
    }

    pub async fn open(connector: &TlsConnector, to: &Address) -> Result<Socket, StoreError> {
        let name =
            ServerName::try_from(to.host.clone()).map_err(|error| to.misconfigured(error))?;
        let stream = connector.connect(name, to.connect().await?).await;
        let stream = stream.map_err(|error| match tls::cause(&error) {
            Some(Error::InvalidCertificate(_)) => to.misconfigured(format_args!(
                "{error}; check the host name, and name a private authority in the URL's tls_ca \
                 or in SSL_CERT_FILE"
            )),
            Some(Error::InvalidMessage(_)) => {
                to.misconfigured("it doesn't speak TLS; check the port, or turn TLS on there")
            }
            _ => explain_alert(to, error),
        })?;
        let mut socket = Socket::new(stream, to.clone());
        // Under TLS 1.3, a server's objection to the client comes only with the first read.
        socket.explain_read_error = explain_alert;
        Ok(socket)
    }

    fn explain_alert(to: &Address, error: io::Error) -> StoreError {
        let remedy = "add ?tls_cert=FILE&tls_key=FILE to the store's URL";
        let Some(Error::AlertReceived(alert)) = tls::cause(&error) else {
            return to.unreachable(error);
        };
        match alert {
            Alert::CertificateRequired => {
                to.misconfigured(format_args!("it wants a client certificate; {remedy}"))
            }
            Alert::UnknownCA
            | Alert::BadCertificate
            | Alert::CertificateExpired
            | Alert::UnsupportedCertificate
            | Alert::DecryptError => to.misconfigured(format_args!(
                "it rejects the client certificate ({error}); name one that it trusts in tls_cert"
            )),
            // TLS 1.2 has only this alert for a missing certificate, and it has other causes too.
            Alert::HandshakeFailure => to.unreachable(format_args!(
                "{error}; it may want a client certificate, so {remedy}"
            )),
            _ => to.unreachable(error),
        }
    }
}
