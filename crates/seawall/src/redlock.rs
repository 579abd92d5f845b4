//! A lock on a majority of independent servers, which keeps loads single when the store is lost.

use std::sync::Arc;
use std::time::Duration;

use futures_util::future::join_all;
use tokio::time::{Instant, sleep};

use crate::alerts::{Alerts, Event};
use crate::lock::{Lock, Renew, renewing};
use crate::store::Store;

pub(crate) struct Redlock {
    pub servers: Vec<Arc<dyn Store>>,
}

struct Majority<'a>(Vec<Lock<'a>>);

impl Majority<'_> {
    async fn release(self) {
        join_all(self.0.into_iter().map(Lock::release)).await;
    }
}

impl Renew for Majority<'_> {
    async fn renew(&mut self) -> bool {
        join_all(self.0.iter_mut().map(Lock::renew)).await;
        true
    }
}

impl Redlock {
    pub fn servers_up(&self) -> usize {
        self.servers.iter().filter(|server| server.status().is_up()).count()
    }

    /// Runs `work` under the lock, or without it if no majority is had within `patience`.
    pub async fn hold<T>(
        &self,
        key: &str,
        patience: Duration,
        alerts: &Alerts,
        work: impl Future<Output = T>,
    ) -> T {
        let mut locks = self.take(key, patience).await.unwrap_or_else(|cause| {
            alerts.raise(Event::RedlockSkipped { cause });
            Majority(Vec::new())
        });
        let done = renewing(&mut locks, work).await.expect("a lock never stops its work");
        locks.release().await;
        done
    }

    async fn take<'a>(
        &'a self,
        key: &'a str,
        patience: Duration,
    ) -> Result<Majority<'a>, &'static str> {
        let (began, needed) = (Instant::now(), self.servers.len() / 2 + 1);
        loop {
            // An attempt ends within one call's deadline, well inside the lock's life.
            let tries = self.servers.iter().map(|server| Lock::try_take(&**server, key));
            let answers: Vec<_> = join_all(tries).await.into_iter().flatten().collect();
            let reachable = answers.len();
            let locks = Majority(answers.into_iter().flatten().collect());
            if locks.0.len() >= needed {
                return Ok(locks);
            }
            locks.release().await;
            if reachable < needed {
                return Err("no majority of its servers is reachable");
            }
            if began.elapsed() >= patience {
                return Err("the lock was held for half of `timeout`");
            }
            sleep(Duration::from_millis(fastrand::u64(10..50))).await;
        }
    }
}
