//! Real `seawall serve` processes under long load, and under faults. `scripts/faults`,
//! `scripts/soak`, `scripts/follow-faults` and `scripts/follow-speed` make the long runs.
//!
//! | Variable | Sets |
//! |---|---|
//! | `SEAWALL_MINUTES` | The length of each run, in place of a few seconds |
//! | `SEAWALL_SEED` | The schedule of faults |
//! | `SEAWALL_BINARY` | The server to test, in place of this build's |

mod following;
mod garbage;
mod soak;
mod storms;
mod support;
