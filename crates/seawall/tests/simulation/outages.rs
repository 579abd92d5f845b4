//! Reads while the store, or one of its nodes, is down.

use std::time::Duration;

use futures_util::future::join_all;
use seawall::{BoxError, Event};
use tokio::time::{Instant, sleep};

use crate::network::{Between, Shape, Trouble};
use crate::scenario::Scenario;
use crate::world::{Ailment, Process, Way};
use crate::{HOUR, fleet, ms};

#[tokio::test(start_paused = true)]
async fn without_the_store_a_key_is_loaded_once_per_max_lag_and_no_read_is_held() {
    for trouble in [Trouble::Down, Trouble::Stall, Trouble::Deaf] {
        let (world, [process]) = fleet(Scenario::plain(Shape::REDIS)).await;
        let mut events = process.wall.events();
        world.trouble(Between::ALL, trouble, ms(7000));
        let began = Instant::now();
        while began.elapsed() < ms(5900) {
            let asked = Instant::now();
            assert!(
                join_all((0..100).map(|key| process.read(key))).await.iter().all(Result::is_ok)
            );
            assert!(asked.elapsed() < ms(1000));
            sleep(ms(20)).await;
        }
        assert_eq!(world.history().loads.len(), 300, "{trouble:?}");
        world.history().check(&world.scenario.promises()).unwrap();
        sleep(ms(4000)).await;
        assert!(matches!(events.try_recv(), Ok(Event::StoreLost { .. })));
        assert!(matches!(events.try_recv(), Ok(Event::StoreRestored { .. })));
    }
}

#[tokio::test(start_paused = true)]
async fn a_strict_cache_keeps_no_copy_without_the_store() {
    let (world, [process]) =
        fleet(Scenario { strict: true, ..Scenario::plain(Shape::REDIS) }).await;
    world.trouble(Between::ALL, Trouble::Down, HOUR);
    for _ in 0..3 {
        process.read(0).await.unwrap();
    }
    assert_eq!(world.history().loads.len(), 3);
}

#[tokio::test(start_paused = true)]
async fn the_last_event_of_each_node_tells_its_state() {
    let (world, [process]) = fleet(Scenario::plain(Shape { nodes: 3, ..Shape::REDIS })).await;
    let mut events = process.wall.events();
    sleep(ms(2000)).await;
    world.trouble(Between::ALL, Trouble::Down, Duration::ZERO);
    sleep(ms(600)).await;
    world.trouble(Between::ALL, Trouble::Down, HOUR);
    sleep(ms(3000)).await;
    let mut up = [const { Vec::new() }; 3];
    while let Ok(event) = events.try_recv() {
        match event {
            Event::StoreLost { node, .. } => up[node].push(false),
            Event::StoreRestored { node, .. } => up[node].push(true),
            other => panic!("{other}"),
        }
    }
    assert_eq!(up, [[false, true, false]; 3]);
}

#[tokio::test(start_paused = true)]
async fn one_dead_node_affects_only_its_own_keys() {
    let shape = Shape { nodes: 3, ..Shape::REDIS };
    let (world, [first, second]) = fleet(Scenario::plain(shape)).await;
    let build =
        |process: &Process| process.wall.cache::<u64, u64>("plain").ttl(HOUR).build().unwrap();
    let (first, second) = (build(&first), build(&second));
    for key in 0..30 {
        first.get_with(&key, move || async move { Ok::<_, BoxError>(Some(key)) }).await.unwrap();
    }
    for dead in 0..3 {
        world.trouble(Between { process: None, node: Some(dead) }, Trouble::Down, ms(4000));
        sleep(ms(2500)).await;
        for key in 0..30 {
            let alive = shape.node_of(&format!("sw:plain:{key}")) != dead;
            assert_eq!(second.get(&key).await.is_ok(), alive);
            let alive = shape.node_of(&format!("sw:plain:{}", key + 100)) != dead;
            assert_eq!(second.invalidate(&(key + 100)).await.is_ok(), alive);
        }
        sleep(ms(4000)).await;
    }
}

#[tokio::test(start_paused = true)]
async fn cut_off_from_store_and_origin_a_process_serves_its_copy_unless_it_invalidated_it() {
    let scenario = Scenario { stale_if_error: HOUR, ..Scenario::plain(Shape::REDIS) };
    let (world, [process]) = fleet(scenario).await;
    join_all((0..3).map(|key| process.read(key))).await;
    join_all((0..3).map(|key| process.read(key))).await;
    world.trouble(Between::ALL, Trouble::Down, HOUR);
    world.ail(Ailment::Fails, HOUR);
    sleep(ms(100_000)).await;
    process.write(1, true, Way::Tag).await.unwrap_err();
    process.write(2, true, Way::Key).await.unwrap_err();
    assert_eq!(process.read(0).await.unwrap(), Some(0));
    assert!(process.read(1).await.is_err() && process.read(2).await.is_err());
}

#[tokio::test(start_paused = true)]
async fn cut_off_from_store_and_origin_a_process_does_not_vouch_for_absence() {
    let scenario = Scenario { stale_if_error: HOUR, ..Scenario::plain(Shape::REDIS) };
    let (world, [process]) = fleet(scenario).await;
    process.write(0, false, Way::Key).await.unwrap();
    for _ in 0..2 {
        assert_eq!(process.read(0).await.unwrap(), None);
    }
    world.trouble(Between::ALL, Trouble::Down, HOUR);
    world.ail(Ailment::Fails, HOUR);
    sleep(ms(2000)).await;
    assert!(process.read(0).await.is_err());
}
