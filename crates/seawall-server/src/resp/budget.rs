//! Bounds the memory of the values that wait for a connection's earlier replies.
//!
//! A value's length is unknown until it arrives, so it is charged then. A read that finds no room
//! drops what it has, and starts again at the front of the pipeline. There nothing is charged, so
//! the pipeline always moves.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use tokio_util::sync::CancellationToken;

use crate::routes::Window;

/// The bytes that one connection's reads hold. Only its own task changes them.
#[derive(Clone, Default)]
pub(super) struct Budget(Arc<AtomicUsize>);

impl Budget {
    pub fn share(&self) -> Arc<Share> {
        Arc::new(Share { budget: self.clone(), held: 0.into(), at_front: CancellationToken::new() })
    }
}

/// One read's part of the budget. It is held until the read is at the front, or has been answered.
pub(super) struct Share {
    budget: Budget,
    held: AtomicUsize,
    /// Fires when every earlier command has been answered.
    pub at_front: CancellationToken,
}

/// A read has dropped what it had, since that can't wait behind earlier replies.
pub(super) struct GaveWay;

impl Share {
    pub fn charge(&self, value: Option<&Vec<u8>>) -> Result<(), GaveWay> {
        let len = value.map_or(0, Vec::len);
        if self.at_front.is_cancelled() {
            return Ok(());
        }
        if self.budget.0.load(Relaxed) + len > Window::BUDGET {
            return Err(GaveWay);
        }
        self.budget.0.fetch_add(len, Relaxed);
        self.held.fetch_add(len, Relaxed);
        Ok(())
    }

    /// Runs `read`, and runs it again at the front if it gives up.
    pub async fn read<T, F>(&self, read: impl Fn() -> F) -> T
    where
        F: Future<Output = Result<T, GaveWay>>,
    {
        loop {
            if let Ok(result) = read().await {
                return result;
            }
            self.release();
            self.at_front.cancelled().await;
        }
    }

    pub fn reach_front(&self) {
        self.release();
        self.at_front.cancel();
    }

    fn release(&self) {
        self.budget.0.fetch_sub(self.held.swap(0, Relaxed), Relaxed);
    }
}

impl Drop for Share {
    fn drop(&mut self) {
        self.release();
    }
}
