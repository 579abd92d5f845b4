//! The engine on the in-process store, under paused time, as a user's own tests would run it.

mod batching;
mod dependencies;
mod expiry;
mod filter;
mod hot_keys;
mod invalidation;
mod lease_budget;
mod leases;
mod loading;
mod local_tier;
mod origin;
mod set_values;
mod setup;
mod table;
