//! Turns a route's settings into a cache of the library.

use std::sync::Arc;
use std::time::Duration;

use futures_util::stream;
use seawall::{CacheBuilder, Fault, Proof, Seawall};
use seawall_origins::sql::Table;

use super::origin::Origin;
use super::source::{Loader, Source};
use super::{alias, identity};
use crate::config::{ConfigError, RouteSettings};

pub(super) type Cache = seawall::Cache<String, Vec<u8>>;
pub(super) type Value = Arc<Vec<u8>>;
type Builder = CacheBuilder<String, Vec<u8>>;

/// Long enough for the store to answer.
const LOOK_TIMEOUT: Duration = Duration::from_millis(100);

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
    proof: Option<&Proof>,
    purpose: Purpose,
) -> Result<Cache, ConfigError> {
    let finish =
        |builder: Builder| builder.build_bytes().map_err(|error| settings.place.refusal(&error));
    let mut builder = same_entries(wall, settings, origin);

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

    if let Some(proof) = proof {
        builder = builder.followed(proof);
    }
    if let Some(default) = &settings.default {
        builder = builder.default(default.clone().into_bytes());
    }
    if let Some(list) = source.filter.clone() {
        builder = match purpose {
            Purpose::Serve => builder.filter(move || list.keys()),
            Purpose::Check => builder.filter(stream::pending::<Result<String, Fault>>),
        };
    }
    let template = Arc::new(settings.key.clone());
    finish(match source.loader.clone() {
        None => builder,
        Some(Loader::Table(table)) => {
            // A load looks at other keys' entries through this. It must not wait for their loads,
            // which may be looking at its own keys.
            let entries = same_entries(wall, settings, origin).local(false).wait(LOOK_TIMEOUT);
            let entries = finish(entries)?;
            builder.batch_loader(move |keys| load_rows(table.clone(), entries.clone(), keys))
        }
        Some(Loader::Query(query)) => builder.loader(move |key: String| {
            let (query, template) = (query.clone(), template.clone());
            async move { query.load(&template.values(&key)).await.map_err(Fault::from) }
        }),
        Some(Loader::Http(service, path)) => builder.loader(move |key: String| {
            let (service, path, template) = (service.clone(), path.clone(), template.clone());
            async move { service.load(&path, &template.values(&key)).await.map_err(Fault::from) }
        }),
    })
}

/// A builder with all that it takes to read and invalidate the route's entries.
fn same_entries(wall: &Seawall, settings: &RouteSettings, origin: Option<&Origin>) -> Builder {
    let mut builder = wall.cache(&identity::cache_name(settings)).whole_keys().ttl(settings.ttl);
    if !settings.tags.is_empty() {
        let (template, tags) = (settings.key.clone(), settings.tags.clone());
        builder = builder.tags(move |key: &String| {
            let values = template.values(key);
            tags.iter()
                .map(|tag| tag.fill(|position| values.get(position).copied().unwrap_or_default()))
                .collect()
        });
    }
    if let Some(origin) = origin {
        builder = builder.origin(&origin.guard);
    } else if settings.key.is_catch_all() {
        builder = builder.any_origin();
    }
    if let Some(version) = identity::version(settings, origin.map(|origin| &origin.settings)) {
        builder = builder.version(&version);
    }
    builder
}

async fn load_rows(
    table: Arc<Table>,
    entries: Cache,
    keys: Vec<String>,
) -> Result<Vec<(String, Vec<u8>)>, Fault> {
    let found = table.load(&keys).await?;
    alias::invalidate_outdated(&entries, &keys, &found).await;
    let pairs = keys.into_iter().zip(found);
    Ok(pairs.filter_map(|(key, found)| Some((key, alias::value(found?)))).collect())
}
