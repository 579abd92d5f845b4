//! The settings of one `[route.NAME]`.

use std::time::Duration;

use seawall::{Consistency, MAX_TAGS};
use seawall_origins::sql::{self, Dialect};
use seawall_origins::suggest;
use seawall_origins::template::{Pattern, Template};

use super::error::{ConfigError, Place};
use super::lookup::{self, Lookup};
use super::section::Section;
use super::{OriginSettings, units};

pub(super) const KEYS: &[&str] = &[
    "key",
    "ttl",
    "origin",
    "table",
    "columns",
    "query",
    "path",
    "many",
    "order_by",
    "max_batch",
    "absent_ttl",
    "jitter",
    "timeout",
    "wait",
    "consistency",
    "stale_while_refresh",
    "stale_if_error",
    "default",
    "keep_warm",
    "warm_query",
    "filter",
    "filter_query",
    "local",
    "spread",
    "tags",
    "settle",
];

/// What is `None` has the library's default.
#[derive(Clone, PartialEq)]
pub(crate) struct RouteSettings {
    pub name: String,
    pub key: Template,
    pub ttl: Duration,
    pub origin: Option<String>,
    /// `None` if the application loads for itself.
    pub lookup: Option<Lookup>,
    pub many: bool,
    pub max_batch: Option<usize>,
    pub absent_ttl: Option<Duration>,
    pub jitter: Option<f64>,
    pub timeout: Option<Duration>,
    pub wait: Option<Duration>,
    pub consistency: Option<Consistency>,
    pub stale_while_refresh: Option<Duration>,
    pub stale_if_error: Option<Duration>,
    pub default: Option<String>,
    pub keep_warm: Option<Duration>,
    pub warm_query: Option<String>,
    pub filter: bool,
    pub filter_query: Option<String>,
    pub local: Option<bool>,
    pub spread: Option<usize>,
    pub tags: Vec<Pattern>,
    pub settle: Option<Duration>,
    pub place: Place,
}

impl RouteSettings {
    pub(super) fn read(
        name: &str,
        section: &Section,
        origins: &[OriginSettings],
    ) -> Result<Self, ConfigError> {
        section.allow_only(KEYS)?;
        let key = section
            .parsed("key", |text| Template::parse(text.trim()))?
            .ok_or_else(|| section.missing("key", "product:{id:int}"))?;
        let origin = section.parsed("origin", |name| find_origin(name, origins))?;
        refuse_misplaced(section, origin)?;
        let dialect = origin.and_then(|origin| origin.address.dialect());
        let key_list = |option| match dialect {
            Some(dialect) => section.parsed(option, |text| key_list(text, dialect, &key)),
            None => Ok(None),
        };
        let filter_query = key_list("filter_query")?;
        let filter = section.flag("filter")?.unwrap_or(filter_query.is_some());
        if filter && filter_query.is_none() && !section.place.has("table") {
            return Err(section.error(
                "filter",
                "it needs a list of the keys; add `filter_query`, with a database as `origin`",
            ));
        }
        if filter && key.placeholders().next().is_none() {
            return Err(section.error(
                "filter",
                "the route has only one key, so there is nothing to filter; remove it",
            ));
        }
        let tags = section.names("tags")?.unwrap_or_default();
        if tags.len() > MAX_TAGS || tags.iter().any(String::is_empty) {
            return Err(section
                .error("tags", format_args!("list at most {MAX_TAGS} tags, none of them empty")));
        }
        let tags = tags
            .iter()
            .map(|tag| Pattern::parse(tag, &key).map_err(|problem| section.error("tags", problem)));
        Ok(Self {
            name: name.to_owned(),
            ttl: section.duration("ttl")?.ok_or_else(|| section.missing("ttl", "5m"))?,
            origin: origin.map(|origin| origin.name.clone()),
            lookup: lookup::read(section, &key, dialect)?,
            many: section.flag("many")?.unwrap_or(false),
            max_batch: section.count("max_batch")?,
            absent_ttl: section.duration("absent_ttl")?,
            jitter: section.share("jitter")?,
            timeout: section.duration("timeout")?,
            wait: section.duration("wait")?,
            consistency: section.parsed("consistency", consistency)?,
            stale_while_refresh: section.parsed("stale_while_refresh", |text| match text {
                "forever" => Ok(Duration::MAX),
                _ => units::duration(text).map_err(|problem| format!("{problem}, or \"forever\"")),
            })?,
            stale_if_error: section.duration("stale_if_error")?,
            default: section.text("default")?,
            keep_warm: section.duration("keep_warm")?,
            warm_query: key_list("warm_query")?,
            filter,
            filter_query: filter_query.filter(|_| filter),
            local: section.flag("local")?,
            spread: section.count("spread")?,
            tags: tags.collect::<Result<_, _>>()?,
            settle: section.duration("settle")?,
            place: section.place.clone(),
            key,
        })
    }

    pub(super) fn refuse_overlap(&self, earlier: &[Self]) -> Result<(), ConfigError> {
        let Some(other) = earlier.iter().find(|other| other.key.overlaps(&self.key)) else {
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
fn refuse_misplaced(section: &Section, origin: Option<&OriginSettings>) -> Result<(), ConfigError> {
    let has = |key: &str| section.place.has(key);
    let refuse = |keys: &[&str], unless: bool, problem: &str| match keys.iter().find(|key| has(key))
    {
        Some(key) if !unless => Err(section.error(key, problem)),
        _ => Ok(()),
    };
    let is_database = origin.is_some_and(|origin| origin.address.dialect().is_some());
    let lookups = ["path", "query", "table"];
    let lookup_count = lookups.iter().filter(|key| has(key)).count();
    let lists = ["filter_query", "warm_query"];

    refuse(
        &lookups,
        lookup_count < 2,
        "a route has only one of `table`, `query` and `path`; remove the others",
    )?;
    refuse(
        &lookups,
        origin.is_some(),
        "it needs an origin; add `origin = \"NAME\"`, naming an [origin.NAME]",
    )?;
    refuse(
        &["keep_warm", "warm_query", "default", "many"],
        lookup_count > 0,
        "it needs Seawall to load, and here the application loads; \
         remove it, or add `origin` with `table`, `query` or `path`",
    )?;
    refuse(
        &["path"],
        !is_database,
        "it is for an HTTP origin, and this one is a database; use `table` or `query`",
    )?;
    refuse(
        &["table", "query"],
        is_database,
        "it is for a database, and this origin is HTTP; use `path`",
    )?;
    refuse(
        &lists,
        is_database,
        "it is SQL, so `origin` must name a database; change `origin`, or remove it",
    )?;
    refuse(&["many"], is_database, "it is for the rows of a database; remove it")?;
    refuse(
        &["columns", "order_by"],
        has("table"),
        "it goes with `table`; remove it, and say it in the SQL of a `query`",
    )?;
    refuse(&["max_batch"], has("table"), "only a route with `table` has batches; remove it")?;
    refuse(
        &["order_by"],
        section.flag("many")? == Some(true),
        "it orders several rows; add `many = true`, or remove it",
    )
}

fn key_list(text: &str, dialect: Dialect, key: &Template) -> Result<String, String> {
    let query = sql::parse(text, dialect, key)?;
    if query.references().next().is_some() {
        return Err("it lists keys, so it takes no placeholder; \
             select the values, like \"SELECT id FROM products\""
            .into());
    }
    Ok(query.fill(|_| ""))
}

fn consistency(text: &str) -> Result<Consistency, &'static str> {
    match text {
        "bounded" => Ok(Consistency::Bounded),
        "strict" => Ok(Consistency::Strict),
        _ => Err("write \"bounded\" or \"strict\""),
    }
}
