//! Local and hot copies, when word of a change is late or lost.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};

use futures_util::FutureExt;
use futures_util::future::join_all;
use seawall::{BoxError, Cache};
use tokio::time::sleep;

use crate::network::{Between, Shape, Trouble};
use crate::scenario::Scenario;
use crate::world::Way;
use crate::{HOUR, fleet, ms};

#[tokio::test(start_paused = true)]
async fn a_deaf_process_drops_its_copies_within_max_lag_and_does_not_revive_them() {
    for reads_at in [2000, 9000] {
        let (world, [deaf, writer]) = fleet(Scenario::plain(Shape::REDIS)).await;
        deaf.read(0).await.unwrap();
        world.trouble(Between::process(deaf.id), Trouble::Deaf, ms(3000));
        writer.write(0, true, Way::Key).await.unwrap();
        sleep(ms(reads_at)).await;
        assert_eq!(deaf.read(0).await.unwrap(), Some(1));
    }
}

#[tokio::test(start_paused = true)]
async fn a_read_that_raced_a_push_is_not_kept() {
    let shape = Shape { delay: 3, ..Shape::REDIS };
    let (_world, [reader, writer]) = fleet(Scenario::plain(shape)).await;
    for key in 0..100 {
        writer.read(key).await.unwrap();
        let (_, written) = tokio::join!(reader.read(key), writer.write(key, true, Way::Key));
        written.unwrap();
        sleep(ms(20)).await;
        assert_eq!(reader.read(key).await.unwrap(), Some(1));
    }
}

#[tokio::test(start_paused = true)]
async fn a_hot_copy_whose_fill_arrives_late_does_not_outlive_max_lag() {
    let shape = Shape { delay: 10, ..Shape::REDIS };
    let scenario = Scenario { local: false, spread: 2, ..Scenario::plain(shape) };
    let (world, [filler, writer]) = fleet(scenario).await;
    for process in [&filler, &writer] {
        join_all((0..100).map(|_| process.read(0))).await;
    }
    // For each copy, whether it has content, which is an entry's 13th byte.
    let filled = || {
        world.network.on_node(0, |node| {
            let copies = node.keys().into_iter().filter(|key| key.starts_with("sw::copy"));
            Vec::from_iter(copies.filter_map(|key| Some(node.read(&key)?.bytes[12] != 0)))
        })
    };
    sleep(ms(2000)).await;
    // The caller is answered just as the fill is sent.
    filler.read(0).await.unwrap();
    world.trouble(Between::process(filler.id), Trouble::Stall, ms(3000));
    assert_eq!(filled(), [false], "the copy is reserved, and its fill is on the way");
    writer.write(0, true, Way::Key).await.unwrap();
    sleep(ms(3000)).await;
    assert_eq!(filled(), [false; 0]);
    for _ in 0..10 {
        assert_eq!(writer.read(0).await.unwrap(), Some(1));
    }
}

#[tokio::test(start_paused = true)]
async fn two_versions_side_by_side_keep_their_own_copies_and_heed_each_others_invalidations() {
    for mid_load in [false, true] {
        let (_world, processes) = fleet::<2>(Scenario::plain(Shape::REDIS)).await;
        let row = Arc::new(AtomicUsize::new(0));
        let [old, new] = processes.map(|process| {
            let (cache, row) = (process.wall.cache("item").ttl(HOUR), row.clone());
            let load = move |_: u8| {
                let value = row.load(SeqCst);
                sleep(ms(100)).map(move |()| Ok::<_, BoxError>(Some(value)))
            };
            cache.version(&process.id.to_string()).loader(load).build().unwrap()
        });
        let get = async |cache: &Cache<u8, usize>| *cache.get(&0).await.unwrap().unwrap();
        // Each replaces the other's entry once. From then on, `new` loads for itself.
        for cache in [&old, &new, &old] {
            get(cache).await;
            sleep(ms(20)).await;
        }
        let write = async {
            sleep(ms(50)).await;
            row.store(1, SeqCst);
            old.invalidate(&0).await.unwrap();
            sleep(ms(20)).await;
        };
        if mid_load {
            assert_eq!(tokio::join!(get(&new), write).0, 0);
        } else {
            for _ in 0..40 {
                assert_eq!((get(&new).await, get(&old).await), (0, 0));
                sleep(ms(1000)).await;
            }
            write.await;
        }
        assert_eq!((old.stats().loads, new.stats().loads), (2, 2));
        assert_eq!((get(&new).await, get(&old).await), (1, 1));
    }
}
