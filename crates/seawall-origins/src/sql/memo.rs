//! What a route has learnt of the schema, kept until the route is checked again.

use std::sync::Arc;

use parking_lot::Mutex;
use tokio::sync::OnceCell;

/// A value that is made on first use, since the database may be down at start-up.
pub(super) struct Memo<T>(Mutex<Arc<OnceCell<Arc<T>>>>);

impl<T> Memo<T> {
    pub(super) fn new() -> Self {
        Self(Mutex::default())
    }

    /// One caller at a time runs `make`, until it succeeds.
    pub(super) async fn get<E, F: Future<Output = Result<T, E>>>(
        &self,
        make: impl FnOnce() -> F,
    ) -> Result<Arc<T>, E> {
        let cell = self.0.lock().clone();
        cell.get_or_try_init(|| async { Box::pin(make()).await.map(Arc::new) }).await.cloned()
    }

    pub(super) fn forget(&self) {
        *self.0.lock() = Arc::default();
    }
}
