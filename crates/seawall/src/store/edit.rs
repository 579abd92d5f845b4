//! Changes to a record that many processes may make at once, such as adding to a counter.

use std::time::Duration;

use bytes::Bytes;
use tokio::time::{Instant, sleep};

use super::{STAMP_LEN, Store, StoreError, Write};

/// How long a change is tried for, while others keep getting in first.
const CONTEND_FOR: Duration = Duration::from_secs(10);
/// The start of a stamp, which tells a record's kind.
pub(super) const KIND_LEN: usize = 4;

pub struct Edit {
    /// The record's next stamp. It must be of this kind already.
    pub stamp: Vec<u8>,
    /// What must follow the stamp. The rest is the record's body.
    pub header: Vec<u8>,
    pub change: Change,
}

#[derive(Clone, Copy)]
pub enum Change {
    /// Adds to a body that is a decimal integer, and keeps its TTL.
    Add(i64),
    Expire(Duration),
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Edited {
    /// With the sum, if it added.
    Done(i64),
    /// The key is missing, or has another kind of record or another header.
    Mismatch,
    NotAnInteger,
}

impl Edit {
    /// The record that takes the place of `record`, and the sum.
    pub fn apply(&self, record: &[u8]) -> Result<(Bytes, i64), Edited> {
        let rest = record.get(STAMP_LEN..).filter(|_| record[..KIND_LEN] == self.stamp[..KIND_LEN]);
        let body =
            rest.and_then(|rest| rest.strip_prefix(&self.header[..])).ok_or(Edited::Mismatch)?;
        let with = |body: &[u8]| [&self.stamp[..], &self.header, body].concat().into();
        let Change::Add(amount) = self.change else { return Ok((with(body), 0)) };
        let sum = Self::sum(body, amount).ok_or(Edited::NotAnInteger)?;
        Ok((with(itoa::Buffer::new().format(sum).as_bytes()), sum))
    }

    /// As in Redis, an integer has one spelling: no sign of plus, and no zeros in front.
    pub fn sum(body: &[u8], amount: i64) -> Option<i64> {
        let number: i64 = str::from_utf8(body).ok()?.parse().ok()?;
        (itoa::Buffer::new().format(number).as_bytes() == body)
            .then(|| number.checked_add(amount))?
    }
}

/// Paces the attempts at a swap that others are making too.
pub struct Contention {
    began: Instant,
    attempts: u32,
}

impl Contention {
    pub fn begin() -> Self {
        Self { began: Instant::now(), attempts: 0 }
    }

    /// Call this after a lost race.
    pub async fn back_off(&mut self) -> Result<(), StoreError> {
        if self.began.elapsed() > CONTEND_FOR {
            return Err(StoreError::Refused("too many processes are changing one key".into()));
        }
        if self.attempts > 0 {
            sleep(Duration::from_millis(fastrand::u64(..=u64::from(self.attempts.min(8))))).await;
        }
        self.attempts += 1;
        Ok(())
    }
}

pub(super) async fn put_by_swapping(
    store: &(impl Store + ?Sized),
    key: &str,
    bytes: Bytes,
    ttl: Duration,
) -> Result<(), StoreError> {
    let (mut contention, write) = (Contention::begin(), Write::Put { bytes, ttl, watch: false });
    loop {
        let version = store.read(key).await?.record.map(|record| record.version);
        if store.swap(key, version.as_ref(), write.clone()).await?.is_some() {
            return Ok(());
        }
        contention.back_off().await?;
    }
}

pub(super) async fn edit_by_swapping(
    store: &(impl Store + ?Sized),
    key: &str,
    edit: &Edit,
) -> Result<Edited, StoreError> {
    let mut contention = Contention::begin();
    loop {
        let Some(record) = store.read(key).await?.record else { return Ok(Edited::Mismatch) };
        let (bytes, sum) = match edit.apply(&record.bytes) {
            Ok(edited) => edited,
            Err(refusal) => return Ok(refusal),
        };
        let ttl = match edit.change {
            Change::Add(_) => record.left.max(store.tick()),
            Change::Expire(ttl) => ttl,
        };
        if store
            .swap(key, Some(&record.version), Write::Put { bytes, ttl, watch: false })
            .await?
            .is_some()
        {
            return Ok(Edited::Done(sum));
        }
        contention.back_off().await?;
    }
}
