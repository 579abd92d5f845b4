//! How the engine's thread wakes Python without the GIL: it makes a socket readable.

use std::io::{self, Read, Write};
use std::os::fd::{AsRawFd, RawFd};
use std::os::unix::net::UnixStream;
use std::sync::Arc;
use std::task::{Wake, Waker};

use parking_lot::Mutex;
use pyo3::prelude::*;

/// A queue whose socket is readable while it holds anything.
pub struct Queue<T> {
    items: Mutex<Vec<T>>,
    reader: UnixStream,
    writer: UnixStream,
}

impl<T> Queue<T> {
    pub fn new() -> io::Result<Self> {
        let (reader, writer) = UnixStream::pair()?;
        reader.set_nonblocking(true)?;
        writer.set_nonblocking(true)?;
        Ok(Self { items: Mutex::default(), reader, writer })
    }

    pub fn fileno(&self) -> RawFd {
        self.reader.as_raw_fd()
    }

    pub fn push(&self, item: T) {
        let mut items = self.items.lock();
        items.push(item);
        let is_first = items.len() == 1;
        drop(items);
        if is_first {
            // It can only fail by being full, and then it is readable already.
            let _ = (&self.writer).write(&[0]);
        }
    }

    /// The socket is emptied first, so that an item that comes meanwhile leaves it readable.
    pub fn take(&self) -> Vec<T> {
        let _ = (&self.reader).read(&mut [0; 64]);
        std::mem::take(&mut self.items.lock())
    }
}

/// Tells an event loop which of its operations to poll again.
#[pyclass(frozen)]
pub struct Bell(Arc<Queue<u64>>);

#[pymethods]
impl Bell {
    #[new]
    fn new() -> io::Result<Self> {
        Ok(Self(Arc::new(Queue::new()?)))
    }

    fn fileno(&self) -> RawFd {
        self.0.fileno()
    }

    fn take_tickets(&self) -> Vec<u64> {
        self.0.take()
    }
}

impl Bell {
    pub fn waker(&self, ticket: u64) -> Waker {
        Arc::new(Ring(self.0.clone(), ticket)).into()
    }
}

struct Ring(Arc<Queue<u64>>, u64);

impl Wake for Ring {
    fn wake(self: Arc<Self>) {
        self.0.push(self.1);
    }
}
