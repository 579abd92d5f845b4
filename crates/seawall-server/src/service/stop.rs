//! The signal to stop, which a busy connection can check without a lock.

use std::pin::Pin;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::task::{Context, Waker};

use tokio_util::sync::{CancellationToken, WaitForCancellationFutureOwned};

#[derive(Default)]
pub(crate) struct Stop {
    fired: Arc<AtomicBool>,
    token: CancellationToken,
}

impl Stop {
    pub fn fire(&self) {
        self.fired.store(true, Ordering::SeqCst);
        self.token.cancel();
    }

    pub fn has_fired(&self) -> bool {
        self.fired.load(Ordering::SeqCst)
    }

    pub async fn fired(&self) {
        self.token.cancelled().await;
    }

    pub fn watcher(&self) -> StopWatcher {
        let wakeup = Box::pin(self.token.clone().cancelled_owned());
        StopWatcher { fired: Arc::clone(&self.fired), wakeup, registered: None }
    }
}

/// One connection's view of the [`Stop`].
pub(crate) struct StopWatcher {
    fired: Arc<AtomicBool>,
    wakeup: Pin<Box<WaitForCancellationFutureOwned>>,
    registered: Option<Waker>,
}

impl StopWatcher {
    /// Whether the signal has fired. If not, the task is woken when it does.
    pub fn has_fired(&mut self, cx: &mut Context<'_>) -> bool {
        // Polling takes a lock that all connections share, so it is done once for each waker.
        if !self.registered.as_ref().is_some_and(|waker| waker.will_wake(cx.waker())) {
            self.registered = Some(cx.waker().clone());
            let _ = self.wakeup.as_mut().poll(cx);
        }
        self.fired.load(Ordering::SeqCst)
    }
}
