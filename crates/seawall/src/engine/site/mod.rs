//! What all the caches of one [`Seawall`](crate::Seawall) share.

mod backlog;
mod family;
mod invalidate;
mod process;
mod shutdown;

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicUsize};

use tokio::sync::watch;

pub(crate) use self::family::{Family, Needs};
pub(crate) use self::process::Process;
use crate::Error;
use crate::alerts::Event;
use crate::clock::Time;
use crate::hot::HotKeys;
use crate::key::MAX_KEY_LEN;
use crate::redlock::Redlock;
use crate::store::{Context, Store, StoreError};

pub(crate) struct Site {
    pub process: Arc<Process>,
    pub context: Context,
    pub store: Arc<dyn Store>,
    pub redlock: Option<Redlock>,
    pub hot: HotKeys,
    /// Leases held, which a shutdown waits to see released.
    pub leases: AtomicUsize,
    pub closing: AtomicBool,
    /// True from the first shutdown on.
    pub has_shut_down: watch::Sender<bool>,
}

impl Site {
    pub fn new(
        process: Arc<Process>,
        context: Context,
        store: Arc<dyn Store>,
        redlock: Option<Redlock>,
    ) -> Self {
        let (leases, closing, has_shut_down) = Default::default();
        Self {
            process,
            context,
            store,
            redlock,
            hot: HotKeys::new(),
            leases,
            closing,
            has_shut_down,
        }
    }

    pub fn now(&self) -> Time {
        self.context.clock.now()
    }

    pub fn tag_key(&self, tag: &str) -> Result<String, Error> {
        if tag.len() > MAX_KEY_LEN {
            return Err(Error::InvalidKey("its tag is longer than 4 KiB"));
        }
        Ok(self.process.keys.record(format_args!("tag:{tag}")))
    }

    /// Reports an error that is worked around or retried. A lost node has been reported already.
    pub fn note(&self, error: &StoreError) {
        if let StoreError::Refused(cause) | StoreError::Misconfigured(cause) = error {
            self.process.alerts.raise(Event::StoreRefused { cause: cause.to_string() });
        }
    }
}
