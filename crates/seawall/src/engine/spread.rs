//! Copies of a hot key on other nodes, for reads that the local tier doesn't absorb.
//!
//! A copy is reserved before its entry is read, and filled only while the reservation lasts.
//! Each of the two lives for half of `max_lag`, so however late a fill arrives, the copy is
//! gone within `max_lag` of the moment that its entry was last known to be good.

use std::time::Duration;

use super::Engine;
use super::flight::{Flight, Mark};
use super::look::Earlier;
use crate::entry::Entry;

use crate::record::unique;
use crate::store::{StoreError, Version, Write, Written};

impl Engine {
    pub(super) fn is_spread(&self, flight: &Flight) -> bool {
        self.policy.spread > 1
            && !self.policy.local
            && !self.copy_life().is_zero()
            && self.site.hot.is_hot(flight.hash, self.site.now())
    }

    /// Gives whether it answered the callers. If not, they need the entry itself.
    pub(super) async fn read_spread(&self, flight: &Flight) -> bool {
        let mark = flight.mark(self.site.now());
        self.family.outdated_copies.get(flight.hash, mark.time).is_none()
            && self.read_copy(flight, mark).await.unwrap_or(false)
    }

    async fn read_copy(&self, flight: &Flight, mark: Mark) -> Result<bool, StoreError> {
        let Some(key) = fastrand::choice(self.family.copy_keys(&self.site, &flight.key)) else {
            return Ok(false);
        };
        let copy = self.look(flight, &key, &mut Earlier::default()).await?;
        if self.serve_if_settled(flight, mark, &copy).is_some() {
            return Ok(true);
        }
        if copy.version.is_some() {
            return Ok(false);
        }
        let reservation = Entry { stamp: unique(), ..copy.entry };
        let Some(reserved) = self.write_copy(&key, None, &reservation).await? else {
            return Ok(false);
        };
        let original = self.look(flight, &flight.key, &mut Earlier::default()).await?;
        let served = self.serve_if_settled(flight, mark, &original).is_some();
        if served {
            let copy = Entry { stamp: unique(), ..original.entry };
            let _ = self.write_copy(&key, Some(&reserved.version), &copy).await;
        } else {
            self.site.store.swap(&key, Some(&reserved.version), Write::Remove).await?;
        }
        Ok(served)
    }

    async fn write_copy(
        &self,
        key: &str,
        expected: Option<&Version>,
        entry: &Entry,
    ) -> Result<Option<Written>, StoreError> {
        let ttl = self.copy_life();
        let write = Write::Put { bytes: entry.encode(self.site.now(), ttl), ttl, watch: false };
        self.site.store.swap(key, expected, write).await
    }

    /// Rounded down to what the store can express.
    fn copy_life(&self) -> Duration {
        let step = self.site.store.tick().as_millis().max(1);
        Duration::from_millis((self.site.context.max_lag.as_millis() / 2 / step * step) as u64)
    }
}
