//! The entry point: one store, and what its caches share.

use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use futures_util::future::try_join_all;
use tokio::runtime::Handle;
use tokio::sync::broadcast;

use crate::clock::Clock;
use crate::engine::{Shared, StoreListener};
use crate::entry::class_of;
use crate::policy::{LEASE, RENEW_EVERY};
use crate::record::ttl_covering;
use crate::redlock::Redlock;
use crate::store::memory::MemoryStore;
use crate::store::{self, Context, Store, StoreStatus};
use crate::{CacheBuilder, Error, Event, HotKey, SetupError};

/// A connection to one store, and the local tier that its caches share. Cheap to clone.
///
/// It runs on the caller's tokio runtime, which needs its time driver.
#[derive(Clone)]
pub struct Seawall {
    shared: Arc<Shared>,
}

/// Builds a [`Seawall`].
#[derive(Clone)]
#[must_use]
pub struct SeawallBuilder {
    namespace: String,
    max_lag: Duration,
    local_size: usize,
    redlock: Vec<String>,
    connect_timeout: Duration,
}

/// How the store and the local tier are doing.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Status {
    /// The store.
    pub store: StoreStatus,
    /// The number of Redlock servers.
    pub redlock_servers: usize,
    /// How many of them answer.
    pub redlock_servers_up: usize,
    /// The longest that a local copy is trusted without word from the store.
    pub max_lag: Duration,
    /// The longest that a key waits for a loading process that has died.
    pub takeover: Duration,
    /// Invalidations that have failed, and are being retried.
    pub pending_invalidations: usize,
    /// Keys in the local tier.
    pub local_entries: usize,
    /// The memory that they are reckoned to hold.
    pub local_bytes: usize,
}

impl Seawall {
    /// Begins a `Seawall` with settings of your own.
    pub fn builder() -> SeawallBuilder {
        SeawallBuilder {
            namespace: "sw".into(),
            max_lag: Duration::from_secs(2),
            local_size: 128 << 20,
            redlock: Vec::new(),
            connect_timeout: store::PROBE_EVERY,
        }
    }

    /// [`SeawallBuilder::connect`] with the default settings.
    pub async fn connect(url: &str) -> Result<Self, SetupError> {
        Self::builder().connect(url).await
    }

    /// [`SeawallBuilder::in_process`] with the default settings.
    pub fn in_process() -> Self {
        Self::builder().in_process().expect("the default settings are valid")
    }

    /// Begins a cache. Its entries are stored as `{namespace}:{name}:{key}`, and are shared
    /// with every cache of that name on the store.
    ///
    /// Build each cache once and clone it: outside a per-worker app factory, for instance.
    /// Two that are built with one name on one `Seawall` displace each other's local copies.
    pub fn cache<K, V>(&self, name: &str) -> CacheBuilder<K, V> {
        CacheBuilder::new(self.shared.clone(), name)
    }

    /// Invalidates every entry with this tag, in every cache, at a cost that doesn't depend on their
    /// number. `NAME:*` also invalidates every [dependency](crate::depends_on) `NAME:…`.
    ///
    /// It fails as [`Cache::invalidate`](crate::Cache::invalidate) does.
    pub async fn invalidate_tag(&self, tag: &str) -> Result<(), Error> {
        self.invalidate_tags([tag]).await
    }

    /// [`invalidate_tag`](Self::invalidate_tag) for several tags at once.
    pub async fn invalidate_tags(
        &self,
        tags: impl IntoIterator<Item = impl AsRef<str>>,
    ) -> Result<(), Error> {
        let keys = tags
            .into_iter()
            .map(|tag| self.shared.tag_key(tag.as_ref()))
            .collect::<Result<_, _>>()?;
        self.shared.invalidator.invalidate_tags(keys).await
    }

    /// For the server's follower of a change log: see [`CacheBuilder::followed`].
    #[doc(hidden)]
    pub fn proof(&self, lag: Duration) -> crate::Proof {
        crate::Proof::new(self.shared.clock, lag)
    }

    /// For the same: the processes that give one `name` elect one of them.
    #[doc(hidden)]
    pub fn election(&self, name: &str) -> crate::Election {
        crate::Election::new(self.shared.clone(), name)
    }

    /// This process's most read keys, hottest first; at most 100.
    pub fn hot_keys(&self) -> Vec<HotKey> {
        self.shared.hot.top(self.shared.clock.now())
    }

    /// How the store and the local tier are doing.
    pub fn status(&self) -> Status {
        let (local_entries, local_bytes) = self.shared.local.tier.usage();
        let pending_invalidations = self.shared.invalidator.pending();
        let (tick, redlock) = (self.shared.store.tick(), self.shared.redlock.as_ref());
        Status {
            store: self.shared.store.status(),
            redlock_servers: redlock.map_or(0, |redlock| redlock.servers.len()),
            redlock_servers_up: redlock.map_or(0, Redlock::servers_up),
            max_lag: self.shared.context.max_lag,
            takeover: ttl_covering(LEASE, tick) + tick.max(RENEW_EVERY),
            pending_invalidations,
            local_entries,
            local_bytes,
        }
    }

    /// The events from now on. Each is also logged through `tracing`.
    pub fn events(&self) -> broadcast::Receiver<Event> {
        self.shared.alerts.subscribe()
    }

    /// Call this before the process exits. It ends the loads that hold leases, releases those,
    /// and waits for the invalidations that are under way, pending or due to be repeated. It takes
    /// at most about five seconds, and fails if an invalidation still hasn't landed.
    /// `keep_warm` ends for good.
    pub async fn shutdown(&self) -> Result<(), Error> {
        self.shared.shutdown().await
    }
}

impl SeawallBuilder {
    /// The prefix of every key in the store. The default is `sw`.
    pub fn namespace(mut self, namespace: &str) -> Self {
        self.namespace = namespace.into();
        self
    }

    /// How long a local copy is trusted without word from the store. The default is 2 s.
    pub fn max_lag(mut self, max_lag: Duration) -> Self {
        self.max_lag = max_lag;
        self
    }

    /// The bytes that the local tier may hold, for all caches together. The default is 128 MiB.
    pub fn local_size(mut self, bytes: usize) -> Self {
        self.local_size = bytes;
        self
    }

    /// URLs of independent Redis servers. A load also takes a lock on a majority of them,
    /// so that it stays single while the store is lost.
    pub fn redlock(mut self, urls: impl IntoIterator<Item = impl Into<String>>) -> Self {
        self.redlock = urls.into_iter().map(Into::into).collect();
        self
    }

    /// For the server's commands that are of no use without the store. `connect` then waits up to
    /// ten seconds for a node that is slow to answer, in place of one. It never waits for one that refuses.
    #[doc(hidden)]
    pub fn wait_for_slow_nodes(mut self) -> Self {
        self.connect_timeout = store::LONGEST_PROBE;
        self
    }

    /// Connects to the store at `url`: `redis://`, `rediss://`, `redis+cluster://H:P,H:P`,
    /// `redis+sentinel://H:P,H:P/NAME` or `memcached://H:P,H:P`.
    ///
    /// A store that is down is no error: reads go to the origin until it answers.
    /// A wrong URL or password is one.
    pub async fn connect(self, url: &str) -> Result<Seawall, SetupError> {
        let (listener, context) = self.prepare(Clock::real())?;
        let open = async |option, url: &str, context| {
            let opened = store::connect(url, context).await;
            opened.map_err(|cause| SetupError::new(option, format!("can't be used: {cause}")))
        };
        let unheard = context.without_listener();
        let mut opening = vec![open("store", url, context.clone())];
        for url in &self.redlock {
            opening.push(open("redlock", url, unheard.clone()));
        }
        let mut servers = try_join_all(opening).await?;
        let store = servers.remove(0);
        let status = store.status();
        if !status.pushes && status.nodes_up > 0 {
            let (kind, max_lag) = (status.kind, self.max_lag);
            tracing::info!("{kind} can't push: waiters poll, and local copies live {max_lag:?}");
        }
        let redlock = (!servers.is_empty()).then_some(Redlock { servers });
        let shared = Shared::new(&listener, (store, context), redlock, Some(Handle::current()));
        shared.nodes.all_checked().await;
        Ok(Seawall { shared: Arc::new(shared) })
    }

    /// Uses a store inside this process. It suits a single process, and tests: it follows
    /// tokio's paused time. It takes half of `local_size`, and at least room for one largest value.
    pub fn in_process(mut self) -> Result<Seawall, SetupError> {
        let problem = "guards a shared store; set `store`, or leave it out";
        SetupError::unless(self.redlock.is_empty(), "redlock", problem)?;
        let capacity = (self.local_size / 2).max(crate::MAX_VALUE_LEN + (1 << 20));
        self.local_size = self.local_size.min(capacity);
        let (listener, context) = self.prepare(Clock::pausable())?;
        let store = Arc::new(MemoryStore::new(capacity, class_of, context.clone()));
        Ok(Seawall { shared: Arc::new(Shared::new(&listener, (store, context), None, None)) })
    }

    /// For Seawall's own tests.
    #[doc(hidden)]
    pub fn over(self, open: impl FnOnce(Context) -> Arc<dyn Store>) -> Result<Seawall, SetupError> {
        let (listener, context) = self.prepare(Clock::pausable())?;
        let store = open(context.clone());
        let shared = Shared::new(&listener, (store, context), None, Some(Handle::current()));
        Ok(Seawall { shared: Arc::new(shared) })
    }

    fn prepare(&self, clock: Clock) -> Result<(Arc<StoreListener>, Context), SetupError> {
        let plain = |letter: char| !letter.is_control() && !"{} ".contains(letter);
        SetupError::unless(
            (1..=128).contains(&self.namespace.len()) && self.namespace.chars().all(plain),
            "namespace",
            "must be 1 to 128 bytes, without spaces or braces; try `sw`",
        )?;
        SetupError::unless(
            (Duration::from_millis(50)..=Duration::from_secs(3600)).contains(&self.max_lag),
            "max_lag",
            "must be from 50ms to 1h; for no lag at all, use strict consistency",
        )?;
        let distinct = self.redlock.iter().collect::<std::collections::HashSet<_>>().len();
        SetupError::unless(distinct == self.redlock.len(), "redlock", "names a server twice")?;
        let listener = Arc::new(StoreListener::new(&self.namespace, self.local_size));
        let (max_lag, connect_timeout) = (self.max_lag, self.connect_timeout);
        Ok((listener.clone(), Context { clock, max_lag, connect_timeout, listener }))
    }
}

impl fmt::Debug for Seawall {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.debug_struct("Seawall").field("status", &self.status()).finish()
    }
}

/// Leaves out the URLs, which can hold passwords.
impl fmt::Debug for SeawallBuilder {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.debug_struct("SeawallBuilder")
            .field("namespace", &self.namespace)
            .field("max_lag", &self.max_lag)
            .field("local_size", &self.local_size)
            .finish_non_exhaustive()
    }
}
