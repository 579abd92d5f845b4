//! What happens when the local tier can't answer a read. Nothing here knows a cache's types.
//!
//! Start at [`miss`], which tells the story of a miss from top to bottom. A module uses only
//! those that are listed after it.

mod lease_many;

mod application;
mod explain;

mod miss;

mod fallback;
mod lifecycle;
mod set_values;
mod spread;

mod next;

mod copies;
mod entries;
mod loads;

mod tokens;

mod checked_store;
mod settings;

mod shared;

mod invalidator;

mod local_state;

mod flight;
mod group;

mod request;

mod lease;

mod parent;

mod active_load;

mod dependency;
mod waiters;

#[cfg(all(test, feature = "model-check"))]
mod models;

pub use self::dependency::MAX_DEPENDENCIES;
pub use self::explain::{Explanation, KeyState};
pub(crate) use self::flight::EntryKey;
pub(crate) use self::group::Membership;
pub(crate) use self::invalidator::Reach;
pub(crate) use self::lease::{Ending, Loaded};
pub use self::lease::{Lease, LeaseToken};
pub(crate) use self::lease_many::{Wanted, lease_many};
pub(crate) use self::loads::BatchLoader;
pub(crate) use self::miss::Engine;
pub(crate) use self::parent::Parent;
pub use self::parent::{depends_on, depends_on_for, loading_key, without_inheriting};
pub use self::request::Source;
pub(crate) use self::request::{Job, Reply, Request};
pub(crate) use self::set_values::{IfMissing, Setting};
pub use self::settings::MAX_TAGS;
pub(crate) use self::settings::Settings;
pub(crate) use self::shared::{Shared, StoreListener};
