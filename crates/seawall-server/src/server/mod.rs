//! A server's life: start, reload and stop.

mod accept;
mod listener;
mod signals;
#[cfg(unix)]
mod unix_socket;

use std::net::SocketAddr;
use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::Duration;

use anyhow::{Context, Result};
use tokio::task::JoinSet;
use tokio::time::timeout;

use self::listener::Listener;
pub(crate) use self::signals::{Signal, Signals};
use crate::config::{Config, ListenAddress, ServerSettings, StoreSettings};
use crate::http::ServiceCell;
use crate::routes::{FollowCheck, Routes};
use crate::service::{Followers, Service};

/// How long requests get to finish at a stop. With the library's own shutdown, it fits in the 30 s that
/// Kubernetes allows.
const DRAIN_DEADLINE: Duration = Duration::from_secs(20);

pub(crate) struct Server {
    pub service: Arc<Service>,
    pub listen: ListenAddress,
    pub http: SocketAddr,
    /// The settings that it started with, which a reload can't change.
    initial: (ServerSettings, StoreSettings),
    tls: accept::Tls,
    tasks: JoinSet<()>,
}

impl Server {
    pub async fn start(config: &Config) -> Result<Self> {
        let settings = &config.server;
        let tls = accept::Tls::new(
            settings.tls.as_ref().map(accept::load_certificate).transpose()?.into(),
        );
        let max_clients = accept::raise_file_limit();
        let (resp_listener, listen) = Listener::for_resp(settings).await?;
        let (http_listener, http) = Listener::for_http(settings)?;

        // The `http` port starts first. A slow store or origin delays all that follows, and a liveness
        // probe must not time out meanwhile.
        let (mut tasks, started) = (JoinSet::new(), ServiceCell::default());
        tasks.spawn(accept::http_clients(http_listener, Arc::clone(&started), Arc::clone(&tls)));

        let wall = config.store.connect().await?;
        let events = wall.events();
        let routes = Routes::build(config, &wall, None).await?;
        FollowCheck::refuse_omissions(config).await?;
        let service = Service::new(wall, routes, settings, max_clients);
        Followers::replace(&service, config, &service.routes.load_full(), &name(http)).await?;
        started.get_or_init(|| Arc::clone(&service));

        tasks.spawn(accept::resp_clients(resp_listener, Arc::clone(&service), Arc::clone(&tls)));
        let recorder = Arc::clone(&service);
        tasks.spawn(async move { recorder.alerts.record_events(events).await });
        let mut server = Self {
            service,
            listen,
            http,
            initial: (settings.clone(), config.store.clone()),
            tls,
            tasks,
        };
        server.report_broken_routes();
        server.warm_up();
        Ok(server)
    }

    pub fn page_url(&self) -> String {
        format!("{}://{}/", if self.tls.load().is_some() { "https" } else { "http" }, self.http)
    }

    /// Takes the routes, origins and certificate from `file`. If anything is wrong with it, nothing changes.
    pub async fn reload(&mut self, file: &Path) {
        let result = self.try_reload(file).await;
        self.service.reload_failed.store(result.is_err(), Ordering::Relaxed);
        match result {
            Ok(()) => {
                tracing::info!(routes = self.service.routes.load().iter().count(), "reloaded")
            }
            Err(error) => {
                tracing::error!("the reload failed, so the old routes stay: {error:#}");
                let message = "The reload failed, so the old routes stay. The log has the cause.";
                self.service.alerts.record("reload_failed", message.to_owned());
            }
        }
    }

    async fn try_reload(&mut self, file: &Path) -> Result<()> {
        let config = Config::load(file)?;
        let ((old, old_store), new, new_store) = (&self.initial, &config.server, &config.store);
        let changes = [
            ("`listen`", old.listen != new.listen),
            ("`socket_mode`", old.socket_mode != new.socket_mode),
            ("`client_memory`", old.client_memory != new.client_memory),
            ("`http`", old.http != new.http),
            ("`password`", old.password != new.password),
            ("whether TLS is used", old.tls.is_some() != new.tls.is_some()),
            ("`store`", old_store.store != new_store.store),
            ("`namespace`", old_store.namespace != new_store.namespace),
            ("`max_lag`", old_store.max_lag != new_store.max_lag),
            ("`local_size`", old_store.local_size != new_store.local_size),
            ("`redlock`", old_store.redlock != new_store.redlock),
        ];
        if let Some((setting, _)) = changes.iter().find(|(_, has_changed)| *has_changed) {
            anyhow::bail!(
                "a reload can't change {setting}; restart the server, or undo that change"
            );
        }
        let certificate = new.tls.as_ref().map(accept::load_certificate).transpose()?;
        let routes =
            Routes::build(&config, &self.service.wall, Some(&self.service.routes.load_full()))
                .await?;
        FollowCheck::refuse_omissions(&config).await?;
        Followers::replace(&self.service, &config, &routes, &name(self.http)).await?;
        self.tls.store(certificate);
        self.service.routes.store(Arc::new(routes));
        self.report_broken_routes();
        self.warm_up();
        Ok(())
    }

    fn report_broken_routes(&self) {
        for name in self.service.routes.load().broken() {
            let message = format!("The route {name} is broken. The log has the cause.");
            self.service.alerts.record("route_broken", message);
        }
    }

    fn warm_up(&mut self) {
        while self.tasks.try_join_next().is_some() {}
        let service = Arc::clone(&self.service);
        self.tasks.spawn(async move {
            let routes = service.routes.load_full();
            tokio::select! {
                () = routes.warm_up() => service.warm.store(true, Ordering::Relaxed),
                () = service.stop.fired() => {}
            }
        });
    }

    /// Finishes the requests that have arrived, hands following over, releases leases and sends
    /// pending invalidations.
    pub async fn stop(self) -> Result<()> {
        self.service.stop.fire();
        // Without a shared store, there is no server to hand over to.
        if self.initial.1.store.is_none() {
            self.service.followers.abandon();
        }
        let draining = timeout(DRAIN_DEADLINE, self.service.clients.all_closed());
        if tokio::join!(draining, self.service.followers.leave()).0.is_err() {
            tracing::warn!("closing the connections that are still busy after {DRAIN_DEADLINE:?}");
        }
        self.service.wall.shutdown().await.context(
            "invalidations whose clients got an error never reached the store; \
             when it is back, send them again, or SW.CLEAR their routes",
        )
    }
}

/// What other servers' status pages call this one: its host, and the port of its own page.
fn name(http: SocketAddr) -> String {
    format!("{}:{}", whoami::hostname().unwrap_or_else(|_| http.ip().to_string()), http.port())
}
