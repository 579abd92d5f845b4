//! What a follower tells operators: its status, its alerts and its log lines.

use std::time::{Duration, SystemTime};

use parking_lot::Mutex;
use serde::Serialize;
use tokio::time::Instant;

use super::candidate::Note;
use super::plan::Readiness;
use super::{Shared, Subject, Target};
use crate::Failure;

/// How following an origin goes, as one server sees it.
#[derive(Debug, Clone, Default, Serialize)]
pub struct Status {
    pub origin: String,
    /// The server that follows, if one does.
    pub leader: Option<String>,
    pub is_leader: bool,
    /// The age of the oldest proof, or the time since the start where there has been none.
    pub lag_seconds: f64,
    /// Whether that is over `follow_lag`.
    pub is_stalled: bool,
    /// When a gap was last healed by clearing, in seconds since 1970.
    pub last_gap: Option<u64>,
    /// What has kept this server from following, if it is the last that tried.
    pub problems: Vec<String>,
    /// The rest count this server's own work.
    pub gaps: u64,
    pub rows: u64,
    pub keys: u64,
    pub clears: u64,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Alert {
    /// There has been no proof for `follow_lag`.
    Stalled,
    /// Changes may have been missed, so everything was cleared.
    Gap,
    /// The database can't be reached, or isn't set up.
    Failed,
}

impl Alert {
    pub fn kind(self) -> &'static str {
        match self {
            Self::Stalled => "follow_stalled",
            Self::Gap => "follow_gap",
            Self::Failed => "follow_failed",
        }
    }
}

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Role {
    Leading,
    Waiting,
}

pub(super) struct Reporter {
    origin: String,
    alert: Box<dyn Fn(Alert, String) + Send + Sync>,
    started: Instant,
    status: Mutex<Status>,
    leader: Mutex<Option<Note>>,
}

impl Reporter {
    pub fn new(origin: String, alert: Box<dyn Fn(Alert, String) + Send + Sync>) -> Self {
        let status = Mutex::new(Status { origin: origin.clone(), ..Status::default() });
        Self { origin, alert, started: Instant::now(), status, leader: Mutex::default() }
    }

    pub fn status(&self, shared: &Shared) -> Status {
        let lag = self.lag(shared);
        let status = self.status.lock().clone();
        Status { lag_seconds: lag.as_secs_f64(), is_stalled: lag > shared.lag, ..status }
    }

    fn lag(&self, shared: &Shared) -> Duration {
        let times = shared.targets.iter().map(|it| it.proof.time().unwrap_or(self.started));
        times.min().map(|oldest| oldest.elapsed()).unwrap_or_default()
    }

    /// Raises an alert when the proofs run out.
    pub fn watch_proofs(&self, shared: &Shared) {
        // A server that starts may find an old proof, which its own first one soon replaces.
        let is_stalled = self.lag(shared).min(self.started.elapsed()) > shared.lag;
        let was_stalled = std::mem::replace(&mut self.status.lock().is_stalled, is_stalled);
        let Self { origin, .. } = self;
        if is_stalled && !was_stalled {
            let lag = shared.lag;
            let cause = match self.leader() {
                Some(leader) if !leader.has_taken_over => {
                    ", and may be waiting for a transaction that was open when it began"
                }
                _ => "",
            };
            let message = format!(
                "Following {origin} is over {lag:?} behind{cause}. Until it catches up, older \
                 entries are loaded again, filters reject nothing, and row tags wait."
            );
            self.raise(Alert::Stalled, message);
        } else if was_stalled && !is_stalled {
            tracing::info!(origin, "following has caught up");
        }
    }

    pub fn leader(&self) -> Option<Note> {
        self.leader.lock().clone()
    }

    pub fn role(&self) -> Role {
        if self.status.lock().is_leader { Role::Leading } else { Role::Waiting }
    }

    pub fn set_leader(&self, leader: Option<Note>, role: Role) {
        let has_taken_over =
            |note: &Option<Note>| note.as_ref().is_some_and(|it| it.has_taken_over);
        let earlier = std::mem::replace(&mut *self.leader.lock(), leader.clone());
        let mut status = self.status.lock();
        let was_following = status.is_leader && has_taken_over(&earlier);
        match role {
            Role::Leading if has_taken_over(&leader) && !was_following => {
                tracing::info!(origin = self.origin, "following the database's changes");
            }
            Role::Waiting if has_taken_over(&leader) => status.problems.clear(),
            _ => {}
        }
        status.is_leader = role == Role::Leading;
        status.last_gap = status.last_gap.max(leader.as_ref().and_then(|note| note.last_gap));
        status.leader = leader.map(|note| note.server);
    }

    pub fn last_gap(&self) -> Option<u64> {
        self.status.lock().last_gap
    }

    /// These targets are cleared, since changes to them may have been missed.
    pub fn gap(&self, cleared: &[&Target]) {
        // A first start clears too, but that is no news.
        if cleared.iter().all(|target| target.proof.time().is_none()) {
            return;
        }
        let mut status = self.status.lock();
        status.gaps += 1;
        status.last_gap = SystemTime::UNIX_EPOCH.elapsed().ok().map(|time| time.as_secs());
        drop(status);
        let labels = Vec::from_iter(cleared.iter().map(|target| target.subject.label())).join(", ");
        let message = format!(
            "Changes to {} may have been missed, so Seawall cleared {labels}.",
            self.origin
        );
        self.raise(Alert::Gap, message);
    }

    pub fn failure(&self, failure: &Failure) {
        self.set_leader(None, Role::Waiting);
        self.set_problems(vec![failure.to_string()]);
    }

    pub fn problems(&self, readiness: &Readiness, subjects: &[Subject]) {
        self.set_problems(readiness.problems.iter().map(|it| it.describe(subjects)).collect());
    }

    /// Raises an alert for each that is new.
    fn set_problems(&self, problems: Vec<String>) {
        let known = std::mem::replace(&mut self.status.lock().problems, problems.clone());
        for problem in problems.iter().filter(|problem| !known.contains(problem)) {
            let origin = &self.origin;
            let message =
                format!("Following {origin} fails: {problem}. `seawall check` says what to mend.");
            self.raise(Alert::Failed, message);
        }
    }

    fn raise(&self, alert: Alert, message: String) {
        tracing::warn!(kind = alert.kind(), "{message}");
        (self.alert)(alert, message);
    }

    pub fn count_rows(&self, rows: u64) {
        self.status.lock().rows += rows;
    }

    pub fn count_keys(&self, keys: usize) {
        self.status.lock().keys += keys as u64;
    }

    pub fn count_clear(&self) {
        self.status.lock().clears += 1;
    }
}
