//! A certificate authority, and a server certificate that it signed.

use std::fs;
use std::path::PathBuf;

use rcgen::{
    BasicConstraints, CertificateParams, CertifiedIssuer, DnType, IsCa, KeyPair, date_time_ymd,
};
use tempfile::TempDir;
use x509_cert::der::pem::LineEnding;
use x509_cert::der::{DecodePem, EncodePem};
use x509_cert::{Certificate, Version};

/// PEM files, which are deleted on drop. The certificate does for a client too.
pub struct Certificates {
    pub ca: PathBuf,
    pub cert: PathBuf,
    pub key: PathBuf,
    _directory: TempDir,
}

impl Certificates {
    /// Valid for `localhost` and `127.0.0.1`.
    pub fn generate() -> Self {
        Self::for_names(&["localhost", "127.0.0.1"])
    }

    pub fn for_names(names: &[&str]) -> Self {
        let authority = authority("Seawall test authority");
        let authority =
            CertifiedIssuer::self_signed(authority, KeyPair::generate().unwrap()).unwrap();
        let key = KeyPair::generate().unwrap();
        let names: Vec<_> = names.iter().map(|name| name.to_string()).collect();
        let mut server = CertificateParams::new(names).unwrap();
        server.distinguished_name.push(DnType::CommonName, "Seawall test server");
        Self::save(authority.pem(), server.signed_by(&key, &authority).unwrap().pem(), &key)
    }

    /// As from `openssl req -x509 -subj /CN=localhost`: it is its own authority, and has no
    /// alternative names.
    pub fn self_signed() -> Self {
        Self::sign_itself(authority("localhost"))
    }

    /// Like [`self_signed`](Self::self_signed), but it ended in 2020.
    pub fn expired() -> Self {
        let mut certificate = authority("localhost");
        certificate.not_after = date_time_ymd(2020, 1, 1);
        Self::sign_itself(certificate)
    }

    /// As from `openssl x509 -req` before OpenSSL 3.2, though its authority's signature is wrong.
    pub fn version_1() -> Self {
        let files = Self::generate();
        let mut certificate = Certificate::from_pem(fs::read(&files.cert).unwrap()).unwrap();
        certificate.tbs_certificate.version = Version::V1;
        certificate.tbs_certificate.extensions = None;
        fs::write(&files.cert, certificate.to_pem(LineEnding::LF).unwrap()).unwrap();
        files
    }

    fn sign_itself(certificate: CertificateParams) -> Self {
        let key = KeyPair::generate().unwrap();
        let pem = certificate.self_signed(&key).unwrap().pem();
        Self::save(pem.clone(), pem, &key)
    }

    fn save(ca: String, cert: String, key: &KeyPair) -> Self {
        let directory = TempDir::new().unwrap();
        let save = |name: &str, pem: String| {
            let path = directory.path().join(name);
            fs::write(&path, pem).unwrap();
            path
        };
        Self {
            ca: save("ca.pem", ca),
            cert: save("cert.pem", cert),
            key: save("key.pem", key.serialize_pem()),
            _directory: directory,
        }
    }
}

fn authority(common_name: &str) -> CertificateParams {
    let mut authority = CertificateParams::default();
    authority.distinguished_name.push(DnType::CommonName, common_name);
    authority.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
    authority
}
