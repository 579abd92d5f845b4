//! A table in memory that counts the queries made of it.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex, MutexGuard};
use std::time::Duration;

use futures_util::future::join_all;
use futures_util::stream;
use seawall::{BoxError, Cache, CacheBuilder, Error, Seawall};
use tokio::time::sleep;

pub const MINUTE: Duration = Duration::from_secs(60);

pub fn ms(millis: u64) -> Duration {
    Duration::from_millis(millis)
}

pub type Items = Cache<u64, String>;

#[derive(Clone, Default)]
pub struct Table(Arc<Mutex<State>>);

#[derive(Default)]
pub struct State {
    pub rows: BTreeMap<u64, String>,
    pub delay: Duration,
    pub down: bool,
    /// A key that fails any query that asks for it.
    pub poison: Option<u64>,
    pub queries: Vec<Vec<u64>>,
    pub scans: usize,
    pub running: usize,
    pub peak: usize,
}

struct Running(Table);

impl Drop for Running {
    fn drop(&mut self) {
        self.0.state().running -= 1;
    }
}

impl Table {
    /// Row `n` is `"row n"`.
    pub fn of(rows: u64, delay: Duration) -> Self {
        let rows = (0..rows).map(|id| (id, format!("row {id}"))).collect();
        Self(Arc::new(Mutex::new(State { rows, delay, ..State::default() })))
    }

    pub fn state(&self) -> MutexGuard<'_, State> {
        self.0.lock().unwrap()
    }

    pub fn queries(&self) -> usize {
        self.state().queries.len()
    }

    pub fn set(&self, id: u64, value: &str) {
        self.state().rows.insert(id, value.into());
    }

    /// Reads at the start, and gives the rows late and in reverse.
    pub async fn select(self, ids: Vec<u64>) -> Result<Vec<(u64, String)>, BoxError> {
        let (result, delay) = {
            let mut state = self.state();
            state.running += 1;
            state.peak = state.peak.max(state.running);
            let fails = state.down || state.poison.is_some_and(|id| ids.contains(&id));
            let rows = ids.iter().rev().filter_map(|id| Some((*id, state.rows.get(id)?.clone())));
            let result = if fails { Err("the table is down".into()) } else { Ok(rows.collect()) };
            state.queries.push(ids);
            (result, state.delay)
        };
        let _running = Running(self);
        if !delay.is_zero() {
            sleep(delay).await;
        }
        result
    }

    pub fn cache(&self, wall: &Seawall) -> CacheBuilder<u64, String> {
        let table = self.clone();
        wall.cache("item").ttl(MINUTE).jitter(0.0).loader(move |id| {
            let rows = table.clone().select(vec![id]);
            async { rows.await.map(|mut rows| rows.pop().map(|(_, value)| value)) }
        })
    }

    pub fn batched(&self, wall: &Seawall) -> CacheBuilder<u64, String> {
        let table = self.clone();
        self.cache(wall).batch_loader(move |ids| table.clone().select(ids))
    }

    pub fn filtered(&self, wall: &Seawall) -> CacheBuilder<u64, String> {
        let table = self.clone();
        self.cache(wall).filter(move || {
            let mut state = table.state();
            state.scans += 1;
            let mut keys: Vec<Result<u64, &str>> = state.rows.keys().copied().map(Ok).collect();
            if state.down {
                keys.insert(keys.len() / 2, Err("the scan broke off"));
            }
            stream::iter(keys)
        })
    }

    /// A cache with the default options.
    pub fn plain(&self) -> Items {
        self.cache(&Seawall::in_process()).build().unwrap()
    }
}

pub async fn get(cache: &Items, id: u64) -> Option<String> {
    cache.get(&id).await.unwrap().as_deref().cloned()
}

pub async fn get_all(
    cache: &Items,
    ids: impl IntoIterator<Item = u64>,
) -> Vec<Result<Option<Arc<String>>, Error>> {
    join_all(ids.into_iter().map(|id| async move { cache.get(&id).await })).await
}

pub fn spawn_get(cache: &Items, id: u64) -> tokio::task::JoinHandle<Option<String>> {
    let cache = cache.clone();
    tokio::spawn(async move { get(&cache, id).await })
}

pub fn some(value: &str) -> Option<String> {
    Some(value.into())
}
