use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};
use std::time::Duration;

use futures_util::FutureExt;
use futures_util::future::join_all;
use seawall::{BoxError, Cache, Error, Event, KeyState, Seawall};
use tokio::time::{Instant, sleep};

use crate::ms;
use crate::network::{Between, Shape, Trouble};
use crate::scenario::Scenario;
use crate::world::{Ailment, Process, Way, World};

pub const HOUR: Duration = Duration::from_secs(3600);

pub async fn fleet<const N: usize>(scenario: Scenario) -> (Arc<World>, [Process; N]) {
    fastrand::seed(1);
    let world = World::new(scenario, |_| true);
    let processes = std::array::from_fn(|id| world.start(id));
    sleep(ms(20)).await;
    (world, processes)
}

fn spawn_read(process: &Process, key: usize) -> tokio::task::JoinHandle<Option<usize>> {
    let process = process.clone();
    tokio::spawn(async move { process.read(key).await.unwrap() })
}

#[tokio::test(start_paused = true)]
async fn another_process_takes_over_from_a_dead_holder_in_time() {
    for (shape, within) in [(Shape::REDIS, 2000), (Shape::MEMCACHED, 4000)] {
        for expired_value_beside in [false, true] {
            let scenario = Scenario { stale_if_error: HOUR, ..Scenario::plain(shape) };
            let (world, [holder, waiter]) = fleet(scenario).await;
            if expired_value_beside {
                holder.read(0).await.unwrap();
                sleep(ms(70_000)).await;
            }
            world.ail(Ailment::Takes(ms(9000)), ms(100));
            spawn_read(&holder, 0);
            sleep(ms(200)).await;
            let waiting = spawn_read(&waiter, 0);
            sleep(ms(2320)).await;
            world.crash(holder.id);
            let died = Instant::now();
            assert_eq!(waiting.await.unwrap(), Some(0));
            assert!((ms(1000)..ms(within)).contains(&died.elapsed()), "{:?}", died.elapsed());
        }
    }
}

#[tokio::test(start_paused = true)]
async fn a_miss_takes_three_commands_and_a_store_hit_one() {
    let (world, [first, second]) = fleet(Scenario::plain(Shape::REDIS)).await;
    let commands = || world.network.state().nodes[0].commands;
    // The same tags, which each process then knows.
    first.read(2).await.unwrap();
    second.read(2).await.unwrap();
    for (process, expected) in [(&first, 3), (&first, 0), (&second, 1), (&second, 0)] {
        let before = commands();
        process.read(0).await.unwrap();
        assert_eq!(commands() - before, expected);
    }
}

#[tokio::test(start_paused = true)]
async fn a_load_whose_lease_lapsed_still_answers_its_caller() {
    let (world, [holder, other]) = fleet(Scenario::plain(Shape::REDIS)).await;
    world.ail(Ailment::Takes(ms(6000)), ms(100));
    let slow = spawn_read(&holder, 0);
    sleep(ms(200)).await;
    world.trouble(Between::process(holder.id), Trouble::Down, ms(3000));
    other.write(0, true, Way::Key).await.unwrap();
    assert_eq!(other.read(0).await.unwrap(), Some(1));
    assert_eq!(slow.await.unwrap(), Some(0));
    assert_eq!(holder.read(0).await.unwrap(), Some(1));
}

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
    for tag in 0..101_000 {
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
    assert_eq!(writer.wall.status().pending_invalidations, 2);
    writer.wall.shutdown().await.unwrap();
    assert_eq!(writer.cache.explain(&0).await.unwrap().state, KeyState::Fresh);
    let mut events = std::iter::from_fn(|| events.try_recv().ok());
    assert!(!events.any(|event| matches!(event, Event::InvalidationsOverflowed { .. })));
}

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
async fn each_pending_key_is_counted_once() {
    let (world, [writer]) = fleet(Scenario::plain(Shape::REDIS)).await;
    world.trouble(Between::ALL, Trouble::Down, HOUR);
    writer.cache.invalidate_many(&[1, 2, 3]).await.unwrap_err();
    writer.wall.invalidate_tag("shop").await.unwrap_err();
    assert_eq!(writer.wall.status().pending_invalidations, 4);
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
async fn an_evicted_tag_revives_no_entry() {
    let (world, [process]) = fleet(Scenario::plain(Shape::REDIS)).await;
    process.read(0).await.unwrap();
    process.write(0, true, Way::Tag).await.unwrap();
    process.read(2).await.unwrap();
    world.network.on_node(0, |node| node.delete("sw::tag:parity:0"));
    assert_eq!(process.read(0).await.unwrap(), Some(1));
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

#[tokio::test(start_paused = true)]
async fn a_value_that_the_store_refuses_removes_the_old_one_and_is_still_shared() {
    let (_world, [process]) = fleet(Scenario::plain(Shape::REDIS)).await;
    let cache = process.wall.cache::<u8, Vec<u8>>("blob").ttl(ms(1000)).stale_if_error(HOUR);
    let cache = cache.build_bytes().unwrap();
    let load = |len| {
        async move || {
            sleep(ms(100)).await;
            Ok::<_, BoxError>(Some(vec![7; len]))
        }
    };
    cache.get_with(&0, load(1)).await.unwrap();
    sleep(ms(1000)).await;
    let read_after = async |wait| {
        sleep(ms(wait)).await;
        cache.get_with(&0, load(2 << 20)).await
    };
    // Before the load, during it, and while the store refuses its value.
    let values = join_all((0..105).map(read_after)).await;
    assert!(values.into_iter().all(|value| value.unwrap().unwrap().len() == 2 << 20));
    assert_eq!(
        (cache.stats().loads, cache.explain(&0).await.unwrap().state),
        (2, KeyState::Missing)
    );
}

#[tokio::test(start_paused = true)]
async fn a_process_that_has_waited_out_two_leases_loads_for_itself() {
    let (world, [greedy, waiter]) = fleet(Scenario::plain(Shape::REDIS)).await;
    let mut lease = greedy.cache.lease(&0, None).await.unwrap();
    let waiting = spawn_read(&waiter, 0);
    for _ in 0..2 {
        sleep(ms(100)).await;
        assert!(!waiting.is_finished());
        // The waiter hears of each change only after the next lease is taken.
        world.trouble(Between::process(waiter.id), Trouble::Stall, ms(60));
        greedy.cache.invalidate(&0).await.unwrap();
        lease = greedy.cache.lease(&0, None).await.unwrap();
    }
    sleep(ms(200)).await;
    assert!(waiting.is_finished() && !lease.lease.unwrap().is_finished());
    assert_eq!(waiter.cache.explain(&0).await.unwrap().state, KeyState::Missing);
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

#[tokio::test(start_paused = true)]
async fn a_warm_up_that_has_waited_out_two_leases_waits_on() {
    let (world, [greedy, warmer]) = fleet(Scenario::plain(Shape::REDIS)).await;
    let mut lease = greedy.cache.lease(&0, None).await.unwrap();
    tokio::spawn(async move { warmer.cache.warm(futures_util::stream::iter([0])).await });
    for _ in 0..3 {
        sleep(ms(100)).await;
        world.trouble(Between::process(1), Trouble::Stall, ms(60));
        greedy.cache.invalidate(&0).await.unwrap();
        lease = greedy.cache.lease(&0, None).await.unwrap();
    }
    sleep(ms(200)).await;
    assert!(world.history().loads.is_empty() && lease.lease.is_some());
}

#[tokio::test(start_paused = true)]
async fn a_lease_goes_to_the_caller_who_asked_first() {
    let (_world, [process]) = fleet(Scenario::plain(Shape::REDIS)).await;
    for key in 0..20 {
        let asking = (0..5).map(|_| Box::pin(process.cache.lease(&key, None)));
        let (leased, winner, _) = futures_util::future::select_all(asking).await;
        assert_eq!((winner, leased.unwrap().lease.is_some()), (0, true));
    }
}

#[tokio::test(start_paused = true)]
async fn a_first_caller_who_runs_late_keeps_its_turn_for_the_lease_but_not_for_long() {
    for (late, keeps_its_turn) in [(ms(50), true), (ms(200), false)] {
        let (_world, [process]) = fleet(Scenario::plain(Shape::REDIS)).await;
        let [mut first, mut second] = [(); 2].map(|()| Box::pin(process.cache.lease(&0, None)));
        assert!((&mut first).now_or_never().is_none());
        let overtook = tokio::time::timeout(late, &mut second).await;
        assert_eq!(overtook.is_err(), keeps_its_turn);
        let winner = if let Ok(second) = overtook { second } else { first.await };
        assert!(winner.unwrap().lease.is_some());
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
