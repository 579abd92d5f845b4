//! Every store against real servers: first the `Store` trait, then a fleet on top of it.

mod backend;
mod client;
mod cluster;
mod conformance;
mod fleet;
mod link;
mod memcached;
mod outages;
mod redis;
mod sentinel;
mod tls;
mod urls;
