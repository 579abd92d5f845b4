//! What a check against the origin finds.

use std::time::Duration;

use seawall_origins::Failure;
use seawall_origins::sql::Blamed;

use crate::config::{ConfigError, Place};

/// How long an origin gets to answer one check.
const CHECK_TIMEOUT: Duration = Duration::from_secs(10);

/// The state of an origin or a route.
#[derive(Clone)]
pub(super) enum Health {
    Working,
    /// The origin doesn't answer, which may pass with nothing changed.
    Unreachable(ConfigError),
    /// It won't work until someone mends the config or the origin.
    Broken(ConfigError),
}

impl Health {
    /// Runs `check` on the section at `place`. If there is no answer, `option` gets the blame.
    pub(super) async fn of(
        place: &Place,
        option: &'static str,
        check: impl Future<Output = Result<(), Blamed>>,
    ) -> Self {
        let late = |_| Err((option, Failure::Busy(format!("no answer within {CHECK_TIMEOUT:?}"))));
        match tokio::time::timeout(CHECK_TIMEOUT, check).await.unwrap_or_else(late) {
            Ok(()) => Self::Working,
            Err((option, failure)) if failure.is_passing() => Self::Unreachable(place.error(
                option,
                format_args!(
                    "the origin can't be reached ({failure}); \
                     check its address, and that it is running"
                ),
            )),
            Err((option, failure)) => Self::Broken(place.error(option, failure)),
        }
    }

    pub(super) fn cause_if_broken(&self) -> Option<&ConfigError> {
        match self {
            Self::Broken(problem) => Some(problem),
            Self::Working | Self::Unreachable(_) => None,
        }
    }

    pub(super) fn into_result(self) -> Result<(), ConfigError> {
        match self {
            Self::Working => Ok(()),
            Self::Unreachable(problem) | Self::Broken(problem) => Err(problem),
        }
    }
}
