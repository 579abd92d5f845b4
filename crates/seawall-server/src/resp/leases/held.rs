//! The leases that one connection holds. They are renewed until it closes.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use seawall::{Lease, LeaseToken};
use tokio::time::{Instant, sleep};

/// A client that has pipelined leases, and then sends nothing for this long, is taken to be blocked.
const SILENCE: Duration = Duration::from_millis(1500);

#[derive(Clone, Default)]
pub(in crate::resp) struct Leases(Arc<Mutex<Held>>);

#[derive(Default)]
struct Held {
    /// Each with its key.
    by_token: HashMap<LeaseToken, (String, Lease)>,
    /// When this many are held, those that have timed out or ended on another connection are removed.
    sweep_at: usize,
    /// Why no more are kept, once the connection has begun to close.
    refusal: Option<&'static str>,
    /// The requests for leases that have no reply yet.
    unanswered: usize,
    habit: Habit,
    /// When the client last got a token, or sent anything while it waited for one.
    last_active: Option<Instant>,
}

/// What the client has been seen to do. It only ever moves down this list.
#[derive(Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
enum Habit {
    #[default]
    OneAtATime,
    /// It asks for a lease before the last request has its reply.
    Pipelines,
    /// It also ends leases meanwhile, so it doesn't wait for every reply before it acts.
    Multiplexes,
}

/// Counts a request as unanswered, until it is dropped.
pub(super) struct Asking(pub Leases);

impl Drop for Asking {
    fn drop(&mut self) {
        self.0.0.lock().unanswered -= 1;
    }
}

impl Leases {
    /// Keeps no lease that is won from now on, for a connection that is about to close. Otherwise:
    ///
    /// 1. This client gets a token, and starts to load.
    /// 2. The connection closes, which releases the lease.
    /// 3. The next waiter gets it, and loads too.
    pub fn refuse_more(&self, reason: &'static str) {
        self.0.lock().refusal = Some(reason);
    }

    pub fn release_all(&self) {
        self.0.lock().by_token.clear();
    }

    /// Notes that the client has sent something.
    #[inline]
    pub fn note_input(&self) {
        let mut held = self.0.lock();
        if held.unanswered > 0 {
            held.last_active = Some(Instant::now());
        }
    }

    pub(super) fn begin_asking(&self) -> Asking {
        let mut held = self.0.lock();
        if held.unanswered > 0 {
            held.habit = held.habit.max(Habit::Pipelines);
        }
        (held.unanswered, held.last_active) = (held.unanswered + 1, Some(Instant::now()));
        Asking(self.clone())
    }

    /// Keeps the lease and gives its token, or releases it and says why.
    pub(super) fn hold(&self, key: &str, lease: Lease) -> Result<LeaseToken, &'static str> {
        let mut held = self.0.lock();
        if let Some(reason) = held.refusal {
            return Err(reason);
        }
        if held.by_token.len() >= held.sweep_at {
            held.by_token.retain(|_, (_, lease)| !lease.is_finished());
            held.sweep_at = 2 * held.by_token.len();
        }
        let token = *lease.token();
        held.by_token.insert(token, (key.to_owned(), lease));
        held.last_active = Some(Instant::now());
        Ok(token)
    }

    /// Gives up a lease that the client is ending, with its key, if this connection holds it.
    pub(super) fn take(&self, token: LeaseToken) -> Option<(String, Lease)> {
        let mut held = self.0.lock();
        let lease = held.by_token.remove(&token)?;
        if held.unanswered > 0 && held.habit == Habit::Pipelines {
            held.habit = Habit::Multiplexes;
        }
        Some(lease)
    }

    /// Returns once the client seems to be waiting for its other replies before it ends its leases.
    ///
    /// A client that is shared by callers with slow loads looks the same at first, so only time
    /// can tell them apart.
    pub(super) async fn until_client_is_blocked(&self) {
        loop {
            match self.silence() {
                Some(silence) if silence >= SILENCE => return,
                silence => sleep(SILENCE - silence.unwrap_or_default()).await,
            }
        }
    }

    /// `None` unless the client may be blocked while it holds a lease.
    fn silence(&self) -> Option<Duration> {
        let held = self.0.lock();
        let holds_any = || held.by_token.values().any(|(_, lease)| !lease.is_finished());
        held.last_active
            .filter(|_| held.habit == Habit::Pipelines && holds_any())
            .map(|at| at.elapsed())
    }
}
