//! Turns rows into JSON, and rows of JSON into a route's value.

use std::borrow::Cow;
use std::fmt::Write;

use seawall::MAX_VALUE_LEN;

use super::statement::{Row, Shape};
use crate::Failure;

/// A value from SQLite or MySQL, in the form that PostgreSQL's own JSON would give it.
pub(super) enum Cell<'a> {
    Null,
    /// Valid JSON, written as it is.
    Json(Cow<'a, str>),
    Text(Cow<'a, str>),
}

impl<'a> Cell<'a> {
    pub(super) fn number(number: impl ToString) -> Self {
        Self::Json(number.to_string().into())
    }

    /// The shortest digits that read back as the same float.
    pub(super) fn float(number: impl Into<f64> + serde::Serialize + Copy) -> Self {
        match number.into() {
            f64::INFINITY => Self::Text("Infinity".into()),
            f64::NEG_INFINITY => Self::Text("-Infinity".into()),
            wide if wide.is_nan() => Self::Text("NaN".into()),
            _ => serde_json::to_string(&number)
                .map_or(Self::Null, |digits| Self::Json(digits.into())),
        }
    }

    pub(super) fn bytes(bytes: &[u8]) -> Self {
        Self::Text(format!("\\x{}", hex::encode(bytes)).into())
    }

    /// Text that isn't UTF-8 counts as bytes.
    pub(super) fn text(bytes: &'a [u8]) -> Self {
        str::from_utf8(bytes).map_or_else(|_| Self::bytes(bytes), |text| Self::Text(text.into()))
    }

    /// For a column that holds JSON: text is embedded as it is, if it is valid.
    pub(super) fn embedded(self) -> Self {
        match self {
            Self::Text(text) if serde_json::from_str::<serde::de::IgnoredAny>(&text).is_ok() => {
                Self::Json(text)
            }
            other => other,
        }
    }

    pub(super) fn into_text(self) -> Option<String> {
        match self {
            Self::Null => None,
            Self::Json(text) | Self::Text(text) => Some(text.into_owned()),
        }
    }
}

/// Gives the rows of one result their [`Shape`].
pub(super) struct Shaper {
    shape: Shape,
    /// Each column's name, as JSON.
    names: Vec<String>,
}

impl Shaper {
    pub(super) fn new(shape: Shape, names: impl IntoIterator<Item = impl AsRef<str>>) -> Self {
        Self {
            shape,
            names: names
                .into_iter()
                .map(|name| serde_json::Value::from(name.as_ref()).to_string())
                .collect(),
        }
    }

    pub(super) fn row<'a>(&self, mut cells: impl Iterator<Item = Cell<'a>>) -> Row {
        match self.shape {
            Shape::Text | Shape::Columns | Shape::Parameters => {
                cells.map(Cell::into_text).collect()
            }
            Shape::Object => vec![Some(object(&self.names, cells))],
            Shape::TextThenObject { text_cells } => {
                let mut row = Row::with_capacity(text_cells + 1);
                row.extend(cells.by_ref().take(text_cells).map(Cell::into_text));
                row.push(Some(object(&self.names[text_cells..], cells)));
                row
            }
        }
    }
}

fn object<'a>(names: &[String], cells: impl Iterator<Item = Cell<'a>>) -> String {
    let mut object = String::from("{");
    for (name, cell) in names.iter().zip(cells) {
        let comma = if object.len() > 1 { "," } else { "" };
        let _ = match cell {
            Cell::Null => write!(object, "{comma}{name}:null"),
            Cell::Json(json) => write!(object, "{comma}{name}:{json}"),
            Cell::Text(text) => write!(object, "{comma}{name}:{}", serde_json::Value::from(text)),
        };
    }
    object + "}"
}

/// How many rows make up a route's value.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum RowsPerKey {
    /// The value is the row. A second one is an error.
    One,
    /// The value is an array.
    Many,
}

/// The rows of one key, as they arrive.
#[derive(Default)]
pub(super) struct Value {
    objects: String,
    count: usize,
}

impl Value {
    pub(super) fn push(&mut self, object: String) -> Result<(), Failure> {
        self.count += 1;
        if self.count == 1 {
            self.objects = object;
        } else {
            self.objects.extend([",", &object]);
        }
        if self.objects.len() > MAX_VALUE_LEN { Err(Failure::too_large()) } else { Ok(()) }
    }

    /// No row is absence, with `many` too.
    pub(super) fn finish(self, rows_per_key: RowsPerKey) -> Result<Option<Vec<u8>>, Failure> {
        match self.count {
            0 => Ok(None),
            _ if rows_per_key == RowsPerKey::Many => {
                Ok(Some(format!("[{}]", self.objects).into_bytes()))
            }
            1 => Ok(Some(self.objects.into_bytes())),
            count => Err(Failure::Data(format!(
                "a key has {count} rows; make the key unique, or set `many = true`"
            ))),
        }
    }
}
