//! `GET`, `MGET` and `EXISTS`.

use std::pin::pin;
use std::sync::Arc;

use futures_util::stream::FuturesUnordered;
use futures_util::{Stream, StreamExt, stream};
use seawall::Error;
use seawall::store::redis::resp::write_array_header;

use super::budget::{GaveWay, Share};
use super::errors::{failure, invalid};
use super::order::{Access, Claim};
use super::parser::Arguments;
use super::pipeline::{Answer, Job, Pipeline};
use super::reply::{Protocol, Reply, write_value};
use super::target::{OwnedTarget, Target};
use crate::routes::{Route, Routes};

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
    Ok(Answer::Later(get_job(target.into_owned(), pipeline.budget.share())))
}

fn get_job(target: OwnedTarget, share: Arc<Share>) -> Job {
    let (route, charged) = (target.route.clone(), share.clone());
    let job = Job::new(Claim::new(Access::Read, [target.key.as_str()]), async move {
        let read = || async {
            match get_one(&target).await {
                Ok(value) => share.charge(value.as_deref()).map(|()| Reply::value(value)),
                Err(error) => Ok(failure(error)),
            }
        };
        share.read(read).await
    });
    job.reading(Some(route)).charging(charged)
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
    write_array_header(out, keys.len());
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
    let share = pipeline.budget.share();
    let charged = share.clone();
    let job = Job::new(rest.claim(), async move {
        match share.read(|| gather(&rest, hits.len(), &share)).await {
            Ok(values) => Reply::Encoded(hits, values.into_iter().map(Reply::value).collect()),
            Err(error) => error,
        }
    });
    Ok(Answer::Later(job.holding(size).reading(route).charging(charged)))
}

/// The values of an `MGET` whose reply already has `len` bytes, or its error.
async fn gather(
    fetch: &Fetch,
    mut len: usize,
    share: &Share,
) -> Result<Result<Vec<Value>, Reply>, GaveWay> {
    let mut values = vec![None; fetch.targets.len()];
    let mut arrivals = pin!(fetch.arrivals());
    while let Some((position, value)) = arrivals.next().await {
        let value = match value {
            Ok(value) => value,
            Err(error) => return Ok(Err(failure(error))),
        };
        len += value.as_deref().map_or(0, Vec::len);
        if len > MAX_MGET_REPLY {
            return Ok(Err(invalid(format_args!(
                "the values add up to over {MAX_MGET_REPLY} bytes; split the MGET"
            ))));
        }
        share.charge(value.as_deref())?;
        values[position] = value;
    }
    Ok(Ok(values))
}

pub(super) fn exists(routes: &Routes, keys: Arguments<'_>) -> Result<Answer, Reply> {
    let fetch = Fetch::new(find_all(routes, keys)?);
    let (size, route) = (fetch.size(), fetch.narrowest_route());
    let job = Job::new(fetch.claim(), async move {
        let (mut arrivals, mut found) = (pin!(fetch.arrivals()), 0);
        while let Some((_, value)) = arrivals.next().await {
            match value {
                Ok(value) => found += i64::from(value.is_some()),
                Err(error) => return failure(error),
            }
        }
        Reply::Integer(found)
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

    /// Each key's position and value, as they arrive. A window of keys is fetched at a time.
    fn arrivals(&self) -> impl Stream<Item = (usize, Result<Value, Error>)> + Send {
        let targets = self.targets.iter().enumerate();
        let targets: Vec<_> =
            targets.filter_map(|(position, target)| Some((position, target.as_ref()?))).collect();
        let mut targets = targets.into_iter().peekable();
        let rounds = std::iter::from_fn(move || {
            let round = FuturesUnordered::new();
            while let Some((position, target)) =
                targets.next_if(|(_, target)| round.len() < target.route.window.size())
            {
                round.push(async move { (position, get_one(target).await) });
            }
            (!round.is_empty()).then_some(round)
        });
        stream::iter(rounds).flatten()
    }
}

/// Where the application loads for itself, a miss is nil.
async fn get_one(OwnedTarget { route, key }: &OwnedTarget) -> Result<Value, Error> {
    let value = match route.cache.get(key.as_str()).await {
        Err(Error::NotCached) => None,
        result => result?,
    };
    route.window.observe(value.as_deref());
    Ok(value)
}
