//! Several real engines on a simulated store, under paused time.
//!
//! `random` runs seeded mixes of features and faults, and checks each history against the
//! promises. `SEAWALL_SEEDS=A..B` chooses the seeds, and a seed always replays the same.
//! `faults`, `network`, `node`, `scenario` and `world` are its parts. The other modules hold single
//! faults that have an exact right outcome.

mod budget;
mod copies;
mod dependencies;
mod faults;
mod filter;
mod following;
mod invalidations;
mod leases;
mod network;
mod node;
mod outages;
mod places;
mod random;
mod scenario;
mod set_values;
mod warming;
mod world;

use std::sync::Arc;
use std::time::Duration;

use tokio::time::sleep;

use crate::scenario::Scenario;
use crate::world::{Process, World};

const HOUR: Duration = Duration::from_secs(3600);

fn ms(millis: u64) -> Duration {
    Duration::from_millis(millis)
}

async fn fleet<const N: usize>(scenario: Scenario) -> (Arc<World>, [Process; N]) {
    fastrand::seed(1);
    let world = World::new(scenario, |_| true);
    let processes = std::array::from_fn(|id| world.start(id));
    sleep(ms(20)).await;
    (world, processes)
}
