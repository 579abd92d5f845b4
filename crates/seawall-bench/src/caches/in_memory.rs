//! The peers that live in one process. Each is given its capacity in entries.

use std::num::NonZero;
use std::sync::{Arc, Mutex};

use super::{Contender, TTL, load};
use crate::rig::keys::BenchKey;

pub type Pingora<K> = pingora_memory_cache::MemoryCache<K, Arc<String>>;
pub type Moka<K> = moka::future::Cache<K, Arc<String>>;
pub type QuickCache<K> = quick_cache::sync::Cache<K, Arc<String>>;
pub type Lru<K> = Mutex<lru::LruCache<K, Arc<String>>>;

pub fn moka<K: BenchKey>(capacity: usize) -> Moka<K> {
    Moka::builder().max_capacity(capacity as u64).time_to_live(TTL).build()
}

pub fn lru<K: BenchKey>(capacity: usize) -> Lru<K> {
    Mutex::new(lru::LruCache::new(NonZero::new(capacity).unwrap()))
}

impl<K: BenchKey> Contender<K> for Pingora<K> {
    const NAME: &str = "pingora-memory-cache";

    async fn read(&self, key: &K) -> usize {
        let value = self.get(key).0.unwrap_or_else(|| {
            let value = Arc::new(load());
            self.put(key, value.clone(), Some(TTL));
            value
        });
        value.len()
    }
}

impl<K: BenchKey> Contender<K> for Moka<K> {
    const NAME: &str = "moka";

    /// `get_with` would also merge concurrent loads, and is slower.
    async fn read(&self, key: &K) -> usize {
        if let Some(value) = self.get(key).await {
            return value.len();
        }
        let value = Arc::new(load());
        Box::pin(self.insert(key.clone(), value.clone())).await;
        value.len()
    }
}

impl<K: BenchKey> Contender<K> for QuickCache<K> {
    const NAME: &str = "quick_cache";

    async fn read(&self, key: &K) -> usize {
        self.get_or_insert_async(key, async { Ok::<_, ()>(Arc::new(load())) }).await.unwrap().len()
    }
}

impl<K: BenchKey> Contender<K> for Lru<K> {
    const NAME: &str = "LRU";

    async fn read(&self, key: &K) -> usize {
        let value = self.lock().unwrap().get_or_insert_ref(key, || Arc::new(load())).clone();
        value.len()
    }
}
