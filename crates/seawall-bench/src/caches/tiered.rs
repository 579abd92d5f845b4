//! The caches that keep local copies in front of Redis.

use std::convert::Infallible;
use std::sync::Arc;

use amalgam::EntryOptions;
use amalgam::provider::{
    JsonSerializer, RedisBackplane, RedisDistributedCache, RedisDistributedLocker,
};
use multi_tier_cache::{
    CacheManager, CacheStrategy, CacheSystemBuilder, MokaCacheConfig, RedisCache, TierConfig,
};
use seawall::{CacheBuilder, Seawall};
use serde::Serialize;
use serde::de::DeserializeOwned;

use super::{Contender, TTL, load};
use crate::rig::keys::BenchKey;

pub type Ours<K> = seawall::Cache<K, String>;

/// A cache with nothing but its defaults, so far.
pub fn ours<K: BenchKey>(wall: &Seawall, name: &str) -> CacheBuilder<K, String> {
    wall.cache(name).ttl(TTL).loader(async |_| Ok::<_, Infallible>(Some(load())))
}

impl<K: BenchKey> Contender<K> for Ours<K> {
    const NAME: &str = "Seawall";

    async fn read(&self, key: &K) -> usize {
        self.get(key).await.unwrap().unwrap().len()
    }
}

/// As in its Redis example: with the backplane and the distributed lock.
pub async fn amalgam<V>(url: &str, options: EntryOptions) -> amalgam::Cache<V>
where
    V: Clone + Serialize + DeserializeOwned + Send + Sync + 'static,
{
    let builder = amalgam::Cache::builder()
        .default_options(options.with_duration(TTL))
        .distributed(Arc::new(RedisDistributedCache::connect(url).await.unwrap()))
        .serializer(Arc::new(JsonSerializer))
        .backplane(Arc::new(RedisBackplane::connect(url).await.unwrap()))
        .distributed_locker(Arc::new(RedisDistributedLocker::connect(url).await.unwrap()));
    builder.try_build_ready().await.unwrap()
}

pub type Amalgam = amalgam::Cache<Arc<String>>;

impl Contender<String> for Amalgam {
    const NAME: &str = "amalgam-cache";

    async fn read(&self, key: &String) -> usize {
        let load = |_| async { Ok::<_, Infallible>(Arc::new(load())) };
        self.get_or_set(key, load).await.unwrap().len()
    }
}

/// With the distributed lock, `try_get` reads Redis several times as fast as `get_or_set`.
pub struct LookingFirst(pub Amalgam);

impl Contender<String> for LookingFirst {
    const NAME: &str = Amalgam::NAME;

    async fn read(&self, key: &String) -> usize {
        match self.0.try_get(key).await.unwrap() {
            Some(value) => value.len(),
            None => Box::pin(self.0.read(key)).await,
        }
    }
}

pub struct MultiTier(Arc<CacheManager>);

impl MultiTier {
    /// With room for `local` entries in moka, or with Redis as its only tier.
    pub async fn new(url: &str, local: Option<usize>) -> Self {
        let redis = Arc::new(RedisCache::with_url(url).await.unwrap());
        let builder = match local {
            Some(entries) => {
                CacheSystemBuilder::new().with_l2(redis).with_moka_config(MokaCacheConfig {
                    max_capacity: entries as u64,
                    ..Default::default()
                })
            }
            None => CacheSystemBuilder::new().with_tier(redis, TierConfig::as_l2()),
        };
        Self(builder.build().await.unwrap().cache_manager)
    }
}

impl Contender<String> for MultiTier {
    const NAME: &str = "multi-tier-cache";

    /// Its bytes, which unlike the others it is spared decoding.
    async fn read(&self, key: &String) -> usize {
        let load = || async { Ok(load().into()) };
        self.0.get_or_compute_with(key, CacheStrategy::Custom(TTL), load).await.unwrap().len()
    }
}
