//! The tier under threads.

use std::sync::Arc;

use super::tier::{Holds, IfBusy, Tier};
use crate::sync::{model, spawn};

/// These share a shard, so removing one moves another.
const HASHES: [u64; 3] = [1, 2, 3];
const SIZE: usize = 1000;

fn read(tier: &Tier<u64>, hash: u64) -> Option<u64> {
    tier.read(hash, IfBusy::Wait, |&item| Some(item))
}

#[test]
fn reads_get_their_own_item_and_the_books_balance_while_others_evict_and_remove() {
    model(|| {
        let tier = Arc::new(Tier::new(3 * SIZE));
        let [first, second, third] = HASHES;
        [first, second]
            .into_iter()
            .for_each(|hash| drop(tier.insert(hash, hash, SIZE, Holds::Value)));
        let (inserter, remover) = (tier.clone(), tier.clone());
        let threads = [
            spawn(move || drop(inserter.insert(third, third, SIZE, Holds::Value))),
            spawn(move || remover.remove(second)),
        ];
        assert!(read(&tier, second).is_none_or(|item| item == second));
        threads.into_iter().for_each(|thread| thread.join().unwrap());

        assert_eq!((read(&tier, second), read(&tier, third)), (None, Some(third)));
        let (slots, bytes) = tier.usage();
        let items = HASHES.into_iter().filter_map(|hash| read(&tier, hash)).count();
        assert_eq!(bytes, items * SIZE + slots * super::tier::OVERHEAD);
    });
}
