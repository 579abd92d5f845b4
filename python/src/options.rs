//! Python's keyword arguments as the engine's settings. The engine has the defaults and the checks.

use std::time::Duration;

use pyo3::prelude::*;
use pyo3::types::{PyDelta, PyDict};
use seawall::{CacheBuilder, Consistency, OriginBuilder, SeawallBuilder};

use crate::errors::SetupError;
use crate::key::CallKey;
use crate::value::Value;

/// Seconds, or a `timedelta`.
#[derive(Clone, Copy)]
pub struct Seconds(pub Duration);

impl FromPyObject<'_, '_> for Seconds {
    type Error = PyErr;

    fn extract(object: Borrowed<'_, '_, PyAny>) -> PyResult<Self> {
        let seconds: f64 = match object.is_instance_of::<PyDelta>() {
            true => object.call_method0("total_seconds")?.extract()?,
            false => object.extract()?,
        };
        if seconds.is_nan() || seconds < 0.0 {
            return Err(SetupError::new_err("a duration can't be negative"));
        }
        Ok(Self(Duration::try_from_secs_f64(seconds).unwrap_or(Duration::MAX)))
    }
}

/// One option that the user gave.
struct Given<'py>(String, Bound<'py, PyAny>);

impl<'py> Given<'py> {
    fn all(options: &Bound<'py, PyDict>) -> PyResult<Vec<Self>> {
        let given = options.iter().filter(|(_, value)| !value.is_none());
        given.map(|(name, value)| Ok(Self(name.extract()?, value))).collect()
    }

    fn get<T: FromPyObjectOwned<'py>>(&self, kind: &str) -> PyResult<T> {
        let Self(name, value) = self;
        let wrong = |_| SetupError::new_err(format!("`{name}` must be {kind}, not {value:?}"));
        value.extract().map_err(wrong)
    }

    fn duration(&self) -> PyResult<Duration> {
        Ok(self.get::<Seconds>("seconds or a timedelta, and not negative")?.0)
    }

    fn count<T: FromPyObjectOwned<'py>>(&self) -> PyResult<T> {
        self.get("a whole number, and not negative")
    }

    fn unknown<T>(&self) -> PyResult<T> {
        Err(SetupError::new_err(format!("`{}` is not an option", self.0)))
    }
}

pub fn wall(options: &Bound<'_, PyDict>) -> PyResult<SeawallBuilder> {
    Given::all(options)?.iter().try_fold(seawall::Seawall::builder(), |wall, given| {
        Ok(match given.0.as_str() {
            "namespace" => wall.namespace(&given.get::<String>("a string")?),
            "max_lag" => wall.max_lag(given.duration()?),
            "local_size" => wall.local_size(given.count()?),
            _ => return given.unknown(),
        })
    })
}

pub fn origin(name: &str, options: &Bound<'_, PyDict>) -> PyResult<OriginBuilder> {
    Given::all(options)?.iter().try_fold(seawall::Origin::builder(name), |origin, given| {
        Ok(match given.0.as_str() {
            "max_concurrency" => origin.max_concurrency(given.count()?),
            "fleet_concurrency" => origin.fleet_concurrency(given.count()?),
            "breaker_min_failures" => origin.breaker_min_failures(given.count()?),
            "breaker_failure_ratio" => origin.breaker_failure_ratio(given.get("a number")?),
            "breaker_cooldown" => origin.breaker_cooldown(given.duration()?),
            "without_breaker" => origin.without_breaker(),
            _ => return given.unknown(),
        })
    })
}

pub type Builder = CacheBuilder<CallKey, Value>;

/// A cache's builder can't be cloned, so each process applies the options to its own.
pub type CacheOption = Box<dyn Fn(Builder) -> Builder + Send + Sync>;

fn set<T: Clone + Send + Sync + 'static>(value: T, set: fn(Builder, T) -> Builder) -> CacheOption {
    Box::new(move |builder| set(builder, value.clone()))
}

pub fn cache(options: &Bound<'_, PyDict>) -> PyResult<Vec<CacheOption>> {
    let option = |given: &Given<'_>| {
        Ok(match given.0.as_str() {
            "ttl" => set(given.duration()?, Builder::ttl),
            "absent_ttl" => set(given.duration()?, Builder::absent_ttl),
            "jitter" => set(given.get("a number")?, Builder::jitter),
            "timeout" => set(given.duration()?, Builder::timeout),
            "wait" => set(given.duration()?, Builder::wait),
            "stale_while_refresh" => set(given.duration()?, Builder::stale_while_refresh),
            "stale_if_error" => set(given.duration()?, Builder::stale_if_error),
            "keep_warm" => set(given.duration()?, Builder::keep_warm),
            "settle" => set(given.duration()?, Builder::settle),
            "local" => set(given.get("True or False")?, Builder::local),
            "spread" => set(given.count()?, Builder::spread),
            "max_batch" => set(given.count()?, Builder::max_batch),
            "version" => set(given.get::<String>("a string")?, |it, name| it.version(&name)),
            "consistency" => match given.get::<String>("a string")?.as_str() {
                "strict" => set(Consistency::Strict, Builder::consistency),
                "bounded" => set(Consistency::Bounded, Builder::consistency),
                _ => {
                    return Err(SetupError::new_err("`consistency` must be 'bounded' or 'strict'"));
                }
            },
            "whole_keys" => set(given.get("True or False")?, |it, is_on: bool| match is_on {
                true => it.whole_keys(),
                false => it,
            }),
            // The rest are the package's own, and are given only to turn something on.
            "default" => set(Value::new(&given.get::<Vec<u8>>("bytes")?), Builder::default),
            "tags" => Box::new(|it: Builder| it.tags(|key| key.1.clone())),
            "any_origin" => Box::new(Builder::any_origin),
            _ => return given.unknown(),
        })
    };
    Given::all(options)?.iter().map(option).collect()
}
