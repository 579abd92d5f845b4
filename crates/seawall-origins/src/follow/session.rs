//! The elected server's work, from connecting until something fails.
//!
//! A change reaches the log before readers can see it. Invalidating at once would go wrong so:
//!
//! 1. The change arrives, and its key is invalidated.
//! 2. A load reads the old row, and stores it.
//! 3. The change turns visible, and nothing invalidates the key again.
//!
//! So each batch waits until its transactions are visible.

use std::collections::VecDeque;
use std::convert::Infallible;
use std::sync::Arc;
use std::time::Duration;

use futures_util::future::join_all;
use tokio::sync::watch;
use tokio::time::{Instant, sleep, timeout_at};

use super::inbox::{Inbox, Work};
use super::plan::Plan;
use super::source::{Commit, Source};
use super::{HANDOVER_TIME, Shared, Subject};
use crate::Failure;

/// A session that is this far behind starts again, since one clear is then the faster way.
const MAX_BEHIND: Duration = Duration::from_secs(60);

/// The least time between two clears of one subject.
const CLEAR_INTERVAL: Duration = Duration::from_secs(1);

/// How often the catalog is read while something isn't set up.
const REPLAN_INTERVAL: Duration = Duration::from_secs(2);

/// The longest pause between two looks at whether a batch is visible.
const MAX_VISIBILITY_PAUSE: Duration = Duration::from_millis(50);

/// Another follower that still runs, and stays until this one has taken over.
#[derive(Clone)]
pub(super) struct Predecessor {
    pub slot: Option<String>,
}

/// How far a session has come.
#[derive(Clone, Default)]
pub(super) struct Progress {
    pub slot: Option<String>,
    /// Every subject that can be followed has been cleared, or taken over without a gap.
    pub has_taken_over: bool,
}

struct Session<'a> {
    shared: &'a Shared,
    subjects: Arc<[Subject]>,
    source: Source,
    inbox: Arc<Inbox>,
    plan: Arc<Plan>,
    planned: Instant,
    /// That of the latest mark. `None` if the plan is known to be out of date.
    fingerprint: Option<String>,
    /// The marks that the stream hasn't reached: when each was asked for, and its position.
    marks: VecDeque<(Instant, u64)>,
    /// No gap is healed by a clear while there are any.
    stragglers: Vec<Commit>,
    /// One for each subject.
    states: Vec<State>,
    /// An invalidation has failed, and the engine is still retrying it.
    has_unlanded: bool,
}

#[derive(Clone, Default)]
struct State {
    gap: Option<Gap>,
    owes_clear: bool,
    last_clear: Option<Instant>,
    /// The time of the latest mark that was reached. It is the proof once nothing is owed.
    reached: Option<Instant>,
}

/// Changes to a subject that this session didn't see.
#[derive(Clone, Copy)]
struct Gap {
    /// It sees all that is logged after this. So another follower's proof of a later time shows
    /// that nothing was missed.
    end: Instant,
    /// How long such a proof is waited for.
    patience: Duration,
}

pub(super) async fn run(
    shared: &Shared,
    predecessor: Option<Predecessor>,
    progress: &watch::Sender<Progress>,
) -> Result<Infallible, Failure> {
    let subjects: Arc<[_]> = shared.targets.iter().map(|it| it.subject.clone()).collect();
    let mut source = Source::connect(&shared.driver).await?;
    let plan = Arc::new(source.plan(&subjects).await?);
    if let Some(blocker) = plan.readiness.blocker_of_all() {
        source.close().await;
        return Err(Failure::Barred(blocker));
    }
    shared.reporter.problems(&plan.readiness, &subjects);

    let inbox = Inbox::new(subjects.clone(), plan.clone());
    let slot = predecessor.as_ref().and_then(|predecessor| predecessor.slot.as_deref());
    let stream = source.stream(slot, inbox.clone()).await?;
    progress.send_replace(Progress { slot: stream.slot, has_taken_over: false });
    let patience = if predecessor.is_some() { HANDOVER_TIME } else { Duration::ZERO };
    let state = State { gap: Some(Gap { end: Instant::now(), patience }), ..State::default() };

    let identity = source.identity().to_owned();
    let mut session = Session {
        shared,
        states: vec![state; subjects.len()],
        stragglers: source.stragglers().await?,
        subjects,
        source,
        inbox,
        plan,
        planned: Instant::now(),
        fingerprint: None,
        marks: VecDeque::new(),
        has_unlanded: false,
    };
    tokio::select! {
        failure = stream.reader => Err(failure?),
        failure = watch_address(shared, &identity) => Err(failure),
        ended = session.work(progress) => ended,
    }
}

/// After a failover the old primary may live on, and keep our connections, while loads go to the
/// new one. Only a new connection shows that.
async fn watch_address(shared: &Shared, identity: &str) -> Failure {
    loop {
        sleep(shared.lag / 2).await;
        // SQLite has no identity, and notices by itself that its file was replaced.
        if !identity.is_empty()
            && let Ok(source) = Source::connect(&shared.driver).await
        {
            let has_moved = source.identity() != identity;
            source.close().await;
            if has_moved {
                return Failure::Unreachable("another server now has the address".into());
            }
        }
    }
}

impl Session<'_> {
    async fn work(&mut self, progress: &watch::Sender<Progress>) -> Result<Infallible, Failure> {
        let interval = self.source.mark_interval().unwrap_or(self.shared.tick());
        let mut next_mark = Instant::now();
        loop {
            let now = Instant::now();
            if now >= next_mark {
                match self.mark().await {
                    // As when a migration holds a lock. The changes still flow, but prove nothing.
                    Err(Failure::Busy(cause)) => tracing::debug!(cause, "no mark was taken"),
                    marked => marked?,
                }
                self.heal_gaps().await?;
                next_mark = now + interval;
            }
            let mut batch = self.inbox.take();
            self.await_visibility(&mut batch.commits).await?;
            self.invalidate(batch.work).await;
            self.shared.reporter.count_rows(batch.rows);
            if batch.outdates_plan {
                self.fingerprint = None;
            }
            self.prove(batch.reached)?;
            if self.has_taken_over() {
                progress.send_if_modified(|it| !std::mem::replace(&mut it.has_taken_over, true));
            }
            let _ = timeout_at(next_mark, self.inbox.arrived.notified()).await;
        }
    }

    /// Notes where the log ends now, and reads the catalog again if that may have changed.
    async fn mark(&mut self) -> Result<(), Failure> {
        let asked = Instant::now();
        if self.marks.len() > 2 {
            self.source.flush().await?;
        }
        let mark = self.source.mark().await?;
        let awaits_mending =
            !self.plan.readiness.problems.is_empty() && self.planned.elapsed() > REPLAN_INTERVAL;
        if awaits_mending || self.fingerprint.as_ref() != Some(&mark.fingerprint) {
            self.replan().await?;
            self.fingerprint = Some(mark.fingerprint);
        }
        self.marks.push_back((asked, mark.position));
        Ok(())
    }

    async fn replan(&mut self) -> Result<(), Failure> {
        let plan = Arc::new(self.source.plan(&self.subjects).await?);
        if let Some(blocker) = plan.readiness.blocker_of_all() {
            return Err(Failure::Barred(blocker));
        }
        self.shared.reporter.problems(&plan.readiness, &self.subjects);
        self.inbox.replan(plan.clone());
        let old = std::mem::replace(&mut self.plan, plan);
        self.planned = Instant::now();

        let mut has_new_gap = false;
        for (subject, state) in self.states.iter_mut().enumerate() {
            if old.readiness.blocks(subject) && !self.plan.readiness.blocks(subject) {
                state.gap = Some(Gap { end: self.planned, patience: Duration::ZERO });
                has_new_gap = true;
            }
        }
        if has_new_gap {
            let stragglers = self.source.stragglers().await;
            self.stragglers = stragglers.map_err(Failure::into_unreachable)?;
        }
        Ok(())
    }

    async fn heal_gaps(&mut self) -> Result<(), Failure> {
        self.source.keep_invisible(&mut self.stragglers).await?;
        let mut cleared = Vec::new();
        for (subject, (state, target)) in
            self.states.iter_mut().zip(&self.shared.targets).enumerate()
        {
            let Some(gap) = state.gap.filter(|_| !self.plan.readiness.blocks(subject)) else {
                continue;
            };
            if target.proof.time().is_some_and(|proven| proven >= gap.end) {
                state.gap = None;
            } else if self.stragglers.is_empty() && gap.end.elapsed() >= gap.patience {
                (state.gap, state.owes_clear) = (None, true);
                cleared.push(target);
            }
        }
        self.shared.reporter.gap(&cleared);
        Ok(())
    }

    async fn await_visibility(&mut self, commits: &mut Vec<Commit>) -> Result<(), Failure> {
        let began = Instant::now();
        loop {
            self.source.keep_invisible(commits).await?;
            let waited = began.elapsed();
            if commits.is_empty() {
                return Ok(());
            } else if waited > MAX_BEHIND {
                return Err(Failure::Busy(format!(
                    "a commit has stayed invisible for {MAX_BEHIND:?}; \
                     check the database's synchronous standbys"
                )));
            } else if waited > Duration::from_millis(2) {
                // The timer's least sleep is longer than most of these waits.
                sleep((waited / 4).min(MAX_VISIBILITY_PAUSE)).await;
            }
        }
    }

    async fn invalidate(&mut self, work: Vec<Work>) {
        let Shared { wall, targets, reporter, lag, .. } = self.shared;
        let clear_interval = CLEAR_INTERVAL.min(*lag / 4);
        let jobs = self.states.iter_mut().zip(targets).zip(work).map(|((state, target), work)| {
            state.owes_clear |= work.must_clear;
            async move {
                let may_clear = state.last_clear.is_none_or(|it| it.elapsed() >= clear_interval);
                if state.owes_clear && may_clear {
                    (state.owes_clear, state.last_clear) = (false, Some(Instant::now()));
                    reporter.count_clear();
                    target.clear(wall).await
                } else if work.keys.is_empty() {
                    Ok(())
                } else {
                    reporter.count_keys(work.keys.len());
                    target.invalidate(wall, Vec::from_iter(work.keys)).await
                }
            }
        });
        self.has_unlanded |= join_all(jobs).await.iter().any(Result::is_err);
    }

    /// All the log up to `reached` is visible, and has been handed to the engine.
    fn prove(&mut self, reached: u64) -> Result<(), Failure> {
        let passed = self.marks.iter().rposition(|(_, position)| *position <= reached);
        if let Some((time, _)) = passed.and_then(|last| self.marks.drain(..=last).next_back()) {
            self.states.iter_mut().for_each(|state| state.reached = Some(time));
        }
        if self.marks.front().is_some_and(|(time, _)| time.elapsed() > MAX_BEHIND) {
            return Err(Failure::Busy(format!("the log is over {MAX_BEHIND:?} behind")));
        }
        if self.has_unlanded && self.shared.wall.status().pending_invalidations > 0 {
            return Ok(());
        }
        self.has_unlanded = false;
        for (subject, (state, target)) in self.states.iter().zip(&self.shared.targets).enumerate() {
            if let Some(time) = state.reached
                && state.is_whole()
                && !self.plan.readiness.blocks(subject)
            {
                target.proof.advance(time);
            }
        }
        Ok(())
    }

    fn has_taken_over(&self) -> bool {
        let is_proven = |state: &State| state.is_whole() && state.reached.is_some();
        let mut states = self.states.iter().enumerate();
        states.all(|(subject, state)| is_proven(state) || self.plan.readiness.blocks(subject))
    }
}

impl State {
    fn is_whole(&self) -> bool {
        self.gap.is_none() && !self.owes_clear
    }
}
