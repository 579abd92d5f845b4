//! The store, less whatever in it may be older than an invalidation that this process has made.

use std::sync::Arc;

use super::shared::Shared;
use crate::store::{Read, StoreError, Version, Write, Written};

#[derive(Clone)]
pub(super) struct CheckedStore(pub Arc<Shared>);

impl CheckedStore {
    pub async fn read(&self, key: &str) -> Result<Read, StoreError> {
        loop {
            let connection = self.check(key).await?;
            let read = self.0.store.read(key).await?;
            if !self.has_reconnected(key, connection) {
                return Ok(read);
            }
        }
    }

    pub async fn swap(
        &self,
        key: &str,
        expected: Option<&Version>,
        write: Write,
    ) -> Result<Option<Written>, StoreError> {
        let connection = self.check(key).await?;
        let written = self.0.store.swap(key, expected, write).await?;
        match self.has_reconnected(key, connection) {
            true => Err(StoreError::Unreachable("the node was replaced during a write".into())),
            false => Ok(written),
        }
    }

    /// Fails if the key's record is one that this process has yet to delete. A node with a new
    /// connection may have lost earlier deletions too, so its check is waited for.
    async fn check(&self, key: &str) -> Result<u64, StoreError> {
        let Shared { store, nodes, invalidator, .. } = &*self.0;
        let connection = nodes.latest_connection();
        if !nodes.are_all_checked() && !Box::pin(nodes.checked(store.node_of(key))).await {
            return Err(StoreError::Unreachable("the node was lost again before its check".into()));
        }
        if invalidator.is_pending(key) {
            return Err(StoreError::Unreachable("an invalidation of the key is pending".into()));
        }
        Ok(connection)
    }

    /// Whether a call may have gone over a connection that [`check`](Self::check) didn't know of.
    fn has_reconnected(&self, key: &str, connection: u64) -> bool {
        let Shared { store, nodes, .. } = &*self.0;
        nodes.latest_connection() != connection
            && nodes.has_connected_since(store.node_of(key), connection)
    }
}
