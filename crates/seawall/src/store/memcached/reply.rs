//! Memcached's replies to the meta commands and to `stats`.

use bytes::Bytes;

/// The largest record that is written or read, in one item or many.
pub const MAX_RECORD: usize = 64 << 20;
const MAX_LINE: usize = 8 << 10;
const MAX_STATS: usize = 1000;

#[derive(Debug, PartialEq, Eq)]
pub enum Reply {
    /// `VA` with its bytes, or `HD` with none.
    Done(Item),
    /// `EN` or `NF`.
    Missing,
    /// `NS` or `EX`: the key holds something other than what the command required.
    Conflict,
    /// `MN`.
    Noop,
    Stats(Vec<(String, String)>),
    /// `SERVER_ERROR`, after which the connection is still in step.
    Refused(String),
    /// `ERROR` or `CLIENT_ERROR`, after which it may not be.
    NotUnderstood(String),
}

/// A field that the command didn't ask for is empty or zero.
#[derive(Debug, Default, PartialEq, Eq)]
pub struct Item {
    pub bytes: Bytes,
    pub flags: u32,
    pub cas: u64,
    /// Whole seconds left, rounded up, or -1 for an item that never expires.
    pub ttl: i64,
}

/// The input is nothing that Memcached sends.
#[derive(Debug, PartialEq, Eq)]
pub struct Garbled;

/// The first reply in `input` and its length, or `None` if more input is needed.
pub fn parse(input: &[u8]) -> Result<Option<(Reply, usize)>, Garbled> {
    let Some((line, mut rest)) = split_line(input)? else { return Ok(None) };
    let mut words = line.split(' ');
    let reply = match words.next().unwrap_or_default() {
        "VA" => {
            let len: usize = number(words.next().unwrap_or_default())?;
            let item = parse_flags(words)?;
            if len > MAX_RECORD {
                return Err(Garbled);
            }
            let Some((block, after)) = rest.split_at_checked(len + 2) else { return Ok(None) };
            rest = after;
            // A copy, so that a small value doesn't keep the connection's buffer alive.
            let bytes = Bytes::copy_from_slice(block.strip_suffix(b"\r\n").ok_or(Garbled)?);
            Reply::Done(Item { bytes, ..item })
        }
        "HD" => Reply::Done(parse_flags(words)?),
        "EN" | "NF" => Reply::Missing,
        "NS" | "EX" => Reply::Conflict,
        "MN" => Reply::Noop,
        "STAT" | "END" => return parse_stats(input),
        "SERVER_ERROR" => Reply::Refused(line.to_owned()),
        "ERROR" | "CLIENT_ERROR" => Reply::NotUnderstood(line.to_owned()),
        _ => return Err(Garbled),
    };
    Ok(Some((reply, input.len() - rest.len())))
}

fn split_line(input: &[u8]) -> Result<Option<(&str, &[u8])>, Garbled> {
    match input.iter().take(MAX_LINE).position(|&byte| byte == b'\n') {
        Some(end) => {
            let line = input[..end].strip_suffix(b"\r").and_then(|it| str::from_utf8(it).ok());
            Ok(Some((line.ok_or(Garbled)?, &input[end + 1..])))
        }
        None if input.len() < MAX_LINE => Ok(None),
        None => Err(Garbled),
    }
}

fn number<N: std::str::FromStr>(text: &str) -> Result<N, Garbled> {
    text.parse().map_err(|_| Garbled)
}

fn parse_flags<'a>(words: impl Iterator<Item = &'a str>) -> Result<Item, Garbled> {
    let mut item = Item::default();
    for word in words {
        match word.split_at_checked(1) {
            Some(("f", flags)) => item.flags = number(flags)?,
            Some(("c", cas)) => item.cas = number(cas)?,
            Some(("t", ttl)) => item.ttl = number(ttl)?,
            _ => {}
        }
    }
    Ok(item)
}

fn parse_stats(input: &[u8]) -> Result<Option<(Reply, usize)>, Garbled> {
    let (mut stats, mut rest) = (Vec::new(), input);
    while stats.len() < MAX_STATS {
        let Some((line, after)) = split_line(rest)? else { return Ok(None) };
        rest = after;
        if line == "END" {
            return Ok(Some((Reply::Stats(stats), input.len() - rest.len())));
        }
        let stat = line.strip_prefix("STAT ").ok_or(Garbled)?;
        let (name, value) = stat.split_once(' ').unwrap_or((stat, ""));
        stats.push((name.to_owned(), value.to_owned()));
    }
    Err(Garbled)
}
