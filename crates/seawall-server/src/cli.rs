//! The command line.

use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::{Context, Result};
use clap::{Parser, Subcommand};

use crate::commands;
use crate::config::Flags;
use crate::logs::{self, LogFormat};

const FIRST_STEPS: &str = "\
First steps:
  seawall demo                                   See it work, with nothing to set up
  seawall serve --store redis://127.0.0.1        Protect what your application loads, with no config
  seawall init sqlite://shop.db > seawall.toml   Write a config for your database
  seawall serve seawall.toml                     Serve it
  redis-cli -p 6479 GET TABLE:42                 Read a row, with any Redis client";

/// Cache protection for any language, over the Redis protocol.
///
/// Seawall stands between your application and its database, and stops penetration, stampedes,
/// avalanches and hot keys.
#[derive(Parser)]
#[command(name = "seawall", version, after_help = FIRST_STEPS)]
struct Cli {
    #[command(subcommand)]
    command: Command,

    /// The form of the log on standard error. RUST_LOG sets its level
    #[arg(long, global = true, value_name = "FORMAT", default_value = "text")]
    log_format: LogFormat,
}

#[derive(Subcommand)]
enum Command {
    /// Send four floods at plain cache-aside and at Seawall, and count what reaches the database
    Demo,
    /// Print a starting config for a database's tables
    Init {
        /// The database: postgres://USER:PASSWORD@HOST/NAME, mysql://USER:PASSWORD@HOST/NAME or sqlite://PATH
        url: String,
    },
    /// Check a config, its store, each origin and each query
    Check {
        /// The config file. `seawall init` writes one
        file: PathBuf,
    },
    /// Serve a config until SIGTERM or Ctrl-C. SIGHUP reloads it
    ///
    /// Without a file, it serves every key, for an application that loads its own values. The
    /// variable SEAWALL_PASSWORD then sets a password.
    Serve {
        /// The config file. `seawall init` writes one
        file: Option<PathBuf>,
        #[command(flatten)]
        flags: Flags,
    },
    /// Load keys into the store before they are asked for
    Warm {
        /// The config file
        file: PathBuf,
        /// A file with one key on each line. Without it, standard input is read
        keys: Option<PathBuf>,
    },
}

/// Runs the command that the process was given.
pub fn main() -> ExitCode {
    let cli = Cli::parse();
    let log_format = cli.log_format;
    let Ok(_flush_at_exit) = logs::start_writing() else {
        eprintln!("error: can't start threads");
        return ExitCode::FAILURE;
    };
    match run(cli) {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            logs::report(log_format, &error);
            ExitCode::FAILURE
        }
    }
}

fn run(Cli { command, log_format }: Cli) -> Result<()> {
    // The other commands print their own results, and routine lines would get in the way.
    let level = if matches!(command, Command::Serve { .. }) { "warn,seawall=info" } else { "warn" };
    logs::install(log_format, level)?;
    let runtime = tokio::runtime::Runtime::new().context("can't start threads")?;
    let result = runtime.block_on(async {
        match &command {
            Command::Demo => commands::demo::run().await,
            Command::Init { url } => commands::init::run(url).await,
            Command::Check { file } => commands::check::run(file).await,
            Command::Serve { file, flags } => commands::serve::run(file.as_deref(), flags).await,
            Command::Warm { file, keys } => commands::warm::run(file, keys.as_deref()).await,
        }
    });
    // A thread that is reading standard input, or resolving a name, can't be interrupted.
    runtime.shutdown_timeout(std::time::Duration::from_secs(1));
    result
}
