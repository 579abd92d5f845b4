//! What can be done to a world, each noted in its history for the checker.

use std::time::Duration;

use seawall_testkit::history::FaultKind;
use tokio::time::{Instant, advance};

use crate::ms;
use crate::network::{Between, Trouble};
use crate::node::Node;
use crate::scenario::pick;
use crate::world::{Ailment, World};

const FOR_GOOD: Duration = Duration::from_secs(1 << 20);

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Fault {
    Link,
    Node,
    /// It comes back empty.
    Restart,
    RestartFromSnapshot,
    Failover,
    /// Another database takes its place, as by `SWAPDB`, and no connection is closed.
    Swap,
    Evict,
    Flush,
    OutOfMemory,
    /// The whole machine stops for longer than a lease.
    Pause,
    Crash,
    Origin,
}

impl Fault {
    pub const ALL: [Self; 12] = {
        use Fault::*;
        [
            Link,
            Node,
            Restart,
            RestartFromSnapshot,
            Failover,
            Swap,
            Evict,
            Flush,
            OutOfMemory,
            Pause,
            Crash,
            Origin,
        ]
    };
}

impl World {
    pub fn trouble(&self, between: Between, trouble: Trouble, lasts: Duration) {
        self.history().fault(between.process.map_or(FaultKind::Store, FaultKind::Process), lasts);
        self.network.trouble(between, trouble, lasts);
    }

    /// To the others, a process that is cut off for good is dead.
    pub fn crash(&self, process: usize) {
        self.trouble(Between::process(process), Trouble::Down, FOR_GOOD);
    }

    pub fn fail_over(&self, node: usize, lost: Duration, down: Duration) {
        self.history().fault(FaultKind::Failover(lost), down);
        self.network.trouble(Between { process: None, node: Some(node) }, Trouble::Down, down);
        self.network.on_node(node, |node| {
            node.roll_back(lost);
            node.be_replaced_by_a_replica();
        });
    }

    pub fn restart_from_snapshot(&self, node: usize, lost: Duration, down: Duration) {
        // Where nothing shows a restart, only the senders of what it lost can tell.
        let shows = self.scenario.shape.shows_identity;
        self.history()
            .fault(if shows { FaultKind::Restart(lost) } else { FaultKind::Failover(lost) }, down);
        self.network.trouble(Between { process: None, node: Some(node) }, Trouble::Down, down);
        self.network.on_node(node, |node| {
            node.roll_back(lost);
            node.restart();
        });
    }

    pub fn swap(&self, node: usize, lost: Duration) {
        self.history().fault(FaultKind::Swap(lost), Duration::ZERO);
        self.network.on_node(node, |node| node.roll_back(lost));
    }

    pub fn ail(&self, ailment: Ailment, lasts: Duration) {
        let overhang = if let Ailment::Takes(time) = ailment { time } else { Duration::ZERO };
        self.history().fault(FaultKind::Origin, lasts + overhang);
        *self.ailment.lock().unwrap() = Some((ailment, Instant::now() + lasts));
    }

    pub fn fill_memory(&self, node: usize, lasts: Duration) {
        self.history().fault(FaultKind::Store, lasts);
        self.network.on_node(node, |node| node.out_of_memory_until = Instant::now() + lasts);
    }

    pub async fn inject(&self, fault: Fault, process: usize) {
        let node = fastrand::usize(..self.scenario.shape.nodes);
        let lasts = ms(pick(&[5, 300, 900, 2500, 4000]));
        let trouble = pick(&[Trouble::Stall, Trouble::Deaf, Trouble::Down]);
        let lost = ms(pick(&[50, 2000, fastrand::u64(..8000)]));
        let whole_node = Between { process: None, node: Some(node) };
        if matches!(fault, Fault::Restart | Fault::Evict | Fault::Flush) {
            self.history().fault(FaultKind::Eviction, Duration::ZERO);
        }
        match fault {
            Fault::Link => {
                let between = Between { process: Some(process), node: pick(&[None, Some(node)]) };
                self.trouble(between, trouble, lasts);
            }
            Fault::Node => self.trouble(whole_node, trouble, lasts),
            Fault::Restart => {
                self.trouble(whole_node, Trouble::Down, lasts);
                self.network.flush(node);
                self.network.on_node(node, Node::restart);
            }
            Fault::RestartFromSnapshot => self.restart_from_snapshot(node, lost, lasts),
            Fault::Failover => self.fail_over(node, lost, lasts),
            Fault::Swap => self.swap(node, lost),
            Fault::Evict => self.network.on_node(node, |node| {
                node.keys()
                    .iter()
                    .filter(|_| fastrand::u8(..3) == 0)
                    .for_each(|key| node.delete(key));
            }),
            Fault::Flush => self.network.flush(node),
            Fault::OutOfMemory => self.fill_memory(node, lasts),
            Fault::Pause => {
                // Loads under way may time out too.
                self.history().fault(FaultKind::Origin, ms(3500));
                self.history().fault(FaultKind::Store, ms(3500));
                advance(ms(3500)).await;
            }
            Fault::Crash => self.crash(process),
            Fault::Origin => {
                let slow = [2000, 4000, 7000].map(|time| Ailment::Takes(ms(time)));
                self.ail(
                    pick(&[Ailment::Fails, Ailment::Panics, slow[0], slow[1], slow[2]]),
                    lasts,
                );
            }
        }
    }
}
