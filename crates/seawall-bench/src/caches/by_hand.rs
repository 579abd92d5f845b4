//! The patterns that applications write for themselves on Redis.

use std::time::Duration;

use anyhow::Result;
use redis::aio::MultiplexedConnection;
use redis::{AsyncCommands, cmd};

use super::{Contender, TTL, load};
use crate::rig::client::connect;

const RELEASE: &str =
    "if redis.call('GET', KEYS[1]) == ARGV[1] then return redis.call('DEL', KEYS[1]) end";

#[derive(Clone)]
pub struct ByHand(MultiplexedConnection);

impl ByHand {
    pub async fn connect(url: &str) -> Self {
        Self(connect(url).await)
    }

    async fn get(&self, key: &str) -> Result<Option<String>> {
        Ok(self.0.clone().get(key).await?)
    }

    async fn set(&self, key: &str, value: &str) -> Result<()> {
        Ok(self.0.clone().set_ex(key, value, TTL.as_secs()).await?)
    }

    pub async fn delete(&self, key: &str) -> Result<()> {
        Ok(self.0.clone().del(key).await?)
    }

    /// `GET`; on a miss, load and `SET`.
    pub async fn cache_aside(
        &self,
        key: &str,
        load: impl Future<Output = Result<Option<String>>>,
    ) -> Result<Option<String>> {
        if let Some(value) = self.get(key).await? {
            return Ok(Some(value));
        }
        let loaded = load.await?;
        if let Some(value) = &loaded {
            self.set(key, value).await?;
        }
        Ok(loaded)
    }

    /// The usual recipe: a lock by `SET NX EX 10`, a retry every 100 ms, a release in Lua,
    /// and an empty value for absence.
    pub async fn recipe(
        &self,
        key: &str,
        load: impl Future<Output = Result<Option<String>>>,
    ) -> Result<Option<String>> {
        let (lock, token, mut redis) = (format!("lock:{key}"), fastrand::u64(..), self.0.clone());
        let found = |value: String| (!value.is_empty()).then_some(value);
        loop {
            if let Some(value) = self.get(key).await? {
                return Ok(found(value));
            }
            let take = cmd("SET").arg(&lock).arg(token).arg(&["NX", "EX", "10"]).take();
            if take.query_async(&mut redis).await? {
                break;
            }
            tokio::time::sleep(Duration::from_millis(100)).await;
        }
        let fill = async {
            // The last holder may have filled the key between our miss and our lock.
            if let Some(value) = self.get(key).await? {
                return Ok(found(value));
            }
            let value = load.await?.unwrap_or_default();
            self.set(key, &value).await?;
            Ok(found(value))
        };
        let filled = fill.await;
        cmd("EVAL").arg(RELEASE).arg(1).arg(&lock).arg(token).exec_async(&mut redis).await?;
        filled
    }
}

impl Contender<String> for ByHand {
    const NAME: &str = "bare GET";

    async fn read(&self, key: &String) -> usize {
        self.cache_aside(key, async { Ok(Some(load())) }).await.unwrap().unwrap().len()
    }
}
