//! Seawall beside its peers, path by path, each with its target.

mod cold_start;
pub mod counter;
pub mod dependencies;
mod eviction;
mod local;
pub mod memory;
mod scores;
mod server;
mod store;

use std::path::Path;

use clap::ValueEnum;

use self::scores::Scores;
use crate::rig::keys::Trace;

#[derive(Clone, Copy, PartialEq, ValueEnum)]
pub enum Row {
    /// A local hit on integer keys
    LocalInteger,
    /// A local hit on string keys
    LocalString,
    /// One hot key, through a read that borrows the value
    Borrowed,
    /// The local tier under eviction, on the traces
    Eviction,
    /// A hit in Redis
    RedisHit,
    /// Misses on different keys
    Miss,
    /// A cold start on PostgreSQL
    ColdStart,
    /// The server's cached GET
    Server,
    /// Memory for each local entry
    Memory,
    /// Values with 10 and 1,000 dependencies, beside one with none
    Dependencies,
    /// 16 processes increment one counter
    Counter,
}

pub async fn run(rows: &[Row], rounds: usize, traces: Option<&Path>) -> anyhow::Result<()> {
    // What is missing should stop the run before its minutes are spent.
    let traces = if rows.contains(&Row::Eviction) { Trace::all_in(traces)? } else { Vec::new() };
    if rows.contains(&Row::Server) {
        crate::rig::server::binary()?;
    }
    let scores = Scores::new(rounds);
    for row in rows {
        match row {
            Row::LocalInteger => local::integer_keys(&scores).await?,
            Row::LocalString => local::string_keys(&scores).await?,
            Row::Borrowed => local::borrowed(&scores).await?,
            Row::Eviction => eviction::run(&scores, &traces).await?,
            Row::RedisHit => store::hits(&scores).await?,
            Row::Miss => store::misses(&scores).await?,
            Row::ColdStart => cold_start::run(&scores).await,
            Row::Server => server::run(&scores).await?,
            Row::Dependencies => dependencies::run(&scores).await?,
            Row::Counter => counter::run(&scores).await?,
            Row::Memory => memory::run(&scores).await?,
        }
    }
    Ok(())
}
