//! A cache's calls for values that the application sets: pages, locks, counters and sessions.

use std::time::Duration;

use bytes::Bytes;
use futures_util::{StreamExt, TryStreamExt, stream};

use super::Cache;
use crate::clock::LONGEST;
use crate::engine::{IfMissing, Reach, Setting};
use crate::{Error, Key};

/// Writes of one `set_many` that are in flight at once.
const AT_ONCE: usize = 256;

/// The TTL and tags of a value that is [`set`](Cache::set).
#[derive(Clone, Debug, Default)]
#[must_use]
pub struct SetOptions {
    ttl: Option<Duration>,
    tags: Vec<Box<str>>,
}

impl SetOptions {
    /// A TTL of five years, and only the key's own tags.
    pub fn new() -> Self {
        Self::default()
    }

    /// It is exact: no jitter is taken off. Memcached counts in whole seconds.
    pub fn ttl(self, ttl: Duration) -> Self {
        Self { ttl: Some(ttl), ..self }
    }

    /// Adds tags for [`Seawall::invalidate_tag`](crate::Seawall::invalidate_tag): at most 64,
    /// with the key's own.
    pub fn tags(mut self, tags: impl IntoIterator<Item = impl Into<String>>) -> Self {
        self.tags.extend(tags.into_iter().map(|tag| tag.into().into()));
        self
    }
}

fn within_limits(ttl: Option<Duration>) -> Duration {
    ttl.unwrap_or(LONGEST).clamp(Duration::from_millis(1), LONGEST)
}

impl<K: Key + Clone + Send + Sync + 'static, V: Send + Sync + 'static> Cache<K, V> {
    /// Stores a value, which every read then gives until its TTL. It replaces a loaded value, and
    /// defeats a load that is under way. It is never kept in the local tier, and it is as durable
    /// as the store.
    ///
    /// ```
    /// # #[tokio::main(flavor = "current_thread")]
    /// # async fn main() -> Result<(), seawall::BoxError> {
    /// # use std::time::Duration;
    /// # let wall = seawall::Seawall::in_process();
    /// let locks = wall.cache::<String, String>("lock").ttl(Duration::from_secs(60)).build()?;
    /// let minute = seawall::SetOptions::new().ttl(Duration::from_secs(60));
    /// assert!(locks.add("report", "worker 1".into(), minute.clone()).await?);
    /// assert!(!locks.add("report", "worker 2".into(), minute).await?);
    /// assert!(locks.delete_if("report", "worker 1".into()).await?);
    /// # Ok(())
    /// # }
    /// ```
    pub async fn set<Q>(&self, key: &Q, value: V, options: SetOptions) -> Result<(), Error>
    where
        Q: Key + ToOwned<Owned = K> + ?Sized,
    {
        self.set_owned(key.to_owned(), value, options).await
    }

    /// [`set`](Self::set) for each pair. If it fails, some of them may have been set.
    pub async fn set_many(
        &self,
        pairs: impl IntoIterator<Item = (K, V)>,
        options: SetOptions,
    ) -> Result<(), Error> {
        let sets = Vec::from_iter(
            pairs.into_iter().map(|(key, value)| self.set_owned(key, value, options.clone())),
        );
        stream::iter(sets).buffer_unordered(AT_ONCE).try_collect().await
    }

    /// [`set`](Self::set), unless the key has a value. Of many callers, one gets true.
    pub async fn add<Q>(&self, key: &Q, value: V, options: SetOptions) -> Result<bool, Error>
    where
        Q: Key + ToOwned<Owned = K> + ?Sized,
    {
        let (key, setting) = (self.entry_key(&key.to_owned())?, self.setting(value, options)?);
        self.engine.set_values(&key).add(setting).await
    }

    /// Adds to a counter atomically, and gives the sum. Its TTL stays. A key without a value counts as 0.
    ///
    /// # Errors
    ///
    /// [`Error::NotAnInteger`] unless the value is stored as decimal text, and the sum fits an `i64`.
    pub async fn incr<Q>(&self, key: &Q, amount: i64) -> Result<i64, Error>
    where
        Q: Key + ToOwned<Owned = K> + ?Sized,
    {
        let key = self.entry_key(&key.to_owned())?;
        Ok(self
            .engine
            .set_values(&key)
            .incr(amount, IfMissing::StartAtZero)
            .await?
            .unwrap_or(amount))
    }

    /// [`incr`](Self::incr), but it gives `None` for a key without a value.
    pub async fn incr_existing<Q>(&self, key: &Q, amount: i64) -> Result<Option<i64>, Error>
    where
        Q: Key + ToOwned<Owned = K> + ?Sized,
    {
        let key = self.entry_key(&key.to_owned())?;
        self.engine.set_values(&key).incr(amount, IfMissing::Leave).await
    }

    /// Gives the key's value a new TTL, or five years for `None`. Gives false if it has no value.
    pub async fn touch<Q>(&self, key: &Q, ttl: Option<Duration>) -> Result<bool, Error>
    where
        Q: Key + ToOwned<Owned = K> + ?Sized,
    {
        let key = self.entry_key(&key.to_owned())?;
        self.engine.set_values(&key).touch(within_limits(ttl)).await
    }

    /// [`invalidate`](Self::invalidate), telling whether the key had a value. Of many callers,
    /// one gets true.
    pub async fn delete<Q>(&self, key: &Q) -> Result<bool, Error>
    where
        Q: Key + ToOwned<Owned = K> + ?Sized,
    {
        let key = self.entry_key(&key.to_owned())?;
        let (shared, group) = (&self.settings.shared, &self.settings.group);
        let unsure = scopeguard::guard((), |()| shared.invalidator.remove_later(group, &key.name));
        let deleted = self.engine.set_values(&key).delete_if(|_| true).await;
        scopeguard::ScopeGuard::into_inner(unsure);
        if !matches!(deleted, Ok(true)) {
            // It may have a load under way, a stale value or absence.
            self.invalidate_stored(vec![key.name], Reach::Loaded).await?;
        }
        deleted
    }

    /// Deletes the key's value if it is `value`, atomically, as a lock's release needs.
    pub async fn delete_if<Q>(&self, key: &Q, value: V) -> Result<bool, Error>
    where
        Q: Key + ToOwned<Owned = K> + ?Sized,
    {
        let (key, body) = (self.entry_key(&key.to_owned())?, self.encode(value)?);
        self.engine.set_values(&key).delete_if(|found| found == body).await
    }

    async fn set_owned(&self, key: K, value: V, options: SetOptions) -> Result<(), Error> {
        let (key, setting) = (self.entry_key(&key)?, self.setting(value, options)?);
        self.engine.set_values(&key).set(setting).await
    }

    fn setting(&self, value: V, SetOptions { ttl, tags }: SetOptions) -> Result<Setting, Error> {
        Ok(Setting { body: self.encode(value)?, ttl: within_limits(ttl), tags })
    }

    fn encode(&self, value: V) -> Result<Bytes, Error> {
        self.typed.codec.encode(value).map(Bytes::from).map_err(Error::load)
    }
}
