//! Error replies.
//!
//! phpredis reads `-ERR` as a miss, so whatever can go wrong with a well-formed read has another code.

use std::fmt::Display;

use seawall::Error;

use super::reply::Reply;

/// How much of a client's text an error repeats.
const MAX_QUOTED_LEN: usize = 100;

pub(super) fn coded(code: &str, message: impl Display) -> Reply {
    // A line break would end the reply early, and the rest would read as the next one.
    Reply::Error(format!("{code} {message}").replace(['\r', '\n'], " "))
}

/// A command that was put together wrongly.
pub(super) fn usage(message: impl Display) -> Reply {
    coded("ERR", message)
}

/// Input past a limit.
pub(super) fn invalid(message: impl Display) -> Reply {
    coded("INVALID", message)
}

/// In Redis's own words, which some clients look for.
pub(super) fn not_an_integer() -> Reply {
    usage("value is not an integer or out of range")
}

/// Why the library couldn't answer. A cause can hold an address or SQL, so it stays in the log.
pub(super) fn failure(error: Error) -> Reply {
    let message: &dyn Display = match error {
        Error::InvalidKey(_) | Error::ValueTooLarge(_) => return invalid(error),
        Error::NotAnInteger => return not_an_integer(),
        Error::Load(_) => &"the origin failed; the server's log has the cause",
        Error::Store(_) => &"the store can't be reached; the server's log has the cause",
        _ => &error,
    };
    coded("UNAVAILABLE", message)
}

/// A client's bytes as short, printable text.
pub(super) fn quoted(bytes: &[u8]) -> String {
    let text = String::from_utf8_lossy(&bytes[..bytes.len().min(MAX_QUOTED_LEN)]);
    let cut = if bytes.len() > MAX_QUOTED_LEN { "..." } else { "" };
    format!("'{}{cut}'", text.escape_debug())
}
