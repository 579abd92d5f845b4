//! The fleet's budget and breaker, as the origin sees them.

use std::cell::Cell;
use std::future::pending;
use std::time::{Duration, Instant};

use futures_util::future::join_all;
use seawall_testkit::{HttpOrigin, eventually};
use tokio::time::sleep;
use tokio::{join, select};

use super::fleet::{Caller, Fleet, Read, Reads, Stage, old_origin};
use super::{Findings, findings};
use crate::rig::server::FROM_HTTP;
use crate::rig::store::Store;

const PLACES: usize = 20;
const LOAD: Duration = Duration::from_millis(100);
const SPAN: Duration = Duration::from_secs(10);
/// Long enough for every process to have seen the others, and to have given up its places.
const SETTLE: Duration = Duration::from_secs(3);
/// A caller that was refused rests for this long.
const AFTER_ERROR: Duration = Duration::from_millis(50);

struct Scene {
    store: Store,
    origin: HttpOrigin,
    fleet: Fleet,
    next_id: Cell<u64>,
}

impl Scene {
    /// A warm, idle process for each count of callers. `settings` are the origin's.
    async fn new(stage: Stage, callers: &[usize], settings: &str) -> Self {
        let (store, origin) = (Store::start(stage.store).await, old_origin().await);
        let rest = format!("{settings}\n{}", stage.route("item", FROM_HTTP));
        let counts: Vec<_> = callers.iter().map(|&count| count.max(1)).collect();
        let stores = vec![store.url(); callers.len()];
        let fleet = stage.fleet_with(&counts, &stores, origin.url(), &rest).await;
        let mut scene = Self { store, origin, fleet, next_id: Cell::new(0) };
        for process in &scene.fleet.callers {
            assert!(scene.miss(&process[0]).await.value().is_some());
        }
        scene.fleet.callers.iter_mut().zip(callers).for_each(|(all, &count)| all.truncate(count));
        sleep(SETTLE).await;
        scene
    }

    async fn with_few_places(stage: Stage, callers: &[usize]) -> Self {
        let scene = Self::new(stage, callers, &format!("fleet_concurrency = {PLACES}")).await;
        scene.origin.set_delay(LOAD);
        scene
    }

    async fn miss(&self, caller: &Caller) -> Read {
        caller.read(self.next_id.replace(self.next_id.get() + 1)).await
    }

    /// Each caller reads one new key after another. Gives the reads of each process that has callers.
    async fn keep_missing(&self, span: Duration) -> Vec<Reads> {
        let began = Instant::now();
        let work = async |caller: &Caller| {
            let mut reads = Vec::new();
            while began.elapsed() < span {
                reads.push(self.miss(caller).await);
                if reads.last().is_some_and(|read| read.value().is_none()) {
                    sleep(AFTER_ERROR).await;
                }
            }
            reads
        };
        let busy = self.fleet.callers.iter().filter(|callers| !callers.is_empty());
        let process = async |callers: &Vec<Caller>| {
            Reads(join_all(callers.iter().map(work)).await.into_iter().flatten().collect())
        };
        join_all(busy.map(process)).await
    }

    /// The mean share of the places that is in use at the origin, in percent.
    async fn use_of_places(&self, span: Duration) -> f64 {
        let (began, mut place_seconds) = (Instant::now(), 0.0);
        while began.elapsed() < span {
            let (running, at) = (self.origin.running(), Instant::now());
            sleep(Duration::from_millis(1)).await;
            place_seconds += running as f64 * at.elapsed().as_secs_f64();
        }
        100.0 * place_seconds / began.elapsed().as_secs_f64() / PLACES as f64
    }

    async fn overload(&self) -> Findings {
        let (processes, in_use) = join!(self.keep_missing(SPAN), self.use_of_places(SPAN));
        let loads = || processes.iter().map(|reads| reads.count(|read| read.value().is_some()));
        let even_share = loads().sum::<f64>() / processes.len() as f64;
        let longest = processes.iter().map(Reads::longest_millis).fold(0.0, f64::max);
        findings([
            ("Most loads at once, of 20", self.origin.most_running() as f64),
            ("Places in use, %", in_use),
            (
                "Loads of the process with the fewest, % of the mean",
                100.0 * loads().fold(f64::MAX, f64::min) / even_share,
            ),
            ("Longest read, ms", longest),
            ("Errors", processes.iter().map(Reads::errors).sum()),
        ])
    }
}

/// `callers` has a count for each process.
pub async fn contention(stage: Stage, callers: &[usize]) -> Findings {
    Scene::with_few_places(stage, callers).await.overload().await
}

/// Every process is idle when the store dies, so none has a claim in the budget to go by.
pub async fn without_store(stage: Stage) -> Findings {
    let mut scene = Scene::with_few_places(stage, &[12; 10]).await;
    scene.store.kill();
    scene.overload().await
}

pub async fn killed_holder(stage: Stage) -> Findings {
    let mut scene = Scene::with_few_places(stage, &[PLACES; 2]).await;
    let mut holder = scene.fleet.members.remove(0);
    let (origin, scene) = (&scene.origin, &scene);
    let all_miss = async |process: usize| {
        join_all(scene.fleet.callers[process].iter().map(|caller| scene.miss(caller))).await;
        pending::<()>().await;
    };
    let all_in_use = || eventually("every place is in use", async || origin.running() == PLACES);
    origin.close_gate();
    // The holder's callers die with it.
    select! {
        () = all_miss(0) => {}
        () = async { all_in_use().await; holder.process().kill() } => {}
    }
    let (killed, requests) = (Instant::now(), origin.requests());
    select! {
        () = all_miss(1) => {}
        () = eventually("the places are back", async || origin.requests() >= requests + PLACES) => {}
    }
    findings([("All 20 places are in another's use after, s", killed.elapsed().as_secs_f64())])
}

pub async fn cost(stage: Stage) -> Findings {
    let scene = Scene::new(stage, &[4], "").await;
    let (store, caller) = (&scene.store, &scene.fleet.callers[0][0]);
    let before = store.commands().await;
    sleep(2 * SPAN).await;
    let idle = (store.commands().await - before) / (2 * SPAN).as_secs_f64();

    let (before, began) = (store.commands().await, Instant::now());
    let misses = scene.keep_missing(SETTLE).await[0].count(|_| true);
    let for_misses = store.commands().await - before - idle * began.elapsed().as_secs_f64();

    sleep(SETTLE).await;
    let (before, began) = (store.commands().await, Instant::now());
    for _ in 0..10_000 {
        caller.read(0).await;
    }
    let for_hits = store.commands().await - before - idle * began.elapsed().as_secs_f64();
    findings([
        ("Idle, commands a second", idle),
        ("Commands for each miss in a steady stream", for_misses / misses),
        ("Commands for each hit", (for_hits / 100.0).round().abs() / 100.0),
    ])
}

pub async fn shared_breaker(stage: Stage) -> Findings {
    const OPENING: Duration = Duration::from_millis(1500);
    let scene = Scene::new(stage, &[1; 50], "").await;
    let origin = &scene.origin;
    origin.set_delay(Duration::from_millis(20));
    let outage = async {
        sleep(Duration::from_secs(2)).await;
        origin.set_status(Some(500));
        let before = origin.requests();
        sleep(OPENING).await;
        let at_opening = origin.requests() - before;
        sleep(SPAN).await;
        let probes = origin.requests() - before - at_opening;
        origin.set_status(None);
        (at_opening as f64, probes as f64, Instant::now())
    };
    let (processes, (at_opening, probes, returned)) = join!(scene.keep_missing(2 * SPAN), outage);
    let recovery = |reads: &Reads| {
        let served = reads.0.iter().find(|read| read.ended > returned && read.value().is_some());
        served.map_or(f64::INFINITY, |read| (read.ended - returned).as_secs_f64())
    };
    findings([
        ("Loads that reach it in the first 1.5 s", at_opening),
        ("Probes in the next 10 s", probes),
        (
            "From its return until all 50 have loaded, s",
            processes.iter().map(recovery).fold(0.0, f64::max),
        ),
    ])
}
