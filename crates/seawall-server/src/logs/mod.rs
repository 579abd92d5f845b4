//! The log on standard error.

mod queue;

use std::backtrace::{Backtrace, BacktraceStatus};
use std::io::{IsTerminal, Write, stderr};
use std::{env, fmt};

use anyhow::{Context, Result, ensure};
use tracing::dispatcher::{Dispatch, with_default};
use tracing::field::Field;
use tracing::level_filters::LevelFilter;
use tracing_subscriber::EnvFilter;
use tracing_subscriber::field::MakeExt;
use tracing_subscriber::fmt::format::{Writer, debug_fn};
use tracing_subscriber::util::SubscriberInitExt;

pub(crate) use self::queue::{dropped_lines, start_writing};

#[derive(Clone, Copy, PartialEq, Eq, clap::ValueEnum)]
pub(crate) enum LogFormat {
    /// One line for each event, in colour on a terminal
    Text,
    /// One JSON object on each line
    Json,
}

/// Sends events and panics to the queue. `defaults` are the levels where `RUST_LOG` sets none.
pub(crate) fn install(format: LogFormat, defaults: &str) -> Result<()> {
    let filter = filter(&env::var("RUST_LOG").unwrap_or_default(), defaults)?;
    dispatch(format, filter, queue::Writer::DropIfFull).init();
    // The standard hook writes to standard error itself, and would block with it.
    std::panic::set_hook(Box::new(|panic| {
        let mut text = format!("a thread {panic}\n");
        let backtrace = Backtrace::capture();
        if backtrace.status() == BacktraceStatus::Captured {
            text += &backtrace.to_string();
        }
        let _ = queue::Writer::DropIfFull.write_all(text.as_bytes());
    }));
    Ok(())
}

/// Shows the error that ends the process, whatever `RUST_LOG` says.
pub(crate) fn report(format: LogFormat, error: &anyhow::Error) {
    let mut writer = queue::Writer::NeverDrop;
    match format {
        LogFormat::Json => with_default(&dispatch(format, EnvFilter::new("error"), writer), || {
            tracing::error!("{error:#}")
        }),
        LogFormat::Text => drop(writer.write_all(format!("error: {error:#}\n").as_bytes())),
    }
}

/// Reads `setting`, the value of `RUST_LOG`. `EnvFilter` alone would silence the log in two ways:
///
/// - It drops the modules that `setting` doesn't name. So `defaults` apply unless it has a bare level.
/// - It takes a mistyped level, such as `warning`, for a module's name. So such a word is refused.
fn filter(setting: &str, defaults: &str) -> Result<EnvFilter> {
    const ADVICE: &str = "set it to error, warn, info or debug";
    let mut directives: Vec<_> =
        setting.split(',').map(str::trim).filter(|directive| !directive.is_empty()).collect();
    let mut has_level = false;
    for word in directives.iter().filter(|directive| !directive.contains(['=', '[', ']'])) {
        ensure!(
            word.parse::<LevelFilter>().is_ok(),
            "RUST_LOG has {word:?}, which is no level; {ADVICE}"
        );
        has_level = true;
    }
    if !has_level {
        directives.insert(0, defaults);
    }
    EnvFilter::try_new(directives.join(","))
        .with_context(|| format!("can't read RUST_LOG; {ADVICE}"))
}

fn dispatch(format: LogFormat, filter: EnvFilter, writer: queue::Writer) -> Dispatch {
    let log = tracing_subscriber::fmt()
        .with_env_filter(filter)
        .with_writer(move || writer)
        .with_target(false);
    let log = log.log_internal_errors(false);
    match format {
        LogFormat::Json => log.json().flatten_event(true).into(),
        LogFormat::Text => {
            let colour = stderr().is_terminal()
                && env::var_os("NO_COLOR").is_none_or(|value| value.is_empty());
            log.with_ansi(colour).fmt_fields(debug_fn(write_field).delimited(" ")).into()
        }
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
