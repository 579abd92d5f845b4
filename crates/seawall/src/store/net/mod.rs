//! What the network stores share: URLs, sockets, and the gathering of calls into batches.

mod pipeline;
mod socket;
mod url;
mod wakes;

use std::fmt::Display;

use tokio::sync::oneshot;

pub use self::pipeline::{Pipeline, Wire};
#[cfg(feature = "memcached")]
pub use self::socket::Socket;
pub use self::socket::{Address, Meter};
pub use self::url::Url;
use super::StoreError;

/// How a link's first attempt to connect went.
pub type FirstAttempt = oneshot::Receiver<Result<(), StoreError>>;

/// Waits for each node's first attempt. Only a mistake that waiting won't mend is an error.
pub async fn settle(attempts: impl IntoIterator<Item = FirstAttempt>) -> Result<(), StoreError> {
    for attempt in attempts {
        if let Ok(Err(mistake @ StoreError::Misconfigured(_))) = attempt.await {
            return Err(mistake);
        }
    }
    Ok(())
}

/// Errors that begin with the node they concern.
impl Address {
    pub fn unreachable(&self, cause: impl Display) -> StoreError {
        StoreError::Unreachable(format!("{self}: {cause}").into())
    }

    pub fn refused(&self, cause: impl Display) -> StoreError {
        StoreError::Refused(format!("{self}: {cause}").into())
    }

    pub fn misconfigured(&self, cause: impl Display) -> StoreError {
        StoreError::Misconfigured(format!("{self}: {cause}").into())
    }
}
