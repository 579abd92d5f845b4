//! The `seawall` server: cache protection for any language, over the Redis protocol.
//!
//! A [`config`] file names origins and [`routes`]. Each route is one cache of the `seawall` library, which
//! `resp` serves to Redis clients and `http` shows to operators. [`commands`] are the verbs of the binary.

pub mod commands;
pub mod config;
mod origins;
pub mod routes;
pub mod template;
