//! An origin's URL, taken apart.

use std::path::{Path, PathBuf};

use percent_encoding::percent_decode_str;
use url::Url;

use super::sql::Dialect;
use super::tls::{Mode, Tls};

#[derive(Clone, PartialEq)]
pub enum Address {
    /// An absolute path.
    Sqlite(PathBuf),
    Postgres(Remote),
    MySql(Remote),
    Http(Remote),
}

/// An origin on the network.
#[derive(Clone, PartialEq)]
pub struct Remote {
    /// Without the parameters that `tls` stands for.
    pub url: Url,
    pub tls: Tls,
}

impl Address {
    /// Relative paths start from `folder`. No error quotes the URL.
    pub fn parse(url: &str, folder: &Path, authority: Option<PathBuf>) -> Result<Self, String> {
        let (scheme, rest) = url.split_once(':').unwrap_or_default();
        match scheme {
            "sqlite" if authority.is_some() => {
                Err("SQLite is a file, and has no TLS; remove `tls_ca`".into())
            }
            "sqlite" => match rest.strip_prefix("//").unwrap_or(rest) {
                "" | ":memory:" => {
                    Err("it names no file; write it like \"sqlite://shop.db\"".into())
                }
                path => std::path::absolute(folder.join(path))
                    .map(Self::Sqlite)
                    .map_err(|error| error.to_string()),
            },
            "postgres" | "postgresql" => {
                Remote::database(url, folder, authority).map(Self::Postgres)
            }
            "mysql" => Remote::database(url, folder, authority).map(Self::MySql),
            "mariadb" => {
                Remote::database(&format!("mysql:{rest}"), folder, authority).map(Self::MySql)
            }
            "http" if authority.is_some() => {
                Err("`tls_ca` is set, but http:// has no TLS; use https://".into())
            }
            "http" | "https" => {
                let mode = if scheme == "https" { Mode::Verify } else { Mode::Disable };
                Ok(Self::Http(Remote { url: parse_url(url)?, tls: Tls::new(mode, authority) }))
            }
            _ => {
                Err("it must begin with postgres://, mysql://, sqlite://, http:// or https://"
                    .into())
            }
        }
    }

    /// Reads the file of authorities that it names. Until then it trusts none.
    pub fn read_authority(mut self) -> Result<Self, String> {
        if let Self::Postgres(remote) | Self::MySql(remote) | Self::Http(remote) = &mut self {
            remote.tls.read_authority()?;
        }
        Ok(self)
    }

    /// `None` unless it is a database.
    pub fn dialect(&self) -> Option<Dialect> {
        match self {
            Self::Sqlite(_) => Some(Dialect::Sqlite),
            Self::Postgres(_) => Some(Dialect::Postgres),
            Self::MySql(_) => Some(Dialect::MySql),
            Self::Http(_) => None,
        }
    }

    pub fn is_plain_http(&self) -> bool {
        matches!(self, Self::Http(remote) if remote.tls.mode == Mode::Disable)
    }

    /// Which data this is, with no password: it stays the same when one is changed.
    pub fn identity(&self) -> String {
        match self {
            Self::Sqlite(path) => {
                path.canonicalize().as_ref().unwrap_or(path).display().to_string()
            }
            Self::Postgres(remote) | Self::MySql(remote) | Self::Http(remote) => {
                let mut url = remote.url.clone();
                let _ = url.set_password(None);
                take_parameters(&mut url, is_secret);
                url.into()
            }
        }
    }
}

impl Remote {
    fn database(url: &str, folder: &Path, mut authority: Option<PathBuf>) -> Result<Self, String> {
        let mut url = parse_url(url)?;
        let mut mode = None;
        for (name, value) in take_parameters(&mut url, |name| {
            matches!(name, "sslmode" | "ssl-mode" | "sslrootcert" | "ssl-ca")
        }) {
            if name.ends_with("mode") {
                mode = Some(value.parse()?);
            } else if value == "system" {
                mode.get_or_insert(Mode::Verify);
            } else {
                authority.get_or_insert(folder.join(value));
            }
        }
        match (mode, &authority) {
            (None, None) => Ok(Self { url, tls: Tls::new(Mode::Prefer, authority) }),
            (None | Some(Mode::Verify), _) => {
                Ok(Self { url, tls: Tls::new(Mode::Verify, authority) })
            }
            (Some(mode), None) => Ok(Self { url, tls: Tls::new(mode, authority) }),
            (Some(_), Some(_)) => Err("an authority is named, but this `sslmode` checks no \
                 certificate; remove one of them"
                .into()),
        }
    }
}

/// Whether a parameter or header of this name is likely to hold a credential.
pub fn is_secret(name: &str) -> bool {
    let name = name.to_ascii_lowercase();
    ["auth", "cookie", "key", "password", "secret", "token"].iter().any(|word| name.contains(word))
}

fn parse_url(url: &str) -> Result<Url, String> {
    Url::parse(url).map_err(|error| {
        format!(
            "this is not a URL ({error}); write it like \
             \"scheme://user:${{PASSWORD}}@host:port/name\""
        )
    })
}

/// Removes the parameters with these names, and gives them decoded. The others stay as they were
/// written.
fn take_parameters(url: &mut Url, wanted: impl Fn(&str) -> bool) -> Vec<(String, String)> {
    let query = url.query().unwrap_or_default().to_owned();
    let (mut taken, mut kept) = (Vec::new(), Vec::new());
    for parameter in query.split('&').filter(|parameter| !parameter.is_empty()) {
        match parameter.split_once('=') {
            Some((name, value)) if wanted(name) => {
                taken.push((
                    name.to_owned(),
                    percent_decode_str(value).decode_utf8_lossy().into_owned(),
                ));
            }
            _ => kept.push(parameter),
        }
    }
    url.set_query((!kept.is_empty()).then(|| kept.join("&")).as_deref());
    taken
}
