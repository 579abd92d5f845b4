use futures_util::{StreamExt, stream};
use seawall::Error;
use tokio::time::sleep;

use crate::network::{Between, Shape, Trouble};
use crate::scenario::Scenario;
use crate::world::Ailment;
use crate::{HOUR, fleet, ms};

#[tokio::test(start_paused = true)]
async fn a_warm_up_fails_and_loads_nothing_while_the_store_is_down_or_full() {
    for is_full in [false, true] {
        let (world, [process]) = fleet(Scenario::plain(Shape::REDIS)).await;
        process.read(0).await.unwrap();
        match is_full {
            true => world.fill_memory(0, HOUR),
            false => world.trouble(Between::ALL, Trouble::Down, HOUR),
        }
        let warmed = process.cache.warm(stream::iter(1..=10)).await;
        assert_eq!((warmed.found, warmed.failed), (0, 10));
        assert!(matches!(warmed.first_error, Some(Error::Store(_))));
        assert_eq!(world.history().loads.len(), 1);
    }
}

#[tokio::test(start_paused = true)]
async fn a_warm_up_outlasts_each_brief_outage_of_the_store() {
    let (world, [process]) = fleet(Scenario::plain(Shape::REDIS)).await;
    let keys = stream::iter(0..30).then(async |key| {
        if key % 10 == 0 {
            world.trouble(Between::ALL, Trouble::Down, ms(6000));
        }
        sleep(ms(1500)).await;
        key
    });
    let warmed = process.cache.warm(keys).await;
    assert_eq!((warmed.found + warmed.absent, warmed.failed), (30, 0), "{warmed:?}");
}

#[tokio::test(start_paused = true)]
async fn a_warm_up_whose_value_is_not_taken_fails_and_a_caller_who_shares_its_load_does_not() {
    for is_full in [false, true] {
        let (world, [process]) = fleet(Scenario::plain(Shape::REDIS)).await;
        world.ail(Ailment::Takes(ms(300)), HOUR);
        let (warmed, read) = tokio::join!(process.cache.warm(stream::iter([0])), async {
            sleep(ms(100)).await;
            match is_full {
                true => world.fill_memory(0, HOUR),
                false => world.trouble(Between::ALL, Trouble::Down, HOUR),
            }
            process.read(0).await
        });
        assert!(matches!(warmed.first_error, Some(Error::Store(_))), "{is_full}: {warmed:?}");
        assert_eq!((read.unwrap(), world.history().loads.len()), (Some(0), 1));
    }
}

#[tokio::test(start_paused = true)]
async fn keep_warm_backs_off_while_the_origin_fails_and_resumes_when_it_is_well() {
    // With one key the breaker stays closed.
    for (keys, ttl) in [(1, ms(60_000)), (20, ms(60_000)), (1, ms(5000))] {
        let (keep_warm, stale_while_refresh, stale_if_error) = (HOUR, HOUR, HOUR);
        let plain = Scenario::plain(Shape::REDIS);
        let scenario = Scenario { ttl, keep_warm, stale_while_refresh, stale_if_error, ..plain };
        let (world, [process]) = fleet(scenario).await;
        for key in 0..keys {
            process.read(key).await.unwrap();
        }
        world.ail(Ailment::Fails, ms(240_000));
        sleep(ms(120_000)).await;
        let commands = || world.network.state().nodes[0].entry_commands;
        let before = commands();
        sleep(ms(100_000)).await;
        assert!(commands() - before < 50 * keys, "{}", commands() - before);

        sleep(ms(100_000)).await;
        for key in (0..keys).cycle().take(20) {
            assert_eq!(process.cache.explain(&key).await.unwrap().state, seawall::KeyState::Fresh);
            sleep(ms(1000)).await;
        }
    }
}

#[tokio::test(start_paused = true)]
async fn keep_warm_loads_nothing_without_the_store() {
    let scenario = Scenario { keep_warm: HOUR, ..Scenario::plain(Shape::REDIS) };
    let (world, [process]) = fleet(scenario).await;
    process.read(0).await.unwrap();
    world.trouble(Between::ALL, Trouble::Down, HOUR);
    sleep(ms(120_000)).await;
    assert_eq!(world.history().loads.len(), 1);
}

#[tokio::test(start_paused = true)]
async fn a_warm_up_that_has_waited_out_two_leases_waits_on() {
    let (world, [greedy, warmer]) = fleet(Scenario::plain(Shape::REDIS)).await;
    let mut lease = greedy.cache.lease(&0, None).await.unwrap();
    tokio::spawn(async move { warmer.cache.warm(stream::iter([0])).await });
    for _ in 0..3 {
        sleep(ms(100)).await;
        world.trouble(Between::process(1), Trouble::Stall, ms(60));
        greedy.cache.invalidate(&0).await.unwrap();
        lease = greedy.cache.lease(&0, None).await.unwrap();
    }
    sleep(ms(200)).await;
    assert!(world.history().loads.is_empty() && lease.lease.is_some());
}
