//! When to stop calling an origin that is failing. Nothing here does I/O or reads a clock.
//!
//! Each process has a breaker of its own, and the fleet shares another through the store.

use std::collections::VecDeque;
use std::time::Duration;

use bytes::{Buf, BufMut};

const LONGEST_WINDOW: f64 = 10_000.0;
/// How much longer each blamed cache waits for a probe than the one ahead of it.
const STAGGER: Duration = Duration::from_millis(100);

/// When an origin's breaker opens, and for how long.
#[derive(Clone, Copy, Debug)]
pub(super) struct Rules {
    pub min_failures: u32,
    pub failure_ratio: f64,
    pub cooldown: Duration,
}

impl Default for Rules {
    fn default() -> Self {
        Self { min_failures: 8, failure_ratio: 0.5, cooldown: Duration::from_secs(2) }
    }
}

impl Rules {
    /// The number of recent calls that are judged.
    pub fn window(&self) -> usize {
        let window = (f64::from(self.min_failures) / self.failure_ratio).min(LONGEST_WINDOW);
        (window as usize).max(self.min_failures as usize)
    }
}

/// A call that failed through the origin's fault. Each field is a hash.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) struct Failure {
    pub cache: u32,
    pub key: u32,
    pub process: u32,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub(super) struct Breaker {
    /// The latest calls, newest first, back to the oldest failure that counts. `None` succeeded.
    recent: VecDeque<Option<Failure>>,
    /// The caches that it refuses, while it is open. One that hasn't failed goes on loading,
    /// since the trouble may be another cache's own. The one that probed last is last.
    blamed: Vec<u32>,
    /// Counts its openings and its probes, so that a process can tell how long ago the last was.
    pub probes: u32,
}

impl Breaker {
    pub fn is_open(&self) -> bool {
        !self.blamed.is_empty()
    }

    /// Whether it knows of anything that should be remembered.
    pub fn has_failures(&self) -> bool {
        self.is_open() || !self.recent.is_empty()
    }

    /// If it refuses this cache, how long after the last probe the cache may make the next.
    /// The caches take turns, so that one which stays broken can't keep the others shut out.
    pub fn probe_after(&self, cache: u32, rules: &Rules) -> Option<Duration> {
        let ahead = self.blamed.iter().position(|&blamed| blamed == cache)?;
        Some(rules.cooldown + STAGGER.min(rules.cooldown / 16) * ahead.min(5) as u32)
    }

    pub fn note_probe(&mut self, cache: u32) {
        self.probes = self.probes.wrapping_add(1);
        self.blamed.retain(|&blamed| blamed != cache);
        self.blamed.push(cache);
    }

    pub fn close(&mut self) {
        self.blamed.clear();
    }

    pub fn note_success(&mut self, rules: &Rules) {
        if !self.recent.is_empty() {
            self.push(None, rules);
        }
    }

    /// It opens only if the failures come from at least this many `processes`.
    pub fn note_failure(&mut self, failure: Failure, rules: &Rules, processes: usize) {
        if self.is_open() {
            self.blame(failure.cache);
            return;
        }
        // One key that keeps failing is that key's problem.
        if self.failures().any(|earlier| earlier.key == failure.key) {
            return;
        }
        self.push(Some(failure), rules);
        let sources = foldhash::HashSet::from_iter(self.failures().map(|it| it.process));
        if self.failures().count() >= rules.min_failures as usize && sources.len() >= processes {
            std::mem::take(&mut self.recent)
                .into_iter()
                .flatten()
                .for_each(|it| self.blame(it.cache));
            self.probes = self.probes.wrapping_add(1);
        }
    }

    fn blame(&mut self, cache: u32) {
        if !self.blamed.contains(&cache) {
            self.blamed.push(cache);
        }
    }

    fn failures(&self) -> impl Iterator<Item = &Failure> {
        self.recent.iter().flatten()
    }

    fn push(&mut self, call: Option<Failure>, rules: &Rules) {
        self.recent.truncate(rules.window() - 1);
        self.recent.push_front(call);
        while self.recent.back() == Some(&None) {
            self.recent.pop_back();
        }
    }

    pub fn encode(&self, bytes: &mut Vec<u8>) {
        let calls = self
            .recent
            .iter()
            .flat_map(|call| call.map_or([0; 3], |it| [it.cache, it.key, it.process]));
        let counts = [self.probes, self.blamed.len() as u32, self.recent.len() as u32];
        counts
            .into_iter()
            .chain(self.blamed.iter().copied())
            .chain(calls)
            .for_each(|it| bytes.put_u32_le(it));
    }

    pub fn decode(bytes: &mut &[u8]) -> Option<Self> {
        let mut number = || bytes.try_get_u32_le().ok();
        let (probes, blamed, recent) = (number()?, number()?, number()?);
        let blamed = (0..blamed).map(|_| number()).collect::<Option<_>>()?;
        let mut call = || {
            let failure = Failure { cache: number()?, key: number()?, process: number()? };
            Some((failure.cache != 0).then_some(failure))
        };
        Some(Self { recent: (0..recent).map(|_| call()).collect::<Option<_>>()?, blamed, probes })
    }
}
