//! PostgreSQL with a table `items (id, body)`, which counts the queries that it answers.

use deadpool_postgres::tokio_postgres::NoTls;
use deadpool_postgres::{Manager, Pool};
use seawall_testkit::Postgres;

/// Connections for each process: Seawall's default for a database.
pub const POOL_SIZE: usize = 8;

pub struct Database(pub Postgres);

impl Database {
    pub async fn start() -> Self {
        let mut postgres = Postgres::start().await;
        postgres.run("alter system set shared_preload_libraries = pg_stat_statements").await;
        postgres.restart().await;
        postgres.run("create extension pg_stat_statements").await;
        Self(postgres)
    }

    /// Makes the table anew, with the ids below `rows`.
    pub async fn set_items(&self, rows: u64, value_len: usize) {
        let create = format!(
            "drop table if exists items;
            create unlogged table items as select id, repeat('x', {value_len}) as body
                from generate_series(0, {rows}::bigint - 1) as id;
            alter table items add primary key (id);
            analyze items"
        );
        self.0.run(&create).await;
    }

    /// How many statements have named the table so far.
    pub async fn queries(&self) -> f64 {
        let count = "select sum(calls) from pg_stat_statements where query like '%items%'";
        self.0.run(count).await[0].parse().unwrap()
    }
}

/// An application's queries.
#[derive(Clone)]
pub struct Items(Pool);

impl Items {
    pub fn at(url: &str) -> Self {
        let manager = Manager::new(url.parse().unwrap(), NoTls);
        Self(Pool::builder(manager).max_size(POOL_SIZE).build().unwrap())
    }

    pub async fn one(&self, id: u64) -> anyhow::Result<Option<String>> {
        let client = self.0.get().await?;
        let query = client.prepare_cached("select body from items where id = $1").await?;
        Ok(client.query_opt(&query, &[&(id as i64)]).await?.map(|row| row.get(0)))
    }

    pub async fn many(self, ids: Vec<u64>) -> anyhow::Result<Vec<(u64, String)>> {
        let ids: Vec<_> = ids.into_iter().map(|id| id as i64).collect();
        let client = self.0.get().await?;
        let query = client.prepare_cached("select id, body from items where id = any($1)").await?;
        let rows = client.query(&query, &[&ids]).await?;
        Ok(rows.iter().map(|row| (row.get::<_, i64>(0) as u64, row.get(1))).collect())
    }
}
