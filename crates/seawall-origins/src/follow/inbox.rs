//! Turns changed rows into keys, and holds those until the session takes them.
//!
//! The log is read without pause, whatever the session waits for, so that the database never keeps
//! its log for us. Memory stays bounded since too many keys become one clear.

use std::collections::HashSet;
use std::sync::Arc;

use parking_lot::{Mutex, MutexGuard};
use tokio::sync::Notify;

use super::Subject;
use super::plan::{Format, Heeds, Key, Plan, Watch};
use super::source::Commit;

/// A transaction that changes more of a subject's rows than this clears it.
const MAX_ROWS_IN_TRANSACTION: usize = 10_000;

/// The most keys of one subject that wait for the session, and the most bytes that they take.
const MAX_WAITING_KEYS: usize = 100_000;
const MAX_WAITING_BYTES: usize = 16 << 20;

/// One version of a row, as the log gives it.
pub(super) trait Row {
    fn cell(&self, column: &str, format: &Format) -> Cell;

    /// Whether `self`, the row after an update, is known to have in `column` what `old` had.
    fn keeps(&self, old: &Self, column: &str) -> bool;
}

pub(super) enum Cell {
    /// As a row's JSON spells it.
    Text(String),
    Null,
    /// The log leaves it out. After an update, that means it is unchanged.
    Omitted,
    Unreadable,
}

pub(super) enum Change<R> {
    Insert(R),
    Update { old: R, new: R },
    Delete(R),
}

/// What has been read since the session last took a batch.
#[derive(Default)]
pub(super) struct Batch {
    /// One for each subject.
    pub work: Vec<Work>,
    /// These must be visible before the work is done.
    pub commits: Vec<Commit>,
    /// All the log up to here is in this batch or an earlier one.
    pub reached: u64,
    pub rows: u64,
    /// A statement may have changed a watched table's definition.
    pub outdates_plan: bool,
}

#[derive(Default, Clone)]
pub(super) struct Work {
    pub keys: HashSet<String>,
    bytes: usize,
    pub must_clear: bool,
}

impl Work {
    fn clear(&mut self) {
        *self = Self { must_clear: true, ..Self::default() };
    }

    fn add(&mut self, key: String) {
        let length = key.len();
        if !self.must_clear && self.keys.insert(key) {
            self.bytes += length;
            if self.keys.len() > MAX_WAITING_KEYS || self.bytes > MAX_WAITING_BYTES {
                self.clear();
            }
        }
    }
}

pub(super) struct Inbox {
    gathering: Mutex<Gathering>,
    /// Told when there is work. What is merely read waits for the session's next tick.
    pub arrived: Arc<Notify>,
}

pub(super) struct Gathering {
    subjects: Arc<[Subject]>,
    plan: Arc<Plan>,
    batch: Batch,
    /// For each subject, the rows so far of the transaction that is being read.
    rows_in_transaction: Vec<usize>,
    arrived: Arc<Notify>,
}

impl Inbox {
    pub fn new(subjects: Arc<[Subject]>, plan: Arc<Plan>) -> Arc<Self> {
        let arrived = Arc::new(Notify::new());
        let gathering = Gathering {
            batch: Batch { work: vec![Work::default(); subjects.len()], ..Batch::default() },
            rows_in_transaction: vec![0; subjects.len()],
            subjects,
            plan,
            arrived: arrived.clone(),
        };
        Arc::new(Self { gathering: Mutex::new(gathering), arrived })
    }

    pub fn lock(&self) -> MutexGuard<'_, Gathering> {
        self.gathering.lock()
    }

    pub fn take(&self) -> Batch {
        let batch = &mut self.lock().batch;
        let work = vec![Work::default(); batch.work.len()];
        std::mem::replace(batch, Batch { work, reached: batch.reached, ..Batch::default() })
    }

    /// Clears each subject whose shape differs under `plan`. That waits for all that was read under
    /// the old plan to be visible, and so covers what the old plan misread.
    pub fn replan(&self, plan: Arc<Plan>) {
        let mut gathering = self.lock();
        let old = std::mem::replace(&mut gathering.plan, plan.clone());
        for (subject, shape) in plan.shapes.iter().enumerate() {
            if old.shapes.get(subject) != Some(shape) {
                gathering.clear(subject);
            }
        }
    }
}

impl Gathering {
    /// A log holds only committed transactions, so the rows that follow needn't wait for their end.
    /// If they fall into a later batch, the session has by then seen the transaction turn visible.
    pub fn begin(&mut self, transaction: Commit) {
        transaction.add_to(&mut self.batch.commits);
        self.rows_in_transaction.fill(0);
    }

    pub fn reach(&mut self, position: u64) {
        self.batch.reached = self.batch.reached.max(position);
    }

    /// Whether more rows of `table` in this transaction could add to the work.
    pub fn wants(&self, table: &str) -> bool {
        let is_open = |watch: &Watch| !self.is_cleared_by_transaction(watch.subject);
        self.plan.watches.get(table).is_some_and(|watches| watches.iter().any(is_open))
    }

    pub fn change<R: Row>(&mut self, table: &str, change: &Change<R>) {
        let plan = self.plan.clone();
        self.batch.rows += 1;
        for watch in plan.watches.get(table).into_iter().flatten() {
            if self.is_cleared_by_transaction(watch.subject) || !watch.heeds.includes(change) {
                continue;
            }
            self.rows_in_transaction[watch.subject] += 1;
            let subject = &self.subjects[watch.subject];
            match watch.key.as_ref().and_then(|key| keys(subject, key, change)) {
                Some(keys) if !self.is_cleared_by_transaction(watch.subject) => {
                    keys.into_iter().for_each(|key| self.batch.work[watch.subject].add(key));
                    self.arrived.notify_one();
                }
                _ => self.clear(watch.subject),
            }
        }
    }

    /// For a change to `table` whose rows aren't known.
    pub fn clear_table(&mut self, table: &str) {
        let plan = self.plan.clone();
        plan.watches.get(table).into_iter().flatten().for_each(|watch| self.clear(watch.subject));
    }

    /// For a statement that the log gives as text. `is_named` says whether it holds a name.
    pub fn clear_named(&mut self, is_named: impl Fn(&str) -> bool) {
        let plan = self.plan.clone();
        for (subject, names) in plan.names.iter().enumerate() {
            if names.iter().any(|name| is_named(name)) {
                self.batch.outdates_plan = true;
                self.clear(subject);
            }
        }
    }

    pub fn clear_all(&mut self) {
        self.batch.outdates_plan = true;
        (0..self.subjects.len()).for_each(|subject| self.clear(subject));
    }

    /// The clear comes once the whole transaction is visible, so its other rows can be skipped.
    fn clear(&mut self, subject: usize) {
        self.batch.work[subject].clear();
        self.rows_in_transaction[subject] = MAX_ROWS_IN_TRANSACTION + 1;
        self.arrived.notify_one();
    }

    fn is_cleared_by_transaction(&self, subject: usize) -> bool {
        self.rows_in_transaction[subject] > MAX_ROWS_IN_TRANSACTION
    }
}

impl Heeds {
    fn includes<R: Row>(&self, change: &Change<R>) -> bool {
        match (self, change) {
            (Self::Everything, _) | (Self::Deletes, Change::Delete(_)) => true,
            (Self::UpdatesOf(columns), Change::Update { old, new }) => {
                !columns.iter().all(|column| new.keeps(old, column))
            }
            _ => false,
        }
    }
}

/// The keys that the row had and has. `None` if the log doesn't tell.
fn keys<R: Row>(subject: &Subject, key: &Key, change: &Change<R>) -> Option<Vec<String>> {
    let cells = |row: &R, earlier: Option<&[Option<String>]>| -> Option<Vec<Option<String>>> {
        let parts = key.columns.iter().zip(&key.formats).enumerate();
        let cells = parts.map(|(at, (column, format))| match row.cell(&column.name, format) {
            Cell::Text(text) => Some(Some(text)),
            Cell::Null => Some(None),
            Cell::Omitted => earlier.map(|cells| cells[at].clone()),
            Cell::Unreadable => None,
        });
        cells.collect()
    };
    match change {
        Change::Insert(row) | Change::Delete(row) => {
            Some(subject.keys(&key.columns, cells(row, None)?))
        }
        Change::Update { old, new } => {
            let old = cells(old, None)?;
            let new = cells(new, Some(&old)).map(|new| (new != old).then_some(new))?;
            let versions = [old].into_iter().chain(new);
            Some(versions.flat_map(|cells| subject.keys(&key.columns, cells)).collect())
        }
    }
}
