//! The database, which knows nothing of the cache.

use std::sync::{Arc, Mutex};

use rusqlite::Connection;
use seawall::BoxError;
use serde::{Deserialize, Serialize};

#[derive(Clone, Serialize, Deserialize)]
pub struct Product {
    pub name: String,
    pub cents: u32,
}

#[derive(Clone)]
pub struct Database(Arc<Mutex<Connection>>);

impl Database {
    pub fn sample() -> rusqlite::Result<Self> {
        let connection = Connection::open_in_memory()?;
        connection.execute_batch(
            "CREATE TABLE products (id INTEGER PRIMARY KEY, name TEXT, cents INTEGER);
             CREATE TABLE price_changes (product INTEGER, cents INTEGER);
             INSERT INTO products VALUES (1, 'Anchor', 1200), (2, 'Rope', 450);",
        )?;
        Ok(Self(Arc::new(Mutex::new(connection))))
    }

    /// One query for any number of ids.
    pub async fn products(self, ids: Vec<u32>) -> Result<Vec<(u32, Product)>, BoxError> {
        let ids = serde_json::to_string(&ids)?;
        self.run(move |connection| {
            let sql =
                "SELECT id, name, cents FROM products WHERE id IN (SELECT value FROM json_each(?))";
            let mut select = connection.prepare_cached(sql)?;
            let rows = select.query_map([ids], |row| {
                Ok((row.get(0)?, Product { name: row.get(1)?, cents: row.get(2)? }))
            });
            rows?.collect()
        })
        .await
    }

    /// Gives whether the product exists.
    pub async fn set_price(self, id: u32, cents: u32) -> Result<bool, BoxError> {
        self.run(move |connection| {
            let transaction = connection.transaction()?;
            if transaction.execute("UPDATE products SET cents = ? WHERE id = ?", [cents, id])? == 0
            {
                return Ok(false);
            }
            transaction.execute("INSERT INTO price_changes VALUES (?, ?)", [id, cents])?;
            transaction.commit().map(|()| true)
        })
        .await
    }

    /// SQLite blocks, and a loader mustn't.
    async fn run<T: Send + 'static>(
        self,
        work: impl FnOnce(&mut Connection) -> rusqlite::Result<T> + Send + 'static,
    ) -> Result<T, BoxError> {
        Ok(tokio::task::spawn_blocking(move || work(&mut self.0.lock().unwrap())).await??)
    }
}
