//! Readers of single values, for `#[serde(deserialize_with)]`.
//!
//! Each fills a field of its type, or an `Option` of it. No message here quotes a value, since any
//! value may be a password.

use std::fmt::Display;
use std::str::FromStr;
use std::time::Duration;

use serde::de::{Deserialize, Deserializer, Error};
use toml::Value;

use super::units;

/// Text in quotes.
pub(super) fn text<'de, D: Deserializer<'de>, F: From<String>>(value: D) -> Result<F, D::Error> {
    quoted(any(value)?).map(F::from)
}

/// Text without the spaces around it.
pub(super) fn name<'de, D: Deserializer<'de>, F: From<String>>(value: D) -> Result<F, D::Error> {
    Ok(quoted(any(value)?)?.trim().to_owned().into())
}

/// A list of texts. One text alone stands for a list of one.
pub(super) fn texts<'de, D: Deserializer<'de>, F: From<Vec<String>>>(
    value: D,
) -> Result<F, D::Error> {
    let items = match any(value)? {
        Value::Array(items) => items,
        one => vec![one],
    };
    items.into_iter().map(quoted).collect::<Result<Vec<_>, _>>().map(F::from)
}

/// As [`texts`], without the spaces around each.
pub(super) fn names<'de, D: Deserializer<'de>, F: From<Vec<String>>>(
    value: D,
) -> Result<F, D::Error> {
    let texts: Vec<String> = texts(value)?;
    Ok(Vec::from_iter(texts.iter().map(|text| text.trim().to_owned())).into())
}

pub(super) fn duration<'de, D: Deserializer<'de>, F: From<Duration>>(
    value: D,
) -> Result<F, D::Error> {
    parsed(value, units::duration).map(F::from)
}

/// A number of bytes, such as `"128MiB"`.
pub(super) fn size<'de, D: Deserializer<'de>, F: From<usize>>(value: D) -> Result<F, D::Error> {
    parsed(value, units::size).map(F::from)
}

pub(super) fn flag<'de, D: Deserializer<'de>, F: From<bool>>(value: D) -> Result<F, D::Error> {
    parsed(value, |text| text.parse::<bool>().or(Err("write `true` or `false`"))).map(F::from)
}

/// A whole number, 1 or more.
pub(super) fn count<'de, D: Deserializer<'de>, N: FromStr + PartialOrd + Default>(
    value: D,
) -> Result<Option<N>, D::Error> {
    let parse = |text: &str| text.parse().ok().filter(|count| *count > N::default());
    parsed(value, |text| parse(text).ok_or("write a whole number, 1 or more")).map(Some)
}

/// A number from 0 to 1.
pub(super) fn ratio<'de, D: Deserializer<'de>>(value: D) -> Result<Option<f64>, D::Error> {
    let parse = |text: &str| text.parse().ok().filter(|ratio| (0.0..=1.0).contains(ratio));
    parsed(value, |text| parse(text).ok_or("write a number from 0 to 1, like 0.5")).map(Some)
}

/// Text, read by `parse`. A bare number or flag is read as if it stood in quotes, so that any value
/// can also come from a `${VAR}`.
pub(super) fn parsed<'de, D: Deserializer<'de>, T, E: Display>(
    value: D,
    parse: impl FnOnce(&str) -> Result<T, E>,
) -> Result<T, D::Error> {
    let text = match any(value)? {
        bare @ (Value::Integer(_) | Value::Float(_) | Value::Boolean(_)) => bare.to_string(),
        other => quoted(other)?,
    };
    parse(&text).map_err(Error::custom)
}

/// The complaint about a value of the type `found`, where text belongs.
pub(super) fn not_text(found: &str) -> String {
    format!("expected text in \"quotes\", not this {found}")
}

fn quoted<E: Error>(value: Value) -> Result<String, E> {
    match value {
        Value::String(text) => Ok(text),
        other => Err(E::custom(not_text(other.type_str()))),
    }
}

fn any<'de, D: Deserializer<'de>>(value: D) -> Result<Value, D::Error> {
    let problem =
        "this number is too large; write a smaller one, or put it in \"quotes\" if it is text";
    Value::deserialize(value).map_err(|_| Error::custom(problem))
}
