//! Takes part in the election of the one server that follows, and passes its proofs to the rest.
//!
//! Nothing that is promised rests on there being only one. A handover makes use of that:
//!
//! 1. The follower says in its lease that it is leaving, and goes on working.
//! 2. Another server takes the lease, and begins to read the log too.
//! 3. The first proves a time after that beginning. So the second has missed nothing, and says that
//!    it has taken over.
//! 4. The first stops.
//!
//! If the third step never comes, the second server clears instead.

use std::sync::Arc;
use std::time::Duration;

use futures_util::FutureExt;
use seawall::{Election, Holder, Proof};
use serde::{Deserialize, Serialize};
use tokio::sync::watch;
use tokio::time::{Instant, sleep};
use tokio_util::sync::CancellationToken;
use tokio_util::task::AbortOnDropHandle;

use super::session::{self, Predecessor, Progress};
use super::status::Role;
use super::{HANDOVER_TIME, Shared, TICK};
use crate::Failure;

/// How long a follower that is leaving waits for another server to take its lease.
const OFFER_TIME: Duration = TICK.saturating_mul(4);

/// After a failure, a server leaves the lease to others for a time between these.
const MIN_PAUSE: Duration = Duration::from_millis(500);
const MAX_PAUSE: Duration = Duration::from_secs(4);

/// What the lease's holder tells the other servers.
#[derive(Clone, Default, Serialize, Deserialize)]
#[serde(default)]
pub(super) struct Note {
    pub server: String,
    pub slot: Option<String>,
    pub has_taken_over: bool,
    pub is_leaving: bool,
    /// In seconds since 1970.
    pub last_gap: Option<u64>,
}

pub(super) struct Candidate {
    shared: Arc<Shared>,
    election: Election,
    server: String,
    session: Option<RunningSession>,
    settled: watch::Sender<bool>,
    /// The follower that this one replaces in this process, until the start is over.
    replaced: Option<Replaced>,
    /// How many looks in a row have found the lease free.
    vacant_looks: u32,
    pause: Duration,
    paused_until: Instant,
    leaving_since: Option<Instant>,
}

struct RunningSession {
    task: AbortOnDropHandle<Failure>,
    progress: watch::Receiver<Progress>,
}

struct Replaced {
    predecessor: Option<Predecessor>,
    /// For each of this follower's targets.
    proofs: Vec<Option<Proof>>,
}

impl Candidate {
    pub fn new(
        shared: Arc<Shared>,
        election: Election,
        server: String,
        settled: watch::Sender<bool>,
    ) -> Self {
        Self {
            shared,
            election,
            server,
            session: None,
            settled,
            replaced: None,
            vacant_looks: 1,
            pause: MIN_PAUSE,
            paused_until: Instant::now(),
            leaving_since: None,
        }
    }

    pub fn succeed(&mut self, previous: &Shared) {
        let proofs = self.shared.targets.iter().map(|target| previous.proof_of(&target.identity));
        let leader = previous.reporter.leader();
        let predecessor = leader.map(|leader| Predecessor { slot: leader.slot });
        self.replaced = Some(Replaced { predecessor, proofs: proofs.collect() });
        self.inherit_proofs();
    }

    pub async fn run(mut self, leave: CancellationToken) {
        loop {
            if leave.is_cancelled() {
                self.leaving_since.get_or_insert_with(Instant::now);
            }
            self.inherit_proofs();
            self.notice_failure().await;
            // Without the store a session goes on, and nobody is elected.
            if self.take_part().await.is_err() {
                self.settled.send_replace(true);
            }
            self.shared.reporter.watch_proofs(&self.shared);
            if self.may_leave() {
                drop(self.session.take());
                return self.election.resign().await;
            }
            tokio::select! {
                () = sleep(self.shared.tick()) => {}
                () = leave.cancelled(), if self.leaving_since.is_none() => {}
                () = progress_of(&mut self.session) => {}
            }
        }
    }

    fn inherit_proofs(&self) {
        let proofs = self.replaced.iter().flat_map(|replaced| &replaced.proofs);
        for (target, old) in self.shared.targets.iter().zip(proofs) {
            if let Some(time) = old.as_ref().and_then(Proof::time) {
                target.proof.advance(time);
            }
        }
    }

    /// Gives the lease up after a failure, since another server may be able to reach the database.
    async fn notice_failure(&mut self) {
        let Some(session) = &mut self.session else { return };
        let Some(ended) = (&mut session.task).now_or_never() else { return };
        if session.progress.borrow().has_taken_over {
            self.pause = MIN_PAUSE;
        }
        self.session = None;
        self.shared.reporter.failure(&ended.unwrap_or_else(Failure::from));
        self.paused_until = Instant::now() + self.pause;
        self.pause = (2 * self.pause).min(MAX_PAUSE);
        self.settled.send_replace(true);
        self.election.resign().await;
    }

    async fn take_part(&mut self) -> Result<(), seawall::Error> {
        let proofs = Vec::from_iter(self.shared.targets.iter().map(|target| &target.proof));
        let holder = self.election.look(&proofs).await?;
        if self.session.is_some() {
            self.election.publish(&proofs).await?;
        }
        self.vacant_looks = if holder == Holder::Nobody { self.vacant_looks + 1 } else { 0 };
        let other = match holder {
            Holder::Other(note) => Some(serde_json::from_slice::<Note>(&note).unwrap_or_default()),
            Holder::Nobody | Holder::This => None,
        };
        match (other, self.session.is_some()) {
            (None, true) => drop(self.hold().await?),
            // After an outage of the store, the second look lets a running follower go first.
            (None, false) if self.may_stand() && self.vacant_looks != 1 => {
                let replaced = self.replaced.as_ref().filter(|_| !*self.settled.borrow());
                self.stand(replaced.and_then(|replaced| replaced.predecessor.clone())).await?;
            }
            (None, false) => self.shared.reporter.set_leader(None, Role::Waiting),
            (Some(other), false) if other.is_leaving && self.may_stand() => {
                self.shared.reporter.set_leader(Some(other.clone()), Role::Waiting);
                self.stand(Some(Predecessor { slot: other.slot })).await?;
            }
            (Some(other), _) => {
                if other.has_taken_over {
                    self.settled.send_replace(true);
                }
                if other.has_taken_over || self.leaving_since.is_none() {
                    self.session = None;
                }
                self.shared.reporter.set_leader(Some(other), Role::Waiting);
            }
        }
        Ok(())
    }

    fn may_stand(&self) -> bool {
        self.leaving_since.is_none() && Instant::now() >= self.paused_until
    }

    async fn stand(&mut self, predecessor: Option<Predecessor>) -> Result<(), seawall::Error> {
        if self.hold().await? {
            let (shared, (sender, progress)) =
                (self.shared.clone(), watch::channel(Progress::default()));
            let task = tokio::spawn(async move {
                let Err(failure) = session::run(&shared, predecessor, &sender).await;
                failure
            });
            self.session = Some(RunningSession { task: AbortOnDropHandle::new(task), progress });
        }
        Ok(())
    }

    /// Takes or renews the lease, and says whether that worked.
    async fn hold(&mut self) -> Result<bool, seawall::Error> {
        let progress = self.session.as_ref().map(|session| session.progress.borrow().clone());
        let Progress { slot, has_taken_over } = progress.unwrap_or_default();
        let note = Note {
            server: self.server.clone(),
            slot,
            has_taken_over,
            is_leaving: self.leaving_since.is_some(),
            last_gap: self.shared.reporter.last_gap(),
        };
        let is_held = self.election.hold(&serde_json::to_vec(&note).unwrap_or_default()).await?;
        if is_held {
            self.shared.reporter.set_leader(Some(note), Role::Leading);
        }
        if has_taken_over {
            self.settled.send_replace(true);
        }
        Ok(is_held)
    }

    fn may_leave(&self) -> bool {
        let Some(waited) = self.leaving_since.map(|since| since.elapsed()) else { return false };
        let has_successor = self.shared.reporter.role() == Role::Waiting;
        self.session.is_none() || waited > if has_successor { HANDOVER_TIME } else { OFFER_TIME }
    }
}

/// Waits until the session has news.
async fn progress_of(session: &mut Option<RunningSession>) {
    if let Some(session) = session
        && session.progress.changed().await.is_ok()
    {
        return;
    }
    std::future::pending().await
}
