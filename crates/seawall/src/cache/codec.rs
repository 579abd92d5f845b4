//! How values become bytes.

use serde::Serialize;
use serde::de::DeserializeOwned;

use crate::BoxError;

/// A format for values in the store, for [`CacheBuilder::build_with`](crate::CacheBuilder::build_with).
///
/// Callers always get a value as it decodes, so it is the same from every tier.
pub trait Codec<V>: Send + Sync + 'static {
    /// The bytes to store.
    fn encode(&self, value: V) -> Result<Vec<u8>, BoxError>;

    /// The reverse. An entry that fails here is a miss.
    fn decode(&self, bytes: &[u8]) -> Result<V, BoxError>;

    /// The heap memory that `value` holds, which counts against `local_size`.
    /// The default guesses twice its encoded length.
    fn heap_size(&self, value: &V, encoded_len: usize) -> usize {
        let _ = value;
        2 * encoded_len
    }
}

pub(super) struct Json;

impl<V: Serialize + DeserializeOwned> Codec<V> for Json {
    fn encode(&self, value: V) -> Result<Vec<u8>, BoxError> {
        Ok(serde_json::to_vec(&value)?)
    }

    fn decode(&self, bytes: &[u8]) -> Result<V, BoxError> {
        Ok(serde_json::from_slice(bytes)?)
    }
}

pub(super) struct Raw;

impl<V: From<Vec<u8>> + AsRef<[u8]>> Codec<V> for Raw {
    fn encode(&self, value: V) -> Result<Vec<u8>, BoxError> {
        Ok(value.as_ref().to_vec())
    }

    fn decode(&self, bytes: &[u8]) -> Result<V, BoxError> {
        Ok(bytes.to_vec().into())
    }

    fn heap_size(&self, _: &V, encoded_len: usize) -> usize {
        encoded_len
    }
}
