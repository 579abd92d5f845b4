//! The Redis protocol (RESP2 and RESP3).
//!
//! A request travels down these modules:
//!
//! | Module | Job |
//! |---|---|
//! | `connection` | Moves bytes between the socket and the buffers, and enforces the deadlines |
//! | [`parser`], `command` | Turn bytes into a request, and a request into a command |
//! | `session` | Authentication, `MULTI`, and the choice of who answers |
//! | `handshake`, `reads`, `invalidations`, `leases`, `inspect` | Answer at once, or make a job |
//! | `pipeline`, `order` | Run jobs side by side where that can't be seen, and reply in order |
//! | `budget` | Bounds the values that wait for earlier replies |
//! | `reply` | Turns a reply into bytes |

mod budget;
mod buffer;
mod command;
mod connection;
mod errors;
mod handshake;
mod inspect;
mod invalidations;
mod leases;
mod order;
pub mod parser;
mod pipeline;
mod reads;
mod reply;
mod session;
mod target;
#[cfg(test)]
mod tests;

pub(crate) use connection::{refuse, serve};
