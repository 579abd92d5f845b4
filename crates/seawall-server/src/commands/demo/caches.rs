//! The two caches that the floods are sent at.

use std::collections::HashMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use anyhow::{Context, Result};
use parking_lot::Mutex;
use rusqlite::{Connection, OpenFlags};
use tokio::sync::Semaphore;

use super::shop::{BESTSELLERS, CONNECTIONS, Shop};
use crate::routes::{Resolved, Routes};

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(super) enum Key {
    Product(u64),
    Bestsellers { days: u64 },
}

impl std::fmt::Display for Key {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        match self {
            Self::Product(id) => write!(f, "product:{id}"),
            Self::Bestsellers { days } => write!(f, "bestsellers:{days}"),
        }
    }
}

/// What has got past a cache so far.
#[derive(Clone, Copy, Default)]
pub(super) struct Counts {
    pub queries: u64,
    /// Reads that went to the shared cache, which would be Redis in production.
    pub store_reads: u64,
}

pub(super) trait DemoCache: Send + Sync + 'static {
    /// Tells whether the key has a value.
    fn read(&self, key: Key) -> impl Future<Output = Result<bool>> + Send;
    fn clear(&self) -> impl Future<Output = Result<()>>;
    fn counts(&self) -> Counts;
}

/// The usual code: look in the cache; on a miss, query and store the rows.
pub(super) struct CacheAside {
    cache: Mutex<HashMap<Key, Vec<Vec<rusqlite::types::Value>>>>,
    idle: Mutex<Vec<Connection>>,
    /// One permit for each connection in `idle`.
    permits: Semaphore,
    queries: AtomicU64,
    store_reads: AtomicU64,
}

impl CacheAside {
    pub fn over(shop: &Shop) -> Result<Self> {
        let open =
            |_| Connection::open_with_flags(shop.database(), OpenFlags::SQLITE_OPEN_READ_ONLY);
        Ok(Self {
            cache: Mutex::default(),
            idle: Mutex::new((0..CONNECTIONS).map(open).collect::<Result<_, _>>()?),
            permits: Semaphore::new(CONNECTIONS),
            queries: AtomicU64::new(0),
            store_reads: AtomicU64::new(0),
        })
    }

    async fn query(&self, key: Key) -> Result<Vec<Vec<rusqlite::types::Value>>> {
        let (sql, parameter) = match key {
            Key::Product(id) => ("SELECT * FROM products WHERE id = ?".to_owned(), id),
            Key::Bestsellers { days } => (BESTSELLERS.replace("{days}", "?"), days),
        };
        let _permit = self.permits.acquire().await?;
        let connection = self.idle.lock().pop().context("a connection was lost")?;
        self.queries.fetch_add(1, Relaxed);
        let query = move || -> rusqlite::Result<_> {
            let mut statement = connection.prepare_cached(&sql)?;
            let columns = statement.column_count();
            let rows = statement.query_map([parameter as i64], |row| {
                (0..columns).map(|at| row.get(at)).collect()
            })?;
            let rows = rows.collect::<Result<_, _>>()?;
            drop(statement);
            Ok((connection, rows))
        };
        let (connection, rows) = tokio::task::spawn_blocking(query).await??;
        self.idle.lock().push(connection);
        Ok(rows)
    }
}

impl DemoCache for CacheAside {
    async fn read(&self, key: Key) -> Result<bool> {
        self.store_reads.fetch_add(1, Relaxed);
        if self.cache.lock().contains_key(&key) {
            return Ok(true);
        }
        let rows = self.query(key).await?;
        let found = !rows.is_empty();
        if found {
            self.cache.lock().insert(key, rows);
        }
        Ok(found)
    }

    async fn clear(&self) -> Result<()> {
        self.cache.lock().clear();
        Ok(())
    }

    fn counts(&self) -> Counts {
        Counts { queries: self.queries.load(Relaxed), store_reads: self.store_reads.load(Relaxed) }
    }
}

/// The routes of the running server.
pub(super) struct Protected(pub Arc<Routes>);

impl DemoCache for Protected {
    async fn read(&self, key: Key) -> Result<bool> {
        let key = key.to_string();
        let Resolved::Key(route, key) = self.0.resolve(key.as_bytes()) else {
            anyhow::bail!("no route for {key}")
        };
        Ok(route.cache.get(&*key).await?.is_some())
    }

    async fn clear(&self) -> Result<()> {
        for route in self.0.iter() {
            route.cache.clear().await?;
        }
        Ok(())
    }

    fn counts(&self) -> Counts {
        self.0.iter().map(|route| route.cache.stats()).fold(Counts::default(), |sum, stats| {
            Counts {
                queries: sum.queries + stats.origin_calls,
                store_reads: sum.store_reads + stats.store_hits + stats.loaded_reads,
            }
        })
    }
}
