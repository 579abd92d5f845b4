//! The server's cached `GET` beside Redis's, under `redis-benchmark`.

use anyhow::{Context, Result};
use redis::AsyncCommands;
use seawall_testkit::{HttpOrigin, Redis};
use tokio::process::Command;

use super::scores::{Goal, Scores};
use crate::caches::{TTL, load};
use crate::rig::client::connect;
use crate::rig::pace::{Entrant, interleave};
use crate::rig::process::cpu_seconds;
use crate::rig::server;

const KEYS: usize = 10_000;

pub async fn run(scores: &Scores) -> Result<()> {
    let (store, rival, origin) = tokio::join!(Redis::start(), Redis::start(), HttpOrigin::start());
    origin.set_fallback(load());
    // As integers, redis-benchmark's zero-padded ids would be respelled on each read.
    let config = server::head(Some(&store.url()), "", origin.url())
        + &server::route("key", TTL, server::FROM_HTTP).replace("{id:int}", "{id}");
    let mut server = server::start(&config).await;

    // These are the keys that `redis-benchmark -r` asks for.
    let keys: Vec<_> = (0..KEYS).map(|id| format!("key:{id:012}")).collect();
    let (mut ours, mut theirs) = (connect(&server.url()).await, connect(&rival.url()).await);
    for keys in keys.chunks(100) {
        let values: Vec<String> = ours.mget(keys).await?;
        let mut sets = redis::pipe();
        for (key, value) in keys.iter().zip(values) {
            sets.set_ex(key, value, TTL.as_secs());
        }
        sets.exec_async(&mut theirs).await?;
    }

    let rival_id = rival.info("process_id").await.context("Redis gave no process id")?.parse()?;
    let servers = [
        ("Seawall", server.port(), server.process().id()),
        ("redis-server", rival.port(), rival_id),
    ];
    for (depth, requests, times) in [(1, 100_000, 1.0), (32, 1_500_000, 2.0)] {
        let entrants = servers.map(|(name, port, id)| {
            Entrant::new(name, move || benchmark(port, id, depth, requests))
        });
        let [rates, p99s] = interleave(scores.rounds, &entrants).await;
        let path = format!("Server, cached GET, pipeline depth {depth}");
        scores.compare(&path, "k GETs/CPU-s", &rates, |_| Goal::Higher(Some(times)));
        scores.compare(&path, "ms at p99", &p99s, |_| Goal::Lower(Some(1.0)));
    }
    Ok(())
}

/// Thousands of `GET`s for each second of the server's CPU time, and their p99 in milliseconds.
async fn benchmark(port: u16, process: u32, depth: usize, requests: usize) -> [f64; 2] {
    let arguments =
        format!("-h 127.0.0.1 -p {port} -t get -r {KEYS} -P {depth} -n {requests} --csv");
    let before = cpu_seconds(process);
    let output = Command::new("redis-benchmark").args(arguments.split(' ')).output().await.unwrap();
    let cpu = cpu_seconds(process) - before;
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    let csv = String::from_utf8(output.stdout).unwrap().replace('"', "");
    let (names, figures) = csv.trim().rsplit_once('\n').unwrap();
    let p99 = names.split(',').zip(figures.split(',')).find(|(name, _)| name.starts_with("p99"));
    [requests as f64 / cpu / 1e3, p99.unwrap().1.parse().unwrap()]
}
