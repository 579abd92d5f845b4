//! A lease's life, and who gets it.

use futures_util::FutureExt;
use futures_util::future::join_all;
use seawall::{BoxError, KeyState};
use tokio::time::{Instant, sleep};

use crate::network::{Between, Shape, Trouble};
use crate::scenario::Scenario;
use crate::world::{Ailment, Process, Way};
use crate::{HOUR, fleet, ms};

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
    let commands = || world.network.state().nodes[0].entry_commands;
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
async fn a_lease_goes_to_the_caller_who_asked_first() {
    let (_world, [process]) = fleet(Scenario::plain(Shape::REDIS)).await;
    for key in 0..20 {
        let asking = (0..5).map(|_| Box::pin(process.cache.lease(&key, None)));
        let (leased, winner, _) = futures_util::future::select_all(asking).await;
        assert_eq!((winner, leased.unwrap().lease.is_some()), (0, true));
    }
}

#[tokio::test(start_paused = true)]
async fn a_first_caller_who_runs_late_keeps_its_turn_for_the_lease() {
    let (_world, [process]) = fleet(Scenario::plain(Shape::REDIS)).await;
    let [mut first, mut second] = [(); 2].map(|()| Box::pin(process.cache.lease(&0, None)));
    assert!((&mut first).now_or_never().is_none());
    tokio::time::timeout(ms(200), &mut second).await.unwrap_err();
    drop(first.await.unwrap().lease.unwrap());
    assert!(second.await.unwrap().lease.is_some());
}
