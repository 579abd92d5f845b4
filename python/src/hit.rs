//! A cached function's local hit, which runs no Python code at all.
//!
//! It spells only the plainest arguments, and must spell them as `_keys.py` does. Any other call,
//! and any call that misses, goes to the `_miss` method of the Python subclass.

use std::fmt;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use pyo3::intern;
use pyo3::prelude::*;
use pyo3::types::{PyDict, PyInt, PyString, PyTuple};
use seawall::Key;
use smallvec::SmallVec;

use crate::cache::Cache;
use crate::key::Parts;

/// `_keys.py` hashes nothing of this many bytes or fewer.
const NEVER_HASHED: usize = 256;

static CAUTIONS: AtomicUsize = AtomicUsize::new(0);

/// A local copy won't do for a read inside a load, or inside a transaction that has written.
/// Each of those holds one of these, so that while there are none, no hit has to ask.
#[pyclass(frozen)]
pub struct Caution(());

#[pymethods]
impl Caution {
    #[new]
    pub fn new() -> Self {
        CAUTIONS.fetch_add(1, Relaxed);
        Self(())
    }

    #[staticmethod]
    #[inline]
    fn is_needed() -> bool {
        CAUTIONS.load(Relaxed) > 0
    }
}

impl Drop for Caution {
    fn drop(&mut self) {
        CAUTIONS.fetch_sub(1, Relaxed);
    }
}

/// From Python: `(name, kind, default)`. A parameter without a default has `MISSING`.
#[derive(FromPyObject)]
struct Parameter(Py<PyString>, #[pyo3(from_py_with = Kind::named)] Kind, Py<PyAny>);

#[derive(Clone, Copy, PartialEq)]
enum Kind {
    Int,
    Str,
    Any,
    Ignored,
}

impl Kind {
    fn named(name: &Bound<'_, PyAny>) -> PyResult<Self> {
        Ok(match name.extract()? {
            "int" => Self::Int,
            "str" => Self::Str,
            "ignored" => Self::Ignored,
            _ => Self::Any,
        })
    }

    #[inline]
    fn spell<'a>(self, argument: &'a Bound<'_, PyAny>) -> Option<Part<'a>> {
        if self != Self::Str && argument.is_exact_instance_of::<PyInt>() {
            return argument.extract().ok().map(Part::Number);
        }
        let text = argument.cast_exact::<PyString>().ok()?.to_str().ok()?;
        match self {
            // A key that is hashed begins with this, so an argument that does is hashed too.
            Self::Str if !text.starts_with("#sha256") => Some(Part::Text(text)),
            Self::Any => Some(Part::Quoted(text)),
            _ => None,
        }
    }
}

enum Part<'a> {
    Number(i64),
    Text(&'a str),
    Quoted(&'a str),
}

impl fmt::Display for Part<'_> {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Number(number) => number.fmt(out),
            Self::Text(text) => out.write_str(text),
            Self::Quoted(text) => ["'", text, "'"].iter().try_for_each(|it| out.write_str(it)),
        }
    }
}

#[pyclass(frozen, subclass)]
pub struct Function {
    cache: Py<Cache>,
    /// `None` if only Python can make this function's keys.
    parameters: Option<Vec<Parameter>>,
    /// How many of them may be given by position.
    positional: usize,
}

impl Function {
    #[inline]
    fn local(
        this: &Bound<'_, Self>,
        args: &Bound<'_, PyTuple>,
        kwargs: Option<&Bound<'_, PyDict>>,
    ) -> PyResult<Option<Py<PyAny>>> {
        let (py, function) = (this.py(), this.get());
        if !Self::may_use_local(this)? {
            return Ok(None);
        }
        let cache = function.cache.get();
        Ok(function.with_parts(args, kwargs, |parts| match parts {
            [Part::Number(number)] => cache.local(py, number),
            [Part::Text(text)] => cache.local(py, *text),
            parts => cache.local(py, &Parts(parts)),
        }))
    }

    #[inline]
    fn may_use_local(this: &Bound<'_, Self>) -> PyResult<bool> {
        let ask = || this.call_method0(intern!(this.py(), "_may_use_local"))?.is_truthy();
        Ok(!Caution::is_needed() || ask()?)
    }

    /// Binds a call's arguments to the parameters, and spells them.
    #[inline]
    fn with_parts<R>(
        &self,
        args: &Bound<'_, PyTuple>,
        kwargs: Option<&Bound<'_, PyDict>>,
        then: impl FnOnce(&[Part<'_>]) -> Option<R>,
    ) -> Option<R> {
        let (py, parameters, given) = (args.py(), self.parameters.as_deref()?, args.len());
        if given > self.positional {
            return None;
        }
        if let ([Parameter(_, kind, _)], 1, None) = (parameters, given, kwargs)
            && *kind != Kind::Ignored
        {
            let argument = args.get_borrowed_item(0).ok()?;
            return then(&[kind.spell(&argument)?]);
        }
        let (mut arguments, mut by_name) = (SmallVec::<[_; 4]>::new(), 0);
        for (index, Parameter(name, kind, default)) in parameters.iter().enumerate() {
            let argument = if index < given {
                args.get_item(index).ok()?
            } else if let Some(argument) = kwargs.and_then(|it| it.get_item(name).ok().flatten()) {
                by_name += 1;
                argument
            } else if default.is(crate::value::missing(py)) {
                return None;
            } else {
                default.bind(py).clone()
            };
            if *kind != Kind::Ignored {
                arguments.push((*kind, argument));
            }
        }
        if by_name != kwargs.map_or(0, |kwargs| kwargs.len()) {
            return None;
        }
        let parts = arguments.iter().map(|(kind, argument)| kind.spell(argument));
        then(&parts.collect::<Option<SmallVec<[_; 4]>>>()?)
    }
}

#[pymethods]
impl Function {
    #[new]
    fn new(cache: Py<Cache>, parameters: Option<Vec<Parameter>>, positional: usize) -> Self {
        Self { cache, parameters, positional }
    }

    #[pyo3(signature = (*args, **kwargs))]
    fn __call__(
        this: &Bound<'_, Self>,
        args: &Bound<'_, PyTuple>,
        kwargs: Option<&Bound<'_, PyDict>>,
    ) -> PyResult<Py<PyAny>> {
        match Self::local(this, args, kwargs)? {
            Some(value) => Ok(value),
            None => Ok(this.call_method1(intern!(this.py(), "_miss"), (args, kwargs))?.unbind()),
        }
    }

    /// The hit alone, for a coroutine function. Gives `MISSING` where `__call__` would go on.
    fn _hit(
        this: &Bound<'_, Self>,
        args: &Bound<'_, PyTuple>,
        kwargs: &Bound<'_, PyDict>,
    ) -> PyResult<Py<PyAny>> {
        let value = Self::local(this, args, (!kwargs.is_empty()).then_some(kwargs))?;
        Ok(value.unwrap_or_else(|| crate::value::missing(this.py())))
    }

    /// The key of a call that is plain in every way: short, and outside any load.
    fn _plain_key(
        this: &Bound<'_, Self>,
        args: &Bound<'_, PyTuple>,
        kwargs: &Bound<'_, PyDict>,
    ) -> PyResult<Option<String>> {
        let spell = |parts: &[Part<'_>]| Some(Parts(parts).spell(|key| key.to_string()));
        let text = this.get().with_parts(args, (!kwargs.is_empty()).then_some(kwargs), spell);
        let is_plain = text.as_ref().is_some_and(|it| it.len() <= NEVER_HASHED);
        Ok(if is_plain && Self::may_use_local(this)? { text } else { None })
    }
}
