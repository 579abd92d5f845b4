//! The budget and the breaker that a fleet shares.

use std::sync::Arc;
use std::time::Duration;

use futures_util::future::join_all;
use tokio::time::{Instant, sleep};

use crate::network::{Between, Shape, Trouble};
use crate::scenario::Scenario;
use crate::world::{Ailment, Process, World};
use crate::{HOUR, fleet, ms};

fn budget(shape: Shape, leased: bool) -> Scenario {
    Scenario { keys: 1, cap: 32, fleet_cap: 20, load: ms(0), leased, ..Scenario::plain(shape) }
}

/// Each process has `callers` who read new keys, one after another.
async fn miss(processes: &[Process], callers: usize, lasts: Duration) {
    let end = Instant::now() + lasts;
    let call = async |process: &Process| {
        while Instant::now() < end {
            if process.read(fastrand::usize(1..)).await.is_err() {
                sleep(ms(20)).await;
            }
        }
    };
    join_all(processes.iter().flat_map(|process| (0..callers).map(move |_| call(process)))).await;
}

/// The most loads that ran at once, of those that began after `since`.
fn peak(world: &Arc<World>, since: Duration) -> i32 {
    let loads = world.history().loads.clone();
    let spans = loads.into_iter().map(|load| load.during).filter(|it| it.start > since);
    let mut edges = Vec::from_iter(spans.flat_map(|it| [(it.start, 1), (it.end, -1)]));
    edges.sort_unstable();
    edges.iter().fold((0, 0), |(now, peak), (_, step)| (now + step, peak.max(now + step))).1
}

#[tokio::test(start_paused = true)]
async fn a_busy_fleet_uses_its_budget_and_no_more_and_no_process_starves() {
    for (shape, leased) in [(Shape::REDIS, false), (Shape::REDIS, true), (Shape::MEMCACHED, false)]
    {
        let (world, processes) = fleet::<16>(budget(shape, leased)).await;
        world.ail(Ailment::Takes(ms(100)), HOUR);
        miss(&processes, 6, ms(10_000)).await;
        assert_eq!(peak(&world, ms(0)), 20);
        let history = world.history();
        let ended = history.loads.iter().filter(|it| it.during.end < ms(10_000));
        assert!(ended.clone().count() >= 1750, "{} loads on {shape:?}", ended.count());
        for id in 0..16 {
            assert!(ended.clone().filter(|it| it.process == id).count() >= 60);
        }
    }
}

#[tokio::test(start_paused = true)]
async fn the_places_of_a_dead_holder_come_back() {
    for (shape, within) in [(Shape::REDIS, 2000), (Shape::MEMCACHED, 4000)] {
        let (world, [dead, other]) = fleet(budget(shape, false)).await;
        world.ail(Ailment::Takes(ms(100)), HOUR);
        let kill = async {
            sleep(ms(900)).await;
            world.crash(0);
            world.history().now()
        };
        let killed = tokio::join!(miss(std::slice::from_ref(&dead), 30, ms(1000)), kill).1;
        miss(&[other], 30, ms(within + 500)).await;
        world
            .history()
            .loads
            .retain(|it| it.process == 1 && it.during.start < killed + ms(within + 100));
        assert_eq!(peak(&world, killed), 20, "{shape:?}");
    }
}

#[tokio::test(start_paused = true)]
async fn a_failing_origin_gets_one_probe_from_the_whole_fleet() {
    let (world, processes) =
        fleet::<50>(Scenario { fleet_cap: 64, ..budget(Shape::REDIS, false) }).await;
    world.ail(Ailment::Fails, ms(12_000));
    miss(&processes, 1, ms(12_000)).await;
    let since =
        |time| world.history().loads.iter().filter(|it| it.during.start >= ms(time)).count();
    assert!(
        since(0) <= 106 && (4..=6).contains(&since(2000)),
        "{}, then {}",
        since(0),
        since(2000)
    );
    miss(&processes[..10], 1, ms(3000)).await;
    for process in &processes {
        process.read(fastrand::usize(1..)).await.unwrap();
    }
}

#[tokio::test(start_paused = true)]
async fn without_the_store_each_process_keeps_to_its_share_though_it_was_idle() {
    let (world, processes) = fleet::<4>(budget(Shape::REDIS, false)).await;
    world.ail(Ailment::Takes(ms(100)), HOUR);
    sleep(ms(60_000)).await;
    world.trouble(Between::ALL, Trouble::Down, HOUR);
    miss(&processes, 30, ms(3000)).await;
    assert_eq!(peak(&world, ms(0)), 20);
}
