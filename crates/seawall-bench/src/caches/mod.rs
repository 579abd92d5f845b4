//! Seawall and its peers, behind one call.

pub mod by_hand;
pub mod in_memory;
pub mod tier_alone;
pub mod tiered;

use std::marker::PhantomData;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::Duration;

use crate::rig::keys::{BenchKey, VALUE_LEN};
use crate::rig::pace::{Work, on_tasks};

pub const TTL: Duration = Duration::from_secs(3600);

static LOADS: AtomicU64 = AtomicU64::new(0);

/// The origin, which answers at once.
pub fn load() -> String {
    LOADS.fetch_add(1, Relaxed);
    "x".repeat(VALUE_LEN)
}

/// How often this process has called [`load`]. It shows whether reads were what they claim to be.
pub fn loads() -> u64 {
    LOADS.load(Relaxed)
}

pub trait Contender<K>: Send + Sync + 'static {
    const NAME: &str;

    /// Takes the key's value as an application would, loading it on a miss. Gives its length.
    fn read(&self, key: &K) -> impl Future<Output = usize> + Send;
}

/// Reads the key of each id, starting again after `keys` of them.
pub struct Reads<C, K> {
    cache: Arc<C>,
    keys: u64,
    key: PhantomData<K>,
}

impl<C: Contender<K>, K: BenchKey> Reads<C, K> {
    pub fn of(cache: &Arc<C>, keys: u64) -> Self {
        Self { cache: cache.clone(), keys, key: PhantomData }
    }
}

impl<C, K> Clone for Reads<C, K> {
    fn clone(&self) -> Self {
        Self { cache: self.cache.clone(), ..*self }
    }
}

impl<C: Contender<K>, K: BenchKey> Work for Reads<C, K> {
    async fn step(&mut self, id: u64) {
        assert_eq!(self.cache.read(&K::from_id(id % self.keys)).await, VALUE_LEN);
    }
}

/// Has `cache` load the ids below `keys`.
pub async fn filled<K: BenchKey, C: Contender<K>>(cache: C, keys: u64) -> Arc<C> {
    let cache = Arc::new(cache);
    on_tasks(64, 0..keys, Duration::MAX, &Reads::of(&cache, keys)).await;
    cache
}
