//! How the engine's thread wakes an event loop without the GIL: it makes a socket readable.

use std::collections::HashMap;
use std::io::{self, Read, Write};
use std::mem;
use std::os::fd::{AsRawFd, RawFd};
use std::os::unix::net::UnixStream;
use std::sync::Arc;

use futures_util::future::{AbortHandle, Abortable, BoxFuture, abortable};
use parking_lot::Mutex;
use pyo3::intern;
use pyo3::prelude::*;

use crate::operation::{Finish, Finished, Operation};
use crate::process::{Owned, Process};

/// A queue whose socket becomes readable when it holds anything.
pub struct Queue<T> {
    items: Mutex<Vec<T>>,
    reader: UnixStream,
    writer: UnixStream,
}

impl<T: Send + 'static> Queue<T> {
    pub fn new() -> io::Result<Arc<Self>> {
        let (reader, writer) = UnixStream::pair()?;
        reader.set_nonblocking(true)?;
        writer.set_nonblocking(true)?;
        Ok(Arc::new(Self { items: Mutex::default(), reader, writer }))
    }

    pub fn fileno(&self) -> RawFd {
        self.reader.as_raw_fd()
    }

    /// Call this within the engine's runtime.
    pub fn push(self: &Arc<Self>, item: T) {
        let mut items = self.items.lock();
        items.push(item);
        if items.len() == 1 {
            // The tasks that are ready now run first, so Python wakes once for all their items.
            // The write can only fail on a full socket, and that is readable already.
            let this = self.clone();
            tokio::spawn(async move { _ = (&this.writer).write(&[0]) });
        }
    }

    /// The socket is emptied first, so that an item that comes meanwhile leaves it readable.
    pub fn take(&self) -> Vec<T> {
        let _ = (&self.reader).read(&mut [0; 64]);
        mem::take(&mut self.items.lock())
    }
}

/// Runs one event loop's operations on the engine's thread, and wakes their waiters.
#[pyclass]
pub struct Bell {
    next_ticket: u64,
    waiters: HashMap<u64, (Py<PyAny>, AbortHandle)>,
    unsent: Owned<Mutex<Vec<(u64, Running)>>>,
    finished: Owned<Arc<Queue<(u64, Finish)>>>,
}

type Running = Abortable<BoxFuture<'static, Finish>>;

#[pymethods]
impl Bell {
    #[new]
    fn new() -> io::Result<Self> {
        let (unsent, finished) = (Owned::new(Mutex::default()), Owned::new(Queue::new()?));
        Ok(Self { next_ticket: 0, waiters: HashMap::new(), unsent, finished })
    }

    fn fileno(&self) -> Option<RawFd> {
        self.finished.get().map(|finished| finished.fileno())
    }

    fn __len__(&self) -> usize {
        self.waiters.len()
    }

    /// Gives a ticket for `cancel`, and whether the caller must have the loop call `send` soon.
    ///
    /// On a busy loop, operations are sent together, so that they share a write to the store.
    fn submit(&mut self, operation: &Operation, waiter: Py<PyAny>) -> PyResult<(u64, bool)> {
        let ((running, abort), ticket) = (abortable(operation.take()?), self.next_ticket);
        self.next_ticket += 1;
        self.waiters.insert(ticket, (waiter, abort));
        let is_first = self.unsent.get().is_some_and(|unsent| {
            let mut unsent = unsent.lock();
            unsent.push((ticket, running));
            unsent.len() == 1
        });
        if self.waiters.len() == 1 {
            self.send()?;
            return Ok((ticket, false));
        }
        Ok((ticket, is_first))
    }

    fn send(&self) -> io::Result<()> {
        let Some((unsent, finished)) = self.unsent.get().zip(self.finished.get()) else {
            return Ok(());
        };
        let (unsent, finished) = (mem::take(&mut *unsent.lock()), finished.clone());
        Process::current()?.runtime.spawn(async move {
            for (ticket, running) in unsent {
                let finished = finished.clone();
                tokio::spawn(async move {
                    if let Ok(finish) = running.await {
                        finished.push((ticket, finish));
                    }
                });
            }
        });
        Ok(())
    }

    fn cancel(&mut self, ticket: u64) -> Option<Py<PyAny>> {
        // The waiter is returned, so that whatever its end sets off runs after this borrow.
        self.waiters.remove(&ticket).map(|(waiter, abort)| {
            abort.abort();
            waiter
        })
    }

    /// Call this when the socket is readable. It gives each waiter that is due a [`Finished`].
    fn wake(this: &Bound<'_, Self>) -> PyResult<()> {
        let py = this.py();
        let finished = this.borrow().finished.get().map(|it| it.take()).unwrap_or_default();
        for (ticket, finish) in finished {
            let Some((waiter, _)) = this.borrow_mut().waiters.remove(&ticket) else { continue };
            if !waiter.call_method0(py, intern!(py, "done"))?.is_truthy(py)? {
                waiter.call_method1(py, intern!(py, "set_result"), (Finished::new(finish),))?;
            }
        }
        Ok(())
    }
}
