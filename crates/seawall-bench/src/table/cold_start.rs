//! An empty Redis in front of PostgreSQL, read until it holds every row.

use std::sync::Arc;
use std::time::Duration;

use seawall::{Origin, Seawall};
use seawall_testkit::Redis;

use super::scores::{Goal, Scores};
use crate::caches::by_hand::ByHand;
use crate::caches::{Contender, Reads, TTL};
use crate::rig::database::{Database, Items, POOL_SIZE};
use crate::rig::keys::VALUE_LEN;
use crate::rig::pace::{Entrant, interleave, on_tasks};

const KEYS: u64 = 100_000;
const TASKS: usize = 256;

struct CacheAside(ByHand, Items);

impl Contender<u64> for CacheAside {
    const NAME: &str = "cache-aside";

    async fn read(&self, id: &u64) -> usize {
        let key = format!("item:{id}");
        self.0.cache_aside(&key, self.1.one(*id)).await.unwrap().unwrap().len()
    }
}

pub async fn run(scores: &Scores) {
    let database = Database::start().await;
    database.set_items(KEYS, VALUE_LEN).await;
    let items = || Items::at(&database.0.url());
    let seawall = async |url: String| {
        let (wall, items) = (Seawall::connect(&url).await.unwrap(), items());
        let origin = Origin::builder("items").max_concurrency(POOL_SIZE).build().unwrap();
        let cache = wall.cache("item").ttl(TTL).origin(&origin);
        cache.batch_loader(move |ids| items.clone().many(ids)).build().unwrap()
    };
    let cache_aside = async |url: String| CacheAside(ByHand::connect(&url).await, items());
    let entrants = [warming(&database, &seawall), warming(&database, &cache_aside)];
    // Cache-aside's rounds are long.
    let [seconds, queries] = interleave(scores.rounds.min(3), &entrants).await;
    let path = "Cold start on PostgreSQL, 100,000 keys";
    scores.compare(path, "s", &seconds, |_| Goal::Lower(Some(3.0)));
    scores.compare(path, "queries", &queries, |_| Goal::Lower(Some(20.0)));
}

fn warming<'a, C: Contender<u64>>(
    database: &'a Database,
    connect: &'a impl AsyncFn(String) -> C,
) -> Entrant<'a, 2> {
    Entrant::new(C::NAME, async || {
        let redis = Redis::start().await;
        let cache = Arc::new(connect(redis.url()).await);
        let before = database.queries().await;
        let done = on_tasks(TASKS, 0..KEYS, Duration::MAX, &Reads::of(&cache, KEYS)).await;
        [done.seconds, database.queries().await - before]
    })
}
