//! Keeps invalidations in force when a node of the store goes back in time.
//!
//! A restart from a snapshot, a failover or a `SWAPDB` can bring back entries that were deleted.
//! So each node is [`check`]ed on each new connection, before anything read from it is believed,
//! and again at each heartbeat. What it has lost is sent again from this process's [`journal`].
//! Where that can't be done, the node gets a new *epoch*, and every token on it from an earlier
//! epoch counts as deleted.

mod check;
mod journal;
mod nodes;

pub(crate) use self::check::{Checks, Remedies};
pub(crate) use self::nodes::Nodes;
