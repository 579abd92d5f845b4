//! The check of one node, and the three records on it that are its evidence.
//!
//! - This process's *marker* moves after its invalidations. One that has moved back shows which
//!   of them the node has lost.
//! - The *node record* holds the node's epoch, and the run of the server that the fleet last
//!   checked. Another run means a restart, which may have lost the invalidations of processes
//!   that are gone.
//! - The *quiet record* is deleted by every invalidation, and written again at a heartbeat. A
//!   process that finds it unchanged after a restart can vouch that none was lost.

use std::hash::Hash;
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use bytes::{Buf, BufMut};
use futures_util::future::try_join;
use tokio::task::JoinSet;
use tokio::time::timeout;

use super::nodes::{Node, Nodes, Reconnect};
use crate::alerts::{Alerts, Event};
use crate::clock::{LONGEST, Time};
use crate::key::{Keyspace, SALTS};
use crate::record::{self, Kind, unique};
use crate::store::{Context, Read, Record, Store, StoreError, Version};

const MARKER_LIFE: Duration = Duration::from_secs(3600);

/// What a check asks of the engine.
pub(crate) trait Remedies<T>: Send + Sync + 'static {
    fn send_again(self: Arc<Self>, invalidations: Vec<T>);

    /// The node's tokens may have changed without a push.
    fn distrust(&self, node: usize);
}

/// What the checks of all nodes use.
pub(crate) struct Checks<T> {
    pub nodes: Arc<Nodes<T>>,
    pub store: Arc<dyn Store>,
    pub context: Context,
    pub keys: Keyspace,
    pub alerts: Arc<Alerts>,
    pub remedies: Arc<dyn Remedies<T>>,
}

/// What a node's checks remember from one to the next.
#[derive(Default)]
struct Memory {
    /// A new connection whose check the node has refused so far.
    reconnect: Option<Reconnect>,
    marker_key: Option<String>,
    /// The marker's last value that the node is known to have taken.
    marked: u64,
    /// The stamp of the quiet record, as last read.
    quiet: Option<u64>,
    /// The count of pushes before the fleet's records were read, if they needn't be read again.
    pushes: Option<u64>,
}

/// The node record.
#[derive(Clone, Copy, Default, PartialEq)]
struct Checked {
    run: u64,
    epoch: u64,
}

fn stamp(kind: Kind, record: Option<&Record>) -> Option<u64> {
    record::open(kind, &record?.bytes).map(|(stamp, _)| stamp)
}

impl Checked {
    fn decode(record: &Record) -> Option<Self> {
        let (_, mut fields) = record::open(Kind::Node, &record.bytes)?;
        Some(Self { run: fields.try_get_u64_le().ok()?, epoch: fields.try_get_u64_le().ok()? })
    }

    fn encode(self, stamp: u64) -> Vec<u8> {
        let mut bytes = record::begin(Kind::Node, stamp, 16);
        bytes.put_u64_le(self.run);
        bytes.put_u64_le(self.epoch);
        bytes
    }
}

/// The position in the journal after which the node may lack invalidations, if it may lack any.
/// `found` is the marker that it holds, and `marked` the one that it should hold.
fn lost_after(found: Option<u64>, marked: u64, reconnect: Option<Reconnect>) -> Option<u64> {
    let is_same_server = reconnect <= Some(Reconnect::SameServer);
    match found {
        Some(found) if found < marked => Some(found),
        // It may only have been evicted, but a swap for an older database looks the same.
        None if marked > 0 => Some(0),
        _ if is_same_server => None,
        // Nothing speaks for the invalidations since the marker last moved.
        Some(_) => Some(marked),
        None => Some(0),
    }
}

impl<T: Clone + Ord + Hash + Send + 'static> Checks<T> {
    /// Checks each node, from its first connection until the future is dropped.
    pub async fn run(self) {
        let (checks, process) = (Arc::new(self), unique());
        let (mut tasks, mut started) = (JoinSet::new(), Vec::new());
        loop {
            for node in checks.nodes.all() {
                if !started.contains(&node.number) {
                    started.push(node.number);
                    tasks.spawn(checks.clone().keep_checking(node, process));
                }
            }
            checks.nodes.added.notified().await;
        }
    }

    async fn keep_checking(self: Arc<Self>, node: Arc<Node<T>>, process: u64) {
        let mut memory = Memory::default();
        loop {
            let connection = node.state.lock().connection;
            match self.check(&node, process, &mut memory).await {
                Err(StoreError::Unreachable(_)) => {}
                // Reads mustn't wait for a node that answers, but refuses these records.
                _ => self.nodes.finish_check(&node, connection),
            }
            let _ = timeout(self.context.heartbeat(), node.wake.notified()).await;
        }
    }

    async fn check(
        &self,
        node: &Node<T>,
        process: u64,
        memory: &mut Memory,
    ) -> Result<(), StoreError> {
        let (connection, mut reconnect) = {
            let mut state = node.state.lock();
            state.journal.forget_the_old(self.context.clock.now());
            (state.connection, state.unchecked.max(memory.reconnect))
        };
        memory.reconnect = reconnect;
        // A name belongs to a node only until its slot moves, so it is chosen anew each time.
        let on_node = |name: &str, end: &str| {
            let mut keys =
                (0..SALTS).map(|n| self.keys.record(format_args!("{name}:{{{n}}}{end}")));
            keys.find(|key| self.store.node_of(key) == node.number)
        };
        let marker_key = on_node("marker", &format!("{process:016x}"));
        let Some(last_key) = memory.marker_key.clone().or(marker_key.clone()) else {
            return Ok(());
        };
        if marker_key.is_none() {
            // Its keys are all on other nodes now, whether by a failover or by plan.
            reconnect = reconnect.max(Some(Reconnect::Unknown));
        }

        let marker = self.store.read(&last_key).await?.record;
        self.same_connection(node, connection)?;
        let found = stamp(Kind::Marker, marker.as_ref());
        let lost_after = lost_after(found, memory.marked, reconnect);
        let gap = lost_after.and_then(|position| {
            let lost = node.state.lock().journal.after(position);
            self.remedies.clone().send_again(lost);
            let is_proven = found.is_some() || reconnect > Some(Reconnect::Unknown);
            node.state.lock().journal.gap_after(position).filter(|_| is_proven)
        });
        let is_unusual = reconnect.is_some() || found.is_none() || lost_after.is_some();
        if is_unusual {
            // After a `SWAPDB`, nothing else tells that the local copies are another database's.
            self.remedies.distrust(node.number);
        }
        if (is_unusual || memory.pushes != Some(node.state.lock().pushes))
            && let Some(keys) = on_node("node", "").zip(on_node("quiet", ""))
        {
            self.check_for_the_fleet(node, keys, connection, reconnect, gap, memory).await?;
        }
        self.nodes.finish_check(node, connection);

        memory.reconnect = None;
        memory.marked = lost_after.unwrap_or(memory.marked);
        let marker = marker.filter(|_| marker_key.as_ref() == Some(&last_key));
        memory.marker_key = marker_key;
        self.move_marker(node, marker, connection, memory).await
    }

    /// Begins a new epoch if invalidations may be lost for good, and learns of the fleet's epochs.
    /// `gap` is when the last of this process's own such invalidations had landed.
    async fn check_for_the_fleet(
        &self,
        node: &Node<T>,
        (record_key, quiet_key): (String, String),
        connection: u64,
        reconnect: Option<Reconnect>,
        gap: Option<Time>,
        memory: &mut Memory,
    ) -> Result<(), StoreError> {
        loop {
            let (identity, known_epoch, pushes) = {
                let state = node.state.lock();
                (state.identity, state.epoch, state.pushes)
            };
            let quiet = async {
                match identity.run {
                    0 => Ok(None),
                    _ => Ok(self.store.read(&quiet_key).await?.record),
                }
            };
            let (Read { record, watch }, quiet) =
                try_join(self.store.read(&record_key), quiet).await?;
            self.same_connection(node, connection)?;
            let checked = record.as_ref().and_then(Checked::decode);
            let quiet_stamp = stamp(Kind::Token, quiet.as_ref());

            let is_new_run = match checked {
                _ if identity.run == 0 || identity.promoted => false,
                _ if matches!(reconnect, None | Some(Reconnect::SameServer)) => false,
                Some(checked) => checked.run != 0 && checked.run != identity.run,
                None => reconnect > Some(Reconnect::Unknown),
            };
            let can_vouch = reconnect == Some(Reconnect::SeenToRestart)
                && memory.pushes == Some(pushes)
                && quiet_stamp.is_some_and(|stamp| memory.quiet == Some(stamp));
            let last = checked.unwrap_or_default();
            let age = LONGEST.saturating_sub(record.as_ref().map_or(Duration::ZERO, |it| it.left));
            let is_covered = |gap| last.epoch > known_epoch && self.context.clock.now() - age > gap;
            let rollback = if is_new_run && !can_vouch {
                Some("has restarted, and may have lost invalidations")
            } else if gap.is_some_and(|gap| !is_covered(gap)) {
                Some("has lost more invalidations than can be sent again")
            } else {
                None
            };

            let epoch = last.epoch.max(known_epoch);
            let next = Checked {
                run: if identity.run == 0 { last.run } else { identity.run },
                epoch: if rollback.is_some() { self.epoch_after(epoch) } else { epoch },
            };
            if checked != Some(next) {
                let version = record.as_ref().map(|record| &record.version);
                match self.write(&record_key, version, next.encode(unique()), LONGEST).await {
                    Ok(true) => {}
                    // Another process has judged it first.
                    Ok(false) => continue,
                    Err(error @ StoreError::Unreachable(_)) => return Err(error),
                    // A full store can't share the epoch yet, but this process goes by it.
                    Err(_) => {}
                }
            }
            {
                let mut state = node.state.lock();
                state.epoch = next.epoch;
                state.record_key = Some(record_key.into());
                let others_may_vouch = identity.run != 0 || watch.is_some();
                state.quiet_key = others_may_vouch.then(|| quiet_key.as_str().into());
            }
            if next.epoch != known_epoch {
                self.remedies.distrust(node.number);
            }
            // A node that came back empty has nothing to invalidate, and that needs no alert.
            if let Some(cause) = rollback.filter(|_| checked.is_some()) {
                self.alerts.raise(Event::StoreRolledBack { node: node.number, cause });
            }
            memory.quiet = quiet_stamp;
            memory.pushes = (watch.is_some() && checked == Some(next)).then_some(pushes);
            if identity.run != 0 && quiet.is_none() {
                memory.pushes = None;
                let bytes = record::begin(Kind::Token, unique(), 0);
                let _ = self.write(&quiet_key, None, bytes, LONGEST).await;
            }
            return Ok(());
        }
    }

    /// An epoch later than any that a token can have, even if the node record was once evicted,
    /// or the token came from another node. The date is only a floor, and needn't be right.
    fn epoch_after(&self, epoch: u64) -> u64 {
        let known = self.nodes.all().into_iter().map(|node| node.state.lock().epoch);
        let date = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default().as_millis() as u64;
        date.max(known.fold(epoch, u64::max) + 1)
    }

    async fn move_marker(
        &self,
        node: &Node<T>,
        marker: Option<Record>,
        connection: u64,
        memory: &mut Memory,
    ) -> Result<(), StoreError> {
        let Some(key) = &memory.marker_key else { return Ok(()) };
        let position = node.state.lock().journal.mark();
        let is_current = stamp(Kind::Marker, marker.as_ref()) == Some(position)
            && marker.as_ref().is_some_and(|marker| marker.left > MARKER_LIFE / 2);
        let version = marker.as_ref().map(|marker| &marker.version);
        let bytes = record::begin(Kind::Marker, position, 0);
        if is_current || self.write(key, version, bytes, MARKER_LIFE).await? {
            // On a new connection, the write says nothing of what the old one was sent.
            self.same_connection(node, connection)?;
            memory.marked = position;
        }
        Ok(())
    }

    /// Gives false if the key no longer holds `expected`.
    async fn write(
        &self,
        key: &str,
        expected: Option<&Version>,
        bytes: Vec<u8>,
        life: Duration,
    ) -> Result<bool, StoreError> {
        let write = record::put(&*self.store, bytes, life);
        Ok(self.store.swap(key, expected, write).await?.is_some())
    }

    fn same_connection(&self, node: &Node<T>, connection: u64) -> Result<(), StoreError> {
        match node.state.lock().connection == connection {
            true => Ok(()),
            false => Err(StoreError::Unreachable("the node reconnected during its check".into())),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::Reconnect::*;
    use super::*;

    #[test]
    fn only_an_older_or_missing_marker_or_a_doubtful_server_has_anything_sent_again() {
        for (found, reconnect, expected) in [
            (Some(7), None, None),
            (Some(7), Some(SameServer), None),
            (None, None, Some(0)),
            (None, Some(SameServer), Some(0)),
            (Some(3), None, Some(3)),
            (Some(3), Some(OtherServer), Some(3)),
            (Some(7), Some(Unknown), Some(7)),
            (Some(8), Some(OtherServer), Some(7)),
            (None, Some(OtherServer), Some(0)),
        ] {
            assert_eq!(lost_after(found, 7, reconnect), expected, "{found:?}, {reconnect:?}");
        }
        assert_eq!(lost_after(None, 0, None), None);
    }
}
