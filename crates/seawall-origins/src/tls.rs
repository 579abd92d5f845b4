//! TLS towards origins: whether to use it, and whom to trust.

use std::path::{Path, PathBuf};
use std::str::FromStr;
use std::sync::Arc;

use rustls::client::danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier};
use rustls::crypto::{
    CryptoProvider, WebPkiSupportedAlgorithms, verify_tls12_signature, verify_tls13_signature,
};
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, ServerName, UnixTime};
use rustls::{ClientConfig, DigitallySignedStruct, RootCertStore, SignatureScheme};

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Mode {
    Disable,
    /// Encrypt if the server can, and trust any certificate.
    Prefer,
    /// Encrypt, and trust any certificate.
    NoVerify,
    /// Encrypt, and check the certificate's authority and name.
    Verify,
}

impl FromStr for Mode {
    type Err = String;

    /// Takes PostgreSQL's names and MySQL's.
    fn from_str(name: &str) -> Result<Self, String> {
        match name.to_ascii_lowercase().replace('_', "-").as_str() {
            "disable" | "disabled" => Ok(Self::Disable),
            "allow" | "prefer" | "preferred" => Ok(Self::Prefer),
            "no-verify" => Ok(Self::NoVerify),
            "require" | "required" | "verify-ca" | "verify-full" | "verify-identity" => {
                Ok(Self::Verify)
            }
            _ => Err("`sslmode` is unknown; use disable, prefer, no-verify or verify-full".into()),
        }
    }
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Tls {
    pub mode: Mode,
    /// A PEM file to trust, in place of the system's authorities.
    pub authority: Option<PathBuf>,
    /// What that file held when the config was read, so that a reload sees a change.
    certificates: Vec<CertificateDer<'static>>,
}

impl Tls {
    pub(super) fn new(mode: Mode, authority: Option<PathBuf>) -> Self {
        Self { mode, authority, certificates: Vec::new() }
    }

    pub(super) fn read_authority(&mut self) -> Result<(), String> {
        if let Some(path) = &self.authority {
            self.certificates = read_certificates(path)?;
        }
        Ok(())
    }

    pub(super) fn authorities(&self) -> Vec<CertificateDer<'static>> {
        match &self.authority {
            None if self.mode == Mode::Verify => rustls_native_certs::load_native_certs().certs,
            _ => self.certificates.clone(),
        }
    }

    pub(super) fn client_config(&self) -> Result<ClientConfig, String> {
        let provider = Arc::new(provider());
        let any = AnyCertificate(provider.signature_verification_algorithms);
        let builder =
            ClientConfig::builder_with_provider(provider).with_safe_default_protocol_versions();
        let builder = builder.map_err(|error| error.to_string())?;
        let builder = if matches!(self.mode, Mode::Prefer | Mode::NoVerify) {
            builder.dangerous().with_custom_certificate_verifier(Arc::new(any))
        } else {
            let mut roots = RootCertStore::empty();
            roots.add_parsable_certificates(self.authorities());
            builder.with_root_certificates(roots)
        };
        Ok(builder.with_no_client_auth())
    }
}

#[allow(deprecated, reason = "ring lacks only post-quantum key exchange")]
pub fn provider() -> CryptoProvider {
    rustls::crypto::ring::default_provider()
}

pub fn read_certificates(path: &Path) -> Result<Vec<CertificateDer<'static>>, String> {
    let problem = match CertificateDer::pem_file_iter(path)
        .and_then(Iterator::collect::<Result<Vec<_>, _>>)
    {
        Ok(certificates) if !certificates.is_empty() => return Ok(certificates),
        Ok(_) => "it holds none".to_owned(),
        Err(error) => error.to_string(),
    };
    Err(format!("can't read a certificate from {} ({problem}); name a PEM file", path.display()))
}

#[derive(Debug)]
struct AnyCertificate(WebPkiSupportedAlgorithms);

impl ServerCertVerifier for AnyCertificate {
    fn verify_server_cert(
        &self,
        _: &CertificateDer,
        _: &[CertificateDer],
        _: &ServerName,
        _: &[u8],
        _: UnixTime,
    ) -> Result<ServerCertVerified, rustls::Error> {
        Ok(ServerCertVerified::assertion())
    }

    fn verify_tls12_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, rustls::Error> {
        verify_tls12_signature(message, certificate, signature, &self.0)
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, rustls::Error> {
        verify_tls13_signature(message, certificate, signature, &self.0)
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        self.0.supported_schemes()
    }
}
