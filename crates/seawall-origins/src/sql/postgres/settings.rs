//! What a PostgreSQL URL says. It is read as `psql` reads it, and as frameworks write it.

use std::net::IpAddr;

use seawall::url::Url;
use tokio_postgres::Config;

use crate::failure::with_causes;
use crate::options::{ignore, plain};
use crate::sql::Dialect;

const PORT: u16 = 5432;

pub(super) struct Settings {
    /// All but the hosts and TLS.
    pub config: Config,
    /// At least one.
    pub hosts: Vec<Host>,
    pub role: Role,
    /// A list of schemas, as SQL.
    pub search_path: Option<String>,
    pub password_file: Option<String>,
}

pub(super) struct Host {
    /// A name, an IP address, or the folder of a socket.
    pub name: String,
    pub port: u16,
    /// Used in place of looking the name up.
    pub address: Option<IpAddr>,
}

/// Which of the hosts will do: `target_session_attrs`.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Role {
    Any,
    ReadWrite,
    ReadOnly,
    Primary,
    Standby,
    PreferStandby,
}

impl Role {
    /// The second words are JDBC's.
    fn named(name: &str) -> Result<Self, String> {
        Ok(match plain(name).as_str() {
            "any" => Self::Any,
            "readwrite" => Self::ReadWrite,
            "readonly" => Self::ReadOnly,
            "primary" | "master" => Self::Primary,
            "standby" | "secondary" => Self::Standby,
            "preferstandby" | "prefersecondary" => Self::PreferStandby,
            _ => {
                return Err("`target_session_attrs` is unknown; use any, read-write, read-only, \
                     primary, standby or prefer-standby"
                    .into());
            }
        })
    }
}

impl Settings {
    pub fn read(url: &Url) -> Result<Self, String> {
        // Of two with one name the later counts, so the options follow the URL's own parts.
        let mut for_driver = vec![("application_name", "seawall".to_owned())];
        for_driver.extend(url.user.clone().map(|user| ("user", user)));
        for_driver.extend(url.password.clone().map(|password| ("password", password)));
        for_driver.extend((!url.path.is_empty()).then(|| ("dbname", url.path.join("/"))));
        let mut names: Vec<_> = url.hosts.iter().map(|host| host.name.clone()).collect();
        let mut ports: Vec<_> = url.hosts.iter().map(|host| host.port.unwrap_or(PORT)).collect();
        let (mut addresses, mut role) = (Vec::new(), Role::Any);
        let (mut search_path, mut password_file) = (None, None);

        for (name, value) in &url.options {
            let word = plain(name);
            match word.as_str() {
                "host" => names = list(name, value)?,
                "port" => ports = list(name, value)?,
                "hostaddr" => addresses = list(name, value)?,
                "targetsessionattrs" | "targetservertype" => role = Role::named(value)?,
                "passfile" => password_file = Some(value.clone()),
                // Prisma's is one exact name. The others are lists, which the server reads.
                "schema" => search_path = Some(Dialect::Postgres.quote(value)),
                "currentschema" | "searchpath" => search_path = Some(value.clone()),
                "keepalivescount" => for_driver.push(("keepalives_retries", value.clone())),
                "gssencmode" if value == "require" => {
                    return Err("Seawall has no GSS encryption; \
                         write `sslmode=verify-full` in place of `gssencmode=require`"
                        .into());
                }
                // Seawall always reads UTF-8, has no Kerberos, and times its own connecting.
                "clientencoding" | "gssencmode" | "gsslib" | "gssdelegation" | "krbsrvname" => {}
                "connecttimeout" | "fallbackapplicationname" => {}
                _ => match FOR_DRIVER.iter().find(|known| plain(known) == word) {
                    Some(known) => for_driver.push((known, value.clone())),
                    None => ignore(name)?,
                },
            }
        }
        let hosts = hosts(names, &ports, &addresses)?;
        Ok(Self { config: config(&for_driver)?, hosts, role, search_path, password_file })
    }
}

/// The options that the driver reads itself.
const FOR_DRIVER: &[&str] = &[
    "application_name",
    "channel_binding",
    "dbname",
    "keepalives",
    "keepalives_idle",
    "keepalives_interval",
    "keepalives_retries",
    "load_balance_hosts",
    "options",
    "password",
    "sslnegotiation",
    "tcp_user_timeout",
    "user",
];

fn config(options: &[(&str, String)]) -> Result<Config, String> {
    let quoted = options.iter().map(|(name, value)| {
        format!("{name}='{}' ", value.replace('\\', "\\\\").replace('\'', "\\'"))
    });
    quoted.collect::<String>().parse().map_err(|error| with_causes(&error))
}

fn list<T: std::str::FromStr>(name: &str, value: &str) -> Result<Vec<T>, String> {
    let items = value.split(',').map(|item| item.trim().parse());
    items.collect::<Result<_, _>>().map_err(|_| format!("`{name}` has a wrong value; correct it"))
}

fn hosts(mut names: Vec<String>, ports: &[u16], addresses: &[IpAddr]) -> Result<Vec<Host>, String> {
    if names.iter().all(String::is_empty) {
        names = addresses.iter().map(IpAddr::to_string).collect();
    }
    if names.is_empty() || names.iter().any(String::is_empty) {
        return Err(
            "it names no host; write it like \"postgres://user:${PASSWORD}@host:5432/name\", \
             or add `?host=/run/postgresql` for the local socket"
                .into(),
        );
    }
    if ![0, 1, names.len()].contains(&ports.len()) || ![0, names.len()].contains(&addresses.len()) {
        return Err("`port` and `hostaddr` must each list as many as there are hosts".into());
    }
    let host = |(position, name)| Host {
        name,
        port: ports.get(position).or(ports.first()).copied().unwrap_or(PORT),
        address: addresses.get(position).copied(),
    };
    Ok(names.into_iter().enumerate().map(host).collect())
}
