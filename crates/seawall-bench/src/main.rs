//! Benchmarks and fleet drills. `docs/performance.md` gives their method.
//!
//! Every server that they use is started here, on a free loopback port.

mod caches;
mod drill;
mod filter;
mod hot_keys;
mod report;
mod rig;
mod sizes;
mod table;
/// What the local tier's source asks of its crate.
mod sync {
    pub use crossbeam_utils::sync::{ShardedLock, ShardedLockReadGuard};
    pub use parking_lot::Mutex;
    pub use std::sync::atomic;
}

use std::num::NonZero;
use std::path::PathBuf;

use clap::{Parser, Subcommand, ValueEnum, value_parser};

use crate::rig::keys::Trace;
use crate::rig::store::StoreKind;

/// Measures Seawall beside its peers, and prints Markdown tables.
#[derive(Parser)]
struct Cli {
    #[command(subcommand)]
    command: Command,
    /// The folder with web07.txt.gz and orm-busy.txt.gz
    #[arg(long, global = true, value_name = "FOLDER")]
    traces: Option<PathBuf>,
    /// How many times each contender is timed
    #[arg(long, global = true, default_value = "5")]
    rounds: NonZero<usize>,
}

#[derive(Subcommand)]
enum Command {
    /// Each path's speed beside the peers', with its target
    Table {
        /// All, if none is named
        rows: Vec<table::Row>,
    },
    /// The cost for each key as values, keys, batches and routes grow
    Sizes {
        /// All, if none is named
        sweeps: Vec<sizes::Sweep>,
        /// Both, by default
        #[arg(long, value_delimiter = ',')]
        through: Vec<sizes::case::Face>,
        /// Where the sweep of keys ends
        #[arg(long, default_value_t = 1_000_000, value_parser = value_parser!(u64).range(1_000..))]
        most_keys: u64,
    },
    /// Real processes under stampedes, floods and outages
    Drill {
        /// All, if none is named
        drills: Vec<drill::Drill>,
        /// The peers run only on redis
        #[arg(long, default_value = "redis")]
        store: StoreKind,
        /// All, by default
        #[arg(long, value_delimiter = ',')]
        only: Vec<drill::Guard>,
        /// An earlier release's `seawall`, for mixed-fleet
        #[arg(long, value_name = "PROGRAM")]
        old: Option<PathBuf>,
    },
    /// How well hot keys are found in the traces
    HotKeys,
    /// The filter over ten million keys
    Filter,
    #[command(hide = true)]
    Hold { order: String },
    #[command(hide = true)]
    HoldDependent { order: String },
    #[command(hide = true)]
    Count { order: String },
    #[command(hide = true)]
    Case { order: String },
    #[command(hide = true)]
    Peer { order: String },
}

fn or_all<T: ValueEnum>(named: Vec<T>) -> Vec<T> {
    if named.is_empty() { T::value_variants().to_vec() } else { named }
}

/// As on the command line.
fn name_of(choice: &impl ValueEnum) -> String {
    choice.to_possible_value().unwrap().get_name().to_owned()
}

#[tokio::main]
async fn main() -> anyhow::Result<()> {
    let Cli { command, traces, rounds } = Cli::parse();
    let (traces, rounds) = (traces.as_deref(), rounds.get());
    match command {
        Command::Table { rows } => table::run(&or_all(rows), rounds, traces).await,
        Command::Sizes { sweeps, through, most_keys } => {
            sizes::run(&or_all(sweeps), &or_all(through), most_keys).await
        }
        Command::Drill { drills, store, only, old } => {
            drill::run(&or_all(drills), store, &or_all(only), old.as_deref()).await
        }
        Command::HotKeys => hot_keys::run(Trace::all_in(traces)?).await,
        Command::Filter => filter::run(rounds).await,
        Command::Hold { order } => reply(table::memory::hold(serde_json::from_str(&order)?).await?),
        Command::HoldDependent { order } => {
            reply(table::dependencies::hold(serde_json::from_str(&order)?).await?)
        }
        Command::Count { order } => {
            reply(table::counter::count(serde_json::from_str(&order)?).await?)
        }
        Command::Case { order } => {
            let (face, case) = serde_json::from_str(&order)?;
            reply(sizes::case::measure(face, case).await)
        }
        Command::Peer { order } => drill::peer::serve(serde_json::from_str(&order)?).await,
    }
}

/// Answers [`rig::process::in_fresh_process`].
fn reply(figures: impl serde::Serialize) -> anyhow::Result<()> {
    Ok(serde_json::to_writer(std::io::stdout(), &figures)?)
}
