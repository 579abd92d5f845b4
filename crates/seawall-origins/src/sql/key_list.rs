//! Lists a route's keys, for its filter or its warm-up.

use std::future::ready;
use std::sync::Arc;

use futures_util::stream::{self, BoxStream};
use futures_util::{StreamExt, TryStreamExt};

use super::dialect::{list, nested};
use super::spool::spool;
use super::statement::{Row, Shape, Statement};
use super::{Column, Database, Table};
use crate::Failure;
use crate::template::{Kind, Template};

#[derive(Clone)]
pub struct KeyList {
    database: Arc<Database>,
    key: Template,
    /// Without it, the keys are those of `table`.
    query: Option<String>,
    table: Option<Arc<Table>>,
    is_filter: bool,
}

impl KeyList {
    /// A list that must hold every key for which the database finds a row.
    pub fn for_filter(
        database: Arc<Database>,
        key: &Template,
        query: Option<&str>,
        table: Option<Arc<Table>>,
    ) -> Self {
        Self { database, key: key.clone(), query: query.map(str::to_owned), table, is_filter: true }
    }

    pub fn for_warm_up(database: Arc<Database>, key: &Template, query: &str) -> Self {
        Self { is_filter: false, ..Self::for_filter(database, key, Some(query), None) }
    }

    pub async fn check(&self) -> Result<(), Failure> {
        self.statement().await.map(drop)
    }

    /// Checks the list anew, then scans it.
    pub fn keys(&self) -> BoxStream<'static, Result<String, Failure>> {
        let list = self.clone();
        let scan = async move {
            let statement = list.statement().await?;
            let rows = list.database.rows(statement);
            // A warm-up reads no faster than it loads.
            let rows = if list.is_filter { rows } else { spool(rows).await? };
            Ok::<_, Failure>(rows.try_filter_map(move |row| ready(Ok(list.key_of(&row)))))
        };
        stream::once(scan).try_flatten().boxed()
    }

    /// `None` for a row that no key finds, such as one with a NULL.
    fn key_of(&self, row: &Row) -> Option<String> {
        let values = self.key.placeholders().zip(row).map_while(|(placeholder, cell)| {
            let value = cell.as_deref()?;
            match placeholder.kind {
                // A column of decimals lists 42 as 42.00.
                Kind::Int if value.contains('.') => Kind::Decimal.canonical(value),
                _ => Some(value.into()),
            }
        });
        let values: Vec<_> = values.collect();
        self.key.key(values.iter().map(AsRef::as_ref))
    }

    async fn statement(&self) -> Result<Statement, Failure> {
        let select = match (&self.query, &self.table) {
            (None, Some(table)) => table.all_keys().await?,
            (query, _) => query.clone().unwrap_or_default(),
        };
        let columns = self.database.describe(&select).await;
        let columns = columns
            .map_err(|failure| failure.with_remedy("correct the SQL, which must be one SELECT"))?;
        let listed = self.assign(&columns)?;
        if self.is_filter {
            let compared = match &self.table {
                Some(table) => table.key_columns().await?,
                None => &listed,
            };
            let mut pairs = compared.iter().zip(self.key.placeholders());
            pairs
                .try_for_each(|(column, placeholder)| column.check_filter(placeholder))
                .map_err(Failure::Mistake)?;
        }
        let dialect = self.database.dialect();
        let cells =
            listed.iter().map(|column| dialect.text(&format!("q.{}", dialect.quote(&column.name))));
        // A key without placeholders is listed by any row.
        let cells = if listed.is_empty() { "'any'".to_owned() } else { list(cells, ", ") };
        Ok(Statement::new(format!("SELECT {cells} FROM {} q", nested(&select)), Shape::Text))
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
