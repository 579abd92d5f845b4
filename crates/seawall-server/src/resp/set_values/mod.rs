//! `SET`, `INCR`, `EXPIRE` and their like: values that the application sets, with Redis's replies.

mod write;

use std::time::Duration;

use futures_util::future::join_all;
use seawall::{Error, KeyState, SetOptions};

pub(super) use self::write::{Unit, Write};
use super::errors::{failure, invalid, quoted};
use super::invalidations::first_error_or;
use super::job::{Answer, Job};
use super::order::{Access, Footprint};
use super::parser::Arguments;
use super::reply::Reply;
use super::target::{OwnedTarget, Target};
use crate::routes::Routes;

/// A value without a TTL gets five years. While over four are left, `TTL` says that it has none, as
/// Redis would. Rate limiters look for that, to know that a counter is new.
const AS_GOOD_AS_FOREVER: Duration = Duration::from_secs(4 * 365 * 24 * 3600);

pub(super) fn write(routes: &Routes, key: &[u8], write: Write) -> Result<Answer, Reply> {
    let target = find_settable(routes, key)?;
    let footprint = Footprint::new(Access::Invalidate, [target.key.as_str()]);
    Ok(Answer::Later(Job::new(footprint, async move {
        apply(&target, write).await.unwrap_or_else(failure)
    })))
}

async fn apply(OwnedTarget { route, key }: &OwnedTarget, write: Write) -> Result<Reply, Error> {
    let (cache, key) = (&route.cache, key.as_str());
    Ok(match write {
        Write::Set(value, options) => cache.set(key, value, options).await.map(|()| Reply::OK)?,
        Write::Add(value, options) => {
            if cache.add(key, value, options).await? {
                Reply::OK
            } else {
                Reply::Nil
            }
        }
        Write::AddAndCount(value) => Reply::count(cache.add(key, value, SetOptions::new()).await?),
        Write::Incr(amount) => Reply::Integer(cache.incr(key, amount).await?),
        Write::Touch(ttl) => Reply::count(cache.touch(key, ttl).await?),
        Write::Delete => Reply::count(cache.delete(key).await?),
        Write::DeleteIf(value) => Reply::count(cache.delete_if(key, value).await?),
    })
}

pub(super) fn mset(routes: &Routes, mut words: Arguments<'_>) -> Result<Answer, Reply> {
    let mut pairs = Vec::new();
    while let (Some(key), Some(value)) = (words.next(), words.next()) {
        pairs.push((find_settable(routes, key)?, value.to_vec()));
    }
    // Of two values for one key, the later wins.
    pairs.reverse();
    pairs.sort_by(|(a, _), (b, _)| a.key.cmp(&b.key));
    pairs.dedup_by(|(a, _), (b, _)| a.key == b.key);
    let footprint =
        Footprint::new(Access::Invalidate, pairs.iter().map(|(target, _)| target.key.as_str()));
    let set = |(OwnedTarget { route, key }, value)| async move {
        route.cache.set(key.as_str(), value, SetOptions::new()).await
    };
    Ok(Answer::Later(Job::new(footprint, async move {
        first_error_or(join_all(pairs.into_iter().map(set)).await, Reply::OK)
    })))
}

/// It works on any route, and loads nothing.
pub(super) fn ttl(routes: &Routes, key: &[u8], unit: Unit) -> Result<Answer, Reply> {
    const NO_TTL: Reply = Reply::Integer(-1);
    const NO_VALUE: Reply = Reply::Integer(-2);
    let Some(OwnedTarget { route, key }) = Target::find(routes, key)?.map(Target::into_owned)
    else {
        return Ok(Answer::Now(NO_VALUE));
    };
    Ok(Answer::Later(Job::new(Footprint::new(Access::Read, [key.as_str()]), async move {
        let (explained, unit) = (route.cache.explain(key.as_str()).await, unit as u128);
        match explained.map(|it| (it.state, it.life)) {
            Ok((KeyState::Set | KeyState::Fresh, Some(life))) if life > AS_GOOD_AS_FOREVER => {
                NO_TTL
            }
            Ok((KeyState::Set | KeyState::Fresh, Some(life))) => {
                Reply::count((life.as_millis() + unit / 2) / unit)
            }
            Ok(_) => NO_VALUE,
            Err(error) => failure(error),
        }
    })))
}

fn find_settable(routes: &Routes, key: &[u8]) -> Result<OwnedTarget, Reply> {
    let Some(target) = Target::find(routes, key)? else {
        let problem = "doesn't fit the types of its route's template, so it can't have a value";
        return Err(invalid(format_args!("{} {problem}", quoted(key))));
    };
    if target.route.loads {
        return Err(Reply::Unsupported(format!(
            "Seawall loads the route {}, so its values can't be set; \
             write to the origin, and DEL the key",
            target.route.name
        )));
    }
    Ok(target.into_owned())
}
