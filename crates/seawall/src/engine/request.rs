//! What a caller brings to the engine, and what it takes away.

use std::any::Any;
use std::sync::Arc;
use std::time::Duration;

use futures_util::future::BoxFuture;

use super::active_load::ActiveLoad;
use super::dependency::Dependencies;
use super::lease::{Lease, Loaded};
use super::parent::Parent;
use crate::BoxError;
use crate::clock::Time;
use crate::local::Value;
use crate::origin::Priority;

#[derive(Clone)]
pub(crate) struct Request {
    pub priority: Priority,
    pub wait: Duration,
    pub(super) if_held: IfHeld,
    /// Whether a load makes this read. Another process may be running that load.
    pub is_nested: bool,
    /// Whether a caller who came later may be given the lease first.
    pub is_in_any_order: bool,
    pub parent: Option<Parent>,
}

/// What a caller does about a key that someone else is loading.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum IfHeld {
    Wait,
    GiveUp,
}

impl Request {
    pub fn new(priority: Priority, wait: Duration, parent: Option<Parent>) -> Self {
        Self {
            priority,
            wait,
            if_held: IfHeld::Wait,
            is_in_any_order: false,
            is_nested: parent.is_some(),
            parent,
        }
    }
}

pub(crate) type Loading = BoxFuture<'static, Result<Loaded, BoxError>>;

/// What a caller offers to do, should the key need loading.
pub(crate) enum Job {
    Load(Box<dyn FnOnce() -> Loading + Send>),
    /// The typed key, for the cache's batch loader.
    Batch(Box<dyn Any + Send>),
    /// The caller loads for itself, if it is given the lease.
    Lease,
    /// The same, as a part of this load, which has its place.
    LeaseAlongside(Arc<ActiveLoad>),
    /// Nothing: the caller wants only what is cached.
    Peek,
}

/// The variants of [`Job`], which need different kinds of turn.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum JobKind {
    Load,
    Batch,
    Lease,
    LeaseAlongside,
}

impl Job {
    /// `None` if it can't load the key.
    pub(super) fn kind(&self) -> Option<JobKind> {
        Some(match self {
            Self::Load(_) => JobKind::Load,
            Self::Batch(_) => JobKind::Batch,
            Self::Lease => JobKind::Lease,
            Self::LeaseAlongside(_) => JobKind::LeaseAlongside,
            Self::Peek => return None,
        })
    }

    pub(super) fn is_lease(&self) -> bool {
        matches!(self, Self::Lease | Self::LeaseAlongside(_))
    }
}

/// Where a read's answer came from.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Source {
    /// This process's local tier.
    Local,
    /// The store, perhaps after another process's load.
    Store,
    /// A load in this process.
    Origin,
    /// The filter, which knows that the key doesn't exist.
    Filter,
    /// The cache's default, for want of any other answer.
    Default,
}

pub(crate) struct Reply {
    /// `None` is absence, or that the lease comes with no old value.
    pub value: Option<Value>,
    /// The memory that the value holds.
    pub size: usize,
    pub source: Source,
    pub stale: bool,
    /// When the entry was, or will be, due for a refresh.
    pub refresh_at: Time,
    /// When the store must be asked again, even if nothing has changed.
    pub until: Time,
    /// Until when a followed cache may serve it without a proof.
    pub unproven_until: Time,
    /// Until when it may stand in for a load that fails.
    pub fallback_until: Time,
    pub lease: Option<Lease>,
    /// What a load inherits from this value, if one asked for it.
    pub(super) inherited: Option<Arc<Dependencies>>,
}

impl Reply {
    pub fn without_value(source: Source) -> Self {
        let (refresh_at, until, unproven_until, fallback_until) = Default::default();
        let (value, size, stale, lease, inherited) = Default::default();
        Self {
            value,
            size,
            source,
            stale,
            refresh_at,
            until,
            unproven_until,
            fallback_until,
            lease,
            inherited,
        }
    }

    /// The same for another caller, who can't have the lease too.
    pub fn share(&self) -> Self {
        Self { value: self.value.clone(), lease: None, inherited: self.inherited.clone(), ..*self }
    }
}
