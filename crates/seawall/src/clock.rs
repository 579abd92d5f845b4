//! Monotonic time as one number, so that a deadline fits in an atomic.

use std::ops::{Add, Sub};
use std::time::Duration;

use tokio::time::{Instant, Sleep};

use crate::sync::atomic::{AtomicU64, Ordering};

/// What "forever" means. Memcached's dates end in 2038, and timers overflow.
pub(crate) const LONGEST: Duration = Duration::from_secs(5 * 365 * 24 * 3600);

/// Nanoseconds since a [`Clock`] started. Arithmetic saturates.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Time(u64);

impl Time {
    /// Before any reading.
    pub const ZERO: Self = Self(0);
    /// After any reading.
    pub const NEVER: Self = Self(u64::MAX);
}

fn nanos(duration: Duration) -> u64 {
    duration.as_nanos().try_into().unwrap_or(u64::MAX)
}

impl Add<Duration> for Time {
    type Output = Self;

    fn add(self, duration: Duration) -> Self {
        Self(self.0.saturating_add(nanos(duration)))
    }
}

impl Sub<Duration> for Time {
    type Output = Self;

    fn sub(self, duration: Duration) -> Self {
        Self(self.0.saturating_sub(nanos(duration)))
    }
}

impl Sub for Time {
    type Output = Duration;

    fn sub(self, earlier: Self) -> Duration {
        Duration::from_nanos(self.0.saturating_sub(earlier.0))
    }
}

/// A [`Time`] that threads share.
#[derive(Debug, Default)]
pub(crate) struct AtomicTime(AtomicU64);

impl AtomicTime {
    pub fn new(time: Time) -> Self {
        Self(AtomicU64::new(time.0))
    }

    #[inline]
    pub fn get(&self) -> Time {
        Time(self.0.load(Ordering::Acquire))
    }

    pub fn set(&self, time: Time) {
        self.0.store(time.0, Ordering::Release);
    }

    /// Sets it, unless it is later already.
    pub fn raise(&self, time: Time) {
        self.0.fetch_max(time.0, Ordering::Release);
    }
}

/// Tokio's clock, with a cheaper and rougher reading for local hits.
#[derive(Clone, Copy, Debug)]
pub struct Clock {
    start: Instant,
    coarse_start: Option<u64>,
}

/// Times begin here, so that an entry that expired before this process started has a deadline.
const HEAD_START: Duration = LONGEST.saturating_mul(2);

impl Clock {
    /// A clock that follows tokio's everywhere, so a test can pause it.
    pub fn pausable() -> Self {
        Self { start: Instant::now(), coarse_start: None }
    }

    /// A clock for real time, which lets local hits use the kernel's coarse reading.
    pub fn real() -> Self {
        // Read first: a coarse start that is too early only makes `no_earlier` later.
        let coarse_start = coarse();
        Self { start: Instant::now(), coarse_start }
    }

    /// The precise reading.
    pub fn now(&self) -> Time {
        Time::ZERO + HEAD_START + self.start.elapsed()
    }

    /// The present, or up to a few kernel ticks later. Unlike a clock that a task
    /// advances, it keeps running while the process is starved or stopped.
    #[inline]
    pub(crate) fn no_earlier(&self) -> Time {
        /// Twice the longest tick that Linux can be built with.
        const COARSE_LAG: u64 = 20_000_000;
        const OFFSET: u64 = HEAD_START.as_nanos() as u64 + COARSE_LAG;
        match self.coarse_start.and_then(|start| Some(coarse()? - start)) {
            Some(elapsed) => Time(elapsed + OFFSET),
            None => self.now(),
        }
    }

    pub(crate) fn sleep_until(&self, time: Time) -> Sleep {
        tokio::time::sleep_until(self.start + (time - (Time::ZERO + HEAD_START)).min(HEAD_START))
    }
}

#[cfg(target_os = "linux")]
#[inline]
fn coarse() -> Option<u64> {
    let time = rustix::time::clock_gettime(rustix::time::ClockId::MonotonicCoarse);
    Some(time.tv_sec as u64 * 1_000_000_000 + time.tv_nsec as u64)
}

#[cfg(not(target_os = "linux"))]
fn coarse() -> Option<u64> {
    None
}
