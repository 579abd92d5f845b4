//! Values: bytes to the engine, and to each caller an object that no other caller can change.

use std::collections::HashSet;
use std::sync::{Arc, Weak};

use once_cell::race::OnceBox;
use parking_lot::Mutex;
use pyo3::exceptions::PyException;
use pyo3::intern;
use pyo3::prelude::*;
use pyo3::sync::PyOnceLock;
use pyo3::types::{
    PyBool, PyBytes, PyDict, PyFloat, PyFrozenSet, PyInt, PyList, PyString, PyTuple, PyType,
};
use seawall::BoxError;
use xxhash_rust::xxh3::xxh3_128;

use crate::errors::Undecodable;

/// Tuples that nest deeper than this are copied, without a look at what is in them.
const DEEPEST_SHARED: usize = 16;
const MOST_UNREADABLE: usize = 10_000;

/// Stands for "no answer", since `None` is an answer.
pub fn missing(py: Python<'_>) -> Py<PyAny> {
    static MISSING: PyOnceLock<Py<PyAny>> = PyOnceLock::new();
    let make = || py.get_type::<PyAny>().call0().expect("`object()` can't fail").unbind();
    MISSING.get_or_init(py, make).clone_ref(py)
}

/// A value in the engine. Its first reader decodes it, since the engine's thread can't.
#[derive(Clone)]
pub struct Value(Arc<(OnceBox<Master>, Vec<u8>)>);

impl Value {
    pub fn new(bytes: &[u8]) -> Self {
        Self(Arc::new((OnceBox::new(), bytes.to_vec())))
    }

    fn bytes(&self) -> &[u8] {
        &self.0.1
    }

    /// It runs no Python code, so it may be called under the local tier's lock.
    #[inline]
    pub fn master(&self, py: Python<'_>) -> Option<Master> {
        self.0.0.get().map(|Master(copying, object)| Master(*copying, object.clone_ref(py)))
    }
}

/// What each caller's object is made from.
pub struct Master(Copying, Py<PyAny>);

#[derive(Clone, Copy)]
enum Copying {
    /// Callers share the master.
    Never,
    /// The master is a dict of immutable things.
    Dict,
    /// The master is a list of immutable things.
    List,
    /// The master is the encoded bytes.
    Decode,
}

impl Master {
    #[inline]
    pub fn shared(object: Py<PyAny>) -> Self {
        Self(Copying::Never, object)
    }
}

/// Turns one cache's values into Python's objects.
pub struct Decoder {
    pub loads: Py<PyAny>,
    pub shares_everything: bool,
    /// Besides the built-in ones.
    pub immutable_types: Vec<Py<PyType>>,
}

impl Decoder {
    #[inline]
    pub fn copy(&self, py: Python<'_>, Master(copying, master): Master) -> PyResult<Py<PyAny>> {
        let master = master.into_bound(py);
        let copy = match copying {
            Copying::Never => master,
            Copying::Dict => master.cast_exact::<PyDict>()?.copy()?.into_any(),
            Copying::List => master.cast_exact::<PyList>()?.get_slice(0, usize::MAX).into_any(),
            Copying::Decode => self.loads.bind(py).call1((master,))?,
        };
        Ok(copy.unbind())
    }

    pub fn decode(&self, py: Python<'_>, value: &Value) -> PyResult<Py<PyAny>> {
        if let Some(master) = value.master(py) {
            return self.copy(py, master);
        }
        let bytes = PyBytes::new(py, value.bytes());
        let object = self.loads.bind(py).call1((&bytes,))?;
        let copying = self.copying(&object);
        let master = match copying {
            Copying::Decode => bytes.into_any().unbind(),
            _ => self.copy(py, Master(copying, object.clone().unbind()))?,
        };
        let _ = value.0.0.set(Box::new(Master(copying, master)));
        Ok(object.unbind())
    }

    fn copying(&self, object: &Bound<'_, PyAny>) -> Copying {
        let is_immutable = |object: &Bound<'_, PyAny>| self.is_immutable(object, DEEPEST_SHARED);
        if self.shares_everything || is_immutable(object) {
            Copying::Never
        } else if let Ok(dict) = object.cast_exact::<PyDict>()
            && dict.iter().all(|(key, item)| is_immutable(&key) && is_immutable(&item))
        {
            Copying::Dict
        } else if let Ok(list) = object.cast_exact::<PyList>()
            && list.iter().all(|item| is_immutable(&item))
        {
            Copying::List
        } else {
            Copying::Decode
        }
    }

    /// Types must match exactly, because a subclass can have attributes.
    fn is_immutable(&self, object: &Bound<'_, PyAny>, depth: usize) -> bool {
        let holds_immutable = |item| depth > 0 && self.is_immutable(&item, depth - 1);
        if let Ok(tuple) = object.cast::<PyTuple>() {
            // A named tuple is a subclass without attributes.
            let is_plain = object.is_exact_instance_of::<PyTuple>()
                || object.hasattr(intern!(object.py(), "__dict__")).is_ok_and(|has| !has);
            return is_plain && tuple.iter().all(holds_immutable);
        }
        if let Ok(set) = object.cast_exact::<PyFrozenSet>() {
            return set.iter().all(holds_immutable);
        }
        object.is_none()
            || object.is_exact_instance_of::<PyString>()
            || object.is_exact_instance_of::<PyInt>()
            || object.is_exact_instance_of::<PyFloat>()
            || object.is_exact_instance_of::<PyBool>()
            || object.is_exact_instance_of::<PyBytes>()
            || self.immutable_types.iter().any(|known| object.get_type().is(known))
    }
}

/// The engine's codec. It can't decode by itself, so it goes by what callers have found.
#[derive(Clone, Default)]
pub struct Codec(Arc<Mutex<Findings>>);

#[derive(Default)]
struct Findings {
    /// Hashes of bytes that didn't decode. The engine takes such an entry for a miss.
    unreadable: HashSet<u128>,
    /// Values that are being stored, and that their loaders' callers have decoded already.
    filling: Vec<Weak<Value>>,
}

impl Codec {
    /// Decodes a value that was read. If that fails, the next read of it will be a miss.
    pub fn open(
        &self,
        py: Python<'_>,
        decoder: &Decoder,
        value: &Arc<Value>,
    ) -> PyResult<Py<PyAny>> {
        // A value that nobody else has, such as a session, needs no master.
        let decoded = match Arc::strong_count(value) + Arc::strong_count(&value.0) {
            2 => decoder.loads.call1(py, (PyBytes::new(py, value.bytes()),)),
            _ => decoder.decode(py, value),
        };
        decoded.map_err(|error| {
            if !error.is_instance_of::<PyException>(py) {
                return error;
            }
            let cause = error.to_string();
            let unreadable = &mut self.0.lock().unreadable;
            if unreadable.len() >= MOST_UNREADABLE {
                unreadable.clear();
            }
            unreadable.insert(xxh3_128(value.bytes()));
            Undecodable::new_err(cause)
        })
    }

    /// While the result lives, the engine keeps `value` itself, and not a copy to be decoded again.
    pub fn filling(&self, value: &Value) -> Arc<Value> {
        let (value, filling) = (Arc::new(value.clone()), &mut self.0.lock().filling);
        filling.retain(|value| value.strong_count() > 0);
        filling.push(Arc::downgrade(&value));
        value
    }
}

impl seawall::Codec<Value> for Codec {
    fn encode(&self, value: Value) -> Result<Vec<u8>, BoxError> {
        let unreadable = &mut self.0.lock().unreadable;
        if !unreadable.is_empty() {
            unreadable.remove(&xxh3_128(value.bytes()));
        }
        Ok(value.bytes().to_vec())
    }

    fn decode(&self, bytes: &[u8]) -> Result<Value, BoxError> {
        let findings = self.0.lock();
        if !findings.unreadable.is_empty() && findings.unreadable.contains(&xxh3_128(bytes)) {
            return Err("Python can't decode it".into());
        }
        let known =
            findings.filling.iter().filter_map(Weak::upgrade).find(|it| it.bytes() == bytes);
        drop(findings);
        Ok(known.map_or_else(|| Value::new(bytes), Arc::unwrap_or_clone))
    }

    /// The bytes, and a guess at the object, which in Python is several times their size.
    fn heap_size(&self, _: &Value, encoded_len: usize) -> usize {
        128 + 4 * encoded_len
    }
}
