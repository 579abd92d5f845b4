//! Seeded runs.

use std::time::Duration;

use seawall_testkit::history::History;
use tokio::task::JoinSet;
use tokio::time::{sleep, timeout};

use crate::faults::Fault;
use crate::ms;
use crate::scenario::{Scenario, pick};
use crate::world::{Process, Way, World};

const PROCESSES: usize = 3;
/// Faults and writes come only in the first part, so that their recovery is checked too.
const STORMY: Duration = Duration::from_secs(7);
const CALM: Duration = Duration::from_secs(9);
const SEEDS_IN_CI: &str = "0..300";

/// Some callers leave early.
async fn impatiently(call: impl Future) {
    let patience = if fastrand::u8(..12) == 0 { fastrand::u64(..20) } else { 60_000 };
    let _ = timeout(ms(patience), call).await;
}

struct Fleet {
    processes: Vec<(Process, JoinSet<()>)>,
    scenario: Scenario,
}

impl Fleet {
    fn spawn<F: Future<Output: Send> + Send + 'static>(
        &mut self,
        index: usize,
        after: Duration,
        call: impl FnOnce(Process) -> F,
    ) {
        let (process, callers) = &mut self.processes[index];
        let call = call(process.clone());
        callers.spawn(async move {
            sleep(after).await;
            impatiently(call).await;
        });
    }

    /// Several at nearly one time, which is when races happen.
    fn read(&mut self, key: usize) {
        let Scenario { filter, spread, .. } = self.scenario;
        for _ in 0..fastrand::usize(1..=3) {
            self.spawn(
                fastrand::usize(..PROCESSES),
                ms(fastrand::u64(..8)),
                |process| async move {
                    // Enough to use up the filter's probes, or to make the key hot.
                    if filter && fastrand::bool() {
                        let absent = Vec::from_iter((0..9).map(|_| fastrand::usize(1000..)));
                        let rejected =
                            |key: &&usize| process.cache.try_inspect(*key, |_| ()).is_none();
                        let probes = Vec::from_iter(absent.iter().filter(rejected).copied());
                        if process.cache.stats().filter_bytes.is_some() {
                            let _ = process.cache.get_many(&probes).await;
                        }
                    }
                    let reads = (0..if spread > 1 { 10 } else { 1 }).map(|_| process.read(key));
                    futures_util::future::join_all(reads).await
                },
            );
        }
    }

    fn write(&mut self, key: usize) {
        let way = match fastrand::u8(..40) {
            0 => Way::Clear,
            1..10 => Way::Tag,
            _ => Way::Key,
        };
        let (index, exists) = (fastrand::usize(..PROCESSES), fastrand::u8(..4) > 0);
        self.spawn(index, ms(fastrand::u64(..12)), |process| async move {
            let written = process.write(key, exists, way).await;
            (written, process.read(key).await)
        });
    }

    /// Another process writes, and this one reads as soon as it must know of that.
    fn write_behind(&mut self, index: usize, key: usize) {
        let write = |process: Process| async move { process.write(key, true, Way::Key).await };
        self.spawn((index + 1) % PROCESSES, Duration::ZERO, write);
        let read = |process: Process| async move { process.read(key).await };
        self.spawn(index, self.scenario.max_lag + ms(50), read);
    }
}
async fn simulate() -> (Scenario, History) {
    let scenario = Scenario::random();
    let world = World::new(scenario.clone(), |key| key % 3 != 1);
    let processes = (0..PROCESSES).map(|id| (world.start(id), JoinSet::new())).collect();
    let mut fleet = Fleet { processes, scenario: scenario.clone() };
    // Each run has only some kinds of fault, since one kind can hide what another would show.
    let faults = Vec::from_iter(Fault::ALL.into_iter().filter(|_| fastrand::u8(..5) == 0));
    let (write_one_in, mut next_id) = (pick(&[2, 6, 30, 250]), PROCESSES);
    sleep(ms(20)).await;

    while world.history().now() < STORMY {
        let key = fastrand::usize(..scenario.keys);
        fleet.read(key);
        if fastrand::u8(..write_one_in) == 0 {
            fleet.write(key);
        }
        sleep(ms(fastrand::u64(..15))).await;
        if !faults.is_empty() && fastrand::u8(..18) == 0 {
            let (fault, index) = (pick(&faults), fastrand::usize(..PROCESSES));
            world.inject(fault, fleet.processes[index].0.id).await;
            if fault == Fault::Crash {
                fleet.processes[index] = (world.start(next_id), JoinSet::new());
                next_id += 1;
            }
            if fastrand::u8(..4) == 0 {
                fleet.write_behind(index, key);
            }
        }
        sleep(ms(fastrand::u64(..200))).await;
    }
    while world.history().now() < STORMY + CALM {
        fleet.read(fastrand::usize(..scenario.keys));
        sleep(ms(fastrand::u64(..600))).await;
    }
    for (_, callers) in fleet.processes {
        callers.join_all().await;
    }
    let mut history = world.history().clone();
    for (key, taken) in world.network.state().nodes.iter().flat_map(|node| &node.leases) {
        if let Some(key) = key
            .strip_prefix("sw:row:")
            .and_then(|key| key.parse().ok())
            .filter(|&key| key < scenario.keys)
        {
            history.lease(key, *taken);
        }
    }
    (scenario, history)
}

fn run(seed: u64) -> (Scenario, History) {
    fastrand::seed(seed);
    let mut runtime = tokio::runtime::Builder::new_current_thread();
    runtime.enable_time().start_paused(true).build().unwrap().block_on(simulate())
}

#[test]
fn no_seed_breaks_a_promise() {
    let seeds = std::env::var("SEAWALL_SEEDS").unwrap_or(SEEDS_IN_CI.into());
    let (first, end) = seeds.split_once("..").expect("SEAWALL_SEEDS is a range, such as 7..8");
    let seeds = first.parse::<u64>().unwrap()..end.parse().unwrap();
    let broken = seeds.clone().filter_map(|seed| {
        let (scenario, history) = run(seed);
        let broken = history.check(&scenario.promises()).err()?;
        if seeds.end - seeds.start == 1 {
            println!("{scenario:?}\n{}", history.timeline());
        }
        Some(format!("SEAWALL_SEEDS={seed}..{}: {broken}", seed + 1))
    });
    let broken: Vec<_> = broken.take(10).collect();
    assert!(broken.is_empty(), "{}", broken.join("\n"));
}

#[test]
fn a_seed_replays_exactly() {
    for seed in 0..60 {
        let (first, second) = (run(seed).1, run(seed).1);
        assert!(first.reads.len() > 50);
        assert!(first.timeline() == second.timeline(), "seed {seed}");
    }
}
