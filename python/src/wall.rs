//! A store's settings, and each process's connection to it.

use std::sync::Arc;

use futures_util::future::join_all;
use pyo3::IntoPyObjectExt;
use pyo3::prelude::*;
use pyo3::types::PyDict;
use seawall::{OriginBuilder, Seawall, SeawallBuilder};
use tokio::sync::OnceCell;
use tokio::sync::broadcast::error::RecvError;

use crate::errors::Failure;
use crate::inbox::Message;
use crate::operation::Operation;
use crate::options;
use crate::process::{PerProcess, Process};

/// Makes a Python dict of a struct's fields, and of any further `name: value` pairs.
macro_rules! fields {
    ($py:expr, $source:expr, [$($field:ident),*] $(, $name:ident: $value:expr)* $(,)?) => {{
        let dict = pyo3::types::PyDict::new($py);
        $(dict.set_item(stringify!($field), $source.$field)?;)*
        $(dict.set_item(stringify!($name), $value)?;)*
        PyResult::Ok(dict.into_any().unbind())
    }};
}
pub(crate) use fields;

#[pyclass(frozen)]
pub struct Wall {
    url: Option<String>,
    pub builder: SeawallBuilder,
    redlock: Vec<String>,
    connection: PerProcess<Arc<Connection>>,
}

pub struct Connection {
    pub process: &'static Process,
    url: Option<String>,
    builder: SeawallBuilder,
    wall: OnceCell<Seawall>,
}

impl Connection {
    /// Connects on first use. That happens on the engine's thread, because a caller's event loop
    /// could stall midway, and every other caller with it.
    pub async fn wall(self: &Arc<Self>) -> Result<Seawall, Failure> {
        if let Some(wall) = self.wall.get() {
            return Ok(wall.clone());
        }
        let this = self.clone();
        let connecting = async move { this.wall.get_or_try_init(|| this.connect()).await.cloned() };
        Ok(self.process.runtime.spawn(connecting).await??)
    }

    async fn connect(&self) -> Result<Seawall, seawall::SetupError> {
        let wall = match &self.url {
            Some(url) => self.builder.clone().connect(url).await?,
            None => self.builder.clone().in_process()?,
        };
        let (mut events, inbox) = (wall.events(), &self.process.inbox);
        tokio::spawn(async move {
            loop {
                match events.recv().await {
                    Ok(event) => inbox.push(Message::Alert(event)),
                    Err(RecvError::Lagged(_)) => {}
                    Err(RecvError::Closed) => return,
                }
            }
        });
        Ok(wall)
    }

    async fn shut_down(self: Arc<Self>) -> Result<(), Failure> {
        // An invalidation that was waiting for the connection gets its turn first.
        let wall = self.wall().await;
        tokio::task::yield_now().await;
        let done = match wall {
            Ok(wall) => wall.shutdown().await.map_err(Failure::from),
            Err(_) => Ok(()),
        };
        self.process.connections.lock().retain(|other| !Arc::ptr_eq(other, &self));
        done
    }
}

impl Wall {
    pub fn connection(&self) -> PyResult<&Arc<Connection>> {
        let process = Process::current()?;
        Ok(self.connection.get_or_init(|| {
            let builder = self.builder.clone().redlock(&self.redlock);
            let connection = Arc::new(Connection {
                process,
                url: self.url.clone(),
                builder,
                wall: OnceCell::new(),
            });
            process.connections.lock().push(connection.clone());
            connection
        }))
    }

    fn connected(&self) -> PyResult<impl Future<Output = Result<Seawall, Failure>> + use<>> {
        let connection = self.connection()?.clone();
        Ok(async move { connection.wall().await })
    }
}

#[pymethods]
impl Wall {
    #[new]
    fn new(
        url: Option<String>,
        redlock: Vec<String>,
        options: &Bound<'_, PyDict>,
    ) -> PyResult<Self> {
        let builder = options::wall(options)?;
        // A trial, so that a wrong option fails where it is written and not at the first call.
        builder.clone().in_process().map_err(Failure::from)?;
        Ok(Self { url, builder, redlock, connection: PerProcess::new() })
    }

    fn invalidate_tags(&self, tags: Vec<String>) -> PyResult<Operation> {
        let wall = self.connected()?;
        Operation::detached(async move { Ok(wall.await?.invalidate_tags(&tags).await?) })
    }

    fn hot_keys(&self) -> PyResult<Operation> {
        let wall = self.connected()?;
        Operation::new(async move {
            let hot = wall.await?.hot_keys().into_iter();
            Ok(Vec::from_iter(hot.map(|hot| (hot.key, hot.reads_per_second))))
        })
    }

    fn status(&self) -> PyResult<Operation> {
        let wall = self.connected()?;
        Operation::converting(async move { Ok(wall.await?.status()) }, |py, status| {
            fields!(
                py,
                status,
                [redlock_servers, redlock_servers_up, pending_invalidations, local_entries, local_bytes],
                store: status.store.kind,
                nodes: status.store.nodes,
                nodes_up: status.store.nodes_up,
                pushes: status.store.pushes,
            )
        })
    }

    fn shutdown(&self) -> PyResult<Operation> {
        Operation::detached(self.connection()?.clone().shut_down())
    }
}

/// A wall that Python has forgotten may still owe the store invalidations.
impl Drop for Wall {
    fn drop(&mut self) {
        if let Some(connection) = self.connection.get() {
            connection.process.runtime.spawn(connection.clone().shut_down());
        }
    }
}

/// Gives `None` if this process has used no wall.
#[pyfunction]
pub fn shut_down_all() -> PyResult<Option<Operation>> {
    let Some(process) = Process::if_started() else { return Ok(None) };
    let all = join_all(process.connections.lock().clone().into_iter().map(Connection::shut_down));
    Operation::detached(async { all.await.into_iter().collect::<Result<(), _>>() }).map(Some)
}

#[pyclass(frozen)]
pub struct Origin {
    builder: OriginBuilder,
    origin: PerProcess<seawall::Origin>,
}

impl Origin {
    pub fn get(&self) -> Result<&seawall::Origin, Failure> {
        Ok(self.origin.get_or_try_init(|| self.builder.clone().build())?)
    }
}

#[pymethods]
impl Origin {
    #[new]
    fn new(name: &str, options: &Bound<'_, PyDict>) -> PyResult<Self> {
        let origin = Self { builder: options::origin(name, options)?, origin: PerProcess::new() };
        origin.get()?;
        Ok(origin)
    }

    fn stats(&self, py: Python<'_>) -> PyResult<Py<PyAny>> {
        let stats = self.get()?.stats();
        fields!(py, stats, [running, queued, places, breaker_open])?.into_py_any(py)
    }
}
