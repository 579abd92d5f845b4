//! `seawall serve [FILE]`

use std::path::Path;

use anyhow::{Result, bail};

use crate::VERSION;
use crate::config::{Config, Flags};
use crate::server::{Server, Signal, Signals};

/// Serves until SIGTERM or Ctrl-C, and reloads `file` on SIGHUP.
pub async fn run(file: Option<&Path>, flags: &Flags) -> Result<()> {
    let config = file.map_or_else(|| flags.to_config(), Config::load)?;
    let mut control = Control { signals: Signals::new()?, is_reload_due: false };
    let Some(started) = control.until_stop(Server::start(&config)).await else {
        return Ok(());
    };
    let mut server = started?;
    let (routes, store) =
        (server.service.routes.load().iter().count(), server.service.wall.status().store.kind);
    tracing::info!(listen = %server.listen, http = %server.http, routes, store, version = VERSION, "serving");
    tracing::info!("the status page is at {}", server.page_url());

    while control.next().await == Signal::Reload {
        let Some(file) = file else {
            tracing::info!("there is no config file to reload");
            continue;
        };
        if control.until_stop(server.reload(file)).await.is_none() {
            break;
        }
    }

    tracing::info!("stopping; signal again to stop at once");
    match control.until_stop(server.stop()).await {
        Some(stopped) => stopped.inspect(|()| tracing::info!("stopped")),
        None => bail!("stopped at once, with requests unfinished"),
    }
}

/// The signals, and whether a reload was asked for while the server was busy.
struct Control {
    signals: Signals,
    is_reload_due: bool,
}

impl Control {
    async fn next(&mut self) -> Signal {
        if std::mem::take(&mut self.is_reload_due) {
            Signal::Reload
        } else {
            self.signals.next().await
        }
    }

    /// Runs `work`, unless a signal to stop comes first. A signal to reload is noted for later.
    async fn until_stop<T>(&mut self, work: impl Future<Output = T>) -> Option<T> {
        let stop = async {
            while self.signals.next().await == Signal::Reload {
                self.is_reload_due = true;
            }
        };
        tokio::select! {
            output = work => Some(output),
            () = stop => None,
        }
    }
}
