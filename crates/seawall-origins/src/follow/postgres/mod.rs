//! PostgreSQL's logical replication, through a temporary slot.
//!
//! The server drops such a slot with its connection, so a dead Seawall holds no WAL.

mod catalog;
mod pgoutput;
mod setup;
mod stream;

use std::sync::Arc;
use std::time::Duration;

use tokio::time::sleep;
use tokio_util::task::AbortOnDropHandle;

use super::Subject;
use super::inbox::Inbox;
use super::plan::Plan;
use super::source::{Commit, Mark, Stream, answer_in_time, garbled};
use crate::sql::postgres::{Driver, Primary, Replication, literal};
use crate::{Failure, connect_in_time};

const PUBLICATION: &str = "seawall";

/// The first version with `pg_current_snapshot`.
const MIN_VERSION: u32 = 130_000;

/// The first two spell values as loads do. The last ends the slot of a process that is paused.
const STREAM_SETTINGS: &str = "SET bytea_output = hex; SET extra_float_digits = 3; \
    SET DateStyle = ISO; SET statement_timeout = 0; SET lock_timeout = 0; \
    SET wal_sender_timeout = '5s'";

/// Ends the slot of a process that dies while the slot waits to be made. It came with version 14.
const NOTICE_DEAD_CLIENT: &str = "SET client_connection_check_interval = '1s'";

pub(super) struct Source {
    primary: Primary,
    pub identity: String,
    user: String,
    version: u32,
    /// A query whose answer changes whenever the latest plan may have.
    fingerprint: String,
    slot: Option<String>,
}

impl Source {
    pub async fn connect(driver: &Driver) -> Result<Self, Failure> {
        let primary = driver.connect_to_primary().await?;
        let sql = "SELECT extract(epoch FROM pg_postmaster_start_time()), session_user, \
            current_setting('server_version_num')";
        let [identity, user, version] = one_row(&primary, sql).await?;
        let version = number(&version)?;
        if version < MIN_VERSION {
            return Err(Failure::Barred("following needs PostgreSQL 13 or later".into()));
        }
        Ok(Self { primary, identity, user, version, fingerprint: "''".into(), slot: None })
    }

    pub async fn plan(&mut self, subjects: &[Subject]) -> Result<Plan, Failure> {
        let catalog = catalog::read(&self.primary, self.version, subjects).await?;
        self.fingerprint = catalog.fingerprint_query();
        Ok(setup::plan(&catalog, subjects))
    }

    pub async fn try_streaming(&self) -> Result<(), Failure> {
        let tried = async {
            let mut connection = self.connect_for_stream(PUBLICATION).await?;
            answer_in_time(connection.run("IDENTIFY_SYSTEM")).await?;
            connection.close().await;
            Ok(())
        };
        let remedy = "if `url` is a pooler, set `follow` to the URL of the primary itself";
        tried.await.map_err(|failure: Failure| failure.in_connecting(remedy))
    }

    async fn connect_for_stream(&self, name: &str) -> Result<Replication, Failure> {
        connect_in_time(async {
            let mut connection = self.primary.replication(&self.user, name).await?;
            connection.run(STREAM_SETTINGS).await?;
            if self.version >= 140_000 {
                // Some systems lack the means, and refuse.
                let sql = format!(
                    "DO $$ BEGIN {NOTICE_DEAD_CLIENT}; \
                     EXCEPTION WHEN invalid_parameter_value THEN END $$"
                );
                connection.run(&sql).await?;
            }
            Ok(connection)
        })
        .await
    }

    /// Making a slot waits for every transaction that has written, and copying one doesn't.
    pub async fn stream(
        &mut self,
        predecessor: Option<&str>,
        inbox: Arc<Inbox>,
    ) -> Result<Stream, Failure> {
        let slot = format!("seawall_{:016x}", fastrand::u64(..));
        let copy = match predecessor.map(literal) {
            Some(old) => {
                let copy = format!("pg_copy_logical_replication_slot({old}, '{slot}', true)");
                self.open_slot(&slot, &copy).await.ok()
            }
            None => None,
        };
        let slot = if copy.is_some() { slot } else { format!("{slot}_new") };
        let connection = match copy {
            Some(connection) => connection,
            None => {
                let make =
                    format!("pg_create_logical_replication_slot('{slot}', 'pgoutput', true)");
                self.open_slot(&slot, &make).await?
            }
        };
        self.slot = Some(slot);
        let reader = AbortOnDropHandle::new(tokio::spawn(stream::read(connection, inbox)));
        Ok(Stream { slot: self.slot.clone(), reader })
    }

    async fn open_slot(&self, slot: &str, call: &str) -> Result<Replication, Failure> {
        // A name that nobody can foresee is in no list of synchronous standbys.
        let mut connection = self.connect_for_stream(slot).await?;
        let make = format!("SELECT {call}");
        let start = format!(
            "START_REPLICATION SLOT {slot} LOGICAL 0/0 \
             (proto_version '1', publication_names '{PUBLICATION}')"
        );
        // There is no telling how long that takes, so the other connection shows if the server lives.
        let server_dies = async {
            loop {
                sleep(Duration::from_secs(1)).await;
                one_row::<1>(&self.primary, "SELECT 1").await?;
            }
        };
        tokio::select! {
            started = connection.start(&make, &start) => started?,
            died = server_dies => return died,
        }
        Ok(connection)
    }

    /// A commit can precede the slot, and yet turn visible after the slot was made. Its id is below
    /// any that is drawn now.
    pub async fn stragglers(&self) -> Result<Vec<Commit>, Failure> {
        let [drawn] = one_row(&self.primary, "SELECT pg_current_xact_id()").await?;
        Ok(vec![Commit::XidsBelow(number(&drawn)?)])
    }

    /// The server sends only what is on disk, and may leave the end of its log in memory until the
    /// next commit. A transaction that merely draws an id is such a commit.
    pub async fn flush(&self) -> Result<(), Failure> {
        self.stragglers().await.map(drop)
    }

    pub async fn keep_invisible(&self, commits: &mut Vec<Commit>) -> Result<(), Failure> {
        let [text] = one_row(&self.primary, "SELECT pg_current_snapshot()").await?;
        let snapshot = Snapshot::parse(&text).ok_or_else(|| garbled("a snapshot"))?;
        commits.retain(|commit| !snapshot.sees(commit));
        Ok(())
    }

    /// The position is where the server inserts, since a commit can be visible before it is on disk.
    pub async fn mark(&self) -> Result<Mark, Failure> {
        let slot = self.slot.as_deref().unwrap_or_default();
        let sql = format!(
            "SELECT pg_current_wal_insert_lsn() - '0/0', ({}),
                 EXISTS (SELECT FROM pg_replication_slots WHERE slot_name = '{slot}')",
            self.fingerprint
        );
        let [position, fingerprint, has_slot] = one_row(&self.primary, &sql).await?;
        if has_slot != "t" {
            return Err(Failure::Unreachable("the server no longer has Seawall's slot".into()));
        }
        Ok(Mark { position: number(&position)?, fingerprint })
    }

    pub async fn close(self) {
        self.primary.close().await;
    }
}

async fn one_row<const N: usize>(primary: &Primary, sql: &str) -> Result<[String; N], Failure> {
    let row = answer_in_time(primary.rows(sql)).await?.pop();
    row.and_then(|row| row.try_into().ok()).ok_or_else(|| garbled("an answer"))
}

fn number<N: std::str::FromStr>(text: &str) -> Result<N, Failure> {
    text.parse().map_err(|_| garbled("a number"))
}

/// Which transactions a reader sees: those below `end` that aren't `running`.
struct Snapshot {
    oldest_running: u64,
    end: u64,
    running: Vec<u64>,
}

impl Snapshot {
    /// Reads a text such as `10:20:10,14`.
    fn parse(text: &str) -> Option<Self> {
        let mut ids = text.split([':', ',']).filter(|id| !id.is_empty()).map(|id| id.parse().ok());
        Some(Self {
            oldest_running: ids.next()??,
            end: ids.next()??,
            running: ids.collect::<Option<_>>()?,
        })
    }

    fn sees(&self, commit: &Commit) -> bool {
        match *commit {
            Commit::Xid(xid) => {
                // The log leaves out the epoch, so the id is the nearest one with these low bits.
                let offset = xid.wrapping_sub(self.end as u32) as i32;
                offset < 0 && !self.running.contains(&self.end.wrapping_add_signed(offset.into()))
            }
            Commit::XidsBelow(end) => self.oldest_running >= end,
            Commit::Gtids { .. } | Commit::Position(_) => true,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_snapshot_judges_ids_on_both_sides_of_a_new_epoch() {
        let epoch = 1_u64 << 32;
        let text = format!("{0}:{1}:{0},{2}", epoch - 5, epoch + 10, epoch + 4);
        let snapshot = Snapshot::parse(&text).unwrap();
        let sees = |xid: u64| snapshot.sees(&Commit::Xid(xid as u32));
        assert!([epoch - 6, epoch - 4, epoch + 3, epoch + 9].into_iter().all(sees));
        assert!(![epoch - 5, epoch + 4, epoch + 10, epoch + 11].into_iter().any(sees));
        assert!(snapshot.sees(&Commit::XidsBelow(epoch - 5)));
        assert!(!snapshot.sees(&Commit::XidsBelow(epoch - 4)));
    }
}
