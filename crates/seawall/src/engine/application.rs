//! Ends the lease of an application, through whichever process it reports to.

use super::fill::Claim;
use super::flight::EntryKey;
use super::lease::{Ending, LeaseToken};
use super::loads::Purpose;
use super::miss::Engine;
use crate::Error;
use crate::policy::Step;
use crate::stats::Count;

impl Engine {
    /// Gives false if the lease was lost, or the store didn't take the write.
    pub async fn end_lease(
        &self,
        key: EntryKey,
        token: LeaseToken,
        ending: Ending,
    ) -> Result<bool, Error> {
        let shared = &self.settings.shared;
        if let Ending::Loaded(loaded) = &ending {
            self.entries.decode(loaded.body.as_deref())?;
        }
        let ending = match shared.given_leases.end(token, (key.cache, key.hash), ending) {
            Ok(is_kept) => return Ok(is_kept.await.unwrap_or(false)),
            Err(ending) => ending,
        };
        let flight = shared.local.flights.get(key);
        // No waiter here is known to have come before the load began, so the mark is older than all.
        let began = flight.waiters.mark(self.now()).before_anyone();
        let lease = self.entries.adopt(&flight.key, token.0).await;
        let Ok(Some(lease)) = lease.inspect_err(|error| shared.alerts.store_failed(error)) else {
            return Ok(false);
        };
        let purpose = match self.settings.policy.next_step(&lease.entry, self.now()) {
            Step::Serve(_) => Purpose::Refresh,
            _ => Purpose::Miss,
        };
        // How long it took isn't known here: an entry doesn't say when its lease began.
        self.settings.counters.count(Count::OriginCall);
        let finished = self
            .finish()
            .end(&flight, Claim::Fleet(lease), purpose, began, ending.into_result())
            .await;
        flight.waiters.wake();
        Ok(finished.is_kept)
    }
}
