//! Each kind of store, behind the few things that measurements do to one.

use std::slice;

use clap::ValueEnum;
use seawall_testkit::{Cluster, Memcached, Redis, Sentinel, Twemproxy};

#[derive(Clone, Copy, Debug, PartialEq, ValueEnum)]
pub enum StoreKind {
    Redis,
    Cluster,
    Sentinel,
    Twemproxy,
    Memcached,
}

pub enum Store {
    Redis(Box<Redis>),
    Cluster(Cluster),
    Sentinel(Box<Sentinel>),
    Twemproxy(Box<Twemproxy>),
    Memcached(Box<Memcached>),
}

impl Store {
    pub async fn start(kind: StoreKind) -> Self {
        match kind {
            StoreKind::Redis => Self::Redis(Redis::start().await.into()),
            StoreKind::Cluster => Self::Cluster(Cluster::start().await),
            StoreKind::Sentinel => Self::Sentinel(Sentinel::start().await.into()),
            StoreKind::Twemproxy => Self::Twemproxy(Twemproxy::start().await.into()),
            StoreKind::Memcached => Self::Memcached(Memcached::start().await.into()),
        }
    }

    pub fn url(&self) -> String {
        match self {
            Self::Redis(redis) => redis.url(),
            Self::Cluster(cluster) => cluster.url(),
            Self::Sentinel(sentinel) => sentinel.url(),
            Self::Twemproxy(proxy) => proxy.url(),
            Self::Memcached(memcached) => memcached.url(),
        }
    }

    /// The port that all traffic goes to. Cluster and Sentinel send clients on to others,
    /// so no relay can stand before them.
    pub fn only_port(&self) -> Option<u16> {
        match self {
            Self::Redis(redis) => Some(redis.port()),
            Self::Twemproxy(proxy) => Some(proxy.port()),
            Self::Memcached(memcached) => Some(memcached.port()),
            Self::Cluster(_) | Self::Sentinel(_) => None,
        }
    }

    /// The URL of a relay to [`only_port`](Self::only_port).
    pub fn url_through(&self, relay: u16) -> String {
        format!("{}:{relay}", self.url().rsplit_once(':').unwrap().0)
    }

    /// The Redis servers that take writes.
    fn primaries(&mut self) -> &mut [Redis] {
        match self {
            Self::Redis(redis) => slice::from_mut(redis),
            Self::Cluster(cluster) => &mut cluster.nodes,
            Self::Sentinel(sentinel) => slice::from_mut(&mut sentinel.primary),
            Self::Twemproxy(proxy) => &mut proxy.backends,
            Self::Memcached(_) => &mut [],
        }
    }

    /// Commands so far. Redis counts a script and also each command in it.
    pub async fn commands(&mut self) -> f64 {
        if let Self::Memcached(memcached) = self {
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

    pub async fn keys(&mut self) -> f64 {
        if let Self::Memcached(memcached) = self {
            return memcached.stat("curr_items").await as f64;
        }
        let mut keys = 0.0;
        for redis in self.primaries() {
            keys += redis.query::<f64>(&["DBSIZE"]).await;
        }
        keys
    }

    pub fn kill(&mut self) {
        match self {
            Self::Memcached(memcached) => memcached.kill(),
            _ => self.primaries().iter_mut().for_each(Redis::kill),
        }
    }

    pub fn freeze(&mut self) {
        match self {
            Self::Memcached(memcached) => memcached.freeze(),
            _ => self.primaries().iter().for_each(Redis::freeze),
        }
    }

    pub fn thaw(&mut self) {
        match self {
            Self::Memcached(memcached) => memcached.thaw(),
            _ => self.primaries().iter().for_each(Redis::thaw),
        }
    }
}
