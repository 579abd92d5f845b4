//! Makes the routes of a config, and checks each against its origin.

use std::sync::Arc;

use futures_util::future::try_join_all;
use seawall::Seawall;

use super::cache::Purpose;
use super::health::Health;
use super::origin::Origin;
use super::{Route, Routes};
use crate::config::{Config, ConfigError, OriginSettings, RouteSettings};

/// A config's origins and routes, each with what its check found.
pub(super) struct Assembly {
    pub origins: Vec<(Arc<Origin>, Health)>,
    pub routes: Vec<(Arc<Route>, Health)>,
}

impl Assembly {
    /// Keeps whatever is unchanged since `previous`, but checks it again.
    ///
    /// A reload fails if its own changes are broken, since the old routes then serve better than the
    /// new ones would. What is broken for another reason, such as a dropped column, fails alone.
    pub(super) async fn new(
        config: &Config,
        wall: &Seawall,
        previous: Option<&Routes>,
        purpose: Purpose,
    ) -> Result<Self, ConfigError> {
        let origins = config.origins.iter().map(|settings| open_origin(settings, previous));
        let mut assembly = Self { origins: try_join_all(origins).await?, routes: Vec::new() };
        for settings in &config.routes {
            let origin = (assembly.origins.iter_mut())
                .find(|(origin, _)| Some(&origin.settings.name) == settings.origin.as_ref());
            let (origin, origin_health) = origin.map(|(origin, health)| (&*origin, health)).unzip();
            let old = previous.and_then(|previous| previous.named(&settings.name));
            let kept = old.filter(|old| is_unchanged(old, settings, origin));
            let route = match kept {
                Some(kept) => kept.clone(),
                None => Arc::new(Route::new(wall, settings, origin, purpose)?),
            };
            let health = match origin_health {
                None => Health::Working,
                Some(origin_health @ Health::Working) => {
                    let health = route.source.check(settings).await;
                    if let Health::Unreachable(_) = health {
                        // Its other routes would each wait as long.
                        *origin_health = health.clone();
                    }
                    health
                }
                Some(origin_health) => origin_health.clone(),
            };
            if let Some(problem) = health.cause_if_broken()
                && previous.is_some()
                && kept.is_none()
                && !is_broken(old).await
            {
                return Err(problem.clone());
            }
            assembly.routes.push((route, health));
        }
        Ok(assembly)
    }

    /// Fails with the first cause if every route is broken.
    pub(super) fn require_a_usable_route(&self) -> Result<(), ConfigError> {
        let of_origins = self.origins.iter().map(|(_, health)| health.cause_if_broken());
        let of_routes = self.routes.iter().map(|(_, health)| health.cause_if_broken());
        let is_any_usable = of_routes.clone().any(|cause| cause.is_none());
        match of_routes.chain(of_origins).flatten().next() {
            Some(cause) if !is_any_usable => Err(cause.clone()),
            _ => Ok(()),
        }
    }

    pub(super) fn log_problems(&self) {
        for (_, health) in &self.origins {
            match health {
                Health::Working => {}
                Health::Unreachable(cause) => {
                    tracing::warn!("{cause}. Its routes are checked when it answers");
                }
                Health::Broken(cause) => tracing::error!("the origin is broken: {cause}"),
            }
        }
        for (route, health) in &self.routes {
            if let Some(cause) = health.cause_if_broken() {
                let route = route.name.as_str();
                tracing::error!(route, "the route is broken, and the others are served: {cause}");
            }
        }
    }
}

async fn open_origin(
    settings: &OriginSettings,
    previous: Option<&Routes>,
) -> Result<(Arc<Origin>, Health), ConfigError> {
    let mut old = previous.iter().flat_map(|previous| &previous.origins);
    let origin = match old.find(|origin| origin.settings == *settings) {
        Some(kept) => kept.clone(),
        None => Arc::new(Origin::new(settings)?),
    };
    // Plain HTTP has nothing to get wrong that a connection would show.
    let health = if settings.is_plain_http() { Health::Working } else { origin.check().await };
    Ok((origin, health))
}

fn is_unchanged(old: &Route, settings: &RouteSettings, origin: Option<&Arc<Origin>>) -> bool {
    old.settings == *settings && old.origin.as_ref().map(Arc::as_ptr) == origin.map(Arc::as_ptr)
}

/// False if there is no such route.
async fn is_broken(route: Option<&Arc<Route>>) -> bool {
    match route {
        Some(route) => route.source.check(&route.settings).await.cause_if_broken().is_some(),
        None => false,
    }
}
