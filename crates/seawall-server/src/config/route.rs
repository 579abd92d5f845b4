//! The settings of one `[route.NAME]`.

use std::time::Duration;

use seawall::{Consistency, MAX_TAGS};
use seawall_origins::follow::Subject;
use seawall_origins::sql::{self, Dialect};
use seawall_origins::suggest;
use seawall_origins::template::{Pattern, Template};
use serde::{Deserialize, Deserializer};

use super::error::{ConfigError, Place};
use super::follow::{self, RouteFollow};
use super::lookup::Lookup;
use super::origin::OriginSettings;
use super::section::Section;
use super::units;
use super::values::{count, duration, flag, name, names, parsed, ratio, text, texts};

/// The keys of a route, and what is worked out from them. What is `None` has the library's default.
#[derive(Clone, PartialEq, Deserialize)]
pub(crate) struct RouteSettings {
    #[serde(deserialize_with = "template")]
    pub key: Template,
    #[serde(deserialize_with = "duration")]
    pub ttl: Duration,
    #[serde(default, deserialize_with = "text")]
    pub origin: Option<String>,
    #[serde(default, deserialize_with = "text")]
    pub version: Option<String>,

    #[serde(default, deserialize_with = "name")]
    table: Option<String>,
    #[serde(default, deserialize_with = "names")]
    columns: Option<Vec<String>>,
    #[serde(default, deserialize_with = "text")]
    query: Option<String>,
    #[serde(default, deserialize_with = "name")]
    path: Option<String>,
    #[serde(default, deserialize_with = "flag")]
    pub many: bool,
    #[serde(default, deserialize_with = "texts")]
    order_by: Option<Vec<String>>,
    #[serde(default, deserialize_with = "count")]
    pub max_batch: Option<usize>,
    #[serde(default, deserialize_with = "duration")]
    pub timeout: Option<Duration>,
    #[serde(default, deserialize_with = "duration")]
    pub wait: Option<Duration>,
    #[serde(default, deserialize_with = "text")]
    pub default: Option<String>,

    #[serde(default, deserialize_with = "duration")]
    pub absent_ttl: Option<Duration>,
    #[serde(default, deserialize_with = "ratio")]
    pub jitter: Option<f64>,
    #[serde(default, deserialize_with = "consistency")]
    pub consistency: Option<Consistency>,
    #[serde(default, deserialize_with = "duration_or_forever")]
    pub stale_while_refresh: Option<Duration>,
    #[serde(default, deserialize_with = "duration")]
    pub stale_if_error: Option<Duration>,
    #[serde(default, deserialize_with = "duration")]
    pub keep_warm: Option<Duration>,
    #[serde(default, rename = "tags", deserialize_with = "names")]
    tag_templates: Vec<String>,
    #[serde(default, deserialize_with = "duration")]
    pub settle: Option<Duration>,
    pub(super) follow: Option<RouteFollow>,

    #[serde(default, deserialize_with = "flag")]
    pub filter: bool,
    #[serde(default, deserialize_with = "text")]
    pub filter_query: Option<String>,
    #[serde(default, deserialize_with = "text")]
    pub warm_query: Option<String>,
    #[serde(default, deserialize_with = "flag")]
    pub local: Option<bool>,
    #[serde(default, deserialize_with = "count")]
    pub spread: Option<usize>,

    #[serde(skip)]
    pub name: String,
    /// From `table`, `query` or `path`. `None` if the application loads for itself.
    #[serde(skip)]
    pub lookup: Option<Lookup>,
    #[serde(skip)]
    pub tags: Vec<Pattern>,
    /// Present if the route is followed.
    #[serde(skip)]
    pub subject: Option<Subject>,
    #[serde(skip)]
    pub place: Place,
}

impl RouteSettings {
    pub(super) fn read(
        name: &str,
        section: &Section,
        origins: &[OriginSettings],
    ) -> Result<Self, ConfigError> {
        section.require("key", "product:{id:int}")?;
        section.require("ttl", "5m")?;
        let mut route =
            Self { name: name.to_owned(), place: section.place.clone(), ..section.read(&[])? };
        let origin = route.origin.as_deref().map(|name| find_origin(name, origins));
        let origin = origin.transpose().map_err(|problem| section.error("origin", problem))?;
        refuse_misplaced(&route, origin)?;

        let dialect = origin.and_then(OriginSettings::dialect);
        route.lookup =
            route.parse_lookup(dialect).map_err(|(key, problem)| section.error(key, problem))?;
        route.tags = route.parse_tags().map_err(|problem| section.error("tags", problem))?;
        let lists =
            [("filter_query", &mut route.filter_query), ("warm_query", &mut route.warm_query)];
        for (key, list) in lists {
            if let (Some(sql), Some(dialect)) = (list, dialect) {
                *sql = key_list(sql, dialect, &route.key)
                    .map_err(|problem| section.error(key, problem))?;
            }
        }
        route.resolve_filter().map_err(|problem| section.error("filter", problem))?;
        route.subject =
            follow::subject(&route, origin).map_err(|it| section.error("follow", it))?;
        Ok(route)
    }

    /// A mistake comes with the key that it is in.
    fn parse_lookup(
        &self,
        dialect: Option<Dialect>,
    ) -> Result<Option<Lookup>, (&'static str, String)> {
        let lookup = match (dialect, &self.table, &self.query, &self.path) {
            (Some(dialect), Some(name), ..) => {
                Lookup::table(name, self.columns.clone(), self.order_by.as_deref(), dialect)?
            }
            (Some(dialect), _, Some(sql), _) => {
                Lookup::query(sql, dialect, &self.key).map_err(|problem| ("query", problem))?
            }
            (.., Some(path)) => {
                Lookup::path(path, &self.key).map_err(|problem| ("path", problem))?
            }
            _ => return Ok(None),
        };
        Ok(Some(lookup))
    }

    fn parse_tags(&self) -> Result<Vec<Pattern>, String> {
        let tags = &self.tag_templates;
        if tags.len() > MAX_TAGS || tags.iter().any(String::is_empty) {
            return Err(format!("list at most {MAX_TAGS} tags, none of them empty"));
        }
        let parse =
            |tag: &String| Pattern::parse(tag, &self.key).map_err(|problem| problem.to_string());
        tags.iter().map(parse).collect()
    }

    /// A `filter_query` turns the filter on, unless `filter` says otherwise.
    fn resolve_filter(&mut self) -> Result<(), &'static str> {
        if !self.place.has("filter") {
            self.filter = self.filter_query.is_some();
        }
        if !self.filter {
            self.filter_query = None;
        } else if self.filter_query.is_none() && self.table.is_none() {
            return Err(
                "it needs a list of the keys; add `filter_query`, with a database as `origin`",
            );
        } else if self.key.placeholders().next().is_none() {
            return Err("the route has only one key, so there is nothing to filter; remove it");
        }
        Ok(())
    }

    pub(super) fn refuse_overlap(&self, earlier: &[Self]) -> Result<(), ConfigError> {
        // A catch-all takes only the keys that the others leave, so its only rival is another one.
        let mut rivals =
            earlier.iter().filter(|it| it.key.is_catch_all() == self.key.is_catch_all());
        let Some(other) = rivals.find(|other| other.key.overlaps(&self.key)) else {
            return Ok(());
        };
        let (key, line) = (&self.key, other.place.line("key"));
        let problem =
            format!("`{key}` overlaps `{}` of route `{}` on line {line}", other.key, other.name);
        Err(self.place.error(
            "key",
            format_args!("{problem}, so a key could match both; give one a different prefix"),
        ))
    }
}

fn find_origin<'a>(
    name: &str,
    origins: &'a [OriginSettings],
) -> Result<&'a OriginSettings, String> {
    origins.iter().find(|origin| origin.name == name).ok_or_else(|| {
        if origins.is_empty() || name.contains("://") {
            "no origin has that name; add a section [origin.NAME] with a `url`, and write its \
             NAME here"
                .into()
        } else {
            format!(
                "there is no [origin.{name}]; {}",
                suggest(name, origins.iter().map(|origin| origin.name.as_str()))
            )
        }
    })
}

/// Refuses each key that has no meaning beside the route's other keys.
fn refuse_misplaced(
    route: &RouteSettings,
    origin: Option<&OriginSettings>,
) -> Result<(), ConfigError> {
    let has = |key: &str| route.place.has(key);
    let is_database = origin.is_some_and(|origin| origin.dialect().is_some());
    let has_url = origin.is_some_and(|origin| origin.address.is_some());
    let lookups = ["path", "query", "table"];
    let lookup_count = lookups.into_iter().filter(|key| has(key)).count();

    // Each rule has some keys, whether this route may have them, and what to say if not.
    #[rustfmt::skip]
    let rules: &[(&[&str], bool, &str)] = &[
        (&lookups, lookup_count < 2, "a route has only one of `table`, `query` and `path`; remove the others"),
        (&lookups, origin.is_some(), "it needs an origin; add `origin = \"NAME\"`, naming an [origin.NAME]"),
        (&lookups, has_url, "its origin has no `url` to load from; add one there, or remove this"),
        (&["keep_warm", "warm_query", "many"], lookup_count > 0,
            "it needs Seawall to load, and here the application loads; \
             remove it, or add `origin` with `table`, `query` or `path`"),
        (&["path"], !is_database, "it is for an HTTP origin, and this one is a database; use `table` or `query`"),
        (&["table", "query"], is_database, "it is for a database, and this origin is HTTP; use `path`"),
        (&["filter_query", "warm_query"], is_database,
            "it is SQL, so `origin` must name a database; change `origin`, or remove it"),
        (&["many"], is_database, "it is for the rows of a database; remove it"),
        (&["columns", "order_by"], has("table"), "it goes with `table`; remove it, and say it in the SQL of a `query`"),
        (&["max_batch"], has("table"), "only a route with `table` has batches; remove it"),
        (&["order_by"], route.many, "it orders several rows; add `many = true`, or remove it"),
    ];
    for &(keys, is_allowed, problem) in rules {
        if !is_allowed && let Some(key) = keys.iter().find(|key| has(key)) {
            return Err(route.place.error(key, problem));
        }
    }
    Ok(())
}

/// Checks the SQL of a `filter_query` or `warm_query`, and gives it as it will be sent.
fn key_list(text: &str, dialect: Dialect, key: &Template) -> Result<String, String> {
    let query = sql::parse(text, dialect, key)?;
    if query.references().next().is_some() {
        return Err("it lists keys, so it takes no placeholder; \
             select the values, like \"SELECT id FROM products\""
            .into());
    }
    Ok(query.fill(|_| ""))
}

fn template<'de, D: Deserializer<'de>>(value: D) -> Result<Template, D::Error> {
    parsed(value, |text| Template::parse(text.trim()))
}

fn consistency<'de, D: Deserializer<'de>>(value: D) -> Result<Option<Consistency>, D::Error> {
    parsed(value, |text| match text {
        "bounded" => Ok(Some(Consistency::Bounded)),
        "strict" => Ok(Some(Consistency::Strict)),
        _ => Err("write \"bounded\" or \"strict\""),
    })
}

fn duration_or_forever<'de, D: Deserializer<'de>>(value: D) -> Result<Option<Duration>, D::Error> {
    let parse = |text: &str| match text {
        "forever" => Ok(Duration::MAX),
        _ => units::duration(text).map_err(|problem| format!("{problem}, or \"forever\"")),
    };
    parsed(value, parse).map(Some)
}
