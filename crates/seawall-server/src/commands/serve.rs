//! `seawall serve FILE`

use std::path::Path;

use anyhow::{Result, bail};

use crate::VERSION;
use crate::config::Config;
use crate::server::{Server, Signal, Signals};

/// Serves until SIGTERM or Ctrl-C, and reloads `file` on SIGHUP.
pub async fn run(file: &Path) -> Result<()> {
    let config = Config::load(file)?;
    let mut signals = Signals::new()?;
    let mut wants_reload = false;
    let Some(started) = until_stop(Server::start(&config), &mut signals, &mut wants_reload).await
    else {
        return Ok(());
    };
    let mut server = started?;
    let (routes, store) =
        (server.service.routes.load().iter().count(), server.service.wall.status().store.kind);
    tracing::info!(listen = %server.listen, http = %server.http, routes, store, version = VERSION, "serving");
    tracing::info!("the status page is at {}", server.page_url());

    while std::mem::take(&mut wants_reload) || signals.next().await == Signal::Reload {
        if until_stop(server.reload(file), &mut signals, &mut wants_reload).await.is_none() {
            break;
        }
    }

    tracing::info!("stopping; signal again to stop at once");
    match until_stop(server.stop(), &mut signals, &mut wants_reload).await {
        Some(stopped) => stopped.inspect(|()| tracing::info!("stopped")),
        None => bail!("stopped at once, with requests unfinished"),
    }
}

/// Runs `work`, unless a signal to stop comes first. A signal to reload is noted for later.
async fn until_stop<T>(
    work: impl Future<Output = T>,
    signals: &mut Signals,
    wants_reload: &mut bool,
) -> Option<T> {
    let stop = async {
        while signals.next().await == Signal::Reload {
            *wants_reload = true;
        }
    };
    tokio::select! {
        output = work => Some(output),
        () = stop => None,
    }
}
