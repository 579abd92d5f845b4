//! A call to the engine that may have to wait. A thread runs it itself; an event loop gives it to its
//! [`Bell`](crate::bell::Bell).

use std::panic::AssertUnwindSafe;
use std::sync::Arc;
use std::task::{Context, Poll, Wake, Waker};
use std::thread::{self, Thread};
use std::time::{Duration, Instant};

use futures_util::FutureExt;
use futures_util::future::{BoxFuture, join_all};
use parking_lot::Mutex;
use pyo3::IntoPyObjectExt;
use pyo3::exceptions::PyRuntimeError;
use pyo3::prelude::*;

use crate::errors::Failure;
use crate::process::{Owned, Process};

/// How long a blocked thread goes without checking for Ctrl-C.
const SIGNAL_CHECK: Duration = Duration::from_millis(50);

/// The part of an operation that needs the GIL: turning its result into Python's.
pub type Finish = Box<dyn FnOnce(Python<'_>) -> PyResult<Py<PyAny>> + Send>;

#[pyclass(frozen)]
pub struct Operation {
    process: &'static Process,
    future: Owned<Mutex<Option<BoxFuture<'static, Finish>>>>,
}

impl Operation {
    pub fn new<T: for<'py> IntoPyObject<'py> + Send + 'static>(
        future: impl Future<Output = Result<T, Failure>> + Send + 'static,
    ) -> PyResult<Self> {
        Self::converting(future, |py, value| value.into_py_any(py))
    }

    pub fn converting<T: Send + 'static>(
        future: impl Future<Output = Result<T, Failure>> + Send + 'static,
        convert: impl FnOnce(Python<'_>, T) -> PyResult<Py<PyAny>> + Send + 'static,
    ) -> PyResult<Self> {
        let future = Box::pin(async {
            // A panic must reach the caller, who would otherwise wait for ever.
            let result = AssertUnwindSafe(future).catch_unwind().await;
            let result = result.unwrap_or_else(|_| Err(Failure::panic()));
            Box::new(|py: Python<'_>| convert(py, result?)) as Finish
        });
        Ok(Self { process: Process::current()?, future: Owned::new(Mutex::new(Some(future))) })
    }

    /// An operation that begins at once, and goes on even if its caller is cancelled.
    pub fn detached<T: for<'py> IntoPyObject<'py> + Send + 'static>(
        future: impl Future<Output = Result<T, Failure>> + Send + 'static,
    ) -> PyResult<Self> {
        let task = Process::current()?.runtime.spawn(future);
        Self::new(async { task.await? })
    }

    pub fn take(&self) -> PyResult<BoxFuture<'static, Finish>> {
        take(&self.future)
    }
}

#[pymethods]
impl Operation {
    /// Blocks this thread, without the GIL, until there is a result.
    fn wait(&self, py: Python<'_>) -> PyResult<Py<PyAny>> {
        thread_local!(static WAKER: Waker = Arc::new(Unpark(thread::current())).into());
        let (mut future, waker) = (self.take()?, WAKER.with(Waker::clone));
        loop {
            let polled = py.detach(|| {
                let (_runtime, began) = (self.process.runtime.enter(), Instant::now());
                loop {
                    let polled = future.as_mut().poll(&mut Context::from_waker(&waker));
                    if polled.is_ready() || began.elapsed() >= SIGNAL_CHECK {
                        return polled;
                    }
                    thread::park_timeout(SIGNAL_CHECK);
                }
            });
            if let Poll::Ready(finish) = polled {
                return finish(py);
            }
            if let Err(interrupt) = py.check_signals() {
                let _runtime = self.process.runtime.enter();
                drop(future);
                return Err(interrupt);
            }
        }
    }
}

/// An operation's result. Its waiter opens it, so that a value is decoded in the caller's context.
#[pyclass(frozen)]
pub struct Finished(Owned<Mutex<Option<Finish>>>);

impl Finished {
    pub fn new(finish: Finish) -> Self {
        Self(Owned::new(Mutex::new(Some(finish))))
    }
}

#[pymethods]
impl Finished {
    fn result(&self, py: Python<'_>) -> PyResult<Py<PyAny>> {
        take(&self.0)?(py)
    }
}

fn take<T>(slot: &Owned<Mutex<Option<T>>>) -> PyResult<T> {
    let taken = slot.get().and_then(|slot| slot.lock().take());
    taken.ok_or_else(|| PyRuntimeError::new_err("the call has ended, or began before a fork"))
}

/// Runs operations side by side, and gives a list of their results.
#[pyfunction]
pub fn gather(operations: Vec<Bound<'_, Operation>>) -> PyResult<Operation> {
    let futures = operations.iter().map(|it| it.get().take()).collect::<PyResult<Vec<_>>>()?;
    Operation::converting(async { Ok(join_all(futures).await) }, |py, finishes| {
        let results = finishes.into_iter().map(|finish| finish(py));
        results.collect::<PyResult<Vec<_>>>()?.into_py_any(py)
    })
}

struct Unpark(Thread);

impl Wake for Unpark {
    fn wake(self: Arc<Self>) {
        self.0.unpark();
    }
}
