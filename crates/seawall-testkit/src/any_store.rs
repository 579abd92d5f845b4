//! Each kind of store, behind one face.

use std::slice;

use crate::{Cluster, Daemon, Memcached, Redis, Sentinel, Twemproxy};

#[allow(clippy::large_enum_variant, reason = "a test has one")]
pub enum AnyStore {
    Redis(Redis),
    Cluster(Cluster),
    Sentinel(Sentinel),
    Twemproxy(Twemproxy),
    Memcached(Vec<Memcached>),
}

impl AnyStore {
    /// The URL, without any password.
    pub fn url(&self) -> String {
        match self {
            Self::Redis(redis) => redis.url(),
            Self::Cluster(cluster) => cluster.url(),
            Self::Sentinel(sentinel) => sentinel.url(),
            Self::Twemproxy(proxy) => proxy.url(),
            Self::Memcached(servers) => Memcached::url_of(servers),
        }
    }

    /// The Redis servers that hold keys.
    pub fn primaries(&self) -> &[Redis] {
        match self {
            Self::Redis(redis) => slice::from_ref(redis),
            Self::Cluster(cluster) => &cluster.nodes,
            Self::Sentinel(sentinel) => slice::from_ref(&sentinel.primary),
            Self::Twemproxy(proxy) => &proxy.backends,
            Self::Memcached(_) => &[],
        }
    }

    pub fn memcacheds(&self) -> &[Memcached] {
        if let Self::Memcached(servers) = self { servers } else { &[] }
    }

    /// The servers that hold keys, of either kind.
    pub fn nodes(&self) -> impl Iterator<Item = &Daemon> {
        self.primaries().iter().map(|it| &**it).chain(self.memcacheds().iter().map(|it| &**it))
    }

    pub fn nodes_mut(&mut self) -> Vec<&mut Daemon> {
        match self {
            Self::Redis(redis) => vec![redis],
            Self::Cluster(cluster) => cluster.nodes.iter_mut().map(|it| &mut **it).collect(),
            Self::Sentinel(sentinel) => vec![&mut sentinel.primary],
            Self::Twemproxy(proxy) => proxy.backends.iter_mut().map(|it| &mut **it).collect(),
            Self::Memcached(servers) => servers.iter_mut().map(|it| &mut **it).collect(),
        }
    }

    pub fn kill(&mut self) {
        self.nodes_mut().into_iter().for_each(Daemon::kill);
    }

    pub async fn restart(&mut self) {
        for node in self.nodes_mut() {
            node.restart().await;
        }
    }

    pub fn freeze(&self) {
        self.nodes().for_each(Daemon::freeze);
    }

    pub fn thaw(&self) {
        self.nodes().for_each(Daemon::thaw);
    }
}
