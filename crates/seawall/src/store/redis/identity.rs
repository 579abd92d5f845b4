//! Asks a server who it is, so that a restart can be told from a failover or a mere reconnect.

use std::time::Duration;

use xxhash_rust::xxh3::xxh3_64;

use super::connection::Connection;
use crate::store::{Identity, StoreError};

/// Also gives the server's uptime. A server that refuses `INFO` is known by its address alone.
pub async fn identify(connection: &Connection) -> Result<(Identity, Duration), StoreError> {
    // A proxy may hang up on `INFO`, or pass it to any one of its servers.
    let reply = match connection.abilities.resp3 {
        true => connection.ask(&[b"INFO"]).await?,
        false => Default::default(),
    };
    Ok(parse(reply.text().unwrap_or_default(), &connection.address.to_string()))
}

fn parse(info: &str, address: &str) -> (Identity, Duration) {
    let field = |name| info.lines().find_map(|line| line.strip_prefix(name)?.strip_prefix(':'));
    let hash = |name| field(name).map_or(0, |text| xxh3_64(text.as_bytes()));
    // A promoted replica keeps its old primary's id as a second one. From Redis 7 on, so does a
    // primary that restarts from a snapshot, but that one has received nothing by replication.
    let promoted = field("master_replid2").is_some_and(|id| id.bytes().any(|digit| digit != b'0'))
        && field("total_net_repl_input_bytes") != Some("0");
    let identity = Identity {
        address: xxh3_64(address.as_bytes()),
        run: hash("run_id"),
        replication: hash("master_replid"),
        promoted,
    };
    let uptime = field("uptime_in_seconds").and_then(|seconds| seconds.parse().ok());
    (identity, Duration::from_secs(uptime.unwrap_or(0)))
}
