//! Many callers, one key.

use std::time::{Duration, Instant};

use futures_util::future::join_all;
use redis::AsyncCommands;
use seawall_testkit::{Redis, eventually};
use tokio::join;
use tokio::time::sleep;

use super::fleet::{CALLERS, PATIENCE, PROCESSES, Stage, millis};
use super::{Findings, findings};
use crate::caches::TTL;
use crate::report::Samples;
use crate::rig::client::connect;

const TRIALS: u64 = 11;

pub async fn stampede(stage: Stage) -> Findings {
    let (_store, origin, fleet) = stage.over_http(TTL, "").await;
    let redis = Redis::start().await;
    let (mut loads, mut errors) = (0, 0.0);
    let (mut delays, mut wakes) = (Samples::default(), Samples::default());
    for id in 0..TRIALS {
        origin.close_gate();
        let answer = async {
            // The wait varies, so that it doesn't fall into step with anyone's polling.
            sleep(Duration::from_millis(300 + 9 * id)).await;
            origin.open_gate();
            Instant::now()
        };
        let (reads, answered) = join!(fleet.all_read(id), answer);
        loads = loads.max(origin.requests_for(&format!("/{id}")));
        errors += reads.errors();
        delays.0.push(reads.last_after(answered));
        wakes.0.push(wake_blocked_clients(&redis).await);
    }
    findings([
        ("Loads, most in a trial", loads as f64),
        ("Errors", errors),
        ("Last waiter after the origin answers, median ms", delays.median()),
        ("Last waiter after the origin answers, worst ms", delays.quantile(1.0)),
        ("Redis wakes 200 blocked clients, median ms", wakes.median()),
        ("Last waiter / Redis's wake, median", delays.with(&wakes, |a, b| a / b).median()),
    ])
}

/// Milliseconds from one `RPUSH` until every client in `BLPOP` has its element.
async fn wake_blocked_clients(redis: &Redis) -> f64 {
    const CLIENTS: usize = PROCESSES * CALLERS;
    let url = redis.url();
    let mut pusher = connect(&url).await;
    let mut clients = join_all((0..CLIENTS).map(|_| connect(&url))).await;
    let pop = clients.iter_mut().map(|client| client.blpop::<_, ()>("list", 0.0));
    let popped = async {
        join_all(pop).await.into_iter().for_each(Result::unwrap);
        Instant::now()
    };
    let pushed = async {
        let all = Some(CLIENTS.to_string());
        eventually("all are blocked", async || redis.info("blocked_clients").await == all).await;
        // As idle as the waiters of a stampede.
        sleep(Duration::from_millis(100)).await;
        let pushed = Instant::now();
        pusher.rpush::<_, _, ()>("list", &["old"; CLIENTS][..]).await.unwrap();
        pushed
    };
    let (popped, pushed) = join!(popped, pushed);
    millis(popped - pushed)
}

pub async fn slow_load(stage: Stage) -> Findings {
    let (store, origin, fleet) = stage.over_http(TTL, "timeout = '20s'").await;
    origin.set_delay(Duration::from_secs(12));
    let before = store.commands().await;
    let reads = fleet.all_read(1).await;
    findings([
        ("Loads", origin.requests() as f64),
        ("Store commands", store.commands().await - before),
        ("Errors", reads.errors()),
    ])
}

pub async fn killed_holder(stage: Stage) -> Findings {
    let (_store, origin, mut fleet) = stage.over_http(TTL, "").await;
    origin.set_delay(Duration::from_secs(1));
    let (mut holder, callers) = (fleet.members.remove(0), fleet.callers.remove(0));
    let read = tokio::spawn(async move { callers[0].read(1).await });
    // Dying just after taking the lock leaves the others the longest wait.
    eventually("the first process is loading", async || origin.requests() > 0).await;
    holder.process().kill();
    let killed = Instant::now();
    let takeover = async {
        while origin.requests() < 2 {
            sleep(Duration::from_millis(2)).await;
        }
        millis(killed.elapsed()) / 1e3
    };
    let takeover = tokio::time::timeout(PATIENCE, takeover);
    let (reads, takeover, _) = join!(fleet.all_read(1), takeover, read);
    findings([
        ("Another process begins its 1 s load after, s", takeover.unwrap_or(f64::INFINITY)),
        ("All are answered after, s", reads.last_after(killed) / 1e3),
        ("Loads after the kill", origin.requests() as f64 - 1.0),
        ("Errors", reads.errors()),
    ])
}

pub async fn busy_key(stage: Stage) -> Findings {
    const SHORT_TTL: Duration = Duration::from_secs(2);
    let (_store, origin, fleet) = stage.over_http(SHORT_TTL, "").await;
    origin.set_delay(Duration::from_millis(200));
    fleet.each_reads(0).await;
    let reads = fleet.keep_reading(1, 5 * SHORT_TTL).await;
    findings([
        ("Loads of 200 ms in five TTLs of 2 s", origin.requests() as f64 - 1.0),
        ("Reads", reads.count(|_| true)),
        ("Reads over 100 ms", reads.count(|read| read.millis() > 100.0)),
        ("Longest read, ms", reads.longest_millis()),
        ("Errors", reads.errors()),
    ])
}
