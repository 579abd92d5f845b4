//! What dependencies add to a value's hits, round trips and memory.

use std::convert::Infallible;
use std::future::ready;
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use seawall::{CacheBuilder, Seawall};
use seawall_testkit::Redis;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::mpsc;
use tokio::time::{sleep, sleep_until};

use super::scores::{Goal, Scores};
use crate::caches::{Reads, TTL, filled, load, loads};
use crate::report::Samples;
use crate::rig::pace::{Entrant, interleave, on_tasks, on_threads};
use crate::rig::process::{in_fresh_process, resident_bytes};

const KEYS: u64 = 200;
/// So long that a read's time counts its round trips.
const ROUND_TRIP: Duration = Duration::from_millis(50);

/// Each value depends on `count` of 1,000 shared tags, and neighbours on different ones.
fn dependent(wall: &Seawall, count: u64) -> CacheBuilder<u64, String> {
    wall.cache(&format!("with{count}")).ttl(TTL).loader(move |id: u64| async move {
        (id..id + count).for_each(|row| seawall::depends_on(format!("rows:{}", row % 1000)));
        Ok::<_, Infallible>(Some(load()))
    })
}

pub async fn run(scores: &Scores) -> Result<()> {
    let redis = Redis::start().await;
    local_hits(scores, &Seawall::connect(&redis.url()).await?).await?;

    let slow = format!("redis://127.0.0.1:{}", slow_relay(redis.port()).await?);
    let none = round_trips(&slow, 0).await?;
    for count in [10, 1000] {
        let some = round_trips(&slow, count).await?;
        for (index, path) in ["Miss", "Hit in Redis"].iter().enumerate() {
            let path = format!("{path}, {count} dependencies");
            scores.at_most(&path, "more round trips", some[index] - none[index], 1.0);
        }
    }

    let bytes = |count: u64| in_fresh_process::<f64>("hold-dependent", &(redis.url(), count));
    let each = (bytes(10)? - bytes(0)?) / 10.0;
    scores.at_most("Memory for each of 10 shared dependencies", "bytes", each, 64.0);
    Ok(())
}

async fn local_hits(scores: &Scores, wall: &Seawall) -> Result<()> {
    let keys = &Vec::from_iter((0..KEYS).cycle().take(2048));
    let none = filled(dependent(wall, 0).build()?, KEYS).await;
    for (count, target) in [(10, 0.67), (1000, 0.34)] {
        let some = filled(dependent(wall, count).build()?, KEYS).await;
        let entrants = [("Seawall", &some), ("itself with none", &none)].map(|(name, cache)| {
            Entrant::new(name, move || {
                ready([on_threads(1, keys, &async |key: &u64| cache.get(key).await.unwrap())])
            })
        });
        let loads_before = loads();
        let [rates] = interleave(scores.rounds, &entrants).await;
        ensure!(loads() == loads_before, "some reads that were timed as local hits were loads");
        let path = format!("Local hit, {count} dependencies");
        scores.compare(&path, "M reads/s", &rates, |_| Goal::Higher(Some(target)));
    }
    Ok(())
}

/// Of a miss, and of a hit in the store by another process.
async fn round_trips(url: &str, count: u64) -> Result<[f64; 2]> {
    let (mut medians, loads_before) = ([0.0; 2], loads());
    let ids = (0..9).map(|step| 1_000_000 + 100 * step);
    for median in &mut medians {
        let cache = dependent(&Seawall::connect(url).await?, count).build()?;
        let mut times = Samples::default();
        for id in ids.clone() {
            let began = Instant::now();
            cache.get(&id).await?;
            times.0.push(began.elapsed().div_duration_f64(ROUND_TRIP));
        }
        *median = times.median().round();
    }
    ensure!(loads() - loads_before == ids.count() as u64, "a key was loaded twice");
    Ok(medians)
}

/// Gives the port of a relay that holds each reply back for [`ROUND_TRIP`].
async fn slow_relay(target: u16) -> Result<u16> {
    let listener = TcpListener::bind("127.0.0.1:0").await?;
    let port = listener.local_addr()?.port();
    tokio::spawn(async move {
        while let Ok((client, _)) = listener.accept().await {
            tokio::spawn(relay(client, target));
        }
    });
    Ok(port)
}

async fn relay(mut client: TcpStream, target: u16) -> Result<()> {
    let mut server = TcpStream::connect(("127.0.0.1", target)).await?;
    client.set_nodelay(true).and(server.set_nodelay(true))?;
    let ((mut requests, mut to_client), (mut replies, mut to_server)) =
        (client.split(), server.split());
    let (delay, mut delayed) = mpsc::unbounded_channel();
    let receive = async {
        let mut bytes = vec![0; 1 << 16];
        while let Ok(len @ 1..) = replies.read(&mut bytes).await {
            let _ = delay.send((Instant::now() + ROUND_TRIP, bytes[..len].to_vec()));
        }
    };
    let deliver = async {
        while let Some((due, bytes)) = delayed.recv().await {
            sleep_until(due.into()).await;
            let _ = to_client.write_all(&bytes).await;
        }
    };
    tokio::select! {
        _ = tokio::io::copy(&mut requests, &mut to_server) => {}
        () = receive => {}
        () = deliver => {}
    }
    Ok(())
}

/// The resident bytes of each local entry that has `count` dependencies.
pub async fn hold((url, count): (String, u64)) -> Result<f64> {
    const SETTLED: u64 = 5_000;
    const ENTRIES: u64 = 50_000;
    let wall = Seawall::builder().local_size(1 << 30).connect(&url).await?;
    let reads = Reads::of(&Arc::new(dependent(&wall, count).build()?), u64::MAX);
    on_tasks(32, 0..SETTLED, Duration::MAX, &reads).await;
    let before = resident_bytes(std::process::id());
    on_tasks(32, SETTLED..SETTLED + ENTRIES, Duration::MAX, &reads).await;
    sleep(ROUND_TRIP).await;
    ensure!(wall.status().local_entries as u64 > ENTRIES, "the entries were not kept");
    Ok((resident_bytes(std::process::id()) - before) / ENTRIES as f64)
}
