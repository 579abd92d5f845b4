//! Starts the real servers that Seawall's tests and benchmarks run against.
//!
//! Each listens on a free loopback port, and stops when it is dropped.
//! A server that is missing or won't start is a panic.

mod any_store;
mod balancer;
mod certificates;
mod cluster;
mod daemon;
pub mod history;
mod http_origin;
mod link;
mod memcached;
mod mysql;
mod pgbouncer;
mod port;
mod postgres;
mod process;
mod redis;
mod sentinel;
mod server;
mod setup;
mod twemproxy;
mod wait;

pub use self::any_store::AnyStore;
pub use self::balancer::Balancer;
pub use self::certificates::Certificates;
pub use self::cluster::Cluster;
pub use self::daemon::Daemon;
pub use self::http_origin::HttpOrigin;
pub use self::link::Link;
pub use self::memcached::Memcached;
pub use self::mysql::{Flavor, MySql};
pub use self::pgbouncer::PgBouncer;
pub use self::port::free_port;
pub use self::postgres::Postgres;
pub use self::process::{Process, unprivileged};
pub use self::redis::Redis;
pub use self::sentinel::Sentinel;
pub use self::server::Server;
pub use self::twemproxy::Twemproxy;
pub use self::wait::{PATIENCE, eventually};

/// Each page that has Rust in it, so that its examples run as doc tests.
#[cfg(doctest)]
mod manual {
    #[doc = include_str!("../../../README.md")]
    struct Readme;
    #[doc = include_str!("../../../README.zh-CN.md")]
    struct ChineseReadme;
    #[doc = include_str!("../../../docs/library.md")]
    struct Library;
}
