//! Loaders that read other keys. They mustn't deadlock on the cap, or on each other.

use std::collections::HashSet;
use std::sync::Arc;

use parking_lot::Mutex;

use crate::Error;
use crate::clock::LONGEST;
use crate::engine::flight::Flight;
use crate::origin::{Limit, Permit, Priority};

tokio::task_local!(static CURRENT: Arc<Running>);

/// A loader that is running.
pub(crate) struct Running {
    limit: Arc<Limit>,
    state: Mutex<State>,
}

struct State {
    /// Given back while the loader waits for other keys, whose loads may need it.
    permit: Option<Permit>,
    awaits: Vec<Arc<Flight>>,
}

/// One wait of a loader for a flight.
struct Waiting<'a> {
    running: &'a Running,
    flight: Option<&'a Arc<Flight>>,
}

impl Waiting<'_> {
    /// Gives whether this was the loader's last wait.
    fn end(&mut self) -> bool {
        let awaits = &mut self.running.state.lock().awaits;
        if let Some(flight) = self.flight.take()
            && let Some(index) = awaits.iter().rposition(|other| Arc::ptr_eq(other, flight))
        {
            awaits.swap_remove(index);
        }
        awaits.is_empty()
    }
}

impl Drop for Waiting<'_> {
    /// A loader that cancels its wait runs on at once, so it can't queue for its permit.
    fn drop(&mut self) {
        if self.end() {
            self.running.state.lock().permit.get_or_insert_with(|| self.running.limit.seize());
        }
    }
}

impl Running {
    pub(super) fn new(permit: Permit) -> Arc<Self> {
        let limit = permit.limit();
        Arc::new(Self {
            limit,
            state: Mutex::new(State { permit: Some(permit), awaits: Vec::new() }),
        })
    }

    /// The loader that the calling task is in.
    pub fn current() -> Option<Arc<Self>> {
        CURRENT.try_get().ok()
    }

    /// Whether it is waiting for other keys, or for its place back.
    pub(super) fn is_waiting(&self) -> bool {
        self.state.lock().permit.is_none()
    }

    pub(super) fn scope<F: Future>(self: Arc<Self>, loader: F) -> impl Future<Output = F::Output> {
        CURRENT.scope(self, loader)
    }

    pub async fn wait_for<T>(
        &self,
        flight: &Arc<Flight>,
        answer: impl Future<Output = Result<T, Error>>,
    ) -> Result<T, Error> {
        self.state.lock().awaits.push(flight.clone());
        let mut waiting = Waiting { running: self, flight: Some(flight) };
        // After the wait is listed, so that the last of a cycle's loaders sees it whole.
        if self.is_awaited_by(flight) {
            return Err(Error::Cycle);
        }
        let permit = self.state.lock().permit.take();
        drop(permit);
        let answer = answer.await;
        if waiting.end() {
            let permit = self.limit.enter(Priority::Nested, LONGEST).await;
            let mut state = self.state.lock();
            // Another wait may have begun meanwhile.
            state.permit = permit.filter(|_| state.awaits.is_empty());
        }
        answer
    }

    fn is_awaited_by(&self, flight: &Arc<Flight>) -> bool {
        let (mut flights, mut seen) = (vec![flight.clone()], HashSet::new());
        while let Some(flight) = flights.pop() {
            let Some(loader) = flight.loader() else { continue };
            if std::ptr::eq(&*loader, self) {
                return true;
            }
            if seen.insert(Arc::as_ptr(&loader).addr()) {
                flights.extend_from_slice(&loader.state.lock().awaits);
            }
        }
        false
    }
}
