//! Keys as they pass between Python and the engine. `_keys.py` decides their spelling.

use std::fmt::Display;
use std::sync::Arc;

use pyo3::prelude::*;
use seawall::{Key, KeyParts};

/// One call's key. From Python it is the tuple `(text, tags, arguments)`.
#[derive(Clone, FromPyObject)]
pub struct CallKey(
    pub String,
    pub Vec<String>,
    /// What `keep_warm` needs to make the call again.
    #[pyo3(from_py_with = share)]
    pub Option<Arc<Py<PyAny>>>,
);

/// The engine's thread clones keys, and cloning a `Py` itself would take the GIL.
fn share(arguments: &Bound<'_, PyAny>) -> PyResult<Option<Arc<Py<PyAny>>>> {
    Ok((!arguments.is_none()).then(|| Arc::new(arguments.clone().unbind())))
}

impl CallKey {
    pub fn plain(text: String) -> Self {
        Self(text, Vec::new(), None)
    }
}

impl Key for CallKey {
    const FIXED_PARTS: bool = true;

    fn write(&self, parts: &mut KeyParts) {
        parts.push(&self.0);
    }
}

/// A key with a part for each of a function's parameters.
pub struct Parts<'a, T>(pub &'a [T]);

impl<T: Display> Key for Parts<'_, T> {
    const FIXED_PARTS: bool = true;

    fn write(&self, parts: &mut KeyParts) {
        self.0.iter().for_each(|part| parts.push(part));
    }
}

/// Joins parts as the engine joins a tuple's. A key that is too long is cut off past the limit.
#[pyfunction]
pub fn join_key(parts: Vec<String>) -> String {
    Parts(&parts).spell(|key| key.to_string())
}
