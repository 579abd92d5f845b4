//! The parts of the query for a batch of a table's keys.

use super::dialect::list;
use super::{Column, Dialect};

/// What a driver makes its query from. In it, the table is `t` and the list of keys is `k`.
pub(super) struct Plan {
    pub dialect: Dialect,
    /// Quoted.
    pub table: String,
    /// Asked only where the query depends on it, which takes a key of several columns.
    pub is_view: bool,
    pub keys: Vec<Column>,
    /// Such as `t.*` or `t."id", t."name"`.
    pub output: String,
    /// `output` with the key's columns, in the same form.
    pub input: String,
    /// Empty, or a whole `ORDER BY` clause.
    pub order: String,
}

impl Plan {
    /// The key's columns, such as `t."id"`.
    pub(super) fn key_columns(&self) -> impl Iterator<Item = String> {
        self.keys.iter().map(|column| qualified(self.dialect, &column.name))
    }

    /// The names of `k`'s columns after `seawall_n`, the key's number.
    pub(super) fn list_columns(&self) -> impl Iterator<Item = String> {
        (0..self.keys.len()).map(|position| format!("seawall_{position}"))
    }

    /// The condition that joins `t` with `k`.
    pub(super) fn condition(&self) -> String {
        list(
            self.key_columns()
                .zip(self.list_columns())
                .map(|(column, key)| format!("{column} = k.{key}")),
            " AND ",
        )
    }
}

/// A column of `t`.
pub(super) fn qualified(dialect: Dialect, column: &str) -> String {
    format!("t.{}", dialect.quote(column))
}
