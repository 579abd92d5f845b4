//! What decides whether two caches share entries: a name and a version.

use seawall_origins::is_secret;
use seawall_origins::sql::TableSettings;
use seawall_origins::template::Pattern;

use crate::config::{Lookup, OriginSettings, RouteSettings};

/// The start of a cache's name that is made from its route's name. A template's head that starts so
/// isn't used as a name, which keeps the two kinds of names apart.
const DERIVED: &str = "route/";

/// The name of a route's cache. `product:{id}` is `product`, as the library cache with those keys is.
///
/// The name must not depend on other routes, since a cache that is renamed loses its entries. As
/// `product:{shop}:{id}` may stand beside `product:{id}`, it gets the name `product` only if its
/// route has that name too.
pub(super) fn cache_name(route: &RouteSettings) -> String {
    let has_one_part = route.key.placeholders().count() == 1;
    match route.key.head() {
        Some(head) if (has_one_part || head == route.name) && !head.starts_with(DERIVED) => {
            head.to_owned()
        }
        _ => format!("{DERIVED}{}", route.name),
    }
}

/// The version of a route's cache: the route's own `version`, with the digest if it has one.
pub(super) fn version(route: &RouteSettings, origin: Option<&OriginSettings>) -> Option<String> {
    match (origin.and_then(|origin| digest(route, origin)), &route.version) {
        (Some(digest), Some(version)) => Some(format!("{digest}/{version}")),
        (digest, version) => digest.or_else(|| version.clone()),
    }
}

/// A digest of all that shapes the route's values and its filter. `None` if Seawall makes neither.
fn digest(route: &RouteSettings, origin: &OriginSettings) -> Option<String> {
    if route.lookup.is_none() && !route.filter {
        return None;
    }
    let text = |pattern: &Pattern| pattern.fill(|position| format!("{{{position}}}"));
    let lookup = match &route.lookup {
        Some(Lookup::Table(TableSettings { name, columns, order_by })) => {
            serde_json::json!([name, columns, order_by])
        }
        Some(Lookup::Query(pattern) | Lookup::Path(pattern)) => text(pattern).into(),
        None => serde_json::Value::Null,
    };
    let headers = origin.headers.iter().filter(|(name, _)| !is_secret(name.as_str()));
    let mut headers: Vec<_> =
        headers.map(|(name, value)| (name.as_str(), value.as_bytes())).collect();
    headers.sort_unstable();
    let shape = serde_json::json!([
        route.key.to_string(),
        lookup,
        route.many,
        route.filter_query,
        origin.same_as.as_ref().or(origin.address.as_ref())?.identity(),
        headers
    ]);
    Some(format!("{:016x}", xxhash_rust::xxh3::xxh3_64(shape.to_string().as_bytes())))
}
