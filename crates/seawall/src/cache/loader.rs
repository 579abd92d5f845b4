//! Turns users' typed loaders into the engine's.

use std::any::Any;
use std::collections::HashMap;
use std::fmt::Write;
use std::sync::Arc;
use std::time::Duration;

use futures_util::FutureExt;

use super::Codec;
use crate::engine::{BatchLoader, Job, Loaded};
use crate::{BoxError, Fault, Key};

/// Gives the job of loading a key.
pub(super) type JobOf<K> = Box<dyn Fn(K) -> Job + Send + Sync>;

pub(super) enum Loader<K> {
    Single(JobOf<K>),
    Batch(BatchLoader),
}

/// What a loader may give: an `Option` of the value, or an [`Expiring`] one.
#[diagnostic::on_unimplemented(
    message = "a loader gives `Ok(Some(value))`, or `Ok(None)` for a key that doesn't exist",
    label = "this loader gives `Ok({Self})`",
    note = "wrap the value in `Some`, or in `seawall::Expiring` to choose its TTL"
)]
pub trait Loadable: sealed::Sealed {
    /// The cache's value type.
    type Value;

    /// The value, if the key exists, and a TTL to use instead of the cache's.
    fn into_parts(self) -> (Option<Self::Value>, Option<Duration>);
}

mod sealed {
    pub trait Sealed {}

    impl<V> Sealed for Option<V> {}
    impl<V> Sealed for super::Expiring<V> {}
}

impl<V> Loadable for Option<V> {
    type Value = V;

    fn into_parts(self) -> (Option<V>, Option<Duration>) {
        (self, None)
    }
}

/// A loader's result with a TTL of its own, which may be longer or shorter than the cache's.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Expiring<V> {
    /// `None` if the key doesn't exist.
    pub value: Option<V>,
    /// How long the value, or its absence, is cached. Jitter still applies.
    pub ttl: Duration,
}

impl<V> Loadable for Expiring<V> {
    type Value = V;

    fn into_parts(self) -> (Option<V>, Option<Duration>) {
        (self.value, Some(self.ttl))
    }
}

/// `Ok(Some(value))`, for a loader whose error type Rust couldn't otherwise infer. Its other
/// lines can then use `?` on any error.
pub fn found<V>(value: V) -> Result<Option<V>, BoxError> {
    Ok(Some(value))
}

pub(super) fn encode<V: 'static>(
    codec: &dyn Codec<V>,
    (value, ttl): (Option<V>, Option<Duration>),
) -> Result<Loaded, BoxError> {
    let body = value.map(|value| codec.encode(value)).transpose().map_err(Fault::key)?;
    Ok(Loaded { body: body.map(Into::into), ttl, ..Loaded::default() })
}

pub(super) fn job<F, L, E>(
    codec: Arc<dyn Codec<L::Value>>,
    load: impl FnOnce() -> F + Send + 'static,
) -> Job
where
    F: Future<Output = Result<L, E>> + Send + 'static,
    L: Loadable<Value: 'static>,
    E: Into<BoxError>,
{
    let encoded =
        move |loaded: Result<L, E>| encode(&*codec, loaded.map_err(Into::into)?.into_parts());
    Job::Load(Box::new(|| load().map(encoded).boxed()))
}

pub(super) fn batched<K, V, F, I, E>(
    load: impl Fn(Vec<K>) -> F + Send + Sync + 'static,
    codec: Arc<dyn Codec<V>>,
) -> BatchLoader
where
    K: Key + Clone + Send + 'static,
    V: 'static,
    F: Future<Output = Result<I, E>> + Send + 'static,
    I: IntoIterator<Item = (K, V)>,
    E: Into<BoxError>,
{
    Box::new(move |keys| {
        let typed = |key: &(dyn Any + Send)| {
            key.downcast_ref::<K>().expect("a cache's keys are of its own type").clone()
        };
        let keys = Vec::from_iter(keys.into_iter().map(typed));
        let names = Vec::from_iter(keys.iter().map(|key| key.spell(|key| key.to_string())));
        let codec = codec.clone();
        load(keys).map(move |rows| match_rows(&names, rows.map_err(Into::into)?, &*codec)).boxed()
    })
}

/// Rows are matched by key: a database returns them in any order, and only those it has.
fn match_rows<K: Key, V: 'static>(
    names: &[String],
    rows: impl IntoIterator<Item = (K, V)>,
    codec: &dyn Codec<V>,
) -> Result<Vec<Loaded>, BoxError> {
    let mut bodies: HashMap<_, _> = names.iter().map(|name| (name.as_str(), None)).collect();
    let (mut name, mut stray) = (String::new(), None);
    for (key, value) in rows {
        name.clear();
        key.spell(|key| write!(name, "{key}"))?;
        match bodies.get_mut(name.as_str()) {
            Some(body) => *body = encode(codec, (Some(value), None))?.body,
            None => stray = stray.or_else(|| Some(name.clone())),
        }
    }
    let loaded = |name: &String| match (&bodies[name.as_str()], &stray) {
        // The stray row may be this key's, as from a column that ignores case.
        (None, Some(stray)) => Err(Fault::key(format!(
            "the batch loader gave {stray:?}, which was not asked for, and not {name:?}; \
             give each key as it was asked for"
        ))),
        (body, _) => Ok(Loaded { body: body.clone(), ..Loaded::default() }),
    };
    Ok(names.iter().map(loaded).collect::<Result<_, _>>()?)
}
