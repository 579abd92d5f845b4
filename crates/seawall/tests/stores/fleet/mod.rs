//! The library's promises, kept by four `Seawall`s that share a real store.

mod absences;
mod applications;
mod failures;
mod fork;
mod promises;
mod redlock;
mod rollbacks;
mod spread;

use std::collections::HashMap;
use std::convert::Infallible;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use futures_util::future::join_all;
use seawall::{Cache, CacheBuilder, Seawall, SeawallBuilder};
use seawall_testkit::{PATIENCE, eventually};
use tokio::sync::watch;
use tokio::time::sleep;

use crate::backend::Backend;
use crate::client::{MAX_LAG, MINUTE};

const PROCESSES: usize = 4;
const CALLERS: usize = 50;

type Rows = CacheBuilder<u64, Vec<u8>>;

/// An origin in which every row is `first` until it is set.
#[derive(Default)]
struct Database {
    rows: Mutex<HashMap<u64, Vec<u8>>>,
    loads: AtomicUsize,
    /// While this is true, a load that has read its row doesn't return.
    stalled: watch::Sender<bool>,
}

impl Database {
    async fn load(self: Arc<Self>, id: u64) -> Result<Option<Vec<u8>>, Infallible> {
        let row = self.rows.lock().unwrap().get(&id).cloned().unwrap_or("first".into());
        self.loads.fetch_add(1, SeqCst);
        let _ = self.stalled.subscribe().wait_for(|stalled| !stalled).await;
        Ok(Some(row))
    }

    fn set(&self, id: u64, row: impl Into<Vec<u8>>) {
        self.rows.lock().unwrap().insert(id, row.into());
    }

    fn loads(&self) -> usize {
        self.loads.load(SeqCst)
    }
}

struct Fleet {
    walls: Vec<Seawall>,
    /// Each wall's cache named `row`.
    caches: Vec<Cache<u64, Vec<u8>>>,
    database: Arc<Database>,
}

impl Fleet {
    async fn on(backend: &Backend, namespace: &str, options: impl Fn(Rows) -> Rows) -> Self {
        // Where the store pushes, only a push can spread a change within a test's patience.
        let max_lag = if backend.pushes { 10 * PATIENCE } else { MAX_LAG };
        let builder = Seawall::builder().namespace(namespace).max_lag(max_lag);
        Self::start(&backend.url, builder, options).await
    }

    async fn start(url: &str, builder: SeawallBuilder, options: impl Fn(Rows) -> Rows) -> Self {
        let fleet = Self::connect(url, builder, options).await;
        fleet.await_nodes_down(0).await;
        fleet
    }

    /// Doesn't wait for the store to answer.
    async fn connect(url: &str, builder: SeawallBuilder, options: impl Fn(Rows) -> Rows) -> Self {
        let mut fleet = Self { walls: Vec::new(), caches: Vec::new(), database: Arc::default() };
        for _ in 0..PROCESSES {
            let wall = builder.clone().connect(url).await.unwrap();
            let database = fleet.database.clone();
            let rows = wall.cache("row").ttl(10 * MINUTE).timeout(PATIENCE);
            let rows = rows.loader(move |id| database.clone().load(id));
            fleet.caches.push(options(rows).build_bytes().unwrap());
            fleet.walls.push(wall);
        }
        fleet
    }

    async fn await_nodes_down(&self, count: usize) {
        eventually(&format!("every process finds {count} nodes down"), async || {
            let mut stores = self.walls.iter().map(|wall| wall.status().store);
            stores.all(|store| store.nodes - store.nodes_up == count)
        })
        .await;
    }

    /// What `callers` callers in each process get.
    async fn read(&self, id: u64, callers: usize) -> Vec<Arc<Vec<u8>>> {
        let reads = self.caches.iter().cycle().take(PROCESSES * callers).map(|it| it.get(&id));
        join_all(reads).await.into_iter().map(|read| read.unwrap().unwrap()).collect()
    }

    async fn all_read(&self, id: u64, row: impl AsRef<[u8]>) -> bool {
        self.read(id, 1).await.iter().all(|found| **found == row.as_ref())
    }

    /// Many callers read a missing key while its load takes `delay`. Gives the number of loads.
    async fn stampede(&self, id: u64, delay: Duration) -> usize {
        let before = self.database.loads();
        self.database.stalled.send_replace(true);
        let (rows, ()) = tokio::join!(self.read(id, CALLERS), async {
            eventually("a load begins", async || self.database.loads() > before).await;
            sleep(delay).await;
            self.database.stalled.send_replace(false);
        });
        assert!(rows.iter().all(|row| **row == b"first"));
        self.database.loads() - before
    }

    /// Checks that an invalidation which has just returned reaches everyone when it should.
    async fn all_learn(&self, id: u64, row: impl AsRef<[u8]>) {
        if self.walls[0].status().store.pushes {
            eventually("the push arrives", async || self.all_read(id, &row).await).await;
        } else {
            sleep(MAX_LAG).await;
        }
        assert!(self.all_read(id, row).await);
    }
}

/// Long enough for every process to find the load under way.
const MOMENT: Duration = Duration::from_millis(200);
