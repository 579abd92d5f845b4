//! The routes of a config, each a cache of the library, and the way from a key to its route.

mod alias;
mod assembly;
mod cache;
mod health;
mod identity;
mod origin;
mod readiness;
mod route;
mod source;
mod window;

use std::borrow::Cow;
use std::sync::Arc;

use assembly::Assembly;
use cache::Purpose;
use origin::Origin;
pub(crate) use readiness::FollowCheck;
pub use route::Route;
use seawall::Seawall;
use seawall_origins::template::{Index, Match, Respeller};
pub(crate) use window::Window;

use crate::config::{Config, ConfigError};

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
    /// The routes that `index` knows, in its order: all but the catch-all.
    indexed: Vec<Arc<Route>>,
    index: Index,
    catch_all: Option<Arc<Route>>,
    pub(crate) tags: Respeller,
    origins: Vec<Arc<Origin>>,
    broken: Vec<String>,
}

impl Routes {
    /// Makes each route's cache, and checks the route against its origin. Whatever is unchanged since
    /// `previous` is kept.
    ///
    /// A route that is broken, or whose origin can't be reached, is checked again when it loads.
    /// This fails only if every route is broken, or if a change since `previous` broke one.
    pub async fn build(
        config: &Config,
        wall: &Seawall,
        previous: Option<&Self>,
    ) -> Result<Self, ConfigError> {
        let assembly = Assembly::new(config, wall, previous, Purpose::Serve).await?;
        assembly.require_a_usable_route()?;
        assembly.log_problems();
        let Assembly { origins, routes } = assembly;
        let broken = routes.iter().filter(|(_, health)| health.cause_if_broken().is_some());
        let tags =
            config.routes.iter().flat_map(|route| route.tags.iter().map(|tag| (tag, &route.key)));
        let broken = broken.map(|(route, _)| route.name.clone()).collect();
        let routes: Vec<_> = routes.into_iter().map(|(route, _)| route).collect();
        let (mut catch_all, indexed): (Vec<_>, Vec<_>) =
            routes.iter().cloned().partition(|route| route.settings.key.is_catch_all());
        Ok(Self {
            broken,
            routes,
            index: Index::new(indexed.iter().map(|route| route.settings.key.clone()).collect()),
            indexed,
            catch_all: catch_all.pop(),
            tags: Respeller::new(tags),
            origins: origins.into_iter().map(|(origin, _)| origin).collect(),
        })
    }

    /// Fails unless every origin answers, every route passes its check, and a sample of each table's
    /// rows is found through their keys. Gives each route's number of such rows, if it has a table
    /// that gave them in time.
    pub async fn check(config: &Config) -> Result<Vec<Option<usize>>, ConfigError> {
        // On a store of their own, the routes take no lease and share no filter with a running
        // fleet.
        let Assembly { origins, routes } =
            Assembly::new(config, &Seawall::in_process(), None, Purpose::Check).await?;
        for (origin, health) in origins {
            health.into_result()?;
            if origin.settings.is_plain_http() {
                origin.check().await.into_result()?;
            }
        }
        let mut samples = Vec::new();
        for (route, health) in routes {
            health.into_result()?;
            let blame = |(option, failure)| route.settings.place.error(option, failure);
            samples.push(match route.source.table() {
                Some(table) => table.check_sample().await.map_err(blame)?,
                None => None,
            });
        }
        Ok(samples)
    }

    /// The names of the routes that were broken when these were built.
    pub fn broken(&self) -> &[String] {
        &self.broken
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
        match (found, &self.catch_all) {
            (Some((position, Match::Key(key))), _) => Resolved::Key(&self.indexed[position], key),
            (_, Some(route)) if !route.loads => Resolved::Key(route, as_text(key)),
            // An origin is asked only for text.
            (_, Some(route)) => str::from_utf8(key)
                .map_or(Resolved::Absent(route), |key| Resolved::Key(route, key.into())),
            (Some((position, Match::WrongType)), None) => Resolved::Absent(&self.indexed[position]),
            (Some((_, Match::No)) | None, None) => Resolved::NoRoute,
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

    /// What each origin is doing. A route that names none has its own, called `route/NAME`.
    pub fn origin_stats(&self) -> impl Iterator<Item = (String, seawall::OriginStats)> {
        let named = self.origins().map(|(name, origin)| (name.to_owned(), origin.stats()));
        let alone = self.routes.iter().filter(|route| route.origin.is_none());
        named.chain(alone.map(|it| (format!("route/{}", it.name), it.cache.origin_stats())))
    }

    /// Loads the keys of each `warm_query`, once.
    pub async fn warm_up(&self) {
        for route in &self.routes {
            route.warm_up().await;
        }
    }
}

/// Applications give Redis keys of any bytes, such as a raw digest, and the engine takes text. Such a
/// key is escaped, behind a mark. So is one that begins with the mark, or two keys could meet.
fn as_text(key: &[u8]) -> Cow<'_, str> {
    const MARK: char = char::REPLACEMENT_CHARACTER;
    match str::from_utf8(key) {
        Ok(key) if !key.starts_with(MARK) => key.into(),
        _ => format!("{MARK}{}", key.escape_ascii()).into(),
    }
}
