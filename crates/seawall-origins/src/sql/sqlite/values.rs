//! SQLite's values, out and in.

use rusqlite::ToSql;
use rusqlite::types::{Assign, Null, ValueRef};

use crate::sql::json::Cell;
use crate::sql::statement::{Parameter, Shape};

pub(super) fn cell(value: ValueRef<'_>, holds_json: bool, shape: Shape) -> Cell<'_> {
    match value {
        ValueRef::Null => Cell::Null,
        ValueRef::Integer(number) => Cell::number(number),
        // As a key spells it: with no exponent and no `.0`. Adding zero takes the sign off -0.
        ValueRef::Real(number) if shape == Shape::Text && number.is_finite() => {
            Cell::number(number + 0.0)
        }
        ValueRef::Real(number) => Cell::float(number),
        ValueRef::Text(text) => Cell::text(text, holds_json),
        ValueRef::Blob(bytes) => Cell::bytes(bytes),
    }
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
            Self::Text(text) => text.to_sql(slot),
        }
    }
}
