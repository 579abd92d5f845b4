//! An origin's URL, taken apart.

use std::path::{Path, PathBuf};

use percent_encoding::{AsciiSet, CONTROLS, percent_decode_str, utf8_percent_encode};
use seawall::url::{Url, credentials};

use crate::sql::Dialect;
use crate::tls::{self, Mode, Tls};

#[derive(Clone, PartialEq)]
pub enum Address {
    /// An absolute path.
    Sqlite(PathBuf),
    Postgres(Remote<Url>),
    MySql(Remote<Url>),
    Http(Remote<url::Url>),
}

/// An origin on the network.
#[derive(Clone, PartialEq)]
pub struct Remote<U> {
    /// Without the options that `tls` stands for.
    pub(crate) url: U,
    pub(crate) tls: Tls,
    identity: String,
}

impl Address {
    /// Relative paths start from `folder`. No error quotes the URL.
    pub fn parse(url: &str, folder: &Path, authority: Option<PathBuf>) -> Result<Self, String> {
        let (scheme, rest) = url.trim_start_matches("jdbc:").split_once(':').unwrap_or_default();
        // SQLAlchemy adds its driver, as in `postgresql+psycopg`.
        let scheme = scheme.split('+').next().unwrap_or_default().to_ascii_lowercase();
        let url = format!("{scheme}:{rest}");
        match scheme.as_str() {
            "sqlite" | "sqlite3" | "file" if authority.is_some() => {
                Err("SQLite is a file, and has no TLS; remove `tls_ca`".into())
            }
            "sqlite" | "sqlite3" | "file" => match rest.strip_prefix("//").unwrap_or(rest) {
                "" | ":memory:" => {
                    Err("it names no file; write it like \"sqlite://shop.db\"".into())
                }
                path => std::path::absolute(folder.join(path))
                    .map(Self::Sqlite)
                    .map_err(|error| error.to_string()),
            },
            "postgres" | "postgresql" | "postgis" | "pgsql" => {
                Remote::database(&url, folder, authority).map(Self::Postgres)
            }
            "mysql" | "mysql2" | "mariadb" | "trilogy" => {
                Remote::database(&format!("mysql:{rest}"), folder, authority).map(Self::MySql)
            }
            "http" if authority.is_some() => {
                Err("`tls_ca` is set, but http:// has no TLS; use https://".into())
            }
            "http" => Remote::web(&url, Tls::off()).map(Self::Http),
            "https" => Remote::web(&url, Tls::verified(authority)).map(Self::Http),
            _ => {
                Err("it must begin with postgres://, mysql://, sqlite://, http:// or https://"
                    .into())
            }
        }
    }

    /// Reads the file of authorities that it names. Until then it trusts none.
    pub fn read_authority(mut self) -> Result<Self, String> {
        match &mut self {
            Self::Sqlite(_) => {}
            Self::Postgres(remote) | Self::MySql(remote) => remote.tls.read_authority()?,
            Self::Http(remote) => remote.tls.read_authority()?,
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

    /// The database's name as the URL gives it, which may be empty.
    pub fn database_name(&self) -> String {
        match self {
            Self::Sqlite(path) => path.file_stem().unwrap_or_default().to_string_lossy().into(),
            Self::Postgres(remote) | Self::MySql(remote) => remote.url.path.join("/"),
            Self::Http(_) => String::new(),
        }
    }

    /// Says which data this is. It holds no password, and so stays the same when one is changed.
    ///
    /// Entries are stored under a digest of it, so it must not change between releases.
    pub fn identity(&self) -> String {
        match self {
            Self::Sqlite(path) => {
                path.canonicalize().as_ref().unwrap_or(path).display().to_string()
            }
            Self::Postgres(remote) | Self::MySql(remote) => remote.identity.clone(),
            Self::Http(remote) => remote.identity.clone(),
        }
    }
}

impl Remote<Url> {
    fn database(text: &str, folder: &Path, authority: Option<PathBuf>) -> Result<Self, String> {
        let mut url = Url::parse(text).map_err(|mistake| format!("it {mistake}"))?;
        let tls = Tls::take_from(&mut url.options, folder, authority)?;
        let is_tls = |name: &str| name.starts_with("ssl") && name != "sslnegotiation";
        Ok(Self { url, tls, identity: identity(text, |name| is_secret(name) || is_tls(name)) })
    }
}

impl Remote<url::Url> {
    fn web(text: &str, tls: Tls) -> Result<Self, String> {
        let url = url::Url::parse(text).map_err(|error| {
            format!("this is not a URL ({error}); write it like \"https://host:port/path\"")
        })?;
        Ok(Self { identity: identity(url.as_str(), is_secret), url, tls })
    }
}

/// Whether an option or header of this name is likely to hold a credential.
pub fn is_secret(name: &str) -> bool {
    let name = name.to_ascii_lowercase();
    ["auth", "cookie", "key", "password", "secret", "token"].iter().any(|word| name.contains(word))
}

/// A database's `url` as a config file should hold it: with `stand_in` in place of its password,
/// and with absolute paths.
pub fn url_for_config(url: &str, stand_in: &str) -> String {
    const DELIMITERS: &AsciiSet = &CONTROLS.add(b'%').add(b'&').add(b'@');
    let absolute = |value: &str| {
        let path = std::path::absolute(&*percent_decode_str(value).decode_utf8().ok()?).ok()?;
        Some(utf8_percent_encode(path.to_str()?, DELIMITERS).to_string())
    };
    rewrite(url, Some(stand_in), |name, value| match name {
        "password" => Some(stand_in.to_owned()),
        _ if tls::names_a_file(name, value) => absolute(value).or(Some(value.to_owned())),
        _ => Some(value.to_owned()),
    })
}

fn identity(url: &str, is_left_out: impl Fn(&str) -> bool) -> String {
    let text = rewrite(url, None, |name, value| (!is_left_out(name)).then(|| value.to_owned()));
    url::Url::parse(&text).map_or(text, String::from)
}

/// Replaces or removes the password, and each option's value. The rest stays as it was written.
fn rewrite(
    url: &str,
    password: Option<&str>,
    new_value: impl Fn(&str, &str) -> Option<String>,
) -> String {
    let login_end = credentials(url).ok().flatten().map_or(0, |login| login.end);
    let (login, rest) = url.split_at(login_end);
    let after_scheme = login.find("://").map_or(0, |at| at + "://".len());
    let mut text = match (login[after_scheme..].find(':'), password) {
        (Some(colon), Some(password)) => format!("{}:{password}", &login[..after_scheme + colon]),
        (Some(colon), None) => login[..after_scheme + colon].to_owned(),
        (None, _) => login.to_owned(),
    };
    let (address, options) = rest.split_once('?').unwrap_or((rest, ""));
    text += address;
    let options = options.split('&').filter_map(|option| match option.split_once('=') {
        Some((name, value)) => Some(format!("{name}={}", new_value(name, value)?)),
        None => (!option.is_empty()).then(|| option.to_owned()),
    });
    for (position, option) in options.enumerate() {
        text.push(if position == 0 { '?' } else { '&' });
        text += &option;
    }
    text
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_url_for_a_config_has_no_password_and_no_relative_path() {
        let url = "postgres://app:a%40b@h1:1,h2:2/shop?sslcert=%2Fa%26b&password=c&sslkey=key.pem";
        let written = url_for_config(url, "X");
        assert!(
            written
                .starts_with("postgres://app:X@h1:1,h2:2/shop?sslcert=/a%26b&password=X&sslkey=/")
        );
    }

    #[test]
    fn an_identity_is_what_the_first_release_made_it() {
        for (url, identity) in [
            ("postgresql://app:pw@Db:5432/shop?sslmode=require", "postgresql://app@Db:5432/shop"),
            ("postgres://:pw@db/café?password=a&user=b&", "postgres://db/caf%C3%A9?user=b"),
            ("postgres:///shop?host=/run/a b", "postgres:///shop?host=/run/a%20b"),
            (
                "mariadb://app:a%40b@[0::1]/shop?ssl-ca=ca.pem&socket=a",
                "mysql://app@[::1]/shop?socket=a",
            ),
            ("https://me:pw@API.example:443?token=a&v=2&x", "https://me@api.example/?v=2&x"),
        ] {
            assert_eq!(Address::parse(url, Path::new(""), None).unwrap().identity(), identity);
        }
    }
}
