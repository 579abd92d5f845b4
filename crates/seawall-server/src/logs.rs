//! The log on standard error.

use std::io::{IsTerminal, stderr};
use std::sync::OnceLock;
use std::{env, fmt};

use anyhow::{Context, Result};
use tracing::field::Field;
use tracing_subscriber::EnvFilter;
use tracing_subscriber::field::MakeExt;
use tracing_subscriber::fmt::format::{Writer, debug_fn};

static FORMAT: OnceLock<LogFormat> = OnceLock::new();

#[derive(Clone, Copy, PartialEq, Eq, clap::ValueEnum)]
pub(crate) enum LogFormat {
    /// One line for each event, in colour on a terminal
    Text,
    /// One JSON object on each line
    Json,
}

pub(crate) fn start(format: LogFormat, default_level: &str) -> Result<()> {
    let level = env::var("RUST_LOG").ok().filter(|level| !level.is_empty());
    let filter = EnvFilter::try_new(level.as_deref().unwrap_or(default_level))
        .context("can't read RUST_LOG; set it to error, warn, info or debug")?;
    let log =
        tracing_subscriber::fmt().with_env_filter(filter).with_writer(stderr).with_target(false);
    let log = log.log_internal_errors(false);
    match format {
        LogFormat::Json => log.json().flatten_event(true).init(),
        LogFormat::Text => {
            let colour = stderr().is_terminal()
                && env::var_os("NO_COLOR").is_none_or(|value| value.is_empty());
            log.with_ansi(colour).fmt_fields(debug_fn(write_field).delimited(" ")).init();
        }
    }
    FORMAT.get_or_init(|| format);
    Ok(())
}

/// Shows the error that ends the process.
pub(crate) fn report(error: &anyhow::Error) {
    match FORMAT.get() {
        Some(LogFormat::Json) => tracing::error!("{error:#}"),
        _ => eprintln!("error: {error:#}"),
    }
}

/// Keys and origins' errors reach the log, and must neither forge a line nor drive the terminal.
fn write_field(out: &mut Writer<'_>, field: &Field, value: &dyn fmt::Debug) -> fmt::Result {
    if field.name() != "message" {
        write!(out, "{field}=")?;
    }
    format!("{value:?}").chars().try_for_each(|character| match character {
        control if control.is_control() => write!(out, "{}", control.escape_default()),
        plain => out.write_char(plain),
    })
}
