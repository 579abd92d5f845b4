//! Attempts to reach a node: one each second, though one of them may take much longer.

use std::future::pending;
use std::pin::{Pin, pin};
use std::time::Duration;

use tokio::time::{Instant, sleep};

use super::StoreError;

pub const PROBE_EVERY: Duration = Duration::from_secs(1);
/// Enough for TLS and a handshake from far away, after a DNS resolver has timed out.
pub const LONGEST_PROBE: Duration = Duration::from_secs(10);

/// A slow node needs a long attempt, and one that is back from an outage needs a new attempt soon.
/// So one overdue attempt goes on beside the new ones. Keeping them all could use up the sockets.
pub struct Probes<F> {
    /// The overdue attempt, and when it began.
    slow: Option<(Pin<Box<F>>, Instant)>,
}

impl<F> Default for Probes<F> {
    fn default() -> Self {
        Self { slow: None }
    }
}

impl<T, F: Future<Output = Result<T, StoreError>>> Probes<F> {
    /// Runs `attempt` and the overdue one for up to `limit`. `None` if neither has ended.
    pub async fn run(&mut self, attempt: F, limit: Duration) -> Option<Result<T, StoreError>> {
        let (mut attempt, began) = (Box::pin(attempt), Instant::now());
        let mut slow = self.slow.take().filter(|(_, since)| began - *since < LONGEST_PROBE);
        let (mut overdue, mut failure) = (pin!(sleep(limit)), None);
        loop {
            let earlier = async {
                match &mut slow {
                    Some((attempt, _)) => attempt.await,
                    None => pending().await,
                }
            };
            tokio::select! {
                biased;
                outcome = &mut attempt => return Some(outcome),
                outcome = earlier => match outcome {
                    Ok(reached) => return Some(Ok(reached)),
                    // The node may have come back since that one began.
                    Err(cause) => (slow, failure) = (None, Some(cause)),
                },
                () = &mut overdue => break,
            }
        }
        self.slow = slow.or(Some((attempt, began)));
        failure.map(Err)
    }
}
