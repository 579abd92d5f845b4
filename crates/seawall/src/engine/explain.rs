//! What the store and this process know of a key, for an operator.

use std::time::Duration;

use super::look::Earlier;
use super::{Engine, Subject};
use crate::Error;
use crate::entry::State;

/// A key's state, from [`Cache::explain`](crate::Cache::explain).
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Explanation {
    /// What the store holds: `fresh`, `stale`, `absent`, `failed`, `unreadable` or `missing`.
    pub state: &'static str,
    /// What is left of its TTL.
    pub life: Option<Duration>,
    /// Whether some process holds its lease.
    pub loading: bool,
    /// Whether this process has a usable local copy.
    pub local: bool,
    /// Whether this process's filter holds that it doesn't exist.
    pub rejected_by_filter: bool,
}

impl Engine {
    pub async fn explain(&self, subject: Subject) -> Result<Explanation, Error> {
        let sighting = self.look(&subject, &subject.key, &mut Earlier::default()).await?;
        let (entry, now) = (&sighting.entry, self.site.now());
        let state = match (&entry.content, entry.state) {
            (Some(content), _) if now < content.expires && content.body.is_some() => "fresh",
            (Some(content), _) if now < content.expires => "absent",
            (Some(content), _) if content.body.is_some() => "stale",
            (_, State::Failed { .. }) => "failed",
            _ if sighting.foreign_until.is_some() => "unreadable",
            _ => "missing",
        };
        let key = self.naming.spelling(&subject.key);
        let hash = self.naming.fleet_hash(key);
        Ok(Explanation {
            state,
            life: entry.content.as_ref().map(|content| content.expires - now),
            loading: matches!(entry.state, State::Leased { until } if now < until),
            local: self.inspect_copy(subject.hash, key, |copy| Some(copy.holds_at(now)))
                == Some(true),
            rejected_by_filter: self
                .filter
                .as_ref()
                .is_some_and(|(filter, _)| filter.lacks(hash, now)),
        })
    }
}
