//! The path of a read that the local tier can't answer. Nothing here knows a cache's types.
//!
//! A caller joins its key's [`flight`]. The flight's one task [`read`]s the store, and serves
//! what it finds, waits for another's lease, or takes the [`lease`] and runs a [`load`].

mod application;
mod explain;
mod flight;
mod lease;
mod load;
mod look;
mod read;
mod site;
mod spread;

use std::sync::Arc;
use std::sync::atomic::AtomicUsize;
use std::time::Duration;

use tokio::task::JoinSet;
use tokio::time::sleep;
use tracing::Instrument;
use xxhash_rust::xxh3::xxh3_64_with_seed;

pub use self::application::{Lease, LeaseToken};
pub use self::explain::Explanation;
pub use self::flight::Source;
pub(crate) use self::flight::{Job, Served, Subject};
pub(crate) use self::load::{BatchLoader, Batcher, Errand, Fetched, Loading};
pub(crate) use self::site::{Family, Process, Site};
use crate::clock::Time;
use crate::entry::Label;
use crate::filter::Filter;
use crate::key::{Naming, Spelling};
use crate::local::{Bases, LocalCopy, Value};
use crate::origin::{Origin, Priority};
use crate::policy::Policy;
use crate::recent::Recent;
use crate::stats::Counters;
use crate::store::CALL_TIMEOUT;
use crate::{BoxError, Error};

const MOST_TAGS: usize = 64;

/// Turns a stored body into a value, and gives the memory that it holds.
pub(crate) type Decode = Box<dyn Fn(&[u8]) -> Result<(Value, usize), BoxError> + Send + Sync>;

/// One cache.
pub(crate) struct Engine {
    pub id: u64,
    pub site: Arc<Site>,
    pub family: Arc<Family>,
    pub naming: Naming,
    pub version: u32,
    pub policy: Policy,
    pub origin: Origin,
    pub decode: Decode,
    pub filter: Option<(Arc<Filter>, JoinSet<()>)>,
    pub counters: Counters,
    pub notes: Notes,
}

/// What an engine keeps in mind between reads.
#[derive(Default)]
pub(crate) struct Notes {
    bases: Bases,
    /// Flights whose task is running.
    reading: AtomicUsize,
    /// Leases that applications hold.
    lent: AtomicUsize,
    failures: Recent<Failure>,
    /// Keys whose entry wouldn't decode, and was replaced.
    replaced: Recent<()>,
}

#[derive(Clone)]
struct Failure {
    error: Error,
    in_a_row: u8,
    retry_at: Time,
}

impl Engine {
    #[inline]
    pub fn inspect_copy<R>(
        &self,
        hash: u64,
        key: Spelling<'_>,
        inspect: impl FnOnce(&LocalCopy) -> Option<R>,
    ) -> Option<R> {
        self.site.process.local.inspect(self.id, hash, key, inspect)
    }

    /// All that the engine needs to know of a key.
    pub fn subject(&self, key: Spelling<'_>, mut tags: Vec<String>) -> Result<Subject, Error> {
        tags.sort_unstable();
        tags.dedup();
        if tags.len() > MOST_TAGS {
            return Err(Error::InvalidKey("it has more than 64 tags"));
        }
        let names = tags.iter().fold(0, |hash, tag| xxh3_64_with_seed(tag.as_bytes(), hash));
        let (hash, key) = (self.naming.hash(key), self.naming.stored(key)?);
        let mut all = Vec::with_capacity(1 + tags.len());
        all.push(self.family.clear_tag(&self.site, &key).clone());
        for tag in &tags {
            all.push(self.site.process.tags.named(&self.site.tag_key(tag)?));
        }
        let label = Label { version: self.version, tags: names as u32 };
        Ok(Subject { cache: self.id, hash, key, tags: all, label, probe: false })
    }

    /// Joins the key's flight, and waits for its answer.
    pub async fn fetch(
        self: &Arc<Self>,
        subject: Subject,
        job: Job,
        priority: Priority,
        wait: Duration,
    ) -> Result<Served, Error> {
        let nested = load::Running::current();
        let priority = if nested.is_some() { Priority::Nested } else { priority };
        let now = self.site.now();
        let wants_lease = matches!(job, Job::Lease);
        let (waiter, answer) = flight::Waiter::new(job, priority, now, now + wait);
        let (flight, is_idle) = self.site.process.flights.join(subject, waiter);
        if is_idle {
            tokio::spawn(self.clone().fly(flight.clone()).in_current_span());
        }
        let expiry = async {
            sleep(wait).await;
            // However short the wait, a caller gets a lease that is free: a look and a write.
            while wants_lease && !flight.awaits_a_load() && self.site.now() < now + 2 * CALL_TIMEOUT
            {
                sleep(Duration::from_millis(1)).await;
            }
        };
        let answer = async {
            tokio::select! {
                biased;
                answer = answer => answer.unwrap_or_else(|_| Err(Error::load("the read panicked"))),
                () = expiry => Box::pin(self.fall_back(&flight, Error::WaitTimedOut)).await,
            }
        };
        match nested {
            None => answer.await,
            Some(running) => Box::pin(running.wait_for(&flight, answer)).await,
        }
    }

    /// The key as it appears in events.
    fn display(&self, subject: &Subject) -> String {
        self.site.process.keys.strip(&subject.key).to_owned()
    }
}
