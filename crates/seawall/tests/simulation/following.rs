//! A followed cache, while its follower proves its progress, stalls and returns.

use std::sync::Arc;
use std::time::Duration;

use seawall::{Error, Holder, Source};
use tokio::time::{Instant, sleep};

use crate::network::Shape;
use crate::scenario::{FOLLOW_LAG, Scenario};
use crate::world::{Ailment, Process, World};
use crate::{HOUR, fleet, ms};

const SHAPES: [Shape; 3] = [Shape::REDIS, Shape::PROXY, Shape::MEMCACHED];

fn followed(shape: Shape) -> Scenario {
    Scenario { followed: true, ..Scenario::plain(shape) }
}

/// Proves the present for as long as `time`.
async fn prove_for(processes: &[&Process], time: Duration) {
    let end = Instant::now() + time;
    loop {
        processes.iter().for_each(|process| process.proof.advance(Instant::now()));
        if Instant::now() >= end {
            return;
        }
        sleep(ms(250)).await;
    }
}

fn loads(world: &World) -> usize {
    world.history().loads.len()
}

#[tokio::test(start_paused = true)]
async fn entries_outlive_the_lag_only_while_there_is_a_proof() {
    for (shape, stale_while_refresh) in SHAPES.into_iter().flat_map(|it| [(it, ms(0)), (it, HOUR)])
    {
        let scenario = Scenario { stale_while_refresh, ..followed(shape) };
        let (world, [one, other]) = fleet(scenario).await;
        prove_for(&[&one, &other], ms(0)).await;
        assert_eq!(one.read(1).await.unwrap(), Some(0));
        prove_for(&[&one, &other], 3 * FOLLOW_LAG).await;
        assert_eq!([one.read(1).await.unwrap(), other.read(1).await.unwrap()], [Some(0); 2]);
        assert_eq!(loads(&world), 1);

        // The follower dies, so nothing invalidates these.
        for version in 1..=3 {
            world.change(1);
            sleep(FOLLOW_LAG + ms(50)).await;
            let (first, second) = tokio::join!(one.read(1), other.read(1));
            assert_eq!([first.unwrap(), second.unwrap()], [Some(version); 2], "{shape:?}");
            assert_eq!(one.cache.read(&1).await.unwrap().source, Source::Local);
            assert_eq!(loads(&world), 1 + version);
        }
    }
}

#[tokio::test(start_paused = true)]
async fn without_a_proof_an_entry_stands_in_for_a_failing_origin_until_its_ttl() {
    for shape in SHAPES {
        let (world, [one, other]) = fleet(followed(shape)).await;
        one.read(1).await.unwrap();
        world.change(1);
        *world.ailment.lock().unwrap() = Some((Ailment::Fails, Instant::now() + HOUR));
        sleep(FOLLOW_LAG).await;
        // Each failed load writes the entry anew, which must not make it seem young.
        for process in [&one, &other].into_iter().cycle().take(40) {
            sleep(ms(500)).await;
            let answer = process.cache.read(&1).await.unwrap();
            assert!(answer.stale && answer.value.is_some(), "{shape:?}");
        }
        sleep(world.scenario.ttl).await;
        assert!(one.read(1).await.is_err());
    }
}

#[tokio::test(start_paused = true)]
async fn without_a_proof_a_busy_origin_is_no_reason_to_serve_an_old_entry() {
    let scenario = Scenario { cap: 1, stale_if_error: HOUR, ..followed(Shape::REDIS) };
    let (world, [process]) = fleet(scenario).await;
    let keys = Vec::from_iter(0..100);
    process.cache.get_many(&keys).await.unwrap();
    keys.iter().for_each(|key| world.change(*key));
    sleep(FOLLOW_LAG + ms(50)).await;
    *world.ailment.lock().unwrap() = Some((Ailment::Takes(ms(900)), Instant::now() + HOUR));
    let reads = keys.iter().map(|key| async { (process.read(*key).await, Instant::now()) });
    let (began, reads) = (Instant::now(), futures_util::future::join_all(reads).await);
    assert!(reads.iter().any(|(read, _)| matches!(read, Err(Error::Overloaded))));
    let was_not_waited_out = |ended: &Instant| *ended - began < world.scenario.timeout;
    assert!(!reads.iter().any(|(read, at)| matches!(read, Ok(Some(0))) && was_not_waited_out(at)));
}

#[tokio::test(start_paused = true)]
async fn a_filter_rejects_only_while_there_is_a_proof() {
    let world: Arc<_> =
        World::new(Scenario { filter: true, keys: 3, ..followed(Shape::REDIS) }, |key| key != 2);
    let process = world.start(0);
    prove_for(&[&process], ms(3000)).await;
    world.change(2);
    sleep(FOLLOW_LAG - ms(100)).await;
    process.cache.get_many(&Vec::from_iter(100..120)).await.unwrap();
    assert_eq!(process.cache.read(&2).await.unwrap().source, Source::Filter);
    sleep(ms(100)).await;
    assert_eq!(process.read(2).await.unwrap(), Some(1));
}

#[tokio::test(start_paused = true)]
async fn one_process_holds_the_office_until_it_resigns_or_its_term_ends() {
    for shape in SHAPES {
        let (_world, processes) = fleet::<2>(followed(shape)).await;
        let [mut one, mut other] = processes.each_ref().map(|it| it.wall.election("shop"));
        assert_eq!(
            [one.look(&[]).await.unwrap(), other.look(&[]).await.unwrap()],
            [Holder::Nobody, Holder::Nobody]
        );
        assert!(one.hold(b"one").await.unwrap() && !other.hold(b"other").await.unwrap());
        assert_eq!(other.look(&[]).await.unwrap(), Holder::Other("one".into()));
        other.resign().await;
        assert_eq!(one.look(&[]).await.unwrap(), Holder::This);
        one.resign().await;
        assert_eq!(other.look(&[]).await.unwrap(), Holder::Nobody);
        assert!(other.hold(b"other").await.unwrap());
        sleep(ms(4100)).await;
        assert_eq!(one.look(&[]).await.unwrap(), Holder::Nobody);
    }
}

#[tokio::test(start_paused = true)]
async fn a_proof_never_seems_newer_to_another_process_however_late_it_is_written() {
    for (shape, delay) in SHAPES.into_iter().flat_map(|it| [0, 370, 9100].map(|delay| (it, delay)))
    {
        let (_world, [leader, other]) = fleet(followed(Shape { nodes: 3, ..shape })).await;
        let [mut leading, mut watching] = [&leader, &other].map(|it| it.wall.election("shop"));
        let never = [&leader, &other].map(|it| it.wall.proof(FOLLOW_LAG));
        let proofs = [&leader.proof, &never[0]];
        leading.look(&proofs).await.unwrap();
        leading.publish(&proofs).await.unwrap();
        sleep(ms(1234)).await;

        let proven = Instant::now();
        leader.proof.advance(proven);
        leading.look(&proofs).await.unwrap();
        sleep(ms(delay)).await;
        leading.publish(&proofs).await.unwrap();
        sleep(ms(2900)).await;
        watching.look(&[&other.proof, &never[1]]).await.unwrap();
        let seen = other.proof.time().unwrap();
        assert!(seen <= proven && proven - seen <= 2 * shape.tick + ms(50), "{shape:?}");
        assert_eq!(never[1].time(), None);
    }
}
