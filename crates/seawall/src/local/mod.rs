//! The local tier: copies in this process's memory, within one byte limit for all caches.

mod copy;
#[cfg(all(test, feature = "model-check"))]
mod models;
mod tier;

pub(crate) use self::copy::{Bases, LocalCopy, Trust, Value};
pub(crate) use self::tier::IfBusy;
use self::tier::{Holds, Tier};
use crate::key::Spelling;

/// The longest key that is kept within its slot.
const SHORT: usize = 22;

#[derive(Clone)]
enum OwnedKey {
    Number(u64),
    Short(u8, [u8; SHORT]),
    Long(Box<str>),
}

impl OwnedKey {
    /// Also gives the memory that it points to.
    fn new(key: Spelling<'_>) -> (Self, usize) {
        match key {
            Spelling::Number(number) => (Self::Number(number), 0),
            Spelling::Text(text) if text.len() > SHORT => (Self::Long(text.into()), text.len()),
            Spelling::Text(text) => {
                let mut bytes = [0; SHORT];
                bytes[..text.len()].copy_from_slice(text.as_bytes());
                (Self::Short(text.len() as u8, bytes), 0)
            }
        }
    }

    #[inline]
    fn is(&self, key: Spelling<'_>) -> bool {
        match (self, key) {
            (Self::Number(own), Spelling::Number(other)) => *own == other,
            (Self::Short(len, own), Spelling::Text(other)) => {
                own.get(..usize::from(*len)) == Some(other.as_bytes())
            }
            (Self::Long(own), Spelling::Text(other)) => **own == *other,
            _ => false,
        }
    }
}

pub(crate) struct LocalTier(Tier<(OwnedKey, LocalCopy)>);

impl LocalTier {
    pub fn new(capacity: usize) -> Self {
        Self(Tier::new(capacity))
    }

    /// Shows `inspect` the cache's copy of `key`, whether or not it is still usable.
    #[inline]
    pub fn inspect<R>(
        &self,
        cache: u64,
        hash: u64,
        key: Spelling<'_>,
        if_busy: IfBusy,
        inspect: impl FnOnce(&LocalCopy) -> Option<R>,
    ) -> Option<R> {
        self.0.read(hash, if_busy, |(own, copy)| {
            if copy.basis.cache == cache && own.is(key) { inspect(copy) } else { None }
        })
    }

    /// `size` is the memory that the copy's value holds. Gives what the copy displaced.
    pub fn insert(
        &self,
        hash: u64,
        key: Spelling<'_>,
        copy: LocalCopy,
        size: usize,
    ) -> impl Sized + use<> {
        let (key, key_size) = OwnedKey::new(key);
        let size = key_size + size + copy.basis.size();
        let holds = if copy.value.is_some() { Holds::Value } else { Holds::Absence };
        self.0.insert(hash, (key, copy), size, holds)
    }

    /// Whether the key's copy has been read since it was made.
    pub fn was_read(&self, hash: u64) -> bool {
        self.0.was_read(hash)
    }

    pub fn remove(&self, hash: u64) {
        self.0.remove(hash);
    }

    /// The number of slots, and their bytes.
    pub fn usage(&self) -> (usize, usize) {
        self.0.usage()
    }
}
