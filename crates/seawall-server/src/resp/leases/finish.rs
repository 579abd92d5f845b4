//! `SW.FILL`, `SW.ABSENT`, `SW.FAIL` and `SW.RELEASE`.

use seawall::{Error, FillOptions, LeaseToken};

use super::Leases;
use crate::resp::errors::failure;
use crate::resp::job::{Answer, Job};
use crate::resp::order::{Access, Footprint};
use crate::resp::parser::Arguments;
use crate::resp::reply::Reply;
use crate::resp::target::{OwnedTarget, Target};
use crate::resp::words::{is, millis, parsed, tag};
use crate::routes::Routes;

const CAUSE: &str = "its application reported that the origin failed";

/// The end of a client's own load.
pub(in crate::resp) struct Finish<'a> {
    key: &'a [u8],
    token: Option<LeaseToken>,
    outcome: Outcome,
}

enum Outcome {
    /// `None` is absence.
    Loaded(Option<Vec<u8>>, FillOptions),
    Failed,
    OriginFailed,
    Released,
}

impl<'a> Finish<'a> {
    /// Gives `None` for arguments that don't fit the command's syntax.
    pub fn parse(name: &str, mut words: Arguments<'a>) -> Result<Option<Self>, Reply> {
        let (Some(key), Some(token)) = (words.next(), words.next()) else { return Ok(None) };
        let outcome = match name {
            "SW.FILL" => Outcome::loaded(words.next(), words)?,
            "SW.ABSENT" => Outcome::loaded(None, words)?,
            "SW.RELEASE" => Some(Outcome::Released),
            _ => match (words.next(), words.next()) {
                (None, _) => Some(Outcome::Failed),
                (Some(word), None) if is(word, "ORIGIN") => Some(Outcome::OriginFailed),
                _ => None,
            },
        };
        Ok(outcome.map(|outcome| Self { key, token: parsed(token), outcome }))
    }

    pub fn answer(self, routes: &Routes, leases: &Leases) -> Result<Answer, Reply> {
        let Self { key, token, outcome } = self;
        let (Some(target), Some(token)) =
            (Target::find(routes, key)?.map(Target::into_owned), token)
        else {
            return Ok(Answer::Now(match outcome {
                Outcome::OriginFailed => failure(Error::LoadFailedElsewhere),
                _ => Reply::Integer(0),
            }));
        };
        // The job keeps the lease, so that a client may close right after sending this.
        let (lease, leases) = (leases.take(token), leases.clone());
        let job = Job::new(Footprint::new(Access::Fill, [target.key.as_str()]), async move {
            let result = outcome.report(&target, token).await;
            // A token that was sent with the wrong key has ended nothing, so its lease goes on.
            if let Some((leased_key, lease)) = lease.filter(|(key, _)| *key != target.key) {
                let _ = leases.hold(&leased_key, lease);
            }
            result.unwrap_or_else(failure)
        });
        Ok(Answer::Later(job))
    }
}

impl Outcome {
    fn loaded(value: Option<&[u8]>, mut words: Arguments<'_>) -> Result<Option<Self>, Reply> {
        let mut options = FillOptions::new();
        while let Some(word) = words.next() {
            if is(word, "TAGS") {
                options = options.depends_on(words.map(tag).collect::<Result<Vec<_>, _>>()?);
                break;
            }
            options = match words.next().filter(|_| value.is_some()) {
                Some(ms) if is(word, "PX") => options.ttl(millis(ms, 1)?),
                Some(ms) if is(word, "STALE") => options.stale_while_refresh(millis(ms, 0)?),
                _ => return Ok(None),
            };
        }
        Ok(Some(Self::Loaded(value.map(<[u8]>::to_vec), options)))
    }

    async fn report(self, target: &OwnedTarget, token: LeaseToken) -> Result<Reply, Error> {
        let (cache, key) = (&target.route.cache, target.key.as_str());
        Ok(match self {
            Self::Loaded(value, options) => {
                Reply::count(cache.fill_with(key, token, value, options).await?)
            }
            Self::Failed => Reply::count(cache.fail(key, token).await?),
            Self::OriginFailed => {
                let value = cache.fail_origin(key, token, CAUSE).await?.value;
                Reply::value(target.route.answer(key, value).await?)
            }
            Self::Released => Reply::count(cache.release(key, token).await?),
        })
    }
}
