//! Notices that anything was committed to the file.

use tokio::task::spawn_blocking;

use super::{Connection, Driver};
use crate::Failure;

pub(crate) struct Watcher(Connection);

impl Driver {
    pub(crate) async fn watch(&self) -> Result<Watcher, Failure> {
        self.connect().await.map(Watcher)
    }
}

impl Watcher {
    /// A text that differs from every earlier one if there has been a commit since that.
    pub(crate) async fn version(&self) -> Result<String, Failure> {
        let file = self.0.file.clone();
        spawn_blocking(move || file.lock().version()).await?
    }
}
