//! A loader that is running. It may read other keys, and mustn't then deadlock on the origin's
//! cap or on another loader.

use std::collections::HashSet;
use std::sync::Arc;

use parking_lot::Mutex;

use crate::Error;
use crate::clock::LONGEST;
use crate::origin::{Lane, Pass, Place, Priority};

/// A key that a loader waits for.
pub(super) trait Awaited: Send + Sync {
    /// The load that the key is waiting for in its turn.
    fn load(&self) -> Option<Arc<ActiveLoad>>;
}

pub(crate) struct ActiveLoad {
    lane: Lane,
    pub(super) pass: Pass,
    state: Mutex<State>,
}

struct State {
    /// Given back while the loader waits for other keys, whose loads may need it.
    place: Option<Place>,
    awaited: Vec<Arc<dyn Awaited>>,
}

/// Ends a wait that is cancelled.
struct Wait<'a>(&'a ActiveLoad, Option<Arc<dyn Awaited>>);

impl Wait<'_> {
    /// Gives whether this was the loader's last wait.
    fn end(&mut self) -> bool {
        let awaited = &mut self.0.state.lock().awaited;
        if let Some(key) = self.1.take()
            && let Some(index) = awaited.iter().rposition(|other| Arc::ptr_eq(other, &key))
        {
            awaited.swap_remove(index);
        }
        awaited.is_empty()
    }
}

impl Drop for Wait<'_> {
    /// A loader that cancels its wait runs on at once, so it can't queue for its place.
    fn drop(&mut self) {
        if self.end() {
            self.0.state.lock().place.get_or_insert_with(|| self.0.lane.seize());
        }
    }
}

impl ActiveLoad {
    /// Fails if the breaker is open.
    pub(super) fn begin(place: Place) -> Result<Arc<Self>, Error> {
        let lane = place.lane().clone();
        let state = Mutex::new(State { place: Some(place), awaited: Vec::new() });
        Ok(Arc::new(Self { pass: lane.pass()?, lane, state }))
    }

    /// Whether it is waiting for other keys, or for its place back.
    pub(super) fn is_waiting(&self) -> bool {
        self.state.lock().place.is_none()
    }

    /// Waits for `reply` to a read of `key`, without a place.
    pub(super) async fn wait_for<T>(
        &self,
        key: Arc<dyn Awaited>,
        reply: impl Future<Output = Result<T, Error>>,
    ) -> Result<T, Error> {
        self.state.lock().awaited.push(key.clone());
        let mut wait = Wait(self, Some(key.clone()));
        // After the wait is listed, so that the last of a cycle's loaders sees it whole.
        if self.is_awaited_by(key) {
            return Err(Error::Cycle);
        }
        let place = self.state.lock().place.take();
        drop(place);
        let reply = reply.await;
        if wait.end() {
            let place = self.lane.enter(Priority::Nested, LONGEST).await.ok();
            let mut state = self.state.lock();
            // Another wait may have begun meanwhile.
            state.place = place.filter(|_| state.awaited.is_empty());
        }
        reply
    }

    fn is_awaited_by(&self, key: Arc<dyn Awaited>) -> bool {
        let (mut keys, mut seen) = (vec![key], HashSet::new());
        while let Some(key) = keys.pop() {
            let Some(load) = key.load() else { continue };
            if std::ptr::eq(&*load, self) {
                return true;
            }
            if seen.insert(Arc::as_ptr(&load).addr()) {
                keys.extend_from_slice(&load.state.lock().awaited);
            }
        }
        false
    }
}
