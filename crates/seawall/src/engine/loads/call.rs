//! One call to a loader, under its time limit, and what that call tells the breaker.

use std::panic::AssertUnwindSafe;
use std::pin::pin;
use std::sync::Arc;

use futures_util::FutureExt;
use futures_util::future::poll_immediate;
use tokio::time::timeout;

use crate::clock::Time;
use crate::engine::active_load::ActiveLoad;
use crate::engine::flight::EntryKey;
use crate::engine::shared::Settings;
use crate::error::Culprit;
use crate::origin::Verdict;
use crate::{BoxError, Error};

tokio::task_local!(static CURRENT: Arc<ActiveLoad>);

impl ActiveLoad {
    /// The load whose Rust loader is calling. An application's load has to name itself.
    #[inline]
    pub fn current() -> Option<Arc<Self>> {
        CURRENT.try_get().ok()
    }
}

/// Runs a Rust loader. `only_key` is the call's key, if it has just one.
pub(super) async fn call<T, F: Future<Output = Result<T, BoxError>>>(
    settings: &Settings,
    load: Arc<ActiveLoad>,
    only_key: Option<&EntryKey>,
    loader: impl FnOnce() -> F,
) -> Result<T, Error> {
    let began = settings.shared.clock.now();
    let loading = CURRENT.scope(load.clone(), async { loader().await });
    let mut loading = pin!(AssertUnwindSafe(loading).catch_unwind());
    // A loader that has its answer at once needs no timer.
    let result = match poll_immediate(&mut loading).await {
        Some(result) => Ok(result),
        None => timeout(settings.policy.timeout, &mut loading).await,
    };
    let result = match result {
        Ok(Ok(result)) => result.map_err(Error::load),
        Ok(Err(_)) => Err(Error::load("the loader panicked")),
        Err(_) => Err(Error::TimedOut),
    };
    // Before the loader is dropped, which would end its waits.
    report(settings, &load, only_key, result.as_ref().err(), began);
    result
}

/// Counts a call that has ended. Do this before its place is passed on, so that the next call
/// meets an open breaker.
pub(super) fn report(
    settings: &Settings,
    load: &ActiveLoad,
    only_key: Option<&EntryKey>,
    error: Option<&Error>,
    began: Time,
) {
    let hash = |key: &EntryKey| settings.shared.local.keys.fleet_hash(&key.name);
    let failing = || Verdict::Failing(only_key.map_or_else(|| fastrand::u64(..), hash));
    let verdict = match error.map(|error| (error, culprit(error))) {
        None => Verdict::Healthy,
        // A nested read's slowness is held against its own origin.
        Some((Error::TimedOut, _)) if load.is_waiting() => Verdict::Blameless,
        Some((_, Some(Culprit::Origin))) => failing(),
        Some((_, None)) if only_key.is_some() => failing(),
        Some(_) => Verdict::Blameless,
    };
    let took = settings.shared.clock.now() - began;
    settings.counters.origin_call(took);
    if let Some(event) = load.pass.report(verdict, took) {
        settings.shared.alerts.raise(event);
    }
}

/// Who is at fault for a failed call, if that is known.
pub(super) fn culprit(error: &Error) -> Option<Culprit> {
    match error {
        Error::Load(cause) => Culprit::of(&**cause),
        _ => Some(Culprit::Origin),
    }
}
