//! A case through the library.

use std::convert::Infallible;
use std::ops::Range;

use futures_util::stream;
use seawall::{Cache, Consistency, Seawall};
use seawall_testkit::eventually;

use super::case::{Case, Instance, SPREAD, Variant};
use crate::caches::TTL;

pub struct Library(Vec<Cache<u64, Vec<u8>>>);

fn cache(wall: &Seawall, route: u64, case: &Case) -> Cache<u64, Vec<u8>> {
    let Case { keys, value_len, .. } = *case;
    let load = move |ids: Vec<u64>| async move {
        Ok::<_, Infallible>(ids.into_iter().map(move |id| (id, vec![b'x'; value_len])))
    };
    let cache = wall.cache(&format!("item{route}")).ttl(TTL).batch_loader(load);
    let cache = match case.variant {
        Variant::Plain => cache,
        Variant::Tagged => cache.tags(|id| vec!["items".to_owned(), format!("own:{id}")]),
        Variant::Strict => cache.consistency(Consistency::Strict),
        Variant::Filtered => cache.filter(move || stream::iter((0..keys).map(Ok::<_, Infallible>))),
        Variant::Spread => cache.spread(SPREAD),
    };
    cache.build_bytes().unwrap()
}

impl Instance for Library {
    async fn start(case: &Case) -> Self {
        let mut builder = Seawall::builder();
        if let Some(bytes) = case.local_size {
            builder = builder.local_size(bytes);
        }
        let wall = match &case.store {
            Some(url) => builder.connect(url).await.unwrap(),
            None => builder.in_process().unwrap(),
        };
        let caches: Vec<_> = (0..case.routes).map(|route| cache(&wall, route, case)).collect();
        if case.variant == Variant::Filtered {
            let rejects = async || caches[0].stats().filter_bytes.is_some();
            eventually("the filter is built", rejects).await;
        }
        Self(caches)
    }

    fn process(&self) -> u32 {
        std::process::id()
    }

    async fn get(&self, route: u64, ids: Range<u64>) -> usize {
        let cache = &self.0[route as usize];
        if ids.end - ids.start == 1 {
            return cache.get(&ids.start).await.unwrap().unwrap().len();
        }
        let ids: Vec<_> = ids.collect();
        let values = cache.get_many(&ids).await.unwrap();
        values.into_iter().map(|value| value.unwrap().len()).min().unwrap()
    }

    async fn invalidate(&self, route: u64, ids: Range<u64>) {
        let ids: Vec<_> = ids.collect();
        self.0[route as usize].invalidate_many(&ids).await.unwrap();
    }

    async fn lease_and_fill(&self, route: u64, id: u64, len: usize) {
        let cache = &self.0[route as usize];
        let lease = cache.lease(&id, None).await.unwrap().lease.expect("the key was invalidated");
        assert!(cache.fill(&id, lease.token(), vec![b'x'; len], None).await.unwrap());
    }
}
