//! Tags that a load names as it runs, across processes.

use seawall::{Cache, Error, FillOptions, Seawall, Source, found};
use tokio::time::sleep;

use crate::network::{Between, Shape, Trouble};
use crate::scenario::Scenario;
use crate::world::{Ailment, Way};
use crate::{HOUR, fleet, ms};

const SHAPES: [Shape; 4] =
    [Shape::REDIS, Shape { nodes: 3, ..Shape::REDIS }, Shape::PROXY, Shape::MEMCACHED];

fn dependent(shape: Shape) -> Scenario {
    Scenario { dependent: true, ..Scenario::plain(shape) }
}

fn pages(wall: &Seawall) -> Cache<usize, usize> {
    wall.cache("page").ttl(HOUR).build().unwrap()
}

#[tokio::test(start_paused = true)]
async fn a_tag_invalidated_at_any_moment_of_a_load_that_names_it_late_wins() {
    for (shape, leased) in SHAPES.into_iter().flat_map(|shape| [(shape, false), (shape, true)]) {
        let (world, [reader, writer]) =
            fleet(Scenario { leased, load: ms(0), ..dependent(shape) }).await;
        world.ail(Ailment::Takes(ms(20)), HOUR);
        for key in 0..50 {
            let write = async {
                sleep(ms(key as u64)).await;
                writer.write(key, true, Way::Tag).await
            };
            let (read, written) = tokio::join!(reader.read(key), write);
            read.and(written).unwrap();
            sleep(ms(2100)).await;
            assert_eq!(reader.read(key).await.unwrap(), Some(1), "{shape:?}, after {key} ms");
        }
    }
}

#[tokio::test(start_paused = true)]
async fn a_tag_that_was_invalidated_before_a_load_costs_no_second_load() {
    for shape in SHAPES {
        let (world, [reader, writer]) = fleet(dependent(shape)).await;
        for round in 1..=20 {
            reader.read(0).await.unwrap();
            assert_eq!(writer.read(0).await.unwrap(), Some(round - 1));
            assert_eq!(world.history().loads.len(), round, "{shape:?}");
            writer.write(0, true, Way::Tag).await.unwrap();
            sleep(ms(if shape.pushes { 10 } else { 2100 })).await;
        }
    }
}

#[tokio::test(start_paused = true)]
async fn a_fill_through_another_process_is_fenced_too() {
    for shape in SHAPES {
        let (_, [giver, filler, writer]) = fleet(dependent(shape)).await;
        let [given, filled] = [&giver, &filler].map(|it| pages(&it.wall));
        for (key, tag, is_kept) in
            [(1, "artists:7", false), (2, "artists:*", false), (3, "artists:8", true)]
        {
            let lease = given.lease(&key, None).await.unwrap().lease.unwrap();
            writer.wall.invalidate_tag(tag).await.unwrap();
            let options = FillOptions::new().depends_on(["artists:7"]);
            assert_eq!(filled.fill_with(&key, &lease, Some(0), options).await.unwrap(), is_kept);
            assert_eq!(given.get(&key).await.is_ok(), is_kept, "{shape:?}");
        }
    }
}

#[tokio::test(start_paused = true)]
async fn an_outer_value_is_never_built_from_a_local_copy_that_is_behind() {
    let (_, [reader, writer]) = fleet(Scenario::plain(Shape::MEMCACHED)).await;
    let rows = reader.cache.clone();
    let pages = reader.wall.cache("page").ttl(HOUR).loader(move |key: usize| {
        let rows = rows.clone();
        async move { found(rows.get(&key).await?.unwrap().0) }
    });
    reader.read(0).await.unwrap();
    writer.write(0, true, Way::Key).await.unwrap();
    assert_eq!(reader.read(0).await.unwrap(), Some(0));
    assert_eq!(*pages.build().unwrap().get(&0).await.unwrap().unwrap(), 1);
}

#[tokio::test(start_paused = true)]
async fn without_the_store_a_process_still_obeys_its_own_invalidations() {
    let (world, [process]) = fleet(Scenario { load: ms(0), ..dependent(Shape::REDIS) }).await;
    world.trouble(Between::ALL, Trouble::Down, HOUR);
    sleep(ms(100)).await;
    process.read(0).await.unwrap();
    assert_eq!(process.cache.read(&0).await.unwrap().source, Source::Local);
    assert!(matches!(process.write(0, true, Way::Tag).await, Err(Error::Store(_))));
    world.ail(Ailment::Takes(ms(50)), HOUR);
    let write = async {
        sleep(ms(10)).await;
        process.write(0, true, Way::Tag).await
    };
    assert_eq!(tokio::join!(process.read(0), write).0.unwrap(), Some(1));
    assert_eq!(process.read(0).await.unwrap(), Some(2));
}

#[tokio::test(start_paused = true)]
async fn tags_that_nothing_depends_on_leave_nothing_lasting() {
    let (world, [writer]) = fleet(dependent(Shape::REDIS)).await;
    writer.read(0).await.unwrap();
    let traces = || {
        let keys = world.network.on_node(0, |node| {
            Vec::from_iter(node.keys().into_iter().filter(|key| node.read(key).is_some()))
        });
        keys.iter().filter(|key| key.contains("artists") || key.contains("segment")).count()
    };
    writer.wall.invalidate_tags((0..20_000).map(|id| format!("artists:{id}"))).await.unwrap();
    assert!((1..100).contains(&traces()), "{}", traces());
    sleep(ms(130_000)).await;
    assert_eq!(traces(), 0);
}
