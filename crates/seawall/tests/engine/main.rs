//! The engine on the in-process store, under paused time, as a user's own tests would run it.

mod batching;
mod expiry;
mod filter;
mod hot_keys;
mod invalidation;
mod leases;
mod loading;
mod local_tier;
mod origin;
mod setup;
mod table;
