//! Benchmarks and fleet drills. `docs/performance.md` gives their method.
//!
//! Every server that they use is started here, on a free loopback port.

mod caches;
mod filter;
mod hot_keys;
mod report;
mod rig;
mod table;

use std::num::NonZero;
use std::path::PathBuf;

use clap::{Parser, Subcommand, ValueEnum};

use crate::rig::keys::Trace;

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
    /// How well hot keys are found in the traces
    HotKeys,
    /// The filter over ten million keys
    Filter,
    #[command(hide = true)]
    Hold { order: String },
}

fn or_all<T: ValueEnum>(named: Vec<T>) -> Vec<T> {
    if named.is_empty() { T::value_variants().to_vec() } else { named }
}

#[tokio::main]
async fn main() -> anyhow::Result<()> {
    let Cli { command, traces, rounds } = Cli::parse();
    let (traces, rounds) = (traces.as_deref(), rounds.get());
    match command {
        Command::Table { rows } => table::run(&or_all(rows), rounds, traces).await,
        Command::HotKeys => hot_keys::run(Trace::all_in(traces)?).await,
        Command::Filter => filter::run(rounds).await,
        Command::Hold { order } => reply(table::memory::hold(serde_json::from_str(&order)?).await?),
    }
}

/// Answers [`rig::process::in_fresh_process`].
fn reply(figures: impl serde::Serialize) -> anyhow::Result<()> {
    Ok(serde_json::to_writer(std::io::stdout(), &figures)?)
}
