//! Records too large for one item. The key then holds a manifest: the record's stamp, and the
//! digests of its chunks. Chunks are written first, so the manifest's swap is the record's.

use bytes::Bytes;
use futures_util::{StreamExt, TryStreamExt, stream};
use xxhash_rust::xxh3::xxh3_128;

use super::node::{Condition, Connection};
use super::reply::MAX_RECORD;
use crate::store::{STAMP_LEN, StoreError};

/// The client flags of a manifest.
pub const MANIFEST: u32 = u32::from_be_bytes(*b"swmf");

/// Just under Memcached's largest slab class.
const CHUNK_SIZE: usize = 500 << 10;
const DIGEST_LEN: usize = 16;
const CHUNKS_AT_ONCE: usize = 4;
/// Chunks outlive their manifest by this many seconds, so renewing a lease doesn't resend them.
const SPARE_LIFE: u64 = 15;

/// Named for the record's key too, so no value under another key can be made to collide.
fn chunk_key(key: &str, digest: &[u8; DIGEST_LEN]) -> String {
    super::hashed(&[key.as_bytes(), b" ", digest].concat(), '+')
}

fn digest(chunk: &[u8]) -> [u8; DIGEST_LEN] {
    xxh3_128(chunk).to_be_bytes()
}

/// Writes the chunks of `record`, and gives its manifest.
pub async fn write(
    connection: &Connection,
    key: &str,
    record: &[u8],
    seconds: u64,
) -> Result<Bytes, StoreError> {
    let chunks = record.chunks(CHUNK_SIZE.min(connection.item_size));
    if record.len() > MAX_RECORD || STAMP_LEN + chunks.len() * DIGEST_LEN > connection.item_size {
        let cause = format!("a record of {} bytes is too large for it", record.len());
        return Err(connection.address.refused(cause));
    }
    let writes = Vec::from_iter(chunks.map(|chunk| write_one(connection, key, chunk, seconds)));
    let digests: Vec<_> = stream::iter(writes).buffered(CHUNKS_AT_ONCE).try_collect().await?;
    Ok([&record[..STAMP_LEN], digests.as_flattened()].concat().into())
}

/// Never shortens a chunk's life: the swap may yet lose to a record that has the same chunk.
async fn write_one(
    connection: &Connection,
    key: &str,
    chunk: &[u8],
    seconds: u64,
) -> Result<[u8; DIGEST_LEN], StoreError> {
    let digest = digest(chunk);
    let key = chunk_key(key, &digest);
    if connection.ttl(&key).await?.is_none_or(|left| left.max(0) as u64 <= seconds) {
        connection.set(&key, Condition::Any, 0, chunk, seconds.saturating_add(SPARE_LIFE)).await?;
    }
    Ok(digest)
}

/// The record that `manifest` lists, or no bytes if any chunk is gone.
pub async fn read(
    connection: &Connection,
    key: &str,
    manifest: &[u8],
) -> Result<Bytes, StoreError> {
    let digests: &[[u8; DIGEST_LEN]] = manifest.get(STAMP_LEN..).unwrap_or_default().as_chunks().0;
    let mut chunks = stream::iter(0..digests.len())
        .map(|index| read_one(connection, key, digests[index]))
        .buffered(CHUNKS_AT_ONCE);
    let mut record = Vec::new();
    while let Some(chunk) = chunks.try_next().await? {
        match chunk {
            Some(chunk) if record.len() + chunk.len() <= MAX_RECORD => {
                record.extend_from_slice(&chunk);
            }
            _ => return Ok(Bytes::new()),
        }
    }
    Ok(record.into_boxed_slice().into())
}

async fn read_one(
    connection: &Connection,
    key: &str,
    wanted: [u8; DIGEST_LEN],
) -> Result<Option<Bytes>, StoreError> {
    let item = connection.get(&chunk_key(key, &wanted)).await?;
    Ok(item.map(|item| item.bytes).filter(|chunk| digest(chunk) == wanted))
}
