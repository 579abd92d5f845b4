//! Redis Sentinel.

use std::collections::HashMap;

use crate::redis::{addresses, await_sync, scheme};
use crate::{Certificates, Redis, eventually};

/// A primary named `main`, its replica, and one sentinel that can fail over alone.
pub struct Sentinel {
    pub primary: Redis,
    pub replica: Redis,
    pub sentinel: Redis,
}

impl Sentinel {
    pub async fn start() -> Self {
        Self::secured(None, None).await
    }

    /// `passwords` are the data servers' and the sentinel's.
    pub async fn secured(passwords: Option<(&str, &str)>, tls: Option<&Certificates>) -> Self {
        let (data, watcher) = passwords.map_or_else(Default::default, |(data, own)| {
            (
                format!("requirepass {data}\nmasterauth {data}\n"),
                format!("requirepass {own}\nsentinel auth-pass main {data}\n"),
            )
        });
        let primary = Redis::launch(&data, tls, &[]).await;
        let port = primary.announced_port();
        let replica = Redis::launch(&format!("{data}replicaof 127.0.0.1 {port}"), tls, &[]).await;
        await_sync(&replica).await;
        let config = format!(
            "sentinel monitor main 127.0.0.1 {port} 1\n\
             sentinel down-after-milliseconds main 2000\n\
             sentinel failover-timeout main 5000\n{watcher}"
        );
        let sentinel = Redis::sentinel(&config, tls).await;
        eventually("the sentinel knows the replica", async || {
            let replicas: Vec<HashMap<String, String>> =
                sentinel.query(&["SENTINEL", "REPLICAS", "main"]).await;
            replicas.iter().any(|it| it["flags"] == "slave" && it["master-link-status"] == "ok")
        })
        .await;
        Self { primary, replica, sentinel }
    }

    /// The URL, without any password.
    pub fn url(&self) -> String {
        let sentinels = addresses(std::slice::from_ref(&self.sentinel));
        format!("{}+sentinel://{sentinels}/main", scheme(&self.sentinel))
    }

    /// Waits until the sentinel names the replica as the primary.
    pub async fn await_failover(&self) {
        eventually("the replica is promoted", async || {
            let (_, port): (String, u16) =
                self.sentinel.query(&["SENTINEL", "GET-MASTER-ADDR-BY-NAME", "main"]).await;
            port == self.replica.announced_port()
        })
        .await;
    }
}
