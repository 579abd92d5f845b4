//! Claims in a store that lapse unless they are renewed.

use std::pin::pin;

use bytes::Bytes;
use futures_util::future::poll_immediate;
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
    // Work that is done at once needs no timer.
    if let Some(done) = poll_immediate(&mut work).await {
        return Some(done);
    }
    // `work` is polled last: if it is always busy, it uses up the task's budget with tokio.
    loop {
        tokio::select! {
            biased;
            () = sleep(RENEW_EVERY) => {}
            done = &mut work => return Some(done),
        }
        // Boxed because most work ends sooner, and shouldn't carry room for a renewal.
        let mut renewal = Box::pin(claim.renew());
        tokio::select! {
            biased;
            go_on = &mut renewal => if !go_on { return None },
            done = &mut work => {
                // The holder's next write must not race this one.
                renewal.await;
                return Some(done);
            }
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

#[cfg(test)]
mod tests {
    use super::*;

    struct Counted(usize);

    impl Renew for Counted {
        async fn renew(&mut self) -> bool {
            tokio::task::coop::consume_budget().await;
            self.0 += 1;
            true
        }
    }

    #[tokio::test(start_paused = true)]
    async fn work_that_is_always_busy_is_renewed() {
        let clock = tokio::spawn(async {
            for _ in 0..100 {
                tokio::time::advance(RENEW_EVERY / 10).await;
            }
        });
        let mut renewals = Counted(0);
        let busy = async {
            while !clock.is_finished() {
                tokio::task::coop::consume_budget().await;
            }
        };
        renewing(&mut renewals, busy).await;
        assert!(renewals.0 >= 5, "{}", renewals.0);
    }
}
