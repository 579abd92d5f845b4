//! What decides whether two caches share entries: a name and a version.

use seawall_origins::is_secret;
use seawall_origins::sql::TableSettings;
use seawall_origins::template::Pattern;

use crate::config::{Lookup, OriginSettings, RouteSettings};

/// Begins each name that isn't a template's head. No head that begins so is used, so the two kinds
/// never meet.
const DERIVED: &str = "route/";

/// The name of a route's cache. `product:{id}` is `product`, as the library cache with those keys is.
///
/// It depends on no other route, since a cache that is renamed loses its entries. So
/// `product:{shop}:{id}`, which may stand beside that one, takes the head only as its own name.
pub(super) fn cache_name(route: &RouteSettings) -> String {
    let has_one_part = route.key.placeholders().count() == 1;
    match route.key.head() {
        Some(head) if (has_one_part || head == route.name) && !head.starts_with(DERIVED) => {
            head.to_owned()
        }
        _ => format!("{DERIVED}{}", route.name),
    }
}

/// A digest of all that shapes the route's values and its filter. `None` if Seawall makes neither.
pub(super) fn version(route: &RouteSettings, origin: &OriginSettings) -> Option<String> {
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
        origin.same_as.as_ref().unwrap_or(&origin.address).identity(),
        headers
    ]);
    Some(format!("{:016x}", xxhash_rust::xxh3::xxh3_64(shape.to_string().as_bytes())))
}
