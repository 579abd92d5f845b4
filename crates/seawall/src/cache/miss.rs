//! A read that this process's memory couldn't answer: the filter before the engine, and the counts
//! and the default after it.

use futures_util::TryFutureExt;

use super::{Answer, Cache, downcast};
use crate::clock::Time;
use crate::engine::{EntryKey, Job, Parent, Reply, Request, Settings};
use crate::origin::Priority;
use crate::stats::Count;
use crate::{Error, Event, Key, Lease, Source};

pub(super) struct Miss<'a, K, V> {
    cache: &'a Cache<K, V>,
    key: K,
    hash: u64,
    began: Time,
    /// A few of the keys that the filter lacks are read anyway, to find rows that it has missed.
    is_spot_check: bool,
}

impl<'a, K: Key + Clone + Send + Sync + 'static, V: Send + Sync + 'static> Miss<'a, K, V> {
    /// Gives `None` if the filter rejects the key.
    pub fn begin(cache: &'a Cache<K, V>, key: K) -> Result<Option<(Self, EntryKey)>, Error> {
        let (entry_key, began) = (cache.entry_key(&key)?, cache.settings.shared.clock.no_earlier());
        let spot_check =
            cache.filter_lacking(&key, began).map(|filter| filter.take_spot_check(began));
        let miss =
            Self { cache, key, hash: entry_key.hash, began, is_spot_check: spot_check.is_some() };
        if spot_check == Some(false) {
            miss.count(Count::Filtered);
            return Ok(None);
        }
        Ok(Some((miss, entry_key)))
    }

    pub fn end(self, reply: Result<Reply, Error>) -> Result<(Answer<V>, Option<Lease>), Error> {
        let Reply { value, source, stale, until, lease, .. } =
            match (reply, &self.cache.typed.default) {
                (Ok(reply), _) => reply,
                (Err(Error::NotCached), _) => {
                    self.count(Count::Uncached);
                    return Err(Error::NotCached);
                }
                (Err(error), None) => {
                    self.count(Count::Error);
                    return Err(error);
                }
                (Err(_), default) => {
                    self.count(Count::Default);
                    return Ok((
                        Answer { value: default.clone(), source: Source::Default, stale: false },
                        None,
                    ));
                }
            };
        match source {
            // It is counted when the lease ends.
            Source::Origin if lease.is_some() => {}
            Source::Origin => self.count(Count::LoadedRead),
            Source::Local => self.count(Count::LocalHit),
            _ => self.count(Count::StoreHit),
        }
        self.cache.count_kind(value.is_none() && lease.is_none(), stale);
        // A set value has no end that this process knows of, and is no row.
        if value.is_some() && until != Time::NEVER {
            if self.is_spot_check {
                self.cache.add_missed_row(&self.key)?;
            }
            self.cache.keep_warm(self.key, self.hash, until);
        }
        Ok((Answer { value: value.map(downcast), source, stale }, lease))
    }

    fn count(&self, read: Count) {
        self.key.spell(|key| self.cache.count(read, self.hash, key, self.began));
    }
}

impl<K: Key + Clone + Send + Sync + 'static, V: Send + Sync + 'static> Cache<K, V> {
    pub(super) fn request(&self) -> Request {
        Request::new(Priority::Caller, self.settings.policy.wait, Parent::current())
    }

    pub(super) fn filtered() -> Answer<V> {
        Self::answer(None, Source::Filter, false)
    }

    /// Does for a value that an application has loaded what [`Miss::end`] does for any other.
    pub(super) fn note_filled(&self, key: K) -> Result<(), Error> {
        self.add_missed_row(&key)?;
        if let Some(kept) = &self.typed.kept_warm {
            let hash = key.spell(|key| self.settings.naming.hash(key));
            // The refresh of a key that is kept already isn't a read of it.
            if !kept.has(hash) {
                self.keep_warm(key, hash, Time::ZERO);
            }
        }
        Ok(())
    }

    fn add_missed_row(&self, key: &K) -> Result<(), Error> {
        let Settings { shared, group, counters, .. } = &*self.settings;
        if self.filter_lacking(key, shared.clock.now()).is_some() {
            let key = self.entry_key(key)?;
            shared.invalidator.add_to_filter(group, &key.name);
            counters.count(Count::FilterMiss);
            let (cache, key) = self.settings.names(&key);
            shared.alerts.raise(Event::FilterMissedRow { cache, key });
        }
        Ok(())
    }

    pub(super) fn read_through(&self, key: K) -> impl Future<Output = Result<Answer<V>, Error>> {
        self.read_as(key, self.request())
    }

    pub(super) fn read_as(
        &self,
        key: K,
        request: Request,
    ) -> impl Future<Output = Result<Answer<V>, Error>> {
        let read = |typed: &K, key, request| {
            let typed = typed.clone();
            self.engine
                .get(key, request, || self.typed.job.as_ref().map_or(Job::Peek, |job| job(typed)))
        };
        self.miss(key, request, read).map_ok(|(answer, _)| answer)
    }

    /// `read` passes the request to the engine.
    pub(super) async fn miss<F: Future<Output = Result<Reply, Error>>>(
        &self,
        key: K,
        request: Request,
        read: impl FnOnce(&K, EntryKey, Request) -> F,
    ) -> Result<(Answer<V>, Option<Lease>), Error> {
        let Some((miss, key)) = Miss::begin(self, key)? else {
            return Ok((Self::filtered(), None));
        };
        let reply = read(&miss.key, key, request).await;
        miss.end(reply)
    }
}
