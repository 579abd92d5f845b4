//! What can go wrong.

use std::sync::Arc;

use crate::store::StoreError;

/// Any error that a loader gives.
pub type BoxError = Box<dyn std::error::Error + Send + Sync>;

/// Why a read or an invalidation failed. One error can reach many callers, so it is `Clone`.
#[derive(Clone, Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// The loader failed or panicked, or its value can't be encoded.
    #[error("the load failed: {0}")]
    Load(Arc<dyn std::error::Error + Send + Sync>),
    /// Another process's load of this key failed within the last second.
    #[error("the load failed in another process, and is retried within a second")]
    LoadFailedElsewhere,
    /// The load ran for longer than `timeout`, and was dropped.
    #[error("the load took longer than `timeout`")]
    TimedOut,
    /// The caller waited for `wait`. The load goes on.
    #[error("the value was not ready within `wait`")]
    WaitTimedOut,
    /// The origin has more work queued than it can do in time.
    #[error("the origin is overloaded; try again later")]
    Overloaded,
    /// The origin has been failing, and is left alone until a probe succeeds.
    #[error("the origin is failing, and its breaker is open")]
    BreakerOpen,
    /// The store didn't take a write. An invalidation that gives this is retried until it lands.
    #[error("the store is unavailable: {0}")]
    Store(Arc<str>),
    /// The key isn't cached, and there is no loader to ask.
    #[error("the key is not cached, and the cache has no loader; use `get_with` or `lease`")]
    NotCached,
    /// A loader read a key whose load is waiting for that loader.
    #[error("loaders wait for each other in a cycle")]
    Cycle,
    /// [`Seawall::shutdown`](crate::Seawall::shutdown) ended the load.
    #[error("the cache is shutting down")]
    ShuttingDown,
    /// The key or tag can't be stored.
    #[error("the key is not valid: {0}")]
    InvalidKey(&'static str),
    /// The encoded value, of this many bytes, is over [`MAX_VALUE_LEN`](crate::MAX_VALUE_LEN).
    #[error("the value has {0} bytes, and the limit is 16 MiB")]
    ValueTooLarge(usize),
}

impl Error {
    pub(crate) fn load(cause: impl Into<BoxError>) -> Self {
        Self::Load(cause.into().into())
    }

    /// Whether a load ran and failed, as opposed to never running or being given up.
    pub(crate) fn is_failed_load(&self) -> bool {
        matches!(self, Self::Load(_) | Self::TimedOut | Self::ValueTooLarge(_))
    }
}

impl From<StoreError> for Error {
    fn from(error: StoreError) -> Self {
        Self::Store(error.to_string().into())
    }
}

/// An error that a loader can return to say who is at fault.
///
/// Any other error counts towards the breaker once it is traced to a single key.
#[derive(Debug, thiserror::Error)]
pub enum Fault {
    /// One key caused it. The breaker ignores it, and a batch is split to find the key.
    #[error(transparent)]
    Key(BoxError),
    /// The origin as a whole is failing. A batch is not split.
    #[error(transparent)]
    Origin(BoxError),
}

/// Why [`Cache::invalidate_after`](crate::Cache::invalidate_after) failed.
#[derive(Debug, thiserror::Error)]
pub enum WriteError<E> {
    /// The write failed. The keys were invalidated all the same, since it may have been applied.
    #[error("the write failed: {0}")]
    Write(E),
    /// The write succeeded, so don't repeat it. The invalidation is being retried.
    #[error("the write succeeded, but its invalidation is delayed: {0}")]
    Invalidation(Error),
    /// The write was not started, or the runtime stopped under it.
    #[error("the write was not completed: {0}")]
    Aborted(Error),
}

/// A setting that can't work, with its remedy.
#[derive(Clone, Debug, thiserror::Error)]
#[error("`{option}` {problem}")]
pub struct SetupError {
    option: &'static str,
    problem: String,
}

impl SetupError {
    pub(crate) fn new(option: &'static str, problem: impl Into<String>) -> Self {
        Self { option, problem: problem.into() }
    }

    pub(crate) fn unless(ok: bool, option: &'static str, problem: &str) -> Result<(), Self> {
        if ok { Ok(()) } else { Err(Self::new(option, problem)) }
    }

    /// The option at fault.
    pub fn option(&self) -> &'static str {
        self.option
    }
}
