//! What all the caches of one [`Seawall`](crate::Seawall) share.

use std::fmt::Display;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::SeqCst};
use std::time::Duration;

use tokio::runtime::Handle;
use tokio::sync::watch;
use tokio::task::JoinSet;
use tokio::time::sleep;

use super::invalidator::{Invalidation, Invalidator};
use super::lease::Leases;
use super::local_state::LocalState;
use crate::Error;
use crate::absences::Absences;
use crate::alerts::{Alerts, Event};
use crate::clock::Clock;
use crate::continuity::{Checks, Nodes};
use crate::hot::HotKeys;
use crate::key::MAX_KEY_LEN;
use crate::members::Members;
use crate::origin::{Fleet, Origin};
use crate::record::unique;
use crate::redlock::Redlock;
use crate::store::{CALL_TIMEOUT, Connected, Context, Listener, Store, StoreError};
use crate::tags::Role;

const SHUTDOWN_WITHIN: Duration = Duration::from_secs(5);
/// A shutdown waits to hear from a node that was lost this soon after it took an invalidation.
const REPLICATION_LAG: Duration = Duration::from_secs(10);

/// Passes on what the store has to say. It is made before the store, and so before [`Shared`].
pub(crate) struct StoreListener {
    local: Arc<LocalState>,
    nodes: Arc<Nodes<Invalidation>>,
    alerts: Arc<Alerts>,
}

impl StoreListener {
    pub fn new(namespace: &str, local_size: usize) -> Self {
        let local = Arc::new(LocalState::new(namespace, local_size));
        Self { local, nodes: Arc::default(), alerts: Arc::new(Alerts::new()) }
    }
}

impl Listener for StoreListener {
    fn changed(&self, key: &[u8]) {
        let Ok(key) = str::from_utf8(key) else { return };
        self.local.note_change(key);
        if self.local.keys.is_record(key) {
            self.nodes.changed(key);
        }
    }

    fn flushed(&self) {
        self.local.wake_all();
    }

    fn connected(&self, node: usize, connected: Connected) {
        self.nodes.connected(node, connected);
    }

    fn lost(&self, node: usize, cause: &StoreError) {
        self.nodes.lost(node);
        self.local.flights.wake_all();
        self.alerts.raise(Event::StoreLost { node, cause: cause.to_string() });
    }

    fn restored(&self, node: usize) {
        self.alerts.raise(Event::StoreRestored { node });
    }
}

pub(crate) struct Shared {
    pub(super) id: u64,
    pub clock: Clock,
    pub context: Context,
    pub store: Arc<dyn Store>,
    pub redlock: Option<Redlock>,
    pub local: Arc<LocalState>,
    pub nodes: Arc<Nodes<Invalidation>>,
    pub invalidator: Arc<Invalidator>,
    pub alerts: Arc<Alerts>,
    pub hot: HotKeys,
    /// The in-process store bounds its absences itself.
    pub(super) absences: Option<Absences>,
    pub given_leases: Arc<Leases>,
    /// The leases held in the store, which a shutdown waits to see released.
    pub(super) held_leases: AtomicUsize,
    pub(super) is_closing: AtomicBool,
    /// True from the first shutdown on.
    pub has_shut_down: watch::Sender<bool>,
    /// The list of processes, and the runtime of the store's connections, if there is a fleet.
    fleet: Option<(Arc<Members>, Handle)>,
    _tasks: JoinSet<()>,
}

impl Shared {
    /// `home` is the runtime of the store's connections. The in-process store has none.
    pub fn new(
        StoreListener { local, nodes, alerts }: &StoreListener,
        (store, context): (Arc<dyn Store>, Context),
        redlock: Option<Redlock>,
        home: Option<Handle>,
    ) -> Self {
        let (local, nodes, alerts) = (local.clone(), nodes.clone(), alerts.clone());
        let open = (store.clone(), context.clone());
        let invalidator =
            Invalidator::new(open, local.clone(), nodes.clone(), alerts.clone(), home.clone());
        let (invalidator, mut tasks) = (Arc::new(invalidator), JoinSet::new());
        let fleet = home.map(|home| {
            let checks = Checks {
                nodes: nodes.clone(),
                store: store.clone(),
                context: context.clone(),
                keys: local.keys.clone(),
                alerts: alerts.clone(),
                remedies: invalidator.clone(),
            };
            tasks.spawn_on(checks.run(), &home);
            let list = local.tags.named(&local.keys.record(Members::KEY), Role::TAG);
            let members = Arc::new(Members::new(store.clone(), local.keys.clone(), list));
            tasks.spawn_on(members.clone().run(), &home);
            (members, home)
        });
        Self {
            id: unique(),
            clock: context.clock,
            absences: fleet.as_ref().map(|_| Absences::new(store.clone())),
            hot: HotKeys::new(),
            given_leases: Arc::default(),
            held_leases: AtomicUsize::default(),
            is_closing: AtomicBool::default(),
            has_shut_down: watch::Sender::default(),
            _tasks: tasks,
            fleet,
            context,
            store,
            redlock,
            local,
            nodes,
            invalidator,
            alerts,
        }
    }

    /// Has `origin` share the budget of this name with the fleet, if there is one.
    pub fn share_budget(&self, origin: &Origin, name: impl Display) {
        let Some((members, home)) = &self.fleet else { return };
        let (store, alerts) = (self.store.clone(), self.alerts.clone());
        let key = self.local.keys.record(format_args!("budget:{name}"));
        origin.join(Fleet { store, key, members: members.clone(), alerts }, home);
    }

    pub fn tag_key(&self, tag: &str) -> Result<String, Error> {
        if tag.len() > MAX_KEY_LEN {
            return Err(Error::InvalidKey("its tag is longer than 4 KiB"));
        }
        Ok(self.local.keys.record(format_args!("tag:{tag}")))
    }

    pub async fn shutdown(&self) -> Result<(), Error> {
        let since = self.clock.now() - REPLICATION_LAG;
        let is_done = || self.invalidator.is_done();
        self.has_shut_down.send_replace(true);
        self.is_closing.store(true, SeqCst);
        let has_settled =
            || self.held_leases.load(SeqCst) == 0 && !self.nodes.may_have_lost_any_since(since);
        self.comes_to(SHUTDOWN_WITHIN, || has_settled() && is_done()).await;
        self.is_closing.store(false, SeqCst);
        if let Some((members, _)) = &self.fleet {
            members.leave().await;
        }
        self.invalidator.flush().await?;
        // What was sent just before the deadline gets the time of one call.
        self.comes_to(CALL_TIMEOUT, is_done).await.then_some(()).ok_or(Error::Unfinished)
    }

    /// Gives whether `condition` came to hold in time.
    async fn comes_to(&self, within: Duration, condition: impl Fn() -> bool) -> bool {
        let deadline = self.clock.now() + within;
        while !condition() {
            if self.clock.now() >= deadline {
                return false;
            }
            sleep(Duration::from_millis(10)).await;
        }
        true
    }
}
