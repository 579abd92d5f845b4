//! The two ways between a key and a row: from a key's text to the values that the database is asked
//! for, and from a row's values to its keys.

use std::borrow::Cow;

use uuid::Uuid;

use super::statement::Parameter;
use super::{Class, Column, Dialect, sqlite};
use crate::template::{Kind, Template};

/// The most hours in MySQL's `TIME`. It would take any more as this many.
const MAX_HOURS: u32 = 838;

/// Every value of `column` that `text` may stand for. There is none if no row can have it.
///
/// An integer or a UUID is taken only in its one spelling, which spares such keys the cost of
/// aliases.
pub(super) fn parameters(
    dialect: Dialect,
    column: &Column,
    kind: Kind,
    text: &str,
) -> Vec<Parameter> {
    let mut parameters = match dialect {
        Dialect::Sqlite => sqlite::parameters(column.class, text),
        Dialect::Postgres | Dialect::MySql => {
            Vec::from_iter(parameter(dialect, column.class, text))
        }
    };
    if may_pack_uuids(column, kind) {
        parameters
            .extend(Uuid::try_parse(text).map(|uuid| Parameter::Bytes(uuid.as_bytes().into())));
    }
    parameters
}

/// Whether the column may hold a UUID as its 16 bytes.
fn may_pack_uuids(column: &Column, kind: Kind) -> bool {
    kind == Kind::Uuid && matches!(column.class, Class::Bytes | Class::Untyped(_))
}

/// In a database whose columns keep to their types, a text stands for at most one value.
fn parameter(dialect: Dialect, class: Class, text: &str) -> Option<Parameter> {
    let as_text = || Parameter::Text(text.to_owned());
    match (dialect, class) {
        (_, Class::Integer { unsigned }) => {
            let range =
                if unsigned { 0..=u64::MAX.into() } else { i64::MIN.into()..=i64::MAX.into() };
            let number = text.parse().ok().filter(|number: &i128| range.contains(number));
            number.filter(|_| is_canonical(Kind::Int, text)).map(Parameter::Int)
        }
        (Dialect::Postgres, Class::Decimal { .. })
            if matches!(text, "NaN" | "Infinity" | "-Infinity") =>
        {
            Some(as_text())
        }
        (_, Class::Decimal { digits }) => Kind::Decimal
            .canonical(text)
            .filter(|number| digits.is_none_or(|digits| has_at_most(number, digits)))
            .map(|number| Parameter::Decimal(number.into())),
        (_, Class::Uuid) => is_canonical(Kind::Uuid, text).then(as_text),
        (_, Class::Bytes) => Some(Parameter::Bytes(from_hex(text).unwrap_or_else(|| text.into()))),
        (_, Class::Float) => text.parse::<f32>().ok().and_then(|number| float(number.into())),
        (_, Class::Double) => text.parse().ok().and_then(float),
        (_, Class::Date) => may_be_date(text).then(as_text),
        (_, Class::Time) => may_be_time(text).then(as_text),
        (Dialect::Postgres, _) => (!text.contains('\0')).then(as_text),
        _ => Some(as_text()),
    }
}

pub(super) fn is_canonical(kind: Kind, text: &str) -> bool {
    kind.canonical(text).is_some_and(|spelling| spelling == text)
}

fn has_at_most(number: &str, (before, after): (usize, usize)) -> bool {
    let (whole, fraction) = number.split_once('.').unwrap_or((number, ""));
    whole.trim_start_matches(['-', '0']).len() <= before && fraction.len() <= after
}

fn float(number: f64) -> Option<Parameter> {
    number.is_finite().then_some(Parameter::Float(number))
}

/// MySQL reads as much of a date as it can, and ignores the rest.
pub(super) fn may_be_date(text: &str) -> bool {
    text.starts_with(|first: char| first.is_ascii_digit())
        && text.chars().all(|letter| letter.is_ascii_digit() || "-/:.T +Z".contains(letter))
}

pub(super) fn may_be_time(text: &str) -> bool {
    let unsigned = text.strip_prefix('-').unwrap_or(text);
    let hours = unsigned.split(':').next().and_then(|hours| hours.parse::<u32>().ok());
    may_be_date(unsigned) && hours.is_some_and(|hours| hours <= MAX_HOURS)
}

/// The bytes that a row's JSON spells as `text`, such as `\x00ff`.
pub(super) fn from_hex(text: &str) -> Option<Vec<u8>> {
    let digits = text.strip_prefix("\\x")?;
    hex::decode(digits).ok().filter(|_| !digits.contains(char::is_uppercase))
}

/// The texts that a placeholder of `kind` takes for a value that a row's JSON spells as `cell`.
/// That spelling comes first. After it come `19.9` for `19.90`, and the text or UUID that bytes hold.
fn spellings(column: &Column, kind: Kind, cell: &str) -> Vec<String> {
    let mut texts = vec![cell.to_owned()];
    if may_pack_uuids(column, kind) {
        texts.extend(
            from_hex(cell).and_then(|bytes| Some(Uuid::from_slice(&bytes).ok()?.to_string())),
        );
    }
    match column.class {
        Class::Bytes => {
            texts.extend(from_hex(cell).and_then(|bytes| String::from_utf8(bytes).ok()))
        }
        Class::Decimal { .. } | Class::Untyped(_) | Class::Float | Class::Double | Class::Other => {
            let without_exponent = || Some(cell.parse::<f64>().ok()?.to_string());
            texts.extend(
                Kind::Decimal.canonical(cell).map(Cow::into_owned).or_else(without_exponent),
            );
        }
        _ => {}
    }
    texts.retain_mut(|text| match kind.canonical(text) {
        Some(Cow::Owned(spelling)) => {
            *text = spelling;
            true
        }
        taken => taken.is_some(),
    });
    texts.dedup();
    texts
}

/// The keys of a row that has `cells` in `columns`, its own key first. There is none if a cell is
/// NULL, or doesn't fit its placeholder.
pub(crate) fn keys(key: &Template, columns: &[Column], cells: &[Option<String>]) -> Vec<String> {
    let parts = key.placeholders().zip(columns).zip(cells).map(|((placeholder, column), cell)| {
        cell.as_deref().map_or(Vec::new(), |cell| spellings(column, placeholder.kind, cell))
    });
    let fill = |values: Vec<String>| key.key(values.iter().map(String::as_str));
    combinations(parts).into_iter().filter_map(fill).collect()
}

/// Each way to take one item from every list, beginning with their first items.
pub(super) fn combinations<T: Clone>(lists: impl IntoIterator<Item = Vec<T>>) -> Vec<Vec<T>> {
    lists.into_iter().fold(vec![Vec::new()], |beginnings, list| {
        let longer = beginnings.iter().flat_map(|beginning| {
            list.iter().map(|item| [beginning, std::slice::from_ref(item)].concat())
        });
        longer.collect()
    })
}
