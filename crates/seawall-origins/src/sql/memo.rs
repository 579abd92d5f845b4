//! What a route has learnt of the schema, kept until the route is checked again.

use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use tokio::sync::OnceCell;
use tokio::time::Instant;

use super::Blamed;

/// How long a broken route fails without asking the database. If each of its loads read the schema,
/// they would take the places that the origin's other routes need.
const RETRY_AFTER: Duration = Duration::from_secs(1);

/// A value that is made on first use, since the database may be down at start-up.
pub(super) struct Memo<T>(Mutex<Arc<OnceCell<Attempt<T>>>>);

struct Attempt<T> {
    outcome: Result<Arc<T>, Blamed>,
    ended: Instant,
}

impl<T> Memo<T> {
    pub(super) fn new() -> Self {
        Self(Mutex::default())
    }

    /// One caller at a time runs `make`. If the database can't be reached, nothing is kept.
    pub(super) async fn get<F: Future<Output = Result<T, Blamed>>>(
        &self,
        make: impl FnOnce() -> F,
    ) -> Result<Arc<T>, Blamed> {
        let attempt = || async {
            match Box::pin(make()).await {
                Err((option, failure)) if failure.is_passing() => Err((option, failure)),
                outcome => Ok(Attempt { outcome: outcome.map(Arc::new), ended: Instant::now() }),
            }
        };
        self.current().get_or_try_init(attempt).await?.outcome.clone()
    }

    pub(super) fn forget(&self) {
        *self.0.lock() = Arc::default();
    }

    fn current(&self) -> Arc<OnceCell<Attempt<T>>> {
        let mut cell = self.0.lock();
        let is_due =
            |last: &Attempt<T>| last.outcome.is_err() && last.ended.elapsed() >= RETRY_AFTER;
        if cell.get().is_some_and(is_due) {
            *cell = Arc::default();
        }
        cell.clone()
    }
}

#[cfg(test)]
mod tests {
    use std::future::ready;

    use super::*;
    use crate::Failure;

    #[tokio::test(start_paused = true)]
    async fn a_mistake_is_kept_for_a_while_and_a_lost_connection_is_not() {
        let memo = Memo::new();
        let get = async |made: Result<u8, Failure>| {
            let made = made.map_err(|failure| ("table", failure));
            memo.get(|| ready(made)).await.map(|value| *value).map_err(|(_, it)| it.to_string())
        };
        assert_eq!(get(Err(Failure::Unreachable("down".into()))).await, Err("down".into()));
        assert_eq!(get(Err(Failure::Mistake("wrong".into()))).await, Err("wrong".into()));
        assert_eq!(get(Ok(1)).await, Err("wrong".into()));

        tokio::time::sleep(RETRY_AFTER).await;
        assert_eq!(get(Ok(2)).await, Ok(2));
        tokio::time::sleep(RETRY_AFTER).await;
        assert_eq!(get(Ok(3)).await, Ok(2));
    }
}
