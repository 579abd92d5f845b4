//! What the store and this process know of a key, for an operator.

use std::fmt;
use std::time::Duration;

use super::entries::Reading;
use super::flight::EntryKey;
use super::miss::Engine;
use crate::Error;
use crate::entry::State;

/// A key's state, from [`Cache::explain`](crate::Cache::explain).
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Explanation {
    /// What the store holds.
    pub state: KeyState,
    /// What is left of its TTL.
    pub life: Option<Duration>,
    /// Whether some process holds its lease.
    pub loading: bool,
    /// Whether this process has a usable local copy.
    pub local: bool,
    /// Whether this process's filter holds that it doesn't exist.
    pub rejected_by_filter: bool,
}

/// What the store holds for a key. It displays as its name in lower case.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum KeyState {
    /// A value within its TTL.
    Fresh,
    /// A value past its TTL.
    Stale,
    /// A value that an application has set.
    Set,
    /// Word that the key doesn't exist.
    Absent,
    /// No value, and a load that failed lately.
    Failed,
    /// An entry of another type or `version`.
    Unreadable,
    /// Nothing of use.
    Missing,
}

impl fmt::Display for KeyState {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.pad(match self {
            Self::Fresh => "fresh",
            Self::Stale => "stale",
            Self::Set => "set",
            Self::Absent => "absent",
            Self::Failed => "failed",
            Self::Unreadable => "unreadable",
            Self::Missing => "missing",
        })
    }
}

impl Engine {
    pub async fn explain(&self, key: EntryKey) -> Result<Explanation, Error> {
        let view = self.entries.read(&key, Reading::default()).await?;
        let (entry, now) = (&view.entry, self.now());
        let state = match (&entry.content, entry.state) {
            _ if view.set_for.is_some() => KeyState::Set,
            (Some(content), _) if !content.is_stale(now) && content.body.is_some() => {
                KeyState::Fresh
            }
            (Some(content), _) if !content.is_stale(now) => KeyState::Absent,
            (Some(content), _) if content.body.is_some() => KeyState::Stale,
            (_, State::Failed { .. }) => KeyState::Failed,
            _ if view.unreadable_until.is_some() => KeyState::Unreadable,
            _ => KeyState::Missing,
        };
        Ok(Explanation {
            state,
            life: view.set_for.or(entry.content.as_ref().map(|content| content.expires - now)),
            loading: matches!(entry.state, State::Leased { until } if now < until),
            local: self.copies.reply(&key, |copy| copy.holds_at(now)).is_some(),
            rejected_by_filter: false,
        })
    }
}
