//! The path of a read that the local tier can't answer. Nothing here knows a cache's types.
//!
//! A caller who can't [`fetch`] its answer in one [`look`] at the store waits in its key's
//! [`flight`]. The flight's one task [`read`]s the store, and serves what it finds, waits for
//! another's lease, or takes the [`lease`] and runs a [`load`]. Each ends in an
//! [`answer`], or failing that in a [`fallback`].

mod answer;
mod application;
mod explain;
mod fallback;
mod fetch;
mod flight;
mod lease;
mod load;
mod look;
#[cfg(all(test, feature = "model-check"))]
mod models;
mod read;
mod site;
mod spread;

use std::sync::Arc;
use std::sync::atomic::AtomicUsize;

use tokio::task::JoinSet;

use xxhash_rust::xxh3::xxh3_64_with_seed;

pub use self::application::{Lease, LeaseToken};
pub use self::explain::{Explanation, KeyState};
pub use self::flight::Source;
pub(crate) use self::flight::{Job, Served, Subject};
pub(crate) use self::load::{BatchLoader, Batcher, Errand, Fetched, Loading};
pub(crate) use self::site::{Family, Needs, Process, Site};
use crate::clock::Time;
use crate::entry::Label;
use crate::filter::Filter;
use crate::key::{Naming, Spelling};
use crate::local::{Bases, IfBusy, LocalCopy, Value};
use crate::origin::Origin;
use crate::policy::Policy;
use crate::recent::Recent;
use crate::stats::Counters;
use crate::tags::PerTag;

use crate::{BoxError, Error};

/// The most tags that one key can have.
pub const MAX_TAGS: usize = 64;

/// Turns a stored body into a value, and gives the memory that it holds.
pub(crate) type Decode = Box<dyn Fn(&[u8]) -> Result<(Value, usize), BoxError> + Send + Sync>;

/// One cache.
pub(crate) struct Engine {
    pub id: u64,
    pub site: Arc<Site>,
    pub family: Arc<Family>,
    /// Its families heed these until they are dropped.
    pub _needs: Arc<Needs>,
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
    /// First looks, and flights whose task is running: reads that may soon need a load.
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
        if_busy: IfBusy,
        inspect: impl FnOnce(&LocalCopy) -> Option<R>,
    ) -> Option<R> {
        self.site.process.local.inspect(self.id, hash, key, if_busy, inspect)
    }

    /// All that the engine needs to know of a key.
    pub fn subject(&self, key: Spelling<'_>, mut tags: Vec<String>) -> Result<Subject, Error> {
        tags.sort_unstable();
        tags.dedup();
        if tags.len() > MAX_TAGS {
            return Err(Error::InvalidKey("it has more than 64 tags"));
        }
        let names = tags.iter().fold(0, |hash, tag| xxh3_64_with_seed(tag.as_bytes(), hash));
        let (hash, key) = (self.naming.hash(key), self.naming.stored(key)?);
        let mut all = PerTag::new();
        all.push(self.family.clear_tag(&self.site, &key).clone());
        if !tags.is_empty() {
            all.reserve_exact(1 + tags.len());
            all.push(self.site.process.tagged.clear_tag(&self.site, &key).clone());
        }
        for tag in &tags {
            all.push(self.site.process.tags.named(&self.site.tag_key(tag)?));
        }
        let label = Label { version: self.version, tags: names as u32 };
        Ok(Subject { cache: self.id, hash, key, tags: all, label, probe: false })
    }

    /// The key as it appears in events.
    fn display(&self, subject: &Subject) -> String {
        self.site.process.keys.strip(&subject.key).to_owned()
    }
}
