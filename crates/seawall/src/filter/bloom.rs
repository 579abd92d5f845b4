//! The bits. The fleet shares them, so where a key's bits fall is part of the stored format.

use crate::sync::atomic::{AtomicU64, Ordering};

/// This gives 0.1% false positives when full.
const BITS_PER_KEY: f64 = 15.6;
/// How many words a key touches, and so the fewest that a filter has.
pub(super) const RUN: usize = 8;
const LEAST_CAPACITY: u64 = 10_000;

pub(super) struct Bloom {
    words: Box<[AtomicU64]>,
    /// The keys inserted that set a new bit.
    keys: AtomicU64,
}

impl Bloom {
    /// Has room for a quarter more than `keys`.
    pub fn for_keys(keys: u64) -> Self {
        let capacity = (keys + keys / 4).max(LEAST_CAPACITY);
        Self::of_words(vec![0; (capacity as f64 * BITS_PER_KEY / 64.0).ceil() as usize], 0)
    }

    pub fn of_words(words: Vec<u64>, keys: u64) -> Self {
        Self { words: words.into_iter().map(AtomicU64::new).collect(), keys: AtomicU64::new(keys) }
    }

    pub fn words(&self) -> &[AtomicU64] {
        &self.words
    }

    pub fn size(&self) -> usize {
        size_of_val(&*self.words)
    }

    pub fn keys(&self) -> u64 {
        self.keys.load(Ordering::Relaxed)
    }

    pub fn is_overfull(&self) -> bool {
        self.keys() as f64 * BITS_PER_KEY > (self.words.len() * 64) as f64
    }

    /// One bit in each of a run of words, so that a key costs one trip to memory.
    #[inline]
    fn bits(&self, hash: u64) -> impl Iterator<Item = (&AtomicU64, u64)> {
        let first = ((u128::from(hash) * (self.words.len() - RUN + 1) as u128) >> 64) as usize;
        let picks = hash.wrapping_mul(0x9E37_79B9_7F4A_7C15) >> 16;
        let words = self.words[first..first + RUN].iter().enumerate();
        words.map(move |(index, word)| (word, 1 << ((picks >> (6 * index)) % 64)))
    }

    #[inline]
    pub fn contains(&self, hash: u64) -> bool {
        // No early exit: the processor couldn't predict it.
        let unset = self.bits(hash).map(|(word, bit)| !word.load(Ordering::Acquire) & bit);
        unset.fold(0, |all, unset| all | unset) == 0
    }

    pub fn insert(&self, hash: u64) {
        if !self.contains(hash) {
            for (word, bit) in self.bits(hash) {
                word.fetch_or(bit, Ordering::AcqRel);
            }
            self.keys.fetch_add(1, Ordering::Relaxed);
        }
    }
}

#[cfg(test)]
mod tests {
    use xxhash_rust::xxh3::xxh3_64;

    use super::*;

    #[test]
    fn format_1_keeps_its_hashes_and_bits() {
        let keys = crate::key::Keyspace::new("sw");
        assert_eq!(keys.fleet_hash("sw:product:a:b"), 0x548c_4174_3aaa_f171);
        let bloom = Bloom::of_words(vec![0; 16], 0);
        bloom.insert(keys.fleet_hash("sw:product:42"));
        let is_set =
            |bit: &usize| bloom.words[bit / 64].load(Ordering::Relaxed) >> (bit % 64) & 1 == 1;
        assert!((0..1024).filter(is_set).eq([558, 612, 666, 723, 793, 856, 935, 1016]));
    }

    #[test]
    fn a_full_filter_has_every_key_and_about_one_false_positive_in_a_thousand() {
        let (bloom, hash) = (Bloom::for_keys(40_000), |key: u64| xxh3_64(&key.to_le_bytes()));
        (0..50_000).for_each(|key| bloom.insert(hash(key)));
        assert!((0..50_000).all(|key| bloom.contains(hash(key))));
        let false_positives = (50_000..250_000).filter(|&key| bloom.contains(hash(key))).count();
        assert!((100..220).contains(&false_positives), "{false_positives}");
        assert!(!bloom.is_overfull());
        (50_000..51_000).for_each(|key| bloom.insert(hash(key)));
        assert!(bloom.is_overfull());
    }
}
