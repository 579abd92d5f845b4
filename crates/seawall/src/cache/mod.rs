//! A typed cache: the calls that users make, and the local hit.

mod builder;
mod codec;
mod invalidate;
mod kept;
mod lease;
mod loader;
mod miss;
mod set;
mod warm;

use std::fmt;
use std::sync::Arc;

use futures_util::future::try_join_all;
use tokio::task::JoinSet;

pub use self::builder::CacheBuilder;
pub use self::codec::Codec;
use self::kept::KeptWarm;
pub use self::lease::{FillOptions, LeaseOptions, Leased};
use self::loader::JobOf;
pub use self::loader::{Expiring, Loadable, found};
pub use self::set::SetOptions;
pub use self::warm::Warmed;
use crate::clock::Time;
use crate::engine::{Engine, EntryKey, Job, Membership, Parent, Settings};
use crate::filter::Filter;
use crate::key::Spelling;
use crate::local::{IfBusy, Value};
use crate::stats::Count;
use crate::{BoxError, Error, Explanation, Key, Lease, Source, Stats};

type TagsOf<K> = Box<dyn Fn(&K) -> Vec<String> + Send + Sync>;
type TakeLease<K> = Arc<dyn Fn(K, Lease) + Send + Sync>;

/// Values of type `V` under keys of type `K`. Cheap to clone.
///
/// Built with [`Seawall::cache`](crate::Seawall::cache). Every call is safe to cancel: a load
/// belongs to the cache, and goes on for the other callers.
pub struct Cache<K, V> {
    /// The engine has these too. A local hit gets to them sooner from here.
    settings: Arc<Settings>,
    engine: Arc<Engine>,
    typed: Arc<Typed<K, V>>,
}

struct Typed<K, V> {
    job: Option<JobOf<K>>,
    codec: Arc<dyn Codec<V>>,
    tags: Option<TagsOf<K>>,
    default: Option<Arc<V>>,
    /// The filter, and the tasks that keep it current.
    filter: Option<(Arc<Filter>, JoinSet<()>)>,
    kept_warm: Option<KeptWarm>,
    background_leases: Option<TakeLease<K>>,
    /// How many keys it takes to keep the origin busy.
    warm_width: usize,
    _membership: Arc<Membership>,
}

/// A value, and how it was come by.
#[derive(Debug)]
#[non_exhaustive]
pub struct Answer<V> {
    /// `None` if the key doesn't exist.
    pub value: Option<Arc<V>>,
    /// Where it came from.
    pub source: Source,
    /// Whether it is past its TTL, or is a last resort that the store couldn't confirm.
    pub stale: bool,
}

#[inline]
fn downcast<V: Send + Sync + 'static>(value: Value) -> Arc<V> {
    value.downcast().unwrap_or_else(|_| unreachable!("a cache's values are of its own type"))
}

#[inline]
fn lend<V: 'static>(value: Option<&Value>) -> Option<&V> {
    value.and_then(|value| (**value).downcast_ref())
}

impl<K: Key + Clone + Send + Sync + 'static, V: Send + Sync + 'static> Cache<K, V> {
    /// The key's value, or `None` if it doesn't exist. On a miss, the cache's loader runs
    /// once for the whole fleet.
    pub async fn get<Q>(&self, key: &Q) -> Result<Option<Arc<V>>, Error>
    where
        Q: Key + ToOwned<Owned = K> + ?Sized,
    {
        match self.cloned_hit(key) {
            Some(value) => Ok(value),
            None => Ok(Box::pin(self.read_through(key.to_owned())).await?.value),
        }
    }

    /// [`get`](Self::get), telling also where the value came from and whether it is stale.
    pub async fn read<Q>(&self, key: &Q) -> Result<Answer<V>, Error>
    where
        Q: Key + ToOwned<Owned = K> + ?Sized,
    {
        match self.hit(key, IfBusy::Wait, Self::answer) {
            Some(answer) => Ok(answer),
            None => Box::pin(self.read_through(key.to_owned())).await,
        }
    }

    /// The values of `keys`, in their order. Misses are read and loaded together.
    /// If any key fails, so does the call.
    pub async fn get_many<'k, Q>(
        &self,
        keys: impl IntoIterator<Item = &'k Q>,
    ) -> Result<Vec<Option<Arc<V>>>, Error>
    where
        Q: Key + ToOwned<Owned = K> + ?Sized + 'k,
    {
        let (mut values, mut gaps, mut misses) = (Vec::new(), Vec::new(), Vec::new());
        for key in keys {
            let hit = self.cloned_hit(key);
            if hit.is_none() {
                gaps.push(values.len());
                misses.push(self.read_through(key.to_owned()));
            }
            values.push(hit.flatten());
        }
        for (gap, answer) in gaps.into_iter().zip(try_join_all(misses).await?) {
            values[gap] = answer.value;
        }
        Ok(values)
    }

    /// [`get`](Self::get) with a loader for this call. Of the callers who miss together,
    /// one's loader runs, so all must load the same thing.
    ///
    /// ```
    /// # #[tokio::main(flavor = "current_thread")]
    /// # async fn main() -> Result<(), seawall::BoxError> {
    /// # let wall = seawall::Seawall::in_process();
    /// let totals = wall.cache::<String, u64>("total").ttl(std::time::Duration::from_secs(60)).build()?;
    /// let total = totals.get_with("orders", || async { seawall::found(12) }).await?;
    /// assert_eq!(total.as_deref(), Some(&12));
    /// # Ok(())
    /// # }
    /// ```
    pub async fn get_with<Q, F, L, E>(
        &self,
        key: &Q,
        load: impl FnOnce() -> F + Send + 'static,
    ) -> Result<Option<Arc<V>>, Error>
    where
        Q: Key + ToOwned<Owned = K> + ?Sized,
        F: Future<Output = Result<L, E>> + Send + 'static,
        L: Loadable<Value = V>,
        E: Into<BoxError>,
    {
        if let Some(value) = self.cloned_hit(key) {
            return Ok(value);
        }
        let job = || loader::job(self.typed.codec.clone(), load);
        let read = |_: &K, key, request| self.engine.get(key, request, job);
        Ok(Box::pin(self.miss(key.to_owned(), self.request(), read)).await?.0.value)
    }

    /// [`get`](Self::get), lending the value to `inspect` instead of cloning its `Arc`.
    /// Up to eight threads that read one key this way don't slow each other down.
    ///
    /// Writes to the local tier wait for `inspect` to return, so it must be quick, and never block.
    pub async fn inspect<Q, R>(
        &self,
        key: &Q,
        inspect: impl FnOnce(Option<&V>) -> R,
    ) -> Result<R, Error>
    where
        Q: Key + ToOwned<Owned = K> + ?Sized,
    {
        let mut inspect = Some(inspect);
        let mut once = |value: Option<&V>| inspect.take().expect("it is called once")(value);
        match self.hit(key, IfBusy::Wait, |value, _, _| once(lend(value))) {
            Some(result) => Ok(result),
            None => Ok(once(Box::pin(self.read_through(key.to_owned())).await?.value.as_deref())),
        }
    }

    /// [`inspect`](Self::inspect), if the local tier or the filter has the answer.
    /// It never allocates. It also gives `None` if the key's part of the tier is being written just then.
    #[inline]
    pub fn try_inspect<Q, R>(&self, key: &Q, inspect: impl FnOnce(Option<&V>) -> R) -> Option<R>
    where
        Q: Key + ToOwned<Owned = K> + ?Sized,
    {
        self.hit(key, IfBusy::Miss, |value, _, _| inspect(lend(value)))
    }

    /// [`try_inspect`](Self::try_inspect), by a key of any type that is spelled the same.
    #[doc(hidden)]
    #[inline]
    pub fn try_inspect_as<Q: Key + ?Sized, R>(
        &self,
        key: &Q,
        inspect: impl FnOnce(Option<&V>) -> R,
    ) -> Option<R> {
        self.hit(key, IfBusy::Miss, |value, _, _| inspect(lend(value)))
    }

    /// What the store and this process know of a key. It loads nothing.
    pub async fn explain<Q>(&self, key: &Q) -> Result<Explanation, Error>
    where
        Q: Key + ToOwned<Owned = K> + ?Sized,
    {
        let rejected_by_filter =
            self.filter_lacking(key, self.settings.shared.clock.now()).is_some();
        let explanation = self.engine.explain(self.entry_key(&key.to_owned())?).await?;
        Ok(Explanation { rejected_by_filter, ..explanation })
    }

    /// This cache's counts in this process.
    pub fn stats(&self) -> Stats {
        let (filter, now) = (self.typed.filter.as_ref(), self.settings.shared.clock.now());
        self.settings.counters.snapshot(filter.and_then(|(filter, _)| filter.size(now)))
    }

    /// What its origin is doing now, be that a named one or its own.
    pub fn origin_stats(&self) -> crate::OriginStats {
        self.settings.lane.origin_stats()
    }

    #[inline]
    fn cloned_hit<Q: Key + ?Sized>(&self, key: &Q) -> Option<Option<Arc<V>>> {
        self.hit(key, IfBusy::Wait, |value, _, _| value.cloned().map(downcast))
    }

    /// Answers from this process's memory alone.
    #[inline]
    fn hit<Q: Key + ?Sized, R>(
        &self,
        key: &Q,
        if_busy: IfBusy,
        take: impl FnOnce(Option<&Value>, Source, bool) -> R,
    ) -> Option<R> {
        let Settings { naming, shared, .. } = &*self.settings;
        key.spell(|key| {
            let (hash, now) = (naming.hash(key), shared.clock.no_earlier());
            if let Some((filter, _)) = &self.typed.filter
                && filter.rejects_in_flood(now, || naming.fleet_hash(key))
                && self.settings.policy.is_proven(now)
            {
                self.count(Count::Filtered, hash, key, now);
                return Some(take(None, Source::Filter, false));
            }
            // What a load reads lasts for a whole TTL, so a copy that is a little behind won't do.
            if Parent::exists() {
                return None;
            }
            self.engine.copies.inspect(hash, key, if_busy, |copy| {
                let (value, stale) = (copy.value.as_ref(), copy.basis.stale);
                // A key that has yet to be kept warm goes through `miss`, which sees to that.
                let is_noted = |kept: &KeptWarm| value.is_none() || kept.note_read(hash, now);
                if !(copy.holds_at(now) && self.typed.kept_warm.as_ref().is_none_or(is_noted)) {
                    return None;
                }
                self.count(Count::LocalHit, hash, key, now);
                self.count_kind(value.is_none(), stale);
                Some(take(value, Source::Local, stale))
            })
        })
    }

    #[inline]
    fn count(&self, read: Count, hash: u64, key: Spelling<'_>, now: Time) {
        let Settings { shared, counters, naming, .. } = &*self.settings;
        shared.hot.observe(counters.count(read), hash, now, |out| naming.display(key, out));
    }

    #[inline]
    fn count_kind(&self, absent: bool, stale: bool) {
        if absent || stale {
            self.settings.counters.count(if absent { Count::Absent } else { Count::Stale });
        }
    }

    fn answer(value: Option<&Value>, source: Source, stale: bool) -> Answer<V> {
        Answer { value: value.cloned().map(downcast), source, stale }
    }

    fn entry_key(&self, key: &K) -> Result<EntryKey, Error> {
        let tags = self.typed.tags.as_ref().map_or_else(Vec::new, |tags| tags(key));
        key.spell(|key| self.settings.entry_key(key, tags))
    }

    /// The filter, if it holds that the key doesn't exist.
    fn filter_lacking<Q: Key + ?Sized>(&self, key: &Q, now: Time) -> Option<&Filter> {
        let (filter, _) =
            self.typed.filter.as_ref().filter(|_| self.settings.policy.is_proven(now))?;
        filter
            .lacks(key.spell(|key| self.settings.naming.fleet_hash(key)), now)
            .then_some(&**filter)
    }

    /// The job of loading `key` with the cache's own loader.
    fn job(&self, key: &K) -> Job {
        self.typed.job.as_ref().map_or(Job::Peek, |job| job(key.clone()))
    }
}

impl<V> Clone for Answer<V> {
    fn clone(&self) -> Self {
        Self { value: self.value.clone(), ..*self }
    }
}

impl<K, V> Clone for Cache<K, V> {
    fn clone(&self) -> Self {
        Self {
            settings: self.settings.clone(),
            engine: self.engine.clone(),
            typed: self.typed.clone(),
        }
    }
}

impl<K, V> fmt::Debug for Cache<K, V> {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.debug_struct("Cache").field("name", &self.settings.group.name).finish_non_exhaustive()
    }
}
