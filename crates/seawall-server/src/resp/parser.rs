//! Finds requests in a client's bytes, without I/O and without copying them.

use std::ops::Range;

/// The longest inline request, as in Redis.
const MAX_INLINE_LEN: usize = 64 << 10;
/// More digits than this can't be a length within any limit.
const MAX_DIGITS: usize = 18;
/// The first byte of a TLS handshake.
const TLS_HANDSHAKE: u8 = 0x16;

/// How large a request may be.
#[derive(Clone, Copy, Debug)]
pub struct Limits {
    /// The number of arguments, with the command's name.
    pub arguments: usize,
    /// The bytes in one argument.
    pub argument_len: usize,
    /// The bytes in the whole request.
    pub request_len: usize,
}

impl Limits {
    /// Room for `HELLO 3 AUTH user password SETNAME name`, and little more.
    pub const BEFORE_AUTH: Self =
        Self { arguments: 10, argument_len: 4 << 10, request_len: 8 << 10 };

    /// Room for the most keys at the greatest length. A command with too many keys still parses, so that
    /// refusing it doesn't cost the client its connection.
    pub const AFTER_AUTH: Self =
        Self { arguments: 256 << 10, argument_len: seawall::MAX_VALUE_LEN, request_len: 40 << 20 };
}

/// Input after which the next request can't be found, so that the connection must close.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[allow(missing_docs, reason = "each message says it")]
pub enum ProtocolError {
    #[error("expected a length in digits, then CRLF")]
    BadLength,
    #[error("expected '$', as every argument is a bulk string")]
    NotBulk,
    #[error("an argument is not as long as its length says")]
    WrongLength,
    #[error("unbalanced quotes in request")]
    UnbalancedQuotes,
    #[error("a control character in an inline request; send it as a RESP array")]
    ControlCharacter,
    #[error("this port speaks the Redis protocol; the status page is on the `http` port")]
    Http,
    #[error("this port doesn't use TLS; connect without it, or set tls_cert and tls_key")]
    Tls,
    #[error("more than {0} arguments")]
    TooManyArguments(usize),
    #[error("an argument is longer than {0} bytes")]
    ArgumentTooLong(usize),
    #[error("the request is longer than {0} bytes")]
    RequestTooLong(usize),
}

/// One whole request.
#[derive(Clone, Copy, Debug)]
pub struct Request<'a> {
    /// The bytes that it took up, from the start of the input.
    pub frame: &'a [u8],
    /// The command's name, then its arguments. A blank line has none.
    pub arguments: Arguments<'a>,
}

/// The arguments of a request that are yet to be read.
#[derive(Clone, Copy, Debug)]
pub struct Arguments<'a> {
    bytes: &'a [u8],
    spans: &'a [Range<usize>],
}

impl<'a> Iterator for Arguments<'a> {
    type Item = &'a [u8];

    fn next(&mut self) -> Option<&'a [u8]> {
        self.spans.split_off_first().map(|span| &self.bytes[span.clone()])
    }

    fn size_hint(&self) -> (usize, Option<usize>) {
        (self.spans.len(), Some(self.spans.len()))
    }
}

impl ExactSizeIterator for Arguments<'_> {}

/// Remembers how far it got in a request, so that one that arrives in pieces is read only once.
#[derive(Debug, Default)]
pub struct Parser {
    /// Where to go on reading; 0 between requests.
    cursor: usize,
    /// How many arguments the request has, and where those that have arrived are.
    expected: usize,
    spans: Vec<Range<usize>>,
    /// The words of an inline request, without their quotes.
    words: Vec<u8>,
}

impl Parser {
    /// Reads the request at the start of `input`.
    ///
    /// After `None`, call again with the same bytes and more. After a request, call with what follows its frame.
    ///
    /// ```
    /// use seawall_server::resp::parser::{Limits, Parser};
    ///
    /// let mut parser = Parser::default();
    /// assert!(parser.parse(b"*1\r\n$4\r\nPI", Limits::AFTER_AUTH)?.is_none());
    /// let request = parser.parse(b"*1\r\n$4\r\nPING\r\n", Limits::AFTER_AUTH)?.unwrap();
    /// assert!(request.arguments.eq([b"PING"]));
    /// # Ok::<(), Box<dyn std::error::Error>>(())
    /// ```
    pub fn parse<'a>(
        &'a mut self,
        input: &'a [u8],
        limits: Limits,
    ) -> Result<Option<Request<'a>>, ProtocolError> {
        let bytes = match input.first() {
            Some(b'*') if self.array(input, limits)? => input,
            None | Some(b'*') => return Ok(None),
            Some(&TLS_HANDSHAKE) => return Err(ProtocolError::Tls),
            Some(_) if self.inline(input, limits)? => &self.words,
            Some(_) => return Ok(None),
        };
        let frame = &input[..std::mem::take(&mut self.cursor)];
        Ok(Some(Request { frame, arguments: Arguments { bytes, spans: &self.spans } }))
    }

    /// The bytes that it holds for the request that is arriving.
    #[allow(dead_code, reason = "the fuzz target includes this file alone")]
    pub(super) fn size(&self) -> usize {
        if self.cursor == 0 { 0 } else { size_of_val(self.spans.as_slice()) }
    }

    /// Frees what a large request left behind.
    pub(super) fn shrink(&mut self) {
        if self.cursor == 0 && (self.spans.capacity() > 64 || self.words.capacity() > 256) {
            *self = Self::default();
        }
    }

    /// Reads on in a request that is a RESP array. Tells whether it is whole.
    fn array(&mut self, input: &[u8], limits: Limits) -> Result<bool, ProtocolError> {
        if self.cursor == 0 {
            let Some((count, end)) = length(input, 1)? else { return Ok(false) };
            if count > limits.arguments {
                return Err(ProtocolError::TooManyArguments(limits.arguments));
            }
            self.spans.clear();
            (self.expected, self.cursor) = (count, end);
        }
        while self.spans.len() < self.expected {
            match input.get(self.cursor) {
                Some(b'$') => {}
                Some(_) => return Err(ProtocolError::NotBulk),
                None => return Ok(false),
            }
            let Some((len, start)) = length(input, self.cursor + 1)? else { return Ok(false) };
            if len > limits.argument_len {
                return Err(ProtocolError::ArgumentTooLong(limits.argument_len));
            }
            let end = start + len;
            if end + 2 > limits.request_len {
                return Err(ProtocolError::RequestTooLong(limits.request_len));
            }
            match input.get(end..end + 2) {
                Some(b"\r\n") => {}
                Some(_) => return Err(ProtocolError::WrongLength),
                None => return Ok(false),
            }
            self.spans.push(start..end);
            self.cursor = end + 2;
        }
        Ok(true)
    }

    /// Reads on in a request that is a line of words. Tells whether it is whole.
    fn inline(&mut self, input: &[u8], limits: Limits) -> Result<bool, ProtocolError> {
        let max_len = limits.request_len.min(MAX_INLINE_LEN);
        for &byte in &input[self.cursor..] {
            self.cursor += 1;
            if self.cursor > max_len {
                return Err(ProtocolError::RequestTooLong(max_len));
            } else if byte == b'\n' {
                self.split(input[..self.cursor].trim_ascii(), limits)?;
                return Ok(true);
            } else if byte.is_ascii_control() && !matches!(byte, b'\t' | b'\r') {
                return Err(ProtocolError::ControlCharacter);
            }
        }
        Ok(false)
    }

    fn split(&mut self, mut line: &[u8], limits: Limits) -> Result<(), ProtocolError> {
        if looks_like_http(line) {
            return Err(ProtocolError::Http);
        }
        self.spans.clear();
        self.words.clear();
        while !line.is_empty() {
            let start = self.words.len();
            line = take_word(line, &mut self.words)?.trim_ascii_start();
            self.spans.push(start..self.words.len());
            if self.spans.len() > limits.arguments {
                return Err(ProtocolError::TooManyArguments(limits.arguments));
            } else if self.words.len() - start > limits.argument_len {
                return Err(ProtocolError::ArgumentTooLong(limits.argument_len));
            }
        }
        Ok(())
    }
}

/// Reads digits and a CRLF at `start`. Gives the number, and the position after its line.
#[inline]
fn length(input: &[u8], start: usize) -> Result<Option<(usize, usize)>, ProtocolError> {
    let mut value = 0usize;
    for (digits, &byte) in input[start..].iter().enumerate() {
        match byte {
            b'0'..=b'9' if digits < MAX_DIGITS => {
                value = value.saturating_mul(10).saturating_add(usize::from(byte - b'0'));
            }
            b'\r' if digits > 0 => {
                return match input.get(start + digits + 1) {
                    Some(b'\n') => Ok(Some((value, start + digits + 2))),
                    Some(_) => Err(ProtocolError::BadLength),
                    None => Ok(None),
                };
            }
            _ => return Err(ProtocolError::BadLength),
        }
    }
    Ok(None)
}

/// Any web page can make a browser post to this port, and the lines of the body would read as commands.
fn looks_like_http(line: &[u8]) -> bool {
    matches!(line, [.., b' ', b'H', b'T', b'T', b'P', b'/', _, b'.', _])
        || line.get(..5).is_some_and(|start| start.eq_ignore_ascii_case(b"host:"))
}

/// Moves the first word of `line` to `word`, by Redis's rules for quotes, and gives the rest.
fn take_word<'a>(mut line: &'a [u8], word: &mut Vec<u8>) -> Result<&'a [u8], ProtocolError> {
    let hex = |digit: &u8| char::from(*digit).to_digit(16).unwrap_or(0) as u8;
    let mut quote = None;
    loop {
        let (byte, rest) = match (quote, line) {
            (None, [] | [b' ' | b'\t' | b'\r', ..]) => return Ok(line),
            (None, [opening @ (b'"' | b'\''), rest @ ..]) => {
                (quote, line) = (Some(*opening), rest);
                continue;
            }
            (Some(_), []) => return Err(ProtocolError::UnbalancedQuotes),
            (Some(opening), [closing, rest @ ..]) if *closing == opening => {
                let ends_word = rest.first().is_none_or(u8::is_ascii_whitespace);
                return if ends_word { Ok(rest) } else { Err(ProtocolError::UnbalancedQuotes) };
            }
            (Some(b'"'), [b'\\', b'x', high, low, rest @ ..])
                if high.is_ascii_hexdigit() && low.is_ascii_hexdigit() =>
            {
                (hex(high) << 4 | hex(low), rest)
            }
            (Some(b'"'), [b'\\', escaped, rest @ ..]) => (unescape(*escaped), rest),
            (Some(b'\''), [b'\\', b'\'', rest @ ..]) => (b'\'', rest),
            (_, [byte, rest @ ..]) => (*byte, rest),
        };
        word.push(byte);
        line = rest;
    }
}

fn unescape(byte: u8) -> u8 {
    match byte {
        b'n' => b'\n',
        b'r' => b'\r',
        b't' => b'\t',
        b'a' => 0x07,
        b'b' => 0x08,
        other => other,
    }
}
