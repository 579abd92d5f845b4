//! A cache's calls for applications that load for themselves.

use std::collections::HashSet;
use std::sync::Arc;
use std::time::Duration;

use super::miss::Miss;
use super::{Answer, Cache, loader};
use crate::clock::LONGEST;
use crate::engine::{Ending, Job, Loaded, Parent, Request, Wanted, lease_many};
use crate::local::IfBusy;
use crate::{BoxError, Error, Fault, Key, Lease, LeaseToken, Source};

/// What [`Cache::lease`] gives. With neither a value nor a lease, the key doesn't exist.
#[derive(Debug)]
#[must_use]
#[non_exhaustive]
pub struct Leased<V> {
    /// The cached value. With a lease too, it is due a refresh, and usable meanwhile.
    pub value: Option<Arc<V>>,
    /// If present, this caller loads.
    pub lease: Option<Lease>,
    /// Whether the value is past its TTL.
    pub stale: bool,
}

impl<V> Leased<V> {
    fn new((Answer { value, stale, .. }, lease): (Answer<V>, Option<Lease>)) -> Self {
        Self { value, lease, stale }
    }
}

/// How an application reads: see [`Cache::lease_with`].
#[derive(Clone, Copy, Debug, Default)]
#[must_use]
pub struct LeaseOptions {
    wait: Option<Duration>,
    within: Option<LeaseToken>,
    is_independent: bool,
    is_in_any_order: bool,
}

impl LeaseOptions {
    /// The cache's own `wait`, and no outer load.
    pub fn new() -> Self {
        Self::default()
    }

    /// The longest to wait for another caller's load, or for a place at the origin.
    pub fn wait(self, wait: Duration) -> Self {
        Self { wait: Some(wait.min(LONGEST)), ..self }
    }

    /// Names the lease whose load makes this read. Until the read has ended, and any lease that it
    /// gives, that load's place at the origin is free. It inherits the value's tags and dependencies,
    /// if it is filled through the process that gave it. The local tier is skipped.
    pub fn within(self, lease: LeaseToken) -> Self {
        Self { within: Some(lease), ..self }
    }

    /// Callers who ask for one key together may be answered in any order. A hit in the store is
    /// then a little quicker.
    pub fn in_any_order(self) -> Self {
        Self { is_in_any_order: true, ..self }
    }

    /// The outer load inherits nothing from this read.
    pub fn without_inheriting(self) -> Self {
        Self { is_independent: true, ..self }
    }
}

/// What [`Cache::fill_with`] stores along with a value.
#[derive(Clone, Debug, Default)]
#[must_use]
pub struct FillOptions {
    ttl: Option<Duration>,
    stale_while_refresh: Option<Duration>,
    tags: Vec<String>,
}

impl FillOptions {
    /// The cache's own settings, and no dependencies.
    pub fn new() -> Self {
        Self::default()
    }

    /// In place of the cache's `ttl` or `absent_ttl`. Jitter still applies.
    pub fn ttl(self, ttl: Duration) -> Self {
        Self { ttl: Some(ttl), ..self }
    }

    /// In place of the cache's `stale_while_refresh`. A strict cache ignores it.
    pub fn stale_while_refresh(self, past_ttl: Duration) -> Self {
        Self { stale_while_refresh: Some(past_ttl.min(LONGEST)), ..self }
    }

    /// Adds dependencies, as [`depends_on`](crate::depends_on) does in a loader.
    pub fn depends_on(mut self, tags: impl IntoIterator<Item = impl Into<String>>) -> Self {
        self.tags.extend(tags.into_iter().map(Into::into));
        self
    }
}

impl<K: Key + Clone + Send + Sync + 'static, V: Send + Sync + 'static> Cache<K, V> {
    /// Gives the key's value, or the right to load it, which takes a place at the origin. While
    /// another caller holds that right, or no place is free,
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
        self.lease_with(
            key,
            wait.map_or(LeaseOptions::new(), |wait| LeaseOptions::new().wait(wait)),
        )
        .await
    }

    /// [`lease`](Self::lease), with options.
    pub async fn lease_with<Q>(&self, key: &Q, options: LeaseOptions) -> Result<Leased<V>, Error>
    where
        Q: Key + ToOwned<Owned = K> + ?Sized,
    {
        if let Some(answer) = self.hit_with(key, options) {
            return Ok(Leased::new((answer, None)));
        }
        let read = |_: &K, key, request| self.engine.lease(key, request, Job::Lease);
        Box::pin(self.miss(key.to_owned(), self.request_with(options), read)).await.map(Leased::new)
    }

    /// [`lease_with`](Self::lease_with), for one batch load. All its leases take one place at the
    /// origin, and it can't deadlock with another call. If any key fails, so does the call.
    pub async fn lease_many<'k, Q>(
        &self,
        keys: impl IntoIterator<Item = &'k Q>,
        options: LeaseOptions,
    ) -> Result<Vec<Leased<V>>, Error>
    where
        Q: Key + ToOwned<Owned = K> + ?Sized + 'k,
    {
        let keys = Vec::from_iter(keys.into_iter().map(|key| (self, key.to_owned())));
        Self::lease_across(&keys, options).await
    }

    /// [`lease_many`](Self::lease_many), for keys of several caches. It takes one place at each origin.
    pub async fn lease_across(
        keys: &[(&Self, K)],
        options: LeaseOptions,
    ) -> Result<Vec<Leased<V>>, Error> {
        Self::lease_each(keys, options).await?.into_iter().collect()
    }

    /// [`lease_across`](Self::lease_across), where each key succeeds or fails by itself.
    pub async fn lease_each(
        keys: &[(&Self, K)],
        options: LeaseOptions,
    ) -> Result<Vec<Result<Leased<V>, Error>>, Error> {
        let (mut all, mut misses, mut wanted, mut seen) =
            (Vec::new(), Vec::new(), Vec::new(), HashSet::new());
        for (index, (cache, key)) in keys.iter().enumerate() {
            if !seen.insert((cache.settings.id, key.spell(|key| key.to_string()))) {
                return Err(Error::InvalidKey("it is named twice"));
            }
            let hit = cache.hit_with(key, options);
            if hit.is_none()
                && let Some((miss, key)) = Miss::begin(cache, key.clone())?
            {
                misses.push((index, miss));
                wanted.push(Wanted::new(&cache.engine, key, cache.request_with(options)));
            }
            all.push(Ok(Leased::new((hit.unwrap_or_else(Self::filtered), None))));
        }
        Box::pin(lease_many(&mut wanted)).await;
        for ((index, miss), wanted) in misses.into_iter().zip(wanted) {
            all[index] = miss.end(wanted.reply).map(Leased::new);
        }
        Ok(all)
    }

    /// [`read`](Self::read), for an application whose own load is [`within`](LeaseOptions::within) a lease.
    pub async fn read_with<Q>(&self, key: &Q, options: LeaseOptions) -> Result<Answer<V>, Error>
    where
        Q: Key + ToOwned<Owned = K> + ?Sized,
    {
        match self.hit_with(key, options) {
            Some(answer) => Ok(answer),
            None => Box::pin(self.read_as(key.to_owned(), self.request_with(options))).await,
        }
    }

    /// What is cached. It never loads, and gives [`Error::NotCached`] on a miss.
    pub async fn cached<Q>(&self, key: &Q, options: LeaseOptions) -> Result<Answer<V>, Error>
    where
        Q: Key + ToOwned<Owned = K> + ?Sized,
    {
        if let Some(answer) = self.hit_with(key, options) {
            return Ok(answer);
        }
        let read = |_: &K, key, request| self.engine.get(key, request, || Job::Peek);
        Ok(Box::pin(self.miss(key.to_owned(), self.request_with(options), read)).await?.0)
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
        self.fill_with(key, lease, Some(value), FillOptions { ttl, ..FillOptions::new() }).await
    }

    /// [`fill`](Self::fill), with more to say. A `value` of `None` is absence. It also gives false
    /// if one of the value's dependencies was invalidated while the lease was held.
    pub async fn fill_with<Q>(
        &self,
        key: &Q,
        lease: impl AsRef<LeaseToken>,
        value: Option<V>,
        options: FillOptions,
    ) -> Result<bool, Error>
    where
        Q: Key + ToOwned<Owned = K> + ?Sized,
    {
        let mut loaded: Loaded =
            loader::encode(&*self.typed.codec, (value, options.ttl)).map_err(Error::load)?;
        loaded.stale_while_refresh =
            options.stale_while_refresh.filter(|_| !self.settings.policy.strict);
        for tag in &options.tags {
            self.settings.shared.tag_key(tag)?;
            loaded.dependencies.add(tag, None);
        }
        let exists = loaded.body.is_some();
        let is_kept =
            self.end_lease(key.to_owned(), *lease.as_ref(), Ending::Loaded(loaded)).await?;
        if exists {
            self.note_filled(key.to_owned())?;
        }
        Ok(is_kept)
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
        self.fill_with(key, lease, None, FillOptions::new()).await
    }

    /// Ends a lease whose load failed. Its waiters share the failure, and the key is retried
    /// after a backoff. Gives false as [`fill`](Self::fill) does.
    pub async fn fail<Q>(&self, key: &Q, lease: impl AsRef<LeaseToken>) -> Result<bool, Error>
    where
        Q: Key + ToOwned<Owned = K> + ?Sized,
    {
        let cause = Fault::key("its application reported a failure");
        self.end_lease(key.to_owned(), *lease.as_ref(), Ending::Failed(Error::load(cause))).await
    }

    /// [`fail`](Self::fail), for a failure of the origin itself: a time-out, a lost connection or
    /// overload. It counts towards the breaker. Gives what this caller should serve: the stale
    /// value, the default, or else [`Error::Load`] with `cause`.
    pub async fn fail_origin<Q>(
        &self,
        key: &Q,
        lease: impl AsRef<LeaseToken>,
        cause: impl Into<BoxError>,
    ) -> Result<Answer<V>, Error>
    where
        Q: Key + ToOwned<Owned = K> + ?Sized,
    {
        self.fail_with(key, lease, Fault::origin(cause)).await
    }

    /// [`fail_origin`](Self::fail_origin), with `fault` saying whether the breaker counts it.
    pub async fn fail_with<Q>(
        &self,
        key: &Q,
        lease: impl AsRef<LeaseToken>,
        fault: Fault,
    ) -> Result<Answer<V>, Error>
    where
        Q: Key + ToOwned<Owned = K> + ?Sized,
    {
        let (key, error) = (self.entry_key(&key.to_owned())?, Error::load(fault));
        let (_, stale) =
            self.engine.end_lease(key, *lease.as_ref(), Ending::Failed(error.clone())).await?;
        match (stale, self.typed.default.clone()) {
            (Some(reply), _) => {
                self.count_kind(reply.value.is_none(), reply.stale);
                Ok(Self::answer(reply.value.as_ref(), reply.source, reply.stale))
            }
            (None, None) => Err(error),
            (None, value) => Ok(Answer { value, source: Source::Default, stale: false }),
        }
    }

    /// Hands the lease to the next caller, and counts no failure. Gives false if it was lost.
    /// Dropping a [`Lease`] does the same, without waiting.
    pub async fn release<Q>(&self, key: &Q, lease: impl AsRef<LeaseToken>) -> Result<bool, Error>
    where
        Q: Key + ToOwned<Owned = K> + ?Sized,
    {
        self.end_lease(key.to_owned(), *lease.as_ref(), Ending::Released).await
    }

    async fn end_lease(&self, key: K, token: LeaseToken, ending: Ending) -> Result<bool, Error> {
        Ok(self.engine.end_lease(self.entry_key(&key)?, token, ending).await?.0)
    }

    fn hit_with<Q: Key + ?Sized>(&self, key: &Q, options: LeaseOptions) -> Option<Answer<V>> {
        options.within.is_none().then(|| self.hit(key, IfBusy::Wait, Self::answer))?
    }

    fn request_with(&self, options: LeaseOptions) -> Request {
        let LeaseOptions { wait, within, is_independent, is_in_any_order } = options;
        let mut request = self.request();
        request.is_in_any_order = is_in_any_order;
        if let Some(lease) = within {
            (request.is_nested, request.parent) =
                (true, self.settings.shared.given_leases.load(lease).map(Parent::new));
        }
        request.parent.iter_mut().for_each(|parent| parent.inherits &= !is_independent);
        request.wait = wait.unwrap_or(request.wait);
        request
    }
}
