//! Elects the one process that follows a database, and carries its proofs to the others.
//!
//! A proof is a time, and no two hosts' clocks are compared. So it is stored as a reading of a third
//! record, the clock, which is written once and whose TTL then counts down for all to see. Unlike an
//! age, such a reading stays true however late its write arrives.

use std::sync::Arc;
use std::time::Duration;

use bytes::{Buf, BufMut, Bytes};
use futures_util::future::try_join3;
use xxhash_rust::xxh3::xxh3_128;

use crate::clock::Time;
use crate::engine::Shared;
use crate::record::{self, Kind, unique};
use crate::store::{Record, Version, Write};
use crate::{Error, Proof};

/// How long the office is held without a renewal.
const TERM: Duration = Duration::from_secs(3);
const PROOFS_LIFE: Duration = Duration::from_secs(24 * 3600);
const CLOCK_LIFE: Duration = Duration::from_secs(7 * 24 * 3600);

/// Stands for a proof that was never advanced.
const UNPROVEN: u64 = u64::MAX;

/// One process's part in an election. Each write expects what the latest [`look`](Self::look) found.
pub struct Election {
    shared: Arc<Shared>,
    /// The key of the office, with which the other two keys begin.
    key: String,
    /// The stamp under which this process holds the office.
    id: u64,
    office: Option<Version>,
    is_held: bool,
    proofs: Option<Version>,
    clock: Option<Version>,
    reading: Option<Reading>,
}

/// Who holds the office.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Holder {
    /// It is free.
    Nobody,
    /// This process.
    This,
    /// Another, who left this note.
    Other(Bytes),
}

/// The clock record had `left` to live at some moment between `asked` and `answered`.
#[derive(Clone, Copy)]
struct Reading {
    clock: u64,
    left: Duration,
    asked: Time,
    answered: Time,
}

impl Election {
    pub(crate) fn new(shared: Arc<Shared>, name: &str) -> Self {
        let digest = xxh3_128(name.as_bytes());
        Self {
            key: shared.local.keys.record(format_args!("follow:{digest:x}")),
            shared,
            id: unique(),
            office: None,
            is_held: false,
            proofs: None,
            clock: None,
            reading: None,
        }
    }

    /// Finds who holds the office, and advances `proofs` to those that were last published. Every
    /// process in an election must list its proofs in one order.
    pub async fn look(&mut self, proofs: &[&Proof]) -> Result<Holder, Error> {
        let (store, asked) = (&self.shared.store, self.shared.clock.now());
        let (proofs_key, clock_key) = (self.proofs_key(), self.clock_key());
        let reads =
            try_join3(store.read(&self.key), store.read(&proofs_key), store.read(&clock_key));
        let (office, published, clock) = reads.await?;
        let (office, published, clock) = (office.record, published.record, clock.record);

        let answered = self.shared.clock.now();
        self.reading = clock.as_ref().and_then(|record| {
            let (clock, _) = record::open(Kind::Clock, &record.bytes)?;
            Some(Reading { clock, left: record.left, asked, answered })
        });
        if let Some((published, reading)) = published.as_ref().zip(self.reading) {
            for (proof, time) in proofs.iter().zip(reading.decode(published, store.tick())) {
                time.inspect(|time| proof.advance_to(*time));
            }
        }
        let holder = match &office {
            None => Holder::Nobody,
            Some(office) => match record::open(Kind::Office, &office.bytes) {
                Some((id, _)) if id == self.id => Holder::This,
                Some((_, note)) => Holder::Other(office.bytes.slice_ref(note)),
                None => Holder::Nobody,
            },
        };
        self.is_held = holder == Holder::This;
        [self.office, self.proofs, self.clock] =
            [office, published, clock].map(|record| record.map(|record| record.version));
        Ok(holder)
    }

    /// Takes or renews the office, whoever held it. Gives false if it has changed hands since.
    pub async fn hold(&mut self, note: &[u8]) -> Result<bool, Error> {
        let store = &*self.shared.store;
        let mut bytes = record::begin(Kind::Office, self.id, note.len());
        bytes.put_slice(note);
        let write = record::put(store, bytes, TERM);
        self.office =
            store.swap(&self.key, self.office.as_ref(), write).await?.map(|it| it.version);
        self.is_held = self.office.is_some();
        Ok(self.is_held)
    }

    /// Frees the office, if this process holds it. If that fails, the term ends by itself.
    pub async fn resign(&mut self) {
        if std::mem::take(&mut self.is_held) {
            let _ = self.shared.store.swap(&self.key, self.office.as_ref(), Write::Remove).await;
        }
    }

    /// Does nothing if another process has published since, or if the clock must first be started.
    pub async fn publish(&mut self, proofs: &[&Proof]) -> Result<(), Error> {
        let store = &*self.shared.store;
        let Some(reading) = self.reading else {
            let write = record::put(store, record::begin(Kind::Clock, unique(), 0), CLOCK_LIFE);
            store.swap(&self.clock_key(), self.clock.as_ref(), write).await?;
            return Ok(());
        };
        let write = record::put(store, reading.encode(proofs), PROOFS_LIFE);
        store.swap(&self.proofs_key(), self.proofs.as_ref(), write).await?;
        Ok(())
    }

    fn proofs_key(&self) -> String {
        format!("{}:proofs", self.key)
    }

    fn clock_key(&self) -> String {
        format!("{}:clock", self.key)
    }
}

/// Where it is uncertain, both directions make a proof seem older.
impl Reading {
    /// Gives each proof as the milliseconds that the clock had left at its time.
    fn encode(self, proofs: &[&Proof]) -> Vec<u8> {
        let mut bytes = record::begin(Kind::Proofs, unique(), 8 * (1 + proofs.len()));
        bytes.put_u64_le(self.clock);
        for proof in proofs {
            let left = proof.proven().map(|time| self.left + (self.answered - time));
            bytes.put_u64_le(left.map_or(UNPROVEN, |left| left.as_millis() as u64 + 2));
        }
        bytes
    }

    /// Gives nothing if the proofs were timed by an earlier clock.
    fn decode(self, published: &Record, tick: Duration) -> impl Iterator<Item = Option<Time>> {
        let mut fields = record::open(Kind::Proofs, &published.bytes).map_or(&[][..], |it| it.1);
        let is_by_this_clock = fields.try_get_u64_le() == Ok(self.clock);
        std::iter::from_fn(move || {
            let millis = fields.try_get_u64_le().ok().filter(|_| is_by_this_clock)?;
            // A clock that has run backwards proves nothing.
            let age = (Duration::from_millis(millis) + tick).checked_sub(self.left);
            Some(age.filter(|_| millis != UNPROVEN).map(|age| self.asked - age))
        })
    }
}
