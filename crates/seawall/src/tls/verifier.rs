//! Decides whether a server's certificate is trusted.
//!
//! The verifier in rustls keeps to the rules of the public web. The certificates that people make
//! for their own servers often don't, and the servers' own clients accept them. So this one also
//! takes:
//!
//! - a certificate that is itself listed as an authority, as a self-signed one is;
//! - the common name of a certificate that has no alternative names.

use rustls::client::danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier};
use rustls::client::{verify_server_cert_signed_by_trust_anchor, verify_server_name};
use rustls::crypto::{WebPkiSupportedAlgorithms, verify_tls13_signature_with_raw_key};
use rustls::pki_types::{CertificateDer, ServerName, SubjectPublicKeyInfoDer, UnixTime};
use rustls::server::ParsedCertificate;
use rustls::{CertificateError, DigitallySignedStruct, Error, RootCertStore, SignatureScheme};
use x509_cert::der::Decode;
use x509_cert::der::oid::db::rfc4519::COMMON_NAME;
use x509_cert::ext::pkix::SubjectAltName;
use x509_cert::{Certificate, TbsCertificate};

/// How much of a server's certificate is checked.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Check {
    Nothing,
    Authority,
    AuthorityAndName,
}

#[derive(Debug)]
pub struct Verifier {
    check: Check,
    authorities: Vec<CertificateDer<'static>>,
    /// The same authorities, parsed.
    roots: RootCertStore,
    aliases: Vec<ServerName<'static>>,
    algorithms: WebPkiSupportedAlgorithms,
}

impl Verifier {
    pub fn new(check: Check, authorities: Vec<CertificateDer<'static>>) -> Self {
        let mut roots = RootCertStore::empty();
        roots.add_parsable_certificates(authorities.iter().cloned());
        let algorithms = super::provider().signature_verification_algorithms;
        Self { check, authorities, roots, aliases: Vec::new(), algorithms }
    }

    /// Lets a server that is reached by its IP address show a certificate for one of `aliases`.
    pub fn with_aliases(self, aliases: Vec<ServerName<'static>>) -> Self {
        Self { aliases, ..self }
    }

    fn check_authority(
        &self,
        certificate: &CertificateDer,
        intermediates: &[CertificateDer],
        now: UnixTime,
    ) -> Result<(), Error> {
        if self.authorities.iter().any(|authority| authority == certificate) {
            return check_dates(&fields(certificate)?, now);
        }
        let (parsed, algorithms) = (ParsedCertificate::try_from(certificate)?, self.algorithms.all);
        verify_server_cert_signed_by_trust_anchor(
            &parsed,
            &self.roots,
            intermediates,
            now,
            algorithms,
        )
    }

    fn check_name(&self, certificate: &CertificateDer, name: &ServerName) -> Result<(), Error> {
        let has_alias = || {
            matches!(name, ServerName::IpAddress(_))
                && self.aliases.iter().any(|alias| has_name(certificate, alias).is_ok())
        };
        has_name(certificate, name).or_else(|error| if has_alias() { Ok(()) } else { Err(error) })
    }
}

fn fields(certificate: &CertificateDer) -> Result<TbsCertificate, CertificateError> {
    let parsed = Certificate::from_der(certificate).map_err(|_| CertificateError::BadEncoding)?;
    Ok(parsed.tbs_certificate)
}

fn check_dates(fields: &TbsCertificate, now: UnixTime) -> Result<(), Error> {
    let [not_before, not_after] = [fields.validity.not_before, fields.validity.not_after]
        .map(|time| UnixTime::since_unix_epoch(time.to_unix_duration()));
    if now < not_before {
        Err(CertificateError::NotValidYetContext { time: now, not_before }.into())
    } else if now > not_after {
        Err(CertificateError::ExpiredContext { time: now, not_after }.into())
    } else {
        Ok(())
    }
}

fn has_name(certificate: &CertificateDer, name: &ServerName) -> Result<(), Error> {
    let without_alternatives =
        fields(certificate).ok().filter(|it| matches!(it.get::<SubjectAltName>(), Ok(None)));
    let Some(fields) = without_alternatives else {
        return verify_server_name(&ParsedCertificate::try_from(certificate)?, name);
    };
    let common_names: Vec<_> = (fields.subject.0.iter().flat_map(|part| part.0.iter()))
        .filter(|attribute| attribute.oid == COMMON_NAME)
        .map(|attribute| String::from_utf8_lossy(attribute.value.value()).into_owned())
        .collect();
    if common_names.iter().any(|common| common.eq_ignore_ascii_case(&name.to_str())) {
        return Ok(());
    }
    let (expected, presented) = (name.to_owned(), common_names);
    Err(CertificateError::NotValidForNameContext { expected, presented }.into())
}

/// Read as an authority's key is, since that works for every version of X.509.
fn public_key(certificate: &CertificateDer) -> Result<SubjectPublicKeyInfoDer<'static>, Error> {
    let anchor = webpki::anchor_from_trusted_cert(certificate);
    Ok(webpki::spki_for_anchor(&anchor.map_err(|_| CertificateError::BadEncoding)?))
}

impl ServerCertVerifier for Verifier {
    fn verify_server_cert(
        &self,
        certificate: &CertificateDer,
        intermediates: &[CertificateDer],
        name: &ServerName,
        _: &[u8],
        now: UnixTime,
    ) -> Result<ServerCertVerified, Error> {
        if self.check >= Check::Authority {
            self.check_authority(certificate, intermediates, now)?;
        }
        if self.check >= Check::AuthorityAndName {
            self.check_name(certificate, name)?;
        }
        Ok(ServerCertVerified::assertion())
    }

    fn verify_tls12_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer,
        signed: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        let key = public_key(certificate)?;
        let key = webpki::RawPublicKeyEntity::try_from(&key);
        let key = key.map_err(|_| CertificateError::BadEncoding)?;
        // In TLS 1.2 a scheme doesn't say which curve it is on, so it stands for several algorithms.
        (self.algorithms.mapping.iter().filter(|(scheme, _)| *scheme == signed.scheme))
            .flat_map(|(_, algorithms)| algorithms.iter())
            .any(|algorithm| key.verify_signature(*algorithm, message, signed.signature()).is_ok())
            .then(HandshakeSignatureValid::assertion)
            .ok_or(CertificateError::BadSignature.into())
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer,
        signed: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        let key = public_key(certificate)?;
        verify_tls13_signature_with_raw_key(message, &key, signed, &self.algorithms)
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        self.algorithms.supported_schemes()
    }
}
