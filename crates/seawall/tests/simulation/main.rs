//! Several real engines on a simulated store, under paused time.
//!
//! `random` runs seeded mixes of features and faults, and checks each history against the
//! promises. `SEAWALL_SEEDS=A..B` chooses the seeds, and a seed always replays the same.
//! `outages` holds single faults that have an exact right outcome, and `warming` those that
//! meet a warm-up or `keep_warm`.

mod faults;
mod network;
mod node;
mod outages;
mod random;
mod scenario;
mod warming;
mod world;

use std::time::Duration;

fn ms(millis: u64) -> Duration {
    Duration::from_millis(millis)
}
