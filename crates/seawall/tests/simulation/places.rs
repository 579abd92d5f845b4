//! The fleet's places, as processes come to want them and give them up.

use futures_util::future::join_all;
use tokio::time::sleep;

use crate::network::Shape;
use crate::scenario::Scenario;
use crate::{fleet, ms};

#[tokio::test(start_paused = true)]
async fn a_claim_made_after_a_rest_is_not_taken_for_the_lapsed_one_before_it() {
    let scenario =
        Scenario { keys: 2000, fleet_cap: 8, load: ms(300), ..Scenario::plain(Shape::REDIS) };
    let (world, processes) = fleet::<6>(scenario).await;
    let mut keys = 0..;
    for keys_each in [1, 8, 1, 8, 2, 8, 1, 4, 8] {
        let readers = processes.iter().flat_map(|process| std::iter::repeat_n(process, keys_each));
        let reads = join_all(readers.zip(&mut keys).map(|(process, key)| process.read(key))).await;
        assert!(reads.iter().all(Result::is_ok));
        sleep(ms(5000)).await;
    }
    world.history().check(&world.scenario.promises()).unwrap();
}
