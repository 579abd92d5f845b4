//! The `follow` keys of an origin and of a route.

use std::time::Duration;

use seawall_origins::Address;
use seawall_origins::follow::{FollowedTable, KeyColumns, Reads, Subject};
use seawall_origins::sql::Dialect;
use seawall_origins::template::Template;
use serde::de::{Deserialize, Deserializer, Error};
use toml::Value;

use super::error::ConfigError;
use super::lookup::Lookup;
use super::origin::{OriginOptions, OriginSettings};
use super::route::RouteSettings;
use super::section::Section;

const DEFAULT_LAG: Duration = Duration::from_secs(10);
const MIN_LAG: Duration = Duration::from_secs(1);

const EXAMPLE: &str = "`follow = { products = \"id\", brands = \"*\" }`";

/// How an origin is followed.
#[derive(Clone, PartialEq)]
pub(crate) struct Following {
    pub primary: Address,
    pub lag: Duration,
    pub row_tags: Vec<Subject>,
}

impl Following {
    /// `None` if the origin at `address` isn't followed. `follow_tags` turns following on.
    pub(super) fn read(
        options: &OriginOptions,
        address: &Address,
        section: &Section,
    ) -> Result<Option<Self>, ConfigError> {
        let is_implied = !options.follow_tags.is_empty();
        let primary = match options.follow.as_deref() {
            Some("true") => address.clone(),
            None if is_implied => address.clone(),
            Some("false") => return Ok(None),
            None if options.follow_lag.is_some() => {
                let problem = "the origin isn't followed; add `follow = true`, or remove it";
                return Err(section.error("follow_lag", problem));
            }
            None => return Ok(None),
            Some(url) => {
                let folder = section.place.folder();
                let authority = options.tls_ca.as_ref().map(|path| folder.join(path));
                let primary =
                    Address::parse(url, folder, authority).and_then(Address::read_authority);
                primary.map_err(|problem| {
                    let problem = format!("write `true`, or the primary's URL: {problem}");
                    section.error("follow", problem)
                })?
            }
        };
        let key = if options.follow.is_some() { "follow" } else { "follow_tags" };
        if address.dialect().is_none() {
            return Err(section.error(key, "only a database has changes to follow; remove it"));
        } else if primary.dialect() != address.dialect() {
            return Err(section.error(key, "it is another kind of origin than `url`; correct it"));
        }
        let lag = options.follow_lag.unwrap_or(DEFAULT_LAG);
        if lag < MIN_LAG {
            return Err(section.error("follow_lag", "it must be at least \"1s\""));
        }
        let row_tags = options.follow_tags.iter().map(|table| Subject::row_tags(table)).collect();
        Ok(Some(Self { primary, lag, row_tags }))
    }
}

/// What a route's `follow` says.
#[derive(Clone, PartialEq)]
pub(super) enum RouteFollow {
    Off,
    On,
    Tables(Vec<FollowedTable>),
}

impl<'de> Deserialize<'de> for RouteFollow {
    fn deserialize<D: Deserializer<'de>>(value: D) -> Result<Self, D::Error> {
        let misfit =
            || Error::custom(format!("write `false`, or tables' key columns like {EXAMPLE}"));
        let tables = match Value::deserialize(value)? {
            Value::Table(tables) if !tables.is_empty() => tables,
            Value::Boolean(true) => return Ok(Self::On),
            Value::Boolean(false) => return Ok(Self::Off),
            Value::String(text) if text == "true" => return Ok(Self::On),
            Value::String(text) if text == "false" => return Ok(Self::Off),
            _ => return Err(misfit()),
        };
        let mut followed = Vec::new();
        for (name, value) in tables {
            // TOML reads `shop.products = "id"` as a table within a table.
            let entries = match value {
                Value::Table(inner) => Vec::from_iter(
                    inner.into_iter().map(|(it, value)| (format!("{name}.{it}"), value)),
                ),
                value => vec![(name, value)],
            };
            for (name, value) in entries {
                followed
                    .push(FollowedTable { name, columns: key_columns(value).ok_or_else(misfit)? });
            }
        }
        followed.sort_by(|one, other| one.name.cmp(&other.name));
        Ok(Self::Tables(followed))
    }
}

/// Reads `"*"`, `"id"`, `"shop, id"` or `["shop", "id"]`.
fn key_columns(value: Value) -> Option<KeyColumns> {
    let names: Vec<String> = match value {
        Value::String(text) => text.split(',').map(|name| name.trim().to_owned()).collect(),
        list => list.try_into().ok()?,
    };
    Some(if names == ["*"] { KeyColumns::None } else { KeyColumns::Named(names) })
}

/// What is followed for `route`, if anything.
pub(super) fn subject(
    route: &RouteSettings,
    origin: Option<&OriginSettings>,
) -> Result<Option<Subject>, String> {
    let RouteSettings { name, key, follow, lookup, .. } = route;
    let Some(following) = origin.and_then(|origin| origin.following.as_ref()) else {
        // With `follow = false` on the origin, its routes needn't be edited too.
        let is_turned_off = origin.is_some_and(|origin| origin.options.follow.is_some());
        return match follow {
            Some(RouteFollow::On | RouteFollow::Tables(_)) if !is_turned_off => {
                Err("its origin isn't followed; add `follow = true` there, or remove it".into())
            }
            _ => Ok(None),
        };
    };
    let reads = match lookup {
        Some(Lookup::Table(table)) => Reads::Table(table.name.clone()),
        Some(Lookup::Query(sql)) => Reads::Query(sql.clone()),
        Some(Lookup::Path(_)) | None => Reads::Unknown,
    };
    Ok(match (follow, reads) {
        (Some(RouteFollow::Off), _) | (None, Reads::Unknown) => None,
        (Some(RouteFollow::Tables(tables)), reads) => {
            tables.iter().try_for_each(|table| check_fit(table, key))?;
            Some(Subject::route(name, key, reads, tables.clone()))
        }
        (_, Reads::Table(table)) => Some(Subject::table_route(name, key, &table)),
        // There, any commit clears every route.
        (_, reads) if following.primary.dialect() == Some(Dialect::Sqlite) => {
            Some(Subject::route(name, key, reads, Vec::new()))
        }
        _ => {
            return Err(format!(
                "its origin is followed, so name the column that gives the key in each table that \
                 it reads, like {EXAMPLE}; or write `follow = false`"
            ));
        }
    })
}

fn check_fit(table: &FollowedTable, key: &Template) -> Result<(), String> {
    match &table.columns {
        KeyColumns::Named(columns) if columns.len() != key.placeholders().count() => Err(format!(
            "for `{}`, list one column for each placeholder of `{key}`, in their order; \
             or write \"*\" to clear the route at each change",
            table.name
        )),
        _ => Ok(()),
    }
}
