//! One `[route.NAME]`, ready to serve.

use std::future::ready;
use std::sync::Arc;

use futures_util::StreamExt;
use seawall::{Error, Proof, Seawall};
use seawall_origins::follow::Target;
use tokio::sync::OnceCell;

use super::cache::{self, Cache, Purpose, Value};
use super::origin::Origin;
use super::source::Source;
use super::{Window, alias, identity};
use crate::config::{ConfigError, RouteSettings};

/// A key template with its cache and its source of values.
pub struct Route {
    /// Its name in the config.
    pub name: String,
    /// Its key template, as written.
    pub template: String,
    /// Takes keys in their one spelling, as [`Routes::resolve`](super::Routes::resolve) gives them.
    /// Read values through [`Self::get`] instead, which knows about aliases.
    pub cache: Cache,
    /// False if the application loads for itself.
    pub loads: bool,
    pub(crate) window: Window,
    pub(super) settings: RouteSettings,
    pub(super) origin: Option<Arc<Origin>>,
    pub(super) source: Source,
    /// Present if the route is followed.
    proof: Option<Proof>,
    warmed: OnceCell<()>,
}

impl Route {
    /// Asks nothing of the origin yet.
    pub(super) fn new(
        wall: &Seawall,
        settings: &RouteSettings,
        origin: Option<&Arc<Origin>>,
        purpose: Purpose,
    ) -> Result<Self, ConfigError> {
        let source = Source::new(settings, origin.and_then(|origin| origin.client.as_ref()));
        let following = origin.and_then(|origin| origin.settings.following.as_ref());
        let proof = following.filter(|_| settings.subject.is_some()).map(|it| wall.proof(it.lag));
        Ok(Self {
            name: settings.name.clone(),
            template: settings.key.to_string(),
            cache: cache::build(
                wall,
                settings,
                origin.map(Arc::as_ref),
                &source,
                proof.as_ref(),
                purpose,
            )?,
            loads: settings.lookup.is_some(),
            window: Window::new(),
            settings: settings.clone(),
            origin: origin.cloned(),
            source,
            proof,
            warmed: OnceCell::new(),
        })
    }

    /// The name of its origin, if the route is followed.
    pub(crate) fn followed_origin(&self) -> Option<&str> {
        self.settings.subject.as_ref().and(self.settings.origin.as_deref())
    }

    /// What a follower needs of it, if it is followed.
    pub(crate) fn target(&self) -> Option<Target> {
        let version =
            identity::version(&self.settings, self.origin.as_ref().map(|it| &it.settings));
        let entries = format!("{} {version:?}", identity::cache_name(&self.settings));
        let (subject, proof) = (self.settings.subject.clone()?, self.proof.clone()?);
        Some(Target::route(subject, &entries, self.cache.clone(), proof))
    }

    /// The value of a key in its one spelling.
    pub async fn get(&self, key: &str) -> Result<Option<Value>, Error> {
        self.answer(key, self.cache.get(key).await?).await
    }

    /// What a client gets for a key whose entry has `value`.
    pub async fn answer(&self, key: &str, value: Option<Value>) -> Result<Option<Value>, Error> {
        match value {
            Some(value) if self.may_be_alias(&value) => {
                Box::pin(alias::follow(&self.cache, key, value)).await
            }
            value => Ok(value),
        }
    }

    /// Lends the value to `inspect`, if this process has it at hand. It never allocates.
    #[inline]
    pub fn try_inspect<R>(
        &self,
        key: &str,
        inspect: impl FnOnce(Option<&Vec<u8>>) -> R,
    ) -> Option<R> {
        let unless_alias = |value: Option<&Vec<u8>>| {
            (!value.is_some_and(|value| self.may_be_alias(value))).then(|| inspect(value))
        };
        self.cache.try_inspect(key, unless_alias).flatten()
    }

    #[inline]
    fn may_be_alias(&self, value: &[u8]) -> bool {
        alias::may_name_own_keys(value) && self.source.table().is_some()
    }

    /// Loads the keys of `warm_query`, once. What fails is logged, and left to be loaded when it is
    /// read.
    pub(super) async fn warm_up(&self) {
        let Some(list) = &self.source.warm_up else { return };
        let route = self.name.as_str();
        let warm = || async {
            let keys = list.keys().filter_map(|key| {
                if let Err(error) = &key {
                    tracing::warn!(route, error = error.to_string(), "warm_query failed");
                }
                ready(key.ok())
            });
            let warmed = self.cache.warm(keys).await;
            match &warmed.first_error {
                Some(error) => {
                    let (failed, error) = (warmed.failed, error.to_string());
                    tracing::warn!(route, failed, error, "keys failed to warm");
                }
                None => {
                    tracing::info!(route, found = warmed.found, absent = warmed.absent, "warmed")
                }
            }
        };
        self.warmed.get_or_init(warm).await;
    }
}
