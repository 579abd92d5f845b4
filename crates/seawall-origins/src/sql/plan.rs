//! Checks a `table` route against the schema, and gives the parts of its query.

use std::sync::Arc;

use super::capitals::Capitals;
use super::dialect::list;
use super::statement::{Parameter, Shape, Statement};
use super::{Column, Database, Dialect, TableSettings, mysql, order, postgres, sqlite};
use crate::Failure;
use crate::suggest::suggest;
use crate::template::Template;

/// A failure, with the route's option that is at fault, such as `columns`.
pub type Blamed = (&'static str, Failure);

/// What a driver makes its query from. In it, the table is `t` and the list of keys is `k`.
pub(super) struct Plan {
    pub dialect: Dialect,
    /// Quoted.
    pub table: String,
    /// Asked only where the query depends on it, which takes a key of several columns.
    pub is_view: bool,
    /// The column of each placeholder.
    pub keys: Vec<Column>,
    /// One for each of `keys`.
    pub capitals: Vec<Capitals>,
    /// Such as `t.*` or `t."id", t."name"`.
    pub output: String,
    /// `output` with the key's columns, in the same form.
    pub input: String,
    /// Empty, or a whole `ORDER BY` clause.
    pub order: String,
}

impl Plan {
    pub(super) async fn new(
        database: &Arc<Database>,
        key: &Template,
        settings: &TableSettings,
    ) -> Result<Self, Blamed> {
        let dialect = database.dialect();
        let in_table = |failure| ("table", failure);
        let mistake = |option| {
            move |problem| (option, Failure::Mistake(format!("in `{}`, {problem}", settings.name)))
        };
        if key.placeholders().next().is_none() {
            return Err(mistake("key")(
                "no column is named; add a placeholder, or use `query` to get all the rows".into(),
            ));
        }
        let columns = readable_columns(database, key, settings).await.map_err(in_table)?;
        let (mut keys, mut capitals) = (Vec::new(), Vec::new());
        for placeholder in key.placeholders() {
            let column = Column::find(&columns, &placeholder.name).map_err(mistake("key"))?;
            column.check_key(placeholder).map_err(mistake("key"))?;
            capitals
                .push(Capitals::of(database, column, placeholder.kind).await.map_err(in_table)?);
            keys.push(column.clone());
        }
        let (output, input) = match &settings.columns {
            None => ("t.*".to_owned(), "t.*".to_owned()),
            Some(names) => {
                let chosen = names.iter().map(|name| Column::find(&columns, name));
                let chosen: Vec<_> =
                    chosen.collect::<Result<_, _>>().map_err(mistake("columns"))?;
                let chosen = chosen.iter().map(|column| &column.name);
                let with_keys = chosen.clone().chain(keys.iter().map(|column| &column.name));
                (select_list(dialect, chosen), select_list(dialect, with_keys))
            }
        };
        let order = settings.order_by.as_ref().map(|terms| order::clause(terms, &columns, dialect));
        let table = dialect.quote_table(&settings.name);
        let is_view = match dialect {
            Dialect::Postgres if keys.len() > 1 => postgres::is_view(database, &table).await,
            Dialect::MySql if keys.len() > 1 => mysql::is_view(database, &table).await,
            _ => Ok(false),
        };
        let (is_view, order) = (is_view.map_err(in_table)?, order.unwrap_or_default());
        let plan = Self { dialect, table, is_view, keys, capitals, output, input, order };

        // NULL matches no row, so this only tries the query.
        let trial = plan.batch(&[vec![Parameter::Null; plan.keys.len()]]);
        let option = if plan.order.is_empty() { "table" } else { "order_by" };
        let remedy = |failure: Failure| failure.with_remedy(format_args!("correct `{option}`"));
        database.all(trial.clone()).await.map_err(|failure| (option, remedy(failure)))?;
        if dialect == Dialect::Postgres {
            postgres::check_row_security(database, &trial).await.map_err(in_table)?;
        }
        Ok(plan)
    }

    /// The query for `lookups`, each of which has a value for every column of the key. A row comes
    /// as its lookup's number, the cells of [`Self::own_key_cells`], and its JSON.
    pub(super) fn batch(&self, lookups: &[Vec<Parameter>]) -> Statement {
        let (sql, parameters) = match self.dialect {
            Dialect::Sqlite => sqlite::batch(self, lookups),
            Dialect::Postgres => postgres::batch(self, lookups),
            Dialect::MySql => mysql::batch(self, lookups),
        };
        let text_cells = 1 + if self.has_aliases() { self.keys.len() } else { 0 };
        Statement { sql, parameters, shape: Shape::TextThenObject { text_cells } }
    }

    /// Whether a key may find a row whose own key is another.
    pub(super) fn has_aliases(&self) -> bool {
        !self.keys.iter().all(Column::is_exact)
    }

    /// The part of a select list that tells a row's own key, with a comma after it. Empty where
    /// that can only be the key that was asked for.
    pub(super) fn own_key_cells(&self) -> String {
        let cells = self.spelled_key_columns().zip(0..).filter(|_| self.has_aliases());
        cells.map(|(cell, position)| format!("{cell} AS seawall_own_{position}, ")).collect()
    }

    /// The key's columns, such as `t."id"`.
    pub(super) fn key_columns(&self) -> impl Iterator<Item = String> {
        self.keys.iter().map(|column| qualified(self.dialect, &column.name))
    }

    /// The key's columns, as a row's JSON spells them.
    pub(super) fn spelled_key_columns(&self) -> impl Iterator<Item = String> {
        self.key_columns().map(|column| self.dialect.as_in_json(&column))
    }

    /// The names of `k`'s columns after `seawall_n`, the lookup's number.
    pub(super) fn list_columns(&self) -> impl Iterator<Item = String> {
        (0..self.keys.len()).map(|position| format!("seawall_{position}"))
    }

    /// The condition that joins `t` with `k`.
    pub(super) fn condition(&self) -> String {
        let pairs = self.key_columns().zip(self.list_columns());
        list(pairs.map(|(column, key)| format!("{column} = k.{key}")), " AND ")
    }
}

/// A column of `t`.
pub(super) fn qualified(dialect: Dialect, column: &str) -> String {
    format!("t.{}", dialect.quote(column))
}

/// These columns of `t`, each once.
fn select_list<'a>(dialect: Dialect, columns: impl Iterator<Item = &'a String>) -> String {
    let mut names = Vec::new();
    for name in columns.map(|column| qualified(dialect, column)) {
        if !names.contains(&name) {
            names.push(name);
        }
    }
    names.join(", ")
}

/// All of the table's columns or, for a user who may read only some, those that the route names.
async fn readable_columns(
    database: &Arc<Database>,
    key: &Template,
    TableSettings { name, columns, .. }: &TableSettings,
) -> Result<Vec<Column>, Failure> {
    let failure = match database.columns(name).await {
        Err(failure) if !failure.is_passing() => failure,
        outcome => return outcome,
    };
    let dialect = database.dialect();
    let table = dialect.quote_table(name);
    let tables = database.tables().await?;
    // The list has each table under only one of its names.
    if !tables.iter().any(|table| table.name == *name) {
        let any_column = Statement::new(format!("SELECT 'x' FROM {table} LIMIT 0"), Shape::Text);
        match database.all(any_column).await {
            Ok(_) => {}
            Err(failure) if failure.is_passing() => return Err(failure),
            Err(_) => {
                let names = tables.iter().map(|table| table.name.as_str());
                return Err(failure.with_remedy(suggest(name, names)));
            }
        }
    }
    let remedy = "grant SELECT on it, or name the granted columns in `columns`";
    let Some(chosen) = columns else { return Err(failure.with_remedy(remedy)) };
    let named = chosen.iter().chain(key.placeholders().map(|placeholder| &placeholder.name));
    let select = format!("SELECT {} FROM {table} t", select_list(dialect, named));
    database.describe(&select).await.map_err(|failure| failure.with_remedy(remedy))
}
