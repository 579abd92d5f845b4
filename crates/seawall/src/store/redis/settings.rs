//! What a Redis URL says.

use super::transport::{TlsFiles, Transport};
use crate::store::StoreError;
use crate::store::net::{Address, addresses, url_mistake};
use crate::url::Url;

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

/// What the scheme of a Redis URL says.
#[derive(Clone, Copy, PartialEq)]
pub enum Scheme {
    Plain(Mode),
    Tls(Mode),
    Unix,
}

impl Scheme {
    /// `None` if `name`, which is in lower case, is no scheme of Redis or Valkey.
    pub fn named(name: &str) -> Option<Self> {
        let (protocol, suffix) = name.split_once('+').unwrap_or((name, ""));
        let mode = match suffix {
            "" => Some(Mode::Standalone),
            "cluster" => Some(Mode::Cluster),
            "sentinel" => Some(Mode::Sentinel),
            _ => None,
        };
        match (protocol, suffix) {
            ("unix", "") | ("redis" | "valkey", "unix" | "socket") => Some(Self::Unix),
            ("redis" | "valkey", _) => mode.map(Self::Plain),
            ("rediss" | "valkeys", _) => mode.map(Self::Tls),
            _ => None,
        }
    }

    pub fn mode(self) -> Mode {
        match self {
            Self::Plain(mode) | Self::Tls(mode) => mode,
            Self::Unix => Mode::Standalone,
        }
    }
}

impl Settings {
    pub async fn parse(scheme: Scheme, url: &str) -> Result<Self, StoreError> {
        let mode = scheme.mode();
        let mut url = Url::parse(url).map_err(url_mistake)?;
        let options = Options::read(&url, mode)?;
        let mut servers = match (scheme, mode) {
            (Scheme::Unix, _) => vec![take_socket(&mut url)?],
            (_, Mode::Sentinel) => addresses(&url, SENTINEL_PORT)?,
            _ => addresses(&url, PORT)?,
        };
        let transport = match scheme {
            Scheme::Tls(_) => Transport::tls(options.tls, servers.clone()).await?,
            _ if options.tls != TlsFiles::default() => {
                return Err(url_mistake("names a file for TLS; begin it with rediss://"));
            }
            Scheme::Plain(_) => Transport::Plain,
            Scheme::Unix => Transport::unix()?,
        };

        let mut path = url.path.into_iter();
        let layout = match mode {
            Mode::Sentinel => Layout::Sentinel {
                sentinels: servers,
                login: Login {
                    mode,
                    transport: transport.clone(),
                    user: options.sentinel_user,
                    password: options.sentinel_password,
                    database: 0,
                },
                name: path.next().ok_or_else(|| {
                    url_mistake(format!("lacks the primary's name; write {}", mode.url_form()))
                })?,
            },
            Mode::Cluster => Layout::Cluster { seeds: servers },
            Mode::Standalone if servers.len() == 1 => Layout::Standalone(servers.remove(0)),
            Mode::Standalone => {
                return Err(url_mistake(
                    "lists several servers; begin it with redis+cluster:// or redis+sentinel://",
                ));
            }
        };
        let mut numbers = path.chain(options.database).map(|number| number.parse());
        let database = match (numbers.next(), numbers.next()) {
            (None, _) => 0,
            (Some(Ok(database)), None) => database,
            _ => return Err(url_mistake("may name only one database number, such as /0")),
        };
        if mode == Mode::Cluster && database != 0 {
            return Err(url_mistake("names a database, but Redis Cluster has only 0; remove it"));
        }
        let mode = if mode == Mode::Sentinel { Mode::Standalone } else { mode };
        let Options { user, password, .. } = options;
        Ok(Self { login: Login { mode, transport, user, password, database }, layout })
    }
}

/// The whole path of a `unix://` URL is its socket's.
fn take_socket(url: &mut Url) -> Result<Address, StoreError> {
    if !url.hosts.is_empty() || url.path.is_empty() {
        return Err(url_mistake("needs a socket's whole path, as in unix:///run/redis/redis.sock"));
    }
    Ok(Address::of_socket(format!("/{}", std::mem::take(&mut url.path).join("/"))))
}

/// A URL's credentials, and what follows its `?`.
#[derive(Default)]
struct Options {
    user: Option<String>,
    password: Option<String>,
    database: Option<String>,
    sentinel_user: Option<String>,
    sentinel_password: Option<String>,
    tls: TlsFiles,
}

impl Options {
    /// The second names are those of redis-py and redis-rs.
    fn read(url: &Url, mode: Mode) -> Result<Self, StoreError> {
        let filled = |text: &String| (!text.is_empty()).then(|| text.clone());
        let mut options = match &url.password {
            Some(password) => {
                Self { user: url.user.clone(), password: filled(password), ..Self::default() }
            }
            // As in `redis-cli`, a word alone before the `@` is the password.
            None => Self { password: url.user.clone(), ..Self::default() },
        };
        for (name, value) in &url.options {
            match (name.as_str(), mode) {
                ("db", _) => options.database = filled(value),
                ("username" | "user", _) => options.user = filled(value),
                ("password" | "pass", _) => options.password = filled(value),
                ("sentinel_username", Mode::Sentinel) => options.sentinel_user = filled(value),
                ("sentinel_password", Mode::Sentinel) => options.sentinel_password = filled(value),
                ("tls_ca" | "ssl_ca_certs", _) => options.tls.authority = Some(value.into()),
                ("tls_cert" | "ssl_certfile", _) => options.tls.cert = Some(value.into()),
                ("tls_key" | "ssl_keyfile", _) => options.tls.key = Some(value.into()),
                _ => {
                    return Err(url_mistake(
                        "takes only the options db, username, password, tls_ca, tls_cert and \
                         tls_key, and with sentinels sentinel_username and sentinel_password. \
                         For TLS, begin it with rediss://. In a password, write ? as %3F",
                    ));
                }
            }
        }
        Ok(options)
    }
}
