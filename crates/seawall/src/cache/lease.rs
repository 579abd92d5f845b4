//! A cache's calls for applications that load for themselves.

use std::sync::Arc;
use std::time::Duration;

use super::{Cache, loader};
use crate::clock::LONGEST;
use crate::engine::{Ending, Loaded};
use crate::{Error, Fault, Key, Lease, LeaseToken};

/// What [`Cache::lease`] gives. With neither a value nor a lease, the key doesn't exist.
#[derive(Debug)]
#[must_use]
#[non_exhaustive]
pub struct Leased<V> {
    /// The cached value. With a lease too, it is due a refresh, and usable meanwhile.
    pub value: Option<Arc<V>>,
    /// If present, this caller loads.
    pub lease: Option<Lease>,
}

impl<K: Key + Clone + Send + Sync + 'static, V: Send + Sync + 'static> Cache<K, V> {
    /// Gives the key's value, or the right to load it. While another caller holds that right,
    /// this waits: for `wait`, or the cache's own if that is `None`.
    ///
    /// ```
    /// # #[tokio::main(flavor = "current_thread")]
    /// # async fn main() -> Result<(), seawall::BoxError> {
    /// # let wall = seawall::Seawall::in_process();
    /// # let prices = wall.cache::<u64, u32>("price").ttl(std::time::Duration::from_secs(60)).build()?;
    /// if let Some(lease) = prices.lease(&42, None).await?.lease {
    ///     prices.fill(&42, lease, 1250, None).await?;
    /// }
    /// assert_eq!(prices.get(&42).await?.as_deref(), Some(&1250));
    /// # Ok(())
    /// # }
    /// ```
    pub async fn lease<Q>(&self, key: &Q, wait: Option<Duration>) -> Result<Leased<V>, Error>
    where
        Q: Key + ToOwned<Owned = K> + ?Sized,
    {
        if let Some(value) = self.cloned_hit(key) {
            return Ok(Leased { value, lease: None });
        }
        let wait = wait.map_or(self.settings.policy.wait, |wait| wait.min(LONGEST));
        let (answer, lease) = Box::pin(
            self.miss(key.to_owned(), wait, |_, key, request| self.engine.lease(key, request)),
        )
        .await?;
        Ok(Leased { value: answer.value, lease })
    }

    /// Ends a lease with the value loaded, for `ttl` or the cache's own. `lease` is the [`Lease`]
    /// or, in any process, its [`token`](Lease::token).
    ///
    /// Gives false if the value wasn't kept: the lease was lost to an invalidation, to `timeout`
    /// or by being dropped, or the store didn't take the write. The caller can still use its value.
    pub async fn fill<Q>(
        &self,
        key: &Q,
        lease: impl AsRef<LeaseToken>,
        value: V,
        ttl: Option<Duration>,
    ) -> Result<bool, Error>
    where
        Q: Key + ToOwned<Owned = K> + ?Sized,
    {
        let loaded = loader::encode(&*self.typed.codec, (Some(value), ttl)).map_err(Error::load)?;
        self.end_lease(key.to_owned(), *lease.as_ref(), Ending::Loaded(loaded)).await
    }

    /// [`fill`](Self::fill), for a key that doesn't exist.
    pub async fn fill_absent<Q>(
        &self,
        key: &Q,
        lease: impl AsRef<LeaseToken>,
    ) -> Result<bool, Error>
    where
        Q: Key + ToOwned<Owned = K> + ?Sized,
    {
        let absent = Loaded { body: None, ttl: None };
        self.end_lease(key.to_owned(), *lease.as_ref(), Ending::Loaded(absent)).await
    }

    /// Ends a lease whose load failed. Its waiters share the failure, and the key is retried
    /// after a backoff. Gives false as [`fill`](Self::fill) does.
    pub async fn fail<Q>(&self, key: &Q, lease: impl AsRef<LeaseToken>) -> Result<bool, Error>
    where
        Q: Key + ToOwned<Owned = K> + ?Sized,
    {
        let cause = Fault::key("its application reported a failure");
        self.end_lease(key.to_owned(), *lease.as_ref(), Ending::Failed(cause.into())).await
    }

    async fn end_lease(&self, key: K, token: LeaseToken, ending: Ending) -> Result<bool, Error> {
        self.engine.end_lease(self.entry_key(&key)?, token, ending).await
    }
}
