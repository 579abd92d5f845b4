//! Finds the most read keys, from a sample that thins as traffic grows.

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::Duration;

use foldhash::HashMap;
use parking_lot::Mutex;

use crate::clock::Time;

const WINDOW: Duration = Duration::from_secs(10);
/// After this many samples, sampling becomes four times as thin.
const SAMPLES_PER_STEP: u64 = 1 << 16;
const TRACKED: usize = 4096;
const REPORTED: usize = 100;
/// The reads, within the last two windows, that make a key worth spreading.
const HOT: u64 = 100;

/// A much read key.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct HotKey {
    /// The key without the namespace, such as `product:42`.
    pub key: String,
    /// This process's reads of it, over the last 10 to 20 seconds.
    pub reads_per_second: f64,
}

pub(crate) struct HotKeys {
    /// A read is sampled if its scrambled number is at most this.
    threshold: AtomicU64,
    windows: Mutex<Windows>,
}

#[derive(Default)]
struct Windows {
    current: Window,
    previous: Window,
    began: Time,
    /// One read in `2^thinning` is sampled.
    thinning: u32,
}

#[derive(Default)]
struct Window {
    keys: HashMap<u64, Tally>,
    reads: u64,
    samples: u64,
}

#[derive(Default)]
struct Tally {
    reads: u64,
    /// Named at its second sample, so that keys read once cost no allocation.
    name: Option<String>,
}

impl Window {
    fn add(&mut self, hash: u64, weight: u64, name: impl FnOnce() -> String) {
        if self.keys.len() >= TRACKED {
            let mut reads: Vec<_> = self.keys.values().map(|tally| tally.reads).collect();
            let median = *reads.select_nth_unstable(TRACKED / 2).1;
            self.keys.retain(|_, tally| tally.reads > median);
        }
        let tally = self.keys.entry(hash).or_default();
        if tally.reads > 0 {
            tally.name.get_or_insert_with(name);
        }
        tally.reads += weight;
        self.reads += weight;
        self.samples += 1;
    }

    fn reads_of(&self, hash: u64) -> u64 {
        self.keys.get(&hash).map_or(0, |tally| tally.reads)
    }
}

impl Windows {
    fn advance(&mut self, now: Time) {
        let age = now - self.began;
        if age >= WINDOW {
            let ended = std::mem::take(&mut self.current);
            (self.previous, self.began) = match age < 2 * WINDOW {
                true => (ended, self.began + WINDOW),
                false => (Window::default(), now),
            };
            self.thinning = (self.previous.reads / SAMPLES_PER_STEP).max(1).ilog2();
        }
    }

    fn reads_of(&self, hash: u64) -> u64 {
        self.current.reads_of(hash) + self.previous.reads_of(hash)
    }
}

impl HotKeys {
    pub fn new() -> Self {
        Self { threshold: AtomicU64::new(u64::MAX), windows: Mutex::default() }
    }

    /// `number` counts the calling thread's reads.
    #[inline]
    pub fn observe(&self, number: u64, hash: u64, now: Time, name: impl FnOnce() -> String) {
        // The golden ratio picks evenly, without falling into step with a cycle of keys.
        if number.wrapping_mul(0x9E37_79B9_7F4A_7C15) <= self.threshold.load(Relaxed) {
            self.sample(hash, now, name);
        }
    }

    #[cold]
    fn sample(&self, hash: u64, now: Time, name: impl FnOnce() -> String) {
        // A read never waits for statistics.
        let Some(mut windows) = self.windows.try_lock() else { return };
        windows.advance(now);
        let weight = 1 << windows.thinning;
        windows.current.add(hash, weight, name);
        if windows.current.samples.is_multiple_of(SAMPLES_PER_STEP) {
            windows.thinning += 2;
        }
        self.publish(&windows);
    }

    fn publish(&self, windows: &Windows) {
        let threshold = u64::MAX >> windows.thinning;
        if self.threshold.load(Relaxed) != threshold {
            self.threshold.store(threshold, Relaxed);
        }
    }

    fn inspect<R>(&self, now: Time, inspect: impl FnOnce(&Windows) -> R) -> R {
        let mut windows = self.windows.lock();
        windows.advance(now);
        self.publish(&windows);
        inspect(&windows)
    }

    pub fn is_hot(&self, hash: u64, now: Time) -> bool {
        self.inspect(now, |windows| windows.reads_of(hash) >= HOT)
    }

    pub fn top(&self, now: Time) -> Vec<HotKey> {
        self.inspect(now, |windows| {
            let earlier = if windows.previous.reads > 0 { WINDOW } else { Duration::ZERO };
            let seconds = (now - windows.began + earlier).as_secs_f64().max(1.0);
            let mut keys: Vec<_> = (windows.current.keys.iter().chain(&windows.previous.keys))
                .filter_map(|(&hash, tally)| Some((windows.reads_of(hash), tally.name.as_ref()?)))
                .collect();
            keys.sort_unstable_by(|a, b| b.cmp(a));
            keys.dedup();
            let rate = |(reads, key): (u64, &String)| HotKey {
                key: key.clone(),
                reads_per_second: reads as f64 / seconds,
            };
            keys.into_iter().take(REPORTED).map(rate).collect()
        })
    }
}
