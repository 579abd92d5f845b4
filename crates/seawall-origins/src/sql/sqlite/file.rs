//! An open database file. Every function here blocks.

use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use percent_encoding::{NON_ALPHANUMERIC, percent_encode};
use rusqlite::{OpenFlags, ffi};
use tokio::sync::mpsc;

use super::stamp::Stamp;
use super::values::cell;
use super::wal::Wal;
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

/// How often a reader looks again while the application builds its `-shm` file, and the pause.
const SHM_TRIES: u32 = 200;
const SHM_PAUSE: Duration = Duration::from_millis(5);

pub(super) struct File {
    sqlite: rusqlite::Connection,
    journal: Journal,
    path: PathBuf,
    stamp: Stamp,
    stopped: Arc<AtomicBool>,
    /// Tells this opening of the file from others, each of which counts its commits anew.
    opening: u64,
}

enum Journal {
    Rollback,
    /// The `-wal` and `-shm` files exist, and SQLite uses them.
    Wal {
        _held: Arc<Wal>,
    },
    /// They didn't when the database was opened, so SQLite was told that it never changes.
    WalWithoutFiles(Arc<Wal>),
}

impl Journal {
    fn of(path: &Path, stamp: Stamp) -> Result<Self, Failure> {
        match Wal::hold(path, stamp.identity)? {
            None => Ok(Self::Rollback),
            Some(wal) if wal.has_unindexed_changes() => Err(Failure::Barred(
                "its -wal file has changes, but no -shm file; let the application open it once"
                    .into(),
            )),
            Some(wal) if wal.has_files() => Ok(Self::Wal { _held: wal }),
            Some(wal) => Ok(Self::WalWithoutFiles(wal)),
        }
    }

    fn open(&self, path: &Path) -> rusqlite::Result<rusqlite::Connection> {
        let path = percent_encode(path.as_os_str().as_encoded_bytes(), NON_ALPHANUMERIC);
        let options = if matches!(self, Self::WalWithoutFiles(_)) { "?immutable=1" } else { "" };
        let flags = OpenFlags::SQLITE_OPEN_READ_ONLY
            | OpenFlags::SQLITE_OPEN_NO_MUTEX
            | OpenFlags::SQLITE_OPEN_URI;
        let sqlite = rusqlite::Connection::open_with_flags(format!("file:{path}{options}"), flags)?;
        // The application's first connection builds the `-shm` file anew. A reader that may not
        // write to it gets an error meanwhile, where any other would wait.
        for _ in 0..SHM_TRIES {
            match sqlite.execute_batch(READ_SCHEMA).map_err(|it| it.sqlite_extended_error_code()) {
                Err(Some(ffi::SQLITE_READONLY_RECOVERY)) => std::thread::sleep(SHM_PAUSE),
                _ => break,
            }
        }
        sqlite.execute_batch(READ_SCHEMA).map(|()| sqlite)
    }
}

impl File {
    /// Setting `stopped` interrupts its query.
    pub(super) fn open(path: PathBuf, stopped: Arc<AtomicBool>) -> Result<Self, Failure> {
        let stamp = Stamp::of(&path).map_err(|error| {
            Failure::Barred(format!(
                "can't open {} ({error}); correct the path after sqlite://",
                path.display()
            ))
        })?;
        let opened =
            Journal::of(&path, stamp).and_then(|journal| Ok((journal.open(&path)?, journal)));
        let remedy = format!("check that {} is a SQLite database that may be read", path.display());
        let (mut sqlite, journal) = opened.map_err(|failure| failure.in_connecting(remedy))?;
        let stop = stopped.clone();
        sqlite.progress_handler(STEPS_BETWEEN_LOOKS, Some(move || stop.load(Ordering::Relaxed)))?;
        Ok(Self { sqlite, journal, path, stamp, stopped, opening: fastrand::u64(..) })
    }

    pub(super) fn reads_block_writes(&self) -> bool {
        matches!(self.journal, Journal::Rollback)
    }

    /// Changes with every commit.
    pub(super) fn version(&mut self) -> Result<String, Failure> {
        self.follow_path()?;
        let commits: i64 = self.sqlite.query_row("PRAGMA data_version", [], |row| row.get(0))?;
        Ok(format!("{} {commits}", self.opening))
    }

    pub(super) fn read(
        &mut self,
        statement: &Statement,
        chunks: &mpsc::Sender<Vec<Row>>,
    ) -> Result<(), Failure> {
        self.follow_path()?;
        let outcome = self.read_rows(statement, chunks);
        outcome.or_else(|failure| self.check_snapshot().and(Err(failure)))
    }

    /// Without its `-shm` file, no lock keeps a checkpoint from changing pages under a query.
    fn check_snapshot(&self) -> Result<(), Failure> {
        match self.journal {
            Journal::WalWithoutFiles(_) if Stamp::of(&self.path).ok() != Some(self.stamp) => {
                Err(Failure::Unreachable("the database file changed while it was read".into()))
            }
            _ => Ok(()),
        }
    }

    fn read_rows(
        &self,
        statement: &Statement,
        chunks: &mpsc::Sender<Vec<Row>>,
    ) -> Result<(), Failure> {
        let send = |chunk| {
            self.check_snapshot()?;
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
                let cell = cell(row.get_ref_unwrap(at));
                if *holds_json { cell.embedded() } else { cell }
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
        let now = Stamp::of(&self.path).ok();
        // This empties the pool before the new file is opened. Both files have the same `-shm`, and
        // closing the old one later would drop this process's locks on it.
        if now.is_none_or(|now| now.identity != self.stamp.identity) {
            return Err(Failure::Unreachable("the database file was replaced".into()));
        }
        let has_gained_files =
            matches!(&self.journal, Journal::WalWithoutFiles(wal) if wal.has_files());
        if has_gained_files || now != Some(self.stamp) {
            *self = Self::open(self.path.clone(), self.stopped.clone())?;
        }
        Ok(())
    }
}
