//! A cluster's slots: which one a key is in, and which primary has each.

use std::ops::RangeInclusive;

use super::resp::Reply;
use crate::store::StoreError;
use crate::store::net::Address;

pub const SLOTS: usize = 16384;

/// Only the text in the key's first braces counts, if there is any.
pub fn slot_of(key: &str) -> usize {
    let tag = key.split_once('{').and_then(|(_, rest)| rest.split_once('}')).map(|(tag, _)| tag);
    let hashed = tag.filter(|tag| !tag.is_empty()).unwrap_or(key);
    usize::from(crc16::State::<crc16::XMODEM>::calculate(hashed.as_bytes())) % SLOTS
}

/// One node's view of the cluster.
#[derive(Default, PartialEq)]
pub struct SlotMap {
    pub ranges: Vec<SlotRange>,
}

#[derive(PartialEq)]
pub struct SlotRange {
    pub slots: RangeInclusive<usize>,
    pub primary: Address,
    pub replicas: Vec<Address>,
}

impl SlotMap {
    pub const REQUEST: &[&[u8]] = &[b"CLUSTER", b"SLOTS"];

    pub fn parse(reply: Reply, source: &Address) -> Result<Self, StoreError> {
        let ranges = match reply {
            Reply::List(ranges) => ranges.iter().map(|it| parse_range(it, source)).collect(),
            Reply::Error(error) if matches!(error.code(), "NOPERM" | "ERR") => {
                let said = error.details();
                return Err(source.misconfigured(format_args!(
                    "it refuses CLUSTER SLOTS ({said}); allow that, or use redis:// for a proxy"
                )));
            }
            _ => None,
        };
        let ranges = ranges.filter(|ranges: &Vec<_>| !ranges.is_empty());
        ranges.map(|ranges| Self { ranges }).ok_or_else(|| source.unreachable("it knows no slots"))
    }
}

fn parse_range(range: &Reply, source: &Address) -> Option<SlotRange> {
    let [first, last, primary, replicas @ ..] = range.list()? else { return None };
    let slot = |value: &Reply| value.number().filter(|&slot| slot < SLOTS);
    let node = |value: &Reply| {
        let [host, port, ..] = value.list()? else { return None };
        Some(announced(host.text().unwrap_or_default(), port.number()?, source))
    };
    Some(SlotRange {
        slots: slot(first)?..=slot(last)?,
        primary: node(primary)?,
        replicas: replicas.iter().filter_map(node).collect(),
    })
}

/// The `HOST:PORT` in a redirection from `source`.
pub fn parse_redirection(text: &str, source: &Address) -> Option<Address> {
    let (host, port) = text.rsplit_once(':')?;
    Some(announced(host, port.parse().ok()?, source))
}

/// An empty host means the one that we asked.
fn announced(host: &str, port: u16, source: &Address) -> Address {
    Address { host: if host.is_empty() { &source.host } else { host }.to_owned(), port }
}
