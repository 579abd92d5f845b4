//! Publishes a filter and its log, damages one record, and reads them back.

use std::time::Duration;

use futures_util::FutureExt;
use xxhash_rust::xxh3::{xxh3_64, xxh3_64_with_seed};

use super::Log;
use super::bloom::Bloom;
use super::shared::{Manifest, Shelf};
use crate::hash_log::LIFE;
use crate::key::Keyspace;
use crate::record;
use crate::store::memory::MemoryStore;
use crate::store::{Clock, Context, Store, StoreError};

const MANIFEST: &str = "manifest";
const PART: &str = "manifest:1:0";
/// Keys before the first are in the build, before the second in a segment, and the rest in the
/// log's tail.
const KEYS: [u64; 3] = [20, 532, 540];
/// Where a log's head has its chained hash, and where a segment has the one before its own.
const HEAD_CHAIN: usize = 28;
const SEGMENT_CHAIN: usize = 16;

fn done<T>(call: impl Future<Output = Result<T, StoreError>>) -> T {
    call.now_or_never().expect("the in-process store never waits").expect("nor fails")
}

fn hash(key: u64) -> u64 {
    xxh3_64(&key.to_le_bytes())
}

fn number_at(bytes: &[u8], at: usize) -> Option<u64> {
    bytes.get(at..)?.first_chunk().copied().map(u64::from_le_bytes)
}

struct Published {
    store: MemoryStore,
    log: Log,
}

impl Published {
    fn new() -> Self {
        let (clock, max_lag) = (Clock::real(), Duration::from_secs(2));
        let store =
            MemoryStore::new(1 << 20, crate::entry::class_of, Context::unheard(clock, max_lag));
        let it = Self { store, log: Log::new("item", &Keyspace::new("sw")) };
        done(it.log.open(&it.store));
        let position = done(it.log.extend(&it.store, &[])).expect("the log is open").position;
        let bloom = Bloom::of_words(vec![0; 256], 0);
        (0..KEYS[0]).for_each(|key| bloom.insert(hash(key)));
        done(Shelf { store: &it.store, key: MANIFEST }.publish(1, &bloom, position, None));
        it.append(KEYS[0]..KEYS[1]);
        it.append(KEYS[1]..KEYS[2]);
        it
    }

    /// Gives whether there is a log.
    fn append(&self, keys: std::ops::Range<u64>) -> bool {
        let hashes = Vec::from_iter(keys.flat_map(|key| hash(key).to_le_bytes()));
        done(self.log.extend(&self.store, &hashes)).is_some()
    }

    fn get(&self, key: &str) -> Vec<u8> {
        done(self.store.read(key)).record.expect("it was written").bytes.to_vec()
    }

    fn set(&self, key: &str, bytes: Vec<u8>) {
        done(self.store.delete(key));
        done(self.store.swap(key, None, record::put(&self.store, bytes, LIFE)));
    }

    fn segment_key(&self, chain: u64) -> String {
        format!("{}:segment:{chain:x}", self.log.key)
    }

    /// Gives a record that ends in a checksum the right one, after changing a number in it.
    fn reseal(&self, key: &str, change: Option<(usize, u64)>) {
        let mut bytes = self.get(key);
        if let Some((at, number)) = change {
            bytes[at..at + 8].copy_from_slice(&number.to_le_bytes());
        }
        bytes.truncate(bytes.len().saturating_sub(8));
        self.set(key, record::with_checksum(bytes));
    }

    /// Makes the checksums that cover a damaged record agree with it.
    fn cover_up(&self, key: &str) {
        let bytes = self.get(key);
        if key == PART {
            let parts_checksum = self.get(MANIFEST).len() - 16;
            self.reseal(MANIFEST, Some((parts_checksum, xxh3_64_with_seed(&bytes, 1))));
        } else if key == MANIFEST || key == self.log.key {
            self.reseal(key, None);
        } else if let Some(before) = number_at(&bytes, SEGMENT_CHAIN) {
            let chain = xxh3_64_with_seed(&bytes[SEGMENT_CHAIN + 8..], before);
            self.set(&self.segment_key(chain), bytes);
            self.reseal(&self.log.key, Some((HEAD_CHAIN, chain)));
        }
    }

    /// The filter that a process which starts now would trust.
    fn take(&self) -> Option<Bloom> {
        let manifest = Manifest::decode(&self.get(MANIFEST))?;
        assert!(manifest.keys <= 64 * manifest.words as u64, "the next build is sized by these");
        let bloom = done(Shelf { store: &self.store, key: MANIFEST }.fetch(&manifest))?;
        let whole = done(
            self.log.catch_up(&self.store, |hash| bloom.insert(hash), &mut { manifest.position }),
        );
        whole.then_some(bloom)
    }
}

/// `input` is a choice of record, a change of length, and pairs of a place and a byte.
pub fn filter(input: &[u8]) {
    let [choice, resize, edits @ ..] = input else { return };
    let published = Published::new();
    let head = &published.log.key;
    let segment = published.segment_key(number_at(&published.get(head), HEAD_CHAIN).unwrap());
    let key = [MANIFEST, PART, head, &segment][usize::from(choice % 4)];

    let intact = published.get(key);
    let mut bytes = intact.clone();
    edits.as_chunks().0.iter().for_each(|&[at, byte]| bytes[usize::from(at) % intact.len()] = byte);
    bytes.resize(intact.len().saturating_add_signed(resize.cast_signed().into()), 0);
    let (is_intact, is_covered_up) = (bytes == intact, choice & 4 != 0);
    published.set(key, bytes);
    if is_covered_up {
        published.cover_up(key);
    }

    let is_logged = published.append(KEYS[2]..KEYS[2] + 1);
    let Some(bloom) = published.take() else { return assert!(!is_intact) };
    assert!(is_logged && bloom.contains(hash(KEYS[2])), "a key logged after the damage is lost");
    // What the checksums vouch for can't be told from the truth.
    if is_intact || !is_covered_up {
        assert!(is_intact, "the damage went unseen");
        assert!((0..KEYS[2]).all(|key| bloom.contains(hash(key))));
    }
}
