//! How many of a route's keys one client may have fetched for it at a time.

use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

/// The size before any key has been read.
const FIRST_SIZE: usize = 128;
/// The most that absent keys raise it to, before any value has been seen.
const BLIND_SIZE: usize = 256;
/// What a value is taken to need before any has been seen.
const FIRST_EXPECTED_LEN: usize = 32 << 10;

/// A value's size is unknown until it arrives, so the window goes by those that have. A long value
/// narrows it at once. Each other answer widens it by one, so it doubles with each round trip.
///
/// It is only a guess. What enforces the budget is `resp::reply_space`, at the cost of reading twice.
pub(crate) struct Window {
    size: AtomicUsize,
    /// How many values like the last one fit the budget.
    ceiling: AtomicUsize,
    /// The last value's length, rounded down to whole KiB so that it seldom changes.
    expected_len: AtomicUsize,
}

impl Window {
    /// The memory that a client's fetched values may take while they wait to be sent.
    pub const BUDGET: usize = 32 << 20;
    const MAX_SIZE: usize = 2048;

    pub fn new() -> Self {
        Self {
            size: FIRST_SIZE.into(),
            ceiling: BLIND_SIZE.into(),
            expected_len: FIRST_EXPECTED_LEN.into(),
        }
    }

    pub fn size(&self) -> usize {
        self.size.load(Relaxed)
    }

    /// The memory to set aside for a value that is about to be fetched.
    pub fn expected_len(&self) -> usize {
        self.expected_len.load(Relaxed)
    }

    /// Threads that race here lose an observation, which the next one makes up for.
    pub fn observe(&self, value: Option<&Vec<u8>>) {
        let fitting =
            |value: &Vec<u8>| (Self::BUDGET / value.len().max(1)).clamp(1, Self::MAX_SIZE);
        let ceiling = value.map_or_else(|| self.ceiling.load(Relaxed), fitting);
        let size = ceiling.min(self.size() + 1);
        let len = value.map_or_else(|| self.expected_len(), |value| value.len() / 1024 * 1024);
        for (cell, new) in [(&self.ceiling, ceiling), (&self.size, size), (&self.expected_len, len)]
        {
            // As a rule nothing changes, and then the threads keep sharing the cache line.
            if cell.load(Relaxed) != new {
                cell.store(new, Relaxed);
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The sizes after each of a number of round trips that fill the window.
    fn sizes<const ROUNDS: usize>(window: &Window, value_len: Option<usize>) -> [usize; ROUNDS] {
        let value = value_len.map(|len| vec![0; len]);
        std::array::from_fn(|_| {
            (0..window.size()).for_each(|_| window.observe(value.as_ref()));
            window.size()
        })
    }

    #[test]
    fn short_values_double_it_and_long_ones_hold_it_to_the_budget() {
        let window = Window::new();
        assert_eq!(sizes(&window, Some(100)), [256, 512, 1024, 2048, 2048]);
        window.observe(Some(&vec![0; 4 << 20]));
        assert_eq!(window.size(), 8);
        assert_eq!(sizes(&window, Some(0)), [16, 32, 64]);
    }

    #[test]
    fn absent_keys_say_nothing_of_the_length_of_values() {
        let window = Window::new();
        assert_eq!(sizes(&window, None), [256, 256]);
        assert_eq!(sizes(&window, Some(16 << 20)), [2]);
        assert_eq!(sizes(&window, None), [2, 2]);
    }
}
