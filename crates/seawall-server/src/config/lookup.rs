//! A route's `table`, `query` or `path`.

use seawall_origins::sql::{self, Dialect, TableSettings};
use seawall_origins::template::{Pattern, Template};

/// How Seawall gets a key's value.
#[derive(Debug, Clone, PartialEq)]
pub(crate) enum Lookup {
    Table(TableSettings),
    Query(Pattern),
    Path(Pattern),
}

impl Lookup {
    /// A mistake comes with the key that it is in.
    pub(super) fn table(
        name: &str,
        columns: Option<Vec<String>>,
        order_by: Option<&[String]>,
        dialect: Dialect,
    ) -> Result<Self, (&'static str, String)> {
        if columns.as_ref().is_some_and(Vec::is_empty) {
            let problem = "the list is empty; name a column, or remove the line to get them all";
            return Err(("columns", problem.into()));
        }
        let order_by = order_by.map(|terms| terms.join(", "));
        if let Some(terms) = &order_by {
            sql::check_order(terms, dialect)
                .map_err(|problem| ("order_by", problem.to_string()))?;
        }
        Ok(Self::Table(TableSettings { name: name.to_owned(), columns, order_by }))
    }

    pub(super) fn query(text: &str, dialect: Dialect, key: &Template) -> Result<Self, String> {
        let query = sql::parse(text, dialect, key)?;
        require_every_placeholder(&query, key, "add it to the SQL, without quotes around it")?;
        Ok(Self::Query(query))
    }

    pub(super) fn path(text: &str, key: &Template) -> Result<Self, String> {
        if !text.starts_with('/') || text.contains('#') {
            return Err(
                "it must begin with `/` and hold no `#`; write it like \"/products/{id}\"".into()
            );
        }
        let path = Pattern::parse(text, key).map_err(|problem| problem.to_string())?;
        require_every_placeholder(&path, key, "add it to the path")?;
        Ok(Self::Path(path))
    }
}

/// If a placeholder were unused, different keys would hold the same value, and an invalidation would
/// reach only one of them.
fn require_every_placeholder(
    pattern: &Pattern,
    key: &Template,
    remedy: &str,
) -> Result<(), String> {
    match key
        .placeholders()
        .enumerate()
        .find(|(position, _)| !pattern.references().any(|used| used == *position))
    {
        Some((_, unused)) => {
            Err(format!("it lacks `{{{}}}`, which the key `{key}` has; {remedy}", unused.name))
        }
        None => Ok(()),
    }
}
