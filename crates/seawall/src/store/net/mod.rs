//! What the network stores share: URLs, sockets, and the gathering of calls into batches.

mod pipeline;
mod socket;
mod url;

use std::fmt::Display;

use tokio::sync::oneshot;

pub use self::pipeline::{Pipeline, Wire};
pub use self::socket::{Address, Socket};
pub use self::url::{addresses, url_mistake};
use super::StoreError;

/// How a link's first attempt to connect went.
pub type FirstAttempt = oneshot::Receiver<Result<(), StoreError>>;

/// Waits for each node's first attempt. Only a mistake that waiting won't mend is an error.
pub async fn first_attempts(
    attempts: impl IntoIterator<Item = FirstAttempt>,
) -> Result<(), StoreError> {
    for attempt in attempts {
        if let Ok(Err(mistake @ StoreError::Misconfigured(_))) = attempt.await {
            return Err(mistake);
        }
    }
    Ok(())
}

/// Whether a server's `version`, such as `1.6.9` or `1.4.25 Ubuntu`, comes before `needed`.
/// A version in any other form is from another make of server, and doesn't count as older.
pub fn is_older(version: &str, needed: &str) -> bool {
    let parse = |text: &str| {
        let mut numbers = text.split(['.', ' ', '-', '_']).map(|it| it.parse::<u32>().ok());
        Some([numbers.next()??, numbers.next()??, numbers.next()??])
    };
    parse(version).is_some_and(|version| Some(version) < parse(needed))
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

    pub fn does_not_speak(&self, protocol: &str) -> StoreError {
        self.misconfigured(format_args!(
            "it doesn't speak {protocol}; check the port and the scheme"
        ))
    }

    pub fn out_of_step(&self) -> StoreError {
        self.unreachable("it sent a reply that nothing asked for")
    }
}
