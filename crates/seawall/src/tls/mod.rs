//! The client's side of TLS, for stores and origins alike.
//!
//! This module is public for Seawall's other crates only, and changes without notice.

mod verifier;

use std::error::Error;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::{fs, io};

use parking_lot::Mutex;
use rustls::client::ResolvesClientCert;
use rustls::crypto::CryptoProvider;
use rustls::pki_types::pem::{self, PemObject};
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use rustls::sign::CertifiedKey;
use rustls::{ClientConfig, SignatureScheme};

pub use self::verifier::{Check, Verifier};

/// Named in each config, since the process-wide provider is the application's to choose.
#[allow(deprecated, reason = "ring lacks only post-quantum key exchange")]
pub fn provider() -> CryptoProvider {
    rustls::crypto::ring::default_provider()
}

/// Fails if the client certificate can't be read.
pub fn client_config(
    verifier: Verifier,
    client: Option<&ClientCertificate>,
) -> Result<ClientConfig, String> {
    let builder = ClientConfig::builder_with_provider(Arc::new(provider()))
        .with_safe_default_protocol_versions()
        .expect("ring has the default versions")
        .dangerous()
        .with_custom_certificate_verifier(Arc::new(verifier));
    let Some(files) = client.cloned() else { return Ok(builder.with_no_client_auth()) };
    let latest = Mutex::new(files.read()?);
    Ok(builder.with_client_cert_resolver(Arc::new(Renewed { files, latest })))
}

/// The authorities that the system trusts, or those in `SSL_CERT_FILE` and `SSL_CERT_DIR`.
pub fn system_authorities() -> Result<Vec<CertificateDer<'static>>, String> {
    let found = rustls_native_certs::load_native_certs();
    let errors: String = found.errors.iter().map(|error| format!(" ({error})")).collect();
    if found.certs.is_empty() {
        return Err(format!(
            "found no root certificates for TLS{errors}; install ca-certificates, \
             or name a PEM file in `tls_ca` or SSL_CERT_FILE"
        ));
    }
    if !errors.is_empty() {
        tracing::warn!("some root certificates for TLS weren't loaded{errors}");
    }
    Ok(found.certs)
}

/// The certificates in a PEM file. There is at least one.
pub fn read_certificates(path: &Path) -> Result<Vec<CertificateDer<'static>>, String> {
    read_pem(path).map_err(|error| {
        format!("can't read a certificate from {} ({error}); name a PEM file", path.display())
    })
}

/// The error doesn't quote `path`, in case the key itself was pasted in its place.
pub fn read_key(path: &Path) -> Result<PrivateKeyDer<'static>, String> {
    read_pem(path).map(|mut keys| keys.remove(0)).map_err(|error| {
        format!("can't read the private key ({error}); name a PEM file without a passphrase")
    })
}

fn read_pem<T: PemObject>(path: &Path) -> Result<Vec<T>, pem::Error> {
    let bytes = fs::read(path).map_err(pem::Error::Io)?;
    let text = String::from_utf8_lossy(&bytes).replace('\u{feff}', "");
    let items = T::pem_slice_iter(text.as_bytes()).collect::<Result<Vec<_>, _>>()?;
    if items.is_empty() { Err(pem::Error::NoItemsFound) } else { Ok(items) }
}

/// The TLS error behind `error`, if there is one.
pub fn cause<'a>(error: &'a (dyn Error + 'static)) -> Option<&'a rustls::Error> {
    // The `source` of an I/O error skips the error that it wraps.
    let next = match error.downcast_ref::<io::Error>() {
        Some(error) => error.get_ref().map(|inner| inner as &(dyn Error + 'static)),
        None => error.source(),
    };
    error.downcast_ref().or_else(|| cause(next?))
}

/// The PEM files with which a client proves who it is.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct ClientCertificate {
    pub cert: PathBuf,
    pub key: PathBuf,
}

impl ClientCertificate {
    fn read(&self) -> Result<Arc<CertifiedKey>, String> {
        let chain = read_certificates(&self.cert)?;
        let key = provider().key_provider.load_private_key(read_key(&self.key)?);
        let key = key.map_err(|error| format!("can't use the private key ({error})"))?;
        let pair = CertifiedKey::new(chain, key);
        // Its other errors are about the certificate's form, which is for the server to judge.
        if let Err(rustls::Error::InconsistentKeys(_)) = pair.keys_match() {
            let cert = self.cert.display();
            return Err(format!("the private key doesn't go with {cert}; name its own key"));
        }
        Ok(Arc::new(pair))
    }
}

/// Reads a client certificate at each handshake, so that a renewed one needs no restart.
#[derive(Debug)]
struct Renewed {
    files: ClientCertificate,
    /// Used while the files are half replaced.
    latest: Mutex<Arc<CertifiedKey>>,
}

impl ResolvesClientCert for Renewed {
    fn resolve(&self, _: &[&[u8]], _: &[SignatureScheme]) -> Option<Arc<CertifiedKey>> {
        if let Ok(pair) = self.files.read() {
            *self.latest.lock() = pair;
        }
        Some(self.latest.lock().clone())
    }

    fn has_certs(&self) -> bool {
        true
    }
}
