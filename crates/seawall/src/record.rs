//! What all of Seawall's records in the store have in common. `docs/format.md` specifies them.

use std::time::Duration;

use bytes::{Buf, BufMut, Bytes};
use xxhash_rust::xxh3::xxh3_64;

use crate::clock::LONGEST;
use crate::store::{Store, Write};

const FORMAT: u8 = 1;

/// A record's fourth byte.
#[derive(Clone, Copy)]
pub(crate) enum Kind {
    Entry = b'E' as isize,
    Set = b'V' as isize,
    Token = b'T' as isize,
    Lock = b'K' as isize,
    Log = b'L' as isize,
    Manifest = b'M' as isize,
    Marker = b'P' as isize,
    Node = b'N' as isize,
    Budget = b'B' as isize,
    Members = b'F' as isize,
    Office = b'O' as isize,
    Proofs = b'R' as isize,
    Clock = b'C' as isize,
}

/// A number that no other process or call will draw. It comes from the system each time,
/// because a forked process would repeat the numbers of any generator that it inherited.
pub(crate) fn unique() -> u64 {
    getrandom::u64().expect("the system gives random numbers")
}

/// A record's stamp, with room for `capacity` more bytes.
pub(crate) fn begin(kind: Kind, stamp: u64, capacity: usize) -> Vec<u8> {
    let mut bytes = Vec::with_capacity(crate::store::STAMP_LEN + capacity);
    bytes.put_slice(&[b'S', b'W', FORMAT, kind as u8]);
    bytes.put_u64_le(stamp);
    bytes
}

/// The stamp of a record of this kind and format, and what follows it.
pub(crate) fn open(kind: Kind, bytes: &[u8]) -> Option<(u64, &[u8])> {
    let mut rest = bytes.strip_prefix(&[b'S', b'W', FORMAT, kind as u8])?;
    Some((rest.try_get_u64_le().ok()?, rest))
}

/// The shortest TTL that a store with this tick honours for all of `life`.
pub(crate) fn ttl_covering(life: Duration, tick: Duration) -> Duration {
    let step = tick.max(Duration::from_millis(1));
    let steps = life.min(LONGEST).as_nanos().div_ceil(step.as_nanos()).max(1);
    Duration::from_millis((steps * step.as_millis()) as u64) + tick
}

/// An unwatched write that lasts for at least `life`.
pub(crate) fn put(store: &dyn Store, bytes: impl Into<Bytes>, life: Duration) -> Write {
    Write::Put { bytes: bytes.into(), ttl: ttl_covering(life, store.tick()), watch: false }
}

/// For records whose damage would go unseen, and make a filter reject a key that exists.
pub(crate) fn with_checksum(mut bytes: Vec<u8>) -> Vec<u8> {
    bytes.put_u64_le(xxh3_64(&bytes));
    bytes
}

/// The reverse of [`with_checksum`].
pub(crate) fn checked(bytes: &[u8]) -> Option<&[u8]> {
    let (rest, checksum) = bytes.split_last_chunk()?;
    (xxh3_64(rest) == u64::from_le_bytes(*checksum)).then_some(rest)
}
