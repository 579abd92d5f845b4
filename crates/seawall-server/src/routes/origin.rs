//! An `[origin.NAME]`, opened.

use seawall_origins::Client;

use super::health::Health;
use crate::config::{ConfigError, OriginSettings};

pub(super) struct Origin {
    pub settings: OriginSettings,
    /// `None` if it has no `url`.
    pub client: Option<Client>,
    /// The cap and the breaker, which its routes share.
    pub guard: seawall::Origin,
}

impl Origin {
    /// Makes no connection yet.
    pub(super) fn new(settings: &OriginSettings) -> Result<Self, ConfigError> {
        let client =
            settings.address.as_ref().map(|address| Client::new(address, &settings.headers));
        let client = client.transpose().map_err(|problem| settings.place.error("url", problem))?;
        let guard = guard(settings).map_err(|error| settings.place.refusal(&error))?;
        if let Some(Client::Sql(database)) = &client {
            database.follow_budget(&guard);
        }
        Ok(Self { settings: settings.clone(), client, guard })
    }

    /// Whether it can be reached, and lets us in.
    pub(super) async fn check(&self) -> Health {
        let Some(client) = &self.client else { return Health::Working };
        let check = async { client.check().await.map_err(|failure| ("url", failure)) };
        Health::of(&self.settings.place, "url", check).await
    }
}

fn guard(settings: &OriginSettings) -> Result<seawall::Origin, seawall::SetupError> {
    let mut builder = seawall::Origin::builder(&settings.name);
    if let Some(calls) = settings.options.max_concurrency {
        builder = builder.max_concurrency(calls);
    }
    if let Some(calls) = settings.options.fleet_concurrency {
        builder = builder.fleet_concurrency(calls);
    }
    if let Some(failures) = settings.options.breaker_min_failures {
        builder = builder.breaker_min_failures(failures);
    }
    if let Some(ratio) = settings.options.breaker_failure_ratio {
        builder = builder.breaker_failure_ratio(ratio);
    }
    if let Some(cooldown) = settings.options.breaker_cooldown {
        builder = builder.breaker_cooldown(cooldown);
    }
    builder.build()
}
