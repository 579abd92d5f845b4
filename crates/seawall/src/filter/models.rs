//! The filter under threads.

use std::sync::Arc;
use std::time::Duration;

use super::Filter;
use super::bloom::{Bloom, RUN};
use crate::clock::Time;
use crate::sync::{model, spawn};

const KEY: u64 = 42;

fn at(seconds: u64) -> Time {
    Time::ZERO + Duration::from_secs(seconds)
}

fn empty() -> Arc<Bloom> {
    Arc::new(Bloom::of_words(vec![0; RUN], 0))
}

/// A filter that lacks [`KEY`], and is trusted until second 2.
fn trusted() -> (Arc<Filter>, Arc<Bloom>) {
    let (filter, bloom) = (Arc::new(Filter::default()), empty());
    filter.trust(&bloom, at(2), false);
    assert!(filter.lacks(KEY, at(1)));
    (filter, bloom)
}

#[test]
fn a_key_added_while_the_filter_is_replaced_is_not_rejected() {
    model(|| {
        let (filter, _) = trusted();
        let follower = filter.clone();
        let replacing = spawn(move || follower.trust(&empty(), at(4), false));
        filter.add(KEY);
        assert!(!filter.lacks(KEY, at(1)));
        replacing.join().unwrap();
        assert!(!filter.lacks(KEY, at(1)));
    });
}

#[test]
fn a_read_that_sees_trust_extended_sees_the_keys_that_earned_it() {
    model(|| {
        let (filter, bloom) = trusted();
        let follower = filter.clone();
        let catching_up = spawn(move || {
            bloom.insert(KEY);
            follower.trust(&bloom, at(4), false);
        });
        assert!(!filter.lacks(KEY, at(3)));
        catching_up.join().unwrap();
    });
}

#[test]
fn a_filter_that_fails_open_is_not_revived_by_an_earlier_read_of_the_log() {
    model(|| {
        let (filter, bloom) = trusted();
        let follower = filter.clone();
        let catching_up = spawn(move || follower.trust(&bloom, at(4), false));
        filter.fail_open();
        assert!(!filter.lacks(KEY, at(1)));
        catching_up.join().unwrap();
        assert!(!filter.lacks(KEY, at(1)));
    });
}
