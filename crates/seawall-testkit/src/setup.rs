//! Running the programs that set a database up.

use std::path::{Path, PathBuf};

use crate::{Process, eventually};

impl Process {
    /// Waits for the process to end. Panics with its output unless it succeeded.
    pub async fn succeed(mut self) {
        eventually("the program ends", async || self.exit_status().is_some()).await;
        assert!(self.exit_status().unwrap().success(), "{}", self.output());
    }
}

/// A program that may be in `/usr/sbin`, which is only on root's path.
pub(crate) fn system_program(name: &str) -> PathBuf {
    Some(Path::new("/usr/sbin").join(name)).filter(|path| path.exists()).unwrap_or(name.into())
}
