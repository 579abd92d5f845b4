//! A link to each primary of a cluster, kept in step with the slot map.

use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;

use super::node::{Locator, Node, Shared, succeeded};
use super::slots::{SLOTS, SlotMap, slot_of};
use crate::store::link::Link;
use crate::store::net::{Address, FirstAttempt};
use crate::store::{Context, Time};

/// How long a node without slots stays connected after it was last asked for a migrating key.
const IMPORT_LINGER: Duration = Duration::from_secs(10);

/// A primary and its successors, which all go by one number.
pub struct Shard {
    pub number: usize,
    pub link: Link<Node>,
    address: Arc<Mutex<Address>>,
    importing_until: Mutex<Time>,
}

impl Shard {
    pub fn address(&self) -> Address {
        self.address.lock().clone()
    }

    /// Ends the session, so the engine hears of the loss before any call reaches `successor`.
    fn hand_over(&self, successor: &Address) {
        let old = std::mem::replace(&mut *self.address.lock(), successor.clone());
        if let Some(session) = self.link.current() {
            session.pushes.closed(succeeded(&old, successor));
        }
    }

    /// Redis sends no push when a slot leaves it.
    fn revoke_watch(&self) {
        if let Some(session) = self.link.current() {
            session.pushes.flushed();
        }
    }
}

/// Which shard has each slot, at one moment.
pub struct Routes {
    owners: Vec<Option<Arc<Shard>>>,
    /// The shards that own a slot.
    pub primaries: Vec<Arc<Shard>>,
}

impl Default for Routes {
    fn default() -> Self {
        Self { owners: vec![None; SLOTS], primaries: Vec::new() }
    }
}

impl Routes {
    pub fn owner(&self, key: &str) -> Option<&Arc<Shard>> {
        self.owners[slot_of(key)].as_ref()
    }
}

pub struct Shards {
    shared: Arc<Shared>,
    context: Context,
    all: Vec<Arc<Shard>>,
    next_number: usize,
}

fn includes(shards: &[Arc<Shard>], shard: &Shard) -> bool {
    shards.iter().any(|it| it.number == shard.number)
}

impl Shards {
    pub fn new(shared: Arc<Shared>, context: Context) -> Self {
        Self { shared, context, all: Vec::new(), next_number: 0 }
    }

    fn find(&self, address: &Address) -> Option<Arc<Shard>> {
        self.all.iter().find(|shard| *shard.address.lock() == *address).cloned()
    }

    fn open(&mut self, address: &Address) -> (Arc<Shard>, FirstAttempt) {
        let (number, address) = (self.next_number, Arc::new(Mutex::new(address.clone())));
        self.next_number += 1;
        let node = Node { shared: self.shared.clone(), locator: Locator::Known(address.clone()) };
        let (link, attempt) = Link::open(node, number, self.context.clone());
        let shard = Arc::new(Shard { number, link, address, importing_until: Mutex::default() });
        self.all.push(shard.clone());
        (shard, attempt)
    }

    /// The node that an ASK named, which may be in no map yet.
    pub fn importer(&mut self, address: &Address) -> Arc<Shard> {
        let shard = self.find(address).unwrap_or_else(|| self.open(address).0);
        *shard.importing_until.lock() = self.context.clock.now() + IMPORT_LINGER;
        shard
    }

    /// Gives the routes for `map`, and the first attempts of the links that it had to open.
    pub fn follow(&mut self, map: &SlotMap, old: &Routes) -> (Routes, Vec<FirstAttempt>) {
        let (mut new, mut attempts) = (Routes::default(), Vec::new());
        let is_deposed = |shard: &&Arc<Shard>| {
            let address = shard.address();
            map.ranges.iter().all(|range| range.primary != address)
        };
        for range in &map.ranges {
            let shard = self.find(&range.primary).unwrap_or_else(|| {
                if let Some(shard) = old.owners[*range.slots.start()].as_ref().filter(is_deposed) {
                    shard.hand_over(&range.primary);
                    return shard.clone();
                }
                let (shard, attempt) = self.open(&range.primary);
                attempts.push(attempt);
                shard
            });
            range.slots.clone().for_each(|slot| new.owners[slot] = Some(shard.clone()));
            if !includes(&new.primaries, &shard) {
                new.primaries.push(shard);
            }
        }

        let mut losers = Vec::new();
        for (was, is) in old.owners.iter().zip(&new.owners) {
            if let Some(was) = was
                && is.as_ref().is_none_or(|is| is.number != was.number)
                && !includes(&losers, was)
            {
                was.revoke_watch();
                losers.push(was.clone());
            }
        }
        (new, attempts)
    }

    /// Lets go of the shards that `routes` doesn't use.
    pub fn retire(&mut self, routes: &Routes) {
        let now = self.context.clock.now();
        let is_unused = |shard: &mut Arc<Shard>| {
            !includes(&routes.primaries, shard) && *shard.importing_until.lock() <= now
        };
        for shard in self.all.extract_if(.., is_unused) {
            shard.revoke_watch();
            if shard.link.current().is_none() {
                // It won't be back, but its keys are: on other nodes.
                self.context.listener.restored(shard.number);
            }
        }
    }
}
