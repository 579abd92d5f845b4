//! Redis Cluster.

use crate::redis::{addresses, await_sync, scheme};
use crate::{Certificates, Redis, eventually};

const SLOTS: usize = 16384;
const PRIMARIES: usize = 3;

/// Three primaries with equal shares of the slots. Each serves its own while another is dead.
pub struct Cluster {
    /// The primaries, and then the replicas in the order they were added.
    pub nodes: Vec<Redis>,
}

const CONFIG: &str = "cluster-enabled yes\ncluster-node-timeout 2000\n\
    cluster-require-full-coverage no\ncluster-replica-validity-factor 0\n";

impl Cluster {
    pub async fn start() -> Self {
        Self::with_config("", None).await
    }

    /// Adds lines to each node's config file. With certificates, nodes announce their TLS ports.
    pub async fn with_config(config: &str, tls: Option<&Certificates>) -> Self {
        let mut cluster = Self { nodes: Vec::new() };
        for index in 0..PRIMARIES {
            let node = Redis::launch(&format!("{CONFIG}{config}"), tls, &[]).await;
            let slots = index * SLOTS / PRIMARIES..(index + 1) * SLOTS / PRIMARIES;
            let slots: Vec<_> = slots.map(|slot| slot.to_string()).collect();
            let mut words = vec!["CLUSTER", "ADDSLOTS"];
            words.extend(slots.iter().map(String::as_str));
            node.run(&words).await;
            node.run(&["CLUSTER", "SET-CONFIG-EPOCH", &(index + 1).to_string()]).await;
            cluster.join(node).await;
        }
        for node in &cluster.nodes {
            eventually("the cluster is up", async || {
                let info: String = node.query(&["CLUSTER", "INFO"]).await;
                info.contains("cluster_state:ok") && info.contains("cluster_slots_ok:16384")
            })
            .await;
        }
        cluster
    }

    async fn join(&mut self, node: Redis) {
        for known in &self.nodes {
            node.run(&["CLUSTER", "MEET", "127.0.0.1", &known.announced_port().to_string()]).await;
        }
        self.nodes.push(node);
    }

    /// Adds a replica of `nodes[primary]`, and gives its index.
    pub async fn add_replica(&mut self, primary: usize) -> usize {
        self.join(Redis::with_config(CONFIG).await).await;
        let index = self.nodes.len() - 1;
        let (replica, primary) = (&self.nodes[index], self.id(primary).await);
        eventually("the replica has met its primary", async || {
            replica.try_query::<()>(&["CLUSTER", "REPLICATE", &primary]).await.is_ok()
        })
        .await;
        await_sync(replica).await;
        for node in &self.nodes {
            eventually("every node knows the replica", async || {
                let nodes: String = node.query(&["CLUSTER", "NODES"]).await;
                nodes.contains(&format!("slave {primary}"))
            })
            .await;
        }
        index
    }

    pub fn url(&self) -> String {
        format!("{}+cluster://{}", scheme(&self.nodes[0]), addresses(&self.nodes[..PRIMARIES]))
    }

    async fn id(&self, node: usize) -> String {
        self.nodes[node].query(&["CLUSTER", "MYID"]).await
    }

    pub async fn slot_of(&self, key: &str) -> usize {
        self.nodes[0].query(&["CLUSTER", "KEYSLOT", key]).await
    }

    /// The node that was given `slot` at the start.
    pub fn first_owner(slot: usize) -> usize {
        (0..PRIMARIES).find(|index| slot < (index + 1) * SLOTS / PRIMARIES).unwrap()
    }

    /// Begins to move a slot, and moves its keys. Until it is finished, `from` answers ASK.
    pub async fn begin_migration(&self, slot: usize, from: usize, to: usize) {
        let slot = slot.to_string();
        let (source, target) = (&self.nodes[from], &self.nodes[to]);
        target.run(&["CLUSTER", "SETSLOT", &slot, "IMPORTING", &self.id(from).await]).await;
        source.run(&["CLUSTER", "SETSLOT", &slot, "MIGRATING", &self.id(to).await]).await;
        let keys: Vec<String> = source.query(&["CLUSTER", "GETKEYSINSLOT", &slot, "100000"]).await;
        let port = target.announced_port().to_string();
        for key in keys {
            source.run(&["MIGRATE", "127.0.0.1", &port, &key, "0", "10000"]).await;
        }
    }

    pub async fn finish_migration(&self, slot: usize, from: usize, to: usize) {
        let (slot, owner) = (slot.to_string(), self.id(to).await);
        for node in [to, from] {
            self.nodes[node].run(&["CLUSTER", "SETSLOT", &slot, "NODE", &owner]).await;
        }
    }
}
