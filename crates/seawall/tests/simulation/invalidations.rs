//! Invalidations that are retried, sent again, or too many to keep.

use futures_util::future::join_all;
use seawall::{BoxError, Error, Event, KeyState, Seawall};
use tokio::time::sleep;

use crate::network::{Between, Shape, Trouble};
use crate::scenario::Scenario;
use crate::world::Way;
use crate::{HOUR, fleet, ms};

#[tokio::test(start_paused = true)]
async fn an_invalidation_in_an_outage_is_an_error_and_lands_when_the_store_returns() {
    for way in [Way::Key, Way::Tag, Way::Clear] {
        let (world, [writer, other]) = fleet(Scenario::plain(Shape::REDIS)).await;
        writer.read(0).await.unwrap();
        world.trouble(Between::ALL, Trouble::Down, ms(20_000));
        assert!(matches!(writer.write(0, true, way).await, Err(Error::Store(_))));
        assert_eq!(writer.read(0).await.unwrap(), Some(1));
        assert!(writer.wall.status().pending_invalidations > 0);
        sleep(ms(22_000)).await;
        assert_eq!(other.read(0).await.unwrap(), Some(1), "{way:?}");
        assert_eq!(writer.wall.status().pending_invalidations, 0);
    }
}

#[tokio::test(start_paused = true)]
async fn shutdown_waits_for_pending_invalidations_and_says_if_they_are_lost() {
    for (outage, lands) in [(ms(2000), true), (HOUR, false)] {
        let (world, [writer]) = fleet(Scenario::plain(Shape::REDIS)).await;
        world.trouble(Between::ALL, Trouble::Down, outage);
        writer.write(0, true, Way::Key).await.unwrap_err();
        assert_eq!(writer.wall.shutdown().await.is_ok(), lands);
    }
}

#[tokio::test(start_paused = true)]
async fn shutdown_waits_for_repeats_that_are_being_sent() {
    let (world, [writer]) = fleet(Scenario::plain(Shape { delay: 20, ..Shape::REDIS })).await;
    sleep(ms(100)).await;
    let cache = writer.wall.cache::<u32, u8>("item").ttl(HOUR).settle(ms(2000)).build().unwrap();
    let commands = || world.network.state().nodes[0].commands;
    cache.invalidate_many(&Vec::from_iter(0..3000)).await.unwrap();
    let before = commands();
    writer.wall.shutdown().await.unwrap();
    assert!(commands() - before >= 3000, "{}", commands() - before);
}

#[tokio::test(start_paused = true)]
async fn invalidations_are_sent_again_after_a_swap_for_a_database_without_the_marker() {
    let (world, [reader]) = fleet(Scenario::plain(Shape::REDIS)).await;
    reader.read(0).await.unwrap();
    sleep(ms(1000)).await;
    let writer = world.start(1);
    sleep(ms(100)).await;
    writer.write(0, true, Way::Key).await.unwrap();
    sleep(ms(1000)).await;
    world.swap(0, ms(1500));
    sleep(ms(3000)).await;
    assert_eq!(writer.read(0).await.unwrap(), Some(1));
}

#[tokio::test(start_paused = true)]
async fn invalidations_that_a_failover_lost_are_sent_again() {
    let (world, [writer, other]) = fleet(Scenario::plain(Shape::REDIS)).await;
    writer.read(0).await.unwrap();
    sleep(ms(1000)).await;
    writer.write(0, true, Way::Key).await.unwrap();
    sleep(ms(9000)).await;
    world.fail_over(0, ms(9500), ms(30_000));
    sleep(ms(32_000)).await;
    assert_eq!(other.read(0).await.unwrap(), Some(1));
}

#[tokio::test(start_paused = true)]
async fn an_invalidation_acknowledged_just_as_its_node_fails_over_is_sent_again() {
    let scenario = Scenario::plain(Shape { delay: 3, ..Shape::REDIS });
    let (world, [writer, other]) = fleet(scenario).await;
    for key in 0..100 {
        writer.read(key).await.unwrap();
        sleep(ms(100)).await;
        let fail_over = async {
            sleep(ms(key as u64 % 10)).await;
            world.fail_over(0, ms(50), ms(10));
        };
        let _ = tokio::join!(writer.write(key, true, Way::Key), fail_over);
        sleep(ms(11_000)).await;
        assert_eq!(other.read(key).await.unwrap(), Some(1));
    }
}

#[tokio::test(start_paused = true)]
async fn too_many_pending_invalidations_become_one_clear() {
    let (world, [writer, other]) = fleet(Scenario::plain(Shape::REDIS)).await;
    writer.read(0).await.unwrap();
    world.trouble(Between::ALL, Trouble::Down, ms(5000));
    let mut events = writer.wall.events();
    writer.write(0, true, Way::Key).await.unwrap_err();
    writer.cache.invalidate_many(&Vec::from_iter(1000..102_000)).await.unwrap_err();
    assert!(writer.wall.status().pending_invalidations < 1000);
    let mut events = std::iter::from_fn(|| events.try_recv().ok());
    assert!(events.any(|event| matches!(event, Event::InvalidationsOverflowed { .. })));
    sleep(ms(7000)).await;
    assert_eq!(other.read(0).await.unwrap(), Some(1));
}

#[tokio::test(start_paused = true)]
async fn an_overflow_of_keys_drops_no_invalidation_of_a_tag() {
    let (world, [writer, other]) = fleet(Scenario::plain(Shape::REDIS)).await;
    let theirs = other.wall.cache::<u8, u8>("theirs").ttl(HOUR).tags(|_| vec!["shop".into()]);
    let theirs = theirs.build().unwrap();
    theirs.get_with(&0, async || Ok::<_, BoxError>(Some(1))).await.unwrap();
    world.trouble(Between::process(writer.id), Trouble::Down, ms(2000));
    writer.wall.invalidate_tag("shop").await.unwrap_err();
    writer.cache.invalidate_many(&Vec::from_iter(0..101_000)).await.unwrap_err();
    writer.wall.shutdown().await.unwrap();
    sleep(ms(20)).await;
    assert!(matches!(theirs.get(&0).await, Err(Error::NotCached)));
}

#[tokio::test(start_paused = true)]
async fn an_overflow_of_tags_clears_every_tagged_entry_in_the_fleet_and_no_other() {
    let (world, [other]) = fleet(Scenario::plain(Shape { nodes: 3, ..Shape::REDIS })).await;
    let untagged = other.wall.cache::<u8, u8>("untagged").ttl(HOUR).build().unwrap();
    untagged.get_with(&0, async || Ok::<_, BoxError>(Some(1))).await.unwrap();
    join_all((0..20).map(|key| other.read(key))).await;

    // It builds no cache with tags.
    let writer = Seawall::builder().over(|context| world.network.store(1, context)).unwrap();
    writer.cache::<u8, u8>("untagged").ttl(HOUR).build().unwrap();
    world.trouble(Between::process(1), Trouble::Down, ms(2000));
    let mut events = writer.events();
    for key in 0..20 {
        world.history().write(key, true);
    }
    for tag in 0..100_500 {
        writer.invalidate_tag(&format!("parity:{tag}")).await.unwrap_err();
    }
    assert!(writer.status().pending_invalidations < 1000);
    let mut events = std::iter::from_fn(|| events.try_recv().ok());
    assert!(events.any(|event| matches!(event, Event::InvalidationsOverflowed { .. })));
    writer.shutdown().await.unwrap();
    sleep(ms(20)).await;
    for key in 0..20 {
        assert_eq!(other.read(key).await.unwrap(), Some(1));
    }
    assert_eq!(untagged.explain(&0).await.unwrap().state, KeyState::Fresh);
}

#[tokio::test(start_paused = true)]
async fn one_key_invalidated_over_and_over_overflows_nothing() {
    let (world, [writer]) = fleet(Scenario::plain(Shape { delay: 0, ..Shape::REDIS })).await;
    writer.read(0).await.unwrap();
    let mut events = writer.wall.events();
    writer.cache.invalidate(&2).await.unwrap();
    // More than are kept for a resend, and then more than are kept for a retry.
    writer.cache.invalidate_many(std::iter::repeat_n(&1, 251_000)).await.unwrap();
    world.trouble(Between::ALL, Trouble::Down, ms(2000));
    writer.cache.invalidate_many(std::iter::repeat_n(&1, 101_000)).await.unwrap_err();
    sleep(ms(20)).await;
    assert_eq!(writer.wall.status().pending_invalidations, 1);
    writer.wall.shutdown().await.unwrap();
    assert_eq!(writer.cache.explain(&0).await.unwrap().state, KeyState::Fresh);
    let mut events = std::iter::from_fn(|| events.try_recv().ok());
    assert!(!events.any(|event| matches!(event, Event::InvalidationsOverflowed { .. })));
}

#[tokio::test(start_paused = true)]
async fn each_pending_key_is_counted_once() {
    let (world, [writer]) = fleet(Scenario::plain(Shape::REDIS)).await;
    world.trouble(Between::ALL, Trouble::Down, HOUR);
    writer.cache.invalidate_many(&[1, 2, 3]).await.unwrap_err();
    writer.wall.invalidate_tag("shop").await.unwrap_err();
    assert_eq!(writer.wall.status().pending_invalidations, 4);
}

#[tokio::test(start_paused = true)]
async fn an_evicted_tag_revives_no_entry() {
    let (world, [process]) = fleet(Scenario::plain(Shape::REDIS)).await;
    process.read(0).await.unwrap();
    process.write(0, true, Way::Tag).await.unwrap();
    process.read(2).await.unwrap();
    world.network.on_node(0, |node| node.delete("sw::tag:parity:0"));
    assert_eq!(process.read(0).await.unwrap(), Some(1));
}
