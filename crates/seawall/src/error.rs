//! What can go wrong.

use std::error::Error as StdError;
use std::fmt;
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
    /// [`Seawall::shutdown`](crate::Seawall::shutdown) ran out of time while an invalidation,
    /// or the write before one, was under way.
    #[error("an invalidation, or the write before it, is still under way")]
    Unfinished,
    /// The key or tag can't be stored.
    #[error("the key is not valid: {0}")]
    InvalidKey(&'static str),
    /// [`incr`](crate::Cache::incr) found a value that isn't a whole number, or would overflow.
    #[error("the value is not an integer, or is out of range")]
    NotAnInteger,
    /// The encoded value, of this many bytes, is over [`MAX_VALUE_LEN`](crate::MAX_VALUE_LEN).
    #[error("the value has {0} bytes, and the limit is 16 MiB")]
    ValueTooLarge(usize),
}

impl Error {
    /// Who is at fault for a failed call, if that is known.
    pub(crate) fn culprit(&self) -> Option<Culprit> {
        match self {
            Self::Load(cause) => Culprit::of(&**cause),
            _ => Some(Culprit::Origin),
        }
    }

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

/// An error that a loader can return to say who is at fault. It is heeded inside another error
/// too, such as `anyhow`'s or your own enum, if that error gives its `source`.
///
/// Any other error counts towards the breaker once it is traced to a single key.
///
/// ```
/// use seawall::Fault;
///
/// async fn read_page(name: String) -> Result<Option<String>, Fault> {
///     if name.contains('/') {
///         return Err(Fault::key("a page's name has no slash"));
///     }
///     let page = async { Ok::<_, std::io::Error>(Some(name)) };
///     page.await.map_err(Fault::origin)
/// }
/// ```
#[derive(Debug, thiserror::Error)]
#[error("{}", .0.cause)]
pub struct Fault(#[source] Blame);

/// A fault's verdict is its source, because a transparent wrapper hides the fault itself.
#[derive(Debug)]
struct Blame {
    culprit: Culprit,
    cause: BoxError,
}

#[derive(Clone, Copy, Debug)]
pub(crate) enum Culprit {
    Key,
    Loader,
    Origin,
}

impl Fault {
    /// One key caused it. The breaker ignores it, and a batch is split to find the key.
    pub fn key(cause: impl Into<BoxError>) -> Self {
        Self(Blame { culprit: Culprit::Key, cause: cause.into() })
    }

    /// The origin works, but this loader fails whatever the key, as when its table was dropped.
    /// The breaker ignores it, and a batch is not split.
    pub fn loader(cause: impl Into<BoxError>) -> Self {
        Self(Blame { culprit: Culprit::Loader, cause: cause.into() })
    }

    /// The origin as a whole is failing. A batch is not split.
    pub fn origin(cause: impl Into<BoxError>) -> Self {
        Self(Blame { culprit: Culprit::Origin, cause: cause.into() })
    }

    /// The error that it was made from.
    pub fn cause(&self) -> &(dyn StdError + Send + Sync + 'static) {
        &*self.0.cause
    }
}

impl Culprit {
    /// The outermost verdict within a loader's error.
    pub fn of(error: &(dyn StdError + 'static)) -> Option<Self> {
        std::iter::successors(Some(error), |&error| error.source()).find_map(|error| {
            // A nested read has been held against its own origin already.
            let nested = error.is::<Error>().then_some(Self::Key);
            error.downcast_ref::<Blame>().map(|blame| blame.culprit).or(nested)
        })
    }
}

impl fmt::Display for Blame {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.write_str(match self.culprit {
            Culprit::Key => "the key is at fault",
            Culprit::Loader => "the loader is at fault",
            Culprit::Origin => "the origin is at fault",
        })
    }
}

impl StdError for Blame {
    fn source(&self) -> Option<&(dyn StdError + 'static)> {
        self.cause.source()
    }
}

/// Why [`Cache::invalidate_after`](crate::Cache::invalidate_after) failed.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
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

    /// What is wrong with it, as the rest of a sentence that begins with its name.
    pub fn problem(&self) -> &str {
        &self.problem
    }
}
