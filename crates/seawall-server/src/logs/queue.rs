//! Takes log lines to standard error on a thread of its own, so that logging never blocks.
//!
//! When nothing reads standard error, that thread blocks and the queue fills. Further lines are
//! then dropped, and counted.

use std::collections::VecDeque;
use std::io::{self, Write, stderr};
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::Duration;

use parking_lot::{Condvar, Mutex};

/// The bytes that may wait. A line is taken while there is any room, so a longer one gets through.
const CAPACITY: usize = 1 << 20;
/// How long the end of the process waits for the last lines to be read.
const FLUSH_DEADLINE: Duration = Duration::from_secs(2);

static QUEUE: Mutex<Queue> = Mutex::new(Queue { lines: VecDeque::new(), unwritten: 0 });
static CHANGED: Condvar = Condvar::new();
static DROPPED: AtomicU64 = AtomicU64::new(0);

struct Queue {
    lines: VecDeque<Vec<u8>>,
    /// The bytes of `lines`, and of the line that is being written.
    unwritten: usize,
}

/// A writer that queues each write as one line, which is how `tracing` writes them.
#[derive(Clone, Copy)]
pub(super) enum Writer {
    DropIfFull,
    /// For the error that ends the process.
    NeverDrop,
}

impl Write for Writer {
    fn write(&mut self, line: &[u8]) -> io::Result<usize> {
        let mut queue = QUEUE.lock();
        if matches!(self, Self::DropIfFull) && queue.unwritten >= CAPACITY {
            DROPPED.fetch_add(1, Relaxed);
        } else {
            queue.unwritten += line.len();
            queue.lines.push_back(line.to_vec());
            CHANGED.notify_all();
        }
        Ok(line.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

/// Dropping this waits, for a short time at most, until the queued lines have been written.
pub(crate) struct FlushGuard(());

impl Drop for FlushGuard {
    fn drop(&mut self) {
        CHANGED.wait_while_for(&mut QUEUE.lock(), |queue| queue.unwritten > 0, FLUSH_DEADLINE);
    }
}

/// Starts the thread that writes the lines.
pub(crate) fn start_writing() -> io::Result<FlushGuard> {
    std::thread::Builder::new().name("log".into()).spawn(write_lines)?;
    Ok(FlushGuard(()))
}

/// How many lines have been lost, because the queue was full or standard error had failed.
pub(crate) fn dropped_lines() -> u64 {
    DROPPED.load(Relaxed)
}

fn write_lines() {
    let mut reported = 0;
    loop {
        let line = next_line();
        let is_written = stderr().write_all(&line).is_ok();
        DROPPED.fetch_add((!is_written).into(), Relaxed);
        QUEUE.lock().unwritten -= line.len();
        CHANGED.notify_all();
        let has_caught_up = is_written && QUEUE.lock().lines.is_empty();
        if has_caught_up && let lines @ 1.. = dropped_lines() - reported {
            reported += lines;
            tracing::warn!(lines, "log lines were dropped, as standard error wasn't taking them");
        }
    }
}

fn next_line() -> Vec<u8> {
    let mut queue = QUEUE.lock();
    loop {
        match queue.lines.pop_front() {
            Some(line) => return line,
            None => CHANGED.wait(&mut queue),
        }
    }
}
