//! What a Redis URL says.

use super::transport::Transport;
use crate::store::StoreError;
use crate::store::net::{Address, Url};

const PORT: u16 = 6379;
const SENTINEL_PORT: u16 = 26379;

/// What a server takes itself for. The URL's scheme has to agree.
#[derive(Clone, Copy, PartialEq)]
pub enum Mode {
    Standalone,
    Cluster,
    Sentinel,
}

impl Mode {
    pub fn url_form(self) -> &'static str {
        match self {
            Self::Standalone => "redis://HOST:PORT",
            Self::Cluster => "redis+cluster://HOST:PORT,HOST:PORT",
            Self::Sentinel => "redis+sentinel://HOST:PORT,HOST:PORT/NAME",
        }
    }
}

/// How to connect to a server and log in.
#[derive(Clone)]
pub struct Login {
    pub mode: Mode,
    pub transport: Transport,
    pub user: Option<String>,
    pub password: Option<String>,
    pub database: u32,
}

impl Login {
    /// A user without a password still has to log in, and any text will do.
    pub fn secret(&self) -> Option<&str> {
        self.password.as_deref().or(self.user.as_ref().map(|_| ""))
    }
}

pub struct Settings {
    /// For the servers that hold the keys.
    pub login: Login,
    pub layout: Layout,
}

pub enum Layout {
    Standalone(Address),
    Cluster { seeds: Vec<Address> },
    Sentinel { sentinels: Vec<Address>, login: Login, name: String },
}

impl Settings {
    /// `text` is what follows `://`.
    pub async fn parse(mode: Mode, tls: bool, text: &str) -> Result<Self, StoreError> {
        let url = Url::parse(text, if mode == Mode::Sentinel { SENTINEL_PORT } else { PORT })?;
        let Url { user, password, mut addresses, path, options } = url;
        let mut path = path.into_iter();
        let transport = Transport::new(tls).await?;
        let anonymous = Login { mode, transport, user: None, password: None, database: 0 };

        let layout = match mode {
            Mode::Sentinel => Layout::Sentinel {
                sentinels: addresses,
                login: sentinel_login(anonymous.clone(), options)?,
                name: path.next().ok_or_else(|| {
                    Url::mistake(&format!("lacks the primary's name; write {}", mode.url_form()))
                })?,
            },
            _ if !options.is_empty() => {
                return Err(Url::mistake("takes no options; remove the ? and what follows it"));
            }
            Mode::Cluster => Layout::Cluster { seeds: addresses },
            Mode::Standalone if addresses.len() == 1 => Layout::Standalone(addresses.remove(0)),
            Mode::Standalone => {
                return Err(Url::mistake(
                    "lists several servers; begin it with redis+cluster:// or redis+sentinel://",
                ));
            }
        };
        let database = match (path.next().map(|number| number.parse()), path.next()) {
            (None, _) => 0,
            (Some(Ok(database)), None) => database,
            _ => return Err(Url::mistake("may end only in a database number, such as /0")),
        };
        if mode == Mode::Cluster && database != 0 {
            return Err(Url::mistake("names a database, but Redis Cluster has only 0; remove it"));
        }
        let mode = if mode == Mode::Sentinel { Mode::Standalone } else { mode };
        Ok(Self { login: Login { mode, user, password, database, ..anonymous }, layout })
    }
}

fn sentinel_login(mut login: Login, options: Vec<(String, String)>) -> Result<Login, StoreError> {
    for (name, value) in options {
        let field = match name.as_str() {
            "sentinel_username" => &mut login.user,
            "sentinel_password" => &mut login.password,
            _ => return Err(Url::mistake("takes only sentinel_username and sentinel_password")),
        };
        *field = Some(value).filter(|value| !value.is_empty());
    }
    Ok(login)
}
