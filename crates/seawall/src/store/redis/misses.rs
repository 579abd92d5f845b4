//! Keys that were read while they didn't exist, and that this connection hasn't written since.
//!
//! Redis tracks a key from a read until the next write, even after its reader has gone, and counts
//! that towards `maxmemory`. Most misses are followed by a lease. The rest, such as those whose
//! load was shed, would fill Redis in a flood. So they are written and deleted a moment later.

use parking_lot::Mutex;

/// A full Redis refuses `SET` only as a script's first write, and takes `GETEX` for a write.
pub const UNTRACK: &str = "if not redis.call('GETEX', KEYS[1]) then \
    redis.call('SET', KEYS[1], '', 'PX', 1) redis.call('DEL', KEYS[1]) end";

const MOST_IN_A_GENERATION: usize = 1000;

pub type Keys = foldhash::HashSet<Box<str>>;

/// Two generations, so that a miss has time to be followed by its lease.
#[derive(Default)]
pub struct Misses(Mutex<Generations>);

#[derive(Default)]
struct Generations {
    newer: Keys,
    older: Keys,
}

impl Generations {
    fn rotate(&mut self) -> Keys {
        std::mem::replace(&mut self.older, std::mem::take(&mut self.newer))
    }
}

impl Misses {
    /// Gives the keys to untrack now, if there are too many to keep.
    pub fn add(&self, key: &str) -> Option<Keys> {
        let mut generations = self.0.lock();
        // A key that is read all the time costs Redis one entry, and isn't worth a write.
        let key = generations.older.take(key).unwrap_or_else(|| key.into());
        generations.newer.insert(key);
        (generations.newer.len() >= MOST_IN_A_GENERATION).then(|| generations.rotate())
    }

    pub fn remove(&self, key: &str) {
        let mut generations = self.0.lock();
        if !generations.newer.remove(key) {
            generations.older.remove(key);
        }
    }

    /// The keys that haven't been read or written since the call before last.
    pub fn take_older(&self) -> Keys {
        self.0.lock().rotate()
    }
}
