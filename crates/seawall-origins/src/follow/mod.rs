//! Follows a database's change log, and invalidates what each change touches.
//!
//! Every server runs a [`Follower`] for each followed origin, and they elect one to do the work.
//!
//! | File | Does |
//! |---|---|
//! | `subject.rs` | What is kept fresh: a route, or a table's row tags |
//! | `candidate.rs` | Takes part in the election, hands over, and passes proofs on |
//! | `session.rs` | The elected server's work: wait until changes are visible, invalidate, prove |
//! | `plan.rs` | Which columns of which tables give each subject's keys, and what is not set up |
//! | `inbox.rs` | Turns changed rows into keys, in bounded memory |
//! | `source.rs` | What a session asks of a database. `postgres/` and `mysql/` answer |
//!
//! A subject's *proof* is a time. It says that every change which the log held at that time is
//! visible, and has been invalidated. A cache whose proof is older than `follow_lag` stops trusting
//! its older entries, so no failure here can mean silent staleness.

mod candidate;
mod inbox;
mod mysql;
mod plan;
mod postgres;
mod session;
mod source;
mod status;
mod subject;

use std::sync::Arc;
use std::time::Duration;

pub use plan::{Problem, Readiness};
use seawall::{Proof, Seawall};
pub use status::{Alert, Status};
pub use subject::{FollowedTable, KeyColumns, Reads, Subject, Target};
use tokio::sync::watch;
use tokio_util::sync::CancellationToken;
use tokio_util::task::AbortOnDropHandle;

use self::candidate::Candidate;
use self::source::Source;
use self::status::Reporter;
use crate::sql::Driver;
use crate::{Address, Failure};

/// How often a follower proves its progress, and every server looks at the election.
const TICK: Duration = Duration::from_millis(250);

/// The longest that a follower which is leaving and its successor wait for each other.
pub const HANDOVER_TIME: Duration = Duration::from_secs(5);

/// Finds what keeps `subjects` from being followed at `primary`. It changes nothing there.
pub async fn check(primary: &Address, subjects: &[Subject]) -> Result<Readiness, Failure> {
    let driver = Driver::of(primary).map_err(Failure::Barred)?;
    let mut source = Source::connect(&driver).await?;
    let readiness = async {
        let readiness = source.plan(subjects).await?.readiness;
        if readiness.problems.is_empty() {
            source.try_streaming().await?;
        }
        Ok(readiness)
    };
    let readiness = readiness.await;
    source.close().await;
    readiness
}

/// What to follow.
pub struct Settings {
    /// The origin's name.
    pub origin: String,
    /// Says which data this is. With the targets, it names the election.
    pub identity: String,
    pub primary: Address,
    pub lag: Duration,
    pub targets: Vec<Target>,
    /// What the status calls this server.
    pub server: String,
}

/// One server's part in following one origin. Dropping it stops it, without a handover.
pub struct Follower {
    shared: Arc<Shared>,
    leave: CancellationToken,
    /// Whether the start is over. It closes when the candidate has left.
    settled: watch::Receiver<bool>,
    _task: AbortOnDropHandle<()>,
}

/// What a follower's candidate and its sessions share.
struct Shared {
    wall: Seawall,
    driver: Driver,
    lag: Duration,
    /// Sorted by identity, so that all servers number them alike.
    targets: Vec<Target>,
    reporter: Reporter,
}

impl Shared {
    /// A short `follow_lag` needs proofs more often.
    fn tick(&self) -> Duration {
        TICK.min(self.lag / 8)
    }

    fn proof_of(&self, identity: &str) -> Option<Proof> {
        let target = self.targets.iter().find(|target| target.identity == identity)?;
        Some(target.proof.clone())
    }
}

impl Follower {
    /// `previous` is the follower that this one replaces, at a reload. If that goes on until this
    /// one has [settled](Self::settled), the targets that they share aren't cleared.
    pub fn start(
        wall: &Seawall,
        settings: Settings,
        previous: Option<&Self>,
        alert: impl Fn(Alert, String) + Send + Sync + 'static,
    ) -> Result<Self, String> {
        let Settings { origin, identity, primary, lag, mut targets, server } = settings;
        targets.sort_by(|one, other| one.identity.cmp(&other.identity));
        let identities = targets.iter().map(|target| &target.identity);
        let election = wall.election(&format!("{:?}", (identity, Vec::from_iter(identities))));
        let shared = Arc::new(Shared {
            wall: wall.clone(),
            driver: Driver::of(&primary)?,
            lag,
            targets,
            reporter: Reporter::new(origin, Box::new(alert)),
        });
        let (leave, (settle, settled)) = (CancellationToken::new(), watch::channel(false));
        let mut candidate = Candidate::new(shared.clone(), election, server, settle);
        if let Some(previous) = previous {
            candidate.succeed(&previous.shared);
        }
        let task = AbortOnDropHandle::new(tokio::spawn(candidate.run(leave.clone())));
        Ok(Self { shared, leave, settled, _task: task })
    }

    /// Waits until some server follows and has cleared what it had to, or this one has failed to.
    pub async fn settled(&self) {
        let mut settled = self.settled.clone();
        let _ = tokio::time::timeout(HANDOVER_TIME, settled.wait_for(|settled| *settled)).await;
    }

    /// Stops. If this server is the one that follows, it first hands over to another.
    pub async fn leave(&self) {
        self.leave.cancel();
        let mut settled = self.settled.clone();
        while settled.changed().await.is_ok() {}
    }

    pub fn status(&self) -> Status {
        self.shared.reporter.status(&self.shared)
    }
}
