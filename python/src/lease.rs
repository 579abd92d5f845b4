//! The right to load one key, and the ways to end it.

use std::sync::Arc;

use parking_lot::Mutex;
use pyo3::prelude::*;
use seawall::{Fault, FillOptions};

use crate::cache::Live;
use crate::hit::Caution;
use crate::key::CallKey;
use crate::operation::Operation;
use crate::options::Seconds;
use crate::process::Owned;
use crate::value::{Value, missing};

#[pyclass(frozen)]
pub struct Lease {
    #[pyo3(get)]
    token: String,
    key: CallKey,
    live: Owned<Arc<Live>>,
    held: Owned<Mutex<Option<Held>>>,
}

/// While any lease is held, a read may be nested in its load.
type Held = (seawall::Lease, Caution);

impl Lease {
    pub fn new(live: Arc<Live>, key: CallKey, lease: seawall::Lease) -> Self {
        let token = lease.token().to_string();
        let held = Owned::new(Mutex::new(Some((lease, Caution::new()))));
        Self { token, key, live: Owned::new(live), held }
    }

    /// Gives `None` if it has ended, or if the loader has forked and this is the child.
    fn take(&self) -> Option<(Arc<Live>, CallKey, seawall::Lease)> {
        let (lease, _) = self.held.get()?.lock().take()?;
        Some((self.live.get()?.clone(), self.key.clone(), lease))
    }

    fn fail_with(&self, fault: Fault) -> PyResult<Operation> {
        let held = self.take();
        let fail = async move {
            let Some((live, key, lease)) = held else { return Ok(None) };
            let answer = live.engine().await?.fail_with(&key, lease, fault).await;
            Ok(answer.ok().map(|answer| (live, answer)))
        };
        Operation::converting(fail, |py, served| {
            let value = served.and_then(|(live, it)| live.open(py, it.value.as_ref()).ok());
            Ok(value.unwrap_or_else(|| missing(py)))
        })
    }
}

#[pymethods]
impl Lease {
    #[getter]
    fn arguments(&self, py: Python<'_>) -> Option<Py<PyAny>> {
        self.key.2.as_ref().map(|arguments| arguments.clone_ref(py))
    }

    /// Stores `encoded`, or absence for `None`. The result is the value as other callers will get
    /// it, or `MISSING` if the lease had ended.
    fn fill(
        &self,
        py: Python<'_>,
        encoded: Option<&[u8]>,
        ttl: Option<Seconds>,
        dependencies: Vec<String>,
    ) -> PyResult<Operation> {
        let Some((live, key, lease)) = self.take() else {
            let missing = missing(py);
            return Operation::new(async { Ok(missing) });
        };
        let value = encoded.map(Value::new);
        let decoded = value.as_ref().map(|it| live.settings.decoder.decode(py, it)).transpose()?;
        let options = ttl.into_iter().fold(FillOptions::new(), |options, ttl| options.ttl(ttl.0));
        Operation::new(async move {
            let _filling = value.as_ref().map(|value| live.codec.filling(value));
            let options = options.depends_on(dependencies);
            live.engine().await?.fill_with(&key, lease, value, options).await?;
            Ok(decoded)
        })
    }

    /// The origin failed. The result is the stale value, the default, or `MISSING`.
    fn fail_origin(&self, cause: String) -> PyResult<Operation> {
        self.fail_with(Fault::origin(cause))
    }

    /// The same, for a failure that the breaker shouldn't count.
    fn fail(&self, cause: String) -> PyResult<Operation> {
        self.fail_with(Fault::key(cause))
    }

    /// Hands the lease to the next caller, with no failure. The result is `MISSING`.
    fn release(&self) -> PyResult<Operation> {
        let held = self.take();
        let release = async move {
            if let Some((live, key, lease)) = held {
                // If the store didn't hear of it, the lease lapses by itself.
                let _ = live.engine().await?.release(&key, lease).await;
            }
            Ok(())
        };
        Operation::converting(release, |py, ()| Ok(missing(py)))
    }

    /// The same, without waiting.
    fn abandon(&self) {
        drop(self.take());
    }
}
