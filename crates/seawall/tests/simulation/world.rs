//! A table, a store, and processes that read and write through real engines, all on record.

use std::panic::AssertUnwindSafe;
use std::sync::{Arc, Mutex, MutexGuard};
use std::time::Duration;

use futures_util::{FutureExt, StreamExt, stream};
use seawall::{
    Answer, BoxError, Cache, Consistency, Error, FillOptions, Lease, Leased, Origin, Proof,
    Seawall, Source,
};
use seawall_testkit::history::{History, Invalidation, Load, Moment, Read, Seen};
use tokio::task::JoinHandle;
use tokio::time::{Instant, sleep, timeout};

use crate::ms;
use crate::network::Network;
use crate::scenario::{FOLLOW_LAG, Scenario};

/// A row's version, and when its load ended.
type Row = (usize, Moment);

#[derive(Clone, Copy, Debug)]
pub enum Ailment {
    Fails,
    Panics,
    Takes(Duration),
}

#[derive(Clone, Copy, Debug)]
pub enum Way {
    Key,
    Tag,
    Clear,
}

pub struct World {
    pub scenario: Scenario,
    pub network: Network,
    history: Mutex<History>,
    pub ailment: Mutex<Option<(Ailment, Instant)>>,
}

#[derive(Clone)]
pub struct Process {
    pub id: usize,
    pub wall: Seawall,
    pub cache: Cache<usize, Row>,
    pub proof: Proof,
    world: Arc<World>,
}

/// Runs when dropped, so that a cancelled call is recorded too.
struct Finally<F: FnMut(bool)> {
    record: F,
    ok: bool,
}

impl<F: FnMut(bool)> Drop for Finally<F> {
    fn drop(&mut self) {
        (self.record)(self.ok);
    }
}

fn tag(key: usize) -> String {
    format!("parity:{}", key % 2)
}

impl World {
    pub fn new(scenario: Scenario, exists: impl Fn(usize) -> bool) -> Arc<Self> {
        let history = Mutex::new(History::new((0..scenario.keys).map(exists)));
        let network = Network::new(scenario.shape);
        Arc::new(Self { scenario, network, history, ailment: Mutex::default() })
    }

    pub fn history(&self) -> MutexGuard<'_, History> {
        self.history.lock().unwrap()
    }

    /// The version of the row, if it exists.
    fn row(&self, key: usize) -> Option<usize> {
        let history = self.history();
        let writes = history.writes.get(key)?;
        writes.last().unwrap().exists.then(|| writes.len() - 1)
    }

    /// Writes a row, and invalidates nothing.
    pub fn change(&self, key: usize) {
        self.history().write(key, true);
    }

    /// Reads at its start, which leaves the longest time for its result to be overtaken.
    async fn select(
        self: Arc<Self>,
        process: usize,
        keys: Vec<usize>,
    ) -> Result<Vec<(usize, Row)>, BoxError> {
        let began = self.history().now();
        let rows: Vec<_> = keys.iter().filter_map(|&key| Some((key, self.row(key)?))).collect();
        let record = |ok| {
            let mut history = self.history();
            let (during, mut keys) = (began..history.now(), keys.clone());
            keys.retain(|&key| key < self.scenario.keys);
            history.loads.push(Load { process, keys, during, ok });
        };
        let mut finally = Finally { record, ok: false };
        let ailment = self.ailment.lock().unwrap().filter(|(_, until)| Instant::now() < *until);
        sleep(ms(fastrand::u64(0..=self.scenario.load.as_millis() as u64))).await;
        match ailment {
            Some((Ailment::Fails, _)) => return Err("the origin is failing".into()),
            // Unlike `panic!`, this prints nothing.
            Some((Ailment::Panics, _)) => std::panic::resume_unwind(Box::new(())),
            Some((Ailment::Takes(time), _)) => sleep(time).await,
            None => {}
        }
        if self.scenario.dependent {
            keys.iter().for_each(|key| seawall::depends_on_for(key, tag(*key)));
        }
        finally.ok = true;
        drop(finally);
        let ended = self.history().now();
        Ok(rows.into_iter().map(|(key, version)| (key, (version, ended))).collect())
    }

    pub fn start(self: &Arc<Self>, id: usize) -> Process {
        let scenario = &self.scenario;
        let builder = Seawall::builder().max_lag(scenario.max_lag);
        let wall = builder.over(|context| self.network.store(id, context)).unwrap();
        let (one, many, scanned) = (self.clone(), self.clone(), self.clone());
        let mut cache = wall
            .cache("row")
            .ttl(scenario.ttl)
            .timeout(scenario.timeout)
            .consistency(if scenario.strict { Consistency::Strict } else { Consistency::Bounded })
            .stale_while_refresh(scenario.stale_while_refresh)
            .stale_if_error(scenario.stale_if_error)
            .keep_warm(scenario.keep_warm)
            .local(scenario.local)
            .spread(scenario.spread)
            .origin(
                &Origin::builder("table")
                    .max_concurrency(scenario.cap)
                    .fleet_concurrency(scenario.fleet_cap)
                    .build()
                    .unwrap(),
            )
            .loader(move |key| {
                let rows = one.clone().select(id, vec![key]);
                async { rows.await.map(|mut rows| rows.pop().map(|(_, row)| row)) }
            });
        if !scenario.dependent {
            cache = cache.tags(|&key| vec![tag(key)]);
        }
        if scenario.batched {
            cache = cache.batch_loader(move |keys| many.clone().select(id, keys));
        }
        if scenario.filter {
            cache = cache.filter(move || {
                let keys = (0..scanned.scenario.keys).filter(|&key| scanned.row(key).is_some());
                stream::iter(keys.collect::<Vec<_>>()).then(|key| async move {
                    sleep(ms(40)).await;
                    Ok::<_, BoxError>(key)
                })
            });
        }
        let proof = wall.proof(FOLLOW_LAG);
        if scenario.followed {
            cache = cache.followed(&proof);
        }
        Process { id, wall, cache: cache.build().unwrap(), proof, world: self.clone() }
    }
}

impl Process {
    /// Gives the version read.
    pub async fn read(&self, key: usize) -> Result<Option<usize>, Error> {
        let began = self.world.history().now();
        let is_last_resort = |answer: &Answer<Row>| answer.stale && answer.source == Source::Local;
        let answer = if self.world.scenario.leased {
            match self.cache.lease(&key, None).await {
                Ok(Leased { value: None, lease: Some(lease), .. }) => {
                    return self.load(key, lease).await.unwrap();
                }
                Ok(Leased { value, lease, .. }) => {
                    drop(lease.map(|lease| self.load(key, lease)));
                    // A lease's reply doesn't say where its value came from.
                    Ok((value, true))
                }
                Err(error) => Err(error),
            }
        } else {
            self.cache
                .read(&key)
                .await
                .map(|answer| (answer.value.clone(), is_last_resort(&answer)))
        };
        let seen = match &answer {
            &Ok((Some(ref row), last_resort)) => {
                Seen::Value { version: row.0, loaded: Some(row.1), last_resort }
            }
            Ok(_) => Seen::Absent,
            Err(error) => Seen::Error(error.to_string()),
        };
        let mut history = self.world.history();
        let during = began..history.now();
        history.reads.push(Read { process: self.id, key, during, seen });
        Ok(answer?.0.map(|row| row.0))
    }

    /// Loads as an application does, which gives up just before its lease would time out.
    fn load(&self, key: usize, lease: Lease) -> JoinHandle<Result<Option<usize>, Error>> {
        let Self { id, cache, world, .. } = self.clone();
        tokio::spawn(async move {
            let select = AssertUnwindSafe(world.clone().select(id, vec![key])).catch_unwind();
            let Ok(Ok(Ok(mut rows))) = timeout(world.scenario.timeout - ms(1), select).await else {
                return cache.fail(&key, lease).await.and(Err(Error::TimedOut));
            };
            let (row, tags) =
                (rows.pop().map(|(_, row)| row), world.scenario.dependent.then(|| tag(key)));
            cache.fill_with(&key, lease, row, FillOptions::new().depends_on(tags)).await?;
            Ok(row.map(|row| row.0))
        })
    }

    /// Writes the row, then invalidates it.
    pub async fn write(&self, key: usize, exists: bool, way: Way) -> Result<(), Error> {
        let world = &self.world;
        // A tag tells the filter nothing, so an insert must invalidate its key.
        let inserts = world.scenario.filter
            && exists
            && world.history().writes[key].iter().any(|it| !it.exists);
        let way = if inserts && matches!(way, Way::Tag) { Way::Key } else { way };
        let version = world.history().write(key, exists);
        let began = world.history().now();
        let record = |ok| {
            let mut history = world.history();
            let during = began..history.now();
            for other in 0..world.scenario.keys {
                let covered = match way {
                    Way::Key => other == key,
                    Way::Tag => other % 2 == key % 2,
                    Way::Clear => true,
                };
                if covered {
                    let (version, during) =
                        (if other == key { version } else { 0 }, during.clone());
                    let invalidation =
                        Invalidation { process: self.id, key: other, version, during, ok };
                    history.invalidations.push(invalidation);
                }
            }
        };
        let mut finally = Finally { record, ok: false };
        let result = match way {
            Way::Key => self.cache.invalidate(&key).await,
            Way::Tag => self.wall.invalidate_tag(&tag(key)).await,
            Way::Clear => self.cache.clear().await,
        };
        finally.ok = result.is_ok();
        drop(finally);
        result
    }
}
