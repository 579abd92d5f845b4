//! What each read, load and invalidation asks of the store, as the fleet grows.

use std::time::{Duration, Instant};

use tokio::time::sleep;

use super::Findings;
use super::fleet::{Stage, http_route, old_origin};
use super::tap::Tap;
use crate::rig::store::{Store, StoreKind};

const KEYS: u64 = 200;
const STAMPEDES: u64 = 20;

/// Counts commands beyond those of an idle fleet, and pushes.
struct Meter {
    store: Store,
    tap: Option<Tap>,
    idle_commands_a_second: f64,
}

impl Meter {
    async fn count(&mut self, work: impl Future<Output = ()>) -> (f64, f64) {
        let pushes = |tap: &Option<Tap>| tap.as_ref().map_or(f64::NAN, Tap::pushes);
        let (commands_before, pushes_before) = (self.store.commands().await, pushes(&self.tap));
        let began = Instant::now();
        work.await;
        // For the pushes, and for what they cause.
        sleep(Duration::from_millis(100)).await;
        let idle = self.idle_commands_a_second * began.elapsed().as_secs_f64();
        (self.store.commands().await - commands_before - idle, pushes(&self.tap) - pushes_before)
    }
}

pub async fn run(stage: Stage) -> Findings {
    let mut found = Findings::new();
    for processes in [4, 16, 64] {
        let label = |(label, figure)| (format!("{processes} processes: {label}"), figure);
        found.extend(measure(stage, processes).await.into_iter().map(label));
    }
    found
}

async fn measure(stage: Stage, processes: usize) -> Findings {
    let (store, origin) = (Store::start(stage.store).await, old_origin().await);
    let tap = match store.only_port().filter(|_| stage.store == StoreKind::Redis) {
        Some(port) => Some(Tap::to(port).await),
        None => None,
    };
    let url = tap.as_ref().map_or(store.url(), |tap| store.url_through(tap.link.port()));
    let fleet = stage.fleet(&vec![url; processes], origin.url(), &http_route()).await;
    let (first, mut meter) =
        (&fleet.callers[0][0], Meter { store, tap, idle_commands_a_second: 0.0 });
    // A process's first read also fetches the token that `clear` changes.
    fleet.each_reads(u32::MAX.into()).await;

    let began = Instant::now();
    let (idle, _) = meter.count(sleep(Duration::from_secs(4))).await;
    meter.idle_commands_a_second = idle / began.elapsed().as_secs_f64();
    let idle = meter.idle_commands_a_second / processes as f64;
    let mut found = vec![("idle, commands a second for each".to_owned(), idle)];

    let mut each = async |what: &str, ids: std::ops::Range<u64>, times: usize, act: Act| {
        let count = (ids.end - ids.start) as f64 * times as f64;
        let work = async {
            for id in ids {
                let errors = match act {
                    Act::OneReads => f64::from(first.read(id).await.value().is_none()),
                    Act::EachReads => fleet.each_reads(id).await.errors(),
                    Act::Invalidate => f64::from(first.invalidate(id).await.is_none()),
                };
                assert_eq!(errors, 0.0, "{what} failed");
            }
        };
        let (commands, pushes) = meter.count(work).await;
        let to_tenths = |total: f64| (10.0 * total / count).round() / 10.0 + 0.0;
        found.push((format!("{what}, commands"), to_tenths(commands)));
        found.push((format!("{what}, pushes"), to_tenths(pushes)));
    };
    each("a load", 0..KEYS, 1, Act::OneReads).await;
    each("a read from the store", 0..KEYS, processes - 1, Act::EachReads).await;
    each("a repeated read", 0..KEYS, processes, Act::EachReads).await;
    each("a DEL of a key that all hold", 0..KEYS, 1, Act::Invalidate).await;
    origin.set_delay(Duration::from_millis(100));
    each("a 100 ms load that all wait for", KEYS..KEYS + STAMPEDES, 1, Act::EachReads).await;
    found
}

#[derive(Clone, Copy)]
enum Act {
    OneReads,
    EachReads,
    Invalidate,
}
