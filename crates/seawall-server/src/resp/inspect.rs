//! `SW.EXPLAIN` and `SW.HOTKEYS`.

use seawall::Seawall;

use super::errors::failure;
use super::job::{Answer, Job};
use super::order::{Access, Footprint};
use super::reply::Reply;
use super::target::{OwnedTarget, Target};
use crate::routes::{Resolved, Route, Routes};

pub(super) fn explain(routes: &Routes, key: &[u8]) -> Result<Answer, Reply> {
    let Some(OwnedTarget { route, key }) = Target::find(routes, key)?.map(Target::into_owned)
    else {
        let Resolved::Absent(route) = routes.resolve(key) else {
            unreachable!("it has a route, and no spelling")
        };
        return Ok(Answer::Now(Reply::Map(summary(route, "malformed").into())));
    };
    let job = Job::new(Footprint::new(Access::Read, [key.as_str()]), async move {
        match route.cache.explain(key.as_str()).await {
            Ok(explanation) => Reply::Map(
                summary(&route, &explanation.state.to_string())
                    .into_iter()
                    .chain([
                        ("key", Reply::Text(key)),
                        (
                            "life_ms",
                            explanation
                                .life
                                .map_or(Reply::Nil, |life| Reply::count(life.as_millis())),
                        ),
                        ("loading", Reply::count(explanation.loading)),
                        ("local", Reply::count(explanation.local)),
                        ("rejected_by_filter", Reply::count(explanation.rejected_by_filter)),
                    ])
                    .collect(),
            ),
            Err(error) => failure(error),
        }
    });
    Ok(Answer::Later(job))
}

fn summary(route: &Route, state: &str) -> [(&'static str, Reply); 3] {
    [
        ("route", Reply::text(&route.name)),
        ("template", Reply::text(&route.template)),
        ("state", Reply::text(state)),
    ]
}

pub(super) fn hot_keys(wall: &Seawall, count: usize) -> Reply {
    let hottest = wall.hot_keys().into_iter().take(count);
    let pairs = hottest
        .map(|hot| vec![Reply::Text(hot.key), Reply::Integer(hot.reads_per_second.round() as i64)]);
    Reply::Array(pairs.map(Reply::Array).collect())
}
