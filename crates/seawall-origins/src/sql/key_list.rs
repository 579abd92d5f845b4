//! Lists a route's keys, for its filter or its warm-up.

use std::sync::Arc;

use futures_util::stream::{self, BoxStream};
use futures_util::{StreamExt, TryStreamExt};

use super::dialect::{list, nested};
use super::json::RowsPerKey;
use super::spool::spool;
use super::statement::{Shape, Statement};
use super::{Column, Database, Dialect, Table, spelling};
use crate::Failure;
use crate::template::Template;

#[derive(Clone)]
pub struct KeyList {
    database: Arc<Database>,
    key: Template,
    /// Without it, the keys are those of `table`.
    query: Option<String>,
    /// The route's table, if it has one.
    table: Option<Arc<Table>>,
    purpose: ListPurpose,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum ListPurpose {
    /// The list must hold every key for which the database finds a row.
    Filter,
    /// The list holds one key for each row.
    WarmUp,
}

impl KeyList {
    pub fn new(
        database: Arc<Database>,
        key: &Template,
        query: Option<&str>,
        table: Option<Arc<Table>>,
        purpose: ListPurpose,
    ) -> Self {
        Self { database, key: key.clone(), query: query.map(str::to_owned), table, purpose }
    }

    pub async fn check(&self) -> Result<(), Failure> {
        self.statement().await.map(drop)
    }

    /// Checks the list anew, then scans it.
    pub fn keys(&self) -> BoxStream<'static, Result<String, Failure>> {
        let list = self.clone();
        let scan = async move {
            let (statement, columns) = list.statement().await?;
            let rows = list.database.rows(statement);
            let (rows, keys_per_row) = match list.purpose {
                ListPurpose::Filter => (rows, usize::MAX),
                // A warm-up reads no faster than it loads.
                ListPurpose::WarmUp => (spool(rows).await?, 1),
            };
            let keys = rows.map_ok(move |row| {
                let keys = spelling::keys(&list.key, &columns, &row);
                stream::iter(keys).take(keys_per_row).map(Ok)
            });
            Ok::<_, Failure>(keys.try_flatten())
        };
        stream::once(scan).try_flatten().boxed()
    }

    /// The scan, and the columns that it gives.
    async fn statement(&self) -> Result<(Statement, Vec<Column>), Failure> {
        let plan = match &self.table {
            Some(table) => Some(table.plan().await.map_err(|(_, failure)| failure)?),
            None => None,
        };
        let select = match (&self.query, self.table.as_ref().zip(plan.as_ref())) {
            (None, Some((table, plan))) => {
                let distinct =
                    if table.rows_per_key == RowsPerKey::Many { "DISTINCT " } else { "" };
                format!("SELECT {distinct}{} FROM {} t", list(plan.key_columns(), ", "), plan.table)
            }
            (query, _) => query.clone().unwrap_or_default(),
        };
        let columns = self.database.describe(&select).await;
        let columns = columns
            .map_err(|failure| failure.with_remedy("correct the SQL, which must be one SELECT"))?;
        let listed = self.assign(&columns)?;
        if self.purpose == ListPurpose::Filter {
            let compared = plan.as_ref().map_or(&listed, |plan| &plan.keys);
            for (column, placeholder) in compared.iter().zip(self.key.placeholders()) {
                column.check_filter(placeholder).map_err(Failure::Mistake)?;
            }
        }
        let dialect = self.database.dialect();
        let cells = listed.iter().map(|column| {
            let cell = format!("q.{}", dialect.quote(&column.name));
            match (dialect, column.is_exact(), &plan) {
                // This spells it as JSON does, and costs the database less.
                (Dialect::Postgres, true, _) => dialect.text(&cell),
                // A route without a table has no own keys, so its keys are the database's text.
                (_, false, None) => dialect.text(&cell),
                _ => dialect.as_in_json(&cell),
            }
        });
        // A key without placeholders is listed by any row.
        let cells = if listed.is_empty() { "'any'".to_owned() } else { list(cells, ", ") };
        let sql = format!("SELECT {cells} FROM {} q", nested(&select));
        Ok((Statement::new(sql, Shape::Text), listed))
    }

    /// The column of each placeholder: by name, or else by position.
    fn assign(&self, columns: &[Column]) -> Result<Vec<Column>, Failure> {
        let named = self
            .key
            .placeholders()
            .map(|placeholder| Column::find(columns, &placeholder.name).cloned());
        let named: Vec<_> = named.collect();
        // A name that is in another place than its placeholder shows that position isn't meant.
        let in_order = |(named, column): (&Result<Column, _>, &Column)| {
            named.as_ref().ok().is_none_or(|named| named.name == column.name)
        };
        if columns.len() == named.len() && named.iter().zip(columns).all(in_order) {
            return Ok(columns.to_vec());
        }
        named.into_iter().collect::<Result<_, _>>().map_err(|_| {
            let names = list(
                self.key.placeholders().map(|placeholder| format!("`{}`", placeholder.name)),
                ", ",
            );
            Failure::Mistake(format!(
                "its columns don't fit the key `{}`; select just {names}, under those names",
                self.key
            ))
        })
    }
}
