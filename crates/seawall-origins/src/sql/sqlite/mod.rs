//! SQLite: a file that is opened for reading only, and queried on blocking threads.

mod file;
mod readers;
mod sql;
mod stamp;
mod values;
mod wal;
mod watcher;

use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use file::File;
use parking_lot::Mutex;
use readers::Readers;
use rusqlite::ErrorCode;
pub(super) use sql::{TABLES, batch, describe, describe_table};
use tokio::sync::mpsc;
use tokio::task::{JoinError, spawn_blocking};
pub(super) use values::parameters;
pub(crate) use watcher::Watcher;

use super::statement::{Rows, Statement};
use crate::Failure;

pub struct Driver {
    path: PathBuf,
    readers: Arc<Readers>,
}

impl Driver {
    pub(super) fn new(path: &Path) -> Self {
        Self { path: path.to_owned(), readers: Arc::default() }
    }

    pub(super) async fn connect(&self) -> Result<Connection, Failure> {
        let (path, readers) = (self.path.clone(), self.readers.clone());
        spawn_blocking(move || Connection::open(path, readers)).await?
    }
}

pub(super) struct Connection {
    file: Arc<Mutex<File>>,
    readers: Arc<Readers>,
    dropped: Arc<AtomicBool>,
}

impl Connection {
    fn open(path: PathBuf, readers: Arc<Readers>) -> Result<Self, Failure> {
        let dropped = Arc::<AtomicBool>::default();
        Ok(Self {
            file: Arc::new(Mutex::new(File::open(path, dropped.clone())?)),
            readers,
            dropped,
        })
    }

    pub(super) async fn run(&mut self, statement: &Statement, rows: &Rows) -> Result<(), Failure> {
        let (file, readers, statement) =
            (self.file.clone(), self.readers.clone(), statement.clone());
        let (sender, mut chunks) = mpsc::channel(1);
        let reading = spawn_blocking(move || {
            let mut file = file.lock();
            if file.reads_block_writes() {
                readers.in_turn(|| file.read(&statement, &sender))
            } else {
                file.read(&statement, &sender)
            }
        });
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
