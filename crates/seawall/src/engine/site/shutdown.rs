//! Ends what a process has under way, before it exits.

use std::sync::Arc;
use std::sync::atomic::Ordering::SeqCst;
use std::time::Duration;

use tokio::time::sleep;

use super::Site;
use crate::Error;
use crate::clock::LONGEST;
use crate::store::CALL_TIMEOUT;

const WITHIN: Duration = Duration::from_secs(5);

impl Site {
    pub async fn shutdown(self: &Arc<Self>) -> Result<(), Error> {
        let backlog = &self.process.backlog;
        self.has_shut_down.send_replace(true);
        self.closing.store(true, SeqCst);
        let done =
            self.comes_to(WITHIN, || self.leases.load(SeqCst) == 0 && backlog.is_done()).await;
        self.closing.store(false, SeqCst);
        if done {
            return Ok(());
        }
        // Repeats that aren't due yet are better sent early than never.
        self.send_repeats(self.now() + LONGEST).await;
        self.retry().await?;
        // What was sent just before the deadline gets the time of one call.
        let done = self.comes_to(CALL_TIMEOUT, || backlog.is_done()).await;
        done.then_some(()).ok_or(Error::Unfinished)
    }

    /// Gives whether `condition` came to hold in time.
    async fn comes_to(&self, within: Duration, condition: impl Fn() -> bool) -> bool {
        let deadline = self.now() + within;
        while !condition() {
            if self.now() >= deadline {
                return false;
            }
            sleep(Duration::from_millis(10)).await;
        }
        true
    }
}
