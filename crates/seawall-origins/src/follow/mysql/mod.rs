//! The binlog of MySQL and MariaDB.
//!
//! They differ in how they tell that a logged transaction is visible. MySQL adds its GTID to
//! `gtid_executed`, and MariaDB moves `Binlog_snapshot_position` past it.

mod binlog;
mod cascade;
mod catalog;
mod setup;
mod values;

use std::sync::Arc;

use tokio_util::task::AbortOnDropHandle;

use super::Subject;
use super::inbox::Inbox;
use super::plan::Plan;
use super::source::{Commit, Mark, Stream, answer_in_time, garbled};
use crate::Failure;
use crate::sql::mysql::{Driver, Primary};

/// The heartbeat, in nanoseconds, lets the server notice that a follower has died, and the time-out
/// that it is paused. Each server ignores the other's variables.
const STREAM_SETTINGS: &str = "SET net_write_timeout = 10, @mariadb_slave_capability = 4, \
    @master_binlog_checksum = @@global.binlog_checksum, \
    @source_binlog_checksum = @@global.binlog_checksum, \
    @master_heartbeat_period = 1000000000, @source_heartbeat_period = 1000000000";

#[derive(Clone, Copy, PartialEq)]
enum Flavor {
    MySql,
    MariaDb,
}

pub(super) struct Source {
    driver: Driver,
    primary: Primary,
    pub identity: String,
    flavor: Flavor,
    /// The statement that shows where the binlog ends.
    show_end: &'static str,
    last_mark: u64,
}

/// A place in the binlog.
#[derive(Clone)]
struct Place {
    file: String,
    offset: u64,
}

impl Place {
    /// Orders places as one number: the file's own, and then the offset.
    fn position(&self) -> u64 {
        let number = self.file.rsplit('.').next().and_then(|number| number.parse::<u64>().ok());
        (number.unwrap_or(0) << 36) + self.offset
    }
}

impl Source {
    pub async fn connect(driver: &Driver) -> Result<Self, Failure> {
        let mut primary = driver.connect_to_primary().await?;
        let sql = "SELECT CONCAT_WS(' ', @@server_id, @@hostname, @@port), VERSION()";
        let [identity, version] = one_row(&mut primary, sql).await?;
        let flavor = if version.contains("MariaDB") { Flavor::MariaDb } else { Flavor::MySql };
        let numbers = Vec::from_iter(version.split('.').map_while(|it| it.parse::<u32>().ok()));
        let show_end = match flavor {
            Flavor::MySql if numbers >= vec![8, 2] => "SHOW BINARY LOG STATUS",
            _ => "SHOW MASTER STATUS",
        };
        Ok(Self { driver: driver.clone(), primary, identity, flavor, show_end, last_mark: 0 })
    }

    pub async fn plan(&mut self, subjects: &[Subject]) -> Result<Plan, Failure> {
        let catalog =
            catalog::read(&mut self.primary, self.flavor, self.show_end, subjects).await?;
        Ok(setup::plan(&catalog, subjects))
    }

    pub async fn try_streaming(&mut self) -> Result<(), Failure> {
        let (mut connection, _) = self.open_stream().await?;
        answer_in_time(async { connection.read_event().await.map(drop) }).await?;
        connection.close().await;
        Ok(())
    }

    pub async fn stream(&mut self, inbox: Arc<Inbox>) -> Result<Stream, Failure> {
        let (connection, start) = self.open_stream().await?;
        let reading = binlog::read(connection, self.flavor, start, inbox);
        Ok(Stream { slot: None, reader: AbortOnDropHandle::new(tokio::spawn(reading)) })
    }

    async fn open_stream(&mut self) -> Result<(Primary, Place), Failure> {
        let Self { mut primary, identity, .. } = Self::connect(&self.driver).await?;
        if identity != self.identity {
            return Err(Failure::Barred(
                "two connections reached different servers; set `follow` to the URL of the primary"
                    .into(),
            ));
        }
        let start = match self.flavor {
            Flavor::MariaDb => self.visible_end().await?,
            Flavor::MySql => self.end().await?,
        };
        let offset = u32::try_from(start.offset)
            .map_err(|_| Failure::Busy("the binlog's file is over 4 GiB".into()))?;
        answer_in_time(primary.run(STREAM_SETTINGS)).await?;
        answer_in_time(primary.request_binlog(&start.file, offset)).await?;
        Ok((primary, start))
    }

    /// MariaDB's stream begins where the visible transactions end. MySQL's begins at the end of the
    /// log, and a transaction owns its GTID from being logged until it is visible.
    pub async fn stragglers(&mut self) -> Result<Vec<Commit>, Failure> {
        if self.flavor == Flavor::MariaDb {
            return Ok(Vec::new());
        }
        let [owned] = one_row(&mut self.primary, "SELECT @@global.gtid_owned").await?;
        Ok(owned_gtids(&owned))
    }

    pub async fn keep_invisible(&mut self, commits: &mut Vec<Commit>) -> Result<(), Failure> {
        if self.flavor == Flavor::MariaDb {
            let visible = self.visible_end().await?.position();
            commits.retain(|commit| matches!(commit, Commit::Position(at) if *at > visible));
            return Ok(());
        }
        let gtids = commits.iter().filter_map(|commit| match commit {
            Commit::Gtids { source, first, last } => Some(format!("{source}:{first}-{last}")),
            _ => None,
        });
        let gtids = catalog::literal(&Vec::from_iter(gtids).join(","));
        let sql = format!("SELECT GTID_SUBSET({gtids}, @@global.gtid_executed)");
        if one_row(&mut self.primary, &sql).await? == ["1"] {
            commits.clear();
        }
        Ok(())
    }

    /// Changes to tables' definitions come in the log, so the fingerprint has only the settings.
    pub async fn mark(&mut self) -> Result<Mark, Failure> {
        let position = self.end().await?.position();
        if position < std::mem::replace(&mut self.last_mark, position) {
            return Err(Failure::Unreachable("the binlog was reset".into()));
        }
        let settings = catalog::settings(&mut self.primary, self.flavor).await?;
        Ok(Mark { position, fingerprint: format!("{settings:?}") })
    }

    async fn end(&mut self) -> Result<Place, Failure> {
        match answer_in_time(self.primary.rows(self.show_end)).await?.pop().as_deref() {
            Some([file, offset, ..]) => place(file, offset),
            _ => Err(Failure::Barred("the binlog is off".into())),
        }
    }

    async fn visible_end(&mut self) -> Result<Place, Failure> {
        let sql = "SHOW STATUS LIKE 'Binlog\\_snapshot\\_%'";
        match &answer_in_time(self.primary.rows(sql)).await?.concat()[..] {
            [_, file, _, offset] => place(file, offset),
            _ => Err(garbled("a position")),
        }
    }

    pub async fn close(self) {
        self.primary.close().await;
    }
}

fn place(file: &str, offset: &str) -> Result<Place, Failure> {
    Ok(Place { file: file.to_owned(), offset: offset.parse().map_err(|_| garbled("a position"))? })
}

async fn one_row<const N: usize>(primary: &mut Primary, sql: &str) -> Result<[String; N], Failure> {
    let row = answer_in_time(primary.rows(sql)).await?.pop();
    row.and_then(|row| row.try_into().ok()).ok_or_else(|| garbled("an answer"))
}

/// Reads a text such as `UUID:5#11:6#12,UUID:TAG:1#13`, in which `#` precedes a thread's id.
fn owned_gtids(text: &str) -> Vec<Commit> {
    let mut commits = Vec::new();
    for set in text.split(',') {
        let mut parts = set.trim().split(':');
        let uuid = parts.next().unwrap_or_default();
        let mut source = uuid.to_owned();
        for part in parts {
            match part.split('#').next().and_then(|number| number.parse().ok()) {
                Some(number) => commits.push(Commit::Gtids {
                    source: source.clone(),
                    first: number,
                    last: number,
                }),
                None => source = format!("{uuid}:{part}"),
            }
        }
    }
    commits
}
