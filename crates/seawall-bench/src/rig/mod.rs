//! What every measurement stands on: servers, workloads, and ways to run and time them.

pub mod client;
pub mod database;
pub mod keys;
pub mod pace;
pub mod process;
pub mod server;
pub mod store;
