//! Turns a route's settings into a cache of the library.

use std::sync::Arc;

use futures_util::stream;
use seawall::{Cache, CacheBuilder, Fault, Seawall};
use seawall_origins::template::Template;

use super::identity;
use super::origin::Origin;
use super::source::{Loader, Source};
use crate::config::{ConfigError, RouteSettings};

type Builder = CacheBuilder<String, Vec<u8>>;

#[derive(Clone, Copy)]
pub(super) enum Purpose {
    Serve,
    /// The options are checked, but no table is scanned.
    Check,
}

pub(super) fn build(
    wall: &Seawall,
    settings: &RouteSettings,
    origin: Option<&Origin>,
    source: &Source,
    purpose: Purpose,
) -> Result<Cache<String, Vec<u8>>, ConfigError> {
    let template = Arc::new(settings.key.clone());
    let mut builder = wall.cache(&identity::cache_name(settings)).whole_keys().ttl(settings.ttl);

    /// Each of these keys is a builder method of the same name.
    macro_rules! pass_on {
        ($($option:ident),*) => {
            $(if let Some(value) = settings.$option {
                builder = builder.$option(value);
            })*
        };
    }
    pass_on!(absent_ttl, jitter, timeout, wait, consistency, stale_while_refresh, stale_if_error);
    pass_on!(keep_warm, local, spread, settle, max_batch);

    if let Some(default) = &settings.default {
        builder = builder.default(default.clone().into_bytes());
    }
    if !settings.tags.is_empty() {
        let (template, tags) = (template.clone(), settings.tags.clone());
        builder = builder.tags(move |key: &String| {
            let values = template.values(key);
            tags.iter()
                .map(|tag| tag.fill(|position| values.get(position).copied().unwrap_or_default()))
                .collect()
        });
    }
    if let Some(origin) = origin {
        builder = builder.origin(&origin.guard);
        if let Some(version) = identity::version(settings, &origin.settings) {
            builder = builder.version(&version);
        }
    }
    if let Some(list) = source.filter.clone() {
        builder = match purpose {
            Purpose::Serve => builder.filter(move || list.keys()),
            Purpose::Check => builder.filter(stream::pending::<Result<String, Fault>>),
        };
    }
    if let Some(loader) = source.loader.clone() {
        builder = with_loader(builder, loader, template);
    }
    builder.build_bytes().map_err(|error| settings.place.refusal(&error))
}

fn with_loader(builder: Builder, loader: Loader, template: Arc<Template>) -> Builder {
    match loader {
        Loader::Table(table) => builder.batch_loader(move |keys: Vec<String>| {
            let table = table.clone();
            async move {
                let values = table.load(&keys).await?;
                Ok::<Vec<_>, Fault>(
                    keys.into_iter()
                        .zip(values)
                        .filter_map(|(key, value)| Some((key, value?)))
                        .collect(),
                )
            }
        }),
        Loader::Query(query) => builder.loader(move |key: String| {
            let (query, template) = (query.clone(), template.clone());
            async move { query.load(&template.values(&key)).await.map_err(Fault::from) }
        }),
        Loader::Http(service, path) => builder.loader(move |key: String| {
            let (service, path, template) = (service.clone(), path.clone(), template.clone());
            async move { service.load(&path, &template.values(&key)).await.map_err(Fault::from) }
        }),
    }
}
