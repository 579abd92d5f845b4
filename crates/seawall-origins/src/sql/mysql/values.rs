//! MySQL's values and column types.

use mysql_common::constants::{ColumnFlags, ColumnType};
use mysql_common::packets::Column;
use mysql_common::value::Value;

use crate::sql::json::Cell;
use crate::sql::statement::{Parameter, Row};

const BINARY_CHARACTER_SET: u16 = 63;

pub(super) fn parameter(parameter: &Parameter) -> Value {
    match parameter {
        Parameter::Null => Value::NULL,
        Parameter::Int(number) => i64::try_from(*number)
            .map(Value::Int)
            .or_else(|_| u64::try_from(*number).map(Value::UInt))
            .unwrap_or_else(|_| number.to_string().into()),
        Parameter::Float(number) => Value::Double(*number),
        Parameter::Decimal(text) | Parameter::Text(text) => text.into(),
        // The query has UNHEX around it. As they are, bytes would have to be valid text.
        Parameter::Bytes(bytes) => hex::encode(bytes).into(),
    }
}

pub(super) fn cell<'a>(value: &'a Value, column: &Column) -> Cell<'a> {
    match *value {
        Value::NULL => Cell::Null,
        Value::Int(number) => Cell::number(number),
        Value::UInt(number) => Cell::number(number),
        Value::Float(number) => Cell::float(number),
        Value::Double(number) => Cell::float(number),
        Value::Date(year, month, day, hour, minute, second, micros) => {
            let date = format!("{year:04}-{month:02}-{day:02}");
            match column.column_type() {
                ColumnType::MYSQL_TYPE_DATE | ColumnType::MYSQL_TYPE_NEWDATE => {
                    Cell::Text(date.into())
                }
                _ => Cell::Text(
                    format!("{date}T{}", time(hour.into(), minute, second, micros)).into(),
                ),
            }
        }
        Value::Time(negative, days, hours, minute, second, micros) => {
            let sign = if negative { "-" } else { "" };
            Cell::Text(
                format!("{sign}{}", time(days * 24 + u32::from(hours), minute, second, micros))
                    .into(),
            )
        }
        Value::Bytes(ref bytes) => match column.column_type() {
            ColumnType::MYSQL_TYPE_DECIMAL | ColumnType::MYSQL_TYPE_NEWDECIMAL => {
                Cell::text(without_zero_fill(bytes)).embedded()
            }
            ColumnType::MYSQL_TYPE_JSON => Cell::text(bytes).embedded(),
            ColumnType::MYSQL_TYPE_BIT => {
                Cell::number(bytes.iter().fold(0_u64, |bits, byte| bits << 8 | u64::from(*byte)))
            }
            _ if column.character_set() == BINARY_CHARACTER_SET => Cell::bytes(bytes),
            _ => Cell::text(bytes),
        },
    }
}

pub(crate) fn time(hours: u32, minute: u8, second: u8, micros: u32) -> String {
    let fraction = format!(".{micros:06}");
    format!(
        "{hours:02}:{minute:02}:{second:02}{}",
        fraction.trim_end_matches('0').trim_end_matches('.')
    )
}

fn without_zero_fill(mut digits: &[u8]) -> &[u8] {
    while let [b'0', b'0'..=b'9', ..] = digits {
        digits = &digits[1..];
    }
    digits
}

/// The types that keys are matched with in one way.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Family {
    Integer,
    Unsigned,
    Decimal,
    Float,
    Double,
    Date,
    DateTime,
    Time,
    Uuid,
    Inet4,
    Inet6,
    Bytes,
    Text,
    /// JSON, shapes and vectors.
    Compound,
}

impl Family {
    fn of(column: &Column) -> Self {
        use ColumnType::*;
        let is_unsigned = column.flags().contains(ColumnFlags::UNSIGNED_FLAG);
        match column.column_type() {
            MYSQL_TYPE_LONGLONG if is_unsigned => Self::Unsigned,
            MYSQL_TYPE_BIT => Self::Unsigned,
            MYSQL_TYPE_TINY | MYSQL_TYPE_SHORT | MYSQL_TYPE_INT24 | MYSQL_TYPE_LONG
            | MYSQL_TYPE_LONGLONG | MYSQL_TYPE_YEAR => Self::Integer,
            MYSQL_TYPE_DECIMAL | MYSQL_TYPE_NEWDECIMAL => Self::Decimal,
            MYSQL_TYPE_FLOAT => Self::Float,
            MYSQL_TYPE_DOUBLE => Self::Double,
            MYSQL_TYPE_DATE | MYSQL_TYPE_NEWDATE => Self::Date,
            MYSQL_TYPE_DATETIME | MYSQL_TYPE_TIMESTAMP => Self::DateTime,
            MYSQL_TYPE_TIME => Self::Time,
            MYSQL_TYPE_JSON | MYSQL_TYPE_GEOMETRY | MYSQL_TYPE_VECTOR => Self::Compound,
            // MariaDB's UUID and addresses are text on the wire, and the only text that is
            // unsigned. Their lengths tell them apart, at four bytes a character.
            MYSQL_TYPE_STRING if is_unsigned => match column.column_length() / 4 {
                36 => Self::Uuid,
                15 => Self::Inet4,
                _ => Self::Inet6,
            },
            // MariaDB describes each parameter so.
            MYSQL_TYPE_NULL => Self::Text,
            _ if column.character_set() == BINARY_CHARACTER_SET => Self::Bytes,
            _ => Self::Text,
        }
    }

    /// The reverse of the name that [`description`] gives it.
    pub(super) fn named(name: &str) -> Self {
        use Family::*;
        let others = [
            Integer, Unsigned, Decimal, Float, Double, Date, DateTime, Time, Uuid, Inet4, Inet6,
            Bytes, Compound,
        ];
        others.into_iter().find(|family| format!("{family:?}") == name).unwrap_or(Text)
    }
}

/// The name, [`Family`] and scale of a column or a parameter.
pub(super) fn description(column: &Column) -> Row {
    let family = format!("{:?}", Family::of(column));
    [column.name_str().into_owned(), family, column.decimals().to_string()].map(Some).into()
}

/// Whether it looks as MariaDB's JSON does: a table's long text, with a binary collation.
pub(super) fn may_be_json(column: &Column) -> bool {
    column.flags().contains(ColumnFlags::BLOB_FLAG | ColumnFlags::BINARY_FLAG)
        && column.character_set() != BINARY_CHARACTER_SET
        && !column.org_table_ref().is_empty()
}

/// The schema, table and name that a result's column comes from.
pub(super) fn source(column: &Column) -> [String; 3] {
    [column.schema_str(), column.org_table_str(), column.org_name_str()].map(String::from)
}
