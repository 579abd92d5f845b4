//! Waiting for a condition, in place of sleeping for a guessed time.

use std::time::Duration;

use tokio::time::{sleep, timeout};

/// How long a test waits for anything, however busy the machine is.
pub const PATIENCE: Duration = Duration::from_secs(40);

/// Asks `holds` until it says yes. Panics, naming `what`, after [`PATIENCE`].
pub async fn eventually(what: &str, mut holds: impl AsyncFnMut() -> bool) {
    let asking = async {
        while !holds().await {
            sleep(Duration::from_millis(10)).await;
        }
    };
    assert!(timeout(PATIENCE, asking).await.is_ok(), "waited {PATIENCE:?} in vain: {what}");
}
