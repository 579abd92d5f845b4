//! Byte queues that borrow their memory from the thread, so that an idle connection holds none.

use std::cell::RefCell;

/// Memory that has grown past this is freed, and not kept for the next buffer.
const MAX_SPARE_CAPACITY: usize = 256 << 10;
const MAX_SPARES: usize = 4;
/// The unused capacity that a buffer may keep, however little it holds.
const SLACK: usize = 32 << 10;

thread_local! {
    static SPARES: RefCell<Vec<Vec<u8>>> = const { RefCell::new(Vec::new()) };
}

#[derive(Default)]
pub(super) struct Buffer {
    bytes: Vec<u8>,
    consumed: usize,
}

impl Buffer {
    pub fn unread(&self) -> &[u8] {
        &self.bytes[self.consumed..]
    }

    pub fn len(&self) -> usize {
        self.bytes.len() - self.consumed
    }

    pub fn is_empty(&self) -> bool {
        self.len() == 0
    }

    /// The bytes in memory, which include those that were consumed and are yet to be removed.
    pub fn size(&self) -> usize {
        if self.is_empty() { 0 } else { self.bytes.len() }
    }

    /// The place to append to.
    pub fn end(&mut self) -> &mut Vec<u8> {
        if self.bytes.capacity() == 0 {
            self.bytes = SPARES.with_borrow_mut(Vec::pop).unwrap_or_default();
        } else if self.consumed > self.len() {
            // Moving fewer bytes than were consumed keeps the total work linear.
            self.bytes.drain(..self.consumed);
            self.consumed = 0;
        }
        &mut self.bytes
    }

    pub fn consume(&mut self, len: usize) {
        self.consumed += len;
    }

    pub fn clear(&mut self) {
        self.bytes.clear();
        self.consumed = 0;
    }

    /// Gives up the memory that isn't needed. That of an empty buffer goes back to the thread.
    pub fn shrink(&mut self) {
        if !self.is_empty() {
            if self.bytes.capacity() > 2 * self.bytes.len() + SLACK {
                // A copy, since the allocator may leave a block that it shrinks as large as it was.
                self.bytes = self.bytes.clone();
            }
        } else if self.bytes.capacity() > 0 {
            self.clear();
            let bytes = std::mem::take(&mut self.bytes);
            SPARES.with_borrow_mut(|spares| {
                if bytes.capacity() <= MAX_SPARE_CAPACITY && spares.len() < MAX_SPARES {
                    spares.push(bytes);
                }
            });
        }
    }
}

impl From<Vec<u8>> for Buffer {
    fn from(bytes: Vec<u8>) -> Self {
        Self { bytes, consumed: 0 }
    }
}
