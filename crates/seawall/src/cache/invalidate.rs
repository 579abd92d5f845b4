//! A cache's calls that invalidate.

use tracing::Instrument;

use super::Cache;
use crate::engine::{Reach, Settings};
use crate::stats::Count;
use crate::{Error, Key, WriteError};

impl<K: Key + Clone + Send + Sync + 'static, V: Send + Sync + 'static> Cache<K, V> {
    /// Drops the key's value or absence, and defeats any load of it that is under way. Call it
    /// after the write has committed: after an insert too, as well as an update or a delete.
    ///
    /// Once this returns `Ok`, no later read gives a value whose load began before it: at once
    /// in this process, and within `max_lag` in the others.
    ///
    /// # Errors
    ///
    /// [`Error::Store`] if the store can't be reached. This process then goes around the key, and
    /// retries until the invalidation lands. It does the same if this call is cancelled.
    pub async fn invalidate<Q>(&self, key: &Q) -> Result<(), Error>
    where
        Q: Key + ToOwned<Owned = K> + ?Sized,
    {
        let keys = self.stored_names([key])?;
        self.invalidate_stored(keys, Reach::Anything).await
    }

    /// [`invalidate`](Self::invalidate) for several keys at once.
    pub async fn invalidate_many<'k, Q>(
        &self,
        keys: impl IntoIterator<Item = &'k Q>,
    ) -> Result<(), Error>
    where
        Q: Key + ToOwned<Owned = K> + ?Sized + 'k,
    {
        let keys = self.stored_names(keys)?;
        self.invalidate_stored(keys, Reach::Anything).await
    }

    /// [`invalidate_many`](Self::invalidate_many), but a value that was [`set`](Self::set) stays.
    /// Use it to repeat an invalidation, as when a transaction commits.
    pub async fn invalidate_loaded<'k, Q>(
        &self,
        keys: impl IntoIterator<Item = &'k Q>,
    ) -> Result<(), Error>
    where
        Q: Key + ToOwned<Owned = K> + ?Sized + 'k,
    {
        let keys = self.stored_names(keys)?;
        self.invalidate_stored(keys, Reach::Loaded).await
    }

    /// Runs `write`, then invalidates `keys`, whether it succeeded or not. Both run in a task of
    /// their own, so a caller that is cancelled midway can't leave the one without the other.
    /// [`Seawall::shutdown`](crate::Seawall::shutdown) waits for them.
    ///
    /// ```
    /// # async fn commit() -> Result<(), std::io::Error> { Ok(()) }
    /// # #[tokio::main(flavor = "current_thread")]
    /// # async fn main() -> Result<(), seawall::BoxError> {
    /// # let wall = seawall::Seawall::in_process();
    /// # let products = wall.cache::<u64, String>("product").ttl(std::time::Duration::from_secs(60)).build()?;
    /// products.invalidate_after([42], commit()).await?;
    /// # Ok(())
    /// # }
    /// ```
    pub async fn invalidate_after<T: Send + 'static, E: Send + 'static>(
        &self,
        keys: impl IntoIterator<Item = K>,
        write: impl Future<Output = Result<T, E>> + Send + 'static,
    ) -> Result<T, WriteError<E>> {
        let keys = self.stored_names(&Vec::from_iter(keys)).map_err(WriteError::Aborted)?;
        let (cache, under_way) = (self.clone(), self.settings.shared.invalidator.begin());
        let both = async move {
            let _under_way = under_way;
            // A task within the task, so that a panic in the write doesn't skip the invalidation.
            let written = tokio::spawn(write.in_current_span()).await;
            (written, cache.invalidate_stored(keys, Reach::Anything).await)
        };
        match tokio::spawn(both.in_current_span()).await {
            Ok((Ok(Ok(done)), invalidated)) => {
                invalidated.map(|()| done).map_err(WriteError::Invalidation)
            }
            Ok((Ok(Err(error)), _)) => Err(WriteError::Write(error)),
            Ok((Err(stopped), _)) | Err(stopped) => match stopped.try_into_panic() {
                Ok(panic) => std::panic::resume_unwind(panic),
                Err(_) => Err(WriteError::Aborted(Error::ShuttingDown)),
            },
        }
    }

    /// Invalidates every entry of this cache, at a cost that doesn't depend on their number.
    ///
    /// A filter is built anew. It fails as [`invalidate`](Self::invalidate) does.
    pub async fn clear(&self) -> Result<(), Error> {
        self.settings.shared.invalidator.clear(&self.settings.group, Reach::Anything).await
    }

    /// [`clear`](Self::clear), but the values that were [`set`](Self::set) stay.
    pub async fn clear_loaded(&self) -> Result<(), Error> {
        self.settings.shared.invalidator.clear(&self.settings.group, Reach::Loaded).await
    }

    fn stored_names<'k, Q: Key + ?Sized + 'k>(
        &self,
        keys: impl IntoIterator<Item = &'k Q>,
    ) -> Result<Vec<String>, Error> {
        keys.into_iter().map(|key| key.spell(|key| self.settings.naming.stored(key))).collect()
    }

    pub(super) async fn invalidate_stored(
        &self,
        keys: Vec<String>,
        reach: Reach,
    ) -> Result<(), Error> {
        let Settings { shared, group, counters, .. } = &*self.settings;
        counters.add(Count::Invalidation, keys.len() as u64);
        shared.invalidator.invalidate_keys(group, keys, reach).await
    }
}
