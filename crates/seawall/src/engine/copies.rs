//! Hands a result to the waiters whom it is right for, and keeps a local copy of it.

use std::sync::Arc;

use super::flight::{EntryKey, Flight, Waiter};
use super::local_state::LocalState;
use super::request::{Reply, Source};
use super::settings::Settings;
use super::waiters::Mark;
use crate::key::Spelling;
use crate::local::{Bases, IfBusy, LocalCopy, Trust};

pub(crate) struct Copies {
    settings: Arc<Settings>,
    local: Arc<LocalState>,
    bases: Bases,
}

impl Copies {
    pub(super) fn new(settings: Arc<Settings>) -> Self {
        Self { local: settings.shared.local.clone(), settings, bases: Bases::default() }
    }

    /// Shows `inspect` this cache's copy of `key`, whether or not it is still trusted.
    #[inline]
    pub fn inspect<R>(
        &self,
        hash: u64,
        key: Spelling<'_>,
        if_busy: IfBusy,
        inspect: impl FnOnce(&LocalCopy) -> Option<R>,
    ) -> Option<R> {
        self.local.tier.inspect(self.settings.id, hash, key, if_busy, inspect)
    }

    /// The local copy as a reply, if it is `usable`.
    pub(super) fn reply(
        &self,
        key: &EntryKey,
        usable: impl Fn(&LocalCopy) -> bool,
    ) -> Option<Reply> {
        let now = self.settings.shared.clock.now();
        self.inspect(key.hash, self.settings.naming.spelling(&key.name), IfBusy::Wait, |copy| {
            let LocalCopy { until, fallback_until, .. } = *copy;
            let (value, stale) = (copy.value.clone(), copy.basis.stale || !copy.holds_at(now));
            let reply = Reply::without_value(Source::Local);
            usable(copy).then(|| Reply {
                value,
                stale,
                refresh_at: until,
                until,
                fallback_until,
                inherited: Some(self.settings.inherited(&copy.basis.tokens).into()),
                ..reply
            })
        })
    }

    /// Answers the waiters who arrived before `mark`. With `trust`, and if the key hasn't changed
    /// since the mark, the reply becomes a local copy, and later waiters get it as far as that
    /// copy would have served them. Gives whether the key was unchanged.
    pub(super) fn deliver(
        &self,
        flight: &Flight,
        mark: Mark,
        reply: &Reply,
        trust: Option<&Trust>,
    ) -> bool {
        let Settings { id, shared, naming, policy, .. } = &*self.settings;
        // A followed cache's copy lasts while the proof does. Made without one, it lasts as its entry.
        let proof = policy.proof.as_ref().filter(|proof| proof.holds_at(mark.time));
        let until =
            if proof.is_some() { reply.until } else { reply.until.min(reply.unproven_until) };
        let copy = trust.filter(|_| !policy.strict).map(|trust| LocalCopy {
            value: reply.value.clone(),
            until: match trust.watch {
                Some(_) => until,
                None => until.min(mark.time + shared.context.max_lag),
            },
            fallback_until: reply.fallback_until,
            basis: self.bases.get(*id, reply.stale, trust, proof),
        });
        let may_share = |it: &Waiter| {
            !it.request.is_nested
                && copy.as_ref().is_some_and(|copy| copy.holds_at(it.arrival.time))
        };
        let keep = || {
            let (key, copy) = (&flight.key, copy.clone().filter(|_| policy.local)?);
            Some(self.local.tier.insert(key.hash, naming.spelling(&key.name), copy, reply.size))
        };
        // Users' values may be slow to free, so what the copy displaced is dropped last.
        let (waiters, displaced) = flight.waiters.take_to_serve(mark, may_share, keep);
        waiters.into_iter().for_each(|waiter| waiter.answer(Ok(reply.share())));
        displaced.is_some()
    }
}
