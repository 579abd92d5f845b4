//! One database, and the only way to run a statement on it.

use std::future::ready;
use std::sync::Arc;

use futures_util::stream::{self, BoxStream};
use futures_util::{StreamExt, TryStreamExt};

use super::pool::{Driver, Pool};
use super::statement::{Row, Rows, Shape, Statement, cell};
use super::{Column, Dialect, mysql, postgres, sqlite};
use crate::Failure;

/// A table or view, and the columns of its primary key.
pub struct TableName {
    /// As a route's `table` spells it.
    pub name: String,
    pub key: Vec<String>,
}

pub struct Database {
    pool: Arc<Pool>,
}

impl Database {
    pub(crate) fn new(driver: Driver) -> Arc<Self> {
        Arc::new(Self { pool: Pool::new(driver) })
    }

    /// Keeps its connections within this process's part of the fleet's places at `origin`.
    pub fn follow_budget(&self, origin: &seawall::Origin) {
        let _ = self.pool.budget.set(origin.clone());
    }

    pub(super) fn dialect(&self) -> Dialect {
        self.pool.dialect()
    }

    pub(crate) async fn check(self: &Arc<Self>) -> Result<(), Failure> {
        self.all(Statement::new("SELECT 'ok'", Shape::Text)).await.map(drop)
    }

    /// The columns that `select` gives, without running it.
    pub(super) async fn describe(self: &Arc<Self>, select: &str) -> Result<Vec<Column>, Failure> {
        match self.dialect() {
            Dialect::Sqlite => sqlite::describe(self, select).await,
            Dialect::Postgres => postgres::describe(self, select).await,
            Dialect::MySql => mysql::describe(self, select).await,
        }
    }

    pub async fn columns(self: &Arc<Self>, table: &str) -> Result<Vec<Column>, Failure> {
        let table = self.dialect().quote_table(table);
        match self.dialect() {
            Dialect::Sqlite => sqlite::describe_table(self, &table).await,
            _ => self.describe(&format!("SELECT * FROM {table}")).await,
        }
    }

    /// The user's tables and views, by name.
    pub async fn tables(self: &Arc<Self>) -> Result<Vec<TableName>, Failure> {
        let sql = match self.dialect() {
            Dialect::Sqlite => sqlite::TABLES,
            Dialect::Postgres => postgres::TABLES,
            Dialect::MySql => mysql::TABLES,
        };
        let mut tables: Vec<TableName> = Vec::new();
        for mut row in self.all(Statement::new(sql, Shape::Text)).await? {
            let name = self.dialect().table_name(&cell(&mut row, 0), &cell(&mut row, 1));
            match tables.last_mut() {
                Some(table) if table.name == name => table.key.extend(row.pop().flatten()),
                _ => {
                    tables.push(TableName { name, key: row.pop().flatten().into_iter().collect() })
                }
            }
        }
        Ok(tables)
    }

    pub(super) async fn all(self: &Arc<Self>, statement: Statement) -> Result<Vec<Row>, Failure> {
        self.rows(statement).try_collect().await
    }

    /// Runs `statement` as the stream is read. Dropping the stream tells the database to stop.
    ///
    /// The statement holds its locks until the last row, so a slow reader must `spool` the rows.
    pub(super) fn rows(
        self: &Arc<Self>,
        statement: Statement,
    ) -> BoxStream<'static, Result<Row, Failure>> {
        let (database, (sender, mut receiver)) = (self.clone(), Rows::channel());
        let rows = stream::poll_fn(move |context| receiver.poll_recv(context)).map(Ok);
        let run = async move { database.pool.run(&statement, &sender).await };
        let failure = stream::once(run).filter_map(|outcome| ready(outcome.err().map(Err)));
        // Rows that have arrived come first, so the driver is polled only when none is left.
        stream::select_with_strategy(rows, failure, |(): &mut ()| stream::PollNext::Left).boxed()
    }
}
