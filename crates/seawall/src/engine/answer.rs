//! Hands what a look or a load gave to a flight's callers, and to the local tier.

use std::sync::Arc;

use super::flight::{Flight, Mark, Served, Source};
use super::look::Sighting;
use super::{Engine, Subject};
use crate::alerts::Event;
use crate::clock::Time;
use crate::entry::Content;
use crate::local::{IfBusy, LocalCopy, Value};
use crate::policy::{Serving, Step};
use crate::stats::Count;
use crate::store::Watch;
use crate::tags::Token;

/// How long a copy of an answer may be trusted.
pub(super) struct Trust<'a> {
    /// Without one, `max_lag` from the mark.
    pub watch: Option<Arc<Watch>>,
    pub tokens: &'a [Arc<Token>],
}

/// An answer on its way to the callers.
pub(super) struct Outcome<'a> {
    pub content: &'a Content,
    pub value: Option<(Value, usize)>,
    pub serving: Serving,
    pub source: Source,
}

impl Sighting {
    pub(super) fn outcome(&self, serving: Serving) -> Outcome<'_> {
        let content = self.entry.content.as_ref().expect("only content is served");
        Outcome { content, value: self.value.clone(), serving, source: Source::Store }
    }

    pub(super) fn trust(&self) -> Trust<'_> {
        Trust { watch: self.watch.clone(), tokens: &self.tokens }
    }
}

impl Engine {
    /// Serves an entry that needs neither a load nor a refresh.
    pub(super) fn serve_if_settled(
        &self,
        flight: &Flight,
        mark: Mark,
        sighting: &Sighting,
    ) -> Option<Served> {
        match self.policy.next_step(&sighting.entry, self.site.now(), false) {
            Step::Serve(serving) if !serving.refresh => {
                let trust = self.policy.local.then(|| sighting.trust());
                Some(self.deliver(flight, mark, sighting.outcome(serving), trust).0)
            }
            _ => None,
        }
    }

    /// Answers the callers whom `outcome` is right for, and keeps a local copy if that is safe.
    /// Also gives whether the key was undisturbed since `mark`.
    pub(super) fn deliver(
        &self,
        flight: &Flight,
        mark: Mark,
        outcome: Outcome<'_>,
        trust: Option<Trust<'_>>,
    ) -> (Served, bool) {
        let Outcome { content, value, serving, source } = outcome;
        let (value, size) = value.unzip();
        if flight.probe && value.is_some() {
            self.admit_missed_row(flight);
        }
        let copy = trust.filter(|_| !self.policy.strict).map(|Trust { watch, tokens }| LocalCopy {
            value: value.clone(),
            until: match watch {
                Some(_) => serving.until,
                None => serving.until.min(mark.time + self.site.context.max_lag),
            },
            fallback_until: self.policy.fallback_until(content),
            basis: self.notes.bases.get(self.id, serving.stale, watch, tokens),
        });
        let served = Served::new(value, source, serving.stale, serving.until);
        let served = Served { refresh_at: content.refresh_at, ..served };
        let undisturbed = flight.serve(mark, &served, copy, |copy| {
            self.policy.local.then(|| {
                let key = self.naming.spelling(&flight.key);
                self.site.process.local.insert(flight.hash, key, copy, size.unwrap_or(0))
            })
        });
        (served, undisturbed)
    }

    fn admit_missed_row(&self, subject: &Subject) {
        let (site, (filter, _)) = (&self.site, self.filter.as_ref().expect("only filters probe"));
        if filter.lacks(site.process.keys.fleet_hash(&subject.key), site.now()) {
            site.admit(&self.family, &subject.key);
            self.counters.count(Count::FilterMiss);
            let (cache, key) = (self.family.name.clone(), self.display(subject));
            site.process.alerts.raise(Event::FilterMissedRow { cache, key });
        }
    }

    /// The local copy, if it is `usable`, and until when it may stand in for a load.
    pub(super) fn local_answer(
        &self,
        subject: &Subject,
        usable: impl Fn(&LocalCopy) -> bool,
    ) -> Option<(Served, Time)> {
        self.inspect_copy(subject.hash, self.naming.spelling(&subject.key), IfBusy::Wait, |copy| {
            let stale = copy.basis.stale || !copy.holds_at(self.site.now());
            let served = || Served::new(copy.value.clone(), Source::Local, stale, copy.until);
            usable(copy).then(|| (served(), copy.fallback_until))
        })
    }
}
