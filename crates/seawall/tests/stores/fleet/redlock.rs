//! Redlock, while the store is dead.

use seawall::{Event, Seawall};
use seawall_testkit::Redis;

use super::{Fleet, MOMENT, PROCESSES};

async fn without_a_store() -> (Fleet, [Redis; 3]) {
    let mut store = Redis::start().await;
    let locks = [Redis::start().await, Redis::start().await, Redis::start().await];
    let builder = Seawall::builder().redlock(locks.iter().map(Redis::url));
    let fleet = Fleet::start(&store.url(), builder, |rows| rows).await;
    assert_eq!(fleet.stampede(1, MOMENT).await, 1);
    store.kill();
    fleet.await_nodes_down(1).await;
    (fleet, locks)
}

#[tokio::test]
async fn with_one_of_three_dead_only_one_process_loads_at_a_time() {
    let (fleet, mut locks) = without_a_store().await;
    locks[0].kill();
    let database = &fleet.database;
    database.stalled.send_replace(true);
    tokio::join!(fleet.read(2, super::CALLERS), async {
        seawall_testkit::eventually("a load begins", async || database.loads() > 1).await;
        // Longer than a lock lives unless it is renewed.
        tokio::time::sleep(10 * MOMENT).await;
        assert_eq!(database.loads(), 2);
        database.stalled.send_replace(false);
    });
}

#[tokio::test]
async fn without_a_majority_loads_go_ahead_with_an_alert() {
    let (fleet, mut locks) = without_a_store().await;
    let mut events = fleet.walls[0].events();
    locks[..2].iter_mut().for_each(|node| node.kill());
    assert_eq!(fleet.stampede(2, MOMENT).await, PROCESSES);
    let mut events = std::iter::from_fn(|| events.try_recv().ok());
    assert!(events.any(|event| matches!(event, Event::RedlockSkipped { .. })));
}
