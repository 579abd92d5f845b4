//! Finds the route of a client's key, or the error to give for it.

use std::borrow::Cow;
use std::sync::Arc;

use seawall::MAX_KEY_LEN;

use super::errors::{coded, invalid, quoted};
use super::reply::Reply;
use crate::routes::{Resolved, Route, Routes};

/// A key in its one spelling, with its route.
pub(super) struct Target<'a> {
    pub route: &'a Arc<Route>,
    pub key: Cow<'a, str>,
}

/// A [`Target`] that can outlive its request.
pub(super) struct OwnedTarget {
    pub route: Arc<Route>,
    pub key: String,
}

impl<'a> Target<'a> {
    /// Gives `None` for a key that fails its type, and so can't exist.
    #[inline]
    pub fn find(routes: &'a Routes, key: &'a [u8]) -> Result<Option<Self>, Reply> {
        if key.len() > MAX_KEY_LEN {
            return Err(invalid(format_args!(
                "a key is at most {MAX_KEY_LEN} bytes, and this one has {}",
                key.len()
            )));
        }
        match routes.resolve(key) {
            Resolved::Key(route, key) => Ok(Some(Self { route, key })),
            Resolved::Absent(_) => Ok(None),
            Resolved::NoRoute => Err(coded(
                "NOROUTE",
                format_args!("no route matches {}; INFO lists the routes", quoted(key)),
            )),
        }
    }

    pub fn into_owned(self) -> OwnedTarget {
        OwnedTarget { route: Arc::clone(self.route), key: self.key.into_owned() }
    }
}

/// Groups the keys by route, so that each cache is asked once.
pub(super) fn by_route(targets: &[OwnedTarget]) -> Vec<(&Route, Vec<&str>)> {
    let mut sorted: Vec<_> = targets.iter().collect();
    sorted.sort_by_key(|target| Arc::as_ptr(&target.route));
    sorted
        .chunk_by(|a, b| Arc::ptr_eq(&a.route, &b.route))
        .map(|group| (&*group[0].route, group.iter().map(|target| target.key.as_str()).collect()))
        .collect()
}
