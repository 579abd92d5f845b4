//! What a process uses, as Linux reports it, and measurements that need a process of their own.

use std::env;
use std::process::{Command, Stdio};

use anyhow::ensure;
use procfs::process::Process;
use serde::Serialize;
use serde::de::DeserializeOwned;

pub fn cpu_seconds(id: u32) -> f64 {
    let stat = Process::new(id as i32).unwrap().stat().unwrap();
    (stat.utime + stat.stime) as f64 / procfs::ticks_per_second() as f64
}

pub fn resident_bytes(id: u32) -> f64 {
    1024.0 * Process::new(id as i32).unwrap().status().unwrap().vmrss.unwrap() as f64
}

pub fn peak_resident_bytes() -> f64 {
    1024.0 * Process::myself().unwrap().status().unwrap().vmhwm.unwrap() as f64
}

/// This program, with a hidden subcommand and its order in JSON.
pub fn myself(subcommand: &str, order: &impl Serialize) -> Command {
    let mut command = Command::new(env::current_exe().unwrap());
    command.args([subcommand, &serde_json::to_string(order).unwrap()]);
    command
}

/// Runs [`myself`], so that memory which earlier work freed can't hide what this work takes.
pub fn in_fresh_process<T: DeserializeOwned>(
    subcommand: &str,
    order: &impl Serialize,
) -> anyhow::Result<T> {
    let output = myself(subcommand, order).stderr(Stdio::inherit()).output()?;
    ensure!(output.status.success(), "`{subcommand}` ended with {}", output.status);
    Ok(serde_json::from_slice(&output.stdout)?)
}
