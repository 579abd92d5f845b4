//! Leases that an application holds while it loads for itself.

use std::fmt;
use std::num::ParseIntError;
use std::str::FromStr;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use tokio::sync::oneshot;
use tokio::time::sleep;

use super::flight::{Served, Source, Waiter};
use super::lease::Claim;
use super::load::{Beside, Fetched};
use super::look::Earlier;
use super::{Engine, Subject};
use crate::Error;
use crate::entry::State;
use crate::policy::Step;
use crate::record::unique;
use crate::stats::Count;
use crate::store::StoreError;

const MOST_LENT: usize = 20_000;
/// A renewal between the look and the write spoils an attempt to fill from elsewhere.
const ATTEMPTS: usize = 3;

/// Names one lease. Its text can travel to another process, which can then fill the key.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct LeaseToken(u64);

impl fmt::Display for LeaseToken {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(out, "{:016x}", self.0)
    }
}

impl FromStr for LeaseToken {
    type Err = ParseIntError;

    fn from_str(text: &str) -> Result<Self, ParseIntError> {
        u64::from_str_radix(text, 16).map(Self)
    }
}

/// The right to load one key, from [`Cache::lease`](crate::Cache::lease).
///
/// It is renewed until the key is filled or `timeout` has passed. Dropping it sooner
/// passes the lease to the next caller.
#[derive(Debug)]
#[must_use = "dropping a lease releases it"]
pub struct Lease {
    token: LeaseToken,
    /// The task that renews the lease sees this dropped.
    _held: oneshot::Receiver<()>,
    /// Shared with that task.
    ended: Arc<()>,
}

impl Lease {
    /// Stands for the lease where it can't go itself, as in another process. The token works
    /// only while the lease is kept: hold on to it until [`is_finished`](Self::is_finished).
    pub fn token(&self) -> &LeaseToken {
        &self.token
    }

    /// Whether the lease is over: filled, failed, lost or timed out.
    pub fn is_finished(&self) -> bool {
        Arc::strong_count(&self.ended) == 1
    }
}

impl AsRef<LeaseToken> for Lease {
    fn as_ref(&self) -> &LeaseToken {
        &self.token
    }
}

impl AsRef<Self> for LeaseToken {
    fn as_ref(&self) -> &Self {
        self
    }
}

/// What an application loaded, or `None` if it failed; and where to say if that was accepted.
pub(super) type Fill = (Option<Fetched>, oneshot::Sender<bool>);

fn application_failed() -> Error {
    Error::load("its application reported a failure")
}

impl Beside {
    /// Gives `waiter` the lease, and keeps it until the application is done with it.
    pub(super) async fn lend(self, mut claim: Claim, waiter: Waiter, old: Option<Served>) {
        let Self { engine, flight } = &self;
        let token = match &mut claim {
            Claim::Leased(held) => {
                held.stop_if_lost = true;
                LeaseToken(held.entry.stamp)
            }
            _ => LeaseToken(unique()),
        };
        let (is_refresh, is_in_store) = (old.is_some(), matches!(claim, Claim::Leased(_)));
        let too_many = engine.notes.lent.fetch_add(1, Relaxed) >= MOST_LENT;
        let mut verdict = None;
        let loading = async {
            if too_many {
                waiter.answer(old.ok_or(Error::Overloaded));
                return Err(Error::Overloaded);
            }
            let ((mut holder, held), (fill, filled)) = (oneshot::channel(), oneshot::channel());
            let (began, ended) = (flight.mark(engine.site.now()), Arc::new(()));
            flight.expect_fill(token, fill);
            let served =
                old.unwrap_or_else(|| Served::new(None, Source::Origin, false, began.time));
            let lease = Some(Lease { token, _held: held, ended: ended.clone() });
            waiter.answer(Ok(Served { lease, ..served }));
            let fetched;
            (fetched, verdict) = tokio::select! {
                biased;
                Ok((fetched, verdict)) = filled => (fetched, Some(verdict)),
                () = holder.closed() => return Err(Error::NotCached),
                () = sleep(engine.policy.timeout) => {
                    if !(is_in_store && Box::pin(engine.has_ended(flight, token)).await) {
                        engine.counters.origin_call(engine.policy.timeout);
                        engine.tally(flight, Some(&Error::TimedOut), is_refresh);
                    }
                    // Its waiters share no failure: one of them takes over.
                    return Err(Error::NotCached);
                }
            };
            engine.counters.origin_call(engine.site.now() - began.time);
            Ok((fetched.ok_or_else(application_failed)?, began))
        };
        let ended = engine.carry_out(flight, claim, loading, is_refresh).await;
        engine.notes.lent.fetch_sub(1, Relaxed);
        if let Some(verdict) = verdict {
            let _ = verdict.send(ended.accepted);
        }
    }
}

impl Engine {
    /// Ends a lease, wherever it is held. Gives false if it was lost.
    pub async fn end_lease(
        &self,
        subject: Subject,
        token: LeaseToken,
        mut fetched: Option<Fetched>,
    ) -> Result<bool, Error> {
        fetched.as_ref().map(|fetched| self.check(fetched)).transpose()?;
        let flight = self.site.process.flights.find(&subject);
        if let Some(fill) = flight.and_then(|flight| flight.take_fill(token)) {
            let (verdict, accepted) = oneshot::channel();
            match fill.send((fetched, verdict)) {
                Ok(()) => return Ok(accepted.await.unwrap_or(false)),
                Err((unsent, _)) => fetched = unsent,
            }
        }
        match self.end_lease_in_store(&subject, token, fetched).await {
            Ok(ended) => Ok(ended),
            // The caller has its value; only the cache goes without.
            Err(error) => {
                self.site.note(&error);
                Ok(false)
            }
        }
    }

    /// Another process may have ended the lease, and counted its load, since the last renewal.
    async fn has_ended(&self, subject: &Subject, token: LeaseToken) -> bool {
        let looked = self.look(subject, &subject.key, &mut Earlier::default()).await;
        looked.is_ok_and(|sighting| sighting.entry.stamp != token.0)
    }

    async fn end_lease_in_store(
        &self,
        subject: &Subject,
        token: LeaseToken,
        fetched: Option<Fetched>,
    ) -> Result<bool, StoreError> {
        for _ in 0..ATTEMPTS {
            let sighting = self.look(subject, &subject.key, &mut Earlier::default()).await?;
            let (entry, now) = (sighting.entry, self.site.now());
            if entry.stamp != token.0 || !matches!(entry.state, State::Leased { .. }) {
                break;
            }
            let is_refresh = matches!(self.policy.next_step(&entry, now, false), Step::Serve(_));
            let entry = match &fetched {
                None => self.policy.failed(entry, now),
                Some(Fetched { body, ttl }) => {
                    self.tokens(subject, ttl.unwrap_or_default()).await?;
                    let content = self.policy.content(body.clone(), *ttl, now, fastrand::f64());
                    self.policy.filled(entry, content)
                }
            };
            if self.write(&subject.key, sighting.version.as_ref(), &entry, false).await?.is_some() {
                self.site.process.disturb(&subject.key);
                // How long it took isn't known here: an entry doesn't say when its lease began.
                self.counters.count(Count::OriginCall);
                self.tally(
                    subject,
                    fetched.is_none().then(application_failed).as_ref(),
                    is_refresh,
                );
                return Ok(true);
            }
        }
        Ok(false)
    }
}
