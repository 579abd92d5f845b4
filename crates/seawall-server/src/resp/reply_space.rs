//! The memory of one read's values, from when they are asked for until they are sent.
//!
//! A value's length is unknown until it arrives. If there is no room for it then, the read drops
//! it, waits until its reply is the next to be sent and there is room, and reads again.

use std::sync::Arc;

use tokio_util::sync::CancellationToken;

use crate::routes::Window;
use crate::service::{Account, Reservation};

pub(super) struct ReplySpace {
    reservation: Reservation,
    /// Fires when every earlier reply has been sent.
    next: CancellationToken,
}

/// A read has dropped what it had, and must run again when its reply is next.
pub(super) struct ReadAgain {
    /// The bytes that it needs then.
    pub len: usize,
}

impl ReplySpace {
    pub fn new(account: &Arc<Account>) -> Arc<Self> {
        Arc::new(Self { reservation: Reservation::new(account, 0), next: CancellationToken::new() })
    }

    pub fn account(&self) -> &Arc<Account> {
        self.reservation.account()
    }

    pub fn mark_as_next(&self) {
        self.next.cancel();
    }

    pub fn is_next(&self) -> bool {
        self.next.is_cancelled()
    }

    pub async fn wait_until_next(&self) {
        self.next.cancelled().await;
    }

    /// Makes the space `len` bytes in all, if there is room.
    pub fn try_resize(&self, len: usize) -> bool {
        let (account, growth) = (self.account(), len.saturating_sub(self.reservation.size()));
        let room = if self.is_next() {
            account.room_for_replies()
        } else {
            account.room_for_replies_ahead().min(Window::BUDGET.saturating_sub(account.reserved()))
        };
        let fits = growth <= room;
        if fits {
            self.reservation.resize(len);
        }
        fits
    }

    pub fn release(&self) {
        self.reservation.resize(0);
    }

    /// Makes room for the only value of a reply. The next reply may overdraw for it.
    pub fn keep(&self, value: Option<&Vec<u8>>) -> Result<(), ReadAgain> {
        self.keep_len(value.map_or(0, Vec::len))
    }

    /// [`keep`](Self::keep), for values that can't be sent apart.
    pub fn keep_len(&self, len: usize) -> Result<(), ReadAgain> {
        if !self.try_resize(len) {
            if !(self.is_next() && self.account().try_overdraw()) {
                return Err(ReadAgain { len });
            }
            self.reservation.resize(len);
        }
        Ok(())
    }

    /// Waits until this reply is next and `len` bytes can be had, and makes the space that size.
    pub async fn wait_for(&self, len: usize) {
        self.release();
        self.wait_until_next().await;
        // Boxed, so that the many reads that never wait are small.
        Box::pin(self.account().wait_for(|account| len <= account.room_for_replies())).await;
        self.reservation.resize(len);
    }

    /// Runs `read` until it has been able to keep its result.
    pub async fn read<T, F>(&self, read: impl Fn() -> F) -> T
    where
        F: Future<Output = Result<T, ReadAgain>>,
    {
        loop {
            match read().await {
                Ok(result) => return result,
                Err(ReadAgain { len }) => self.wait_for(len).await,
            }
        }
    }
}
