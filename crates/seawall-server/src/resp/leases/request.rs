//! The answer to a `SW.LEASE`, a `SW.MLEASE`, or the `SW.LEASE`s that stand together in a `MULTI`.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use seawall::{Cache, Error, KeyState, LeaseToken, Leased};
use tokio::time::{Instant, sleep, timeout};

use super::held::Asking;
use super::{Leases, Terms};
use crate::resp::errors::{coded, failure, invalid};
use crate::resp::job::Job;
use crate::resp::mget::MAX_REPLY_LEN;
use crate::resp::order::{Access, Footprint};
use crate::resp::pipeline::Pipeline;
use crate::resp::reply::Reply;
use crate::resp::reply_space::{ReadAgain, ReplySpace};
use crate::resp::target::{OwnedTarget, Target};
use crate::routes::Routes;

/// How long a token may wait behind earlier replies before its lease is given back.
const TOKEN_WAIT: Duration = Duration::from_millis(100);
/// How often a blocked client's request is checked for waiting for a place.
const CHECK_EVERY: Duration = Duration::from_millis(100);
const BLOCKED: &str = "no place is free at the origin, and this connection holds leases that it \
    isn't ending; fill them first, or take many leases at once with SW.MLEASE or MULTI";

/// A key with its route; `None` if it can't exist; or its refusal.
pub(in crate::resp) type Key = Result<Option<OwnedTarget>, Reply>;

pub(in crate::resp) fn find_key(routes: &Routes, key: &[u8]) -> Key {
    Ok(Target::find(routes, key)?.map(Target::into_owned))
}

/// The latest token that a transaction has been given. Its next request is nested in that lease, and
/// so takes over its place.
pub(in crate::resp) type SharedPlace = Arc<Mutex<Option<LeaseToken>>>;

/// How the keys' answers are sent.
#[derive(Clone, Copy, PartialEq)]
pub(in crate::resp) enum Form {
    /// Each is a reply, and may be an error.
    Separate,
    /// They make one reply, which is an error if any of them is.
    Array,
}

pub(in crate::resp) struct LeaseRequest {
    pub keys: Vec<Key>,
    pub terms: Terms,
    pub form: Form,
    pub place: Option<SharedPlace>,
}

impl LeaseRequest {
    pub fn into_job(self, leases: &Leases, pipeline: &Pipeline) -> Job {
        // A key that is named twice is leased once, and has the same answer in both positions.
        let (mut targets, mut positions) = (Vec::new(), HashMap::new());
        let mut position_of = |target: OwnedTarget| {
            *positions.entry(target.key.clone()).or_insert_with(|| {
                targets.push(target);
                targets.len() - 1
            })
        };
        let keys = self.keys.into_iter().map(|key| Ok(key?.map(&mut position_of))).collect();
        let footprint = Footprint::new(Access::Read, targets.iter().map(|it| it.key.as_str()));
        let route = targets.iter().map(|it| &it.route).min_by_key(|it| it.window.size()).cloned();
        let space = ReplySpace::new(&pipeline.account);
        let pending = Pending {
            keys,
            targets,
            terms: self.terms,
            form: self.form,
            place: self.place,
            asking: leases.begin_asking(),
            arrived: Instant::now(),
            space: space.clone(),
        };
        let work = async move { pending.space.read(|| pending.answer()).await };
        Job { route, space: Some(space), ..Job::new(footprint, work) }
    }
}

struct Pending {
    /// As [`Key`]s, with positions in `targets`.
    keys: Vec<Result<Option<usize>, Reply>>,
    targets: Vec<OwnedTarget>,
    terms: Terms,
    form: Form,
    place: Option<SharedPlace>,
    asking: Asking,
    arrived: Instant,
    space: Arc<ReplySpace>,
}

type Outcome = Result<Leased<Vec<u8>>, Reply>;

impl Pending {
    /// A token that is stuck behind a waiting command can deadlock:
    ///
    /// 1. One client pipelines leases of `x` and `y`, and another of `y` and `x`.
    /// 2. Each wins its second key, and waits for its first.
    /// 3. Replies go in order, so neither learns that it should load.
    ///
    /// So such a lease is given back, and asked for again once its reply can go out.
    async fn answer(&self) -> Result<Reply, ReadAgain> {
        let terms = self.current_terms().await;
        let outcomes = tokio::select! {
            biased;
            outcomes = self.lease(terms) => outcomes,
            () = self.until_deadlocked() => return Ok(self.refusal(coded("UNAVAILABLE", BLOCKED))),
        };
        if self.form == Form::Array
            && let Some(Err(error)) = outcomes.iter().find(|outcome| outcome.is_err())
        {
            return Ok(error.clone());
        }
        let len_of =
            |&position: &usize| Some(outcomes[position].as_ref().ok()?.value.as_ref()?.len());
        let len = self.keys.iter().flatten().flatten().filter_map(len_of).sum();
        if len > MAX_REPLY_LEN {
            let problem =
                format_args!("the values add up to over {MAX_REPLY_LEN} bytes; lease fewer keys");
            return Ok(self.refusal(invalid(problem)));
        }
        self.space.keep_len(len)?;
        if outcomes.iter().flatten().any(|leased| leased.lease.is_some()) {
            let is_next = self.space.wait_until_next();
            timeout(self.left_of(TOKEN_WAIT), is_next).await.map_err(|_| ReadAgain { len: 0 })?;
        }
        let pairs = self.targets.iter().zip(outcomes).map(|(target, it)| self.pair(target, it?));
        Ok(self.reply(&Vec::from_iter(pairs)))
    }

    fn left_of(&self, limit: Duration) -> Duration {
        limit.saturating_sub(self.arrived.elapsed())
    }

    async fn current_terms(&self) -> Terms {
        let mut terms = self.terms;
        if let Some(place) = self.place.as_ref().filter(|_| terms.within.is_none()) {
            // By then, the transaction's earlier requests have been answered.
            self.space.wait_until_next().await;
            (terms.within, terms.inherits_nothing) = (*place.lock(), true);
        }
        Terms { wait: terms.wait.map(|wait| self.left_of(wait)), ..terms }
    }

    async fn lease(&self, terms: Terms) -> Vec<Outcome> {
        let results = match &self.targets[..] {
            [OwnedTarget { route, key }] => {
                vec![route.cache.lease_with(key.as_str(), terms.options()).await]
            }
            targets => {
                let keys =
                    Vec::from_iter(targets.iter().map(|it| (&it.route.cache, it.key.clone())));
                let all_fail = |error: Error| targets.iter().map(|_| Err(error.clone())).collect();
                Box::pin(Cache::lease_each(&keys, terms.options())).await.unwrap_or_else(all_fail)
            }
        };
        let mut outcomes = Vec::with_capacity(results.len());
        for (OwnedTarget { route, key }, result) in self.targets.iter().zip(results) {
            let outcome = async {
                let mut leased = result?;
                leased.value = route.answer(key, leased.value).await?;
                route.window.observe(leased.value.as_deref());
                Ok(leased)
            };
            outcomes.push(outcome.await.map_err(failure));
        }
        outcomes
    }

    /// Returns if this request would wait in vain:
    ///
    /// 1. A client pipelines more leases than there are places, and gets a token for each place.
    /// 2. It reads every reply before it loads anything.
    /// 3. The other leases wait for a place, which only its fills can free.
    async fn until_deadlocked(&self) {
        loop {
            self.asking.0.until_client_is_blocked().await;
            for target in &self.targets {
                if Box::pin(waits_for_a_place(target)).await {
                    return;
                }
            }
            sleep(CHECK_EVERY).await;
        }
    }

    /// Keeps the key's lease, if it has one, and gives its `[value, token]`.
    fn pair(&self, target: &OwnedTarget, leased: Leased<Vec<u8>>) -> Result<Reply, Reply> {
        let token = match leased.lease.map(|lease| self.asking.0.hold(&target.key, lease)) {
            Some(Ok(token)) => {
                self.place.iter().for_each(|place| *place.lock() = Some(token));
                Reply::text(token)
            }
            Some(Err(reason)) if leased.value.is_none() => {
                return Err(coded("UNAVAILABLE", reason));
            }
            Some(Err(_)) | None => Reply::Nil,
        };
        Ok(Reply::Array(vec![Reply::value(leased.value), token]))
    }

    fn refusal(&self, error: Reply) -> Reply {
        self.reply(&vec![Err(error); self.targets.len()])
    }

    /// `pairs` has one for each target.
    fn reply(&self, pairs: &[Result<Reply, Reply>]) -> Reply {
        let absent = || Ok(Reply::Array(vec![Reply::Nil, Reply::Nil]));
        let answers =
            self.keys.iter().map(|key| key.clone()?.map_or_else(absent, |it| pairs[it].clone()));
        match self.form {
            Form::Array => {
                answers.collect::<Result<_, _>>().map_or_else(|error| error, Reply::Array)
            }
            Form::Separate => {
                Reply::Encoded(Vec::new(), answers.map(|(Ok(it) | Err(it))| it).collect())
            }
        }
    }
}

/// Whether the key needs a load that nobody has begun, while its origin has a queue.
async fn waits_for_a_place(OwnedTarget { route, key }: &OwnedTarget) -> bool {
    let explained = route.cache.explain(key.as_str()).await;
    let has_answer = |state| matches!(state, KeyState::Fresh | KeyState::Set | KeyState::Absent);
    let is_served = explained.is_ok_and(|it| it.loading || has_answer(it.state));
    !is_served && route.cache.origin_stats().queued > 0
}
