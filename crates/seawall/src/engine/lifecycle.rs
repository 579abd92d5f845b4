//! The life cycle that every load has: its claim, its lease's renewals, and its fill or failure.

use std::sync::Arc;

use super::copies::Copies;
use super::dependency::Dependencies;
use super::entries::{Entries, Fill, HeldLease, View};
use super::flight::{Flight, Handle};
use super::lease::{LeaseToken, Loaded, Outcome};
use super::loads::{Borrower, Loads, Purpose, Turn};
use super::next::Scope;
use super::request::Source;
use super::settings::Settings;
use super::waiters::Mark;
use crate::clock::Time;
use crate::entry::Extras;
use crate::local::{Trust, Value};
use crate::lock::renewing;
use crate::origin::Priority;
use crate::policy::Serving;
use crate::store::StoreError;
use crate::tags::Token;
use crate::{Error, Event};

/// What a load of each [`Scope`] holds while it runs.
pub(super) enum Claim {
    Fleet(HeldLease),
    /// How the local copy that it leaves is trusted.
    Process {
        trust: Trust,
        /// From this mark until that time, if the store will push a change.
        watched: Option<(Mark, Time)>,
        /// How many tags this process had invalidated before the load.
        tags_invalidated: u64,
    },
    Waiters,
}

impl Claim {
    pub fn stamp(&self) -> Option<u64> {
        if let Self::Fleet(lease) = self { Some(lease.entry.stamp) } else { None }
    }
}

#[derive(Clone, Copy)]
pub(super) struct Lifecycle<'a> {
    pub settings: &'a Settings,
    pub entries: &'a Entries,
    pub copies: &'a Copies,
    pub loads: &'a Loads,
}

impl Lifecycle<'_> {
    /// `view` was read after `mark`, if the store could be. Gives `None` if another process has
    /// changed the entry since.
    pub async fn claim(
        self,
        flight: &Flight,
        mark: Mark,
        view: Option<&View>,
        scope: Scope,
    ) -> Result<Option<Claim>, StoreError> {
        let (key, tags_invalidated) =
            (&flight.key, self.settings.shared.invalidator.tags_invalidated());
        Ok(Some(match (scope, view) {
            (Scope::Waiters, _) => Claim::Waiters,
            (Scope::Fleet, Some(view)) => {
                return Ok(self.entries.lease(key, view).await?.map(Claim::Fleet));
            }
            (Scope::Process, Some(view)) => {
                let (tokens, _) = Box::pin(
                    self.entries.tokens.prepare(&view.trust.tokens[..key.tags.len()], None),
                )
                .await?;
                // While an entry that this cache can't read stays as it is, the key hasn't been invalidated.
                let (watch, until) = view.trust.watch.clone().zip(view.unreadable_until).unzip();
                Claim::Process {
                    trust: Trust { watch, tokens },
                    watched: until.map(|until| (mark, until)),
                    tags_invalidated,
                }
            }
            (_, None) => {
                let tokens = key.tags.iter().map(|tag| tag.offline()).collect();
                Claim::Process {
                    trust: Trust { watch: None, tokens },
                    watched: None,
                    tags_invalidated,
                }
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
    ) -> Outcome {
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

    /// An application's load is an ordinary load, whose loader is somewhere else.
    pub async fn lend(self, flight: &Handle, turn: Turn, claim: Claim, borrower: Borrower) {
        let (stamp, purpose, mut application) = (claim.stamp(), Purpose::given(&borrower.2), None);
        let token = LeaseToken(stamp.unwrap_or_else(|| self.entries.new_stamp()));
        let state = || self.entries.lease_state(&flight.key, stamp);
        let loading = self.loads.lend((flight, turn, token), borrower, state, &mut application);
        let outcome = self.load(flight, claim, purpose, loading).await;
        if let Some(application) = application {
            let _ = application.send(outcome);
        }
    }

    /// `began` is the mark from before the load.
    pub async fn end(
        self,
        flight: &Flight,
        claim: Claim,
        purpose: Purpose,
        began: Mark,
        loaded: Result<Option<Loaded>, Error>,
    ) -> Outcome {
        let error = match loaded {
            Ok(None) => {
                return Outcome {
                    is_kept: self.release(flight, claim).await,
                    ..Outcome::default()
                };
            }
            Ok(Some(loaded)) => match self.entries.decode(loaded.body.as_deref()) {
                Ok(value) => {
                    self.loads.count(&flight.key, purpose, None);
                    return self.fill(flight, claim, began, loaded, value).await;
                }
                Err(error) => error,
            },
            Err(error) => error,
        };
        if !error.is_failed_load() {
            self.release(flight, claim).await;
            return Outcome { error: Some(error), ..Outcome::default() };
        }
        self.loads.count(&flight.key, purpose, Some(&error));
        let lease = if let Claim::Fleet(lease) = &claim { Some(lease) } else { None };
        self.loads.remember_failure(&flight.key, &error, lease.map(|lease| lease.entry.failures));
        let is_kept = match lease {
            Some(lease) => Box::pin(self.entries.fail(&flight.key, lease)).await,
            None => true,
        };
        Outcome { is_kept, error: Some(error), inherited: None }
    }

    async fn fill(
        self,
        flight: &Flight,
        mut claim: Claim,
        began: Mark,
        loaded: Loaded,
        value: Option<(Value, usize)>,
    ) -> Outcome {
        let (Settings { shared, policy, .. }, key) = (self.settings, &flight.key);
        let (Loaded { body, ttl, stale_while_refresh, dependencies }, now) =
            (loaded, shared.clock.now());
        let mut content = policy.content(body, ttl, now, fastrand::f64());
        content.extras =
            stale_while_refresh.map(|_| Extras { stale_while_refresh, ..Extras::default() }.into());
        let serving = Serving { stale: false, refresh: false, until: content.refresh_at };
        let mut reply = self.entries.reply(&content, value, serving, Source::Origin);
        if dependencies.exceed_limits() {
            let (cache, key) = self.settings.names(key);
            shared.alerts.raise(Event::TooManyDependencies { cache, key });
            self.release(flight, std::mem::replace(&mut claim, Claim::Waiters)).await;
        }
        let (mut mark, mut is_stored, mut may_be_kept) = (began, false, true);
        let trust = match claim {
            Claim::Waiters => None,
            Claim::Process { trust, watched, .. } if dependencies.is_empty() => {
                (mark, reply.until) = watched
                    .map_or((began, reply.until), |(since, until)| (since, until.min(reply.until)));
                Some(trust)
            }
            Claim::Process { trust: Trust { mut tokens, .. }, tags_invalidated, .. } => {
                let tags =
                    self.settings.dependency_tags(key, dependencies.iter().map(|(name, _)| name));
                tokens.extend(tags.iter().map(|tag| tag.offline()));
                (shared.invalidator.tags_invalidated() == tags_invalidated)
                    .then_some(Trust { watch: None, tokens })
            }
            Claim::Fleet(mut lease) => {
                // A fill that succeeds shows that nothing was invalidated before it was sent.
                let filling = flight.waiters.mark(now);
                match self.entries.fill(key, &mut lease, content, &dependencies).await {
                    Fill::Stored(trust) => {
                        (mark, is_stored) = (filling, true);
                        Some(trust)
                    }
                    Fill::Fenced => None,
                    Fill::Unknown(cause) => {
                        self.store_failed(flight, &cause);
                        may_be_kept = matches!(cause, StoreError::Unreachable(_));
                        let tokens = match may_be_kept {
                            true => lease.tokens.iter().map(Token::without_store).collect(),
                            false => lease.tokens.clone(),
                        };
                        dependencies.is_empty().then_some(Trust { watch: None, tokens })
                    }
                }
            }
        };
        if !is_stored && !shared.store.status().is_up() {
            self.fail_warm_ups(flight, StoreError::Unreachable("the store is down".into()));
        }
        if flight.has_nested_reader() {
            reply.inherited =
                Some(self.inherited(flight, trust.as_ref().filter(|_| is_stored), dependencies));
        }
        let is_unchanged = self.copies.deliver(flight, mark, &reply, trust.as_ref());
        let is_kept = is_stored || is_unchanged && may_be_kept && trust.is_some();
        Outcome { is_kept, error: None, inherited: reply.inherited }
    }

    /// A value that isn't `stored` goes only to loads that began before its own. Their own fences
    /// cover its tags, so it needn't say which tokens those had.
    fn inherited(
        self,
        flight: &Flight,
        stored: Option<&Trust>,
        mut dependencies: Dependencies,
    ) -> Arc<Dependencies> {
        match stored {
            Some(trust) => dependencies = self.settings.inherited(&trust.tokens),
            None => flight
                .key
                .tags
                .iter()
                .filter_map(|tag| self.settings.tag_name(tag))
                .for_each(|tag| dependencies.add(tag, None)),
        }
        Arc::new(dependencies)
    }

    /// Gives whether the claim still stood.
    pub async fn release(self, flight: &Flight, claim: Claim) -> bool {
        let Claim::Fleet(lease) = claim else { return true };
        Box::pin(self.entries.release(&flight.key, &lease)).await
    }

    pub fn store_failed(self, flight: &Flight, cause: &StoreError) {
        self.settings.shared.alerts.store_failed(cause);
        self.fail_warm_ups(flight, cause.clone());
    }

    /// A warm-up gains nothing from a value that isn't stored.
    fn fail_warm_ups(self, flight: &Flight, cause: StoreError) {
        flight.fail(&cause.into(), |waiter| waiter.request.priority == Priority::Background);
    }
}
