//! Claims in a store that lapse unless they are renewed.

use std::pin::pin;

use bytes::Bytes;
use tokio::time::sleep;

use crate::policy::{LEASE, RENEW_EVERY};
use crate::record::{self, Kind, unique};
use crate::store::{Store, StoreError, Version, Write};

pub(crate) trait Renew {
    /// Gives whether the work should go on.
    fn renew(&mut self) -> impl Future<Output = bool> + Send;
}

/// Runs `work`, renewing `claim` meanwhile. Gives `None` if a renewal said to stop.
pub(crate) async fn renewing<T>(
    claim: &mut impl Renew,
    work: impl Future<Output = T>,
) -> Option<T> {
    let mut work = pin!(work);
    loop {
        tokio::select! {
            biased;
            done = &mut work => return Some(done),
            () = sleep(RENEW_EVERY) => {}
        }
        // Boxed because most work ends sooner, and shouldn't carry room for a renewal.
        let mut renewal = Box::pin(claim.renew());
        tokio::select! {
            biased;
            done = &mut work => {
                // The holder's next write must not race this one.
                renewal.await;
                return Some(done);
            }
            go_on = &mut renewal => if !go_on { return None },
        }
    }
}

/// A key that one process holds at a time.
pub(crate) struct Lock<'a> {
    store: &'a dyn Store,
    key: &'a str,
    bytes: Bytes,
    version: Version,
}

impl<'a> Lock<'a> {
    pub async fn try_take(store: &'a dyn Store, key: &'a str) -> Result<Option<Self>, StoreError> {
        let bytes = Bytes::from(record::begin(Kind::Lock, unique(), 0));
        let written = store.swap(key, None, record::put(store, bytes.clone(), LEASE)).await?;
        Ok(written.map(|written| Self { store, key, bytes, version: written.version }))
    }

    /// If this fails, the lock lapses by itself.
    pub async fn release(self) {
        let _ = self.store.swap(self.key, Some(&self.version), Write::Remove).await;
    }
}

/// A lock only saves work, so losing it is no reason to stop.
impl Renew for Lock<'_> {
    async fn renew(&mut self) -> bool {
        let write = record::put(self.store, self.bytes.clone(), LEASE);
        if let Ok(Some(written)) = self.store.swap(self.key, Some(&self.version), write).await {
            self.version = written.version;
        }
        true
    }
}
