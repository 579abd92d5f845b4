//! Reads typed values out of one TOML table, and blames the right line for each mistake.
//!
//! No message here quotes a value, since any value may be a password.

use std::fmt::Display;
use std::path::{Path, PathBuf};
use std::str::FromStr;
use std::time::Duration;

use seawall_origins::suggest;
use toml::Spanned;
use toml::de::{DeTable, DeValue};

use super::error::{ConfigError, Place};
use super::secrets::{self, Environment};
use super::{origin, route, units};

type Found<T> = Result<Option<T>, ConfigError>;

/// A config file's text, with what is needed to read it.
pub(super) struct Source<'a> {
    path: &'a Path,
    text: &'a str,
    line_ends: Vec<usize>,
    environment: Environment<'a>,
}

impl<'a> Source<'a> {
    pub(super) fn new(path: &'a Path, text: &'a str, environment: Environment<'a>) -> Self {
        Self {
            path,
            text,
            line_ends: text.match_indices('\n').map(|(at, _)| at).collect(),
            environment,
        }
    }

    pub(super) fn parse(&self) -> Result<DeTable<'a>, ConfigError> {
        DeTable::parse(self.text).map(Spanned::into_inner).map_err(|error| {
            // The error's own text quotes the line, so only its message is used.
            let line = error.span().map(|span| self.line(span.start));
            let written = line.and_then(|line| self.text.lines().nth(line - 1)).unwrap_or_default();
            let remedy = if written.contains(['“', '”', '‘', '’']) {
                "replace its curly quotes with straight ones"
            } else if written
                .contains(|character: char| character.is_whitespace() && !character.is_ascii())
            {
                "replace its non-breaking or wide spaces with plain ones"
            } else if written.contains('\\') {
                "put text that holds a backslash in 'single quotes'"
            } else {
                "write each setting once, on a line of its own, like `ttl = \"5m\"`"
            };
            ConfigError::new(
                self.path,
                line,
                format_args!("this is not valid TOML ({}); {remedy}", error.message()),
            )
        })
    }

    fn line(&self, offset: usize) -> usize {
        self.line_ends.partition_point(|end| *end < offset) + 1
    }
}

/// The top level, or one table such as `[route.product]`.
pub(super) struct Section<'a> {
    source: &'a Source<'a>,
    table: &'a DeTable<'a>,
    pub(super) place: Place,
}

impl<'a> Section<'a> {
    pub(super) fn new(
        source: &'a Source<'a>,
        table: &'a DeTable<'a>,
        section: String,
        line: usize,
    ) -> Self {
        let keys = table
            .keys()
            .map(|key| (key.get_ref().to_string(), source.line(key.span().start)))
            .collect();
        Self { source, table, place: Place { file: source.path.to_owned(), section, line, keys } }
    }

    /// This table's keys, in the file's order.
    pub(super) fn keys(&self) -> Vec<&'a str> {
        let mut keys: Vec<_> = self.table.keys().collect();
        keys.sort_by_key(|key| key.span().start);
        keys.into_iter().map(|key| key.get_ref().as_ref()).collect()
    }

    pub(super) fn allow_only(&self, known: &[&str]) -> Result<(), ConfigError> {
        let Some(key) = self.keys().into_iter().find(|key| !known.contains(key)) else {
            return Ok(());
        };
        let remedy = if super::KEYS.contains(&key) {
            "move it to the top of the file, above every [section]".into()
        } else if origin::KEYS.contains(&key) {
            "move it under an [origin.NAME]".into()
        } else if route::KEYS.contains(&key) {
            "move it under a [route.NAME]".into()
        } else {
            suggest(key, known.iter().copied())
        };
        Err(self.error(key, format_args!("unknown key; {remedy}")))
    }

    pub(super) fn error(&self, key: &str, message: impl Display) -> ConfigError {
        self.place.error(key, message)
    }

    pub(super) fn missing(&self, key: &str, example: &str) -> ConfigError {
        self.error(
            key,
            format_args!("this key is required; add a line like `{key} = \"{example}\"`"),
        )
    }

    pub(super) fn table(&self, key: &str) -> Found<Section<'a>> {
        let name = if self.place.section.is_empty() {
            key.to_owned()
        } else {
            format!("{}.{key}", self.place.section)
        };
        match self.value(key) {
            None => Ok(None),
            Some(DeValue::Table(table)) => {
                Ok(Some(Self::new(self.source, table, name, self.place.line(key))))
            }
            Some(_) if matches!(key, "origin" | "route") => Err(self.error(
                key,
                format_args!("give each {key} a section of its own, like [{key}.NAME]"),
            )),
            Some(_) => Err(self
                .error(key, format_args!("this must be a section; write [{name}] above its keys"))),
        }
    }

    /// Each `[key.NAME]`, in the file's order.
    pub(super) fn named(&self, key: &str) -> Result<Vec<(&'a str, Section<'a>)>, ConfigError> {
        let Some(parent) = self.table(key)? else { return Ok(Vec::new()) };
        let section = |name: &'a str| {
            if name.is_empty()
                || !name
                    .chars()
                    .all(|character| character.is_alphanumeric() || "_-.".contains(character))
            {
                return Err(parent.error(
                    name,
                    "a name holds only letters, digits, `_`, `-` and `.`; rename it",
                ));
            }
            match parent.table(name) {
                Ok(Some(section)) => Ok((name, section)),
                _ => Err(parent.error(
                    name,
                    format_args!("this needs a name; put it under a section like [{key}.NAME]"),
                )),
            }
        };
        parent.keys().into_iter().map(section).collect()
    }

    pub(super) fn text(&self, key: &str) -> Found<String> {
        self.value(key).map(|value| self.string(key, value, secrets::expand)).transpose()
    }

    pub(super) fn url(&self, key: &str) -> Found<String> {
        self.value(key).map(|value| self.string(key, value, secrets::expand_url)).transpose()
    }

    pub(super) fn texts(&self, key: &str) -> Found<Vec<String>> {
        self.list(key, secrets::expand)
    }

    /// As `texts`, without the spaces around each.
    pub(super) fn names(&self, key: &str) -> Found<Vec<String>> {
        self.list(key, |text, environment| {
            Ok(secrets::expand(text, environment)?.trim().to_owned())
        })
    }

    pub(super) fn urls(&self, key: &str) -> Found<Vec<String>> {
        self.list(key, secrets::expand_url)
    }

    pub(super) fn path(&self, key: &str) -> Found<PathBuf> {
        Ok(self.text(key)?.map(|path| self.place.folder().join(path)))
    }

    /// Text, read by `parse`. A bare number or flag is read as if it stood in quotes.
    pub(super) fn parsed<T, E: Display>(
        &self,
        key: &str,
        parse: impl FnOnce(&str) -> Result<T, E>,
    ) -> Found<T> {
        let text = match self.value(key) {
            Some(DeValue::Integer(number)) => Some(number.to_string()),
            Some(DeValue::Float(number)) => Some(number.to_string()),
            Some(DeValue::Boolean(flag)) => Some(flag.to_string()),
            _ => self.text(key)?,
        };
        text.map(|text| parse(&text).map_err(|problem| self.error(key, problem))).transpose()
    }

    pub(super) fn duration(&self, key: &str) -> Found<Duration> {
        self.parsed(key, units::duration)
    }

    pub(super) fn flag(&self, key: &str) -> Found<bool> {
        self.parsed(key, |text| text.parse().map_err(|_| "write `true` or `false`"))
    }

    pub(super) fn count<T: FromStr + PartialOrd + Default>(&self, key: &str) -> Found<T> {
        self.parsed(key, |text| {
            text.parse()
                .ok()
                .filter(|count| *count > T::default())
                .ok_or("write a whole number, 1 or more")
        })
    }

    pub(super) fn share(&self, key: &str) -> Found<f64> {
        self.parsed(key, |text| {
            text.parse()
                .ok()
                .filter(|share| (0.0..=1.0).contains(share))
                .ok_or("write a number from 0 to 1, like 0.5")
        })
    }

    fn value(&self, key: &str) -> Option<&'a DeValue<'a>> {
        self.table.get(key).map(Spanned::get_ref)
    }

    fn list(&self, key: &str, expand: Expand) -> Found<Vec<String>> {
        let items = self.value(key).map(|value| match value {
            DeValue::Array(items) => {
                items.iter().map(|item| self.string(key, item.get_ref(), expand)).collect()
            }
            one => Ok(vec![self.string(key, one, expand)?]),
        });
        items.transpose()
    }

    fn string(&self, key: &str, value: &DeValue, expand: Expand) -> Result<String, ConfigError> {
        let found = value.type_str();
        let text = value.as_str().ok_or_else(|| {
            self.error(key, format_args!("expected text in \"quotes\", not this {found}"))
        })?;
        expand(text, self.source.environment).map_err(|problem| self.error(key, problem))
    }
}

type Expand = fn(&str, Environment) -> Result<String, String>;
