//! Each kind of store, with what the library should make of it.

use std::ops::{Deref, DerefMut};

use seawall_testkit::{AnyStore, Certificates, Cluster, Memcached, Redis, Sentinel, Twemproxy};
use tokio::sync::Mutex;

/// Held by cases that keep a core busy. Together they would starve a server past its deadline.
pub static HEAVY: Mutex<()> = Mutex::const_new(());

pub struct Backend {
    pub url: String,
    pub pushes: bool,
    pub nodes: usize,
    servers: AnyStore,
}

impl Deref for Backend {
    type Target = AnyStore;

    fn deref(&self) -> &AnyStore {
        &self.servers
    }
}

impl DerefMut for Backend {
    fn deref_mut(&mut self) -> &mut AnyStore {
        &mut self.servers
    }
}

impl Backend {
    pub async fn redis() -> Self {
        let redis = Redis::start().await;
        Self { url: redis.url(), pushes: true, nodes: 1, servers: AnyStore::Redis(redis) }
    }

    pub async fn redis_over_tls(certificates: &Certificates) -> Self {
        let redis = Redis::with_tls(certificates, "requirepass secret").await;
        let url = format!("rediss://:secret@localhost:{}", redis.tls_port());
        Self { url, pushes: true, nodes: 1, servers: AnyStore::Redis(redis) }
    }

    pub async fn redis_without_client() -> Self {
        let redis = Redis::with_config("user app on >secret ~* +@all -client").await;
        let url = redis.url().replace("//", "//app:secret@");
        Self { url, pushes: false, nodes: 1, servers: AnyStore::Redis(redis) }
    }

    pub async fn cluster() -> Self {
        let cluster = Cluster::start().await;
        Self { url: cluster.url(), pushes: true, nodes: 3, servers: AnyStore::Cluster(cluster) }
    }

    pub async fn sentinel() -> Self {
        let sentinel = Sentinel::start().await;
        Self { url: sentinel.url(), pushes: true, nodes: 1, servers: AnyStore::Sentinel(sentinel) }
    }

    pub async fn twemproxy() -> Self {
        let proxy = Twemproxy::start().await;
        Self { url: proxy.url(), pushes: false, nodes: 1, servers: AnyStore::Twemproxy(proxy) }
    }

    pub async fn memcached(nodes: usize) -> Self {
        let mut servers = Vec::new();
        for _ in 0..nodes {
            servers.push(Memcached::start().await);
        }
        let url = Memcached::url_of(&servers);
        Self { url, pushes: false, nodes, servers: AnyStore::Memcached(servers) }
    }

    /// The port of a store that has only one.
    pub fn port(&self) -> u16 {
        self.url.rsplit(':').next().unwrap().parse().unwrap()
    }

    /// Deletes a key as any other client would.
    pub async fn delete(&self, key: &str) {
        for redis in self.primaries() {
            // A cluster's other nodes answer MOVED.
            let _ = redis.try_query::<()>(&["DEL", key]).await;
        }
        for memcached in self.memcacheds() {
            memcached.query(&format!("delete {key}")).await;
        }
    }

    /// How many keys each node has been asked for and found.
    pub async fn hits(&self) -> Vec<u64> {
        let mut hits = Vec::new();
        for redis in self.primaries() {
            hits.push(redis.info("keyspace_hits").await.unwrap().parse().unwrap());
        }
        for memcached in self.memcacheds() {
            hits.push(memcached.stat("get_hits").await);
        }
        hits
    }
}

/// Runs the named async functions at once on one store, and names those that fail.
/// They mostly wait, and a store takes seconds to start.
macro_rules! run_together {
    ($argument:expr; $($case:ident),+ $(,)?) => {{
        use futures_util::FutureExt;
        let cases = [$(
            std::panic::AssertUnwindSafe($case($argument))
                .catch_unwind()
                .map(|outcome| outcome.err().map(|_| stringify!($case)))
                .boxed_local()
        ),+];
        let failed = Vec::from_iter(futures_util::future::join_all(cases).await.into_iter().flatten());
        assert!(failed.is_empty(), "failed: {failed:?}");
    }};
}
pub(crate) use run_together;

/// A test for each network store, which passes its [`Backend`] to `$suite`.
macro_rules! on_every_store {
    ($suite:path) => {
        $crate::backend::on_every_store! { $suite:
            on_redis => redis(),
            on_redis_with_client_denied => redis_without_client(),
            on_cluster => cluster(),
            on_sentinel => sentinel(),
            on_twemproxy => twemproxy(),
            on_one_memcached => memcached(1),
            on_three_memcacheds => memcached(3),
        }

        #[tokio::test(flavor = "multi_thread")]
        async fn on_redis_over_tls() {
            let test = concat!(module_path!(), "::on_redis_over_tls");
            if let Some(certificates) = $crate::tls::trusted_certificates(test) {
                $suite($crate::backend::Backend::redis_over_tls(&certificates).await).await;
            }
        }
    };
    ($suite:path: $($test:ident => $start:ident($($argument:expr)?),)+) => {$(
        #[tokio::test(flavor = "multi_thread")]
        async fn $test() {
            $suite($crate::backend::Backend::$start($($argument)?).await).await;
        }
    )+};
}
pub(crate) use on_every_store;
