//! What every connection of a running server shares.

mod alerts;
mod clients;
mod followers;
mod memory;
mod password;
mod stop;

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

use arc_swap::ArcSwap;
use seawall::Seawall;

pub(crate) use self::alerts::{Alert, Alerts};
pub(crate) use self::clients::Clients;
pub(crate) use self::followers::Followers;
pub(crate) use self::memory::{Account, MemoryBudget, Reservation};
pub(crate) use self::password::Password;
pub(crate) use self::stop::{Stop, StopWatcher};
use crate::config::ServerSettings;
use crate::routes::Routes;

pub(crate) struct Service {
    pub wall: Seawall,
    /// Replaced whole by a reload.
    pub routes: ArcSwap<Routes>,
    pub followers: Followers,
    pub password: Option<Password>,
    pub clients: Clients,
    pub memory: Arc<MemoryBudget>,
    pub alerts: Alerts,
    pub stop: Stop,
    /// Set when the first routes have been warmed up.
    pub warm: AtomicBool,
    /// Set while the last reload has failed.
    pub reload_failed: AtomicBool,
    started: Instant,
}

impl Service {
    pub fn new(
        wall: Seawall,
        routes: Routes,
        settings: &ServerSettings,
        max_clients: usize,
    ) -> Arc<Self> {
        Arc::new(Self {
            wall,
            routes: ArcSwap::from_pointee(routes),
            followers: Followers::default(),
            password: settings.password.as_deref().map(Password::new),
            clients: Clients::new(max_clients),
            memory: MemoryBudget::new(settings.client_memory),
            alerts: Alerts::default(),
            stop: Stop::default(),
            warm: AtomicBool::new(false),
            reload_failed: AtomicBool::new(false),
            started: Instant::now(),
        })
    }

    pub fn uptime(&self) -> Duration {
        self.started.elapsed()
    }

    pub fn is_ready(&self) -> bool {
        self.warm.load(Ordering::Relaxed) && !self.stop.has_fired()
    }
}
