//! The small ways in which the databases spell SQL differently.

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Dialect {
    Sqlite,
    Postgres,
    MySql,
}

impl Dialect {
    fn quote_mark(self) -> &'static str {
        if self == Self::MySql { "`" } else { "\"" }
    }

    pub(crate) fn quote(self, name: &str) -> String {
        let mark = self.quote_mark();
        format!("{mark}{}{mark}", name.replace(mark, &mark.repeat(2)))
    }

    /// Quotes `table` or `schema.table`, unless the user did.
    pub(crate) fn quote_table(self, name: &str) -> String {
        if name.contains(self.quote_mark()) {
            name.to_owned()
        } else {
            list(name.split('.').map(|part| self.quote(part)), ".")
        }
    }

    /// The name that [`Self::quote_table`] takes for this table. The schema may be empty.
    pub(super) fn table_name(self, schema: &str, table: &str) -> String {
        let parts = [schema, table].into_iter().filter(|part| !part.is_empty());
        let is_plain = parts.clone().all(|part| {
            !part.contains('.') && !part.contains(self.quote_mark()) && part.trim() == part
        });
        list(parts.map(|part| if is_plain { part.to_owned() } else { self.quote(part) }), ".")
    }

    /// The marker of a parameter. They count from 1.
    pub(super) fn parameter(self, number: usize) -> String {
        if self == Self::Postgres { format!("${number}") } else { "?".into() }
    }

    /// `expression`, in a form that the driver gives as a row's JSON spells it.
    pub(super) fn as_in_json(self, expression: &str) -> String {
        match self {
            Self::Postgres => format!("to_json({expression}) #>> '{{}}'"),
            Self::Sqlite | Self::MySql => expression.to_owned(),
        }
    }

    /// `expression`, in a form that the driver gives as the database's own text for it.
    pub(super) fn text(self, expression: &str) -> String {
        match self {
            Self::Sqlite => expression.to_owned(),
            Self::Postgres => format!("{expression}::text"),
            Self::MySql => format!("CAST({expression} AS CHAR)"),
        }
    }
}

/// `select` in parentheses, safe from a comment on its last line.
pub(super) fn nested(select: &str) -> String {
    format!("({select}\n)")
}

/// A `FROM` clause with one row, in which `q` has the columns of `select`, all NULL. It doesn't run
/// `select`.
pub(super) fn null_row(select: &str) -> String {
    format!(
        "(SELECT 1 AS one) one LEFT JOIN (SELECT * FROM {} q LIMIT 0) q ON TRUE",
        nested(select)
    )
}

pub(super) fn list(items: impl IntoIterator<Item = String>, separator: &str) -> String {
    items.into_iter().collect::<Vec<_>>().join(separator)
}
