//! What the engine asks of Python by itself. `_background.py` has the thread that answers.

use std::io;
use std::os::fd::RawFd;
use std::sync::Arc;

use futures_util::{Stream, StreamExt, stream};
use pyo3::IntoPyObjectExt;
use pyo3::prelude::*;
use seawall::Event;
use tokio::sync::mpsc;

use crate::bell::Queue;
use crate::errors::Failure;
use crate::key::CallKey;
use crate::lease::Lease;
use crate::operation::Operation;
use crate::process::{Owned, Process};

pub type Inbox = Arc<Queue<Message>>;

pub enum Message {
    Alert(Event),
    /// The cache with this id should list the keys that exist, for its filter.
    Scan(u64, Scan),
    /// A key of the cache with this id is kept warm, and is due.
    Refresh(u64, Lease),
}

/// Gives the descriptor that is readable while there are messages.
#[pyfunction]
pub fn open_inbox() -> io::Result<RawFd> {
    Ok(Process::current()?.inbox.fileno())
}

#[pyfunction]
pub fn take_messages(py: Python<'_>) -> PyResult<Vec<Py<PyAny>>> {
    let convert = |message| match message {
        Message::Alert(event) => ("alert", event.kind(), event.to_string()).into_py_any(py),
        Message::Scan(cache, scan) => ("scan", cache, scan).into_py_any(py),
        Message::Refresh(cache, lease) => ("refresh", cache, lease).into_py_any(py),
    };
    Process::current()?.inbox.take().into_iter().map(convert).collect()
}

/// Some of the keys, or why there will be no more. An empty list ends the scan.
type Chunk = Result<Vec<String>, String>;

/// Where Python sends a filter's keys.
#[pyclass(frozen)]
pub struct Scan(Owned<mpsc::Sender<Chunk>>);

impl Scan {
    /// A scan that is dropped before its end fails, or the filter would reject keys that exist.
    pub fn request(
        inbox: &Inbox,
        cache: u64,
    ) -> impl Stream<Item = Result<CallKey, String>> + use<> {
        let (sender, receiver) = mpsc::channel(2);
        inbox.push(Message::Scan(cache, Self(Owned::new(sender))));
        let chunks = stream::unfold(Some(receiver), async |receiver| {
            let mut receiver = receiver?;
            match receiver.recv().await.unwrap_or_else(|| Err("the scan was dropped".into())) {
                Ok(keys) if keys.is_empty() => None,
                Ok(keys) => {
                    let keys = keys.into_iter().map(|text| Ok(CallKey::plain(text)));
                    Some((keys.collect(), Some(receiver)))
                }
                Err(cause) => Some((vec![Err(cause)], None)),
            }
        });
        chunks.flat_map(stream::iter)
    }

    fn pass(&self, chunk: Chunk) -> PyResult<Operation> {
        let sender = self.0.get().cloned();
        Operation::new(async move {
            let Some(sender) = sender else { return Ok(false) };
            Ok::<_, Failure>(sender.send(chunk).await.is_ok())
        })
    }
}

#[pymethods]
impl Scan {
    /// The result is false if the engine wants no more.
    fn send(&self, keys: Vec<String>) -> PyResult<Operation> {
        self.pass(Ok(keys))
    }

    fn fail(&self, cause: String) -> PyResult<Operation> {
        self.pass(Err(cause))
    }
}
