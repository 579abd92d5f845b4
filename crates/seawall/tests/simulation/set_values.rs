//! Values that applications set, while the store fails.

use futures_util::future::join_all;
use seawall::{Cache, Seawall, SetOptions};
use tokio::time::sleep;

use crate::faults::Fault;
use crate::network::{Between, Shape, Trouble};
use crate::scenario::{Scenario, pick};
use crate::{HOUR, fleet, ms};

fn values(wall: &Seawall) -> Cache<u8, i64> {
    wall.cache("value").ttl(HOUR).settle(ms(3000)).build().unwrap()
}

async fn get(cache: &Cache<u8, i64>, key: u8) -> Option<i64> {
    cache.get(&key).await.ok().flatten().map(|value| *value)
}

/// Links and nodes fail, but the store loses nothing.
#[tokio::test(start_paused = true)]
async fn no_seed_loses_an_increment_or_gives_a_lock_to_two() {
    for seed in 0..40 {
        fastrand::seed(seed);
        let shape = Shape { nodes: pick(&[1, 3]), ..pick(&[Shape::REDIS, Shape::MEMCACHED]) };
        let (world, processes) = fleet::<3>(Scenario::plain(shape)).await;
        fastrand::seed(seed);
        let holder = std::cell::Cell::new(None);
        let work = processes.iter().map(async |process| {
            let (cache, me, mut sums, mut unsure) =
                (values(&process.wall), process.id as i64, Vec::new(), 0);
            for _ in 0..60 {
                match cache.incr(&0, 1).await {
                    Ok(sum) => sums.push(sum),
                    Err(_) => unsure += 1,
                }
                if let Ok(true) = cache.add(&1, me, SetOptions::new()).await {
                    assert_eq!(holder.replace(Some(me)), None, "seed {seed}");
                    sleep(ms(fastrand::u64(..100))).await;
                    holder.set(None);
                    // One that fails is retried, and then mustn't remove the next holder's lock.
                    if fastrand::bool() {
                        let _ = cache.invalidate(&1).await;
                    }
                }
                while cache.delete_if(&1, me).await.is_err() {
                    sleep(ms(100)).await;
                }
                sleep(ms(fastrand::u64(..100))).await;
            }
            (sums, unsure)
        });
        let faults = async {
            for _ in 0..4 {
                sleep(ms(fastrand::u64(..2000))).await;
                world.inject(pick(&[Fault::Link, Fault::Node]), fastrand::usize(..3)).await;
            }
        };
        let (all, ()) = tokio::join!(join_all(work), faults);
        sleep(ms(15_000)).await;
        let unsure: i64 = all.iter().map(|(_, unsure)| unsure).sum();
        let mut sums = Vec::from_iter(all.into_iter().flat_map(|(sums, _)| sums));
        sums.sort_unstable();
        assert!(sums.is_sorted_by(|a, b| a < b), "seed {seed}");
        let (counted, total) =
            (sums.len() as i64, get(&values(&processes[0].wall), 0).await.unwrap());
        assert!((counted..=counted + unsure).contains(&total), "seed {seed}: {total} of {counted}");
    }
}

#[tokio::test(start_paused = true)]
async fn a_lock_that_is_taken_again_survives_the_resend_of_its_release() {
    for way in 0..3 {
        let (world, [first, second]) = fleet(Scenario::plain(Shape::REDIS)).await;
        let ([old, new], options) =
            ([&first, &second].map(|it| values(&it.wall)), SetOptions::new().tags(["locks"]));
        assert!(old.add(&1, 1, options.clone()).await.unwrap());
        match way {
            0 => old.invalidate(&1).await,
            1 => first.wall.invalidate_tag("locks").await,
            _ => old.clear().await,
        }
        .unwrap();
        sleep(ms(10)).await;
        assert!(new.add(&1, 2, options).await.unwrap());
        sleep(ms(500)).await;
        old.invalidate(&9).await.unwrap();
        sleep(ms(20)).await;
        world.fail_over(0, ms(100), ms(300));
        sleep(ms(10_000)).await;
        assert_eq!(get(&old, 1).await, Some(2), "way {way}");
    }
}

#[tokio::test(start_paused = true)]
async fn a_restart_ends_loaded_values_and_no_session() {
    let (world, [first]) = fleet(Scenario::plain(Shape::REDIS)).await;
    first.read(0).await.unwrap();
    values(&first.wall).set(&1, 7, SetOptions::new().tags(["sessions"])).await.unwrap();
    sleep(ms(1000)).await;
    world.crash(0);
    world.restart_from_snapshot(0, ms(500), ms(100));
    sleep(ms(200)).await;
    let second = world.start(1);
    sleep(ms(3000)).await;
    second.read(0).await.unwrap();
    assert_eq!(world.history().loads.len(), 2);
    assert_eq!(get(&values(&second.wall), 1).await, Some(7));
}

#[tokio::test(start_paused = true)]
async fn a_set_that_fails_still_ends_the_loaded_value() {
    let (world, [writer, other]) = fleet(Scenario::plain(Shape::REDIS)).await;
    other.read(0).await.unwrap();
    world.change(0);
    world.trouble(Between::process(0), Trouble::Down, ms(1000));
    writer.cache.set(&0, (9, ms(0)), SetOptions::new()).await.unwrap_err();
    sleep(ms(4000)).await;
    assert_eq!(other.read(0).await.unwrap(), Some(1));
}
