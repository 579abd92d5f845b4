//! Loads a key through SQL that the user wrote.

use std::sync::Arc;

use futures_util::TryStreamExt;
use tokio::sync::OnceCell;

use super::Database;
use super::dialect::nested;
use super::json::Value;
use super::statement::{Parameter, Shape, Statement, cell};
use crate::Failure;
use crate::template::{Kind, Pattern, Template};

pub struct Query {
    database: Arc<Database>,
    sql: String,
    /// For each parameter, the position and type of its placeholder.
    parameters: Vec<(usize, Kind)>,
    many: bool,
    checked: OnceCell<()>,
}

impl Query {
    pub fn new(database: Arc<Database>, key: &Template, query: &Pattern, many: bool) -> Self {
        let kinds: Vec<_> = key.placeholders().map(|placeholder| placeholder.kind).collect();
        let mut parameters = Vec::new();
        let sql = query.fill(|position| {
            parameters.push((position, kinds[position]));
            database.dialect().parameter(parameters.len())
        });
        Self { database, sql, parameters, many, checked: OnceCell::new() }
    }

    /// Has the database check the SQL as a subquery, which nothing but a SELECT can be.
    pub async fn check(&self) -> Result<(), Failure> {
        let check = || async {
            let sql = format!("SELECT * FROM {} q LIMIT 0", nested(&self.sql));
            let parameters = vec![Parameter::Null; self.parameters.len()];
            self.database.all(Statement { sql, parameters, shape: Shape::Columns }).await.map(drop)
        };
        let outcome = self.checked.get_or_try_init(check).await.copied();
        outcome.map_err(|failure| failure.with_remedy("correct the SQL, which must be one SELECT"))
    }

    pub async fn load(&self, values: &[&str]) -> Result<Option<Vec<u8>>, Failure> {
        if values.iter().any(|value| value.contains('\0')) {
            return Ok(None);
        }
        self.check().await?;
        let parameters = self
            .parameters
            .iter()
            .map(|&(at, kind)| match kind {
                Kind::Decimal => Parameter::Decimal(values[at].to_owned()),
                _ => Parameter::new(values[at], kind == Kind::Int),
            })
            .collect();
        let mut rows = self.database.rows(Statement {
            sql: self.sql.clone(),
            parameters,
            shape: Shape::Object,
        });
        let mut value = Value::default();
        loop {
            match rows.try_next().await {
                Ok(Some(mut row)) => value.push(cell(&mut row, 0))?,
                Ok(None) => return value.finish(self.many),
                Err(Failure::ImpossibleKey(_)) if self.is_plain_lookup(values) => return Ok(None),
                Err(Failure::ImpossibleKey(cause)) => {
                    return Err(Failure::Data(format!(
                        "{cause}; cast the placeholder or its column to a type that holds every key"
                    )));
                }
                Err(failure) => return Err(failure),
            }
        }
    }

    /// Whether a value that its column can't hold means that there is no row. It may have rows
    /// under another use of its placeholder, or as the bound of a range.
    fn is_plain_lookup(&self, values: &[&str]) -> bool {
        // Every placeholder is used at least once.
        !self.many && self.parameters.len() == values.len()
    }
}
