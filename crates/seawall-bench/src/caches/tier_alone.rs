//! Seawall's local tier without the engine, so that a miss is one insert, as it is for the peers.

#[allow(dead_code, reason = "nothing is invalidated here")]
#[path = "../../../seawall/src/local/tier/mod.rs"]
mod tier;

use std::hash::BuildHasher;
use std::sync::Arc;
use std::time::Instant;

use foldhash::quality::RandomState;

use self::tier::{Holds, IfBusy, OVERHEAD, Tier};
use super::{Contender, TTL, load};
use crate::rig::keys::VALUE_LEN;

pub struct TierAlone(Tier<(u64, Arc<String>, Instant)>, RandomState);

impl TierAlone {
    pub fn new(entries: usize) -> Self {
        // Absence has a sixteenth of the tier to itself.
        Self(
            Tier::new((entries * (OVERHEAD + VALUE_LEN) * 16).div_ceil(15)),
            RandomState::default(),
        )
    }
}

impl Contender<u64> for TierAlone {
    const NAME: &str = "Seawall";

    async fn read(&self, key: &u64) -> usize {
        let (hash, now) = (self.1.hash_one(key), Instant::now());
        let hit = self.0.read(hash, IfBusy::Wait, |(own, value, until)| {
            (own == key && now < *until).then(|| value.clone())
        });
        let value = hit.unwrap_or_else(|| {
            let value = Arc::new(load());
            self.0.insert(hash, (*key, value.clone(), now + TTL), VALUE_LEN, Holds::Value);
            value
        });
        value.len()
    }
}
