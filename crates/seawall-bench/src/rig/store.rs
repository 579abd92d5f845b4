//! Each kind of store, behind the few things that measurements do to one.

use std::ops::{Deref, DerefMut};

use clap::ValueEnum;
use seawall_testkit::{AnyStore, Cluster, Memcached, Redis, Sentinel, Twemproxy};

#[derive(Clone, Copy, Debug, PartialEq, ValueEnum)]
pub enum StoreKind {
    Redis,
    Cluster,
    Sentinel,
    Twemproxy,
    Memcached,
}

pub struct Store(AnyStore);

impl Deref for Store {
    type Target = AnyStore;

    fn deref(&self) -> &AnyStore {
        &self.0
    }
}

impl DerefMut for Store {
    fn deref_mut(&mut self) -> &mut AnyStore {
        &mut self.0
    }
}

impl Store {
    pub async fn start(kind: StoreKind) -> Self {
        Self(match kind {
            StoreKind::Redis => AnyStore::Redis(Redis::start().await),
            StoreKind::Cluster => AnyStore::Cluster(Cluster::start().await),
            StoreKind::Sentinel => AnyStore::Sentinel(Sentinel::start().await),
            StoreKind::Twemproxy => AnyStore::Twemproxy(Twemproxy::start().await),
            StoreKind::Memcached => AnyStore::Memcached(vec![Memcached::start().await]),
        })
    }

    /// The port that all traffic goes to. Cluster and Sentinel send clients on to others,
    /// so no relay can stand before them.
    pub fn only_port(&self) -> Option<u16> {
        match &self.0 {
            AnyStore::Redis(redis) => Some(redis.port()),
            AnyStore::Twemproxy(proxy) => Some(proxy.port()),
            AnyStore::Memcached(servers) => Some(servers[0].port()),
            AnyStore::Cluster(_) | AnyStore::Sentinel(_) => None,
        }
    }

    /// The URL of a relay to [`only_port`](Self::only_port).
    pub fn url_through(&self, relay: u16) -> String {
        format!("{}:{relay}", self.url().rsplit_once(':').unwrap().0)
    }

    /// Commands so far. Redis counts a script and also each command in it.
    pub async fn commands(&self) -> f64 {
        if let [memcached] = self.memcacheds() {
            let mut commands = 0;
            for name in ["cmd_get", "cmd_set", "delete_hits", "delete_misses"] {
                commands += memcached.stat(name).await;
            }
            return commands as f64;
        }
        let mut commands = 0.0;
        for redis in self.primaries() {
            let stats: String = redis.query(&["INFO", "commandstats"]).await;
            let calls = |line: &str| line.split(['=', ',']).nth(1)?.parse::<f64>().ok();
            // Asking costs an `INFO`, and the `CLIENT SETINFO` of its connection.
            let is_ours = |line: &str| line.contains("_info:") || line.contains("setinfo:");
            commands += stats.lines().filter(|it| !is_ours(it)).filter_map(calls).sum::<f64>();
        }
        commands
    }

    pub async fn keys(&self) -> f64 {
        if let [memcached] = self.memcacheds() {
            return memcached.stat("curr_items").await as f64;
        }
        let mut keys = 0.0;
        for redis in self.primaries() {
            keys += redis.query::<f64>(&["DBSIZE"]).await;
        }
        keys
    }
}
