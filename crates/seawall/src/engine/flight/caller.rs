//! What a caller brings to a flight, and what it takes away.

use tokio::sync::oneshot;

use super::Mark;
use crate::Error;
use crate::clock::Time;
use crate::engine::application::Lease;
use crate::engine::load::{Errand, Loading};
use crate::entry::Label;
use crate::local::Value;
use crate::origin::Priority;
use crate::tags::{PerTag, Tag};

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

/// One key of one cache.
pub(crate) struct Subject {
    pub cache: u64,
    pub hash: u64,
    /// Its name in the store.
    pub key: String,
    /// The first one or [two](crate::tags::CLEAR_TAGS) stand for `clear`.
    pub tags: PerTag<Tag>,
    pub label: Label,
    /// The filter lacks the key, and it is being read to check that.
    pub probe: bool,
}

/// What a caller brings, should the key need loading.
pub(crate) enum Job {
    Load(Box<dyn FnOnce(Errand) -> Loading + Send>),
    /// The caller loads for itself, if it is given the lease.
    Lease,
    /// Nothing: the caller wants only what is cached.
    Peek,
}

pub(crate) struct Served {
    pub value: Option<Value>,
    pub source: Source,
    pub stale: bool,
    /// When the entry was, or will be, due for a refresh.
    pub refresh_at: Time,
    /// When the entry next needs a look.
    pub until: Time,
    pub lease: Option<Lease>,
}

impl Served {
    pub fn new(value: Option<Value>, source: Source, stale: bool, until: Time) -> Self {
        Self {
            value,
            source,
            stale,
            refresh_at: if stale { Time::ZERO } else { until },
            until,
            lease: None,
        }
    }

    pub fn share(&self) -> Self {
        Self { value: self.value.clone(), lease: None, ..*self }
    }
}

type Reply = Result<Served, Error>;

pub(in crate::engine) struct Waiter {
    /// `None` once it is under way.
    pub job: Option<Job>,
    pub priority: Priority,
    pub deadline: Time,
    pub(super) arrived: Time,
    pub(super) ticket: u64,
    reply: oneshot::Sender<Reply>,
}

impl Waiter {
    pub fn new(
        job: Job,
        priority: Priority,
        ticket: u64,
        arrived: Time,
        deadline: Time,
    ) -> (Self, oneshot::Receiver<Reply>) {
        let (reply, answer) = oneshot::channel();
        (Self { job: Some(job), priority, deadline, arrived, ticket, reply }, answer)
    }

    pub fn answer(self, reply: Reply) {
        let _ = self.reply.send(reply);
    }

    pub fn peeks(&self) -> bool {
        matches!(self.job, Some(Job::Peek))
    }

    pub fn has_left(&self) -> bool {
        self.reply.is_closed()
    }

    pub fn can_load(&self) -> bool {
        matches!(self.job, Some(Job::Load(_) | Job::Lease))
    }

    pub fn is_before(&self, mark: Mark) -> bool {
        mark.follows(self.ticket)
    }
}
