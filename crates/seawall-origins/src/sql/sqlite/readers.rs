//! Leaves gaps between reads, in which the application can write.
//!
//! Outside WAL mode, a write waits until nobody reads. SQLite holds new readers back for it, but not
//! those of a process that already has the read lock. So reads that always overlap would lock the
//! application out for good.

use std::time::{Duration, Instant};

use parking_lot::{Condvar, Mutex};

/// Once reads have overlapped for this long, new ones wait for them to end.
const MAX_OVERLAP: Duration = Duration::from_millis(500);

/// Nobody waits for a read that is older than this. It is a scan, and may go on for long.
const LONG_READ: Duration = Duration::from_secs(1);

#[derive(Default)]
pub(super) struct Readers {
    state: Mutex<State>,
    one_ended: Condvar,
}

#[derive(Default)]
struct State {
    /// When each running read began, the oldest first.
    running: Vec<Instant>,
    /// Since when some read has always been running.
    locked_since: Option<Instant>,
}

impl Readers {
    /// Blocks until it is time to call `read`.
    pub fn in_turn<T>(&self, read: impl FnOnce() -> T) -> T {
        let _running = scopeguard::guard(self.begin(), |began| self.end(began));
        read()
    }

    fn begin(&self) -> Instant {
        let mut state = self.state.lock();
        while let Some(&oldest) = state.running.first()
            && oldest.elapsed() < LONG_READ
            && state.locked_since.is_some_and(|since| since.elapsed() > MAX_OVERLAP)
        {
            self.one_ended.wait_until(&mut state, oldest + LONG_READ);
        }
        let now = Instant::now();
        state.locked_since.get_or_insert(now);
        state.running.push(now);
        now
    }

    fn end(&self, began: Instant) {
        let mut state = self.state.lock();
        if let Some(position) = state.running.iter().position(|other| *other == began) {
            state.running.remove(position);
        }
        if state.running.is_empty() {
            state.locked_since = None;
        }
        self.one_ended.notify_all();
    }
}
