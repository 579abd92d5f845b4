//! What the store holds for one key: a value or absence, and any lease or failure beside it.

use std::sync::Arc;
use std::time::Duration;

use bytes::{Buf, BufMut, Bytes};

use crate::clock::Time;
use crate::hash_log::Cursor;
use crate::record::{self, Kind};
use crate::store::Record;
use crate::store::memory::Class;

/// The largest encoded value, in bytes.
pub const MAX_VALUE_LEN: usize = 16 << 20;

const FIELDS_LEN: usize = 45;

// The first field is the content, and the second the state.
const NOTHING: u8 = 0;
const ABSENCE: u8 = 1;
const VALUE: u8 = 2;
/// The same two, followed by [`Extras`]. Older releases take these for misses.
const EXTRAS: u8 = 2;
const IDLE: u8 = 0;
const LEASED: u8 = 1;
const FAILED: u8 = 2;

#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Entry {
    /// New with each change of state. While the entry is leased, this is the lease's token.
    pub stamp: u64,
    pub label: Label,
    /// A digest of the tags' tokens, as they were before the load began.
    pub tokens: u64,
    pub content: Option<Content>,
    pub state: State,
    /// Loads that have failed since one succeeded.
    pub failures: u8,
    /// While it is leased, where the log of invalidated tags stood before the load.
    pub cursor: Option<Cursor>,
}

/// Which definition of a cache made an entry.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct Label {
    /// A hash of the cache's `version`, or 0 without one.
    pub version: u32,
    /// A hash of the names of the key's tags.
    pub tags: u32,
}

impl Label {
    pub fn accepts(self, other: Self) -> bool {
        self.tags == other.tags
            && (self.version == other.version || self.version == 0 || other.version == 0)
    }
}

#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Content {
    /// `None` is absence.
    pub body: Option<Bytes>,
    pub refresh_at: Time,
    pub expires: Time,
    pub extras: Option<Arc<Extras>>,
}

/// What only some values have.
#[derive(Clone, Debug, Default, PartialEq)]
pub(crate) struct Extras {
    /// In place of the cache's own.
    pub stale_while_refresh: Option<Duration>,
    /// The tags that it depends on, or was set with, and a digest of their tokens.
    pub tags: Vec<Box<str>>,
    pub tokens: u64,
}

impl Extras {
    fn write_tags(&self, bytes: &mut Vec<u8>) {
        bytes.put_u64_le(self.tokens);
        bytes.put_u16_le(self.tags.len() as u16);
        for tag in &self.tags {
            bytes.put_u16_le(tag.len() as u16);
            bytes.put_slice(tag.as_bytes());
        }
    }

    fn read_tags(bytes: &mut &[u8], stale_while_refresh: Option<Duration>) -> Option<Arc<Self>> {
        let (tokens, count) = (bytes.try_get_u64_le().ok()?, bytes.try_get_u16_le().ok()?);
        let mut tag = || {
            let len = bytes.try_get_u16_le().ok()?;
            str::from_utf8(bytes.split_off(..len.into())?).ok().map(Box::from)
        };
        let tags = (0..count).map(|_| tag()).collect::<Option<_>>()?;
        Some(Arc::new(Self { stale_while_refresh, tags, tokens }))
    }

    /// What a set value with these tags holds between its stamp and its bytes.
    pub fn set_header(&self) -> Vec<u8> {
        let mut header = Vec::new();
        self.write_tags(&mut header);
        header
    }
}

impl Content {
    pub fn tags(&self) -> &[Box<str>] {
        self.extras.as_ref().map_or(&[], |extras| &extras.tags)
    }

    /// A value that an application has set. It lasts for as long as the store keeps it.
    pub fn of_set_value(record: &Record) -> Option<Self> {
        let (_, mut rest) = record::open(Kind::Set, &record.bytes)?;
        let extras = Some(Extras::read_tags(&mut rest, None)?);
        let body = Some(record.bytes.slice_ref(rest));
        Some(Self { body, refresh_at: Time::NEVER, expires: Time::NEVER, extras })
    }
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum State {
    Idle,
    Leased { until: Time },
    Failed { until: Time },
}

/// When a record was read, on this process's clock.
#[derive(Clone, Copy, Debug)]
pub(crate) struct ReadAt {
    pub asked: Time,
    pub answered: Time,
    /// The store's tick.
    pub tick: Duration,
    /// When an earlier read found another record there, or zero.
    pub written_after: Time,
}

/// Milliseconds from `now`, rounded down.
fn offset(time: Time, now: Time) -> i64 {
    let past = (now - time).as_nanos().div_ceil(1_000_000) as i64;
    (time - now).as_millis() as i64 - past
}

fn shifted(time: Time, offset: i64) -> Time {
    let distance = Duration::from_millis(offset.unsigned_abs());
    if offset < 0 { time - distance } else { time + distance }
}

/// What any record is worth to the in-process store.
pub(crate) fn class_of(bytes: &[u8]) -> Class {
    match record::open(Kind::Entry, bytes) {
        Some((_, [_, LEASED, ..])) => Class::Lease,
        Some((_, &[content, ..])) if [NOTHING, ABSENCE, ABSENCE + EXTRAS].contains(&content) => {
            Class::Absence
        }
        _ if record::open(Kind::Token, bytes).is_some() => Class::Token,
        _ => Class::Value,
    }
}

impl Entry {
    pub fn empty(label: Label, tokens: u64) -> Self {
        Self {
            stamp: 0,
            label,
            tokens,
            content: None,
            state: State::Idle,
            failures: 0,
            cursor: None,
        }
    }

    /// Its value's bytes, if it has a value.
    pub fn body(&self) -> Option<&[u8]> {
        self.content.as_ref()?.body.as_deref()
    }

    /// Times are written as distances from the write. A reader learns the entry's age from
    /// how much of `ttl` the store has used up, so no two hosts' clocks are ever compared.
    pub fn encode(&self, now: Time, ttl: Duration) -> Bytes {
        let body = self.body();
        let (content, refresh_at, expires) = match &self.content {
            None => (NOTHING, now, now),
            Some(content) => {
                (if body.is_some() { VALUE } else { ABSENCE }, content.refresh_at, content.expires)
            }
        };
        let (state, until) = match self.state {
            State::Idle => (IDLE, now),
            State::Leased { until } => (LEASED, until),
            State::Failed { until } => (FAILED, until),
        };
        let (body, extras) =
            (body.unwrap_or_default(), self.content.as_ref().and_then(|it| it.extras.as_ref()));
        let content = if extras.is_some() { content + EXTRAS } else { content };
        // A leased entry is due a refresh already, so any time long past will do in that field.
        let cursor =
            self.cursor.filter(|_| state == LEASED).map(|cursor| i64::MIN | cursor.0 as i64);
        let mut bytes = record::begin(Kind::Entry, self.stamp, FIELDS_LEN + body.len());
        bytes.put_slice(&[content, state, self.failures]);
        bytes.put_u32_le(self.label.version);
        bytes.put_u32_le(self.label.tags);
        bytes.put_u64_le(self.tokens);
        bytes.put_u64_le(ttl.as_millis() as u64);
        bytes.put_i64_le(cursor.unwrap_or(offset(refresh_at, now)));
        bytes.put_i64_le(offset(expires, now));
        bytes.put_u16_le((until - now).as_millis().try_into().unwrap_or(u16::MAX));
        if let Some(extras) = extras {
            bytes.put_u64_le(
                extras.stale_while_refresh.map_or(u64::MAX, |it| it.as_millis() as u64),
            );
            extras.write_tags(&mut bytes);
        }
        bytes.put_slice(body);
        bytes.into()
    }

    pub fn stamp_of(record: &Record) -> Option<u64> {
        record::open(Kind::Entry, &record.bytes).map(|(stamp, _)| stamp)
    }

    /// Where the entry's age is uncertain, a value seems older and a lease younger.
    pub fn decode(record: &Record, read: ReadAt) -> Option<Self> {
        let (stamp, rest) = record::open(Kind::Entry, &record.bytes)?;
        let (mut fields, mut body) = rest.split_at_checked(FIELDS_LEN)?;
        let (content, state, failures) = (fields.get_u8(), fields.get_u8(), fields.get_u8());
        let label = Label { version: fields.get_u32_le(), tags: fields.get_u32_le() };
        let tokens = fields.get_u64_le();
        let age = Duration::from_millis(fields.get_u64_le()).saturating_sub(record.left);
        let (refresh_in, expires_in) = (fields.get_i64_le(), fields.get_i64_le());
        let until = read.answered - age + Duration::from_millis(fields.get_u16_le().into());

        let earliest = read.asked - age - read.tick;
        let written = read.written_after.clamp(earliest, earliest + 2 * read.tick);
        let (content, extras) = match content.checked_sub(EXTRAS) {
            Some(content @ (ABSENCE | VALUE)) => {
                let stale = Some(body.try_get_u64_le().ok()?).filter(|&millis| millis != u64::MAX);
                (content, Some(Extras::read_tags(&mut body, stale.map(Duration::from_millis))?))
            }
            _ => (content, None),
        };
        let cursor = (state == LEASED && refresh_in >> 62 == -2)
            .then_some(Cursor((refresh_in & i64::MAX) as u64));
        let holding = |body| Content {
            body,
            extras,
            refresh_at: shifted(written, refresh_in),
            expires: shifted(written, expires_in),
        };
        let content = match content {
            NOTHING => None,
            ABSENCE => Some(holding(None)),
            VALUE => Some(holding(Some(record.bytes.slice_ref(body)))),
            _ => return None,
        };
        let state = match state {
            IDLE => State::Idle,
            LEASED => State::Leased { until: until + read.tick },
            FAILED => State::Failed { until },
            _ => return None,
        };
        Some(Self { stamp, label, tokens, content, state, failures, cursor })
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;
    use crate::store::Version;

    fn at(millis: u64) -> Time {
        Time::ZERO + Duration::from_millis(millis)
    }

    fn read(bytes: Bytes, left: u64, now: u64, tick: u64) -> Option<Entry> {
        let version = Version::of(&bytes, None);
        let record = Record { bytes, left: Duration::from_millis(left), version };
        let (asked, tick) = (at(now), Duration::from_millis(tick));
        Entry::decode(&record, ReadAt { asked, answered: asked, tick, written_after: Time::ZERO })
    }

    fn leased(written: u64) -> Entry {
        Entry {
            stamp: 0x0807_0605_0403_0201,
            label: Label { version: 9, tags: 10 },
            tokens: 11,
            content: Some(Content {
                body: Some(Bytes::from_static(b"{}")),
                refresh_at: at(written - 2),
                expires: at(written + 4000),
                extras: None,
            }),
            state: State::Leased { until: at(written + 1500) },
            failures: 3,
            cursor: None,
        }
    }

    #[test]
    fn format_1_keeps_its_bytes() {
        let expected: &[&[u8]] = &[
            b"SW\x01E\x01\x02\x03\x04\x05\x06\x07\x08\x02\x01\x03",
            b"\x09\0\0\0\x0a\0\0\0\x0b\0\0\0\0\0\0\0\x88\x13\0\0\0\0\0\0",
            b"\xfe\xff\xff\xff\xff\xff\xff\xff\xa0\x0f\0\0\0\0\0\0\xdc\x05{}",
        ];
        assert_eq!(leased(100).encode(at(100), Duration::from_secs(5)), expected.concat());
    }

    #[test]
    fn extras_and_a_cursor_are_read_back_and_mark_the_entry_as_new() {
        let tags = vec!["brands:7".into(), "brands:*".into()];
        let extras = Extras { stale_while_refresh: Some(Duration::from_secs(9)), tags, tokens: 5 };
        let mut entry = Entry { cursor: Some(Cursor((1 << 62) - 1)), ..leased(100) };
        let content = entry.content.as_mut().unwrap();
        (content.extras, content.refresh_at) = (Some(Arc::new(extras)), Time::ZERO);
        let bytes = entry.encode(at(100), Duration::from_secs(5));
        assert!(bytes[12] > VALUE);
        assert_eq!(read(bytes, 5000, 100, 0), Some(entry));
    }

    #[test]
    fn a_reader_with_another_clock_sees_the_life_that_is_left() {
        let bytes = leased(100).encode(at(100), Duration::from_secs(5));
        assert_eq!(read(bytes, 4000, 901_000, 0), Some(leased(900_000)));
    }

    #[test]
    fn a_coarse_clock_ages_the_value_and_spares_the_lease() {
        let bytes = leased(100).encode(at(100), Duration::from_secs(5));
        let entry = read(bytes, 4000, 901_000, 1000).unwrap();
        assert_eq!((entry.content, entry.state), (leased(899_000).content, leased(901_000).state));
    }

    proptest! {
        #![proptest_config(crate::seeded())]

        #[test]
        fn a_damaged_entry_is_refused_or_keeps_its_body(
            damage in prop::collection::vec((0..57usize, any::<u8>()), 0..8),
            len in 0..=59usize,
            left: u64,
        ) {
            let mut bytes = leased(100).encode(at(100), Duration::from_secs(5)).to_vec();
            damage.into_iter().for_each(|(index, byte)| bytes[index] = byte);
            bytes.truncate(len);
            if let Some(entry) = read(bytes.clone().into(), left, 5, 1000) {
                let body = entry.content.and_then(|content| content.body);
                prop_assert!(body.is_none_or(|body| body == bytes[57..]));
            }
        }
    }
}
