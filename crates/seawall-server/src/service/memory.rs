//! The one budget for the requests and replies of all connections: `client_memory`.
//!
//! Four rules keep the total within it, and let the clients that read carry on.
//!
//! 1. A connection may grow only while it holds less than the budget has free. That much is its
//!    *share*. One connection alone can take half, and many leave room for one more.
//! 2. Work that is done *ahead* of a connection's next reply can't use the last quarter of the budget.
//!    Otherwise later values could fill it, and wait there for earlier ones that find no room.
//! 3. Without room, a connection waits. One at a time may *overdraw* to finish a request or send a
//!    value, since otherwise each could be waiting for the memory that the others hold.
//! 4. While over half of the budget is in use, a connection whose client stalls is closed.
//!    `resp::connection` does that.

use std::pin::pin;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, AtomicUsize, Ordering::Relaxed};

use tokio::sync::{Notify, Semaphore};

/// A connection may always hold this much of requests, and as much of replies, outside the budget.
/// So short commands never wait, and write to nothing that threads share.
const ALLOWANCE: usize = 16 << 10;
/// The budget counts in steps of this size, so that most changes don't touch it.
const STEP: usize = 16 << 10;

pub(crate) struct MemoryBudget {
    limit: usize,
    used: AtomicUsize,
    /// Its one permit is the right to overdraw, which connections get in the order that they ask.
    overdraft: Semaphore,
    /// Wakes the connections that wait for room.
    changed: Notify,
    evictions: AtomicU64,
}

impl MemoryBudget {
    pub fn new(limit: usize) -> Arc<Self> {
        Arc::new(Self {
            limit,
            used: 0.into(),
            overdraft: Semaphore::new(1),
            changed: Notify::new(),
            evictions: 0.into(),
        })
    }

    pub fn open_account(self: &Arc<Self>) -> Arc<Account> {
        Arc::new(Account {
            budget: Arc::clone(self),
            request_buffers: 0.into(),
            reply_buffers: 0.into(),
            reserved: 0.into(),
            counted: 0.into(),
            may_overdraw: false.into(),
        })
    }

    pub fn limit(&self) -> usize {
        self.limit
    }

    pub fn used(&self) -> usize {
        self.used.load(Relaxed)
    }

    /// How many connections have been closed for stalling while memory was short.
    pub fn evictions(&self) -> u64 {
        self.evictions.load(Relaxed)
    }

    pub fn count_eviction(&self) {
        self.evictions.fetch_add(1, Relaxed);
    }
}

/// The bytes that one connection holds.
///
/// Only that connection's task uses it, so nothing here races. The fields are atomic because the
/// task's futures share it, and the task can move between threads.
pub(crate) struct Account {
    budget: Arc<MemoryBudget>,
    request_buffers: AtomicUsize,
    reply_buffers: AtomicUsize,
    /// For values that are on their way, or that wait to be sent.
    reserved: AtomicUsize,
    /// This connection's part of the budget's `used`.
    counted: AtomicUsize,
    may_overdraw: AtomicBool,
}

impl Account {
    #[inline]
    pub fn set_request_buffers(&self, len: usize) {
        self.request_buffers.store(len, Relaxed);
    }

    #[inline]
    pub fn set_reply_buffers(&self, len: usize) {
        self.reply_buffers.store(len, Relaxed);
    }

    #[inline]
    pub fn reserved(&self) -> usize {
        self.reserved.load(Relaxed)
    }

    #[inline]
    pub fn held(&self) -> usize {
        self.requests() + self.replies()
    }

    #[inline]
    pub fn room_for_requests(&self) -> usize {
        self.room().max(ALLOWANCE.saturating_sub(self.requests()))
    }

    #[inline]
    pub fn room_for_replies(&self) -> usize {
        self.room().max(ALLOWANCE.saturating_sub(self.replies()))
    }

    /// For requests that are read before their turn.
    #[inline]
    pub fn room_for_requests_ahead(&self) -> usize {
        self.room_ahead().max(ALLOWANCE.saturating_sub(self.requests()))
    }

    /// For jobs, and for values that would wait behind another reply.
    #[inline]
    pub fn room_for_replies_ahead(&self) -> usize {
        self.room_ahead().max(ALLOWANCE.saturating_sub(self.replies()))
    }

    pub fn is_past_allowance(&self) -> bool {
        self.past_allowance() > 0
    }

    /// Whether this connection should be closed if its client stalls. Closing only those that are
    /// over their share isn't enough: many small ones would keep the budget full between them.
    pub fn is_evictable(&self) -> bool {
        let is_short = self.budget.used() > self.budget.limit / 2;
        self.is_over_share() || is_short && self.is_past_allowance()
    }

    fn is_over_share(&self) -> bool {
        self.is_past_allowance() && self.room() == 0
    }

    /// Takes the right to overdraw, unless another connection has it.
    pub fn try_overdraw(&self) -> bool {
        if !self.may_overdraw.load(Relaxed)
            && let Ok(permit) = self.budget.overdraft.try_acquire()
        {
            permit.forget();
            self.may_overdraw.store(true, Relaxed);
        }
        self.may_overdraw.load(Relaxed)
    }

    /// Waits until `has_room` is true, or this connection may overdraw.
    pub async fn wait_for(&self, has_room: impl Fn(&Self) -> bool) {
        let mut overdraft = pin!(self.budget.overdraft.acquire());
        loop {
            let changed = self.budget.changed.notified();
            if has_room(self) || self.try_overdraw() {
                return;
            }
            tokio::select! {
                Ok(permit) = &mut overdraft => {
                    permit.forget();
                    self.may_overdraw.store(true, Relaxed);
                    // This connection may be waiting for both a request and a value.
                    return self.budget.changed.notify_waiters();
                }
                () = changed => {}
            }
        }
    }

    /// Tells the budget what the buffers hold, and gives up an overdraft that is no longer needed.
    #[inline]
    pub fn settle(&self) {
        self.update_budget();
        if self.may_overdraw.load(Relaxed) && !self.is_over_share() {
            self.may_overdraw.store(false, Relaxed);
            self.budget.overdraft.add_permits(1);
        }
    }

    #[inline]
    fn requests(&self) -> usize {
        self.request_buffers.load(Relaxed)
    }

    #[inline]
    fn replies(&self) -> usize {
        self.reply_buffers.load(Relaxed) + self.reserved()
    }

    #[inline]
    fn past_allowance(&self) -> usize {
        self.requests().saturating_sub(ALLOWANCE) + self.replies().saturating_sub(ALLOWANCE)
    }

    #[inline]
    fn room(&self) -> usize {
        self.room_within(self.budget.limit)
    }

    #[inline]
    fn room_ahead(&self) -> usize {
        self.room_within(self.budget.limit / 4 * 3)
    }

    /// What is left of this connection's share of `limit`, which is half of what the others leave.
    #[inline]
    fn room_within(&self, limit: usize) -> usize {
        let others = self.budget.used().saturating_sub(self.counted.load(Relaxed));
        (limit.saturating_sub(others) / 2).saturating_sub(self.held())
    }

    #[inline]
    fn update_budget(&self) {
        let (old, new) = (self.counted.load(Relaxed), self.past_allowance().next_multiple_of(STEP));
        self.counted.store(new, Relaxed);
        if new > old {
            self.budget.used.fetch_add(new - old, Relaxed);
        } else if new < old {
            self.budget.used.fetch_sub(old - new, Relaxed);
            self.budget.changed.notify_waiters();
        }
    }
}

impl Drop for Account {
    fn drop(&mut self) {
        self.set_request_buffers(0);
        self.set_reply_buffers(0);
        self.settle();
    }
}

/// Bytes of an [`Account`] that are set aside for values, until this is dropped.
pub(crate) struct Reservation {
    account: Arc<Account>,
    len: AtomicUsize,
}

impl Reservation {
    /// Sets `len` bytes aside. The caller has checked that there is room.
    pub fn new(account: &Arc<Account>, len: usize) -> Self {
        let reservation = Self { account: Arc::clone(account), len: 0.into() };
        reservation.resize(len);
        reservation
    }

    pub fn account(&self) -> &Arc<Account> {
        &self.account
    }

    pub fn size(&self) -> usize {
        self.len.load(Relaxed)
    }

    pub fn resize(&self, len: usize) {
        self.account.reserved.store(self.account.reserved() - self.size() + len, Relaxed);
        self.len.store(len, Relaxed);
        self.account.update_budget();
    }
}

impl Drop for Reservation {
    fn drop(&mut self) {
        self.resize(0);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn however_many_work_ahead_the_next_replies_have_room() {
        let budget = MemoryBudget::new(256 << 20);
        let take_all = |_| {
            let account = budget.open_account();
            Reservation::new(&account, account.room_for_replies_ahead())
        };
        let held: Vec<_> = (0..1000).map(take_all).collect();
        assert_eq!(held[0].size(), 96 << 20);
        assert!(budget.open_account().room_for_replies() > seawall::MAX_VALUE_LEN);
        drop(held);
        assert_eq!(budget.used(), 0);
    }
}
