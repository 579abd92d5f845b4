//! Reads one argument of a request: a keyword, a number or a tag.

use std::time::Duration;

use seawall::MAX_KEY_LEN;

use super::errors::{invalid, quoted, usage};
use super::reply::Reply;

#[inline]
pub(super) fn is(word: &[u8], keyword: &str) -> bool {
    word.eq_ignore_ascii_case(keyword.as_bytes())
}

pub(super) fn parsed<T: std::str::FromStr>(text: &[u8]) -> Option<T> {
    str::from_utf8(text).ok()?.parse().ok()
}

pub(super) fn number(text: &[u8], least: u64) -> Result<u64, Reply> {
    parsed(text).filter(|&number| number >= least).ok_or_else(|| {
        usage(format_args!("{} is not a whole number of {least} or more", quoted(text)))
    })
}

pub(super) fn millis(text: &[u8], least: u64) -> Result<Duration, Reply> {
    number(text, least).map(Duration::from_millis)
}

pub(super) fn tag(bytes: &[u8]) -> Result<String, Reply> {
    match str::from_utf8(bytes) {
        Ok(tag) if tag.len() <= MAX_KEY_LEN => Ok(tag.to_owned()),
        _ => Err(invalid(format_args!(
            "a tag is UTF-8 text of at most {MAX_KEY_LEN} bytes, unlike {}",
            quoted(bytes)
        ))),
    }
}
