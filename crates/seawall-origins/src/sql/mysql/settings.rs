//! What a MySQL URL says.

use std::path::PathBuf;

use seawall::url::Url;

use crate::options::{flag, ignore, plain};

const PORT: u16 = 3306;

pub(super) struct Settings {
    pub server: Server,
    pub account: Account,
}

pub(super) enum Server {
    Tcp { host: String, port: u16 },
    Socket(PathBuf),
}

#[derive(Default)]
pub(super) struct Account {
    pub user: String,
    pub password: String,
    pub database: String,
    /// Whether the server may ask for the password as it is, as LDAP and cloud tokens need.
    pub allows_cleartext: bool,
}

impl Settings {
    pub fn read(url: &Url) -> Result<Self, String> {
        let mut account = Account {
            user: url.user.clone().unwrap_or_default(),
            password: url.password.clone().unwrap_or_default(),
            database: url.path.first().cloned().unwrap_or_default(),
            allows_cleartext: false,
        };
        let mut socket = None;
        for (name, value) in &url.options {
            match plain(name).as_str() {
                "user" => account.user = value.clone(),
                "password" => account.password = value.clone(),
                "socket" | "socketpath" | "unixsocket" => socket = Some(PathBuf::from(value)),
                "enablecleartextplugin" | "allowcleartextpasswords" => {
                    account.allows_cleartext = flag(name, value)?;
                }
                "connecttimeout" => {}
                _ => ignore(name)?,
            }
        }
        let server = match (socket, &url.hosts[..]) {
            (Some(path), _) => Server::Socket(path),
            (None, [host]) if host.name.starts_with('/') => Server::Socket((&host.name).into()),
            (None, [host]) if !host.name.is_empty() => {
                Server::Tcp { host: host.name.clone(), port: host.port.unwrap_or(PORT) }
            }
            _ => {
                return Err("it must name one host, or a `socket`; \
                     write it like \"mysql://user:${PASSWORD}@host:3306/name\""
                    .into());
            }
        };
        Ok(Self { server, account })
    }
}
