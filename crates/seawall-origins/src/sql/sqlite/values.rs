//! SQLite's values, out and in.

use rusqlite::ToSql;
use rusqlite::types::{Assign, Null, ValueRef};

use crate::sql::Class;
use crate::sql::json::Cell;
use crate::sql::spelling::{from_hex, is_canonical};
use crate::sql::statement::Parameter;
use crate::template::Kind;

pub(super) fn cell(value: ValueRef<'_>) -> Cell<'_> {
    match value {
        ValueRef::Null => Cell::Null,
        ValueRef::Integer(number) => Cell::number(number),
        ValueRef::Real(number) => Cell::float(number),
        ValueRef::Text(text) => Cell::text(text),
        ValueRef::Blob(bytes) => Cell::bytes(bytes),
    }
}

/// Each value that `text` may stand for. Whatever its type, a column can hold text, and bytes. Any
/// but a column of text can hold numbers.
pub(in crate::sql) fn parameters(class: Class, text: &str) -> Vec<Parameter> {
    let number = match class {
        Class::Text(_) => None,
        // It would hold 1.0 as 1, so that would be an alias.
        Class::Integer { .. } if text.ends_with(".0") => None,
        Class::Decimal { .. } | Class::Other => {
            number(&Kind::Decimal.canonical(text).unwrap_or(text.into()))
        }
        _ => number(text),
    };
    // A column of numbers would have made a number of such digits when they were stored.
    let is_never_text = number.is_some()
        && text.ends_with(|last: char| last.is_ascii_digit())
        && matches!(class, Class::Integer { .. } | Class::Decimal { .. } | Class::Other);
    let as_text = (!is_never_text).then(|| Parameter::Text(text.to_owned()));
    [number, as_text, from_hex(text).map(Parameter::Bytes)].into_iter().flatten().collect()
}

/// The number that is spelled `text`, in a row's JSON or in plain digits. Any other spelling may
/// have been rounded on the way to a float.
fn number(text: &str) -> Option<Parameter> {
    if let Ok(whole) = text.parse::<i64>() {
        return is_canonical(Kind::Int, text).then_some(Parameter::Int(whole.into()));
    }
    let float = text.parse::<f64>().ok().filter(|float| !float.is_nan())?;
    let is_exact = Cell::float(float).into_text().is_some_and(|json| json == text)
        || (float.is_finite() && float.to_string() == text);
    is_exact.then_some(Parameter::Float(float))
}

impl ToSql for Parameter {
    fn to_sql(&self, slot: Assign) -> rusqlite::Result<()> {
        match self {
            Self::Null => Null.to_sql(slot),
            Self::Int(number) => match i64::try_from(*number) {
                Ok(number) => number.to_sql(slot),
                Err(_) => number.to_string().to_sql(slot),
            },
            // Text is greater than every number, unless a column's type converts it. But a float
            // that lost digits would miss the row in a column of text.
            Self::Decimal(text) => match (text.parse::<i64>(), text.parse::<f64>()) {
                (Ok(whole), _) => whole.to_sql(slot),
                (_, Ok(number)) if text.contains('.') && number.to_string() == *text => {
                    number.to_sql(slot)
                }
                _ => text.to_sql(slot),
            },
            Self::Float(number) => number.to_sql(slot),
            Self::Text(text) => text.to_sql(slot),
            Self::Bytes(bytes) => bytes.to_sql(slot),
        }
    }
}
