//! What is counted and reported when a load ends, in this process or in an application.

use crate::Error;
use crate::alerts::Event;
use crate::engine::{Engine, Subject};
use crate::stats::Count;

impl Engine {
    /// A load that never ran, or was given up, isn't counted.
    pub(in crate::engine) fn tally(
        &self,
        subject: &Subject,
        error: Option<&Error>,
        is_refresh: bool,
    ) {
        if !error.is_none_or(Error::is_failed_load) {
            return;
        }
        self.counters.count(Count::Load);
        self.counters.add(Count::Refresh, is_refresh.into());
        let Some(error) = error.cloned() else { return };
        self.counters.count(Count::FailedLoad);
        self.counters.add(Count::FailedRefresh, is_refresh.into());
        let (cache, key) = (self.family.name.clone(), self.display(subject));
        self.site.process.alerts.raise(match is_refresh {
            true => Event::RefreshFailed { cache, key, error },
            false => Event::LoadFailed { cache, key, error },
        });
    }
}
