//! What this process knows of each node: its connections, its epoch, and what was sent to it.

use std::collections::BTreeMap;
use std::hash::Hash;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, AtomicUsize, Ordering::SeqCst};

use parking_lot::Mutex;
use tokio::sync::Notify;

use super::journal::Journal;
use crate::clock::Time;
use crate::store::{Connected, Identity};

/// The invalidations that are kept for sending again, over all nodes.
const MOST_KEPT: usize = 100_000;
/// The marker moves early after this many, so that it stays within what the journal keeps.
const MOST_UNMARKED: usize = 2_000;

/// `T` is an invalidation.
pub(crate) struct Nodes<T> {
    by_number: Mutex<BTreeMap<usize, Arc<Node<T>>>>,
    /// Counts the connections to all nodes, and so numbers them.
    connections: AtomicU64,
    /// The number of nodes whose connection has yet to be checked.
    unchecked: AtomicUsize,
    pub(super) added: Notify,
}

pub(super) struct Node<T> {
    pub number: usize,
    pub state: Mutex<State<T>>,
    /// There is reason to check it before the next heartbeat.
    pub wake: Notify,
    checked: Notify,
}

pub(super) struct State<T> {
    /// The number of its latest connection.
    pub connection: u64,
    pub identity: Identity,
    /// Present from a new connection until its check.
    pub unchecked: Option<Reconnect>,
    pub is_lost: bool,
    pub journal: Journal<T>,
    pub last_landed: Time,
    pub epoch: u64,
    /// The keys of its node record and of its quiet record, once they are chosen.
    pub record_key: Option<Arc<str>>,
    pub quiet_key: Option<Arc<str>>,
    /// Counts the pushes for those two.
    pub pushes: u64,
}

/// How a new connection's server compares with the last one's. A later one is the graver.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Reconnect {
    First,
    SameServer,
    /// It has the same address, and hides its identity.
    Unknown,
    /// This process was connected to it until it stopped.
    SeenToRestart,
    OtherServer,
}

impl<T> Default for Nodes<T> {
    fn default() -> Self {
        let (by_number, connections, unchecked, added) = Default::default();
        Self { by_number, connections, unchecked, added }
    }
}

impl<T: Clone + Ord + Hash> Nodes<T> {
    fn get(&self, number: usize) -> Option<Arc<Node<T>>> {
        self.by_number.lock().get(&number).cloned()
    }

    pub(super) fn all(&self) -> Vec<Arc<Node<T>>> {
        self.by_number.lock().values().cloned().collect()
    }

    pub fn connected(&self, number: usize, Connected { identity, saw_it_stop }: Connected) {
        let new = || Arc::new(Node::new(number));
        let node = self.by_number.lock().entry(number).or_insert_with(new).clone();
        let mut state = node.state.lock();
        let reconnect = match state.identity == identity {
            _ if state.connection == 0 => Reconnect::First,
            true if identity.run == 0 => Reconnect::Unknown,
            true => Reconnect::SameServer,
            false if saw_it_stop && state.unchecked.is_none() => Reconnect::SeenToRestart,
            false => Reconnect::OtherServer,
        };
        // In this order, so that a call which sees the new number also sees that it is unchecked.
        self.unchecked.fetch_add(usize::from(state.unchecked.is_none()), SeqCst);
        state.connection = self.connections.fetch_add(1, SeqCst) + 1;
        state.unchecked = state.unchecked.max(Some(reconnect));
        (state.identity, state.is_lost) = (identity, false);
        node.wake.notify_one();
        self.added.notify_one();
    }

    pub fn lost(&self, number: usize) {
        if let Some(node) = self.get(number) {
            node.state.lock().is_lost = true;
            node.checked.notify_waiters();
        }
    }

    /// Hears a push for one of Seawall's own records.
    pub fn changed(&self, key: &str) {
        for node in self.by_number.lock().values() {
            let mut state = node.state.lock();
            if state.record_key.as_deref() == Some(key) {
                state.pushes += 1;
                node.wake.notify_one();
            } else if state.quiet_key.as_deref() == Some(key) {
                state.pushes += 1;
            }
        }
    }

    /// The number of the latest connection to any node. Take it before a call.
    #[inline]
    pub fn latest_connection(&self) -> u64 {
        self.connections.load(SeqCst)
    }

    /// Whether the node has a connection that is newer than `connection`.
    pub fn has_connected_since(&self, number: usize, connection: u64) -> bool {
        self.get(number).is_some_and(|node| node.state.lock().connection > connection)
    }

    #[inline]
    pub fn are_all_checked(&self) -> bool {
        self.unchecked.load(SeqCst) == 0
    }

    /// Waits for the check of the node's connection. Gives false if the node is lost before that.
    pub async fn checked(&self, number: usize) -> bool {
        let Some(node) = self.get(number) else { return true };
        loop {
            let checked = node.checked.notified();
            match *node.state.lock() {
                State { unchecked: None, .. } => return true,
                State { is_lost: true, .. } => return false,
                _ => {}
            }
            checked.await;
        }
    }

    pub async fn all_checked(&self) {
        for node in self.all() {
            self.checked(node.number).await;
        }
    }

    pub(super) fn finish_check(&self, node: &Node<T>, connection: u64) {
        let mut state = node.state.lock();
        if state.connection == connection && state.unchecked.take().is_some() {
            self.unchecked.fetch_sub(1, SeqCst);
            node.checked.notify_waiters();
        }
    }

    /// Notes an invalidation that a node has acknowledged. Gives false if it must be sent again:
    ///
    /// 1. The invalidation is sent, when `connection` is the latest, and the node takes it.
    /// 2. The node fails over. Its successor is checked, and the journal's items are sent again.
    /// 3. Only now does the sender's task hear of step 1.
    #[must_use]
    pub fn landed(&self, number: usize, invalidation: T, connection: u64, now: Time) -> bool {
        let nodes = self.by_number.lock();
        let Some(node) = nodes.get(&number) else { return true };
        let mut state = node.state.lock();
        state.last_landed = now;
        if state.journal.add(invalidation, MOST_KEPT / nodes.len(), now) == MOST_UNMARKED {
            node.wake.notify_one();
        }
        state.connection <= connection || state.unchecked == Some(Reconnect::First)
    }

    /// Whether a node that took an invalidation after `time` is gone, and may have lost it.
    pub fn may_have_lost_any_since(&self, time: Time) -> bool {
        self.by_number.lock().values().any(|node| {
            let state = node.state.lock();
            state.last_landed > time && (state.is_lost || state.unchecked.is_some())
        })
    }

    /// The key that an invalidation on this node must delete too, if there is one.
    pub fn quiet_key(&self, number: usize) -> Option<Arc<str>> {
        self.get(number)?.state.lock().quiet_key.clone()
    }

    /// Tokens on this node count only if they were made in this epoch or a later one.
    pub fn epoch(&self, number: usize) -> u64 {
        self.get(number).map_or(0, |node| node.state.lock().epoch)
    }
}

impl<T> Node<T> {
    fn new(number: usize) -> Self {
        let state = State {
            connection: 0,
            identity: Identity::default(),
            unchecked: None,
            is_lost: false,
            journal: Journal::default(),
            last_landed: Time::ZERO,
            epoch: 0,
            record_key: None,
            quiet_key: None,
            pushes: 0,
        };
        Self { number, state: Mutex::new(state), wake: Notify::new(), checked: Notify::new() }
    }
}
