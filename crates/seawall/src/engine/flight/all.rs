//! The list of flights, through which callers and word of changes find a key's.

use std::sync::{Arc, OnceLock};

use crossbeam_utils::CachePadded;
use hashbrown::HashTable;
use tokio::sync::Notify;

use super::{Flight, State, Subject};
use crate::sync::{Mutex, MutexGuard};

const SHARDS: usize = 64;

/// This process's flights, by their key's hash. A shard is locked before its flights are.
pub(crate) struct Flights([CachePadded<Mutex<HashTable<Arc<Flight>>>>; SHARDS]);

impl Default for Flights {
    fn default() -> Self {
        Self(std::array::from_fn(|_| CachePadded::default()))
    }
}

impl Flights {
    fn shard(&self, hash: u64) -> MutexGuard<'_, HashTable<Arc<Flight>>> {
        // The table itself uses the lowest and the highest bits.
        self.0[(hash >> 40) as usize % SHARDS].lock()
    }

    pub fn find(&self, subject: &Subject) -> Option<Arc<Flight>> {
        self.shard(subject.hash).find(subject.hash, |flight| is_for(flight, subject)).cloned()
    }

    /// Gives the key's flight, and the caller's number in it. The flight stays listed, and so
    /// hears of changes, until the caller [`vacate`](Self::vacate)s its seat.
    pub fn board(&self, subject: Subject) -> (Arc<Flight>, u64) {
        let mut shard = self.shard(subject.hash);
        let entry = shard.entry(subject.hash, |f| is_for(f, &subject), |flight| flight.hash);
        let new = || {
            Arc::new(Flight {
                subject,
                state: Mutex::default(),
                woken: Notify::new(),
                overtime: OnceLock::new(),
            })
        };
        let flight = entry.or_insert_with(new).get().clone();
        let mut state = flight.state.lock();
        let ticket = state.tickets;
        (state.tickets, state.seated) = (ticket + 1, state.seated + 1);
        drop(state);
        (flight, ticket)
    }

    pub fn vacate(&self, flight: &Flight) {
        self.update(flight, |state| state.seated -= 1);
    }

    /// Gives true, and the flight has no task any more, if nobody is waiting.
    pub fn land(&self, flight: &Flight) -> bool {
        self.update(flight, |state| {
            state.reading = !state.waiters.is_empty();
            !state.reading
        })
    }

    /// The flight's task has died. Its waiters find that out from their channels.
    pub fn crash(&self, flight: &Flight) {
        drop(self.update(flight, |state| {
            state.reading = false;
            std::mem::take(&mut state.waiters)
        }));
    }

    /// Called by the flight's task, so the flight is listed, and stays so until the load ends.
    pub fn begin_beside(&self, flight: &Flight) {
        flight.state.lock().beside += 1;
    }

    pub fn end_beside(&self, flight: &Flight) {
        self.update(flight, |state| state.beside -= 1);
        flight.wake(flight.state.lock());
    }

    fn update<R>(&self, flight: &Flight, change: impl FnOnce(&mut State) -> R) -> R {
        let mut shard = self.shard(flight.hash);
        let mut state = flight.state.lock();
        let result = change(&mut state);
        if !state.reading
            && state.beside + state.seated == 0
            && let Ok(listed) = shard.find_entry(flight.hash, |f| std::ptr::eq(&**f, flight))
        {
            listed.remove();
        }
        result
    }

    pub fn disturb(&self, hash: u64) {
        for flight in self.shard(hash).iter_hash(hash).filter(|flight| flight.hash == hash) {
            let mut state = flight.state.lock();
            state.disturbances += 1;
            flight.wake(state);
        }
    }

    pub fn wake_all(&self) {
        let mut all = Vec::new();
        self.0.iter().for_each(|shard| all.extend(shard.lock().iter().cloned()));
        // In an order that doesn't depend on the hash's seed, so that a simulation replays.
        all.sort_unstable_by(|a, b| a.key.cmp(&b.key));
        all.iter().for_each(|flight| flight.wake(flight.state.lock()));
    }
}

fn is_for(flight: &Flight, subject: &Subject) -> bool {
    flight.cache == subject.cache && flight.key == subject.key
}
