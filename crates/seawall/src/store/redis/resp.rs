//! Commands and replies in the Redis protocol, RESP2 and RESP3 alike. Nothing here does I/O.

use std::fmt;
use std::str::FromStr;

use bytes::{Buf, Bytes, BytesMut};

/// As in Redis.
const MAX_TEXT: usize = 512 << 20;
const MAX_LINE: usize = 64 << 10;
const MAX_DEPTH: usize = 16;
/// A length is only the server's word, so no more than this is set aside for a list.
const MOST_RESERVED_MEMBERS: usize = 64;

/// One command's bytes.
pub fn command(words: &[&[u8]]) -> Vec<u8> {
    let mut bytes = Vec::with_capacity(words.iter().map(|word| word.len() + 14).sum());
    write_array_header(&mut bytes, words.len());
    words.iter().for_each(|word| write_bulk_string(&mut bytes, word));
    bytes
}

/// Begins an array, such as a command, of `len` members.
#[inline]
pub fn write_array_header(out: &mut Vec<u8>, len: usize) {
    write_length(out, b'*', len);
}

#[inline]
pub fn write_bulk_string(out: &mut Vec<u8>, bytes: &[u8]) {
    write_length(out, b'$', bytes.len());
    out.extend_from_slice(bytes);
    out.extend_from_slice(b"\r\n");
}

/// The line that begins a string, an array or a map. The server writes its replies with it too.
#[inline]
pub fn write_length(out: &mut Vec<u8>, kind: u8, len: usize) {
    out.push(kind);
    out.extend_from_slice(itoa::Buffer::new().format(len).as_bytes());
    out.extend_from_slice(b"\r\n");
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub enum Reply {
    #[default]
    Nil,
    Integer(i64),
    /// A string of any kind, or a number that isn't an integer.
    Text(Bytes),
    Error(Complaint),
    /// An array or a set, or a map's keys and values in turn.
    List(Vec<Reply>),
    /// What the server says unasked.
    Push(Vec<Reply>),
}

/// An error, such as `MOVED 3999 127.0.0.1:6381`.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Complaint(Box<str>);

impl Complaint {
    pub fn code(&self) -> &str {
        self.0.split_once(' ').map_or(&self.0, |(code, _)| code)
    }

    pub fn details(&self) -> &str {
        self.0.split_once(' ').map_or("", |(_, details)| details)
    }
}

impl fmt::Display for Complaint {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.write_str(&self.0)
    }
}

impl Reply {
    pub fn text(&self) -> Option<&str> {
        let Self::Text(bytes) = self else { return None };
        str::from_utf8(bytes).ok()
    }

    pub fn is_ok(&self) -> bool {
        self.text() == Some("OK")
    }

    pub fn number<N: FromStr + TryFrom<i64>>(&self) -> Option<N> {
        match self {
            Self::Integer(number) => N::try_from(*number).ok(),
            other => other.text()?.parse().ok(),
        }
    }

    pub fn list(&self) -> Option<&[Self]> {
        let Self::List(members) = self else { return None };
        Some(members)
    }

    /// The text that a map holds under `name`.
    pub fn field(&self, name: &str) -> Option<&str> {
        let (pairs, _) = self.list()?.as_chunks();
        pairs.iter().find(|[key, _]| key.text() == Some(name))?[1].text()
    }
}

/// The input is nothing that Redis sends.
#[derive(Debug, PartialEq, Eq)]
pub struct Garbled;

/// Keeps the lists that have begun, so that a long reply is read only once.
#[derive(Default)]
pub struct Parser {
    open: Vec<Open>,
}

struct Open {
    members: Vec<Reply>,
    len: usize,
    is_push: bool,
}

enum Piece {
    Whole(Reply),
    Opening(Open),
}

impl Parser {
    /// Takes the next reply out of `input`, or gives `None` if more input is needed.
    pub fn parse(&mut self, input: &mut BytesMut) -> Result<Option<Reply>, Garbled> {
        while let Some(piece) = take_piece(input)? {
            let mut reply = match piece {
                Piece::Whole(reply) => reply,
                Piece::Opening(_) if self.open.len() == MAX_DEPTH => return Err(Garbled),
                Piece::Opening(open) if open.len == 0 => open.close(),
                Piece::Opening(open) => {
                    self.open.push(open);
                    continue;
                }
            };
            loop {
                // Redis 6 can push in the middle of a list, when `MGET` meets a key that has expired.
                let parent = self.open.last_mut().filter(|_| !matches!(reply, Reply::Push(_)));
                let Some(parent) = parent else { return Ok(Some(reply)) };
                parent.members.push(reply);
                let Some(full) = self.open.pop_if(|open| open.members.len() == open.len) else {
                    break;
                };
                reply = full.close();
            }
        }
        Ok(None)
    }
}

impl Open {
    fn new(len: usize, is_push: bool) -> Self {
        Self { members: Vec::with_capacity(len.min(MOST_RESERVED_MEMBERS)), len, is_push }
    }

    fn close(self) -> Reply {
        if self.is_push { Reply::Push(self.members) } else { Reply::List(self.members) }
    }
}

fn take_piece(input: &mut BytesMut) -> Result<Option<Piece>, Garbled> {
    let Some(&kind) = input.first() else { return Ok(None) };
    // Known at once, since a server of another kind may never end its line.
    if !b"$:*>_+-%~=!#,(".contains(&kind) {
        return Err(Garbled);
    }
    let Some(end) = input.iter().take(MAX_LINE).position(|&byte| byte == b'\n') else {
        return if input.len() < MAX_LINE { Ok(None) } else { Err(Garbled) };
    };
    let line = input[1..end].strip_suffix(b"\r").ok_or(Garbled)?;
    let piece = match (kind, line) {
        (b'_', b"") | (b'$' | b'*', b"-1") => Piece::Whole(Reply::Nil),
        (b':', _) => Piece::Whole(Reply::Integer(number(line)?)),
        (b'*' | b'~' | b'>', _) => Piece::Opening(Open::new(number(line)?, kind == b'>')),
        (b'%', _) => Piece::Opening(Open::new(number::<usize>(line)?.saturating_mul(2), false)),
        (b'+', b"OK") => Piece::Whole(Reply::Text(Bytes::from_static(b"OK"))),
        (b'-', _) => Piece::Whole(complaint(line)),
        (b'$' | b'=' | b'!', _) => {
            let Some(text) = take_text(number(line)?, end + 1, input)? else { return Ok(None) };
            let reply = if kind == b'!' { complaint(&text) } else { Reply::Text(text) };
            return Ok(Some(Piece::Whole(reply)));
        }
        _ => Piece::Whole(Reply::Text(Bytes::copy_from_slice(line))),
    };
    input.advance(end + 1);
    Ok(Some(piece))
}

fn take_text(len: usize, start: usize, input: &mut BytesMut) -> Result<Option<Bytes>, Garbled> {
    if len > MAX_TEXT {
        return Err(Garbled);
    }
    match input.get(start + len..start + len + 2) {
        Some(b"\r\n") => {}
        Some(_) => return Err(Garbled),
        None => return Ok(None),
    }
    input.advance(start);
    let text = input.split_to(len).freeze();
    input.advance(2);
    Ok(Some(text))
}

fn number<N: FromStr>(line: &[u8]) -> Result<N, Garbled> {
    str::from_utf8(line).ok().and_then(|text| text.parse().ok()).ok_or(Garbled)
}

fn complaint(text: &[u8]) -> Reply {
    Reply::Error(Complaint(String::from_utf8_lossy(text).into()))
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    fn parse_all(stream: &[u8], piece_len: usize) -> Result<Vec<Reply>, Garbled> {
        let (mut parser, mut input, mut replies) = (Parser::default(), BytesMut::new(), Vec::new());
        for piece in stream.chunks(piece_len) {
            input.extend_from_slice(piece);
            while let Some(reply) = parser.parse(&mut input)? {
                replies.push(reply);
            }
        }
        Ok(replies)
    }

    fn text(text: &'static str) -> Reply {
        Reply::Text(text.into())
    }

    #[test]
    fn a_push_within_a_list_is_no_member_of_it() {
        let stream = b"*2\r\n$1\r\na\r\n>2\r\n+invalidate\r\n*1\r\n$1\r\nk\r\n_\r\n";
        let push = Reply::Push(vec![text("invalidate"), Reply::List(vec![text("k")])]);
        assert_eq!(parse_all(stream, 1), Ok(vec![push, Reply::List(vec![text("a"), Reply::Nil])]));
    }

    #[test]
    fn what_redis_never_sends_is_refused_without_waiting_for_more() {
        let deep = b"*1\r\n".repeat(MAX_DEPTH + 1);
        let endless = [b'+'; MAX_LINE];
        for stream in [&b"E"[..], b"$9999999999\r\n", b"$1\r\nabc", b":x\r\n", &deep, &endless] {
            assert_eq!(parse_all(stream, usize::MAX), Err(Garbled));
        }
    }

    proptest! {
        #![proptest_config(crate::seeded())]

        #[test]
        fn a_list_of_any_bytes_arrives_whole_in_pieces_of_any_length(
            words in prop::collection::vec("[\r\n$*1a]{0,12}", 0..6),
            piece_len in 1..40usize,
        ) {
            let stream = command(&words.iter().map(String::as_bytes).collect::<Vec<_>>());
            let list = Reply::List(words.into_iter().map(|word| Reply::Text(word.into())).collect());
            prop_assert_eq!(parse_all(&stream.repeat(2), piece_len), Ok(vec![list; 2]));
        }

        #[test]
        fn any_stream_reads_the_same_however_it_is_cut(
            stream in "(([-$:*>_+%~=!#](-1|[0-3])?|ab)\r\n){0,8}",
        ) {
            prop_assert_eq!(parse_all(stream.as_bytes(), 1), parse_all(stream.as_bytes(), 99));
        }
    }
}
