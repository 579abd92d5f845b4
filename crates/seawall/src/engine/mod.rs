//! What happens when the local tier can't answer a read. Nothing here knows a cache's types.
//!
//! Start at [`miss`], which tells the story of a miss from top to bottom. A module imports only
//! those that are listed after it.

mod application;
mod explain;

mod miss;

mod fallback;
mod fill;
mod spread;

mod next;

mod copies;
mod entries;
mod loads;

mod tokens;

mod checked_store;

mod shared;

mod invalidator;

mod local_state;

mod flight;
mod group;

mod request;

mod lease;

mod active_load;
mod waiters;

#[cfg(all(test, feature = "model-check"))]
mod models;

pub(crate) use self::active_load::ActiveLoad;
pub use self::explain::{Explanation, KeyState};
pub(crate) use self::flight::EntryKey;
pub(crate) use self::group::Membership;
pub(crate) use self::lease::{Ending, Loaded};
pub use self::lease::{Lease, LeaseToken};
pub(crate) use self::loads::BatchLoader;
pub(crate) use self::miss::Engine;
pub use self::request::Source;
pub(crate) use self::request::{Job, Reply, Request};
pub use self::shared::MAX_TAGS;
pub(crate) use self::shared::{Settings, Shared, StoreListener};
