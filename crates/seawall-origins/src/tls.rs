//! TLS towards origins: whether to use it, and whom to trust.

use std::path::{Path, PathBuf};

use rustls::ClientConfig;
use rustls::pki_types::CertificateDer;
use seawall::tls::{self, Check, ClientCertificate, Verifier};

use crate::options::{flag, plain};

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Mode {
    Disable,
    /// Encrypt if the server can, and trust any certificate.
    Prefer,
    Require(Check),
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub(crate) struct Tls {
    pub mode: Mode,
    /// A PEM file to trust, in place of the system's authorities.
    authority: Option<PathBuf>,
    /// What that file held when the config was read, so that a reload sees a change.
    certificates: Vec<CertificateDer<'static>>,
    client: Option<ClientCertificate>,
}

impl Tls {
    pub fn off() -> Self {
        Self { mode: Mode::Disable, ..Self::verified(None) }
    }

    pub fn verified(authority: Option<PathBuf>) -> Self {
        let mode = Mode::Require(Check::AuthorityAndName);
        Self { mode, authority, certificates: Vec::new(), client: None }
    }

    /// Takes the TLS options out of those of a database's URL. `tls_ca` is the config's own key.
    pub fn take_from(
        options: &mut Vec<(String, String)>,
        folder: &Path,
        tls_ca: Option<PathBuf>,
    ) -> Result<Self, String> {
        let (mut requests, mut authority, mut cert, mut key) = (Vec::new(), tls_ca, None, None);
        for (name, value) in std::mem::take(options) {
            let path = folder.join(&value);
            match FileOption::named(&name) {
                Some(FileOption::Authority) if value == "system" => requests.push(Request::Encrypt),
                Some(FileOption::Authority) => authority = authority.or(Some(path)),
                Some(FileOption::Cert) => cert = Some(path),
                Some(FileOption::Key) => key = Some(path),
                None => match Request::of(&name, &value)? {
                    Some(request) => requests.extend(request),
                    None => options.push((name, value)),
                },
            }
        }
        let client = match (cert, key) {
            (Some(cert), Some(key)) => Some(ClientCertificate { cert, key }),
            (None, Some(_)) => return Err("`sslkey` needs its certificate; add `sslcert`".into()),
            // In Prisma's URLs, `sslcert` without a key is the authority.
            (cert, None) => {
                authority = authority.or(cert);
                None
            }
        };
        if authority.is_some() {
            requests.push(Request::Encrypt);
        }
        let mode = match (Request::settle(&requests)?, &authority) {
            (Mode::Require(Check::Nothing), Some(_)) => {
                return Err("an authority is named, but the URL checks no certificate; \
                     write `sslmode=verify-full` in place of its other TLS options"
                    .into());
            }
            // Anyone can get a certificate from a public authority, so only the name proves anything.
            (Mode::Require(Check::Authority), None) => Mode::Require(Check::AuthorityAndName),
            (mode, _) => mode,
        };
        Ok(Self { mode, client, ..Self::verified(authority) })
    }

    pub fn read_authority(&mut self) -> Result<(), String> {
        if let Some(path) = &self.authority {
            self.certificates = tls::read_certificates(path)?;
        }
        Ok(())
    }

    pub fn verifier(&self) -> Result<Verifier, String> {
        Ok(match (self.mode, &self.authority) {
            (Mode::Disable | Mode::Prefer | Mode::Require(Check::Nothing), _) => {
                Verifier::new(Check::Nothing, Vec::new())
            }
            (Mode::Require(check), Some(_)) => Verifier::new(check, self.certificates.clone()),
            (Mode::Require(check), None) => Verifier::new(check, tls::system_authorities()?),
        })
    }

    pub fn client_config(&self) -> Result<ClientConfig, String> {
        tls::client_config(self.verifier()?, self.client.as_ref())
    }

    /// For a caller that asks the [`verifier`](Self::verifier) itself, before it sends anything.
    pub fn unverified_client_config(&self) -> Result<ClientConfig, String> {
        tls::client_config(Verifier::new(Check::Nothing, Vec::new()), self.client.as_ref())
    }
}

pub(crate) fn names_a_file(name: &str, value: &str) -> bool {
    FileOption::named(name).is_some() && value != "system"
}

enum FileOption {
    Authority,
    Cert,
    Key,
}

impl FileOption {
    fn named(name: &str) -> Option<Self> {
        match plain(name).as_str() {
            "sslrootcert" | "sslca" => Some(Self::Authority),
            "sslcert" => Some(Self::Cert),
            "sslkey" => Some(Self::Key),
            _ => None,
        }
    }
}

/// One thing that an option asks for. A URL often has several, as in `ssl=true&sslaccept=strict`.
#[derive(Clone, Copy, PartialEq)]
enum Request {
    Disable,
    Encrypt,
    Check(Check),
}

const CHECK_NOTHING: Request = Request::Check(Check::Nothing);
const CHECK_AUTHORITY: Request = Request::Check(Check::Authority);
const CHECK_ALL: Request = Request::Check(Check::AuthorityAndName);

impl Request {
    /// `None` if the option isn't one of those that clients use for TLS.
    fn of(name: &str, value: &str) -> Result<Option<&'static [Self]>, String> {
        let either = |yes: &'static [Self], no| Ok(if flag(name, value)? { yes } else { no });
        let requests: Result<&[Self], String> = match (plain(name).as_str(), plain(value).as_str())
        {
            ("ssl", _) if value.starts_with('{') => Self::of_json(value),
            ("sslmode" | "ssl" | "tls" | "sslaccept", mode) => {
                Self::of_mode(mode).ok_or_else(|| {
                    format!(
                        "`{name}` has an unknown value; write `sslmode=` and one of verify-full, \
                     verify-ca, no-verify, prefer and disable"
                    )
                })
            }
            ("usessl", _) => either(&[Self::Encrypt], &[Self::Disable]),
            ("requiressl", _) => either(&[Self::Encrypt], &[]),
            ("ssldisabled", _) => either(&[Self::Disable], &[]),
            ("verifyca" | "sslverifycert" | "verifyservercertificate", _) => {
                either(&[CHECK_AUTHORITY], &[CHECK_NOTHING])
            }
            ("verifyidentity" | "sslverifyidentity" | "sslcheckhostname", _) => {
                either(&[CHECK_ALL], &[])
            }
            // Seawall never compresses, always sends the host's name, and needs TLS 1.2 anyway.
            ("sslcompression" | "sslsni", _)
            | ("sslminprotocolversion", "tlsv1" | "tlsv1.1" | "tlsv1.2") => Ok(&[]),
            _ => return Ok(None),
        };
        requests.map(Some)
    }

    /// Takes the words of PostgreSQL, MySQL, Prisma and Go's driver.
    fn of_mode(mode: &str) -> Option<&'static [Self]> {
        Some(match mode {
            "disable" | "disabled" | "false" | "0" => &[Self::Disable],
            "allow" | "prefer" | "preferred" => &[],
            "require" | "required" | "true" | "1" | "" => &[Self::Encrypt],
            "noverify" | "skipverify" | "acceptinvalidcerts" => &[Self::Encrypt, CHECK_NOTHING],
            "verifyca" => &[CHECK_AUTHORITY],
            "verifyfull" | "verifyidentity" | "strict" => &[CHECK_ALL],
            _ => return None,
        })
    }

    /// Node's drivers take `ssl={"rejectUnauthorized":true}`.
    fn of_json(text: &str) -> Result<&'static [Self], String> {
        #[derive(serde::Deserialize)]
        #[serde(rename_all = "camelCase", deny_unknown_fields)]
        struct Fields {
            reject_unauthorized: Option<bool>,
        }
        match serde_json::from_str(text) {
            Ok(Fields { reject_unauthorized: Some(false) }) => Ok(&[Self::Encrypt, CHECK_NOTHING]),
            Ok(_) => Ok(&[CHECK_ALL]),
            Err(_) => Err("Seawall reads only `rejectUnauthorized` in `ssl`; write \
                 `sslmode=verify-full` in its place, and name any authority in `tls_ca`"
                .into()),
        }
    }

    /// The strictest check wins. TLS that is asked for without a word on checks gets them all.
    fn settle(requests: &[Self]) -> Result<Mode, String> {
        let checks = requests.iter().filter_map(|request| match request {
            Self::Check(check) => Some(*check),
            Self::Disable | Self::Encrypt => None,
        });
        let check = checks.max();
        let needs_tls = requests.contains(&Self::Encrypt) || check > Some(Check::Nothing);
        match (needs_tls, requests.contains(&Self::Disable)) {
            (true, false) => Ok(Mode::Require(check.unwrap_or(Check::AuthorityAndName))),
            (false, false) => Ok(Mode::Prefer),
            (false, true) => Ok(Mode::Disable),
            (true, true) => Err("one option turns TLS off, and another or `tls_ca` asks for it; \
                 write just `sslmode=verify-full`"
                .into()),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{Address, Client};

    fn address(options: &str) -> Result<Address, String> {
        Address::parse(&format!("mysql://app@db/shop?{options}"), Path::new(""), None)
    }

    #[test]
    fn each_client_s_way_to_ask_for_tls_is_understood() {
        let [nothing, authority, all] =
            [Check::Nothing, Check::Authority, Check::AuthorityAndName].map(Mode::Require);
        for (options, mode) in [
            ("", Mode::Prefer),
            ("ssl=true", all),
            ("ssl=1&sslmode=prefer", all),
            ("sslaccept=strict", all),
            (r#"ssl={"rejectUnauthorized":true}"#, all),
            ("ssl=%7B%22rejectUnauthorized%22%3Afalse%7D", nothing),
            ("sslmode=require&sslaccept=accept_invalid_certs", nothing),
            ("tls=true", all),
            ("tls=skip-verify", nothing),
            ("useSSL=true&requireSSL=true&verifyServerCertificate=false", nothing),
            ("useSSL=false&verifyServerCertificate=false", Mode::Disable),
            ("sslMode=VERIFY_CA&ssl_ca=ca.pem", authority),
            ("sslmode=verify-ca", all),
            ("ssl_verify_cert=true&ssl_verify_identity=true&ssl_ca=ca.pem", all),
            ("sslcert=ca.pem", all),
            ("sslrootcert=system", all),
        ] {
            let Ok(Address::MySql(remote)) = address(options) else { panic!("{options}") };
            assert_eq!((remote.tls.mode, remote.url.options), (mode, Vec::new()), "{options}");
        }
    }

    #[test]
    fn a_tls_option_that_is_refused_gets_an_equivalent() {
        for options in [
            "ssl=Amazon RDS",
            r#"ssl={"ca":"ca.pem"}"#,
            "sslidentity=client.p12",
            "trustCertificateKeyStoreUrl=a",
            "encrypt=true",
            "ssl=true&sslmode=disable",
            "sslmode=no-verify&sslrootcert=ca.pem",
        ] {
            let client = address(options).and_then(|it| Client::new(&it, &Default::default()));
            let message = client.err().expect(options);
            assert!(message.contains("verify-full") && !message.contains("remove"), "{message}");
        }
    }
}
