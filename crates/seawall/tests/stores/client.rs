//! A store, a record of what it told its listener, and shorthand for its commands.

use std::ops::Deref;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use bytes::Bytes;
use seawall::store::memory::{Class, MemoryStore};
use seawall::store::{self, Clock, Context, Listener, Record, Store, StoreError, Version, Write};
use seawall_testkit::eventually;
use tokio::task::JoinSet;

pub const MINUTE: Duration = Duration::from_secs(60);
pub const MAX_LAG: Duration = Duration::from_secs(2);

#[derive(Clone, Debug, PartialEq)]
pub enum Heard {
    Changed(String),
    Flushed,
    Lost(usize),
    Restored(usize),
}

#[derive(Default)]
pub struct Recorder(Mutex<Vec<Heard>>);

impl Listener for Recorder {
    fn changed(&self, key: &[u8]) {
        self.0.lock().unwrap().push(Heard::Changed(String::from_utf8_lossy(key).into()));
    }

    fn flushed(&self) {
        self.0.lock().unwrap().push(Heard::Flushed);
    }

    fn connected(&self, _: usize, _: store::Connected) {}

    fn lost(&self, node: usize, _: &StoreError) {
        self.0.lock().unwrap().push(Heard::Lost(node));
    }

    fn restored(&self, node: usize) {
        self.0.lock().unwrap().push(Heard::Restored(node));
    }
}

#[derive(Clone)]
pub struct Client {
    pub clock: Clock,
    store: Arc<dyn Store>,
    recorder: Arc<Recorder>,
}

impl Deref for Client {
    type Target = dyn Store;

    fn deref(&self) -> &Self::Target {
        &*self.store
    }
}

pub fn context() -> (Context, Arc<Recorder>) {
    let recorder = Arc::new(Recorder::default());
    let (connect_timeout, listener) = (store::PROBE_EVERY, recorder.clone());
    (Context { clock: Clock::real(), max_lag: MAX_LAG, connect_timeout, listener }, recorder)
}

/// A record with a stamp of its own, followed by `body`.
pub fn record(body: &[u8]) -> Bytes {
    static STAMPS: AtomicU64 = AtomicU64::new(0);
    [format!("{:012}", STAMPS.fetch_add(1, Ordering::Relaxed)).as_bytes(), body].concat().into()
}

/// `len` bytes that don't repeat in step with any chunk size.
pub fn noise(len: usize) -> Vec<u8> {
    let pattern: Vec<u8> = std::iter::repeat_with(|| fastrand::u8(..)).take(100_003).collect();
    let mut bytes = pattern.repeat(len.div_ceil(pattern.len()));
    bytes.truncate(len);
    bytes
}

pub fn put(bytes: &Bytes, ttl: Duration) -> Write {
    Write::Put { bytes: bytes.clone(), ttl, watch: false }
}

/// The message with which `url` is refused.
pub async fn refusal(url: &str) -> String {
    match store::connect(url, context().0).await {
        Err(StoreError::Misconfigured(message)) => message.to_string(),
        Err(other) => panic!("{url} gave {other:?}"),
        Ok(_) => panic!("{url} was accepted"),
    }
}

impl Client {
    pub fn in_process() -> Self {
        let (context, recorder) = context();
        Self {
            clock: context.clock,
            store: Arc::new(MemoryStore::new(1 << 30, |_| Class::Value, context)),
            recorder,
        }
    }

    /// Doesn't wait for the store to be up.
    pub async fn open(url: &str) -> Self {
        let (context, recorder) = context();
        Self { clock: context.clock, store: store::connect(url, context).await.unwrap(), recorder }
    }

    pub async fn connect(url: &str) -> Self {
        let client = Self::open(url).await;
        client.await_up().await;
        client.forget();
        client
    }

    pub async fn await_up(&self) {
        eventually("every node is up", async || self.status().nodes_up == self.status().nodes)
            .await;
    }

    pub fn heard(&self) -> Vec<Heard> {
        self.recorder.0.lock().unwrap().clone()
    }

    pub fn forget(&self) {
        self.recorder.0.lock().unwrap().clear();
    }

    pub async fn hears(&self, wanted: Heard) {
        let what = format!("the listener hears {wanted:?}");
        eventually(&what, async || self.recorder.0.lock().unwrap().contains(&wanted)).await;
    }

    pub fn has_lost_a_node(&self) -> bool {
        self.heard().iter().any(|heard| matches!(heard, Heard::Lost(_)))
    }

    pub async fn find(&self, key: &str) -> Option<Record> {
        self.read(key).await.unwrap().record
    }

    pub async fn bytes(&self, key: &str) -> Option<Bytes> {
        self.find(key).await.map(|record| record.bytes)
    }

    /// Swaps in `bytes` for a minute.
    pub async fn set(
        &self,
        key: &str,
        expected: Option<&Version>,
        bytes: &Bytes,
    ) -> Option<Version> {
        self.swap(key, expected, put(bytes, MINUTE)).await.unwrap().map(|written| written.version)
    }

    /// Writes a new record to a key that must be empty.
    pub async fn create(&self, key: &str) -> (Bytes, Version) {
        let bytes = record(key.as_bytes());
        let version = self.set(key, None, &bytes).await.expect("the key is taken");
        (bytes, version)
    }

    /// Some key that `node` holds.
    pub fn key_on(&self, node: usize, prefix: &str) -> String {
        (0..1000).map(|n| format!("{prefix}{n}")).find(|key| self.node_of(key) == node).unwrap()
    }
}

/// Tasks that keep replacing a record each, and check that they read back what they wrote.
pub struct Writers {
    stop: Arc<AtomicBool>,
    rounds: Arc<AtomicU64>,
    tasks: JoinSet<Vec<StoreError>>,
}

impl Writers {
    pub fn start(client: &Client, keys: impl IntoIterator<Item = String>) -> Self {
        let mut writers =
            Self { stop: Arc::default(), rounds: Arc::default(), tasks: JoinSet::new() };
        for key in keys {
            let (client, stop, rounds) =
                (client.clone(), writers.stop.clone(), writers.rounds.clone());
            writers.tasks.spawn(async move {
                let (mut last, mut errors) = (None, Vec::new());
                while !stop.load(Ordering::Relaxed) {
                    match replace(&client, &key, last.take()).await {
                        Ok(written) => last = written,
                        Err(error) => errors.push(error),
                    }
                    rounds.fetch_add(last.is_some().into(), Ordering::Relaxed);
                    tokio::time::sleep(Duration::from_millis(5)).await;
                }
                errors
            });
        }
        writers
    }

    /// Waits for a hundred more writes.
    pub async fn advance(&self) {
        let goal = self.rounds.load(Ordering::Relaxed) + 100;
        eventually("the writers go on", async || self.rounds.load(Ordering::Relaxed) >= goal).await;
    }

    /// Gives the errors that the writers met.
    pub async fn finish(self) -> Vec<StoreError> {
        self.stop.store(true, Ordering::Relaxed);
        self.tasks.join_all().await.concat()
    }
}

async fn replace(
    client: &Client,
    key: &str,
    last: Option<Bytes>,
) -> Result<Option<Bytes>, StoreError> {
    let found = client.read(key).await?.record;
    if last.is_some() {
        assert_eq!(found.as_ref().map(|record| record.bytes.clone()), last);
    }
    let (next, version) = (record(key.as_bytes()), found.map(|record| record.version));
    Ok(client.swap(key, version.as_ref(), put(&next, MINUTE)).await?.map(|_| next))
}
