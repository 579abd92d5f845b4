//! Redis goes back in time, and invalidations stay in force. Where it doesn't, nothing is cleared.

use seawall::{Consistency, Seawall, SeawallBuilder};
use seawall_testkit::{Cluster, Redis, Sentinel, eventually};
use tokio::time::sleep;

use super::{Fleet, Rows};
use crate::backend::HEAVY;
use crate::client::MAX_LAG;
use crate::cluster::server_of;
use crate::redis::documented_acl;

const KEYS: u64 = 30;

fn builder() -> SeawallBuilder {
    Seawall::builder().max_lag(MAX_LAG)
}

fn tagged(rows: Rows) -> Rows {
    rows.tags(|id| vec![format!("row {id}")])
}

impl Fleet {
    async fn warm(url: &str, options: impl Fn(Rows) -> Rows) -> Self {
        let fleet = Self::start(url, builder(), options).await;
        for id in 0..KEYS {
            fleet.read(id, 1).await;
        }
        fleet
    }

    /// Changes a row, and invalidates it by its key or by its tag.
    async fn change(&self, id: u64) {
        self.database.set(id, "second");
        match id % 2 {
            0 => self.caches[0].invalidate(&id).await.unwrap(),
            _ => self.walls[1].invalidate_tag(&format!("row {id}")).await.unwrap(),
        }
    }

    /// Waits until every process has had `max_lag` with the store.
    async fn recover(&self) {
        sleep(MAX_LAG).await;
        self.await_nodes_down(0).await;
        sleep(2 * MAX_LAG).await;
    }

    async fn assert_changed(&self, ids: impl IntoIterator<Item = u64>) {
        for id in ids {
            assert!(self.all_read(id, "second").await, "row {id} is old");
        }
    }

    async fn assert_cached(&self, ids: impl IntoIterator<Item = u64>) {
        let before = self.database.loads();
        for id in ids {
            self.read(id, 1).await;
        }
        assert_eq!(self.database.loads(), before);
    }

    /// New processes take the place of these, which say no goodbye.
    async fn replace(self, url: &str, meanwhile: impl Future) -> Self {
        let rows = self.database.rows.lock().unwrap().clone();
        drop(self);
        meanwhile.await;
        let fleet = Self::start(url, builder(), tagged).await;
        *fleet.database.rows.lock().unwrap() = rows;
        fleet
    }
}

async fn catch_up(primary: &Redis, replica: &Redis) {
    let offset = async |redis: &Redis| {
        redis.info("master_repl_offset").await.unwrap().parse::<u64>().unwrap()
    };
    let written = offset(primary).await;
    eventually("the replica has caught up", async || offset(replica).await >= written).await;
}

/// Keeps `replica` from hearing of any more writes, as a partition does.
async fn cut_off(primary: &Redis, replica: &Redis) {
    catch_up(primary, replica).await;
    primary.run(&["ACL", "SETUSER", "default", "-psync", "-sync"]).await;
    primary.run(&["CLIENT", "KILL", "TYPE", "replica"]).await;
}

/// Longer than any fixed time for which invalidations could sensibly be kept for a resend.
const LONG_AFTER: std::time::Duration = std::time::Duration::from_secs(12);

#[tokio::test(flavor = "multi_thread")]
async fn a_restart_from_a_snapshot_brings_back_no_old_value() {
    let restart = async |consistency, has_info: bool| {
        let mut acl = documented_acl("seawall");
        acl.retain(|word| has_info || *word != "+info");
        let mut redis = Redis::with_config(&format!("user {}", acl[2..].join(" "))).await;
        let password = acl.iter().find_map(|word| word.strip_prefix('>')).unwrap();
        let url = redis.url().replace("//", &format!("//seawall:{password}@"));
        let fleet = Fleet::warm(&url, |rows| tagged(rows).consistency(consistency)).await;
        redis.run(&["SAVE"]).await;
        for id in 0..4 {
            fleet.change(id).await;
        }
        sleep(LONG_AFTER).await;
        redis.restart().await;
        fleet.recover().await;
        fleet.assert_changed(0..4).await;
    };
    tokio::join!(
        restart(Consistency::Bounded, true),
        restart(Consistency::Strict, true),
        restart(Consistency::Bounded, false)
    );
}

#[tokio::test(flavor = "multi_thread")]
async fn a_restart_that_no_process_survives_brings_back_no_old_value() {
    let mut redis = Redis::start().await;
    let (url, fleet) = (redis.url(), Fleet::warm(&redis.url(), tagged).await);
    redis.run(&["SAVE"]).await;
    fleet.change(0).await;
    fleet.change(1).await;
    fleet.database.set(2, "second");
    fleet.caches[2].clear().await.unwrap();
    fleet.replace(&url, redis.restart()).await.assert_changed(0..3).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn invalidations_that_a_cut_off_primary_took_hold_after_sentinels_failover() {
    let mut servers = Sentinel::start().await;
    let fleet = Fleet::warm(&servers.url(), tagged).await;
    cut_off(&servers.primary, &servers.replica).await;
    for id in 0..4 {
        fleet.change(id).await;
    }
    sleep(LONG_AFTER).await;
    servers.primary.kill();
    servers.await_failover().await;
    fleet.recover().await;
    fleet.assert_changed(0..4).await;
    fleet.assert_cached(4..KEYS).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn invalidations_that_a_cut_off_primary_took_hold_after_a_clusters_failover() {
    let mut cluster = Cluster::start().await;
    let primary = server_of(&cluster, "sw:row:0").await;
    let replica = cluster.add_replica(primary).await;
    let fleet = Fleet::warm(&cluster.url(), tagged).await;
    cut_off(&cluster.nodes[primary], &cluster.nodes[replica]).await;
    for id in 0..20 {
        fleet.change(id).await;
    }
    sleep(LONG_AFTER).await;
    cluster.nodes[primary].kill();
    eventually("the replica is promoted", async || {
        cluster.nodes[replica].info("role").await.unwrap() == "master"
    })
    .await;
    fleet.recover().await;
    fleet.assert_changed(0..20).await;
    fleet.assert_cached(20..KEYS).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn an_invalidation_after_swapdb_reaches_every_process() {
    let redis = Redis::start().await;
    let fleet = Fleet::warm(&redis.url(), tagged).await;
    for id in [0, 2] {
        fleet.read(id, 1).await;
        redis.run(&["SWAPDB", "0", "1"]).await;
        fleet.change(id).await;
        fleet.recover().await;
    }
    fleet.assert_changed([0, 2]).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn a_reconnect_after_many_invalidations_clears_nothing() {
    let (redis, _alone) = (Redis::start().await, HEAVY.lock().await);
    let fleet = Fleet::warm(&redis.url(), tagged).await;
    for ids in Vec::from_iter(KEYS..150_000).chunks(500) {
        fleet.caches[0].invalidate_many(ids).await.unwrap();
    }
    redis.run(&["CLIENT", "KILL", "TYPE", "normal"]).await;
    fleet.recover().await;
    fleet.assert_cached(0..KEYS).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn evicted_markers_and_restarts_of_seawall_clear_nothing() {
    let redis = Redis::start().await;
    let fleet = Fleet::warm(&redis.url(), tagged).await;
    fleet.change(0).await;
    for key in redis.query::<Vec<String>>(&["KEYS", "sw::*"]).await {
        if !key.contains(":tag:") && !key.contains(":clear:") {
            redis.run(&["DEL", &key]).await;
        }
    }
    redis.run(&["CLIENT", "KILL", "TYPE", "normal"]).await;
    fleet.recover().await;
    fleet.assert_cached(1..KEYS).await;
    fleet.replace(&redis.url(), async {}).await.assert_cached(1..KEYS).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn a_clean_failover_clears_nothing() {
    let servers = Sentinel::start().await;
    let fleet = Fleet::warm(&servers.url(), tagged).await;
    fleet.change(0).await;
    catch_up(&servers.primary, &servers.replica).await;
    eventually("a failover begins", async || {
        servers.sentinel.try_query::<()>(&["SENTINEL", "FAILOVER", "main"]).await.is_ok()
    })
    .await;
    servers.await_failover().await;
    fleet.recover().await;
    fleet.assert_changed([0]).await;
    fleet.assert_cached(1..KEYS).await;
}
