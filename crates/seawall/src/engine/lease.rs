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

use super::active_load::{ActiveLoad, Wait};
use super::dependency::Dependencies;
use super::parent::Parent;
use crate::Error;

/// What a loader gave.
#[derive(Default)]
pub(crate) struct Loaded {
    /// `None` is absence.
    pub body: Option<Bytes>,
    pub ttl: Option<Duration>,
    pub stale_while_refresh: Option<Duration>,
    pub dependencies: Dependencies,
}

/// How an application ends its lease.
pub(crate) enum Ending {
    Loaded(Loaded),
    Failed(Error),
    Released,
}

impl Ending {
    pub(super) fn into_result(self) -> Result<Option<Loaded>, Error> {
        match self {
            Self::Loaded(loaded) => Ok(Some(loaded)),
            Self::Failed(error) => Err(error),
            Self::Released => Ok(None),
        }
    }

    pub(super) fn error(&self) -> Option<Error> {
        let Self::Failed(error) = self else { return None };
        Some(error.clone())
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

/// How a load ended.
#[derive(Default)]
pub(super) struct Outcome {
    /// Whether its claim still stood, so that the result, or the failure, was kept.
    pub is_kept: bool,
    pub error: Option<Error>,
    /// What a load inherits from its value, if it was nested in one.
    pub inherited: Option<Arc<Dependencies>>,
}

/// An ending, and where to say what came of it.
pub(super) type Report = (Ending, oneshot::Sender<Outcome>);

/// The load that a lease is nested in, which waits until the lease has ended.
type Nesting = Option<(Parent, Wait)>;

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
        self.load().is_none()
    }

    pub(super) fn load(&self) -> Option<Arc<ActiveLoad>> {
        self.leases.load(self.token)
    }

    pub(super) fn nest_in(&self, parent: Parent, wait: Wait) {
        if let Some(given) = self.leases.0.lock().get_mut(&self.token) {
            given.nesting = Some((parent, wait));
        }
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
    load: Arc<ActiveLoad>,
    report: oneshot::Sender<Report>,
    nesting: Nesting,
}

impl Leases {
    /// The receiver is closed if the lease is dropped.
    pub(super) fn give(
        self: &Arc<Self>,
        token: LeaseToken,
        key: (u64, u64),
        load: Arc<ActiveLoad>,
    ) -> (Lease, oneshot::Receiver<Report>) {
        let (report, reported) = oneshot::channel();
        self.0.lock().insert(token, Given { key, load, report, nesting: None });
        (Lease { token, leases: self.clone() }, reported)
    }

    /// Passes `ending` to the lease's load. Gives it back if that isn't running here.
    pub(super) fn end(
        &self,
        token: LeaseToken,
        key: (u64, u64),
        ending: Ending,
    ) -> Result<(oneshot::Receiver<Outcome>, Nesting), Ending> {
        let mut leases = self.0.lock();
        if leases.get(&token).is_none_or(|given| given.key != key) {
            return Err(ending);
        }
        let Given { report, nesting, .. } = leases.remove(&token).expect("it was just found");
        drop(leases);
        let (sender, outcome) = oneshot::channel();
        report.send((ending, sender)).map(|()| (outcome, nesting)).map_err(|(ending, _)| ending)
    }

    pub fn load(&self, token: LeaseToken) -> Option<Arc<ActiveLoad>> {
        Some(self.0.lock().get(&token)?.load.clone())
    }

    pub(super) fn forget(&self, token: LeaseToken) {
        let _given = self.0.lock().remove(&token);
    }
}
