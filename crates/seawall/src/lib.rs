//! A cache that protects its database.
//!
//! Seawall reads through a local tier and a shared store (Redis, Valkey or Memcached) to your
//! loader. With no settings but a TTL, a missing key is loaded once however many processes ask,
//! absence is cached, busy keys are refreshed before they expire, the origin's concurrency is
//! capped, and an invalidation beats any load that was under way.
//!
//! ```
//! use std::time::Duration;
//!
//! use seawall::Seawall;
//!
//! async fn find_name(id: u64) -> Result<Option<String>, std::io::Error> {
//!     Ok((id == 42).then(|| "Anchor".to_owned()))
//! }
//!
//! # #[tokio::main(flavor = "current_thread")]
//! # async fn main() -> Result<(), seawall::BoxError> {
//! let wall = Seawall::in_process(); // or Seawall::connect("redis://127.0.0.1").await?
//! let names = wall.cache("name").ttl(Duration::from_secs(300)).loader(find_name).build()?;
//!
//! assert_eq!(*names.get(&42).await?.unwrap(), "Anchor");
//! assert_eq!(names.get(&7).await?, None);
//! names.invalidate(&42).await?; // after a write has committed
//! # Ok(())
//! # }
//! ```
//!
//! Start at [`Seawall`], then [`CacheBuilder`] for the options and [`Cache`] for the calls.
//!
//! # Features
//!
//! | Feature | Adds |
//! |---|---|
//! | `redis` (default) | Redis, Valkey, Cluster, Sentinel and proxies |
//! | `tls` | `rediss://` |
//! | `memcached` | Memcached 1.6.13 or later |
//! | `uuid` | `Uuid` as a [`Key`] |

#![warn(missing_docs)]

mod absences;
mod alerts;
mod cache;
mod clock;
mod continuity;
mod election;
mod engine;
mod entry;
mod error;
mod filter;
#[cfg(any(test, fuzzing))]
#[doc(hidden)]
pub mod fuzzing;
mod hash_log;
mod hot;
mod key;
mod local;
mod lock;
mod members;
mod origin;
mod policy;
mod proof;
mod recent;
mod record;
mod redlock;
mod stats;
#[doc(hidden)]
#[allow(missing_docs)]
pub mod store;
mod sync;
mod tag_log;
mod tags;
#[cfg(feature = "tls")]
#[doc(hidden)]
#[allow(missing_docs)]
pub mod tls;
#[cfg(any(feature = "redis", feature = "memcached"))]
#[doc(hidden)]
#[allow(missing_docs)]
pub mod url;
mod wall;

pub use crate::alerts::Event;
pub use crate::cache::{
    Answer, Cache, CacheBuilder, Codec, Expiring, FillOptions, LeaseOptions, Leased, Loadable,
    SetOptions, Warmed, found,
};
#[doc(hidden)]
pub use crate::election::{Election, Holder};
pub use crate::engine::{
    Explanation, KeyState, Lease, LeaseToken, MAX_DEPENDENCIES, MAX_TAGS, Source, depends_on,
    depends_on_for, loading_key, without_inheriting,
};
pub use crate::entry::MAX_VALUE_LEN;
pub use crate::error::{BoxError, Error, Fault, SetupError, WriteError};
pub use crate::hot::HotKey;
pub use crate::key::{Key, KeyParts, MAX_KEY_LEN};
pub use crate::origin::{Origin, OriginBuilder, OriginStats};
pub use crate::policy::Consistency;
#[doc(hidden)]
pub use crate::proof::Proof;
pub use crate::stats::{Histogram, Stats};
pub use crate::store::StoreStatus;
pub use crate::wall::{Seawall, SeawallBuilder, Status};

/// Property tests run the same cases every time.
#[cfg(test)]
fn seeded() -> proptest::test_runner::Config {
    let rng_seed = proptest::test_runner::RngSeed::Fixed(1);
    proptest::test_runner::Config { rng_seed, failure_persistence: None, ..Default::default() }
}
