//! A flight is all that this process is doing about one key: its waiters, and its loads.

use std::ops::Deref;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};
use std::sync::{Arc, OnceLock, Weak};

use hashbrown::HashTable;
use tokio::sync::{Notify, oneshot};

use super::active_load::{ActiveLoad, Awaited};
use super::request::{Job, JobKind, Reply};
use super::waiters::{Arrival, Mark, Waiters};
use crate::Error;
use crate::clock::Time;
use crate::entry::Label;
use crate::origin::Priority;
use crate::sync::Mutex;
use crate::tags::{PerTag, Tag};

const SHARDS: usize = 64;

/// One key of one cache.
#[derive(Clone)]
pub(crate) struct EntryKey {
    pub cache: u64,
    pub hash: u64,
    /// Its name in the store.
    pub name: String,
    /// The first stands for `clear`. If there are more, the second stands for all tags at once.
    pub tags: PerTag<Tag>,
    pub label: Label,
}

/// What a waiter asks for.
pub(super) struct Want {
    /// `None` once it is under way.
    pub job: Option<Job>,
    pub priority: Priority,
    pub is_nested: bool,
    /// When it stops waiting for another's load, and loads for itself.
    pub loads_at: Time,
    pub deadline: Time,
}

pub(super) type Waiter = super::waiters::Waiter<Want, Result<Reply, Error>>;

impl Want {
    pub fn peeks(&self) -> bool {
        matches!(self.job, Some(Job::Peek))
    }

    /// The kind of its job, if that can load the key.
    pub fn loader(&self) -> Option<JobKind> {
        self.job.as_ref()?.kind()
    }
}

pub(super) struct Flight {
    pub key: EntryKey,
    pub waiters: Waiters<Want, Result<Reply, Error>>,
    state: Mutex<State>,
    overtime: OnceLock<Box<Overtime>>,
    /// The number of its handles. It changes to zero only under the shard's lock.
    handles: AtomicUsize,
    shard: Arc<Shard>,
}

#[derive(Default)]
struct State {
    /// The key's latest load, while it runs.
    load: Weak<ActiveLoad>,
    is_held_up: bool,
    has_nested_reader: bool,
    /// Refreshes and applications' loads, which run in tasks of their own.
    background_loads: usize,
}

/// What only the callers whose wait has run out need.
#[derive(Default)]
pub(super) struct Overtime {
    held_up: Notify,
    /// The last search for a stale value, and the mark before it.
    pub fallback: tokio::sync::Mutex<Option<(Mark, Option<Reply>)>>,
}

impl Awaited for Flight {
    fn load(&self) -> Option<Arc<ActiveLoad>> {
        self.state.lock().load.upgrade()
    }
}

impl Flight {
    pub fn arrive(&self, time: Time, is_nested: bool) -> Arrival {
        // First, so that whoever takes a mark after the arrival knows of it.
        if is_nested {
            self.state.lock().has_nested_reader = true;
        }
        self.waiters.arrive(time)
    }

    /// Whether a load has asked for the key. If so, nothing that may be behind is used for it.
    pub fn has_nested_reader(&self) -> bool {
        self.state.lock().has_nested_reader
    }

    /// Gives where the reply will come, and whether the caller must start driving.
    pub fn join(
        &self,
        want: Want,
        arrival: Arrival,
    ) -> (oneshot::Receiver<Result<Reply, Error>>, bool) {
        // A peek mustn't be kept waiting for another's lease, nor a caller in a warm-up's queue.
        let outruns =
            |first: &Want| want.priority < first.priority || want.loads_at < first.loads_at;
        let is_impatient = matches!(want.job, Some(Job::Peek | Job::LeaseAlongside(_)))
            || self.waiters.with(|all| all.first().is_some_and(|first| outruns(&first.request)));
        let (reply, must_drive) = self.waiters.join(want, arrival);
        if is_impatient && !must_drive {
            self.waiters.wake();
        }
        (reply, must_drive)
    }

    pub fn fail(&self, error: &Error, whom: impl Fn(&Waiter) -> bool) {
        self.waiters.take(whom).into_iter().for_each(|waiter| waiter.answer(Err(error.clone())));
    }

    /// When the first caller who could load, and isn't a warm-up, arrived.
    pub fn first_caller(&self) -> Option<Arrival> {
        let is_caller =
            |want: &Want| want.loader().is_some() && want.priority != Priority::Background;
        self.waiters.with(|all| all.iter().find(|it| is_caller(&it.request)).map(|it| it.arrival))
    }

    /// When the first of the waiters is to load for itself.
    pub fn loads_at(&self) -> Option<Time> {
        let can_load = |it: &&Waiter| it.request.loader().is_some();
        self.waiters.with(|all| all.iter().filter(can_load).map(|it| it.request.loads_at).min())
    }

    /// Takes the most pressing job of this kind. A caller who wants the lease is taken out with its job,
    /// since it is answered with that. Any other waits on for the value.
    pub fn take_job(&self, kind: JobKind) -> Option<(Job, Option<Waiter>)> {
        self.waiters.with(|waiters| {
            let of_kind =
                (0..waiters.len()).filter(|&index| waiters[index].request.loader() == Some(kind));
            let index = of_kind.min_by_key(|&index| waiters[index].request.loads_at)?;
            let job = waiters[index].request.job.take()?;
            let waiter = job.is_lease().then(|| waiters.remove(index));
            Some((job, waiter))
        })
    }

    /// Takes out a caller from before `mark` who can refresh the key, unless one is at it.
    pub fn take_volunteer(&self, mark: Mark) -> Option<Waiter> {
        let can = |it: &Waiter| mark.is_after(it.arrival) && it.request.loader().is_some();
        let is_needed = !self.has_background_load();
        self.waiters.with(|all| Some(all.remove(all.iter().position(can).filter(|_| is_needed)?)))
    }

    pub fn has_background_load(&self) -> bool {
        self.state.lock().background_loads > 0
    }

    pub fn set_load(&self, load: &Arc<ActiveLoad>) {
        self.state.lock().load = Arc::downgrade(load);
    }

    /// Runs `wait`, which is for a load to end: this process's, or another's.
    pub async fn holding_up<T>(&self, wait: impl Future<Output = T>) -> T {
        self.state.lock().is_held_up = true;
        if let Some(overtime) = self.overtime.get() {
            overtime.held_up.notify_waiters();
        }
        let done = wait.await;
        self.state.lock().is_held_up = false;
        done
    }

    /// Waits until it is a load that holds the waiters up, and not just the store's round trips.
    pub async fn held_up(&self) {
        let held_up = self.overtime().held_up.notified();
        if !self.state.lock().is_held_up {
            held_up.await;
        }
    }

    pub fn overtime(&self) -> &Overtime {
        self.overtime.get_or_init(Box::default)
    }
}

/// Keeps a flight listed, so that later callers join it and it hears of changes.
pub(super) struct Handle(Arc<Flight>);

impl Handle {
    /// For a load that runs in a task of its own. The waiters are woken when it is dropped.
    pub fn for_background_load(&self) -> impl Deref<Target = Handle> + Send + Sync + use<> {
        self.state.lock().background_loads += 1;
        scopeguard::guard(self.clone(), |flight| {
            flight.state.lock().background_loads -= 1;
            flight.waiters.wake();
        })
    }

    pub fn awaited(&self) -> Arc<dyn Awaited> {
        self.0.clone()
    }
}

impl Deref for Handle {
    type Target = Flight;

    fn deref(&self) -> &Flight {
        &self.0
    }
}

impl Clone for Handle {
    fn clone(&self) -> Self {
        self.handles.fetch_add(1, SeqCst);
        Self(self.0.clone())
    }
}

impl Drop for Handle {
    fn drop(&mut self) {
        let mut shard = self.shard.lock();
        if self.handles.fetch_sub(1, SeqCst) == 1
            && let Ok(listed) = shard.find_entry(self.key.hash, |it| Arc::ptr_eq(it, &self.0))
        {
            listed.remove();
        }
    }
}

/// A shard is locked before its flights are.
type Shard = crossbeam_utils::CachePadded<Mutex<HashTable<Arc<Flight>>>>;

/// This process's flights, by their key's hash.
pub(super) struct Flights([Arc<Shard>; SHARDS]);

impl Flights {
    pub fn new() -> Self {
        Self(std::array::from_fn(|_| Arc::default()))
    }

    fn shard(&self, hash: u64) -> &Arc<Shard> {
        // The table itself uses the lowest and the highest bits.
        &self.0[(hash >> 40) as usize % SHARDS]
    }

    /// The key's flight, which is begun if there is none.
    pub fn get(&self, key: EntryKey) -> Handle {
        let shard = self.shard(key.hash);
        let mut flights = shard.lock();
        let is_for_key = |it: &Arc<Flight>| it.key.cache == key.cache && it.key.name == key.name;
        let flight = flights.entry(key.hash, is_for_key, |it| it.key.hash).or_insert_with(|| {
            let (waiters, state, overtime, handles) = Default::default();
            Arc::new(Flight { key, waiters, state, overtime, handles, shard: shard.clone() })
        });
        flight.get().handles.fetch_add(1, SeqCst);
        Handle(flight.get().clone())
    }

    pub fn note_change(&self, hash: u64) {
        for flight in self.shard(hash).lock().iter_hash(hash).filter(|it| it.key.hash == hash) {
            flight.waiters.note_change();
        }
    }

    pub fn wake_all(&self) {
        let mut all = Vec::new();
        self.0.iter().for_each(|shard| all.extend(shard.lock().iter().cloned()));
        // In an order that doesn't depend on the hash's seed, so that a simulation replays.
        all.sort_unstable_by(|a, b| a.key.name.cmp(&b.key.name));
        all.iter().for_each(|flight| flight.waiters.wake());
    }
}
