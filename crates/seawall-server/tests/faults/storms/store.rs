//! A store, and the links that the servers reach it by.

use seawall_testkit::{Cluster, Link, Memcached, Redis, eventually};

use super::SERVERS;

pub struct Store {
    pub name: &'static str,
    pub nodes: Vec<Node>,
    /// One for each server. A cluster tells all its clients the same addresses, so there it is
    /// one for each node.
    pub links: Vec<Link>,
}

pub enum Node {
    Redis(Redis),
    Shard(Redis),
    Memcached(Memcached),
}

impl Store {
    pub async fn redis() -> Self {
        let redis = Redis::start().await;
        let links = links_to([redis.port(); SERVERS]).await;
        Self { name: "Redis", nodes: vec![Node::Redis(redis)], links }
    }

    /// One node, since servers that knew several by different addresses would share out keys
    /// differently.
    pub async fn memcached() -> Self {
        let memcached = Memcached::start().await;
        let links = links_to([memcached.port(); SERVERS]).await;
        Self { name: "Memcached", nodes: vec![Node::Memcached(memcached)], links }
    }

    pub async fn cluster() -> Self {
        let Cluster { nodes } = Cluster::start().await;
        let links = links_to(Vec::from_iter(nodes.iter().map(Redis::port))).await;
        for (node, link) in nodes.iter().zip(&links) {
            node.run(&["CONFIG", "SET", "cluster-announce-port", &link.port().to_string()]).await;
            node.run(&["CONFIG", "REWRITE"]).await;
        }
        for node in &nodes {
            eventually("every node gives out the links' ports", async || {
                let known: String = node.query(&["CLUSTER", "NODES"]).await;
                links.iter().all(|link| known.contains(&format!(":{}@", link.port())))
            })
            .await;
        }
        Self { name: "Cluster", nodes: nodes.into_iter().map(Node::Shard).collect(), links }
    }

    pub fn shares_links(&self) -> bool {
        matches!(self.nodes[0], Node::Shard(_))
    }

    pub fn url_for(&self, server: usize) -> String {
        let address = |link: &Link| format!("127.0.0.1:{}", link.port());
        match self.nodes[0] {
            Node::Redis(_) => format!("redis://{}", address(&self.links[server])),
            Node::Memcached(_) => format!("memcached://{}", address(&self.links[server])),
            Node::Shard(_) => {
                let seeds = Vec::from_iter(self.links.iter().map(address));
                format!("redis+cluster://{}", seeds.join(","))
            }
        }
    }
}

async fn links_to(ports: impl IntoIterator<Item = u16>) -> Vec<Link> {
    futures_util::future::join_all(ports.into_iter().map(Link::to)).await
}

impl Node {
    pub fn kill(&mut self) {
        match self {
            Self::Redis(redis) | Self::Shard(redis) => redis.kill(),
            Self::Memcached(memcached) => memcached.kill(),
        }
    }

    pub async fn restart(&mut self) {
        match self {
            Self::Redis(redis) | Self::Shard(redis) => redis.restart().await,
            Self::Memcached(memcached) => memcached.restart().await,
        }
    }

    pub fn freeze(&self) {
        match self {
            Self::Redis(redis) | Self::Shard(redis) => redis.freeze(),
            Self::Memcached(memcached) => memcached.freeze(),
        }
    }

    pub fn thaw(&self) {
        match self {
            Self::Redis(redis) | Self::Shard(redis) => redis.thaw(),
            Self::Memcached(memcached) => memcached.thaw(),
        }
    }

    /// A cluster's node refuses commands for a while after it is back.
    pub async fn await_service(&self) {
        if let Self::Shard(redis) = self {
            eventually("the node has rejoined its cluster", async || {
                redis.query::<String>(&["CLUSTER", "INFO"]).await.contains("cluster_state:ok")
            })
            .await;
        }
    }
}
