//! A call to the engine that may have to wait. Python polls it on the caller's own thread.

use std::sync::Arc;
use std::task::{Context, Poll, Wake, Waker};
use std::thread::{self, Thread};
use std::time::{Duration, Instant};

use futures_util::future::{BoxFuture, join_all};
use parking_lot::Mutex;
use pyo3::IntoPyObjectExt;
use pyo3::exceptions::PyRuntimeError;
use pyo3::prelude::*;

use crate::bell::Bell;
use crate::errors::Failure;
use crate::process::{Owned, Process};

/// How long a blocked thread goes without checking for Ctrl-C.
const SIGNAL_CHECK: Duration = Duration::from_millis(50);

/// The part of an operation that needs the GIL: turning its result into Python's.
type Finish = Box<dyn FnOnce(Python<'_>) -> PyResult<Py<PyAny>> + Send>;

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
            let result = future.await;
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

    fn take(&self) -> PyResult<BoxFuture<'static, Finish>> {
        let future = self.future.get().and_then(|future| future.lock().take());
        future.ok_or_else(|| PyRuntimeError::new_err("the call has ended, or began before a fork"))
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

    /// Gives the result, or else the operation itself. Then `bell` gets `ticket` when it is worth
    /// asking again.
    fn poll(this: Bound<'_, Self>, bell: &Bell, ticket: u64) -> PyResult<Py<PyAny>> {
        let operation = this.get();
        let (mut future, runtime) = (operation.take()?, operation.process.runtime.enter());
        let polled = future.as_mut().poll(&mut Context::from_waker(&bell.waker(ticket)));
        drop(runtime);
        if let Poll::Ready(finish) = polled {
            return finish(this.py());
        }
        *operation.future.get().expect("the future came from there").lock() = Some(future);
        Ok(this.into_any().unbind())
    }

    fn cancel(&self) {
        if let Some(future) = self.future.get().and_then(|future| future.lock().take()) {
            // The engine may start a task to tidy up.
            let _runtime = self.process.runtime.enter();
            drop(future);
        }
    }
}

impl Drop for Operation {
    fn drop(&mut self) {
        self.cancel();
    }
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
