//! The store, less whatever in it may be older than an invalidation that this process has made.

use std::sync::Arc;

use super::shared::Shared;
use crate::entry::Content;
use crate::store::{Read, StoreError, Version, Write, Written};

#[derive(Clone)]
pub(super) struct CheckedStore(pub Arc<Shared>);

impl CheckedStore {
    pub async fn read(&self, key: &str) -> Result<Read, StoreError> {
        loop {
            let (connection, invalidation) = (self.check(key).await?, self.check_pending(key));
            let read = self.0.store.read(key).await?;
            // No retry of an invalidation is going to remove a set value.
            invalidation.or_else(|error| {
                read.record.as_ref().and_then(Content::of_set_value).map(drop).ok_or(error)
            })?;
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
        self.check_pending(key)?;
        let written = self.0.store.swap(key, expected, write).await?;
        match self.has_reconnected(key, connection) {
            true => Err(StoreError::Unreachable("the node was replaced during a write".into())),
            false => Ok(written),
        }
    }

    /// Fails if the key's record is one that this process has yet to delete.
    fn check_pending(&self, key: &str) -> Result<(), StoreError> {
        match self.0.invalidator.is_pending(key) {
            true => Err(StoreError::Unreachable("an invalidation of the key is pending".into())),
            false => Ok(()),
        }
    }

    /// A node with a new connection may have lost earlier deletions, so its check is waited for.
    async fn check(&self, key: &str) -> Result<u64, StoreError> {
        let Shared { store, nodes, .. } = &*self.0;
        let connection = nodes.latest_connection();
        if !nodes.are_all_checked() && !Box::pin(nodes.checked(store.node_of(key))).await {
            return Err(StoreError::Unreachable("the node was lost again before its check".into()));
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
