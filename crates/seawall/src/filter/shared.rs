//! A built filter in the store: a manifest, and the bits in parts that fit any store's items.

use std::sync::atomic::Ordering::Relaxed;

use bytes::{Buf, BufMut};
use xxhash_rust::xxh3::xxh3_64_with_seed;

use super::bloom::{Bloom, RUN};
use crate::hash_log::{LIFE, Position};
use crate::record::{self, Kind};
use crate::store::{Store, StoreError, Version};

const WORDS_PER_PART: usize = 32 << 10;
/// Two billion keys' worth.
const MOST_WORDS: u64 = 1 << 29;

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) struct Manifest {
    pub build: u64,
    /// Where the log stood before the scan began.
    pub position: Position,
    pub keys: u64,
    pub words: usize,
    checksum: u64,
}

impl Manifest {
    fn encode(&self) -> Vec<u8> {
        let mut bytes = record::begin(Kind::Manifest, self.build, 56);
        self.position.write(&mut bytes);
        [self.keys, self.words as u64, self.checksum].iter().for_each(|&n| bytes.put_u64_le(n));
        record::with_checksum(bytes)
    }

    pub fn decode(bytes: &[u8]) -> Option<Self> {
        let (build, mut rest) = record::open(Kind::Manifest, record::checked(bytes)?)?;
        let position = Position::read(&mut rest)?;
        let mut field = || rest.try_get_u64_le().ok();
        let (keys, words, checksum) = (field()?, field()?, field()?);
        // Each key sets a bit, and the next build is sized by their number.
        let is_possible = (RUN as u64..=MOST_WORDS).contains(&words) && keys <= 64 * words;
        is_possible.then_some(Self { build, position, keys, words: words as usize, checksum })
    }
}

/// Where one version of one cache's filter is published.
pub(super) struct Shelf<'a> {
    pub store: &'a dyn Store,
    pub key: &'a str,
}

impl Shelf<'_> {
    fn part_key(&self, build: u64, index: usize) -> String {
        format!("{}:{build:x}:{index}", self.key)
    }

    /// The parts first, so that a manifest never names a filter that is half there.
    pub async fn publish(
        &self,
        build: u64,
        bloom: &Bloom,
        position: Position,
        replacing: Option<&Version>,
    ) -> Result<bool, StoreError> {
        let mut checksum = build;
        for (index, words) in bloom.words().chunks(WORDS_PER_PART).enumerate() {
            let part: Vec<_> = words.iter().flat_map(|w| w.load(Relaxed).to_le_bytes()).collect();
            checksum = xxh3_64_with_seed(&part, checksum);
            let write = record::put(self.store, part, LIFE);
            self.store.swap(&self.part_key(build, index), None, write).await?;
        }
        let (keys, words) = (bloom.keys(), bloom.words().len());
        let manifest = Manifest { build, position, keys, words, checksum };
        let write = record::put(self.store, manifest.encode(), LIFE);
        Ok(self.store.swap(self.key, replacing, write).await?.is_some())
    }

    /// Gives `None` if a part is gone or damaged.
    pub async fn fetch(&self, manifest: &Manifest) -> Result<Option<Bloom>, StoreError> {
        // Memory is taken as parts arrive, never on the manifest's word alone.
        let (mut words, mut checksum) = (Vec::new(), manifest.build);
        for index in 0..manifest.words.div_ceil(WORDS_PER_PART) {
            let read = self.store.read(&self.part_key(manifest.build, index)).await?;
            let Some(part) = read.record else { return Ok(None) };
            checksum = xxh3_64_with_seed(&part.bytes, checksum);
            words.extend(part.bytes.as_chunks().0.iter().map(|&word| u64::from_le_bytes(word)));
        }
        let is_whole = checksum == manifest.checksum && words.len() == manifest.words;
        Ok(is_whole.then(|| Bloom::of_words(words, manifest.keys)))
    }

    /// Parts that stay behind lapse by themselves.
    pub async fn discard(&self, build: u64, words: usize) {
        for index in 0..words.div_ceil(WORDS_PER_PART) {
            let _ = self.store.delete(&self.part_key(build, index)).await;
        }
    }
}
