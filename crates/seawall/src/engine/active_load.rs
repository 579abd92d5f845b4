//! A load that is running. It may read other keys, and mustn't then deadlock on the origin's
//! cap or on another load.

use std::collections::{BTreeMap, HashSet};
use std::ops::Deref;
use std::sync::Arc;

use parking_lot::Mutex;

use super::dependency::Dependencies;
use crate::Error;
use crate::clock::LONGEST;
use crate::origin::{Lane, Pass, Place, Priority};

/// A key that a load waits for.
pub(super) trait Awaited: Send + Sync {
    /// The load that the key is waiting for in its turn.
    fn load(&self) -> Option<Arc<ActiveLoad>>;
}

pub(crate) struct ActiveLoad {
    lane: Lane,
    /// Tells the `Seawall` that it loads for from any other.
    pub(super) wall: u64,
    state: Mutex<State>,
}

struct State {
    /// Given back while the load waits for other keys, whose loads may need it.
    place: Option<Place>,
    /// Until the call has been reported.
    pass: Option<Pass>,
    /// The number of its [`Running`] handles. It is over once that is zero.
    running: usize,
    awaited: Vec<Arc<dyn Awaited>>,
    /// Under `None` are those of all its keys.
    dependencies: BTreeMap<Option<Arc<str>>, Dependencies>,
}

/// Keeps a load running. The leases of one batch have one each.
pub(super) struct Running(Arc<ActiveLoad>);

impl Deref for Running {
    type Target = Arc<ActiveLoad>;

    fn deref(&self) -> &Arc<ActiveLoad> {
        &self.0
    }
}

impl Drop for Running {
    fn drop(&mut self) {
        let mut state = self.0.state.lock();
        state.running -= 1;
        let _ended = (state.running == 0).then(|| (state.pass.take(), state.place.take()));
        drop(state);
    }
}

/// A load's wait for one key, during which it has no place.
pub(super) struct Wait(Arc<ActiveLoad>, Option<Arc<dyn Awaited>>);

impl Wait {
    /// Ends the wait. If it was the load's last, the load is first in line for a place.
    pub async fn finish(mut self) {
        if self.end() {
            let place = self.0.lane.enter(Priority::Nested, LONGEST).await.ok();
            let mut state = self.0.state.lock();
            // Another wait may have begun meanwhile.
            if state.needs_place() {
                state.place = place;
            }
        }
    }

    /// Gives whether the load now needs a place.
    fn end(&mut self) -> bool {
        let mut state = self.0.state.lock();
        if let Some(key) = self.1.take()
            && let Some(index) = state.awaited.iter().rposition(|other| Arc::ptr_eq(other, &key))
        {
            state.awaited.swap_remove(index);
        }
        state.needs_place()
    }
}

impl Drop for Wait {
    /// A load that cancels its wait runs on at once, so it can't queue for its place.
    fn drop(&mut self) {
        if self.end()
            && let mut state = self.0.state.lock()
            && state.needs_place()
        {
            state.place = Some(self.0.lane.seize());
        }
    }
}

impl State {
    fn needs_place(&self) -> bool {
        self.running > 0 && self.awaited.is_empty() && self.place.is_none()
    }
}

impl ActiveLoad {
    /// Fails if the breaker is open.
    pub(super) fn begin(place: Place, wall: u64) -> Result<Running, Error> {
        let (lane, (awaited, dependencies)) = (place.lane().clone(), Default::default());
        let state = State {
            pass: Some(lane.pass()?),
            place: Some(place),
            running: 1,
            awaited,
            dependencies,
        };
        Ok(Running(Arc::new(Self { lane, wall, state: Mutex::new(state) })))
    }

    /// Gives `None` if it is over.
    pub(super) fn keep_running(self: &Arc<Self>) -> Option<Running> {
        let mut state = self.state.lock();
        (state.running > 0).then(|| {
            state.running += 1;
            Running(self.clone())
        })
    }

    /// Whether it is waiting for other keys, or for its place back.
    pub(super) fn is_waiting(&self) -> bool {
        self.state.lock().place.is_none()
    }

    /// Gives `None` if another key of its batch has reported the call.
    pub(super) fn take_pass(&self) -> Option<Pass> {
        self.state.lock().pass.take()
    }

    /// `key` is one key of its batch, or `None` for all.
    pub(super) fn with_dependencies(
        &self,
        key: Option<&Arc<str>>,
        change: impl FnOnce(&mut Dependencies),
    ) {
        change(self.state.lock().dependencies.entry(key.cloned()).or_default());
    }

    /// Adds what it has named or inherited for a key to `dependencies`.
    pub(super) fn add_dependencies(
        &self,
        key: impl FnOnce() -> String,
        dependencies: &mut Dependencies,
    ) {
        let all = &self.state.lock().dependencies;
        if !all.is_empty() {
            [None, Some(key().into())]
                .iter()
                .filter_map(|key| all.get(key))
                .for_each(|it| dependencies.extend(it));
        }
    }

    /// Gives up its place, in order to wait for `key`. Fails if that key is waiting for this load.
    pub(super) fn wait_for(self: &Arc<Self>, key: Arc<dyn Awaited>) -> Result<Wait, Error> {
        self.state.lock().awaited.push(key.clone());
        let wait = Wait(self.clone(), Some(key.clone()));
        // After the wait is listed, so that the last of a cycle's loaders sees it whole.
        if self.is_awaited_by(key) {
            return Err(Error::Cycle);
        }
        let _place = self.state.lock().place.take();
        Ok(wait)
    }

    fn is_awaited_by(&self, key: Arc<dyn Awaited>) -> bool {
        let (mut keys, mut seen) = (vec![key], HashSet::new());
        while let Some(key) = keys.pop() {
            let Some(load) = key.load() else { continue };
            if std::ptr::eq(&*load, self) {
                return true;
            }
            if seen.insert(Arc::as_ptr(&load).addr()) {
                let state = load.state.lock();
                keys.extend(state.awaited.iter().filter(|_| state.running > 0).cloned());
            }
        }
        false
    }
}
