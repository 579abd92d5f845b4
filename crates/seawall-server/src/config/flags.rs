//! The config of `seawall serve` without a file.

use std::path::Path;

use super::{Config, ConfigError};

const PASSWORD_VARIABLE: &str = "SEAWALL_PASSWORD";
const CATCH_ALL_ROUTE: &str = "[route.default]\nkey = '{key:rest}'\nttl = '5m'\n";

/// The settings that can be given on the command line.
#[derive(clap::Args)]
#[group(multiple = true, conflicts_with = "file")]
pub(crate) struct Flags {
    /// Without a file: the store, such as redis://127.0.0.1:6379 [default: in this process]
    #[arg(long, value_name = "URL")]
    store: Option<String>,
    /// Without a file: the Redis protocol's address, or unix:PATH [default: 127.0.0.1:6479]
    #[arg(long, value_name = "ADDRESS")]
    listen: Option<String>,
    /// Without a file: the status page's address [default: 127.0.0.1:6480; with --listen, a free port]
    #[arg(long, value_name = "ADDRESS")]
    http: Option<String>,
}

impl Flags {
    /// A config with these settings and the catch-all route. It is read as a file is, so that it
    /// passes the same checks.
    pub fn to_config(&self) -> Result<Config, ConfigError> {
        // Whoever moves `listen` is likely to have another server on the default ports.
        let free_port = self.listen.as_ref().map(|_| "127.0.0.1:0".to_owned());
        let settings = [
            ("store", self.store.clone()),
            ("listen", self.listen.clone()),
            ("http", self.http.clone().or(free_port)),
            ("password", std::env::var(PASSWORD_VARIABLE).ok().filter(|it| !it.is_empty())),
        ];
        // Each value goes in as a variable, so none needs quoting.
        let given = settings.iter().filter(|(_, value)| value.is_some());
        let text: String = given.map(|(key, _)| format!("{key} = '${{{key}}}'\n")).collect();
        let value_of = |name: &str| settings.iter().find(|(key, _)| *key == name)?.1.clone();
        Config::parse_with(&(text + CATCH_ALL_ROUTE), Path::new(""), &value_of)
    }
}
