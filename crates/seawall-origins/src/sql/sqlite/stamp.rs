//! Notices that a file was written or replaced.

use std::io;
use std::path::Path;

/// What changes when a file is written or replaced.
#[derive(Clone, Copy, PartialEq)]
pub(super) struct Stamp {
    pub identity: Identity,
    length: u64,
    changed: Time,
}

/// What tells a file from another that takes its name.
#[cfg(unix)]
pub(super) type Identity = (u64, u64);
#[cfg(not(unix))]
pub(super) type Identity = Time;

#[cfg(unix)]
type Time = (i64, i64);
#[cfg(not(unix))]
type Time = Option<std::time::SystemTime>;

impl Stamp {
    pub fn of(path: &Path) -> io::Result<Self> {
        let file = path.metadata()?;
        #[cfg(unix)]
        let (identity, changed) = {
            use std::os::unix::fs::MetadataExt;
            ((file.dev(), file.ino()), (file.ctime(), file.ctime_nsec()))
        };
        #[cfg(not(unix))]
        let (identity, changed) = (file.created().ok(), file.modified().ok());
        Ok(Self { identity, length: file.len(), changed })
    }
}
