//! The shared filter, while its rows and its records change.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};

use futures_util::future::join_all;
use seawall::{BoxError, KeyState};
use tokio::time::{Instant, sleep};

use crate::network::{Between, Shape, Trouble};
use crate::scenario::Scenario;
use crate::world::{Way, World};
use crate::{HOUR, fleet, ms};

#[tokio::test(start_paused = true)]
async fn admissions_that_overflow_while_the_logs_node_is_down_rebuild_the_filter_and_clear_nothing()
{
    let shape = Shape { nodes: 3, ..Shape::REDIS };
    let scenario = Scenario { filter: true, keys: 20, ..Scenario::plain(shape) };
    let dead = shape.node_of("sw::filter:row");
    let mut alive = (0..).filter(|key| shape.node_of(&format!("sw:row:{key}")) != dead);
    let (kept, inserted) = (alive.next().unwrap(), alive.next().unwrap());
    let world = World::new(scenario, |key| key != inserted);
    let [writer, other] = [0, 1].map(|id| world.start(id));
    sleep(ms(3000)).await;
    other.read(kept).await.unwrap();
    let rejects = async |key| other.cache.explain(&key).await.unwrap().rejected_by_filter;
    assert!(rejects(inserted).await);

    world.trouble(Between { process: Some(0), node: Some(dead) }, Trouble::Down, ms(2000));
    writer.write(inserted, true, Way::Key).await.unwrap_err();
    assert_eq!(writer.wall.status().pending_invalidations, 1);
    writer.cache.invalidate_many(&Vec::from_iter(alive.take(101_000))).await.unwrap_err();
    assert_eq!(writer.wall.status().pending_invalidations, 1);
    sleep(ms(8000)).await;
    assert_eq!((rejects(inserted).await, rejects(1 << 40).await), (false, true));
    assert_eq!(other.cache.explain(&kept).await.unwrap().state, KeyState::Fresh);
}

#[tokio::test(start_paused = true)]
async fn the_filter_fails_open_when_any_part_of_it_is_lost_and_is_rebuilt() {
    let scenario = Scenario { filter: true, keys: 3, ..Scenario::plain(Shape::REDIS) };
    for lost in 0..3 {
        let (world, [first]) = fleet(scenario.clone()).await;
        sleep(ms(500)).await;
        world.network.on_node(0, |node| {
            let keys = node.keys();
            let filter: Vec<_> = keys.iter().filter(|key| key.contains("filter")).collect();
            assert_eq!(filter.len(), 3, "the log, one part and the manifest");
            node.delete(filter[lost]);
        });
        let later = world.start(1);
        sleep(ms(50)).await;
        assert_eq!(later.cache.stats().filter_bytes, None);
        sleep(ms(3000)).await;
        assert!([first, later].iter().all(|it| it.cache.stats().filter_bytes.is_some()));
    }
}

#[tokio::test(start_paused = true)]
async fn a_row_inserted_during_the_filters_scan_is_in_every_filter() {
    let scenario = Scenario { filter: true, keys: 20, ..Scenario::plain(Shape::REDIS) };
    let world = World::new(scenario, |key| key < 18);
    let processes = [0, 1].map(|id| world.start(id));
    sleep(ms(300)).await;
    processes[1].write(18, true, Way::Key).await.unwrap();
    sleep(ms(2000)).await;
    for process in processes {
        let rejects = async |key| process.cache.explain(&key).await.unwrap().rejected_by_filter;
        assert_eq!((rejects(18).await, rejects(19).await), (false, true));
    }
}

#[tokio::test(start_paused = true)]
async fn a_row_inserted_during_a_rebuild_is_accepted_by_the_old_filter_and_the_new() {
    for writer in 0..2 {
        let scenario = Scenario { filter: true, keys: 20, ..Scenario::plain(Shape::REDIS) };
        let (deleted, inserted, absent) = (0, 18, 19);
        let world = World::new(scenario, |key| key < inserted);
        let processes = [0, 1].map(|id| world.start(id));
        let rejects = async |key| {
            let states = join_all(processes.iter().map(|it| it.cache.explain(&key))).await;
            Vec::from_iter(states.into_iter().map(|state| state.unwrap().rejected_by_filter))
        };
        let is_scanning = || world.network.state().nodes[0].keys().concat().contains("builder");
        sleep(ms(3000)).await;
        // Only the new filter rejects this row.
        world.history().write(deleted, false);
        world.network.on_node(0, |node| node.delete("sw::filter:row:0"));
        while !is_scanning() {
            sleep(ms(10)).await;
        }
        sleep(ms(100)).await;
        assert_eq!(rejects(inserted).await, [true; 2]);
        processes[writer].write(inserted, true, Way::Key).await.unwrap();
        sleep(ms(20)).await;
        assert!(is_scanning() && rejects(deleted).await == [false; 2]);
        let began = Instant::now();
        while began.elapsed() < ms(3000) {
            assert_eq!(rejects(inserted).await, [false; 2]);
            sleep(ms(1)).await;
        }
        assert_eq!([rejects(deleted).await, rejects(absent).await], [[true; 2]; 2]);
    }
}

#[tokio::test(start_paused = true)]
async fn a_store_that_is_full_now_and_then_does_not_keep_the_origin_scanning() {
    let (world, processes) = fleet::<3>(Scenario::plain(Shape::REDIS)).await;
    let scans = Arc::new(AtomicUsize::new(0));
    let caches = processes.map(|process| {
        let scans = scans.clone();
        let scan = move || {
            scans.fetch_add(1, SeqCst);
            futures_util::stream::iter([Ok::<_, BoxError>(0)])
        };
        process.wall.cache::<u32, u8>("item").ttl(HOUR).filter(scan).build().unwrap()
    });
    for key in 0..200 {
        sleep(ms(1000)).await;
        world.fill_memory(0, ms(100));
        caches[0].invalidate(&key).await.unwrap();
    }
    assert!(scans.load(SeqCst) <= 30, "{scans:?}");
    sleep(ms(130_000)).await;
    assert!(caches.iter().all(|cache| cache.stats().filter_bytes.is_some()));
}
