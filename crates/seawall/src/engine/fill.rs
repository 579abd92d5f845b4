//! The life cycle that every load has: its claim, its lease's renewals, and its fill or failure.

use super::copies::Copies;
use super::entries::{Entries, Fill, HeldLease, View};
use super::flight::Flight;
use super::lease::Loaded;
use super::loads::{Loads, Purpose};
use super::next::Scope;
use super::request::Source;
use super::shared::Settings;
use super::waiters::Mark;
use crate::Error;
use crate::clock::Time;
use crate::local::{Trust, Value};
use crate::lock::renewing;
use crate::origin::Priority;
use crate::policy::Serving;
use crate::store::StoreError;

/// What a load of each [`Scope`] holds while it runs.
pub(super) enum Claim {
    Fleet(HeldLease),
    /// The local copy that it leaves is trusted like this, from that mark if there is one, but no
    /// longer than that time.
    Process(Trust, Option<Mark>, Time),
    Waiters,
}

impl Claim {
    pub fn stamp(&self) -> Option<u64> {
        if let Self::Fleet(lease) = self { Some(lease.entry.stamp) } else { None }
    }
}

pub(super) struct Finished {
    /// Whether the claim still stood, so that the result, or the failure, was kept.
    pub is_kept: bool,
    pub error: Option<Error>,
}

#[derive(Clone, Copy)]
pub(super) struct Finish<'a> {
    pub settings: &'a Settings,
    pub entries: &'a Entries,
    pub copies: &'a Copies,
    pub loads: &'a Loads,
}

impl Finish<'_> {
    /// `view` was read after `mark`, if the store could be. Gives `None` if another process has
    /// changed the entry since.
    pub async fn claim(
        self,
        flight: &Flight,
        mark: Mark,
        view: Option<&View>,
        scope: Scope,
    ) -> Result<Option<Claim>, StoreError> {
        let key = &flight.key;
        Ok(Some(match (scope, view) {
            (Scope::Waiters, _) => Claim::Waiters,
            (Scope::Fleet, Some(view)) => {
                return Ok(self.entries.lease(key, view).await?.map(Claim::Fleet));
            }
            (Scope::Process, Some(view)) => {
                let (tokens, _) =
                    Box::pin(self.entries.tokens_for_load(key, &view.trust.tokens)).await?;
                // While an entry that this cache can't read stays as it is, the key hasn't been invalidated.
                match view.trust.watch.clone().zip(view.unreadable_until) {
                    Some((watch, until)) => {
                        Claim::Process(Trust { watch: Some(watch), tokens }, Some(mark), until)
                    }
                    None => Claim::Process(Trust { watch: None, tokens }, None, Time::NEVER),
                }
            }
            (_, None) => {
                let tokens = key.tags.iter().map(|tag| tag.offline()).collect();
                Claim::Process(Trust { watch: None, tokens }, None, Time::NEVER)
            }
        }))
    }

    /// Runs `loading` under its claim, and delivers the value. `loading` gives `None` if it is given
    /// up. A failure is recorded, but the waiters aren't told of it here.
    pub async fn load(
        self,
        flight: &Flight,
        mut claim: Claim,
        purpose: Purpose,
        loading: impl Future<Output = Result<Option<Loaded>, Error>> + Send,
    ) -> Finished {
        let (key, shared) = (&flight.key, &self.settings.shared);
        let began = flight.waiters.mark(shared.clock.now());
        let loading = async {
            let Some(redlock) = &shared.redlock else { return loading.await };
            let keys = &shared.local.keys;
            let lock = keys.record(format_args!("lock:{}", keys.strip(&key.name)));
            Box::pin(redlock.hold(&lock, self.settings.policy.timeout / 2, &shared.alerts, loading))
                .await
        };
        let loaded = match &mut claim {
            Claim::Fleet(lease) => {
                let renewed = renewing(&mut self.entries.renewal(key, lease), loading).await;
                renewed.unwrap_or(Err(Error::ShuttingDown))
            }
            _ => loading.await,
        };
        self.end(flight, claim, purpose, began, loaded).await
    }

    /// `began` is the mark from before the load.
    pub async fn end(
        self,
        flight: &Flight,
        claim: Claim,
        purpose: Purpose,
        began: Mark,
        loaded: Result<Option<Loaded>, Error>,
    ) -> Finished {
        let error = match loaded {
            Ok(None) => {
                return Finished { is_kept: self.release(flight, claim).await, error: None };
            }
            Ok(Some(loaded)) => match self.entries.decode(loaded.body.as_deref()) {
                Ok(value) => {
                    self.loads.count(&flight.key, purpose, None);
                    let is_kept = self.fill(flight, claim, began, loaded, value).await;
                    return Finished { is_kept, error: None };
                }
                Err(error) => error,
            },
            Err(error) => error,
        };
        if !error.is_failed_load() {
            self.release(flight, claim).await;
            return Finished { is_kept: false, error: Some(error) };
        }
        self.loads.count(&flight.key, purpose, Some(&error));
        let lease = if let Claim::Fleet(lease) = &claim { Some(lease) } else { None };
        self.loads.remember_failure(&flight.key, &error, lease.map(|lease| lease.entry.failures));
        let is_kept = match lease {
            Some(lease) => Box::pin(self.entries.fail(&flight.key, lease)).await,
            None => true,
        };
        Finished { is_kept, error: Some(error) }
    }

    async fn fill(
        self,
        flight: &Flight,
        claim: Claim,
        began: Mark,
        loaded: Loaded,
        value: Option<(Value, usize)>,
    ) -> bool {
        let now = self.settings.shared.clock.now();
        let content = self.settings.policy.content(loaded.body, loaded.ttl, now, fastrand::f64());
        let serving = Serving { stale: false, refresh: false, until: content.refresh_at };
        let mut reply = self.entries.reply((&content, value), serving, Source::Origin);
        let (mark, trust) = match claim {
            Claim::Waiters => (began, None),
            Claim::Process(trust, since, until) => {
                reply.until = reply.until.min(until);
                (since.unwrap_or(began), Some(trust))
            }
            Claim::Fleet(lease) => {
                // A fill that succeeds shows that nothing was invalidated before it was sent.
                let filling = flight.waiters.mark(now);
                match self.entries.fill(&flight.key, &lease, content).await {
                    Fill::Stored(trust) => {
                        self.copies.deliver(flight, filling, &reply, Some(&trust));
                        return true;
                    }
                    Fill::Fenced => (began, None),
                    Fill::Unknown(cause) => {
                        self.store_failed(flight, &cause);
                        let trust = Trust { watch: None, tokens: lease.tokens.clone() };
                        let is_unchanged = self.copies.deliver(flight, began, &reply, Some(&trust));
                        return is_unchanged && matches!(cause, StoreError::Unreachable(_));
                    }
                }
            }
        };
        self.copies.deliver(flight, mark, &reply, trust.as_ref()) && trust.is_some()
    }

    /// Gives whether the claim still stood.
    pub async fn release(self, flight: &Flight, claim: Claim) -> bool {
        let Claim::Fleet(lease) = claim else { return true };
        Box::pin(self.entries.release(&flight.key, &lease)).await
    }

    pub fn store_failed(self, flight: &Flight, cause: &StoreError) {
        self.settings.shared.alerts.store_failed(cause);
        // A warm-up gains nothing from a value that isn't stored.
        flight
            .fail(&cause.clone().into(), |waiter| waiter.request.priority == Priority::Background);
    }
}
