//! An `[origin.NAME]`, opened.

use std::sync::Arc;
use std::time::Duration;

use seawall_origins::{Client, Failure};

use crate::config::{ConfigError, OriginSettings, Place};

/// How long start-up waits for an origin to answer one check.
const CHECK_TIMEOUT: Duration = Duration::from_secs(10);

pub(super) struct Origin {
    pub settings: OriginSettings,
    pub client: Client,
    /// The cap and the breaker, which its routes share.
    pub guard: seawall::Origin,
}

impl Origin {
    /// Also gives the reason, if it is a database that can't be reached.
    pub(super) async fn open(
        settings: &OriginSettings,
    ) -> Result<(Arc<Self>, Option<ConfigError>), ConfigError> {
        let client = Client::new(&settings.address, &settings.headers)
            .map_err(|problem| settings.place.error("url", problem))?;
        let guard = guard(settings).map_err(|error| settings.place.refusal(&error))?;
        let origin = Self { settings: settings.clone(), client, guard };
        // Plain HTTP has nothing to get wrong that a connection would show.
        let unreached =
            if settings.address.is_plain_http() { None } else { origin.contact().await? };
        Ok((Arc::new(origin), unreached))
    }

    pub(super) async fn check(&self) -> Result<(), ConfigError> {
        self.contact().await?.map_or(Ok(()), Err)
    }

    async fn contact(&self) -> Result<Option<ConfigError>, ConfigError> {
        verdict(&self.settings.place, "url", async {
            self.client.check().await.map_err(|failure| ("url", failure))
        })
        .await
    }
}

fn guard(settings: &OriginSettings) -> Result<seawall::Origin, seawall::SetupError> {
    let mut builder = seawall::Origin::builder(&settings.name);
    if let Some(calls) = settings.options.max_concurrency {
        builder = builder.max_concurrency(calls);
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

/// Runs a check that names the key at fault. A mistake is an error, and an origin that is down is
/// `Some`.
pub(super) async fn verdict(
    place: &Place,
    key: &'static str,
    check: impl Future<Output = Result<(), (&'static str, Failure)>>,
) -> Result<Option<ConfigError>, ConfigError> {
    let late = |_| Err((key, Failure::Busy(format!("no answer within {CHECK_TIMEOUT:?}"))));
    match tokio::time::timeout(CHECK_TIMEOUT, check).await.unwrap_or_else(late) {
        Ok(()) => Ok(None),
        Err((key, failure)) if failure.is_passing() => Ok(Some(place.error(
            key,
            format_args!(
                "the origin can't be reached ({failure}); check its address, and that it is running"
            ),
        ))),
        Err((key, failure)) => Err(place.error(key, failure)),
    }
}
