//! Reads one TOML table into a struct, and blames the right line for each mistake.
//!
//! No message here quotes a value, since any value may be a password.

use std::fmt::Display;
use std::path::Path;

use serde::de::DeserializeOwned;
use toml::Spanned;
use toml::de::{DeTable, DeValue, Deserializer};

use super::error::{ConfigError, Place};
use super::keys::keys_of;
use super::secrets::{self, Environment};
use super::values::not_text;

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

    pub(super) fn error(&self, key: &str, message: impl Display) -> ConfigError {
        self.place.error(key, message)
    }

    /// Fails if the section lacks `key`.
    pub(super) fn require(&self, key: &str, example: &str) -> Result<(), ConfigError> {
        if self.place.has(key) {
            return Ok(());
        }
        let remedy = format!("add a line like `{key} = \"{example}\"`");
        Err(self.error(key, format_args!("this key is required; {remedy}")))
    }

    pub(super) fn table(&self, key: &str) -> Result<Option<Section<'a>>, ConfigError> {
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

    /// Reads the keys that are fields of `T`, with each `${VAR}` replaced.
    ///
    /// `url_keys` hold URLs, where a variable among the credentials is escaped.
    pub(super) fn read<T: DeserializeOwned>(&self, url_keys: &[&str]) -> Result<T, ConfigError> {
        let mut table = DeTable::new();
        for &key in keys_of::<T>() {
            let Some((name, value)) = self.table.get_key_value(key) else { continue };
            let expand =
                if url_keys.contains(&key) { secrets::expand_url } else { secrets::expand };
            let mut value = value.clone();
            self.expand(value.get_mut(), expand).map_err(|problem| self.error(key, problem))?;
            table.insert(name.clone(), value);
        }
        T::deserialize(Deserializer::from(Spanned::new(0..0, table))).map_err(|error| {
            // The error has the span of the value that it is about.
            let entry = self.table.iter().find(|(_, value)| Some(value.span()) == error.span());
            self.error(entry.map_or("", |(key, _)| key.get_ref()), error.message())
        })
    }

    /// The text of a key that no struct declares. A bare number or flag is taken as it is written.
    pub(super) fn text(&self, key: &str) -> Result<String, ConfigError> {
        let text = match self.value(key) {
            Some(DeValue::String(text)) => secrets::expand(text, self.source.environment),
            Some(DeValue::Integer(number)) => Ok(number.to_string()),
            Some(DeValue::Float(number)) => Ok(number.to_string()),
            Some(DeValue::Boolean(flag)) => Ok(flag.to_string()),
            other => Err(not_text(other.map_or("missing value", DeValue::type_str))),
        };
        text.map_err(|problem| self.error(key, problem))
    }

    fn value(&self, key: &str) -> Option<&'a DeValue<'a>> {
        self.table.get(key).map(Spanned::get_ref)
    }

    /// Replaces the variables in a text, or in each text of a list.
    fn expand(&self, value: &mut DeValue, expand: Expand) -> Result<(), String> {
        match value {
            DeValue::String(text) => *text = expand(text, self.source.environment)?.into(),
            DeValue::Array(items) => {
                for item in items.iter_mut() {
                    self.expand(item.get_mut(), expand)?;
                }
            }
            _ => {}
        }
        Ok(())
    }
}

type Expand = fn(&str, Environment) -> Result<String, String>;
