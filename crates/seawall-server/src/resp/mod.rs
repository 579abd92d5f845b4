//! The Redis protocol (RESP2 and RESP3).
//!
//! A request travels down these modules:
//!
//! | Module | Job |
//! |---|---|
//! | `connection`, `buffer`, `stall` | Move bytes between the socket and the buffers, and enforce the deadlines |
//! | [`parser`], `command`, `specs`, `words` | Turn bytes into a request, and a request into a command |
//! | `session`, `transaction` | Authenticates, gathers a transaction, and chooses who answers |
//! | `handshake`, `reads`, `invalidations`, `leases`, `set_values`, `inspect` | Answer at once, or make a `job` |
//! | `target`, `fetch`, `mget` | Find a key's route, and get values from its cache |
//! | `pipeline`, `queue`, `order` | Run jobs side by side where the client can't tell, and reply in order |
//! | `heartbeat` | Shows a client that asked for it that a late reply is still coming |
//! | `reply_space` | Keeps the values that wait to be sent within the memory budget |
//! | `reply`, `errors`, `unsupported` | Turn a reply into bytes |

mod buffer;
mod command;
mod connection;
mod errors;
mod fetch;
mod handshake;
mod heartbeat;
mod inspect;
mod invalidations;
mod job;
mod leases;
mod mget;
mod order;
pub mod parser;
mod pipeline;
mod queue;
mod reads;
mod reply;
mod reply_space;
mod session;
mod set_values;
mod specs;
mod stall;
mod target;
#[cfg(test)]
mod tests;
mod transaction;
mod unsupported;
mod words;

pub(crate) use connection::{refuse, serve};
