//! The stale value that stands in for a load which failed, was shed, or takes too long.

use std::time::Duration;

use tokio::time::timeout;

use super::copies::Copies;
use super::entries::{Entries, Reading};
use super::flight::{Flight, Waiter};
use super::request::Reply;
use super::settings::Settings;
use super::waiters::{Arrival, Mark};
use crate::Error;
use crate::store::CALL_TIMEOUT;

/// How long after it began a search for a stale value is shared.
const SHARED_FOR: Duration = Duration::from_millis(100);

pub(super) struct Fallback<'a> {
    pub settings: &'a Settings,
    pub entries: &'a Entries,
    pub copies: &'a Copies,
}

impl Fallback<'_> {
    /// Answers the waiters with a stale value if the cache allows one, or else `whom` with `error`.
    pub async fn give_up(self, flight: &Flight, error: Error, whom: impl Fn(&Waiter) -> bool) {
        let mark = flight.waiters.mark(self.settings.shared.clock.now());
        match Box::pin(self.find(flight, &error)).await {
            Some(reply) => _ = self.copies.deliver(flight, mark, &reply, None),
            None => flight.fail(&error, |waiter| mark.is_after(waiter.arrival) && whom(waiter)),
        }
    }

    /// The answer for a caller who can wait no longer. Callers share a search where they can, so
    /// that a hot key over a hung origin doesn't flood the store.
    pub async fn time_out(self, flight: &Flight, arrival: Arrival) -> Result<Reply, Error> {
        let (error, clock) = (Error::WaitTimedOut, self.settings.shared.clock);
        let search = async {
            let mut last = flight.overtime().fallback.lock().await;
            let now = flight.waiters.mark(clock.now());
            let is_usable = |began: Mark| {
                began.is_after(arrival)
                    && !now.has_changed_since(began)
                    && now.time - began.time <= SHARED_FOR
            };
            if !last.as_ref().is_some_and(|&(began, _)| is_usable(began)) {
                *last = Some((now, self.find(flight, &error).await));
            }
            last.as_ref()?
                .1
                .as_ref()
                .filter(|reply| clock.now() < reply.fallback_until)
                .map(Reply::share)
        };
        // The caller whose search this waits for may never be polled again.
        timeout(2 * CALL_TIMEOUT, search).await.ok().flatten().ok_or(error)
    }

    /// Asks the store afresh, because a value that was invalidated is never served.
    pub async fn find(&self, flight: &Flight, error: &Error) -> Option<Reply> {
        let Settings { policy, shared, .. } = self.settings;
        if policy.stale_if_error.is_zero() && policy.is_proven(shared.clock.now()) {
            return None;
        }
        let (key, reading) =
            (&flight.key, Reading { is_nested: flight.has_nested_reader(), ..Reading::default() });
        let (view, now) = (self.entries.read(key, reading).await, shared.clock.now());
        match view {
            Ok(view) => {
                let content = view.entry.content.as_ref()?;
                // Only an origin that fails excuses a followed cache from its bound.
                if matches!(error, Error::Overloaded) && policy.is_in_doubt(content, now) {
                    return None;
                }
                let serving = policy.fallback(content, now)?;
                Some(self.entries.stored_reply(&view, serving))
            }
            // An origin that is only busy is no reason to trust a copy past its time.
            Err(_) if matches!(error, Error::Overloaded) || policy.stale_if_error.is_zero() => None,
            // Cut off from both, a process serves a value that it has heard nothing against.
            Err(_) => self.copies.reply(key, |copy| {
                copy.value.is_some() && now < copy.fallback_until && !copy.basis.is_distrusted()
            }),
        }
    }
}
