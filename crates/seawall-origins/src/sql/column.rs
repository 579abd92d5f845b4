//! How a database compares a column with a key.

use super::statement::Parameter;
use crate::suggest::suggest;
use crate::template::{Kind, Placeholder};

#[derive(Debug, Clone)]
pub struct Column {
    pub name: String,
    pub class: Class,
    /// The driver's way to give a key this column's type: a type for PostgreSQL, an expression for
    /// MySQL.
    pub(super) cast: String,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Class {
    /// Holds at most 64 bits.
    Integer {
        unsigned: bool,
    },
    Decimal {
        /// The most digits before the point and after it, where a key with more would be rounded.
        digits: Option<(usize, usize)>,
    },
    Uuid,
    Text(Collation),
    /// In SQLite, a column without a type: it holds numbers and text as they came.
    Untyped(Collation),
    Bytes,
    /// Dates, floats and the like, which have many spellings of one value.
    Other,
}

/// Which texts the database takes to be equal.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Collation {
    /// Only the same text.
    Exact,
    /// Those that differ in the case of A to Z.
    AsciiCaseless,
    /// Those that differ in case, and perhaps in accents or trailing spaces.
    Caseless,
    /// As `AsciiCaseless`, and perhaps more, but by other rules than those of `lower`.
    PartlyCaseless,
    /// As `Caseless`, but `I` is not the capital of `i`.
    Turkish,
    /// Those that differ in trailing spaces, or in some other way.
    Loose,
}

impl Column {
    /// The column of this name, in whatever case and spaces around it if that leaves only one.
    pub(super) fn find<'a>(columns: &'a [Self], name: &str) -> Result<&'a Self, String> {
        let mut alike = columns
            .iter()
            .filter(|column| column.name.trim().to_lowercase() == name.to_lowercase());
        let only = alike.next().filter(|_| alike.next().is_none());
        columns.iter().find(|column| column.name == name).or(only).ok_or_else(|| {
            format!(
                "there is no column `{name}`; {}",
                suggest(name, columns.iter().map(|column| column.name.as_str()))
            )
        })
    }

    /// `value` as a parameter to compare with this column. `None` if no row has it.
    ///
    /// A number or UUID matches only in its one spelling, or else `042` would be an entry that no
    /// invalidation finds.
    pub(super) fn parameter(&self, value: &str) -> Option<Parameter> {
        let is =
            |kind: Kind, text: &str| kind.canonical(text).is_some_and(|spelling| spelling == text);
        let possible = match self.class {
            Class::Integer { unsigned: true } => {
                is(Kind::Int, value) && value.parse::<u64>().is_ok()
            }
            Class::Integer { unsigned: false } => {
                is(Kind::Int, value) && value.parse::<i64>().is_ok()
            }
            Class::Decimal { digits } => {
                let (whole, fraction) = value.split_once('.').unwrap_or((value, ""));
                is(Kind::Decimal, value)
                    && digits.is_none_or(|(before, after)| {
                        whole.trim_start_matches(['-', '0']).len() <= before
                            && fraction.len() <= after
                    })
            }
            Class::Uuid => is(Kind::Uuid, value),
            Class::Text(_) | Class::Untyped(_) | Class::Bytes | Class::Other => {
                !value.contains('\0')
            }
        };
        let as_number = match self.class {
            Class::Integer { .. } => true,
            Class::Untyped(_) => is(Kind::Int, value),
            _ => false,
        };
        possible.then(|| Parameter::new(value, as_number))
    }

    /// Refuses a placeholder that could never match this column.
    pub(super) fn check_key(&self, placeholder: &Placeholder) -> Result<(), String> {
        let name = &placeholder.name;
        match (self.class, placeholder.kind) {
            (Class::Integer { .. }, Kind::Uuid) => {
                Err(format!("the column `{name}` holds numbers; write `{{{name}:int}}`"))
            }
            (Class::Decimal { .. }, Kind::Uuid) => {
                Err(format!("the column `{name}` holds numbers; write `{{{name}:decimal}}`"))
            }
            (Class::Uuid, Kind::Int | Kind::Decimal) => {
                Err(format!("the column `{name}` holds UUIDs; write `{{{name}:uuid}}`"))
            }
            (Class::Untyped(_), Kind::Decimal) => Err(format!(
                "the column `{name}` has no type; use a `query` that casts `{{{name}}}`"
            )),
            (Class::Text(Collation::Turkish), Kind::Lower | Kind::AsciiLower) => Err(format!(
                "the column `{name}` tells `I` from `i`, so lower case would miss rows; \
                 write `{{{name}}}`"
            )),
            (Class::Bytes, _) => Err(format!(
                "the column `{name}` holds bytes, and a key is text; \
                 use a `query` that converts `{{{name}}}`"
            )),
            _ => Ok(()),
        }
    }

    /// Refuses a filter unless every key that finds a row is the key that the row is listed under.
    pub(super) fn check_filter(&self, placeholder: &Placeholder) -> Result<(), String> {
        let name = &placeholder.name;
        let (difference, remedy) = match (self.class, placeholder.kind) {
            (Class::Integer { .. } | Class::Decimal { .. }, Kind::Int | Kind::Decimal)
            | (Class::Uuid, Kind::Uuid)
            | (Class::Text(Collation::Exact) | Class::Untyped(Collation::Exact), _) => {
                return Ok(());
            }
            (
                Class::Text(Collation::AsciiCaseless) | Class::Untyped(Collation::AsciiCaseless),
                kind,
            ) => match kind {
                Kind::Int | Kind::Decimal | Kind::Uuid | Kind::Lower | Kind::AsciiLower => {
                    return Ok(());
                }
                Kind::Text | Kind::Rest => {
                    ("ignores case", format!("write `{{{name}:ascii_lower}}`"))
                }
            },
            (Class::Integer { .. }, _) => ("holds numbers", format!("write `{{{name}:int}}`")),
            (Class::Decimal { .. }, _) => ("holds numbers", format!("write `{{{name}:decimal}}`")),
            (Class::Uuid, _) => ("holds UUIDs", format!("write `{{{name}:uuid}}`")),
            (Class::Text(_) | Class::Untyped(_), _) => (
                "ignores case, accents or trailing spaces",
                "give it a binary collation without padding".into(),
            ),
            (Class::Bytes | Class::Other, _) => {
                ("has several spellings of a value", "use a column of numbers or text".into())
            }
        };
        Err(format!(
            "the column `{}` {difference}, so the filter could reject a key that the database \
             finds; {remedy}, or remove the filter",
            self.name
        ))
    }
}
