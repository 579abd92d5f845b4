//! The config file: reads it, and finds every mistake that shows without asking a database.
//!
//! Each option is a field of the struct for its section, in `server`, `store`, `origin` or `route`.
//! The field names the reader of its value, from `values`. That is all that a new plain option needs.

mod error;
mod flags;
mod follow;
mod keys;
mod lookup;
mod origin;
mod route;
pub(crate) mod secrets;
mod section;
mod server;
mod store;
mod units;
mod values;

use std::path::Path;

pub use error::ConfigError;
pub(crate) use error::Place;
pub(crate) use flags::Flags;
use keys::keys_of;
pub(crate) use lookup::Lookup;
use origin::OriginOptions;
pub(crate) use origin::OriginSettings;
pub(crate) use route::RouteSettings;
use seawall_origins::suggest;
use section::{Section, Source};
pub use server::{ListenAddress, ServerSettings, TlsFiles};
pub use store::StoreSettings;

/// A config file, read and checked.
#[derive(Clone, PartialEq)]
pub struct Config {
    /// The two ports.
    pub server: ServerSettings,
    /// The shared cache.
    pub store: StoreSettings,
    pub(crate) origins: Vec<OriginSettings>,
    pub(crate) routes: Vec<RouteSettings>,
}

impl Config {
    /// Reads the file at `path`. It must have a route or `follow_tags`: an empty file is what a failed
    /// `seawall init URL > FILE` leaves, and what a reload finds while the file is rewritten.
    pub fn load(path: &Path) -> Result<Self, ConfigError> {
        let unusable = |problem: &str| {
            let remedy = "`seawall init URL` prints a config to start from";
            ConfigError::new(path, None, format_args!("{problem}; {remedy}"))
        };
        let bytes =
            std::fs::read(path).map_err(|error| unusable(&format!("can't read it ({error})")))?;
        match str::from_utf8(&bytes) {
            Ok(text) if !text.contains('\0') => match Self::parse(text, path)? {
                config if config.routes.is_empty() && !config.has_row_tags() => {
                    Err(unusable("it has no [route.NAME], so there is nothing to serve"))
                }
                config => Ok(config),
            },
            text => {
                let valid = &bytes[..text.map_or_else(|error| error.valid_up_to(), |_| 0)];
                let line = valid.split(|byte| *byte == b'\n').count();
                Err(ConfigError::new(
                    path,
                    Some(line),
                    "this is not UTF-8 text; save the file with the encoding UTF-8",
                ))
            }
        }
    }

    fn has_row_tags(&self) -> bool {
        self.origins.iter().flat_map(|origin| &origin.following).any(|it| !it.row_tags.is_empty())
    }

    /// Reads `text` as if it were the file at `path`.
    pub fn parse(text: &str, path: &Path) -> Result<Self, ConfigError> {
        Self::parse_with(text, path, &|name| std::env::var(name).ok())
    }

    /// As [`Config::parse`], with `environment` giving the value of each `${VAR}`.
    pub fn parse_with(
        text: &str,
        path: &Path,
        environment: &dyn Fn(&str) -> Option<String>,
    ) -> Result<Self, ConfigError> {
        // A query of several lines must be the same query on every system.
        let text = text.trim_start_matches('\u{feff}').replace("\r\n", "\n").replace('\r', "\n");
        let source = Source::new(path, &text, environment);
        let table = source.parse()?;
        let top = Section::new(&source, &table, String::new(), 1);
        refuse_unknown_keys(&top, &top_level_keys())?;

        let mut config = Self {
            server: ServerSettings::read(&top)?,
            store: StoreSettings::read(&top)?,
            origins: Vec::new(),
            routes: Vec::new(),
        };
        for (name, section) in top.named("origin")? {
            refuse_unknown_keys(&section, keys_of::<OriginOptions>())?;
            config.origins.push(OriginSettings::read(name, &section)?);
        }
        for (name, section) in top.named("route")? {
            refuse_unknown_keys(&section, keys_of::<RouteSettings>())?;
            let route = RouteSettings::read(name, &section, &config.origins)?;
            route.refuse_overlap(&config.routes)?;
            config.routes.push(route);
        }
        Ok(config)
    }
}

fn top_level_keys() -> Vec<&'static str> {
    [keys_of::<ServerSettings>(), keys_of::<StoreSettings>(), &["origin", "route"]].concat()
}

fn refuse_unknown_keys(section: &Section, known: &[&str]) -> Result<(), ConfigError> {
    let Some(key) = section.keys().into_iter().find(|key| !known.contains(key)) else {
        return Ok(());
    };
    let remedy = if top_level_keys().contains(&key) {
        "move it to the top of the file, above every [section]".into()
    } else if keys_of::<OriginOptions>().contains(&key) {
        "move it under an [origin.NAME]".into()
    } else if keys_of::<RouteSettings>().contains(&key) {
        "move it under a [route.NAME]".into()
    } else {
        suggest(key, known.iter().copied())
    };
    Err(section.error(key, format_args!("unknown key; {remedy}")))
}

/// Shows no value that could hold a password.
impl std::fmt::Debug for Config {
    fn fmt(&self, formatter: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        formatter
            .debug_struct("Config")
            .field("server", &self.server)
            .field("store", &self.store)
            .finish_non_exhaustive()
    }
}
