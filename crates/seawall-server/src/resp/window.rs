//! How many keys one client may have fetched for it at a time.

/// The memory that fetched values may take while they wait to be sent.
const BUDGET: usize = 32 << 20;
/// The size before any value has been seen.
const FIRST_SIZE: usize = 256;
const MAX_SIZE: usize = 2048;

/// A value's size is unknown until it arrives, so the window goes by the longest one so far.
#[derive(Default)]
pub(super) struct Window {
    longest_value: Option<usize>,
}

impl Window {
    pub fn size(&self) -> usize {
        self.longest_value
            .map_or(FIRST_SIZE, |longest| (BUDGET / longest.max(1)).clamp(1, MAX_SIZE))
    }

    pub fn observe(&mut self, value_len: usize) {
        self.longest_value = self.longest_value.max(Some(value_len));
    }
}
