//! The shared cache, reduced to three commands: read, compare-and-swap, and delete. Set values use
//! two more, which any store can make of those.
//!
//! A store knows nothing of leases, tags or filters; the engine builds them all from
//! these commands. Every call is safe to cancel, and ends within [`CALL_TIMEOUT`] of being
//! sent, not counting the time that large values take to travel.
//! Concurrent calls share round trips, and may take effect in any order.
//!
//! This module is public for Seawall's own server and tests only, and changes without notice.

mod edit;
pub mod link;
#[cfg(feature = "memcached")]
pub mod memcached;
pub mod memory;
#[cfg(any(feature = "redis", feature = "memcached"))]
mod net;
mod probes;
#[cfg(feature = "redis")]
pub mod redis;
mod watch;

use std::sync::Arc;
use std::time::Duration;

use arrayvec::ArrayVec;
use bytes::Bytes;
use futures_util::future::BoxFuture;

pub use self::edit::{Change, Contention, Edit, Edited};
pub use self::probes::{LONGEST_PROBE, PROBE_EVERY};
pub use self::watch::Watch;
pub use crate::clock::{Clock, Time};

/// How long a call may take before its node is bypassed.
pub const CALL_TIMEOUT: Duration = Duration::from_millis(500);

/// How long `bytes` take on the slowest network that is allowed for, of 4 MB/s.
pub(crate) fn travel_time(bytes: usize) -> Duration {
    Duration::from_nanos((bytes as u64).saturating_mul(250))
}

/// A record is told from every other by this many leading bytes.
pub const STAMP_LEN: usize = 12;

pub type Call<'a, T> = BoxFuture<'a, Result<T, StoreError>>;

pub trait Store: Send + Sync + 'static {
    fn read<'a>(&'a self, key: &'a str) -> Call<'a, Read>;

    /// Applies `write` if the key holds `expected`, or holds nothing when that is `None`.
    /// Gives `None`, having changed nothing, if it holds anything else.
    fn swap<'a>(
        &'a self,
        key: &'a str,
        expected: Option<&'a Version>,
        write: Write,
    ) -> Call<'a, Option<Written>>;

    fn delete<'a>(&'a self, key: &'a str) -> Call<'a, ()>;

    /// Writes whatever the key holds. A store needs this and [`edit`](Self::edit) of its own only
    /// to be quicker than a read and a swap.
    fn put<'a>(&'a self, key: &'a str, bytes: Bytes, ttl: Duration) -> Call<'a, ()> {
        Box::pin(edit::put_by_swapping(self, key, bytes, ttl))
    }

    /// Changes a record in one step.
    fn edit<'a>(&'a self, key: &'a str, edit: &'a Edit) -> Call<'a, Edited> {
        Box::pin(edit::edit_by_swapping(self, key, edit))
    }

    /// Whether reads take effect in the order that their futures are first polled.
    fn keeps_order(&self) -> bool {
        false
    }

    /// The node that holds `key` at present. A node keeps its number.
    fn node_of(&self, key: &str) -> usize;

    /// How coarse the store's clock is. A TTL must be a multiple of this, and the
    /// record then lives for at most that TTL, and at most one tick less.
    fn tick(&self) -> Duration {
        Duration::ZERO
    }

    fn status(&self) -> StoreStatus;
}

#[derive(Debug)]
pub struct Read {
    pub record: Option<Record>,
    /// Present if the next change to the key will reach [`Listener::changed`].
    pub watch: Option<Arc<Watch>>,
}

#[derive(Clone, Debug)]
pub struct Record {
    pub bytes: Bytes,
    /// The TTL that remains, to within a tick. If the record was written while the
    /// read was under way, this can be wrong; a swap that expects `version` then
    /// fails if the record has more life left than was reported.
    pub left: Duration,
    pub version: Version,
}

/// Names one record, for a swap. Rewriting a record with the same stamp keeps the
/// versions that earlier swaps returned valid.
#[derive(Clone, Debug)]
pub struct Version {
    /// The record's first [`STAMP_LEN`] bytes, or all of a shorter one.
    pub stamp: ArrayVec<u8, STAMP_LEN>,
    /// The store's own note, such as a CAS number.
    pub hint: Option<(u64, u64)>,
}

impl Version {
    pub fn of(record: &[u8], hint: Option<(u64, u64)>) -> Self {
        Self { stamp: record.iter().copied().take(STAMP_LEN).collect(), hint }
    }
}

#[derive(Clone, Debug)]
pub enum Write {
    /// With `watch`, a store that can push watches the key from this write onwards.
    Put {
        bytes: Bytes,
        ttl: Duration,
        watch: bool,
    },
    Remove,
}

#[derive(Debug)]
pub struct Written {
    pub version: Version,
    pub watch: Option<Arc<Watch>>,
}

#[derive(Clone, Debug, thiserror::Error)]
pub enum StoreError {
    /// No answer, or the node is bypassed. A write may still have been applied.
    #[error("{0}")]
    Unreachable(Arc<str>),
    /// The node answered with an error, such as being out of memory.
    #[error("{0}")]
    Refused(Arc<str>),
    /// A wrong URL, password or permission, which waiting won't mend.
    #[error("{0}")]
    Misconfigured(Arc<str>),
}

/// What the store is, and how it is doing.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct StoreStatus {
    /// Such as `Redis Cluster`.
    pub kind: &'static str,
    /// Whether the store reports changes. If not, waiters poll and local copies live for `max_lag`.
    pub pushes: bool,
    /// The number of nodes that hold keys.
    pub nodes: usize,
    /// How many of them answer.
    pub nodes_up: usize,
}

impl StoreStatus {
    /// Whether its nodes are known, and all of them answer.
    pub fn is_up(&self) -> bool {
        self.nodes_up >= self.nodes.max(1)
    }
}

/// Which server a connection has reached.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Identity {
    /// A hash of the address, which tells servers apart even when they hide the rest.
    pub address: u64,
    /// Changes when the server restarts. It is 0 if the server doesn't say.
    pub run: u64,
    /// Changes when the server takes another's data, or is promoted.
    pub replication: u64,
    /// Whether the server got its data as a replica, and not from its own disk.
    pub promoted: bool,
}

/// A new connection to a node.
#[derive(Clone, Copy, Debug)]
pub struct Connected {
    pub identity: Identity,
    /// The server closed the last connection, and this run of it began just afterwards.
    /// So nobody else can have written to it in between.
    pub saw_it_stop: bool,
}

/// Hears what a store has to say. Calls are made in the connection's own task,
/// before any later reply is delivered, and must not block.
pub trait Listener: Send + Sync + 'static {
    /// A watched key may have changed. It is not watched again until it is read again.
    fn changed(&self, key: &[u8]);

    /// Any key may have changed. The watches concerned are already revoked.
    fn flushed(&self);

    /// Called before any call uses the new connection. The node may have lost writes.
    fn connected(&self, node: usize, connected: Connected);

    /// A node's connection or role is gone.
    fn lost(&self, node: usize, cause: &StoreError);

    /// A node that was lost, or down at start-up, answers again.
    fn restored(&self, node: usize);
}

/// What the engine gives a store.
#[derive(Clone)]
pub struct Context {
    pub clock: Clock,
    pub max_lag: Duration,
    /// How long the first attempt to reach a node may take before the node counts as down.
    pub connect_timeout: Duration,
    pub listener: Arc<dyn Listener>,
}

impl Context {
    /// How often a node is asked whether all is well.
    pub(crate) fn heartbeat(&self) -> Duration {
        (self.max_lag / 4).min(PROBE_EVERY)
    }

    /// For a server that holds no entries, whose coming and going is nothing to the engine.
    pub(crate) fn without_listener(&self) -> Self {
        Self { connect_timeout: self.connect_timeout, ..Self::unheard(self.clock, self.max_lag) }
    }

    pub(crate) fn unheard(clock: Clock, max_lag: Duration) -> Self {
        Self { clock, max_lag, connect_timeout: PROBE_EVERY, listener: Arc::new(Deaf) }
    }
}

struct Deaf;

impl Listener for Deaf {
    fn changed(&self, _: &[u8]) {}
    fn flushed(&self) {}
    fn connected(&self, _: usize, _: Connected) {}
    fn lost(&self, _: usize, _: &StoreError) {}
    fn restored(&self, _: usize) {}
}

/// Opens the store at `url`. One that is down is connected to later; only
/// [`StoreError::Misconfigured`] is returned. No error repeats a password.
pub async fn connect(url: &str, context: Context) -> Result<Arc<dyn Store>, StoreError> {
    let url = url.trim();
    let scheme = url.split_once("://").unwrap_or_default().0.to_ascii_lowercase();
    #[cfg(feature = "redis")]
    if let Some(scheme) = redis::Scheme::named(&scheme) {
        return redis::connect(scheme, url, context).await;
    }
    match scheme.as_str() {
        #[cfg(not(feature = "redis"))]
        name if ["redis", "valkey", "unix"].iter().any(|start| name.starts_with(start)) => {
            Err(needs_feature("redis"))
        }
        #[cfg(feature = "memcached")]
        "memcached" => memcached::connect(url, context).await,
        #[cfg(not(feature = "memcached"))]
        "memcached" => Err(needs_feature("memcached")),
        _ => {
            // Unused in a build with no network store.
            let _ = context;
            Err(StoreError::Misconfigured(
                "the store's URL must begin with redis://, redis+cluster://, redis+sentinel:// \
                 (for TLS, rediss in place of redis), valkey://, unix:// or memcached://"
                    .into(),
            ))
        }
    }
}

#[cfg(not(all(feature = "tls", feature = "memcached")))]
fn needs_feature(name: &str) -> StoreError {
    let remedy = format!("add {name:?} to seawall's features in Cargo.toml");
    StoreError::Misconfigured(format!("this build can't open the store's URL; {remedy}").into())
}
