//! The `seawall` server: cache protection for any language, over the Redis protocol.
//!
//! A [`config`] file names origins and [`routes`]. Each route is one cache of the `seawall` library,
//! which [`resp`] serves to Redis clients and `http` shows to operators. Those two share a `service`,
//! which `server` starts, reloads and stops. [`commands`] are the verbs of the [`cli`].

pub mod cli;
pub mod commands;
pub mod config;
mod http;
mod logs;
mod origins;
pub mod resp;
pub mod routes;
mod server;
mod service;
mod suggest;
pub mod template;

const VERSION: &str = env!("CARGO_PKG_VERSION");
