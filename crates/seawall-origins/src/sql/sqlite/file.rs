//! An open database file. All here blocks.

use std::fs::Metadata;
use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use rusqlite::OpenFlags;
use tokio::sync::mpsc;

use super::values::cell;
use crate::Failure;
use crate::sql::json::Shaper;
use crate::sql::statement::{Row, Shape, Statement};

/// How many of SQLite's instructions run between looks at whether to stop.
const STEPS_BETWEEN_LOOKS: i32 = 4096;

/// Rows leave the blocking thread in chunks of about this many bytes, since waking a thread costs
/// more than a row.
const CHUNK_SIZE: usize = 64 << 10;

/// A connection notices that the schema has changed only when it runs a statement.
const READ_SCHEMA: &str = "SELECT 1 FROM sqlite_schema WHERE FALSE";

pub(super) struct File {
    sqlite: rusqlite::Connection,
    path: PathBuf,
    stamp: Stamp,
    stopped: Arc<AtomicBool>,
}

impl File {
    /// Setting `stopped` interrupts its query.
    pub(super) fn open(path: PathBuf, stopped: Arc<AtomicBool>) -> Result<Self, Failure> {
        let stamp = path.metadata().map(stamp).map_err(|error| {
            Failure::Barred(format!(
                "can't open {} ({error}); correct the path after sqlite://",
                path.display()
            ))
        })?;
        let flags = OpenFlags::SQLITE_OPEN_READ_ONLY | OpenFlags::SQLITE_OPEN_NO_MUTEX;
        let opened = rusqlite::Connection::open_with_flags(&path, flags)
            .and_then(|sqlite| sqlite.execute_batch(READ_SCHEMA).map(|()| sqlite));
        let remedy = format!("check that {} is a SQLite database that may be read", path.display());
        let mut sqlite = opened.map_err(|error| Failure::from(error).in_connecting(remedy))?;
        let stop = stopped.clone();
        sqlite.progress_handler(STEPS_BETWEEN_LOOKS, Some(move || stop.load(Ordering::Relaxed)))?;
        Ok(Self { sqlite, path, stamp, stopped })
    }

    pub(super) fn read(
        &mut self,
        statement: &Statement,
        chunks: &mpsc::Sender<Vec<Row>>,
    ) -> Result<(), Failure> {
        self.follow_path()?;
        let send = |chunk| {
            chunks.blocking_send(chunk).map_err(|_| Failure::Busy("the query was stopped".into()))
        };
        let parameters = rusqlite::params_from_iter(&statement.parameters);
        if statement.shape == Shape::Columns {
            self.sqlite.execute_batch(READ_SCHEMA)?;
            let mut prepared = self.sqlite.prepare(&statement.sql)?;
            // Binding checks the number of parameters, and runs nothing.
            drop(prepared.query(parameters)?);
            let describe = |column: rusqlite::Column| {
                vec![Some(column.name().to_owned()), column.decl_type().map(str::to_owned)]
            };
            return send(prepared.columns().map(describe).collect());
        }
        let mut prepared = self.sqlite.prepare_cached(&statement.sql)?;
        let mut result = prepared.query(parameters)?;
        let (mut chunk, mut size, mut layout) = (Vec::new(), 0, None);
        while let Some(row) = result.next()? {
            // The first step may prepare the statement again, with other columns.
            let (shaper, holds_json) = layout.get_or_insert_with(|| {
                let is_json = |column: rusqlite::Column| {
                    column.decl_type().is_some_and(|name| name.eq_ignore_ascii_case("json"))
                };
                let holds_json: Vec<_> = row.as_ref().columns().map(is_json).collect();
                (Shaper::new(statement.shape, row.as_ref().column_names()), holds_json)
            });
            let row = shaper.row(holds_json.iter().enumerate().map(|(at, holds_json)| {
                cell(row.get_ref_unwrap(at), *holds_json, statement.shape)
            }));
            size += size_of::<Row>() + row.iter().flatten().map(String::len).sum::<usize>();
            chunk.push(row);
            if size >= CHUNK_SIZE {
                send(std::mem::take(&mut chunk))?;
                size = 0;
            }
        }
        send(chunk)
    }

    /// SQLite would go on reading a file that was replaced, or its cache of one that was overwritten.
    fn follow_path(&mut self) -> Result<(), Failure> {
        let now = self.path.metadata().ok().map(stamp);
        // This empties the pool before the new file is opened. Both files have the same `-shm`, and
        // closing the old one later would drop this process's locks on it.
        if now.is_none_or(|now| now.identity != self.stamp.identity) {
            return Err(Failure::Unreachable("the database file was replaced".into()));
        }
        if now != Some(self.stamp) {
            *self = Self::open(self.path.clone(), self.stopped.clone())?;
        }
        Ok(())
    }
}

/// What changes when a file is written or replaced.
#[derive(Clone, Copy, PartialEq)]
struct Stamp {
    identity: Identity,
    length: u64,
    changed: Time,
}

/// What tells a file from another that takes its name.
#[cfg(unix)]
type Identity = u64;
#[cfg(not(unix))]
type Identity = Time;

#[cfg(unix)]
type Time = (i64, i64);
#[cfg(not(unix))]
type Time = Option<std::time::SystemTime>;

fn stamp(file: Metadata) -> Stamp {
    #[cfg(unix)]
    let (identity, changed) = {
        use std::os::unix::fs::MetadataExt;
        (file.ino(), (file.ctime(), file.ctime_nsec()))
    };
    #[cfg(not(unix))]
    let (identity, changed) = (file.created().ok(), file.modified().ok());
    Stamp { identity, length: file.len(), changed }
}
