//! The `seawall` server: cache protection for any language, over the Redis protocol.
//!
//! Only the binary is stable. For a Rust API, use the `seawall` crate.
//!
//! A `config` file names origins and `routes`. Each route is one cache of the `seawall` library,
//! which `resp` serves to Redis clients and `http` shows to operators. Those two share a `service`,
//! which `server` starts, reloads and stops. `commands` are the verbs of the `cli`.

mod commands;
mod http;
mod logs;
mod server;
mod service;

// These are public for the binary, the tests and the fuzz targets.
#[doc(hidden)]
pub mod cli;
#[doc(hidden)]
pub mod config;
#[doc(hidden)]
pub mod resp;
#[doc(hidden)]
pub mod routes;

const VERSION: &str = env!("CARGO_PKG_VERSION");
