//! The stale value that stands in for a load which failed, was shed, or takes too long.

use std::sync::Arc;
use std::time::Duration;

use futures_util::FutureExt;
use futures_util::future::{BoxFuture, Shared};
use parking_lot::Mutex;
use tracing::Instrument;

use super::flight::{Flight, Mark, Served, Source, Waiter};
use super::look::{Earlier, Sighting};
use super::{Engine, Subject};
use crate::Error;
use crate::clock::Time;
use crate::policy::Serving;

/// A value, and until when it may stand in.
type StandIn = Option<(Served, Time)>;

/// The last search on behalf of callers whose wait ran out. It serves those who came before it
/// began, so a hot key over a hung origin doesn't flood the store.
#[derive(Default)]
pub(super) struct LastResort(Mutex<Option<(Mark, Search)>>);

type Search = Shared<BoxFuture<'static, Arc<StandIn>>>;

/// How long after it began a search is shared.
const SHARED_FOR: Duration = Duration::from_millis(100);

impl Engine {
    /// Answers `whom` with a stale value if the cache allows one, or else with `error`.
    pub(super) async fn give_up(
        &self,
        flight: &Flight,
        error: Error,
        whom: impl Fn(&Waiter) -> bool,
    ) {
        let mark = flight.mark(self.site.now());
        match self.find_stand_in(flight, &error).await {
            Some((served, _)) => drop(flight.serve(mark, &served, None, drop)),
            None => flight.fail(&error, |waiter| waiter.is_before(mark) && whom(waiter)),
        }
    }

    /// The answer for the caller with this ticket, who can wait no longer.
    pub(super) async fn time_out(
        self: &Arc<Self>,
        flight: &Arc<Flight>,
        ticket: u64,
    ) -> Result<Served, Error> {
        if self.policy.stale_if_error.is_zero() {
            return Err(Error::WaitTimedOut);
        }
        match &*self.search(flight, ticket).await {
            Some((served, until)) if self.site.now() < *until => Ok(served.share()),
            _ => Err(Error::WaitTimedOut),
        }
    }

    fn search(self: &Arc<Self>, flight: &Arc<Flight>, ticket: u64) -> Search {
        let (mut last, now) = (flight.last_resort().0.lock(), flight.mark(self.site.now()));
        last.take_if(|(began, _)| {
            !began.follows(ticket)
                || now.is_disturbed_since(*began)
                || now.time - began.time > SHARED_FOR
        });
        let begin = || {
            let (engine, flight) = (self.clone(), flight.clone());
            // A task, since the caller who begins it may not be polled again.
            let search = async move { engine.find_stand_in(&flight, &Error::WaitTimedOut).await };
            let found = tokio::spawn(search.in_current_span());
            (now, found.map(|found| Arc::new(found.ok().flatten())).boxed().shared())
        };
        last.get_or_insert_with(begin).1.clone()
    }

    /// Asks the store afresh, because a value that was invalidated is never served.
    async fn find_stand_in(&self, subject: &Subject, error: &Error) -> StandIn {
        if self.policy.stale_if_error.is_zero() {
            return None;
        }
        let looked = self.look(subject, &subject.key, &mut Earlier::default()).await;
        let now = self.site.now();
        match looked {
            Ok(Sighting { entry, value, .. }) => {
                let Serving { stale, until, .. } = self.policy.fallback(&entry.content?, now)?;
                Some((Served::new(value.map(|(value, _)| value), Source::Store, stale, now), until))
            }
            // An origin that is only busy is no reason to trust a copy past its time.
            Err(_) if matches!(error, Error::Overloaded) => None,
            // Cut off from both, a process serves a value that it has heard nothing against.
            Err(_) => self.local_answer(subject, |copy| {
                copy.value.is_some() && now < copy.fallback_until && !copy.basis.is_disturbed()
            }),
        }
    }
}
