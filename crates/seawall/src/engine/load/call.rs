//! One call to a user's loader, under the origin's cap, breaker and time limit.

use std::panic::AssertUnwindSafe;
use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use futures_util::FutureExt;
use tokio::time::timeout;

use super::{Fetched, Loaded, Running};
use crate::engine::Engine;
use crate::engine::flight::{Flight, Mark};
use crate::error::Culprit;
use crate::origin::{Pass, Permit, Priority, Verdict};
use crate::{BoxError, Error};

/// A key that needs loading.
pub(crate) struct Errand {
    pub(super) engine: Arc<Engine>,
    pub(super) flight: Arc<Flight>,
    pub(super) priority: Priority,
    /// How long it may queue.
    pub(super) patience: Duration,
    /// Whether the flight's callers are held up by it.
    awaited: bool,
}

pub(super) struct Failed {
    pub error: Error,
    /// Some of the call's keys might load without the others.
    pub may_be_one_key: bool,
}

impl Errand {
    pub(super) fn new(
        engine: &Arc<Engine>,
        flight: &Arc<Flight>,
        priority: Priority,
        patience: Duration,
        awaited: bool,
    ) -> Self {
        Self { engine: engine.clone(), flight: flight.clone(), priority, patience, awaited }
    }

    /// Loads the key by itself.
    pub async fn run<F>(self, load: impl FnOnce() -> F) -> Loaded
    where
        F: Future<Output = Result<Fetched, BoxError>>,
    {
        let running = Running::on(self.engine.origin.enter(self.priority, self.patience).await?);
        let began = self.begin(&running.0);
        let fetched = self.engine.call(running, Some(self.flight.hash), load).await;
        Ok((fetched.map_err(|failed| failed.error)?, began))
    }

    pub(super) fn begin(&self, running: &Arc<Running>) -> Mark {
        if self.awaited {
            self.flight.set_loader(running);
        }
        self.flight.mark(self.engine.site.now())
    }
}

impl Running {
    pub(super) fn on((permit, pass): (Permit, Pass)) -> (Arc<Self>, Pass) {
        (Self::new(permit), pass)
    }
}

impl Engine {
    /// `only_key` is the hash of the call's key, if it has just one.
    pub(super) async fn call<T, F: Future<Output = Result<T, BoxError>>>(
        &self,
        (running, pass): (Arc<Running>, Pass),
        only_key: Option<u64>,
        load: impl FnOnce() -> F,
    ) -> Result<T, Failed> {
        let began = self.site.now();
        let loading =
            AssertUnwindSafe(running.clone().scope(async { load().await })).catch_unwind();
        let (result, is_waiting) = {
            // Dropping the loader ends its waits, so that comes last.
            let loading = pin!(loading);
            (timeout(self.policy.timeout, loading).await, running.is_waiting())
        };
        let result = match result {
            Ok(Ok(result)) => result.map_err(Some),
            Ok(Err(_)) => Err(Some("the loader panicked".into())),
            Err(_) => Err(None),
        };
        let failing = Verdict::Failing(only_key.unwrap_or_else(|| fastrand::u64(..)));
        let (verdict, may_be_one_key) = match result.as_ref().map_err(Option::as_deref) {
            Ok(_) => (Verdict::Healthy, false),
            // A nested read's slowness is held against its own origin.
            Err(None) if is_waiting => (Verdict::Blameless, false),
            Err(None) => (failing, false),
            Err(Some(cause)) => match Culprit::of(cause) {
                Some(Culprit::Origin) => (failing, false),
                Some(Culprit::Loader) => (Verdict::Blameless, false),
                Some(Culprit::Key) => (Verdict::Blameless, true),
                None if only_key.is_none() => (Verdict::Blameless, true),
                None => (failing, true),
            },
        };
        let took = self.site.now() - began;
        self.counters.origin_call(took);
        // Before the permit is passed on, so that the next call meets an open breaker.
        if let Some(event) = self.origin.report(pass, verdict, took) {
            self.site.process.alerts.raise(event);
        }
        drop(running);
        result.map_err(|cause| Failed {
            error: cause.map_or(Error::TimedOut, Error::load),
            may_be_one_key,
        })
    }
}
