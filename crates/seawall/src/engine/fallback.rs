//! The stale value that stands in for a load which failed, was shed, or takes too long.

use tokio::sync::Mutex;

use super::flight::{Flight, Mark, Served, Source, Waiter};
use super::look::{Earlier, Sighting};
use super::{Engine, Subject};
use crate::Error;
use crate::clock::Time;
use crate::policy::Serving;

/// A value, and until when it may stand in.
type StandIn = Option<(Served, Time)>;

/// The last search on behalf of callers whose wait ran out. It serves all who came before it
/// began, so a hot key over a hung origin costs the store one read for each `wait`.
#[derive(Default)]
pub(super) struct LastResort(Mutex<Option<(Mark, StandIn)>>);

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
    pub(super) async fn time_out(&self, flight: &Flight, ticket: u64) -> Result<Served, Error> {
        let (error, mut last) = (Error::WaitTimedOut, flight.last_resort().0.lock().await);
        let is_good = |(mark, found): &(Mark, StandIn)| {
            mark.follows(ticket) && found.as_ref().is_none_or(|(_, until)| self.site.now() < *until)
        };
        if !last.as_ref().is_some_and(is_good) {
            *last = Some((flight.mark(self.site.now()), self.find_stand_in(flight, &error).await));
        }
        last.as_ref().and_then(|(_, found)| Some(found.as_ref()?.0.share())).ok_or(error)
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
