//! The Memcached store: one server, or several that share out the keys.

mod chunks;
mod node;
pub mod reply;
mod wire;

use std::borrow::Cow;
use std::sync::Arc;
use std::time::Duration;

use futures_util::FutureExt;
use sha2::{Digest, Sha256};
use xxhash_rust::xxh3::{xxh3_64, xxh3_64_with_seed};

use self::node::{Condition, Connection, Node};
use super::edit::edit_by_swapping;
use super::link::Link;
use super::net::{addresses, first_attempts, url_mistake};
use super::{
    Call, Change, Contention, Context, Edit, Edited, Read, Record, Store, StoreError, StoreStatus,
    Version, Write, Written,
};
use crate::url::Url;

const PORT: u16 = 11211;
const MAX_KEY_LEN: usize = 250;
/// Begins every key that we make up, and none that we pass on as it is.
const MADE_UP: char = '#';
/// How often a swap may find its record rewritten under the same stamp.
const SWAP_ATTEMPTS: usize = 16;

struct MemcachedStore {
    /// Each link, with the hash of its address.
    nodes: Vec<(u64, Link<Node>)>,
}

pub(super) async fn connect(url: &str, context: Context) -> Result<Arc<dyn Store>, StoreError> {
    let url = Url::parse(url).map_err(url_mistake)?;
    if url.user.is_some() || url.password.is_some() {
        return Err(url_mistake("has a password, but Seawall can't log in to Memcached"));
    }
    if !url.path.is_empty() || !url.options.is_empty() {
        return Err(url_mistake("takes only servers; write memcached://HOST:PORT,HOST:PORT"));
    }
    let (mut nodes, mut attempts) = (Vec::new(), Vec::new());
    for (number, address) in addresses(&url, PORT)?.into_iter().enumerate() {
        let name = xxh3_64(address.to_string().as_bytes());
        let (link, attempt) = Link::open(Node(address), number, context.clone());
        nodes.push((name, link));
        attempts.push(attempt);
    }
    first_attempts(attempts).await?;
    Ok(Arc::new(MemcachedStore { nodes }))
}

/// The key itself if Memcached can take it, and otherwise its hash.
fn item_key(key: &str) -> Cow<'_, str> {
    let is_plain = (1..=MAX_KEY_LEN).contains(&key.len())
        && !key.starts_with(MADE_UP)
        && key.bytes().all(|byte| byte.is_ascii_graphic());
    if is_plain { key.into() } else { hashed(key.as_bytes(), '=').into() }
}

/// A strong hash, since users choose keys, and must not be able to make two collide.
fn hashed(text: &[u8], kind: char) -> String {
    let digest = Sha256::digest(text);
    let half = |index: usize| u128::from_be_bytes(digest.as_chunks().0[index]);
    format!("{MADE_UP}{kind}{:032x}{:032x}", half(0), half(1))
}

impl Connection {
    fn version(&self, bytes: &[u8], cas: u64) -> Version {
        Version::of(bytes, Some((self.generation, cas)))
    }

    async fn read(&self, key: &str) -> Result<Option<Record>, StoreError> {
        let Some(item) = self.get(key).await? else { return Ok(None) };
        let version = self.version(&item.bytes, item.cas);
        let bytes = match item.flags {
            chunks::MANIFEST => chunks::read(self, key, &item.bytes).await?,
            _ => item.bytes,
        };
        Ok(Some(Record { bytes, left: Duration::from_secs(item.ttl.max(0) as u64), version }))
    }

    async fn swap(
        &self,
        key: &str,
        expected: Option<&Version>,
        write: Write,
    ) -> Result<Option<Version>, StoreError> {
        let put = match write {
            Write::Put { bytes, ttl, .. } if bytes.len() > self.item_size => {
                let manifest = chunks::write(self, key, &bytes, ttl.as_secs()).await?;
                Some((chunks::MANIFEST, manifest, ttl.as_secs()))
            }
            Write::Put { bytes, ttl, .. } => Some((0, bytes, ttl.as_secs())),
            Write::Remove => None,
        };
        let removed = || Version::of(&[], None);
        let apply = async |condition| match (&put, condition) {
            (Some((flags, bytes, seconds)), _) => {
                let cas = self.set(key, condition, *flags, bytes, *seconds).await?;
                Ok::<_, StoreError>(cas.map(|cas| self.version(bytes, cas)))
            }
            (None, Condition::Missing) => Ok(self.ttl(key).await?.is_none().then(removed)),
            (None, _) => Ok(self.remove(key, condition).await?.then(removed)),
        };
        let Some(expected) = expected else { return apply(Condition::Missing).await };

        let mut hint = expected.hint.filter(|hint| hint.0 == self.generation).map(|hint| hint.1);
        for _ in 0..SWAP_ATTEMPTS {
            if let Some(cas) = hint
                && let Some(version) = apply(Condition::Cas(cas)).await?
            {
                return Ok(Some(version));
            }
            // A renewal changes the CAS number and keeps the stamp.
            match self.get(key).await? {
                Some(item) if Version::of(&item.bytes, None).stamp == expected.stamp => {
                    hint = Some(item.cas);
                }
                _ => return Ok(None),
            }
        }
        Err(self.address.refused("a record was rewritten too often to be replaced"))
    }

    /// A counter keeps its date of expiry in its flags. Writing back the seconds that are left
    /// would lengthen its life each time that the clock ticked in between, so a busy one never ended.
    async fn add(&self, key: &str, edit: &Edit) -> Result<Edited, StoreError> {
        let mut contention = Contention::begin();
        loop {
            let Some(item) = self.get(key).await? else { return Ok(Edited::Mismatch) };
            let (record, date) = match item.flags {
                chunks::MANIFEST => (chunks::read(self, key, &item.bytes).await?, 0),
                0 => (item.bytes, self.date_in(item.ttl.max(1) as u64).await?),
                date => (item.bytes, date),
            };
            let (bytes, sum) = match edit.apply(&record) {
                Ok(edited) => edited,
                Err(refusal) => return Ok(refusal),
            };
            let date = if date == chunks::MANIFEST { date + 1 } else { date };
            if self
                .set_until(key, Condition::Cas(item.cas), date, &bytes, date.into())
                .await?
                .is_some()
            {
                return Ok(Edited::Done(sum));
            }
            contention.back_off().await?;
        }
    }
}

impl MemcachedStore {
    fn link(&self, key: &str) -> &Link<Node> {
        &self.nodes[self.node_of(key)].1
    }
}

impl Store for MemcachedStore {
    fn read<'a>(&'a self, key: &'a str) -> Call<'a, Read> {
        async move {
            let record = self.link(key).session().await?.connection.read(&item_key(key)).await?;
            Ok(Read { record, watch: None })
        }
        .boxed()
    }

    fn swap<'a>(
        &'a self,
        key: &'a str,
        expected: Option<&'a Version>,
        write: Write,
    ) -> Call<'a, Option<Written>> {
        async move {
            let session = self.link(key).session().await?;
            let version = session.connection.swap(&item_key(key), expected, write).await?;
            Ok(version.map(|version| Written { version, watch: None }))
        }
        .boxed()
    }

    fn delete<'a>(&'a self, key: &'a str) -> Call<'a, ()> {
        async move {
            let session = self.link(key).session().await?;
            session.connection.remove(&item_key(key), Condition::Any).await.map(drop)
        }
        .boxed()
    }

    fn edit<'a>(&'a self, key: &'a str, edit: &'a Edit) -> Call<'a, Edited> {
        async move {
            match edit.change {
                Change::Add(_) => {
                    self.link(key).session().await?.connection.add(&item_key(key), edit).await
                }
                Change::Expire(_) => edit_by_swapping(self, key, edit).await,
            }
        }
        .boxed()
    }

    fn keeps_order(&self) -> bool {
        self.nodes.len() == 1
    }

    /// Rendezvous hashing: the order in the URL doesn't matter, and nor does which nodes are up.
    fn node_of(&self, key: &str) -> usize {
        let hash = xxh3_64(key.as_bytes()).to_le_bytes();
        let score = |&number: &usize| xxh3_64_with_seed(&hash, self.nodes[number].0);
        (0..self.nodes.len()).max_by_key(score).unwrap_or_default()
    }

    fn tick(&self) -> Duration {
        Duration::from_secs(1)
    }

    fn status(&self) -> StoreStatus {
        let nodes_up = self.nodes.iter().filter(|(_, link)| link.current().is_some()).count();
        StoreStatus { kind: "Memcached", pushes: false, nodes: self.nodes.len(), nodes_up }
    }
}
