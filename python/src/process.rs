//! The engine's thread, and what keeps it apart from forked children.
//!
//! A child inherits the engine's memory but not its thread. Its copies would never be invalidated,
//! and its locks may be held for ever. So a child builds everything anew, and neither uses nor
//! drops what it inherited.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::{future, io, mem, thread};

use once_cell::race::OnceBox;
use parking_lot::Mutex;
use pyo3::prelude::*;
use tokio::runtime::{Builder, Handle};

use crate::bell::Queue;
use crate::inbox::Inbox;
use crate::wall::Connection;

static FORKS: AtomicU64 = AtomicU64::new(0);

/// The number of forks between this process and the one that imported the module.
#[pyfunction]
#[inline]
pub fn forks() -> u64 {
    FORKS.load(Relaxed)
}

/// Python's own `os.register_at_fork` won't do, because uWSGI forks without running its hooks.
pub fn count_forks() -> io::Result<()> {
    extern "C" fn in_child() {
        FORKS.fetch_add(1, Relaxed);
    }
    #[expect(unsafe_code, reason = "the standard library has no fork hook")]
    // SAFETY: the handler only adds to an atomic, which is allowed straight after a fork.
    match unsafe { libc::pthread_atfork(None, None, Some(in_child)) } {
        0 => Ok(()),
        code => Err(io::Error::from_raw_os_error(code)),
    }
}

/// A value that only the process that made it can reach or drop.
pub struct Owned<T> {
    forks: u64,
    value: Option<T>,
}

impl<T> Owned<T> {
    pub fn new(value: T) -> Self {
        Self { forks: forks(), value: Some(value) }
    }

    #[inline]
    pub fn get(&self) -> Option<&T> {
        self.value.as_ref().filter(|_| self.forks == forks())
    }
}

impl<T> Drop for Owned<T> {
    fn drop(&mut self) {
        if self.forks != forks() {
            mem::forget(self.value.take());
        }
    }
}

/// A value that each process makes for itself on first use. It is a list, with a link for each
/// ancestor that made one, so reading it takes no lock.
pub struct PerProcess<T>(OnceBox<(Owned<T>, PerProcess<T>)>);

impl<T> PerProcess<T> {
    pub const fn new() -> Self {
        Self(OnceBox::new())
    }

    #[inline]
    pub fn get(&self) -> Option<&T> {
        let mut link = self.0.get()?;
        loop {
            match link.0.get() {
                Some(value) => return Some(value),
                None => link = link.1.0.get()?,
            }
        }
    }

    /// If threads race, each may call `make`, and one value is kept.
    pub fn get_or_try_init<E>(&self, make: impl Fn() -> Result<T, E>) -> Result<&T, E> {
        let (owned, next) =
            self.0.get_or_try_init(|| Ok(Box::new((Owned::new(make()?), Self::new()))))?;
        owned.get().map_or_else(|| next.get_or_try_init(make), Ok)
    }

    pub fn get_or_init(&self, make: impl Fn() -> T) -> &T {
        let Ok(value) = self.get_or_try_init(|| Ok::<_, std::convert::Infallible>(make()));
        value
    }
}

/// What all of a process's walls share.
pub struct Process {
    pub runtime: Handle,
    pub inbox: Inbox,
    /// Those that have yet to be shut down.
    pub connections: Mutex<Vec<Arc<Connection>>>,
}

static PROCESS: PerProcess<Process> = PerProcess::new();

impl Process {
    /// The first call starts the engine's thread.
    pub fn current() -> io::Result<&'static Self> {
        PROCESS.get_or_try_init(|| {
            let (runtime, inbox) =
                (Builder::new_current_thread().enable_all().build()?, Queue::new()?);
            let handle = runtime.handle().clone();
            let run = move || runtime.block_on(future::pending::<()>());
            thread::Builder::new().name("seawall".into()).spawn(run)?;
            Ok(Self { runtime: handle, inbox, connections: Mutex::default() })
        })
    }

    pub fn if_started() -> Option<&'static Self> {
        PROCESS.get()
    }
}
