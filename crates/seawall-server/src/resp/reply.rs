//! Replies, and their bytes in RESP2 and RESP3.

use std::sync::Arc;

use seawall::store::redis::resp::{write_array_header, write_bulk_string, write_length};

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(super) enum Protocol {
    #[default]
    Resp2 = 2,
    Resp3 = 3,
}

#[derive(Clone, Debug)]
pub(super) enum Reply {
    Status(&'static str),
    /// A code and a message, on one line. Made in `errors`.
    Error(String),
    /// The error `-UNSUPPORTED`. Its message is also logged, so it holds none of the client's text.
    Unsupported(String),
    Integer(i64),
    Nil,
    Text(String),
    Value(Arc<Vec<u8>>),
    Array(Vec<Reply>),
    Map(Vec<(&'static str, Reply)>),
    /// Bytes that are already RESP, and the replies that follow them.
    Encoded(Vec<u8>, Vec<Reply>),
}

impl Reply {
    pub const OK: Self = Self::Status("OK");

    pub fn text(text: impl ToString) -> Self {
        Self::Text(text.to_string())
    }

    pub fn count(count: impl TryInto<i64>) -> Self {
        Self::Integer(count.try_into().unwrap_or(i64::MAX))
    }

    pub fn value(value: Option<Arc<Vec<u8>>>) -> Self {
        value.map_or(Self::Nil, Self::Value)
    }

    pub fn write(self, out: &mut Vec<u8>, protocol: Protocol) {
        for member in self.write_header(out, protocol) {
            member.write(out, protocol);
        }
    }

    /// Writes all but the members, and gives those, so that a long reply can go out a piece at a time.
    pub fn write_header(self, out: &mut Vec<u8>, protocol: Protocol) -> Vec<Reply> {
        match self {
            Self::Status(text) => write_line(out, b'+', text),
            Self::Error(text) => write_line(out, b'-', &text),
            Self::Unsupported(text) => write_line(out, b'-', &format!("UNSUPPORTED {text}")),
            Self::Integer(number) => write_line(out, b':', itoa::Buffer::new().format(number)),
            Self::Nil => write_value(out, None, protocol),
            Self::Text(text) => write_value(out, Some(text.as_bytes()), protocol),
            Self::Value(value) => write_value(out, Some(&value), protocol),
            Self::Array(members) => {
                write_array_header(out, members.len());
                return members;
            }
            Self::Map(pairs) => {
                match protocol {
                    Protocol::Resp2 => write_array_header(out, 2 * pairs.len()),
                    Protocol::Resp3 => write_length(out, b'%', pairs.len()),
                }
                return pairs
                    .into_iter()
                    .flat_map(|(name, value)| [Self::text(name), value])
                    .collect();
            }
            Self::Encoded(bytes, rest) => {
                out.extend_from_slice(&bytes);
                return rest;
            }
        }
        Vec::new()
    }
}

#[inline]
pub(super) fn write_value(out: &mut Vec<u8>, value: Option<&[u8]>, protocol: Protocol) {
    match (value, protocol) {
        (Some(value), _) => {
            out.reserve(value.len() + 16);
            write_bulk_string(out, value);
        }
        (None, Protocol::Resp2) => out.extend_from_slice(b"$-1\r\n"),
        (None, Protocol::Resp3) => out.extend_from_slice(b"_\r\n"),
    }
}

#[inline]
fn write_line(out: &mut Vec<u8>, kind: u8, text: &str) {
    out.push(kind);
    out.extend_from_slice(text.as_bytes());
    out.extend_from_slice(b"\r\n");
}
