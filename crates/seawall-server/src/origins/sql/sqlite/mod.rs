//! SQLite: a file that is opened for reading only, and queried on blocking threads.

mod sql;

use std::fs::Metadata;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use parking_lot::Mutex;
use rusqlite::types::{Assign, Null, ValueRef};
use rusqlite::{ErrorCode, OpenFlags, ToSql};
pub(super) use sql::{TABLES, batch, describe};
use tokio::sync::mpsc;
use tokio::task::{JoinError, spawn_blocking};

use super::json::{Cell, Shaper};
use super::statement::{Parameter, Row, Rows, Shape, Statement};
use crate::origins::Failure;

/// How many of SQLite's instructions run between looks at whether to stop.
const STEPS_BETWEEN_LOOKS: i32 = 4096;

/// Rows leave the blocking thread in chunks of about this many bytes, since waking a thread costs
/// more than a row.
const CHUNK_SIZE: usize = 64 << 10;

/// A connection notices that the schema has changed only when it runs a statement.
const READ_SCHEMA: &str = "SELECT 1 FROM sqlite_schema WHERE FALSE";

pub(crate) struct Driver {
    path: PathBuf,
}

impl Driver {
    pub(super) fn new(path: &Path) -> Self {
        Self { path: path.to_owned() }
    }

    pub(super) async fn connect(&self) -> Result<Connection, Failure> {
        let path = self.path.clone();
        spawn_blocking(move || Connection::open(path)).await?
    }
}

pub(super) struct Connection {
    file: Arc<Mutex<File>>,
    dropped: Arc<AtomicBool>,
}

struct File {
    sqlite: rusqlite::Connection,
    path: PathBuf,
    identity: Option<Identity>,
}

impl Connection {
    fn open(path: PathBuf) -> Result<Self, Failure> {
        let identity = path.metadata().map(identity).map_err(|error| {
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
        let dropped = Arc::<AtomicBool>::default();
        let stop = dropped.clone();
        sqlite.progress_handler(STEPS_BETWEEN_LOOKS, Some(move || stop.load(Ordering::Relaxed)))?;
        Ok(Self { file: Arc::new(Mutex::new(File { sqlite, path, identity })), dropped })
    }

    pub(super) async fn run(&mut self, statement: &Statement, rows: &Rows) -> Result<(), Failure> {
        let (file, statement) = (self.file.clone(), statement.clone());
        let (sender, mut chunks) = mpsc::channel(1);
        let reading = spawn_blocking(move || file.lock().read(&statement, &sender));
        while let Some(chunk) = chunks.recv().await {
            for row in chunk {
                rows.send(row).await;
            }
        }
        reading.await?
    }
}

impl Drop for Connection {
    fn drop(&mut self) {
        self.dropped.store(true, Ordering::Relaxed);
    }
}

impl File {
    fn read(&self, statement: &Statement, chunks: &mpsc::Sender<Vec<Row>>) -> Result<(), Failure> {
        // An open connection would go on reading the old file.
        if self.path.metadata().ok().map(identity) != Some(self.identity) {
            return Err(Failure::Unreachable("the database file was replaced".into()));
        }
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
            let row = shaper.row(
                holds_json
                    .iter()
                    .enumerate()
                    .map(|(at, holds_json)| cell(row.get_ref_unwrap(at), *holds_json)),
            );
            size += size_of::<Row>() + row.iter().flatten().map(String::len).sum::<usize>();
            chunk.push(row);
            if size >= CHUNK_SIZE {
                send(std::mem::take(&mut chunk))?;
                size = 0;
            }
        }
        send(chunk)
    }
}

fn cell(value: ValueRef<'_>, holds_json: bool) -> Cell<'_> {
    match value {
        ValueRef::Null => Cell::Null,
        ValueRef::Integer(number) => Cell::number(number),
        ValueRef::Real(number) => Cell::float(number),
        ValueRef::Text(text) => Cell::text(text, holds_json),
        ValueRef::Blob(bytes) => Cell::bytes(bytes),
    }
}

/// What tells a file from another that takes its name.
#[cfg(unix)]
type Identity = u64;
#[cfg(not(unix))]
type Identity = std::time::SystemTime;

fn identity(file: Metadata) -> Option<Identity> {
    #[cfg(unix)]
    return Some(std::os::unix::fs::MetadataExt::ino(&file));
    #[cfg(not(unix))]
    return file.created().ok();
}

impl ToSql for Parameter {
    fn to_sql(&self, slot: Assign) -> rusqlite::Result<()> {
        match self {
            Self::Null => Null.to_sql(slot),
            Self::Int(number) => match i64::try_from(*number) {
                Ok(number) => number.to_sql(slot),
                Err(_) => number.to_string().to_sql(slot),
            },
            Self::Text(text) => text.to_sql(slot),
        }
    }
}

impl From<rusqlite::Error> for Failure {
    fn from(error: rusqlite::Error) -> Self {
        // Its own text would quote the whole statement.
        if let rusqlite::Error::SqlInputError { msg, .. } = error {
            return Self::Mistake(msg);
        }
        let text = error.to_string();
        match error.sqlite_error_code() {
            Some(ErrorCode::Unknown) if text.starts_with("no such") => Self::Mistake(text),
            Some(ErrorCode::Unknown | ErrorCode::TooBig | ErrorCode::TypeMismatch) => {
                Self::Data(text)
            }
            Some(
                ErrorCode::NotADatabase
                | ErrorCode::CannotOpen
                | ErrorCode::ReadOnly
                | ErrorCode::PermissionDenied,
            ) => Self::Barred(text),
            None => Self::Mistake(text),
            Some(_) => Self::Busy(text),
        }
    }
}

impl From<JoinError> for Failure {
    fn from(error: JoinError) -> Self {
        Self::Unreachable(error.to_string())
    }
}
