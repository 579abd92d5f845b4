//! One cache's calls. Each gives an [`Operation`], except for a local hit.

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, OnceLock};

use futures_util::future::try_join_all;
use pyo3::IntoPyObjectExt;
use pyo3::prelude::*;
use pyo3::types::{PyDict, PyType};
use seawall::{Error, Key, LeaseOptions, Leased, Seawall, SetOptions};

use crate::errors::{Failure, Undecodable};
use crate::inbox::{Message, Scan};
use crate::key::CallKey;
use crate::lease::Lease;
use crate::operation::Operation;
use crate::options::{self, Builder, CacheOption, Seconds};
use crate::process::{PerProcess, Process};
use crate::value::{Codec, Decoder, Master, Value, missing};
use crate::wall::{Connection, Origin, Wall, fields};

pub type Engine = seawall::Cache<CallKey, Value>;

#[pyclass(frozen)]
pub struct Cache {
    wall: Py<Wall>,
    origin: Option<Py<Origin>>,
    settings: Arc<Settings>,
    live: PerProcess<Arc<Live>>,
}

pub struct Settings {
    /// Names the cache in messages to Python.
    id: u64,
    name: String,
    options: Vec<CacheOption>,
    has_filter: bool,
    pub decoder: Decoder,
}

/// The cache in one process.
pub struct Live {
    engine: OnceLock<Engine>,
    connection: Arc<Connection>,
    origin: Option<seawall::Origin>,
    pub codec: Codec,
    pub settings: Arc<Settings>,
}

impl Settings {
    fn builder(&self, wall: &Seawall) -> Builder {
        let (id, builder) = (self.id, wall.cache(&self.name));
        let builder = self.options.iter().fold(builder, |builder, option| option(builder));
        if !self.has_filter {
            return builder;
        }
        builder.filter(move || {
            Scan::request(&Process::if_started().expect("the engine's thread runs").inbox, id)
        })
    }
}

impl Live {
    pub async fn engine(self: &Arc<Self>) -> Result<&Engine, Failure> {
        if let Some(engine) = self.engine.get() {
            return Ok(engine);
        }
        let wall = Box::pin(self.connection.wall()).await?;
        Ok(self.engine.get_or_init(|| self.build(&wall)))
    }

    fn build(self: &Arc<Self>, wall: &Seawall) -> Engine {
        let (live, mut builder) = (Arc::downgrade(self), self.settings.builder(wall));
        if let Some(origin) = &self.origin {
            builder = builder.origin(origin);
        }
        let refresh = move |key, lease| {
            if let Some(live) = live.upgrade() {
                let (id, process) = (live.settings.id, live.connection.process);
                process.inbox.push(Message::Refresh(id, Lease::new(live, key, lease)));
            }
        };
        let built = builder.background_leases(refresh).build_with(self.codec.clone());
        built.expect("the options were tried when the cache was made")
    }

    /// `None` is absence.
    pub fn open(&self, py: Python<'_>, value: Option<&Arc<Value>>) -> PyResult<Py<PyAny>> {
        value.map_or(Ok(py.None()), |value| self.codec.open(py, &self.settings.decoder, value))
    }

    /// Gives `(value, lease)`. Beside a lease, the value is an old one or `MISSING`.
    fn open_leased(
        self: &Arc<Self>,
        py: Python<'_>,
        key: CallKey,
        leased: Leased<Value>,
    ) -> PyResult<(Py<PyAny>, Option<Lease>)> {
        let value = self.open(py, leased.value.as_ref());
        let Some(lease) = leased.lease else { return Ok((value?, None)) };
        let old = match value {
            Ok(old) if leased.value.is_some() => old,
            Err(error) if !error.is_instance_of::<Undecodable>(py) => return Err(error),
            _ => missing(py),
        };
        Ok((old, Some(Lease::new(self.clone(), key, lease))))
    }
}

/// From Python: `None`, or the token of the load that a read is nested in and whether it inherits.
type Within = Option<(String, bool)>;

fn lease_options(within: Within) -> PyResult<LeaseOptions> {
    let options = LeaseOptions::new().in_any_order();
    let Some((token, inherits)) = within else { return Ok(options) };
    let options = options.within(token.parse()?);
    Ok(if inherits { options } else { options.without_inheriting() })
}

fn set_options(ttl: Option<Seconds>) -> SetOptions {
    ttl.into_iter().fold(SetOptions::new(), |options, ttl| options.ttl(ttl.0))
}

impl Cache {
    fn live(&self) -> PyResult<Arc<Live>> {
        let make = || {
            PyResult::Ok(Arc::new(Live {
                engine: OnceLock::new(),
                connection: self.wall.get().connection()?.clone(),
                origin: self.origin.as_ref().map(|it| it.get().get().cloned()).transpose()?,
                codec: Codec::default(),
                settings: self.settings.clone(),
            }))
        };
        self.live.get_or_try_init(make).cloned()
    }

    /// The answer, if this process has it ready.
    #[inline]
    pub fn local(&self, py: Python<'_>, key: &(impl Key + ?Sized)) -> Option<Py<PyAny>> {
        let master = self.live.get()?.engine.get()?.try_inspect_as(key, |value| match value {
            Some(value) => value.master(py),
            None => Some(Master::shared(py.None())),
        });
        // If it no longer decodes, the slow path finds that out again, and deals with it.
        self.settings.decoder.copy(py, master??).ok()
    }
}

#[pymethods]
impl Cache {
    #[new]
    #[pyo3(signature = (wall, name, options, *, origin, loads, immutable_types, shared, has_filter))]
    #[expect(clippy::too_many_arguments, reason = "Python passes them by name")]
    fn new(
        wall: Py<Wall>,
        name: String,
        options: &Bound<'_, PyDict>,
        origin: Option<Py<Origin>>,
        loads: Py<PyAny>,
        immutable_types: Vec<Py<PyType>>,
        shared: bool,
        has_filter: bool,
    ) -> PyResult<Self> {
        static NEXT_ID: AtomicU64 = AtomicU64::new(0);
        let decoder = Decoder { loads, shares_everything: shared, immutable_types };
        let (id, options) = (NEXT_ID.fetch_add(1, Relaxed), options::cache(options)?);
        let settings = Arc::new(Settings { id, name, options, has_filter, decoder });

        // A trial, on a runtime that never runs, so that a wrong option fails where it is written.
        let runtime = tokio::runtime::Builder::new_current_thread().enable_time().build()?;
        let _runtime = runtime.enter();
        let trial = wall.get().builder.clone().in_process().map_err(Failure::from)?;
        let trial = settings.builder(&trial).background_leases(|_, _| {});
        trial.build_with(Codec::default()).map_err(Failure::from)?;
        Ok(Self { wall, origin, settings, live: PerProcess::new() })
    }

    #[getter]
    fn id(&self) -> u64 {
        self.settings.id
    }

    fn hit(&self, py: Python<'_>, key: &str) -> Py<PyAny> {
        self.local(py, key).unwrap_or_else(|| missing(py))
    }

    fn lease(&self, key: CallKey, within: Within) -> PyResult<Operation> {
        let (live, options) = (self.live()?, lease_options(within)?);
        let read = async move {
            let leased = live.engine().await?.lease_with(&key, options).await?;
            Ok((live, key, leased))
        };
        Operation::converting(read, |py, (live, key, leased)| {
            live.open_leased(py, key, leased)?.into_py_any(py)
        })
    }

    fn lease_many(&self, keys: Vec<CallKey>, within: Within) -> PyResult<Operation> {
        let (live, options) = (self.live()?, lease_options(within)?);
        let read = async move {
            let leased = live.engine().await?.lease_many(&keys, options).await?;
            Ok((live, keys, leased))
        };
        Operation::converting(read, |py, (live, keys, leased)| {
            // All are opened before any error is raised, so that one more read is enough.
            let open = |(key, leased)| live.open_leased(py, key, leased);
            let opened = Vec::from_iter(keys.into_iter().zip(leased).map(open));
            opened.into_iter().collect::<PyResult<Vec<_>>>()?.into_py_any(py)
        })
    }

    /// Gives each key's value or `MISSING`, and loads nothing.
    fn cached(&self, keys: Vec<CallKey>, within: Within) -> PyResult<Operation> {
        let (live, options) = (self.live()?, lease_options(within)?);
        let read = async move {
            let engine = live.engine().await?;
            let read = async |key| match engine.cached(key, options).await {
                Err(Error::NotCached) => Ok(None),
                answer => answer.map(Some),
            };
            let answers = try_join_all(keys.iter().map(read)).await?;
            Ok((live, answers))
        };
        Operation::converting(read, |py, (live, answers)| {
            let opened = Vec::from_iter(answers.iter().map(|answer| match answer {
                Some(answer) => live.open(py, answer.value.as_ref()),
                None => Ok(missing(py)),
            }));
            opened.into_iter().collect::<PyResult<Vec<_>>>()?.into_py_any(py)
        })
    }

    fn invalidate(&self, keys: Vec<CallKey>) -> PyResult<Operation> {
        let live = self.live()?;
        Operation::detached(async move { Ok(live.engine().await?.invalidate_many(&keys).await?) })
    }

    fn invalidate_loaded(&self, keys: Vec<CallKey>) -> PyResult<Operation> {
        let live = self.live()?;
        Operation::detached(async move { Ok(live.engine().await?.invalidate_loaded(&keys).await?) })
    }

    fn clear(&self) -> PyResult<Operation> {
        let live = self.live()?;
        Operation::detached(async move { Ok(live.engine().await?.clear().await?) })
    }

    fn clear_loaded(&self) -> PyResult<Operation> {
        let live = self.live()?;
        Operation::detached(async move { Ok(live.engine().await?.clear_loaded().await?) })
    }

    fn set(&self, pairs: Vec<(CallKey, Vec<u8>)>, ttl: Option<Seconds>) -> PyResult<Operation> {
        let live = self.live()?;
        let pairs = Vec::from_iter(pairs.into_iter().map(|(key, it)| (key, Value::new(&it))));
        Operation::detached(async move {
            Ok(live.engine().await?.set_many(pairs, set_options(ttl)).await?)
        })
    }

    fn add(&self, key: CallKey, value: &[u8], ttl: Option<Seconds>) -> PyResult<Operation> {
        let (live, value) = (self.live()?, Value::new(value));
        Operation::new(
            async move { Ok(live.engine().await?.add(&key, value, set_options(ttl)).await?) },
        )
    }

    fn incr(&self, key: CallKey, amount: i64) -> PyResult<Operation> {
        let live = self.live()?;
        Operation::new(async move { Ok(live.engine().await?.incr_existing(&key, amount).await?) })
    }

    fn touch(&self, key: CallKey, ttl: Option<Seconds>) -> PyResult<Operation> {
        let live = self.live()?;
        Operation::new(
            async move { Ok(live.engine().await?.touch(&key, ttl.map(|it| it.0)).await?) },
        )
    }

    fn delete(&self, key: CallKey) -> PyResult<Operation> {
        let live = self.live()?;
        Operation::detached(async move { Ok(live.engine().await?.delete(&key).await?) })
    }

    fn explain(&self, key: CallKey) -> PyResult<Operation> {
        let live = self.live()?;
        let explain = async move { Ok(live.engine().await?.explain(&key).await?) };
        Operation::converting(explain, |py, explanation| {
            fields!(
                py,
                explanation,
                [loading, local, rejected_by_filter],
                state: explanation.state.to_string(),
                life: explanation.life.map(|life| life.as_secs_f64()),
            )
        })
    }

    fn stats(&self) -> PyResult<Operation> {
        let live = self.live()?;
        Operation::converting(async move { Ok(live.engine().await?.stats()) }, |py, stats| {
            fields!(
                py,
                stats,
                [
                    local_hits, store_hits, loaded_reads, filtered, defaults, uncached, errors,
                    absent, stale, loads, failed_loads, origin_calls, refreshes, failed_refreshes,
                    shed, invalidations, filter_misses, filter_bytes
                ],
                load_seconds: stats.load_latency.sum.as_secs_f64(),
            )
        })
    }
}
