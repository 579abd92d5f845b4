//! Leases for one batch load by an application. Those at one origin share a place.
//!
//! A call never waits for another's lease while it has some of its own, or two calls could wait for
//! each other. It gives all of them back, waits, and begins again.

use std::sync::Arc;
use std::time::Duration;

use futures_util::future::join_all;
use tokio::time::sleep;

use super::flight::EntryKey;
use super::lease::Ending;
use super::miss::Engine;
use super::request::{IfHeld, Job, Reply, Request};
use crate::Error;

/// Two calls that have got in each other's way begin again up to this far apart.
const STAGGER: Duration = Duration::from_millis(5);

/// One key of the call.
pub(crate) struct Wanted<'a> {
    engine: &'a Arc<Engine>,
    key: EntryKey,
    request: Request,
    pub reply: Result<Reply, Error>,
}

impl<'a> Wanted<'a> {
    pub fn new(engine: &'a Arc<Engine>, key: EntryKey, request: Request) -> Self {
        Self { engine, key, request, reply: Err(Error::NotCached) }
    }

    fn is_missing(&self) -> bool {
        matches!(self.reply, Err(Error::NotCached))
    }

    fn is_due(&self) -> bool {
        self.reply.as_ref().is_ok_and(|reply| reply.refresh_at <= self.engine.now())
    }

    fn is_held(&self) -> bool {
        matches!(self.reply, Err(Error::WaitTimedOut))
    }

    async fn ask(&mut self, job: Job, if_held: IfHeld, waited: Duration) {
        let (key, wait) = (self.key.clone(), self.request.wait.saturating_sub(waited));
        let request = Request { wait, if_held, ..self.request.clone() };
        self.reply = match job {
            Job::Peek => self.engine.get(key, self.request.clone(), || job).await,
            _ => self.engine.lease(key, request, job).await,
        };
    }

    async fn give_back(&mut self) {
        if let Some(lease) = self.reply.as_mut().ok().and_then(|reply| reply.lease.take()) {
            let _ = self.engine.end_lease(self.key.clone(), *lease.token(), Ending::Released).await;
            self.reply = Err(Error::NotCached);
        }
    }
}

pub(crate) async fn lease_many(all: &mut [Wanted<'_>]) {
    let Some(clock) = all.first().map(|it| it.engine.settings.shared.clock) else { return };
    let (began, wait) =
        (clock.now(), all.iter().map(|it| it.request.wait).max().unwrap_or_default());
    let mut all = Vec::from_iter(all);
    loop {
        let waited = clock.now() - began;
        join_all(
            all.iter_mut()
                .filter(|it| it.is_missing())
                .map(|it| it.ask(Job::Peek, IfHeld::Wait, waited)),
        )
        .await;
        // In one order everywhere, so that no two calls each have a place that the other needs.
        all.sort_by_cached_key(|it| {
            (it.engine.settings.lane.origin(), !it.is_missing(), it.key.name.clone())
        });
        let if_held = if waited < wait { IfHeld::GiveUp } else { IfHeld::Wait };
        for keys in all
            .chunk_by_mut(|a, b| a.engine.settings.lane.origin() == b.engine.settings.lane.origin())
        {
            lease_at_one_origin(keys, if_held, waited).await;
        }
        if if_held == IfHeld::Wait || !all.iter().any(|it| it.is_held()) {
            return;
        }
        join_all(all.iter_mut().map(|it| it.give_back())).await;
        let waits = all.iter_mut().filter(|it| it.is_held()).map(async |it| {
            it.ask(Job::Lease, IfHeld::Wait, clock.now() - began).await;
            it.give_back().await;
            if it.is_held() {
                it.reply = Err(Error::NotCached);
            }
        });
        join_all(Vec::from_iter(waits)).await;
        sleep(STAGGER.mul_f64(fastrand::f64())).await;
    }
}

/// The keys that are missing come first. The first lease takes the place, and the rest share it.
async fn lease_at_one_origin(keys: &mut [&mut Wanted<'_>], if_held: IfHeld, waited: Duration) {
    let mut keys = keys.iter_mut().filter(|it| it.is_missing() || it.is_due());
    let load = loop {
        let Some(key) = keys.next() else { return };
        let was_missing = key.is_missing();
        key.ask(Job::Lease, if_held, waited).await;
        if let Some(load) = key.reply.as_ref().ok().and_then(|it| it.lease.as_ref()?.load()) {
            break load;
        }
        match &key.reply {
            // Whoever has this key is likely to have the others too.
            _ if !was_missing || key.is_held() && if_held == IfHeld::GiveUp => return,
            Err(error @ (Error::Overloaded | Error::BreakerOpen)) => {
                return keys
                    .filter(|it| it.is_missing())
                    .for_each(|it| it.reply = Err(error.clone()));
            }
            _ => {}
        }
    };
    join_all(Vec::from_iter(
        keys.map(|it| it.ask(Job::LeaseAlongside(load.clone()), if_held, waited)),
    ))
    .await;
}
