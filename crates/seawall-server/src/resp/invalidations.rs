//! `DEL`, `SW.DELLOADED`, `SW.DELTAG` and `SW.CLEAR`.
//!
//! Each part of a command runs to its end even when another fails, since the library retries only the
//! invalidations that it was given.

use std::collections::HashSet;
use std::sync::Arc;

use futures_util::FutureExt;
use futures_util::future::join_all;
use seawall::{MAX_KEY_LEN, Seawall};

use super::errors::{coded, failure, quoted};
use super::job::{Answer, Job};
use super::order::{Access, Footprint};
use super::parser::Arguments;
use super::reply::Reply;
use super::target::{Target, by_route};
use super::words::tag;
use crate::routes::Routes;

/// Which of a key's values an invalidation removes.
#[derive(Clone, Copy)]
pub(super) enum Remove {
    Any,
    /// A value that the application has set stays.
    Loaded,
}

pub(super) fn del(routes: &Routes, keys: Arguments<'_>, remove: Remove) -> Result<Answer, Reply> {
    let count = keys.len();
    let mut targets = Vec::with_capacity(count);
    for key in keys {
        targets.extend(Target::find(routes, key)?.map(Target::into_owned));
    }
    let footprint =
        Footprint::new(Access::Invalidate, targets.iter().map(|target| target.key.as_str()));
    let job = Job::new(footprint, async move {
        let mut invalidations = Vec::new();
        for (route, keys) in by_route(&targets) {
            invalidations.push(match remove {
                Remove::Any => route.cache.invalidate_many(keys).left_future(),
                Remove::Loaded => route.cache.invalidate_loaded(keys).right_future(),
            });
        }
        first_error_or(join_all(invalidations).await, Reply::count(count))
    });
    Ok(Answer::Later(job))
}

pub(super) fn del_tag(
    wall: &Seawall,
    routes: &Routes,
    given: Arguments<'_>,
) -> Result<Answer, Reply> {
    let (wall, count) = (wall.clone(), given.len());
    let mut tags = HashSet::new();
    for bytes in given {
        let tag = tag(bytes)?;
        // A spelling that is longer than any tag may be is on no entry, so it is skipped.
        let respellings = routes.tags.respellings(&tag).into_iter();
        tags.extend(respellings.filter(|tag| tag.len() <= MAX_KEY_LEN));
        tags.insert(tag);
    }
    let job = Job::new(Footprint::new(Access::InvalidateAny, []), async move {
        first_error_or([wall.invalidate_tags(&tags).await], Reply::count(count))
    });
    Ok(Answer::Later(job))
}

pub(super) fn clear(routes: &Routes, name: &[u8]) -> Result<Answer, Reply> {
    let route = str::from_utf8(name).ok().and_then(|name| routes.named(name));
    let unknown = || {
        coded("NOROUTE", format_args!("no route is named {}; INFO lists the routes", quoted(name)))
    };
    let route = Arc::clone(route.ok_or_else(unknown)?);
    let job = Job::new(Footprint::new(Access::InvalidateAny, []), async move {
        first_error_or([route.cache.clear().await], Reply::OK)
    });
    Ok(Answer::Later(job))
}

pub(super) fn first_error_or(
    results: impl IntoIterator<Item = Result<(), seawall::Error>>,
    success: Reply,
) -> Reply {
    results.into_iter().find_map(Result::err).map_or(success, failure)
}
