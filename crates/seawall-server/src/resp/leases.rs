//! `SW.LEASE`, and the three commands that end a lease.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use seawall::{Lease, LeaseToken};
use tokio::time::{Instant, timeout};

use super::command::Outcome;
use super::errors::{coded, failure};
use super::job::{Answer, Job};
use super::order::{Access, Footprint};
use super::pipeline::Pipeline;
use super::reply::Reply;
use super::reply_space::{ReadAgain, ReplySpace};
use super::target::{OwnedTarget, Target};
use crate::routes::Routes;

/// How long a token may wait behind earlier replies before its lease is given back.
const TOKEN_WAIT: Duration = Duration::from_millis(100);

/// The leases that one connection holds. They are renewed until it closes.
#[derive(Clone, Default)]
pub(super) struct Leases(Arc<Mutex<Held>>);

#[derive(Default)]
struct Held {
    by_token: HashMap<LeaseToken, Lease>,
    /// When this many are held, those that have timed out or ended on another connection are removed.
    sweep_at: usize,
    /// Why no more are kept, once the connection has begun to close.
    refusal: Option<&'static str>,
}

impl Leases {
    pub fn lease(
        &self,
        routes: &Routes,
        key: &[u8],
        wait: Option<Duration>,
        pipeline: &Pipeline,
    ) -> Result<Answer, Reply> {
        let Some(target) = Target::find(routes, key)?.map(Target::into_owned) else {
            return Ok(Answer::Now(Reply::Array(vec![Reply::Nil, Reply::Nil])));
        };
        let footprint = Footprint::new(Access::Read, [target.key.as_str()]);
        let (leases, route) = (self.clone(), target.route.clone());
        let space = ReplySpace::new(&pipeline.account);
        let request = LeaseRequest { target, wait, arrived: Instant::now(), space: space.clone() };
        let job =
            Job::new(
                footprint,
                async move { request.space.read(|| request.answer(&leases)).await },
            );
        Ok(Answer::Later(Job { route: Some(route), space: Some(space), ..job }))
    }

    pub fn finish(
        &self,
        routes: &Routes,
        key: &[u8],
        token: &[u8],
        outcome: Outcome<&[u8]>,
    ) -> Result<Answer, Reply> {
        let target = Target::find(routes, key)?.map(Target::into_owned);
        let token: Option<LeaseToken> =
            str::from_utf8(token).ok().and_then(|token| token.parse().ok());
        let (Some(OwnedTarget { route, key }), Some(token)) = (target, token) else {
            return Ok(Answer::Now(Reply::Integer(0)));
        };
        let outcome = match outcome {
            Outcome::Found { value, ttl } => Outcome::Found { value: value.to_vec(), ttl },
            Outcome::Absent => Outcome::Absent,
            Outcome::Failed => Outcome::Failed,
        };
        // The job keeps the lease, so that a client may close right after sending this.
        let lease = self.0.lock().by_token.remove(&token);
        let leases = self.clone();
        let job = Job::new(Footprint::new(Access::Fill, [key.as_str()]), async move {
            let key = key.as_str();
            let result = match outcome {
                Outcome::Found { value, ttl } => route.cache.fill(key, token, value, ttl).await,
                Outcome::Absent => route.cache.fill_absent(key, token).await,
                Outcome::Failed => route.cache.fail(key, token).await,
            };
            // A token that was sent with the wrong key has ended nothing, so its lease goes on.
            if let (Ok(false), Some(lease)) = (&result, lease) {
                let _ = leases.hold(lease);
            }
            result.map_or_else(failure, Reply::count)
        });
        Ok(Answer::Later(job))
    }

    /// Keeps no lease that is won from now on, for a connection that is about to close. Otherwise:
    ///
    /// 1. This client gets a token, and starts to load.
    /// 2. The connection closes, which releases the lease.
    /// 3. The next waiter gets it, and loads too.
    pub fn refuse_more(&self, reason: &'static str) {
        self.0.lock().refusal = Some(reason);
    }

    pub fn release_all(&self) {
        self.0.lock().by_token.clear();
    }

    /// Keeps the lease and gives its token, or releases it and says why.
    fn hold(&self, lease: Lease) -> Result<LeaseToken, &'static str> {
        let mut held = self.0.lock();
        if let Some(reason) = held.refusal {
            return Err(reason);
        }
        if held.by_token.len() >= held.sweep_at {
            held.by_token.retain(|_, lease| !lease.is_finished());
            held.sweep_at = 2 * held.by_token.len();
        }
        let token = *lease.token();
        held.by_token.insert(token, lease);
        Ok(token)
    }
}

struct LeaseRequest {
    target: OwnedTarget,
    wait: Option<Duration>,
    arrived: Instant,
    space: Arc<ReplySpace>,
}

impl LeaseRequest {
    /// A token that is stuck behind a waiting command can deadlock:
    ///
    /// 1. One client pipelines leases of `x` and `y`, and another of `y` and `x`.
    /// 2. Each wins its second key, and waits for its first.
    /// 3. Replies go in order, so neither learns that it should load.
    ///
    /// So such a lease is given back, and asked for again once its reply can go out.
    async fn answer(&self, leases: &Leases) -> Result<Reply, ReadAgain> {
        let OwnedTarget { route, key } = &self.target;
        let left = |limit: Duration| limit.saturating_sub(self.arrived.elapsed());
        let leased = match route.lease(key, self.wait.map(left)).await {
            Ok(leased) => leased,
            Err(error) => return Ok(failure(error)),
        };
        route.window.observe(leased.value.as_deref());
        self.space.keep(leased.value.as_deref())?;
        let mut token = Reply::Nil;
        if let Some(lease) = leased.lease {
            let is_next = self.space.wait_until_next();
            timeout(left(TOKEN_WAIT), is_next).await.map_err(|_| ReadAgain { len: 0 })?;
            match leases.hold(lease) {
                Ok(held) => token = Reply::text(held),
                Err(reason) if leased.value.is_none() => return Ok(coded("UNAVAILABLE", reason)),
                Err(_) => {}
            }
        }
        Ok(Reply::Array(vec![Reply::value(leased.value), token]))
    }
}
