//! The engine's errors as Python's exceptions.

use pyo3::exceptions::{PyException, PyRecursionError, PyRuntimeError, PyTypeError, PyValueError};
use pyo3::{PyErr, create_exception};
use seawall::Error;

create_exception!(
    seawall,
    Unavailable,
    PyException,
    "A read can't be served: its origin is failing or overloaded, or the wait ran out."
);
create_exception!(
    seawall,
    StoreUnavailable,
    Unavailable,
    "The store didn't take a write. An invalidation that raises this is retried until it lands."
);
create_exception!(seawall, SetupError, PyValueError, "A setting can't work.");
create_exception!(seawall._native, Undecodable, PyException, "A read should be made again.");

/// An exception that can be made and dropped without the GIL.
pub struct Failure(PyErr);

impl Failure {
    pub fn panic() -> Self {
        Self(PyRuntimeError::new_err("Seawall's engine panicked; standard error has the cause"))
    }
}

impl From<Failure> for PyErr {
    fn from(failure: Failure) -> Self {
        failure.0
    }
}

impl From<Error> for Failure {
    fn from(error: Error) -> Self {
        let message = error.to_string();
        Self(match error {
            Error::InvalidKey(_) | Error::ValueTooLarge(_) => PyValueError::new_err(message),
            Error::NotAnInteger => PyTypeError::new_err(message),
            Error::Cycle => PyRecursionError::new_err(message),
            Error::Store(_) | Error::Unfinished => StoreUnavailable::new_err(message),
            _ => Unavailable::new_err(message),
        })
    }
}

impl From<seawall::SetupError> for Failure {
    fn from(error: seawall::SetupError) -> Self {
        Self(SetupError::new_err(error.to_string()))
    }
}

impl From<tokio::task::JoinError> for Failure {
    fn from(error: tokio::task::JoinError) -> Self {
        Self(PyRuntimeError::new_err(error.to_string()))
    }
}
