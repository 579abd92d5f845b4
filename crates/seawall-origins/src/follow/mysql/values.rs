//! Spells the values of a binlog's rows as a load's JSON does.

use mysql_common::binlog::row::BinlogRow;
use mysql_common::binlog::value::BinlogValue;
use mysql_common::value::Value;
use uuid::Uuid;

use super::catalog::TableColumn;
use crate::follow::inbox::{Cell, Row};
use crate::follow::plan::Format;

/// `None` for a type whose spelling the log doesn't settle, as a `TIMESTAMP` needs a time zone.
///
/// Signs and character sets come from the catalog, since the two servers list them differently in
/// the log.
pub(super) fn format_of(column: &TableColumn) -> Option<Format> {
    let integer = |bits| Format::Integer { bits, unsigned: column.full_type.contains("unsigned") };
    Some(match (column.data_type.as_str(), column.character_set.as_str()) {
        ("tinyint", _) => integer(8),
        ("smallint", _) => integer(16),
        ("mediumint", _) => integer(24),
        ("int", _) => integer(32),
        ("bigint", _) => integer(64),
        ("decimal" | "year", _) => Format::Number,
        ("date", _) => Format::Date,
        ("datetime", _) => Format::Timestamp,
        ("uuid", _) => Format::Uuid,
        ("enum", _) => Format::Enum(labels(&column.full_type)),
        ("binary", _) => Format::Bytes { padded_to: column.octets },
        ("varbinary" | "tinyblob" | "blob" | "mediumblob" | "longblob", _) => {
            Format::Bytes { padded_to: 0 }
        }
        ("set", _) | (_, "" | "ucs2" | "utf16" | "utf16le" | "utf32" | "swe7") => return None,
        (_, "utf8" | "utf8mb3" | "utf8mb4") => Format::Text,
        (_, "latin1") => Format::Latin1,
        _ => Format::Ascii,
    })
}

/// The labels in a type such as `enum('a','it''s')`.
fn labels(full_type: &str) -> Vec<String> {
    let mut labels: Vec<String> = Vec::new();
    let mut pieces = full_type.split('\'');
    while let (Some(between), Some(piece)) = (pieces.next(), pieces.next()) {
        let piece = piece.replace("\\\\", "\\");
        match labels.last_mut().filter(|_| between.is_empty()) {
            Some(label) => *label += &format!("'{piece}"),
            None => labels.push(piece),
        }
    }
    labels
}

fn value<'a>(row: &'a BinlogRow, column: &str) -> Option<&'a BinlogValue<'a>> {
    let is_it = |name: &[u8]| name.eq_ignore_ascii_case(column.as_bytes());
    row.as_ref(row.columns_ref().iter().position(|it| is_it(it.name_ref()))?)
}

/// Without `binlog_row_metadata`, the columns are called `@0` and so on.
fn has_names(row: &BinlogRow) -> bool {
    !row.columns_ref().iter().all(|column| column.name_ref().starts_with(b"@"))
}

impl Row for BinlogRow {
    fn cell(&self, column: &str, format: &Format) -> Cell {
        match value(self, column) {
            None => Cell::Omitted,
            Some(BinlogValue::Value(Value::NULL)) => Cell::Null,
            Some(BinlogValue::Value(value)) => {
                as_in_json(value, format).map_or(Cell::Unreadable, Cell::Text)
            }
            Some(_) => Cell::Unreadable,
        }
    }

    fn keeps(&self, old: &Self, column: &str) -> bool {
        has_names(self) && value(self, column).is_none_or(|new| Some(new) == value(old, column))
    }
}

fn as_in_json(value: &Value, format: &Format) -> Option<String> {
    // The log leaves out the zeros at the end of a value whose length is fixed.
    let padded = |bytes: &[u8], length: usize| {
        [bytes, &vec![0; length.saturating_sub(bytes.len())]].concat()
    };
    Some(match (format, value) {
        (&Format::Integer { bits, unsigned }, Value::Int(_) | Value::UInt(_)) => {
            let raw = match *value {
                Value::Int(number) => number as u64,
                Value::UInt(number) => number,
                _ => return None,
            };
            let (high, unused) = (raw << (64 - bits), 64 - bits);
            if unsigned {
                (high >> unused).to_string()
            } else {
                (high as i64 >> unused).to_string()
            }
        }
        (Format::Text | Format::Number, Value::Bytes(bytes)) => str::from_utf8(bytes).ok()?.into(),
        (Format::Ascii, Value::Bytes(bytes)) if bytes.is_ascii() => {
            str::from_utf8(bytes).ok()?.into()
        }
        // In this range, MySQL's `latin1` differs from Unicode.
        (Format::Latin1, Value::Bytes(bytes))
            if !bytes.iter().any(|it| matches!(it, 0x80..0xA0)) =>
        {
            bytes.iter().copied().map(char::from).collect()
        }
        (Format::Bytes { padded_to }, Value::Bytes(bytes)) => {
            format!("\\x{}", hex::encode(padded(bytes, *padded_to)))
        }
        (Format::Uuid, Value::Bytes(bytes)) => {
            Uuid::from_slice(&padded(bytes, 16)).ok()?.to_string()
        }
        (Format::Enum(labels), Value::Int(number)) => {
            // MySQL's catalog has a `?` for each letter that takes four bytes.
            labels.get(usize::try_from(number - 1).ok()?).filter(|it| !it.contains('?'))?.clone()
        }
        (Format::Date, Value::Date(year, month, day, ..)) => {
            format!("{year:04}-{month:02}-{day:02}")
        }
        (Format::Timestamp, &Value::Date(year, month, day, hour, minute, second, micros)) => {
            let time = crate::sql::mysql::time(hour.into(), minute, second, micros);
            format!("{year:04}-{month:02}-{day:02}T{time}")
        }
        _ => return None,
    })
}
