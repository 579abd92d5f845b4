//! The fleet's places, as processes come to want them and give them up.

use std::sync::Arc;

use futures_util::FutureExt;
use futures_util::future::join_all;
use seawall::{BoxError, Origin};
use tokio::sync::Semaphore;
use tokio::time::{sleep, timeout};

use crate::network::Shape;
use crate::scenario::Scenario;
use crate::{HOUR, fleet, ms};

#[tokio::test(start_paused = true)]
async fn a_claim_made_after_a_rest_is_not_taken_for_the_lapsed_one_before_it() {
    let scenario =
        Scenario { keys: 2000, fleet_cap: 8, load: ms(300), ..Scenario::plain(Shape::REDIS) };
    let (world, processes) = fleet::<6>(scenario).await;
    let mut keys = 0..;
    for keys_each in [1, 8, 1, 8, 2, 8, 1, 4, 8] {
        let readers = processes.iter().flat_map(|process| std::iter::repeat_n(process, keys_each));
        let reads = join_all(readers.zip(&mut keys).map(|(process, key)| process.read(key))).await;
        assert!(reads.iter().all(Result::is_ok));
        sleep(ms(5000)).await;
    }
    world.history().check(&world.scenario.promises()).unwrap();
}

#[tokio::test(start_paused = true)]
async fn a_cache_that_hangs_in_every_process_at_once_leaves_places_for_another() {
    let (_world, processes) = fleet::<16>(Scenario::plain(Shape::REDIS)).await;
    let running = Arc::new(Semaphore::new(64));
    let caches = processes.each_ref().map(|process| {
        let origin = Origin::builder("shop").max_concurrency(8).build().unwrap();
        [("order", HOUR), ("user", ms(5))].map(|(name, load_time)| {
            let running = running.clone();
            let load = move |key: usize| {
                let place = running.clone().try_acquire_owned().expect("the cap holds");
                sleep(load_time).map(move |()| {
                    drop(place);
                    Ok::<_, BoxError>(Some(key))
                })
            };
            let cache = process.wall.cache(name).ttl(HOUR).timeout(ms(30_000)).origin(&origin);
            cache.loader(load).build().unwrap()
        })
    });
    for key in 0..320 {
        let orders = caches[key / 20][0].clone();
        tokio::spawn(async move { orders.get(&key).await });
    }
    sleep(ms(1000)).await;
    let read_users = caches.iter().enumerate().map(async |(process, [_, users])| {
        for key in 100 * process..100 * process + 50 {
            timeout(ms(2000), users.get(&key)).await.expect("it is not held up").unwrap();
            sleep(ms(50)).await;
        }
    });
    join_all(read_users).await;
}
