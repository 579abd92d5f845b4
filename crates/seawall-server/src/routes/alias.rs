//! Lets a `DEL` of a row's own key reach its aliases, as `users:José` must reach `users:jose`.
//!
//! An alias has an entry like any key, but that entry also names the own keys of its rows. Two rules
//! keep it true:
//!
//! 1. The load of an alias invalidates each own key whose entry differs from what it found. So if
//!    the two differ later, the own key's entry is the newer.
//! 2. A read of an alias reads those own keys too, and prefers an entry that differs.
//!
//! By the second rule a `DEL` of the own key holds for the alias. By the first, so does a `DEL` of
//! the alias itself.

use std::sync::Arc;

use futures_util::future::join_all;
use seawall::Error;
use seawall_origins::sql::Found;

use super::cache::{Cache, Value};

/// How often a read follows an entry to a newer one. It takes more than once only if a row's key
/// was respelled meanwhile.
const MAX_STEPS: usize = 4;

/// The own keys follow the JSON, each as a newline and then a tab or a space for every bit. To
/// older releases and to library caches, which share these entries, that is still the same JSON.
const NEWLINE: u8 = b'\n';
const ONE: u8 = b'\t';
const ZERO: u8 = b' ';

/// A `table` route's entry, taken apart.
#[derive(PartialEq)]
struct Entry<'a> {
    json: &'a [u8],
    own_keys: Vec<String>,
}

impl<'a> Entry<'a> {
    /// An entry that names no own key is stored under its only one.
    fn read(key: &str, value: &'a [u8]) -> Self {
        let json = value.trim_ascii_end();
        let lines = value[json.len()..].split(|byte| *byte == NEWLINE).skip(1);
        let byte = |bits: &[u8]| bits.iter().fold(0, |byte, bit| byte << 1 | u8::from(*bit == ONE));
        let text = |line: &[u8]| String::from_utf8(line.chunks(8).map(byte).collect()).ok();
        // A route's `default` may end in an indented line.
        let is_key = |line: &&[u8]| line.len().is_multiple_of(8) && line.contains(&ONE);
        let named: Vec<_> = lines.filter(is_key).filter_map(text).collect();
        if named.is_empty() {
            Self { json: value, own_keys: vec![key.to_owned()] }
        } else {
            Self { json, own_keys: named }
        }
    }

    fn is_value_of(&self, key: &str, value: Option<&Vec<u8>>) -> bool {
        value.is_some_and(|value| Entry::read(key, value) == *self)
    }
}

/// The value to store for what a key found.
pub(super) fn value(Found { json: mut value, own_keys }: Found) -> Vec<u8> {
    for key in own_keys {
        value.push(NEWLINE);
        let bits = key.bytes().flat_map(|byte| (0..8).rev().map(move |bit| byte >> bit & 1));
        value.extend(bits.map(|bit| if bit == 1 { ONE } else { ZERO }));
    }
    value
}

/// False for every value that names no own keys, since JSON from a table ends with a bracket.
#[inline]
pub(super) fn may_name_own_keys(value: &[u8]) -> bool {
    matches!(value.last(), Some(&(ONE | ZERO)))
}

/// The first rule, for a `batch` of keys that `found` these rows. `entries` must have no loader.
pub(super) async fn invalidate_outdated(
    entries: &Cache,
    batch: &[String],
    found: &[Option<Found>],
) {
    let pairs = batch.iter().zip(found).flat_map(|(key, found)| {
        let others = found.iter().flat_map(|found| &found.own_keys).filter(move |own| *own != key);
        others.zip(found.iter().cycle())
    });
    let outdated = pairs.map(|(own_key, found)| async move {
        let entry = Entry { json: &found.json, own_keys: found.own_keys.clone() };
        let is_current = match entries.get(own_key).await {
            Ok(value) => entry.is_value_of(own_key, value.as_deref()),
            // Another load of it may be under way with older rows, unless this batch is that load.
            Err(_) => batch.contains(own_key),
        };
        (!is_current).then_some(own_key)
    });
    let outdated: Vec<_> = join_all(Vec::from_iter(outdated)).await.into_iter().flatten().collect();
    if !outdated.is_empty() {
        // If the store doesn't take it, this process goes around those keys until it does.
        let _ = entries.invalidate_many(outdated).await;
    }
}

/// The second rule: the answer for `key`, whose entry has `value`.
pub(super) async fn follow(
    cache: &Cache,
    key: &str,
    mut value: Value,
) -> Result<Option<Value>, Error> {
    let mut key = key.to_owned();
    for _ in 0..MAX_STEPS {
        let entry = Entry::read(&key, &value);
        let others: Vec<_> = entry.own_keys.iter().filter(|own| **own != key).collect();
        let mut values = others.iter().zip(cache.get_many(others.iter().copied()).await?);
        match values.find(|(own_key, value)| !entry.is_value_of(own_key, value.as_deref())) {
            None => break,
            Some((_, None)) => return Ok(None),
            Some((own_key, Some(newer))) => (key, value) = (own_key.to_string(), newer),
        }
    }
    Ok(Some(Arc::new(Entry::read(&key, &value).json.to_vec())))
}
