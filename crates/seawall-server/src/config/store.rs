//! The settings of the shared cache.

use std::fmt;
use std::time::Duration;

use seawall::{Seawall, Status};
use tokio::time::{Instant, sleep};

use super::error::{ConfigError, Place};
use super::section::Section;
use super::units;

/// Which store to use, and how. What is `None` has the library's default.
#[derive(Clone, PartialEq)]
pub struct StoreSettings {
    /// The store's URL, perhaps with a password. `None` is the in-process store.
    pub store: Option<String>,
    /// The prefix of every key in the store.
    pub namespace: Option<String>,
    /// How long a local copy is trusted without word from the store.
    pub max_lag: Option<Duration>,
    /// The bytes that the local tier may hold.
    pub local_size: Option<usize>,
    /// The URLs of the Redlock servers.
    pub redlock: Vec<String>,
    pub(crate) place: Place,
}

impl StoreSettings {
    pub(super) fn read(top: &Section) -> Result<Self, ConfigError> {
        Ok(Self {
            store: top.url("store")?,
            namespace: top.text("namespace")?,
            max_lag: top.duration("max_lag")?,
            local_size: top.parsed("local_size", units::size)?,
            redlock: top.urls("redlock")?.unwrap_or_default(),
            place: top.place.clone(),
        })
    }

    /// Starts the engine. A store that is down is no error; a wrong URL or password is.
    pub async fn connect(&self) -> Result<Seawall, ConfigError> {
        let mut builder = Seawall::builder();
        if let Some(namespace) = &self.namespace {
            builder = builder.namespace(namespace);
        }
        if let Some(max_lag) = self.max_lag {
            builder = builder.max_lag(max_lag);
        }
        if let Some(bytes) = self.local_size {
            builder = builder.local_size(bytes);
        }
        if !self.redlock.is_empty() {
            builder = builder.redlock(self.redlock.clone());
        }
        let wall = match &self.store {
            Some(url) => builder.connect(url).await,
            None => builder.in_process(),
        };
        wall.map_err(|error| self.place.refusal(&error))
    }

    /// [`connect`](Self::connect), for a command that is of no use without the store. Connecting
    /// waits a second for a server that is slow to answer, and this waits for the rest of its probe.
    pub async fn connect_patiently(&self) -> Result<Seawall, ConfigError> {
        let began = Instant::now();
        let wall = self.connect().await?;
        let is_up = |it: Status| it.store.is_up() && it.redlock_servers_up == it.redlock_servers;
        while !is_up(wall.status()) && (1..=10).contains(&began.elapsed().as_secs()) {
            sleep(Duration::from_millis(50)).await;
        }
        Ok(wall)
    }
}

impl fmt::Debug for StoreSettings {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut settings = formatter.debug_struct("StoreSettings");
        settings
            .field("namespace", &self.namespace)
            .field("max_lag", &self.max_lag)
            .finish_non_exhaustive()
    }
}
