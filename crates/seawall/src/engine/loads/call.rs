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
use crate::engine::lease::Loaded;
use crate::engine::parent::Parent;
use crate::engine::settings::Settings;
use crate::error::Culprit;
use crate::origin::Verdict;
use crate::{BoxError, Error};

/// Runs a Rust loader. `only_key` is the call's key, if it has just one.
pub(super) async fn call<T, F: Future<Output = Result<T, BoxError>>>(
    settings: &Settings,
    load: &Arc<ActiveLoad>,
    only_key: Option<&EntryKey>,
    loader: impl FnOnce() -> F,
) -> Result<T, Error> {
    let began = settings.shared.clock.now();
    let loading = Parent::new(load.clone()).scope(async { loader().await });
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
    report(settings, load, only_key, result.as_ref().err(), began);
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
    let (Some(pass), took) = (load.take_pass(), settings.shared.clock.now() - began) else {
        return;
    };
    let verdict = match error {
        // A nested read's slowness is held against its own origin.
        Some(Error::TimedOut) if load.is_waiting() => Verdict::Blameless,
        _ => verdict(settings, only_key, error),
    };
    settings.counters.origin_call(took);
    if let Some(event) = pass.report(verdict, took) {
        settings.shared.alerts.raise(event);
    }
}

pub(super) fn verdict(
    settings: &Settings,
    only_key: Option<&EntryKey>,
    error: Option<&Error>,
) -> Verdict {
    let hash = |key: &EntryKey| settings.shared.local.keys.fleet_hash(&key.name);
    let failing = || Verdict::Failing(only_key.map_or_else(|| fastrand::u64(..), hash));
    match error.map(Error::culprit) {
        None => Verdict::Healthy,
        Some(Some(Culprit::Origin)) => failing(),
        Some(None) if only_key.is_some() => failing(),
        Some(_) => Verdict::Blameless,
    }
}

/// Gives `loaded` what its load has named or inherited for `key`.
pub(super) fn add_dependencies(
    settings: &Settings,
    load: &ActiveLoad,
    key: &EntryKey,
    loaded: &mut Loaded,
) {
    load.add_dependencies(
        || settings.naming.spelling(&key.name).to_string(),
        &mut loaded.dependencies,
    );
}
