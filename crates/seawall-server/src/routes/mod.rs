//! The routes of a config, each a cache of the library, and the way from a key to its route.

mod cache;
mod identity;
mod origin;
mod source;
mod window;

use std::borrow::Cow;
use std::future::ready;
use std::sync::Arc;

use cache::Purpose;
use futures_util::StreamExt;
use futures_util::future::try_join_all;
use origin::Origin;
use seawall::{Cache, Seawall};
use seawall_origins::sql::KeyList;
use seawall_origins::template::{Index, Match, Respeller};
use source::Source;
use tokio::sync::OnceCell;
pub(crate) use window::Window;

use crate::config::{Config, ConfigError, RouteSettings};

/// One `[route.NAME]`, ready to serve.
pub struct Route {
    /// Its name in the config.
    pub name: String,
    /// Its key template, as written.
    pub template: String,
    /// Takes keys in their one spelling, as [`Routes::resolve`] gives them.
    pub cache: Cache<String, Vec<u8>>,
    /// False if the application loads for itself.
    pub loads: bool,
    pub(crate) window: Window,
    settings: RouteSettings,
    origin: Option<Arc<Origin>>,
    warm_keys: Option<KeyList>,
    warmed: OnceCell<()>,
}

/// Where a key leads.
pub enum Resolved<'a> {
    /// To this route, under this spelling.
    Key(&'a Arc<Route>, Cow<'a, str>),
    /// It has this route's form but fails its type, so there is no such value.
    Absent(&'a Arc<Route>),
    /// No template has its form.
    NoRoute,
}

/// All the routes of one config.
pub struct Routes {
    routes: Vec<Arc<Route>>,
    index: Index,
    pub(crate) tags: Respeller,
    origins: Vec<Arc<Origin>>,
}

impl Routes {
    /// Checks each route against its origin, and makes its cache. Whatever is unchanged since
    /// `previous` is kept.
    ///
    /// An origin that can't be reached is no error: its routes are checked on first contact.
    pub async fn build(
        config: &Config,
        wall: &Seawall,
        previous: Option<&Self>,
    ) -> Result<Self, ConfigError> {
        let (routes, unreached) = Self::assemble(config, wall, previous, Purpose::Serve).await?;
        for problem in unreached {
            tracing::warn!("{problem}. Its routes are checked when it answers");
        }
        Ok(routes)
    }

    /// Fails unless every origin answers, and every route passes its check.
    pub async fn check(config: &Config) -> Result<(), ConfigError> {
        // On a store of their own, the routes take no lease and share no filter with a running
        // fleet.
        let (routes, unreached) =
            Self::assemble(config, &Seawall::in_process(), None, Purpose::Check).await?;
        unreached.into_iter().next().map_or(Ok(()), Err)?;
        try_join_all(routes.origins.iter().map(|origin| origin.check())).await.map(drop)
    }

    /// Also gives the reason for each origin that can't be reached.
    async fn assemble(
        config: &Config,
        wall: &Seawall,
        previous: Option<&Self>,
        purpose: Purpose,
    ) -> Result<(Self, Vec<ConfigError>), ConfigError> {
        let origins = config.origins.iter().map(|settings| async move {
            match previous.and_then(|previous| {
                previous.origins.iter().find(|origin| origin.settings == *settings)
            }) {
                Some(kept) => Ok((kept.clone(), None)),
                None => Origin::open(settings).await,
            }
        });
        let (origins, mut unreached): (Vec<_>, Vec<_>) =
            try_join_all(origins).await?.into_iter().unzip();

        let mut routes = Vec::new();
        for settings in &config.routes {
            let position = origins
                .iter()
                .position(|origin| Some(&origin.settings.name) == settings.origin.as_ref());
            let origin = position.map(|position| &origins[position]);
            let kept =
                previous.and_then(|previous| previous.named(&settings.name)).filter(|kept| {
                    (&kept.settings, kept.origin.as_ref().map(Arc::as_ptr))
                        == (settings, origin.map(Arc::as_ptr))
                });
            if let Some(kept) = kept {
                routes.push(kept.clone());
                continue;
            }
            let source = Source::new(settings, origin.map(|origin| &origin.client));
            if let Some(position) = position.filter(|position| unreached[*position].is_none()) {
                unreached[position] = source.check(settings).await?;
            }
            routes.push(Arc::new(Route {
                name: settings.name.clone(),
                template: settings.key.to_string(),
                cache: cache::build(wall, settings, origin.map(Arc::as_ref), &source, purpose)?,
                loads: settings.lookup.is_some(),
                window: Window::new(),
                settings: settings.clone(),
                origin: origin.cloned(),
                warm_keys: source.warm_up,
                warmed: OnceCell::new(),
            }));
        }

        let index = Index::new(config.routes.iter().map(|route| route.key.clone()).collect());
        let tags = Respeller::new(
            config.routes.iter().flat_map(|route| route.tags.iter().map(|tag| (tag, &route.key))),
        );
        Ok((Self { routes, index, tags, origins }, unreached.into_iter().flatten().collect()))
    }

    /// Finds the route of `key`. It allocates only if the key must be spelled anew.
    pub fn resolve<'a>(&'a self, key: &'a [u8]) -> Resolved<'a> {
        let found = match str::from_utf8(key) {
            Ok(key) => self.index.find(key),
            // Every type is a kind of text.
            Err(_) => self
                .index
                .find(&String::from_utf8_lossy(key))
                .map(|(position, _)| (position, Match::WrongType)),
        };
        match found {
            Some((position, Match::Key(key))) => Resolved::Key(&self.routes[position], key),
            Some((position, Match::WrongType)) => Resolved::Absent(&self.routes[position]),
            Some((_, Match::No)) | None => Resolved::NoRoute,
        }
    }

    /// The routes, in the file's order.
    pub fn iter(&self) -> impl Iterator<Item = &Arc<Route>> {
        self.routes.iter()
    }

    /// The route of this name.
    pub fn named(&self, name: &str) -> Option<&Arc<Route>> {
        self.routes.iter().find(|route| route.name == name)
    }

    /// Each origin's name, with its cap and breaker.
    pub fn origins(&self) -> impl Iterator<Item = (&str, &seawall::Origin)> {
        self.origins.iter().map(|origin| (origin.settings.name.as_str(), &origin.guard))
    }

    /// Loads the keys of each `warm_query`, once. What fails is logged, and left to be loaded when
    /// it is read.
    pub async fn warm_up(&self) {
        for route in &self.routes {
            if let Some(keys) = &route.warm_keys {
                route.warmed.get_or_init(|| route.warm_up(keys)).await;
            }
        }
    }
}

impl Route {
    async fn warm_up(&self, keys: &KeyList) {
        let route = self.name.as_str();
        let keys = keys.keys().filter_map(|key| {
            ready(
                key.inspect_err(|error| {
                    tracing::warn!(route, error = error.to_string(), "warm_query failed")
                })
                .ok(),
            )
        });
        let warmed = self.cache.warm(keys).await;
        match &warmed.first_error {
            Some(error) => tracing::warn!(
                route,
                failed = warmed.failed,
                error = error.to_string(),
                "keys failed to warm"
            ),
            None => tracing::info!(route, found = warmed.found, absent = warmed.absent, "warmed"),
        }
    }
}
