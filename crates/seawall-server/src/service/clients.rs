//! The count of Redis-protocol connections.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;

use tokio::sync::{OwnedSemaphorePermit, Semaphore};

pub(crate) struct Clients {
    permits: Arc<Semaphore>,
    limit: usize,
    last_id: AtomicU64,
    refused: AtomicU64,
}

impl Clients {
    pub fn new(limit: usize) -> Self {
        Self {
            permits: Arc::new(Semaphore::new(limit)),
            limit,
            last_id: AtomicU64::new(0),
            refused: AtomicU64::new(0),
        }
    }

    /// A permit to hold while connected, unless the server is full.
    pub fn admit(&self) -> Option<OwnedSemaphorePermit> {
        let permit = Arc::clone(&self.permits).try_acquire_owned().ok();
        self.refused.fetch_add(permit.is_none().into(), Ordering::Relaxed);
        permit
    }

    /// This polls. Waiting to acquire every permit would take the free ones, and so spoil `connected`.
    pub async fn all_closed(&self) {
        while self.connected() > 0 {
            tokio::time::sleep(Duration::from_millis(5)).await;
        }
    }

    pub fn next_id(&self) -> u64 {
        self.last_id.fetch_add(1, Ordering::Relaxed) + 1
    }

    pub fn connected(&self) -> usize {
        self.limit - self.permits.available_permits()
    }

    pub fn limit(&self) -> usize {
        self.limit
    }

    pub fn refused(&self) -> u64 {
        self.refused.load(Ordering::Relaxed)
    }
}
