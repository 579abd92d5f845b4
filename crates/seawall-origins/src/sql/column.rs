//! A column's type, as far as keys care, and which placeholders and filters it can have.

use crate::suggest::suggest;
use crate::template::{Kind, Placeholder};

#[derive(Debug, Clone)]
pub struct Column {
    pub name: String,
    pub class: Class,
    /// True for times and hardware addresses, which only a `rest` placeholder can take.
    pub always_has_colons: bool,
    /// The driver's way to give a key this column's type: a type for PostgreSQL, an expression for
    /// MySQL.
    pub(super) cast: String,
}

/// The types that keys are matched with in one way.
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
    /// In SQLite, a column that keeps numbers, text and bytes as they came.
    Untyped(Collation),
    Bytes,
    /// MySQL's `FLOAT`. This and the next three are types that MySQL would make a value of from
    /// any text, so Seawall tests the key first.
    Float,
    /// MySQL's `DOUBLE`.
    Double,
    /// MySQL's `DATE`, `DATETIME` and `TIMESTAMP`.
    Date,
    /// MySQL's `TIME`.
    Time,
    /// Any other type that the database reads from the text in a row's JSON.
    Other,
    /// Arrays, records, documents and shapes, whose JSON is not a key that finds them.
    Compound,
}

/// Which texts the database takes to be equal.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Collation {
    /// Only the same text.
    Exact,
    /// Those that differ in the case of A to Z.
    AsciiCaseless,
    /// MySQL's `_ci`: those that differ in the case of most letters, and perhaps in other ways.
    Caseless,
    /// Those that differ in case, but `I` is not the capital of `i`.
    Turkish,
    /// Those that differ in trailing spaces, or in some other way.
    Loose,
}

impl Column {
    /// One that is only read, and never compared with a key.
    pub(crate) fn named(name: String, class: Class) -> Self {
        Self { name, class, always_has_colons: false, cast: String::new() }
    }

    /// The column of this name, in whatever case and spaces around it if that leaves only one.
    pub(crate) fn find<'a>(columns: &'a [Self], name: &str) -> Result<&'a Self, String> {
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

    /// Whether a value is found only by the text that it has in a row's JSON.
    pub(super) fn is_exact(&self) -> bool {
        matches!(self.class, Class::Integer { .. } | Class::Uuid | Class::Text(Collation::Exact))
    }

    /// Refuses a placeholder that can't spell this column's values.
    pub(super) fn check_key(&self, placeholder: &Placeholder) -> Result<(), String> {
        let name = &placeholder.name;
        let write = |kind: Kind| format!("write `{}`", kind.placeholder(name));
        let (problem, remedy) = match (self.class, placeholder.kind) {
            (Class::Compound, _) => (
                "holds arrays, records, documents or shapes, which no key spells",
                "use a `query`".to_owned(),
            ),
            (_, kind) if self.always_has_colons && kind != Kind::Rest => {
                ("has `:` in its values", write(Kind::Rest))
            }
            (Class::Integer { .. }, Kind::Uuid) => ("holds numbers", write(Kind::Int)),
            (Class::Decimal { .. }, Kind::Uuid) => ("holds numbers", write(Kind::Decimal)),
            (Class::Uuid, Kind::Int | Kind::Decimal) => ("holds UUIDs", write(Kind::Uuid)),
            (Class::Text(Collation::Turkish), Kind::Lower | Kind::AsciiLower) => {
                ("tells `I` from `i`, so lower case would miss rows", write(Kind::Text))
            }
            _ => return Ok(()),
        };
        Err(format!("the column `{name}` {problem}; {remedy}"))
    }

    /// Refuses a filter unless every key that finds a row is one that the row is listed under.
    pub(super) fn check_filter(&self, placeholder: &Placeholder) -> Result<(), String> {
        let write = |kind: Kind| format!("write `{}`", kind.placeholder(&placeholder.name));
        let (difference, remedy) = match (self.class, placeholder.kind) {
            (Class::Integer { .. } | Class::Decimal { .. }, Kind::Int | Kind::Decimal)
            | (Class::Uuid, Kind::Uuid)
            | (
                Class::Bytes | Class::Text(Collation::Exact) | Class::Untyped(Collation::Exact),
                _,
            ) => {
                return Ok(());
            }
            (
                Class::Text(Collation::AsciiCaseless) | Class::Untyped(Collation::AsciiCaseless),
                kind,
            ) => match kind {
                Kind::Int | Kind::Decimal | Kind::Uuid | Kind::Lower | Kind::AsciiLower => {
                    return Ok(());
                }
                Kind::Text | Kind::Rest => ("ignores case", write(Kind::AsciiLower)),
            },
            (Class::Integer { .. }, _) => ("holds numbers", write(Kind::Int)),
            (Class::Decimal { .. }, _) => ("holds numbers", write(Kind::Decimal)),
            (Class::Uuid, _) => ("holds UUIDs", write(Kind::Uuid)),
            (Class::Text(_) | Class::Untyped(_), _) => (
                "ignores case, accents or trailing spaces",
                "give it a binary collation without padding".into(),
            ),
            _ => ("has several spellings of a value", "use a column of numbers or text".into()),
        };
        Err(format!(
            "the column `{}` {difference}, so the filter could reject a key that the database \
             finds; {remedy}, or remove the filter",
            self.name
        ))
    }
}
