//! Leases that applications hold while they load for themselves.

use std::fmt;
use std::num::ParseIntError;
use std::str::FromStr;
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use foldhash::HashMap;
use parking_lot::Mutex;
use tokio::sync::oneshot;

use crate::{BoxError, Error};

/// What a loader gave.
pub(crate) struct Loaded {
    /// `None` is absence.
    pub body: Option<Bytes>,
    pub ttl: Option<Duration>,
}

/// How an application ends its lease.
pub(crate) enum Ending {
    Loaded(Loaded),
    Failed(BoxError),
}

impl Ending {
    pub(super) fn into_result(self) -> Result<Option<Loaded>, Error> {
        match self {
            Self::Loaded(loaded) => Ok(Some(loaded)),
            Self::Failed(cause) => Err(Error::load(cause)),
        }
    }
}

/// What the store says of a lease.
#[derive(PartialEq)]
pub(super) enum LeaseState {
    /// As far as is known.
    Held,
    /// It was filled, failed or released, perhaps through another process.
    Ended,
    /// It was invalidated, or has lapsed.
    Lost,
}

/// An ending, and where to say whether it was kept.
pub(super) type Report = (Ending, oneshot::Sender<bool>);

/// Names one lease. Its text can travel to another process, which can then fill the key.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct LeaseToken(pub(super) u64);

impl fmt::Display for LeaseToken {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(out, "{:016x}", self.0)
    }
}

impl FromStr for LeaseToken {
    type Err = ParseIntError;

    fn from_str(text: &str) -> Result<Self, ParseIntError> {
        u64::from_str_radix(text, 16).map(Self)
    }
}

/// The right to load one key, from [`Cache::lease`](crate::Cache::lease).
///
/// It is renewed until the key is filled or `timeout` has passed. Dropping it sooner
/// passes the lease to the next caller.
#[must_use = "dropping a lease releases it"]
pub struct Lease {
    token: LeaseToken,
    leases: Arc<Leases>,
}

impl Lease {
    /// Stands for the lease where it can't go itself, as in another process. The token works
    /// only while the lease is kept: hold on to it until [`is_finished`](Self::is_finished).
    pub fn token(&self) -> &LeaseToken {
        &self.token
    }

    /// Whether the lease is over: filled, failed or timed out.
    pub fn is_finished(&self) -> bool {
        !self.leases.0.lock().contains_key(&self.token)
    }
}

impl Drop for Lease {
    fn drop(&mut self) {
        self.leases.forget(self.token);
    }
}

impl fmt::Debug for Lease {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.debug_tuple("Lease").field(&self.token).finish()
    }
}

impl AsRef<LeaseToken> for Lease {
    fn as_ref(&self) -> &LeaseToken {
        &self.token
    }
}

impl AsRef<Self> for LeaseToken {
    fn as_ref(&self) -> &Self {
        self
    }
}

/// The leases that this process has given out, and that haven't ended.
#[derive(Default)]
pub(crate) struct Leases(Mutex<HashMap<LeaseToken, Given>>);

struct Given {
    /// The cache's id, and the key's hash.
    key: (u64, u64),
    report: oneshot::Sender<Report>,
}

impl Leases {
    /// The receiver is closed if the lease is dropped.
    pub(super) fn give(
        self: &Arc<Self>,
        token: LeaseToken,
        key: (u64, u64),
    ) -> (Lease, oneshot::Receiver<Report>) {
        let (report, reported) = oneshot::channel();
        self.0.lock().insert(token, Given { key, report });
        (Lease { token, leases: self.clone() }, reported)
    }

    /// Passes `ending` to the lease's load. Gives it back if that isn't running here.
    pub(super) fn end(
        &self,
        token: LeaseToken,
        key: (u64, u64),
        ending: Ending,
    ) -> Result<oneshot::Receiver<bool>, Ending> {
        let mut leases = self.0.lock();
        if leases.get(&token).is_none_or(|given| given.key != key) {
            return Err(ending);
        }
        let (given, (kept, is_kept)) = (leases.remove(&token), oneshot::channel());
        drop(leases);
        let sent = given.expect("it was just found").report.send((ending, kept));
        sent.map(|()| is_kept).map_err(|(ending, _)| ending)
    }

    pub(super) fn forget(&self, token: LeaseToken) {
        let _given = self.0.lock().remove(&token);
    }
}
