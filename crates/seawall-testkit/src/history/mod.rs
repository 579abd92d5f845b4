//! A record of what a fleet's callers saw, and a checker that reads it against the promises.
//!
//! Each row has a version that every write raises, and a value names the version that it was
//! loaded from. So a value that predates an invalidation is one with too low a version.

mod check;

use std::ops::Range;
use std::time::Duration;

use tokio::time::Instant;

pub use self::check::Promises;

/// Time since the history began. No two are equal.
pub type Moment = Duration;

/// One version of a row. Version 0 is the row at the start.
#[derive(Clone, Debug, PartialEq)]
pub struct Write {
    pub exists: bool,
    /// No load before this can have seen it.
    pub began: Moment,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Invalidation {
    pub process: usize,
    pub key: usize,
    /// The version that was committed before it began.
    pub version: usize,
    pub during: Range<Moment>,
    /// False if it gave an error, or its caller left.
    pub ok: bool,
}

#[derive(Clone, Debug, PartialEq)]
pub enum Seen {
    Value {
        version: usize,
        /// When its load ended, if the value says so.
        loaded: Option<Moment>,
        /// It was marked stale, and came from the local tier.
        last_resort: bool,
    },
    Absent,
    Error(String),
}

#[derive(Clone, Debug, PartialEq)]
pub struct Read {
    pub process: usize,
    pub key: usize,
    pub during: Range<Moment>,
    pub seen: Seen,
}

/// One call to the origin.
#[derive(Clone, Debug, PartialEq)]
pub struct Load {
    pub process: usize,
    pub keys: Vec<usize>,
    pub during: Range<Moment>,
    pub ok: bool,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Fault {
    pub kind: FaultKind,
    pub during: Range<Moment>,
}

#[derive(Clone, Debug, PartialEq)]
pub enum FaultKind {
    /// A process can't rely on the store: it, or its link, is dead, paused or silent.
    Process(usize),
    /// No process can.
    Store,
    /// The store forgot some keys.
    Eviction,
    /// The store went back to how it was this long before, and only senders can tell what it lost.
    Failover(Duration),
    /// The same, by a restart that shows in the store's identity.
    Restart(Duration),
    /// The same, while every connection stayed open.
    Swap(Duration),
    /// The origin fails, or is slow.
    Origin,
}

#[derive(Clone, Debug)]
pub struct History {
    start: Instant,
    last: Moment,
    /// The versions of each key.
    pub writes: Vec<Vec<Write>>,
    pub invalidations: Vec<Invalidation>,
    pub reads: Vec<Read>,
    pub loads: Vec<Load>,
    /// When each key's leases were taken, in order, where the store can be seen into.
    pub leases: Vec<(usize, Moment)>,
    pub faults: Vec<Fault>,
}

impl History {
    /// Begins with one key for each item, which says whether its row exists.
    pub fn new(rows: impl IntoIterator<Item = bool>) -> Self {
        let first = |exists| vec![Write { exists, began: Moment::ZERO }];
        Self {
            start: Instant::now(),
            last: Moment::ZERO,
            writes: rows.into_iter().map(first).collect(),
            invalidations: Vec::new(),
            reads: Vec::new(),
            loads: Vec::new(),
            leases: Vec::new(),
            faults: Vec::new(),
        }
    }

    pub fn now(&mut self) -> Moment {
        self.last = self.start.elapsed().max(self.last + Duration::from_nanos(1));
        self.last
    }

    pub fn lease(&mut self, key: usize, taken: Instant) {
        self.leases.push((key, taken - self.start));
    }

    /// Notes a write that is about to be made, and gives its version.
    pub fn write(&mut self, key: usize, exists: bool) -> usize {
        let began = self.now();
        self.writes[key].push(Write { exists, began });
        self.writes[key].len() - 1
    }

    /// Everything that happened, a line each, in the order that it began.
    pub fn timeline(&self) -> String {
        let mut lines = Vec::new();
        lines.extend(self.faults.iter().map(|it| (it.during.start, format!("{it:?}\n"))));
        lines.extend(self.loads.iter().map(|it| (it.during.start, format!("{it:?}\n"))));
        lines.extend(self.reads.iter().map(|it| (it.during.start, format!("{it:?}\n"))));
        lines.extend(self.invalidations.iter().map(|it| (it.during.start, format!("{it:?}\n"))));
        lines.extend(
            self.leases
                .iter()
                .map(|(key, at)| (*at, format!("Lease {{ key: {key}, at: {at:?} }}\n"))),
        );
        lines.sort();
        lines.into_iter().map(|(_, line)| line).collect()
    }

    /// Notes a fault that begins now, and gives its index.
    pub fn fault(&mut self, kind: FaultKind, lasts: Duration) -> usize {
        let now = self.now();
        self.faults.push(Fault { kind, during: now..now.saturating_add(lasts) });
        self.faults.len() - 1
    }
}
