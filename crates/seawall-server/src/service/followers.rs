//! The followers of a server's origins, through start, reload and stop.

use std::sync::{Arc, Weak};

use futures_util::future::join_all;
use parking_lot::Mutex;
use seawall_origins::follow::{Follower, Settings, Status, Target};

use super::Service;
use crate::config::{Config, ConfigError, OriginSettings};
use crate::routes::{Route, Routes};

#[derive(Default)]
pub(crate) struct Followers(Mutex<Vec<Arc<Running>>>);

/// A follower, and what it was made from.
struct Running {
    follower: Follower,
    origin: OriginSettings,
    routes: Vec<Arc<Route>>,
}

impl Followers {
    /// Follows for `routes`, which were built from `config`. `server` is this server's name.
    ///
    /// It waits until each new follower has cleared what it must, so that a warm-up isn't wasted. A
    /// follower that is replaced works on until then, and so spares its unchanged routes that clear.
    pub async fn replace(
        service: &Arc<Service>,
        config: &Config,
        routes: &Routes,
        server: &str,
    ) -> Result<(), ConfigError> {
        let old = service.followers.all();
        let mut new = Vec::new();
        for origin in &config.origins {
            let is_its =
                |route: &&Arc<Route>| route.followed_origin().is_some_and(|it| it == origin.name);
            let routes = Vec::from_iter(routes.iter().filter(is_its).cloned());
            match old.iter().find(|running| running.origin.name == origin.name) {
                Some(kept) if kept.is_for(origin, &routes) => new.push(kept.clone()),
                previous => new.extend(Running::start(service, origin, routes, previous, server)?),
            }
        }
        join_all(new.iter().map(|running| running.follower.settled())).await;
        let replaced = old.into_iter().filter(|old| !new.iter().any(|new| Arc::ptr_eq(old, new)));
        for running in replaced {
            tokio::spawn(async move { running.follower.leave().await });
        }
        *service.followers.0.lock() = new;
        Ok(())
    }

    /// Where this server is the one that follows, it first hands over to another.
    pub async fn leave(&self) {
        join_all(self.all().iter().map(|running| running.follower.leave())).await;
    }

    /// Stops them at once.
    pub fn abandon(&self) {
        self.0.lock().clear();
    }

    pub fn statuses(&self) -> Vec<Status> {
        self.all().iter().map(|running| running.follower.status()).collect()
    }

    fn all(&self) -> Vec<Arc<Running>> {
        self.0.lock().clone()
    }
}

impl Running {
    /// `None` if there is nothing to follow.
    fn start(
        service: &Arc<Service>,
        origin: &OriginSettings,
        routes: Vec<Arc<Route>>,
        previous: Option<&Arc<Self>>,
        server: &str,
    ) -> Result<Option<Arc<Self>>, ConfigError> {
        let address = origin.same_as.as_ref().or(origin.address.as_ref());
        let Some((following, address)) = origin.following.as_ref().zip(address) else {
            return Ok(None);
        };
        let row_tags = following.row_tags.iter();
        let row_tags =
            row_tags.map(|tags| Target::row_tags(tags.clone(), service.wall.proof(following.lag)));
        let targets = Vec::from_iter(routes.iter().filter_map(|it| it.target()).chain(row_tags));
        if targets.is_empty() {
            return Ok(None);
        }
        let settings = Settings {
            origin: origin.name.clone(),
            identity: address.identity(),
            primary: following.primary.clone(),
            lag: following.lag,
            targets,
            server: server.to_owned(),
        };
        let recorder: Weak<Service> = Arc::downgrade(service);
        let alert = move |alert: seawall_origins::follow::Alert, message| {
            if let Some(service) = recorder.upgrade() {
                service.alerts.record(alert.kind(), message);
            }
        };
        let previous = previous.map(|running| &running.follower);
        let follower = Follower::start(&service.wall, settings, previous, alert)
            .map_err(|problem| origin.place.error("follow", problem))?;
        Ok(Some(Arc::new(Self { follower, origin: origin.clone(), routes })))
    }

    fn is_for(&self, origin: &OriginSettings, routes: &[Arc<Route>]) -> bool {
        self.origin == *origin
            && self.routes.iter().map(Arc::as_ptr).eq(routes.iter().map(Arc::as_ptr))
    }
}
