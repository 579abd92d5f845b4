//! A cache's options.

use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use futures_util::{Stream, StreamExt};
use serde::Serialize;
use serde::de::DeserializeOwned;
use tokio::task::JoinSet;
use xxhash_rust::xxh3::xxh3_64;

use super::codec::{Json, Raw};
use super::kept::KeptWarm;
use super::loader::{self, JobOf, Loader};
use super::{Cache, Codec, Loadable, TagsOf, TakeLease, Typed};
use crate::clock::LONGEST;
use crate::engine::{Engine, Job, Membership, Settings, Shared};
use crate::filter::{Filter, Scan, Upkeep};
use crate::key::Naming;
use crate::policy::Policy;
use crate::record::unique;
use crate::{BoxError, Consistency, Event, Key, Lease, Origin, SetupError};

/// Makes the loader, given the codec.
type MakeLoader<K, V> = Box<dyn FnOnce(Arc<dyn Codec<V>>) -> Loader<K> + Send + Sync>;

/// Builds a [`Cache`]. Only [`ttl`](Self::ttl) is required. Durations are capped at five years.
#[must_use]
pub struct CacheBuilder<K, V> {
    shared: Arc<Shared>,
    name: String,
    policy: Policy,
    absent_ttl: Option<Duration>,
    timeout: Option<Duration>,
    wait: Option<Duration>,
    keep_warm: Duration,
    settle: Duration,
    max_batch: usize,
    version: u32,
    whole_keys: bool,
    origin: Option<Origin>,
    default: Option<V>,
    tags: Option<TagsOf<K>>,
    loader: Option<MakeLoader<K, V>>,
    background_leases: Option<TakeLease<K>>,
    scan: Option<Box<dyn FnOnce(Naming) -> Scan + Send + Sync>>,
}

impl<K, V> CacheBuilder<K, V> {
    pub(crate) fn new(shared: Arc<Shared>, name: &str) -> Self {
        let (off, policy) = (Duration::ZERO, Policy::default());
        Self {
            shared,
            name: name.to_owned(),
            policy,
            absent_ttl: None,
            timeout: None,
            wait: None,
            keep_warm: off,
            settle: off,
            max_batch: 500,
            version: 0,
            whole_keys: false,
            origin: None,
            default: None,
            tags: None,
            loader: None,
            background_leases: None,
            scan: None,
        }
    }

    /// For the server, where a follower of the change log invalidates this cache. While `proof` doesn't
    /// hold, the filter rejects nothing, and an entry that is older than its lag is served only if it
    /// can't be loaded again.
    #[doc(hidden)]
    pub fn followed(mut self, proof: &crate::Proof) -> Self {
        self.policy.proof = Some(proof.clone());
        self
    }

    /// The longest that a value is served. A read in the last fifth of that starts a refresh.
    pub fn ttl(mut self, ttl: Duration) -> Self {
        self.policy.ttl = ttl.min(LONGEST);
        self
    }

    /// How long absence is cached: at most `ttl`. The default is 30 s.
    pub fn absent_ttl(mut self, ttl: Duration) -> Self {
        self.absent_ttl = Some(ttl);
        self
    }

    /// The largest share taken off a TTL at random, so that keys loaded together don't
    /// expire together. The default is 0.1.
    pub fn jitter(mut self, share: f64) -> Self {
        self.policy.jitter = share;
        self
    }

    /// The longest that a load runs. Then its future is dropped. The default is 10 s.
    pub fn timeout(mut self, timeout: Duration) -> Self {
        self.timeout = Some(timeout.min(LONGEST));
        self
    }

    /// The longest that a caller waits for a load. The default is `timeout`.
    pub fn wait(mut self, wait: Duration) -> Self {
        self.wait = Some(wait.min(LONGEST));
        self
    }

    /// How soon other processes see an invalidation. [`Consistency::Strict`] can't be
    /// combined with stale values, the filter or `spread`.
    pub fn consistency(mut self, consistency: Consistency) -> Self {
        self.policy.strict = consistency == Consistency::Strict;
        self
    }

    /// Logical expiry: for this long past its TTL, a value is served while one refresh runs.
    /// Once a refresh has failed, callers wait for the next load, unless
    /// [`stale_if_error`](Self::stale_if_error) covers them.
    pub fn stale_while_refresh(mut self, past_ttl: Duration) -> Self {
        self.policy.stale_while_refresh = past_ttl.min(LONGEST);
        self
    }

    /// For this long past its TTL, a value is served if its load fails or is shed.
    /// A value that was invalidated never is.
    pub fn stale_if_error(mut self, past_ttl: Duration) -> Self {
        self.policy.stale_if_error = past_ttl.min(LONGEST);
        self
    }

    /// The answer, never cached, when a read would otherwise fail.
    pub fn default(mut self, value: V) -> Self {
        self.default = Some(value);
        self
    }

    /// For this long after its last read, a key is refreshed before it expires, read or not.
    /// Each process keeps up to 50,000 of a cache's keys warm, until the cache is dropped or
    /// its `Seawall` shut down. While a key's refresh fails, tries grow up to 30 s apart.
    pub fn keep_warm(mut self, after_read: Duration) -> Self {
        self.keep_warm = after_read.min(LONGEST);
        self
    }

    /// For a cache without a loader, whose application loads for itself: `take` is given the lease
    /// of each key that [`keep_warm`](Self::keep_warm) finds due. It must not block.
    pub fn background_leases(mut self, take: impl Fn(K, Lease) + Send + Sync + 'static) -> Self {
        self.background_leases = Some(Arc::new(take));
        self
    }

    /// Whether to keep copies in the local tier. The default is true.
    pub fn local(mut self, local: bool) -> Self {
        self.policy.local = local;
        self
    }

    /// How many copies a hot key gets, on different nodes of the store. They are read only with
    /// [`local`](Self::local) off, since the local tier spares the store those reads altogether.
    pub fn spread(mut self, copies: usize) -> Self {
        self.policy.spread = copies;
        self
    }

    /// For an origin that is a lagging replica: each invalidation is repeated after this long.
    /// The process that invalidates does the repeating, so each one needs this on a cache of this
    /// name; for tags, on any cache. The longest such setting holds, until its cache is dropped.
    pub fn settle(mut self, lag: Duration) -> Self {
        self.settle = lag.min(LONGEST);
        self
    }

    /// The origin whose cap and breaker this cache shares with others.
    pub fn origin(mut self, origin: &Origin) -> Self {
        self.origin = Some(origin.clone());
        self
    }

    /// For a cache whose values come from many origins, as a web framework's do. It must take any load:
    ///
    /// - Without an [`origin`](Self::origin), it has a budget but no breaker.
    /// - Without a [`timeout`](Self::timeout), a lease lasts until it is dropped.
    /// - A caller who has waited out [`wait`](Self::wait) loads for itself, and stores nothing.
    pub fn any_origin(mut self) -> Self {
        self.policy.loads_after_wait = true;
        self
    }

    /// The most keys in one call to the batch loader. The default is 500.
    pub fn max_batch(mut self, keys: usize) -> Self {
        self.max_batch = keys;
        self
    }

    /// Names what the values mean. An entry made under another version is a miss, so change it
    /// when a loader changes in a way that still decodes. A cache without one shares with all.
    pub fn version(mut self, version: &str) -> Self {
        self.version = (xxh3_64(version.as_bytes()) as u32).max(1);
        self
    }

    /// Stores entries as `{namespace}:{key}`, without the cache's name. It is then up to you
    /// to keep different caches' keys apart.
    pub fn whole_keys(mut self) -> Self {
        self.whole_keys = true;
        self
    }

    /// A key's tags, at most 64, for [`Seawall::invalidate_tag`](crate::Seawall::invalidate_tag).
    /// They must depend on the key alone.
    pub fn tags(mut self, tags: impl Fn(&K) -> Vec<String> + Send + Sync + 'static) -> Self {
        self.tags = Some(Box::new(tags));
        self
    }
}

impl<K: Key + Clone + Send + Sync + 'static, V: Send + Sync + 'static> CacheBuilder<K, V> {
    /// Loads one key. It gives `Ok(None)` if the key doesn't exist, and may choose the TTL
    /// by giving an [`Expiring`](crate::Expiring).
    ///
    /// It may read other keys, of any cache, within its own task: use `join`, not `spawn`. A read
    /// in another task isn't known to be this loader's, so at a full cap it waits until it is shed.
    pub fn loader<F, L, E>(mut self, load: impl Fn(K) -> F + Send + Sync + 'static) -> Self
    where
        F: Future<Output = Result<L, E>> + Send + 'static,
        L: Loadable<Value = V>,
        E: Into<BoxError>,
    {
        let load = Arc::new(load);
        self.loader = Some(Box::new(|codec| {
            Loader::Single(Box::new(move |key| {
                let load = load.clone();
                loader::job(codec.clone(), move || load(key))
            }))
        }));
        self
    }

    /// Loads the keys that miss at about the same time, in one call. It gives the pairs that
    /// exist, in any order, each key spelled as it was asked for; a key left out is absent.
    /// If it leaves a key out and gives one that wasn't asked for, the batch fails.
    /// A batch that fails is split, so one bad key fails alone: see [`Fault`](crate::Fault).
    pub fn batch_loader<F, I, E>(
        mut self,
        load: impl Fn(Vec<K>) -> F + Send + Sync + 'static,
    ) -> Self
    where
        F: Future<Output = Result<I, E>> + Send + 'static,
        I: IntoIterator<Item = (K, V)>,
        E: Into<BoxError>,
    {
        self.loader = Some(Box::new(|codec| Loader::Batch(loader::batched(load, codec))));
        self
    }

    /// Turns on the Bloom filter, which answers for keys that don't exist without asking anyone.
    /// `keys` streams all that do. One process of the fleet calls it, at the start and about
    /// hourly. Invalidate a key after inserting it, or reads may find it absent until then.
    pub fn filter<S, E>(mut self, keys: impl Fn() -> S + Send + Sync + 'static) -> Self
    where
        S: Stream<Item = Result<K, E>> + Send + 'static,
        E: Into<BoxError>,
    {
        self.scan = Some(Box::new(|naming| {
            Box::new(move || {
                let naming = naming.clone();
                let hash = move |key: Result<K, E>| {
                    Ok(key.map_err(Into::into)?.spell(|key| naming.fleet_hash(key)))
                };
                keys().map(hash).boxed()
            })
        }));
        self
    }

    /// Finishes a cache whose values are stored as JSON.
    pub fn build(self) -> Result<Cache<K, V>, SetupError>
    where
        V: Serialize + DeserializeOwned,
    {
        self.build_with(Json)
    }

    /// Finishes a cache whose values are bytes, stored as they are.
    pub fn build_bytes(self) -> Result<Cache<K, V>, SetupError>
    where
        V: From<Vec<u8>> + AsRef<[u8]>,
    {
        self.build_with(Raw)
    }

    /// Finishes a cache whose values are stored in a format of your own.
    pub fn build_with(self, codec: impl Codec<V>) -> Result<Cache<K, V>, SetupError> {
        self.validate()?;
        let Self { shared, name, mut policy, version, max_batch, .. } = self;
        policy.absent_ttl = self.absent_ttl.unwrap_or(Duration::from_secs(30)).min(policy.ttl);
        policy.timeout = self.timeout.unwrap_or(policy.timeout);
        policy.lease_timeout =
            self.timeout.unwrap_or(if policy.loads_after_wait { LONGEST } else { policy.timeout });
        policy.wait = self.wait.unwrap_or(policy.timeout);

        let (origin, owner) = match self.origin {
            Some(origin) => (origin, "origin"),
            None if policy.loads_after_wait => {
                (Origin::builder(&name).without_breaker().build()?, "cache")
            }
            None => (Origin::builder(&name).build()?, "cache"),
        };
        shared.share_budget(&origin, format_args!("{owner}:{}", origin.name()));
        let membership = Arc::new(Membership { spread: policy.spread, settle: self.settle });
        let group = shared.local.group(&name);
        group.join(&membership);
        shared.local.tagged.join(&membership);
        let naming = Naming::new(&shared.local.keys, (!self.whole_keys).then_some(&name));
        let (id, lane, counters) = (unique(), origin.lane(&name), Default::default());
        let settings =
            Arc::new(Settings { id, shared, group, naming, version, policy, lane, counters });

        let (codec, cap): (Arc<dyn Codec<V>>, _) =
            (Arc::new(codec), settings.lane.max_concurrency());
        let (job, batching, warm_width): (Option<JobOf<K>>, _, _) =
            match self.loader.map(|make| make(codec.clone())) {
                None => (None, None, 1),
                Some(Loader::Single(job)) => (Some(job), None, cap.min(1024)),
                Some(Loader::Batch(loader)) => (
                    Some(Box::new(|key| Job::Batch(Box::new(key)))),
                    Some((loader, max_batch)),
                    max_batch * cap.min(4),
                ),
            };
        let typed = Typed {
            job,
            codec: codec.clone(),
            tags: self.tags,
            default: self.default.map(Arc::new),
            filter: self.scan.map(|scan| start_filter(&settings, scan(settings.naming.clone()))),
            kept_warm: (!self.keep_warm.is_zero()).then(|| KeptWarm::new(self.keep_warm)),
            background_leases: self.background_leases,
            warm_width,
            _membership: membership,
        };
        let decode = Box::new(move |bytes: &[u8]| {
            let value = codec.decode(bytes)?;
            let size = size_of::<V>() + codec.heap_size(&value, bytes.len());
            Ok((Arc::new(value) as _, size))
        });
        let engine = Arc::new(Engine::new(settings.clone(), decode, batching));
        Ok(Cache { settings, engine, typed: Arc::new(typed) })
    }

    fn validate(&self) -> Result<(), SetupError> {
        let (policy, check) = (&self.policy, SetupError::unless);
        let named = (1..=200).contains(&self.name.len()) && !self.name.contains(':');
        check(named, "name", "must be 1 to 200 bytes, without a colon")?;
        check(policy.ttl >= Duration::from_millis(1), "ttl", "must be set, to 1ms or more")?;
        check((0.0..1.0).contains(&policy.jitter), "jitter", "must be at least 0, and under 1")?;
        check(self.timeout != Some(Duration::ZERO), "timeout", "must be more than zero")?;
        check(self.wait != Some(Duration::ZERO), "wait", "must be more than zero")?;
        check((1..=64).contains(&policy.spread), "spread", "must be from 1 to 64")?;
        check((1..=100_000).contains(&self.max_batch), "max_batch", "must be from 1 to 100,000")?;
        let can_load =
            self.loader.is_some() || self.background_leases.is_some() || self.keep_warm.is_zero();
        check(can_load, "keep_warm", "needs a loader; add one, or leave it out")?;
        let in_runtime = self.scan.is_none() || tokio::runtime::Handle::try_current().is_ok();
        check(in_runtime, "filter", "is built by a task; build the cache inside a tokio runtime")?;
        for (option, used) in [
            ("stale_while_refresh", !policy.stale_while_refresh.is_zero()),
            ("stale_if_error", !policy.stale_if_error.is_zero()),
            ("filter", self.scan.is_some()),
            ("spread", policy.spread > 1),
        ] {
            let problem =
                "can give an old answer, which strict consistency forbids; drop one of them";
            check(!(policy.strict && used), option, problem)?;
        }
        Ok(())
    }
}

fn start_filter(settings: &Settings, scan: Scan) -> (Arc<Filter>, JoinSet<()>) {
    let Settings { shared, group, version, lane, .. } = settings;
    let (filter, alerts, cache) =
        (Arc::new(Filter::default()), shared.alerts.clone(), group.name.clone());
    let on_failure = move |cause: BoxError| {
        alerts.raise(Event::FilterFailed { cache: cache.clone(), cause: cause.to_string() });
    };
    let (invalidator, log) = (shared.invalidator.clone(), group.log.clone());
    let (nodes, store, log_key) = (shared.nodes.clone(), shared.store.clone(), log.key.clone());
    let upkeep = Upkeep {
        filter: filter.clone(),
        log: log.clone(),
        version: *version,
        scan,
        lane: lane.clone(),
        store: store.clone(),
        context: shared.context.clone(),
        is_owed: Box::new(move || invalidator.may_lack_keys(&log.key)),
        epoch: Box::new(move || nodes.epoch(store.node_of(&log_key))),
        on_failure: Box::new(on_failure),
    };
    (filter, upkeep.start())
}

impl<K, V> fmt::Debug for CacheBuilder<K, V> {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.debug_struct("CacheBuilder").field("name", &self.name).finish_non_exhaustive()
    }
}
