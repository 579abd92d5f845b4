//! Runs work from threads or tasks, and contenders in turn.

use std::hint::black_box;
use std::ops::Range;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, Barrier};
use std::thread;
use std::time::{Duration, Instant};

use futures_util::FutureExt;
use futures_util::future::LocalBoxFuture;
use tokio::runtime::Handle;
use tokio::task::JoinSet;

use crate::report::Samples;

/// One contender's round, which gives `N` figures.
pub struct Entrant<'a, const N: usize> {
    name: &'static str,
    round: Box<dyn Fn() -> LocalBoxFuture<'a, [f64; N]> + 'a>,
}

impl<'a, const N: usize> Entrant<'a, N> {
    pub fn new<F>(name: &'static str, round: impl Fn() -> F + 'a) -> Self
    where
        F: Future<Output = [f64; N]> + 'a,
    {
        Self { name, round: Box::new(move || round().boxed_local()) }
    }
}

/// One contender's figures of one kind.
pub struct Series {
    pub name: &'static str,
    pub samples: Samples,
}

/// Runs each entrant once a round, with another going first each time.
/// For each of the `N` figures, gives a series for each entrant.
pub async fn interleave<const N: usize>(
    rounds: usize,
    entrants: &[Entrant<'_, N>],
) -> [Vec<Series>; N] {
    let empty = |entrant: &Entrant<N>| Series { name: entrant.name, samples: Samples::default() };
    let mut series: [Vec<_>; N] = std::array::from_fn(|_| entrants.iter().map(empty).collect());
    for round in 0..rounds {
        for turn in 0..entrants.len() {
            let index = (round + turn) % entrants.len();
            for (series, figure) in series.iter_mut().zip((entrants[index].round)().await) {
                series[index].samples.0.push(figure);
            }
        }
    }
    series
}

/// Millions of reads a second, over all threads. Each goes round `keys` from a place of its own.
pub fn on_threads<K: Sync, R>(
    threads: usize,
    keys: &[K],
    read: &(impl AsyncFn(&K) -> R + Sync),
) -> f64 {
    const WARM_UP: Duration = Duration::from_millis(30);
    const TIMED: Duration = Duration::from_millis(100);
    const READS_PER_CLOCK_READ: usize = 512;
    let (runtime, start) = (Handle::current(), Barrier::new(threads));
    let run = async |thread: usize| {
        let chunks = keys.chunks(READS_PER_CLOCK_READ);
        let mut chunks = chunks.clone().cycle().skip(thread * chunks.len() / threads);
        let mut rate = 0.0;
        for span in [WARM_UP, TIMED] {
            start.wait();
            let (began, mut reads) = (Instant::now(), 0);
            for chunk in chunks.by_ref().take_while(|_| began.elapsed() < span) {
                for key in chunk {
                    black_box(read(black_box(key)).await);
                }
                reads += chunk.len();
            }
            rate = reads as f64 / began.elapsed().as_secs_f64() / 1e6;
        }
        rate
    };
    thread::scope(|scope| {
        let (runtime, run) = (&runtime, &run);
        let spawn = |thread| scope.spawn(move || runtime.block_on(run(thread)));
        let threads: Vec<_> = (0..threads).map(spawn).collect();
        threads.into_iter().map(|thread| thread.join().unwrap()).sum()
    })
}

/// One step of a task's work. Each task has a clone.
pub trait Work: Clone + Send + 'static {
    fn step(&mut self, id: u64) -> impl Future<Output = ()> + Send;
}

pub struct Done {
    pub steps: u64,
    pub seconds: f64,
}

impl Done {
    pub fn thousands_a_second(&self) -> f64 {
        self.steps as f64 / self.seconds / 1e3
    }
}

/// Shares `ids` out among `tasks`, until they run out or `limit` has passed.
pub async fn on_tasks(tasks: usize, ids: Range<u64>, limit: Duration, work: &impl Work) -> Done {
    let (next, end) = (Arc::new(AtomicU64::new(ids.start)), ids.end);
    let began = Instant::now();
    let task = |_| {
        let (next, mut work) = (next.clone(), work.clone());
        async move {
            let mut steps = 0;
            while began.elapsed() < limit
                && let id = next.fetch_add(1, Relaxed)
                && id < end
            {
                work.step(id).await;
                steps += 1;
            }
            steps
        }
    };
    let steps = (0..tasks).map(task).collect::<JoinSet<u64>>().join_all().await;
    Done { steps: steps.iter().sum(), seconds: began.elapsed().as_secs_f64() }
}
