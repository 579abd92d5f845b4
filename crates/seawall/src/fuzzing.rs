//! What must hold of the private decoders for any input. The targets in `fuzz/` search for
//! an input that breaks it, and the tests here try seeded ones.

use std::time::Duration;

use bytes::Bytes;

use crate::clock::Time;
use crate::entry::{Entry, ReadAt, State};
pub use crate::filter::fuzzing::filter;
use crate::store::{Record, Version};

const HEADER_LEN: usize = 57;

fn read(bytes: &Bytes, left: Duration, now: Time) -> Option<Entry> {
    let record = Record { bytes: bytes.clone(), left, version: Version::of(bytes, None) };
    let (tick, written_after) = (Duration::ZERO, Time::ZERO);
    let entry = Entry::decode(&record, ReadAt { asked: now, answered: now, tick, written_after })?;
    assert_eq!(Entry::stamp_of(&record), Some(entry.stamp));
    Some(entry)
}

/// `input` is the TTL that the store reports, and then the record.
pub fn entry(input: &[u8]) {
    let Some((left, bytes)) = input.split_first_chunk() else { return };
    let (left, bytes) = (Duration::from_millis(u64::from_le_bytes(*left)), bytes.to_vec().into());
    let now = Time::ZERO + Duration::from_secs(1 << 20);
    let Some(entry) = read(&bytes, left, now) else { return };

    let body = |entry: &Entry| entry.content.as_ref().map(|content| content.body.clone());
    let expires = |entry: &Entry| entry.content.as_ref().map(|content| content.expires);
    assert!(body(&entry).flatten().is_none_or(|body| bytes[HEADER_LEN..].ends_with(&body)));
    if let State::Leased { until } | State::Failed { until } = entry.state {
        assert!(until - now <= Duration::from_millis(u16::MAX.into()), "it blocks loads for long");
    }
    let older = read(&bytes, left / 2, now).expect("age doesn't damage an entry");
    assert!(expires(&older) <= expires(&entry));

    // Each lease writes the entry back, which must neither change it nor lengthen its life.
    let ttl = Duration::from_secs(60);
    let again = read(&entry.encode(now, ttl), ttl, now).expect("what is written can be read");
    let identity = |it: &Entry| (it.stamp, it.label, it.tokens, it.failures, body(it));
    assert_eq!(identity(&again), identity(&entry));
    assert!(expires(&again) <= expires(&entry));
}

#[cfg(test)]
mod tests {
    use proptest::collection::vec;
    use proptest::prelude::*;

    #[test]
    fn records_that_cannot_be_true_are_refused_despite_their_checksums() {
        // A log that ends in half a hash, and manifests of too many keys and of 2 GiB.
        for input in [&[6, 4][..], &[4, 0, 43, 0xff], &[4, 0, 47, 0x10]] {
            super::filter(input);
        }
    }

    proptest! {
        #![proptest_config(crate::seeded())]

        #[test]
        fn an_entry_with_any_fields_survives_being_written_back(
            left: [u8; 8],
            states in [0..5u8, 0..3u8],
            rest in vec(prop_oneof![Just(0), Just(0xff), any::<u8>()], 43..50),
        ) {
            super::entry(&[&left[..], b"SW\x01E12345678", &states, &rest].concat());
        }

        #[test]
        fn a_filter_with_damaged_records_rejects_no_key_that_exists(
            input in vec(prop_oneof![0..8u8, any::<u8>()], 2..12),
        ) {
            super::filter(&input);
        }
    }
}
