//! A store, and the links that the servers reach it by.

use seawall_testkit::{AnyStore, Cluster, Link, Memcached, Redis, eventually};

use super::SERVERS;

pub struct Store {
    pub name: &'static str,
    pub servers: AnyStore,
    /// One for each server. A cluster tells all its clients the same addresses, so there it is
    /// one for each node.
    pub links: Vec<Link>,
}

impl Store {
    pub async fn redis() -> Self {
        let redis = Redis::start().await;
        let links = links_to([redis.port(); SERVERS]).await;
        Self { name: "Redis", servers: AnyStore::Redis(redis), links }
    }

    /// One node, since servers that knew several by different addresses would share out keys
    /// differently.
    pub async fn memcached() -> Self {
        let memcached = Memcached::start().await;
        let links = links_to([memcached.port(); SERVERS]).await;
        Self { name: "Memcached", servers: AnyStore::Memcached(vec![memcached]), links }
    }

    pub async fn cluster() -> Self {
        let Cluster { nodes } = Cluster::start().await;
        let links = links_to(Vec::from_iter(nodes.iter().map(|node| node.port()))).await;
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
        Self { name: "Cluster", servers: AnyStore::Cluster(Cluster { nodes }), links }
    }

    pub fn shares_links(&self) -> bool {
        matches!(self.servers, AnyStore::Cluster(_))
    }

    pub fn url_for(&self, server: usize) -> String {
        let address = |link: &Link| format!("127.0.0.1:{}", link.port());
        let links =
            if self.shares_links() { &self.links[..] } else { &self.links[server..=server] };
        let url = self.servers.url();
        let (scheme, _) = url.split_once("://").unwrap();
        format!("{scheme}://{}", Vec::from_iter(links.iter().map(address)).join(","))
    }
}

/// A cluster's node refuses commands for a while after it is back.
pub async fn await_service(servers: &AnyStore, node: usize) {
    if let AnyStore::Cluster(Cluster { nodes }) = servers {
        eventually("the node has rejoined its cluster", async || {
            nodes[node].query::<String>(&["CLUSTER", "INFO"]).await.contains("cluster_state:ok")
        })
        .await;
    }
}

async fn links_to(ports: impl IntoIterator<Item = u16>) -> Vec<Link> {
    futures_util::future::join_all(ports.into_iter().map(Link::to)).await
}
