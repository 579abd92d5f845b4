//! Reads a database in WAL mode without creating its `-wal` and `-shm` files.
//!
//! They exist only while some program has the database open, and SQLite creates them even to read.
//! If Seawall did, they would be its user's, and the application could no longer write. So where
//! they are missing, Seawall reads the database file alone, which then holds all the data.
//!
//! Looking for them first isn't enough:
//!
//! 1. Seawall sees that they exist.
//! 2. The application closes its last connection, which deletes them.
//! 3. Seawall opens the database, which creates them.
//!
//! Step 2 needs an exclusive lock on the database file, so a [`Wal`] holds a shared one, as every
//! reader in WAL mode does. That blocks no write.

use std::path::{Path, PathBuf};
use std::sync::{Arc, Weak};

use parking_lot::Mutex;
use rusqlite::{Connection, OpenFlags, ffi};

use super::stamp::Identity;

/// SQLite would make a second `Wal` of one file wait for the first, so connections share them.
static HELD: Mutex<Vec<(Identity, Weak<Wal>)>> = Mutex::new(Vec::new());

/// Keeps a database's `-wal` and `-shm` files from being deleted.
pub(super) struct Wal {
    _lock_holder: Mutex<Connection>,
    /// With links resolved, since the two files are beside the real one.
    path: PathBuf,
}

impl Wal {
    /// `None` if the database isn't in WAL mode.
    pub fn hold(path: &Path, identity: Identity) -> rusqlite::Result<Option<Arc<Self>>> {
        // Elsewhere files take their folder's permissions, and the lock below would be exclusive.
        if !cfg!(unix) {
            return Ok(None);
        }
        let mut held = HELD.lock();
        held.retain(|(_, wal)| wal.strong_count() > 0);
        if let Some(wal) = held.iter().filter(|it| it.0 == identity).find_map(|it| it.1.upgrade()) {
            return Ok(Some(wal));
        }
        // Only SQLite may open the file: closing any other handle would drop this process's locks.
        // In exclusive mode it takes the shared lock and keeps it. If it then finds a database in
        // WAL mode, it asks for a write lock before it creates anything, and a read-only file
        // can't have one.
        let sqlite = Connection::open_with_flags(path, OpenFlags::SQLITE_OPEN_READ_ONLY)?;
        match sqlite.execute_batch("PRAGMA locking_mode = EXCLUSIVE; PRAGMA schema_version") {
            Err(error) if error.sqlite_extended_error_code() == Some(ffi::SQLITE_IOERR_LOCK) => {
                let path = path.canonicalize().unwrap_or_else(|_| path.to_owned());
                let wal = Arc::new(Self { _lock_holder: Mutex::new(sqlite), path });
                held.push((identity, Arc::downgrade(&wal)));
                Ok(Some(wal))
            }
            outcome => outcome.map(|()| None),
        }
    }

    /// Whether both files exist. If they do, they stay.
    pub fn has_files(&self) -> bool {
        self.beside("-shm").exists() && self.beside("-wal").exists()
    }

    /// Whether there are changes that only a `-shm` file could index, as in a copy made without it.
    pub fn has_unindexed_changes(&self) -> bool {
        // In this order, since a writer creates `-shm` before it writes.
        self.beside("-wal").metadata().is_ok_and(|log| log.len() > 0) && !self.has_files()
    }

    fn beside(&self, suffix: &str) -> PathBuf {
        let mut name = self.path.clone().into_os_string();
        name.push(suffix);
        name.into()
    }
}
