//! A route's `table`, `query` or `path`.

use seawall_origins::sql::{self, Dialect, TableSettings};
use seawall_origins::template::{Pattern, Template};

use super::error::ConfigError;
use super::section::Section;

/// How Seawall gets a key's value.
#[derive(Debug, Clone, PartialEq)]
pub(crate) enum Lookup {
    Table(TableSettings),
    Query(Pattern),
    Path(Pattern),
}

pub(super) fn read(
    section: &Section,
    key: &Template,
    dialect: Option<Dialect>,
) -> Result<Option<Lookup>, ConfigError> {
    let Some(dialect) = dialect else {
        return section.parsed("path", |text| {
            let text = text.trim();
            if !text.starts_with('/') || text.contains('#') {
                return Err(
                    "it must begin with `/` and hold no `#`; write it like \"/products/{id}\""
                        .to_owned(),
                );
            }
            let path = Pattern::parse(text, key).map_err(|problem| problem.to_string())?;
            uses_every_placeholder(&path, key, "add it to the path").map(|()| Lookup::Path(path))
        });
    };
    if let Some(name) = section.text("table")? {
        let name = name.trim().to_owned();
        let columns = section.names("columns")?;
        if columns.as_ref().is_some_and(Vec::is_empty) {
            return Err(section.error(
                "columns",
                "the list is empty; name a column, or remove the line to get them all",
            ));
        }
        let order_by = section.texts("order_by")?.map(|terms| terms.join(", "));
        if let Some(terms) = &order_by {
            sql::check_order(terms, dialect)
                .map_err(|problem| section.error("order_by", problem))?;
        }
        return Ok(Some(Lookup::Table(TableSettings { name, columns, order_by })));
    }
    section.parsed("query", |text| {
        let query = sql::parse(text, dialect, key)?;
        uses_every_placeholder(&query, key, "add it to the SQL, without quotes around it")
            .map(|()| Lookup::Query(query))
    })
}

/// Otherwise different keys would hold the same value, and an invalidation would reach only one.
fn uses_every_placeholder(pattern: &Pattern, key: &Template, remedy: &str) -> Result<(), String> {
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
