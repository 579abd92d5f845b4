//! What a session asks of its database, on a connection beside the one that carries the log.

use std::future::pending;
use std::sync::Arc;
use std::time::Duration;

use tokio_util::task::AbortOnDropHandle;

use super::inbox::Inbox;
use super::plan::Plan;
use super::{Subject, mysql, postgres};
use crate::sql::{Driver, SqliteWatcher};
use crate::{Failure, connect_in_time};

/// How long the database gets to answer a question.
const ANSWER_TIMEOUT: Duration = Duration::from_secs(5);

/// SQLite has no log, so it is asked this often whether anything has changed.
const SQLITE_POLL_INTERVAL: Duration = Duration::from_millis(100);

pub(super) enum Source {
    Postgres(Box<postgres::Source>),
    MySql(Box<mysql::Source>),
    Sqlite(SqliteWatcher),
}

/// Transactions that are in the log, but that a reader may not see yet.
#[derive(Debug, Clone, PartialEq)]
pub(super) enum Commit {
    /// PostgreSQL's id, without its epoch.
    Xid(u32),
    /// All of PostgreSQL's transactions below this full id.
    XidsBelow(u64),
    /// MySQL's GTIDs from one source, both ends included.
    Gtids { source: String, first: u64, last: u64 },
    /// All that MariaDB has logged up to this position.
    Position(u64),
}

impl Commit {
    /// Joins it to the last of `commits` where it can.
    pub fn add_to(self, commits: &mut Vec<Self>) {
        match (commits.last_mut(), &self) {
            (Some(latest @ Self::Position(_)), Self::Position(_)) => *latest = self,
            (
                Some(Self::Gtids { source, last, .. }),
                Self::Gtids { source: next_source, first, last: next_last },
            ) if source == next_source && *last + 1 == *first => *last = *next_last,
            _ => commits.push(self),
        }
    }
}

/// The database's state at one moment.
pub(super) struct Mark {
    /// The end of its log.
    pub position: u64,
    /// Changes whenever the plan may have.
    pub fingerprint: String,
}

/// The log, as it is being read into an inbox.
pub(super) struct Stream {
    /// PostgreSQL's slot, which a successor can copy.
    pub slot: Option<String>,
    /// Ends only with a failure.
    pub reader: AbortOnDropHandle<Failure>,
}

impl Source {
    pub async fn connect(driver: &Driver) -> Result<Self, Failure> {
        connect_in_time(async {
            Ok(match driver {
                Driver::Postgres(it) => Self::Postgres(postgres::Source::connect(it).await?.into()),
                Driver::MySql(it) => Self::MySql(mysql::Source::connect(it).await?.into()),
                Driver::Sqlite(it) => Self::Sqlite(it.watch().await?),
            })
        })
        .await
    }

    /// Tells this server from others that have had its address.
    pub fn identity(&self) -> &str {
        match self {
            Self::Postgres(source) => &source.identity,
            Self::MySql(source) => &source.identity,
            Self::Sqlite(_) => "",
        }
    }

    /// The longest that a session should leave between two marks.
    pub fn mark_interval(&self) -> Option<Duration> {
        matches!(self, Self::Sqlite(_)).then_some(SQLITE_POLL_INTERVAL)
    }

    pub async fn plan(&mut self, subjects: &[Subject]) -> Result<Plan, Failure> {
        match self {
            Self::Postgres(source) => source.plan(subjects).await,
            Self::MySql(source) => source.plan(subjects).await,
            // Any commit changes every subject's shape, and so clears it.
            Self::Sqlite(watcher) => {
                let shapes = vec![watcher.version().await?; subjects.len()];
                Ok(Plan { shapes, ..Plan::default() })
            }
        }
    }

    /// Whether a connection for the log is let in. It reads nothing.
    pub async fn try_streaming(&mut self) -> Result<(), Failure> {
        match self {
            Self::Postgres(source) => source.try_streaming().await,
            Self::MySql(source) => source.try_streaming().await,
            Self::Sqlite(_) => Ok(()),
        }
    }

    /// Reads the log from about now. `slot` is that of a predecessor, who may still be running.
    pub async fn stream(
        &mut self,
        slot: Option<&str>,
        inbox: Arc<Inbox>,
    ) -> Result<Stream, Failure> {
        match self {
            Self::Postgres(source) => source.stream(slot, inbox).await,
            Self::MySql(source) => source.stream(inbox).await,
            Self::Sqlite(_) => {
                Ok(Stream { slot: None, reader: AbortOnDropHandle::new(tokio::spawn(pending())) })
            }
        }
    }

    /// The transactions under way that the stream may never show. Once they are visible or gone, a
    /// clear leaves nothing out.
    pub async fn stragglers(&mut self) -> Result<Vec<Commit>, Failure> {
        match self {
            Self::Postgres(source) => source.stragglers().await,
            Self::MySql(source) => source.stragglers().await,
            Self::Sqlite(_) => Ok(Vec::new()),
        }
    }

    /// Removes from `commits` those that every new reader sees.
    pub async fn keep_invisible(&mut self, commits: &mut Vec<Commit>) -> Result<(), Failure> {
        match self {
            _ if commits.is_empty() => Ok(()),
            Self::Postgres(source) => source.keep_invisible(commits).await,
            Self::MySql(source) => source.keep_invisible(commits).await,
            Self::Sqlite(_) => Ok(()),
        }
    }

    pub async fn mark(&mut self) -> Result<Mark, Failure> {
        match self {
            Self::Postgres(source) => source.mark().await,
            Self::MySql(source) => source.mark().await,
            Self::Sqlite(watcher) => {
                Ok(Mark { position: 0, fingerprint: watcher.version().await? })
            }
        }
    }

    /// Has the database send the end of its log, if it is holding that back.
    pub async fn flush(&mut self) -> Result<(), Failure> {
        match self {
            Self::Postgres(source) => source.flush().await,
            Self::MySql(_) | Self::Sqlite(_) => Ok(()),
        }
    }

    /// Says goodbye, without which the server would log a warning.
    pub async fn close(self) {
        let close = async {
            match self {
                Self::Postgres(source) => source.close().await,
                Self::MySql(source) => source.close().await,
                Self::Sqlite(_) => {}
            }
        };
        let _ = tokio::time::timeout(ANSWER_TIMEOUT, close).await;
    }
}

pub(super) async fn answer_in_time<T>(
    question: impl Future<Output = Result<T, Failure>>,
) -> Result<T, Failure> {
    let late = |_| Failure::Unreachable(format!("no answer within {ANSWER_TIMEOUT:?}"));
    tokio::time::timeout(ANSWER_TIMEOUT, question).await.map_err(late)?
}

/// For an answer or an event that isn't as the database documents it.
pub(super) fn garbled(what: &str) -> Failure {
    Failure::Unreachable(format!("the database sent {what} that Seawall can't read"))
}
