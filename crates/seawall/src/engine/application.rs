//! Ends the lease of an application, through whichever process it reports to.

use super::flight::{EntryKey, Handle};
use super::lease::{Ending, LeaseToken, Outcome};
use super::lifecycle::Claim;
use super::loads::Purpose;
use super::miss::Engine;
use super::request::Reply;
use crate::Error;
use crate::policy::Step;

impl Engine {
    /// Gives false if the lease was lost, or the store didn't take the write. After a failure,
    /// it also gives the stale value that the application may serve.
    pub async fn end_lease(
        &self,
        key: EntryKey,
        token: LeaseToken,
        ending: Ending,
    ) -> Result<(bool, Option<Reply>), Error> {
        if let Ending::Loaded(loaded) = &ending {
            self.entries.decode(loaded.body.as_deref())?;
        }
        let (shared, error) = (&self.settings.shared, ending.error());
        let flight = shared.local.flights.get(key);
        let (outcome, parent) =
            match shared.given_leases.end(token, (flight.key.cache, flight.key.hash), ending) {
                Ok((outcome, parent)) => (outcome.await.unwrap_or_default(), parent),
                Err(ending) => (self.adopt(&flight, token, ending).await, None),
            };
        let stale = match error {
            Some(error) => self.fallback().find(&flight, &error).await,
            None => None,
        };
        if let Some((parent, wait)) = parent {
            let inherited = stale.as_ref().map_or(&outcome.inherited, |stale| &stale.inherited);
            parent.inherit(inherited.as_deref(), shared.id);
            wait.finish().await;
        }
        Ok((outcome.is_kept, stale))
    }

    /// Ends a lease that another process gave.
    async fn adopt(&self, flight: &Handle, token: LeaseToken, ending: Ending) -> Outcome {
        // No waiter here is known to have come before the load began, so the mark is older than all.
        let began = flight.waiters.mark(self.now()).before_anyone();
        let lease = self.entries.adopt(&flight.key, token.0).await;
        let Ok(Some(lease)) =
            lease.inspect_err(|error| self.settings.shared.alerts.store_failed(error))
        else {
            return Outcome::default();
        };
        let purpose = match self.settings.policy.next_step(&lease.entry, self.now()) {
            Step::Serve(_) => Purpose::Refresh,
            _ => Purpose::Miss,
        };
        let result = ending.into_result();
        if !matches!(result, Ok(None)) {
            self.loads.report_from_elsewhere(&flight.key, result.as_ref().err());
        }
        let outcome =
            self.lifecycle().end(flight, Claim::Fleet(lease), purpose, began, result).await;
        flight.waiters.wake();
        outcome
    }
}
