//! The settings of the shared cache.

use std::fmt;
use std::time::Duration;

use seawall::{Seawall, SeawallBuilder};
use serde::Deserialize;

use super::error::{ConfigError, Place};
use super::section::Section;
use super::values::{duration, size, text, texts};

/// Which store to use, and how. What is `None` has the library's default.
#[derive(Clone, PartialEq, Deserialize)]
pub struct StoreSettings {
    /// The store's URL, perhaps with a password. `None` is the in-process store.
    #[serde(default, deserialize_with = "text")]
    pub store: Option<String>,
    /// The prefix of every key in the store.
    #[serde(default, deserialize_with = "text")]
    pub namespace: Option<String>,
    /// How long a local copy is trusted without word from the store.
    #[serde(default, deserialize_with = "duration")]
    pub max_lag: Option<Duration>,
    /// The bytes that the local tier may hold.
    #[serde(default, deserialize_with = "size")]
    pub local_size: Option<usize>,
    /// The URLs of the Redlock servers.
    #[serde(default, deserialize_with = "texts")]
    pub redlock: Vec<String>,
    #[serde(skip)]
    pub(crate) place: Place,
}

impl StoreSettings {
    pub(super) fn read(top: &Section) -> Result<Self, ConfigError> {
        Ok(Self { place: top.place.clone(), ..top.read(&["store", "redlock"])? })
    }

    /// Starts the engine. A store that is down is no error; a wrong URL or password is.
    pub async fn connect(&self) -> Result<Seawall, ConfigError> {
        self.connect_with(Seawall::builder()).await
    }

    /// [`connect`](Self::connect), for a command that is of no use without the store. It waits
    /// longer for a store that is slow to answer.
    pub async fn connect_patiently(&self) -> Result<Seawall, ConfigError> {
        self.connect_with(Seawall::builder().wait_for_slow_nodes()).await
    }

    async fn connect_with(&self, mut builder: SeawallBuilder) -> Result<Seawall, ConfigError> {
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
