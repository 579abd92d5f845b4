//! Finds the most read keys, from a sample that thins as traffic grows.

use std::ops::Range;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::Duration;

use foldhash::HashMap;
use parking_lot::Mutex;

use crate::clock::Time;
use crate::key::MAX_KEY_LEN;

const WINDOW: Duration = Duration::from_secs(10);
/// After this many samples, sampling becomes four times as thin.
const SAMPLES_PER_STEP: u64 = 1 << 16;
const TRACKED: usize = 4096;
const NAMES_LEN: usize = 256 << 10;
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

/// All its memory is reserved at the start, so that a sampled hit allocates nothing.
struct Window {
    keys: HashMap<u64, Tally>,
    names: String,
    reads: u64,
    samples: u64,
    spare_names: String,
    spare_reads: Vec<u64>,
}

#[derive(Default)]
struct Tally {
    reads: u64,
    /// Where it is in `names`. Keys that are sampled only once aren't named.
    name: Range<u32>,
}

impl Default for Window {
    fn default() -> Self {
        Self {
            // With this much room, the table clears its deleted places without growing.
            keys: HashMap::with_capacity_and_hasher(3 * TRACKED, Default::default()),
            names: String::with_capacity(NAMES_LEN),
            reads: 0,
            samples: 0,
            spare_names: String::with_capacity(NAMES_LEN),
            spare_reads: Vec::with_capacity(TRACKED),
        }
    }
}

impl Tally {
    fn name<'a>(&self, names: &'a str) -> &'a str {
        &names[self.name.start as usize..self.name.end as usize]
    }

    fn set_name(&mut self, names: &mut String, write: impl FnOnce(&mut String)) {
        let start = names.len() as u32;
        write(names);
        self.name = start..names.len() as u32;
    }
}

impl Window {
    fn add(&mut self, hash: u64, weight: u64, name: impl FnOnce(&mut String)) {
        while self.keys.len() >= TRACKED || self.names.len() > NAMES_LEN - 2 * MAX_KEY_LEN {
            self.drop_the_colder_half();
        }
        let tally = self.keys.entry(hash).or_default();
        if tally.reads > 0 && tally.name.is_empty() {
            tally.set_name(&mut self.names, name);
        }
        tally.reads += weight;
        self.reads += weight;
        self.samples += 1;
    }

    fn drop_the_colder_half(&mut self) {
        self.spare_reads.clear();
        self.spare_reads.extend(self.keys.values().map(|tally| tally.reads));
        let median = *self.spare_reads.select_nth_unstable(self.keys.len() / 2).1;
        self.keys.retain(|_, tally| tally.reads > median);
        std::mem::swap(&mut self.names, &mut self.spare_names);
        self.names.clear();
        for tally in self.keys.values_mut() {
            let name = tally.name(&self.spare_names);
            tally.set_name(&mut self.names, |names| names.push_str(name));
        }
    }

    fn clear(&mut self) {
        self.keys.clear();
        self.names.clear();
        (self.reads, self.samples) = (0, 0);
    }

    fn named(&self) -> impl Iterator<Item = (u64, &str)> {
        let keys = self.keys.iter().map(|(&hash, tally)| (hash, tally.name(&self.names)));
        keys.filter(|(_, name)| !name.is_empty())
    }

    fn reads_of(&self, hash: u64) -> u64 {
        self.keys.get(&hash).map_or(0, |tally| tally.reads)
    }
}

impl Windows {
    fn advance(&mut self, now: Time) {
        let age = now - self.began;
        if age >= WINDOW {
            std::mem::swap(&mut self.current, &mut self.previous);
            self.current.clear();
            self.began = self.began + WINDOW;
            if age >= 2 * WINDOW {
                self.previous.clear();
                self.began = now;
            }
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
    pub fn observe(&self, number: u64, hash: u64, now: Time, name: impl FnOnce(&mut String)) {
        // The golden ratio picks evenly, without falling into step with a cycle of keys.
        if number.wrapping_mul(0x9E37_79B9_7F4A_7C15) <= self.threshold.load(Relaxed) {
            self.sample(hash, now, name);
        }
    }

    #[cold]
    fn sample(&self, hash: u64, now: Time, name: impl FnOnce(&mut String)) {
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
            let mut keys: Vec<_> = (windows.current.named().chain(windows.previous.named()))
                .map(|(hash, name)| (windows.reads_of(hash), name))
                .collect();
            keys.sort_unstable_by(|a, b| b.cmp(a));
            keys.dedup();
            let rate = |(reads, key): (u64, &str)| HotKey {
                key: key.to_owned(),
                reads_per_second: reads as f64 / seconds,
            };
            keys.into_iter().take(REPORTED).map(rate).collect()
        })
    }
}
