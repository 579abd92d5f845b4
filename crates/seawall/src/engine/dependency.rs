//! The tags that a load says its value depends on.

use std::collections::BTreeMap;
use std::sync::Arc;

use crate::MAX_KEY_LEN;

/// The most dependencies that a stored value can have.
pub const MAX_DEPENDENCIES: usize = 1000;

/// Tags by name. One that was inherited has the token that the inner value was valid under.
#[derive(Clone, Default)]
pub(crate) struct Dependencies(BTreeMap<Arc<str>, Option<u64>>);

impl Dependencies {
    /// No token has this value. It stands for a tag that was seen with two tokens.
    const CONFLICT: u64 = 0;

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// Whether they are more than an entry can hold, or one is too long.
    /// Wildcards are added to most values unasked, so they don't count.
    pub fn exceed_limits(&self) -> bool {
        self.0.len() > 2 * MAX_DEPENDENCIES
            || self.0.keys().any(|tag| tag.len() > MAX_KEY_LEN)
            || self.0.keys().filter(|tag| !tag.ends_with(":*")).count() > MAX_DEPENDENCIES
    }

    /// Also adds `NAME:*` for a tag `NAME:…`.
    pub fn add(&mut self, tag: &str, token: Option<u64>) {
        if self.0.len() > 2 * MAX_DEPENDENCIES {
            return;
        }
        match self.0.get_mut(tag) {
            Some(Some(seen)) if token.is_some_and(|token| token != *seen) => *seen = Self::CONFLICT,
            Some(seen) => *seen = seen.or(token),
            None => _ = self.0.insert(tag.into(), token),
        }
        if let Some((name, rest)) = tag.split_once(':')
            && rest != "*"
        {
            self.add(&format!("{name}:*"), None);
        }
    }

    pub fn extend(&mut self, other: &Self) {
        other.iter().for_each(|(tag, token)| self.add(tag, token));
    }

    pub fn iter(&self) -> impl Iterator<Item = (&str, Option<u64>)> {
        self.0.iter().map(|(tag, token)| (&**tag, *token))
    }
}
