//! `GET`, `MGET` and `EXISTS`.

use std::sync::Arc;

use futures_util::future::try_join_all;
use seawall::Error;

use super::errors::{failure, invalid};
use super::order::{Access, Claim};
use super::parser::Arguments;
use super::pipeline::{Answer, Job, Pipeline};
use super::reply::{Protocol, Reply, write_array_head, write_value};
use super::target::{OwnedTarget, Target, by_route};
use crate::routes::{Route, Routes, Window};

/// A failure is the reply to the whole `MGET`, so all its values are held before any is sent.
const MAX_MGET_REPLY: usize = 256 << 20;
/// How much of an `MGET` is copied from the local tier in one go.
const MAX_COPIED: usize = 1 << 20;

type Value = Option<Arc<Vec<u8>>>;

/// A hit is written straight from the local tier, with no allocation, future or lock.
#[inline]
pub(super) fn get(routes: &Routes, key: &[u8], pipeline: &mut Pipeline) -> Result<Answer, Reply> {
    let Some(target) = Target::find(routes, key)? else { return Ok(Answer::Now(Reply::Nil)) };
    let protocol = pipeline.protocol;
    if pipeline.may_read_now() && copy_hit(&target, pipeline.end(), protocol) {
        return Ok(Answer::Written);
    }
    Ok(Answer::Later(get_job(target.into_owned())))
}

fn get_job(target: OwnedTarget) -> Job {
    let route = target.route.clone();
    Job::new(Claim::new(Access::Read, [target.key.as_str()]), async move {
        get_one(&target.route, &target.key).await.map_or_else(failure, Reply::value)
    })
    .reading(Some(route))
}

pub(super) fn mget(
    routes: &Routes,
    keys: Arguments<'_>,
    pipeline: &mut Pipeline,
) -> Result<Answer, Reply> {
    let mut targets = find_all(routes, keys)?.into_iter().peekable();
    let (protocol, may_read_now) = (pipeline.protocol, pipeline.may_read_now());
    let out = pipeline.end();
    let start = out.len();
    write_array_head(out, keys.len());
    while may_read_now
        && out.len() - start < MAX_COPIED
        && let Some(target) = targets.peek()
    {
        match target {
            Some(target) if copy_hit(target, out, protocol) => {}
            Some(_) => break,
            None => write_value(out, None, protocol),
        }
        targets.next();
    }
    if targets.peek().is_none() {
        return Ok(Answer::Written);
    }

    // The rest may yet fail, so the hits wait with it.
    let hits = out.split_off(start);
    let rest = Fetch::new(targets);
    let (size, route) = (hits.len() + rest.size(), rest.narrowest_route());
    let job = Job::new(rest.claim(), async move {
        let (mut values, mut len) = (Vec::new(), hits.len());
        let fetched = rest.run(|value| {
            len += value.as_ref().map_or(0, |value| value.len());
            values.push(Reply::value(value));
            if len > MAX_MGET_REPLY {
                return Err(invalid(format_args!(
                    "the values add up to over {MAX_MGET_REPLY} bytes; split the MGET"
                )));
            }
            Ok(())
        });
        match fetched.await {
            Ok(()) => Reply::Encoded(hits, values),
            Err(error) => error,
        }
    });
    Ok(Answer::Later(job.holding(size).reading(route)))
}

pub(super) fn exists(routes: &Routes, keys: Arguments<'_>) -> Result<Answer, Reply> {
    let fetch = Fetch::new(find_all(routes, keys)?);
    let (size, route) = (fetch.size(), fetch.narrowest_route());
    let job = Job::new(fetch.claim(), async move {
        let mut found = 0;
        let fetched = fetch.run(|value| {
            found += i64::from(value.is_some());
            Ok(())
        });
        fetched.await.err().unwrap_or(Reply::Integer(found))
    });
    Ok(Answer::Later(job.holding(size).reading(route)))
}

fn find_all<'a>(routes: &'a Routes, keys: Arguments<'a>) -> Result<Vec<Option<Target<'a>>>, Reply> {
    keys.map(|key| Target::find(routes, key)).collect()
}

#[inline]
fn copy_hit(target: &Target<'_>, out: &mut Vec<u8>, protocol: Protocol) -> bool {
    let write = |value: Option<&Vec<u8>>| write_value(out, value.map(Vec::as_slice), protocol);
    target.route.cache.try_inspect(&*target.key, write).is_some()
}

/// The keys of one command; `None` stands for one that can't exist.
struct Fetch {
    targets: Vec<Option<OwnedTarget>>,
}

impl Fetch {
    fn new<'a>(targets: impl IntoIterator<Item = Option<Target<'a>>>) -> Self {
        let targets = targets.into_iter().map(|target| target.map(Target::into_owned)).collect();
        Self { targets }
    }

    fn keys(&self) -> impl Iterator<Item = &str> {
        self.targets.iter().flatten().map(|target| target.key.as_str())
    }

    fn claim(&self) -> Claim {
        Claim::new(Access::Read, self.keys())
    }

    fn size(&self) -> usize {
        size_of_val(self.targets.as_slice())
    }

    fn narrowest_route(&self) -> Option<Arc<Route>> {
        let routes = self.targets.iter().flatten().map(|target| &target.route);
        routes.min_by_key(|route| route.window.size()).cloned()
    }

    /// Gives each value to `take`, in order. A window of keys is fetched at a time.
    async fn run(&self, mut take: impl FnMut(Value) -> Result<(), Reply>) -> Result<(), Reply> {
        let (mut rest, mut longest) = (self.targets.as_slice(), 0);
        while !rest.is_empty() {
            let is_beyond = |(ahead, target): (usize, &Option<OwnedTarget>)| {
                let window =
                    |target: &OwnedTarget| target.route.window.size().min(Window::fitting(longest));
                target.as_ref().is_some_and(|target| ahead >= window(target))
            };
            let chunk;
            (chunk, rest) =
                rest.split_at(rest.iter().enumerate().position(is_beyond).unwrap_or(rest.len()));
            for value in fetch_together(chunk).await? {
                longest = longest.max(value.as_ref().map_or(0, |value| value.len()));
                take(value)?;
            }
        }
        Ok(())
    }
}

async fn fetch_together(targets: &[Option<OwnedTarget>]) -> Result<Vec<Value>, Reply> {
    let groups = by_route(
        targets.iter().enumerate().filter_map(|(at, target)| Some((at, target.as_ref()?))),
    );
    let reads: Vec<_> = groups.iter().map(|(route, _, keys)| get_many(route, keys)).collect();
    let mut values = vec![None; targets.len()];
    for (found, (_, positions, _)) in
        try_join_all(reads).await.map_err(failure)?.into_iter().zip(&groups)
    {
        for (value, &position) in found.into_iter().zip(positions) {
            values[position] = value;
        }
    }
    Ok(values)
}

/// Where the application loads for itself, a miss is nil.
async fn get_one(route: &Route, key: &str) -> Result<Value, Error> {
    let value = match route.cache.get(key).await {
        Err(Error::NotCached) => None,
        result => result?,
    };
    route.window.observe(value.as_deref());
    Ok(value)
}

async fn get_many(route: &Route, keys: &[&str]) -> Result<Vec<Value>, Error> {
    if route.loads {
        let values = route.cache.get_many(keys.iter().copied()).await?;
        values.iter().for_each(|value| route.window.observe(value.as_deref()));
        Ok(values)
    } else {
        try_join_all(keys.iter().map(|key| get_one(route, key))).await
    }
}
