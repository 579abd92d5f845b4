//! `GET`, `SW.GET`, `MGET` and `EXISTS`.

use std::pin::pin;
use std::sync::Arc;

use futures_util::StreamExt;
use seawall::Error;
use seawall::store::redis::resp::write_array_header;

use super::errors::failure;
use super::fetch::{Keys, Value, fetch};
use super::job::{Answer, Job};
use super::leases::Terms;
use super::mget::Mget;
use super::order::{Access, Footprint};
use super::parser::Arguments;
use super::pipeline::Pipeline;
use super::reply::{Protocol, Reply, write_value};
use super::reply_space::ReplySpace;
use super::target::{OwnedTarget, Target};
use crate::routes::Routes;

/// How much of an `MGET` is copied from the local tier in one go.
const MAX_COPIED: usize = 1 << 20;

/// A hit is written straight from the local tier, with no allocation, future or lock.
#[inline]
pub(super) fn get(routes: &Routes, key: &[u8], pipeline: &mut Pipeline) -> Result<Answer, Reply> {
    let Some(target) = Target::find(routes, key)? else { return Ok(Answer::Now(Reply::Nil)) };
    let protocol = pipeline.protocol;
    if pipeline
        .room_for_hits()
        .is_some_and(|room| copy_hit(&target, room, pipeline.end(), protocol))
    {
        return Ok(Answer::Written);
    }
    Ok(Answer::Later(get_job(target.into_owned(), None, ReplySpace::new(&pipeline.account))))
}

/// A `GET` from inside the client's own load.
pub(super) fn nested_get(
    routes: &Routes,
    key: &[u8],
    terms: Terms,
    pipeline: &Pipeline,
) -> Result<Answer, Reply> {
    let Some(target) = Target::find(routes, key)? else { return Ok(Answer::Now(Reply::Nil)) };
    Ok(Answer::Later(get_job(target.into_owned(), Some(terms), ReplySpace::new(&pipeline.account))))
}

async fn fetch_nested(
    OwnedTarget { route, key }: &OwnedTarget,
    terms: Terms,
) -> Result<Value, Error> {
    match route.cache.read_with(key.as_str(), terms.options()).await {
        Err(Error::NotCached) => Ok(None),
        answer => route.answer(key, answer?.value).await,
    }
}

fn get_job(target: OwnedTarget, nesting: Option<Terms>, space: Arc<ReplySpace>) -> Job {
    let footprint = Footprint::new(Access::Read, [target.key.as_str()]);
    let (route, job_space) = (Some(target.route.clone()), Some(space.clone()));
    let work = async move {
        let read = || async {
            let value = match nesting {
                None => fetch(&target).await,
                Some(terms) => Box::pin(fetch_nested(&target, terms)).await,
            };
            match value {
                Ok(value) => space.keep(value.as_deref()).map(|()| Reply::value(value)),
                Err(error) => Ok(failure(error)),
            }
        };
        space.read(read).await
    };
    Job { route, space: job_space, ..Job::new(footprint, work) }
}

pub(super) fn mget(
    routes: &Routes,
    keys: Arguments<'_>,
    pipeline: &mut Pipeline,
) -> Result<Answer, Reply> {
    let mut targets = find_all(routes, keys)?.into_iter().peekable();
    let (protocol, room) = (pipeline.protocol, pipeline.room_for_hits().unwrap_or(0));
    let out = pipeline.end();
    let start = out.len();
    write_array_header(out, keys.len());
    while let Some(target) = targets.peek()
        && let copied = out.len() - start
        && copied < room.min(MAX_COPIED)
    {
        match target {
            Some(target) if copy_hit(target, room - copied, out, protocol) => {}
            Some(_) => break,
            None => write_value(out, None, protocol),
        }
        targets.next();
    }
    if targets.peek().is_none() {
        return Ok(Answer::Written);
    }

    // The rest may yet fail, and an error is the reply to the whole command. So the hits wait too.
    let hits = out.split_off(start);
    let (keys, space) = (Keys::new(targets), ReplySpace::new(&pipeline.account));
    let (footprint, route) = (keys.footprint(), keys.route_with_smallest_window());
    let extra_size = hits.len() + keys.size();
    let work = Mget { keys, space: space.clone() }.answer(hits);
    Ok(Answer::Later(Job {
        route,
        space: Some(space),
        extra_size,
        ..Job::in_pieces(footprint, work)
    }))
}

pub(super) fn exists(
    routes: &Routes,
    keys: Arguments<'_>,
    pipeline: &Pipeline,
) -> Result<Answer, Reply> {
    let (keys, space) = (Keys::new(find_all(routes, keys)?), ReplySpace::new(&pipeline.account));
    let (footprint, route) = (keys.footprint(), keys.route_with_smallest_window());
    let (extra_size, job_space) = (keys.size(), Some(space.clone()));
    let work = async move {
        let (mut values, mut found) = (pin!(keys.fetch(0..keys.count(), space.account())), 0);
        while let Some((_, value)) = values.next().await {
            space.release();
            match value {
                Ok(value) => found += i64::from(value.is_some()),
                Err(error) => return failure(error),
            }
        }
        Reply::Integer(found)
    };
    Ok(Answer::Later(Job { route, space: job_space, extra_size, ..Job::new(footprint, work) }))
}

fn find_all<'a>(routes: &'a Routes, keys: Arguments<'a>) -> Result<Vec<Option<Target<'a>>>, Reply> {
    keys.map(|key| Target::find(routes, key)).collect()
}

/// Writes the key's value if the local tier has it, and it fits in `room`. Tells whether it did.
#[inline]
fn copy_hit(target: &Target<'_>, room: usize, out: &mut Vec<u8>, protocol: Protocol) -> bool {
    let copy = |value: Option<&Vec<u8>>| {
        let fits = value.is_none_or(|value| value.len() <= room);
        if fits {
            write_value(out, value.map(Vec::as_slice), protocol);
        }
        fits
    };
    target.route.try_inspect(&target.key, copy) == Some(true)
}
