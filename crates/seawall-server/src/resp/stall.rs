//! Times a client that is in the middle of a request, or has replies to read, and does neither.

use std::pin::Pin;
use std::task::{Context, Poll, ready};
use std::time::Duration;

use tokio::time::{Instant, Sleep, sleep};

/// A client that has stalled for this long is closed.
pub(super) const STALL_DEADLINE: Duration = Duration::from_secs(60);
/// How often a stalled client is checked for holding memory that is short.
const TICK: Duration = Duration::from_secs(2);

/// When the stall began, and its next tick. Boxed, as most connections never stall.
#[derive(Default)]
pub(super) struct StallTimer(Option<(Instant, Pin<Box<Sleep>>)>);

impl StallTimer {
    /// Ends the stall, if there is one.
    #[inline]
    pub fn reset(&mut self) {
        self.0 = None;
    }

    /// Begins a stall, if there is none. At each tick, gives how long it has lasted.
    pub fn poll_tick(&mut self, cx: &mut Context<'_>) -> Poll<Duration> {
        let (began, tick) = self.0.get_or_insert_with(|| (Instant::now(), Box::pin(sleep(TICK))));
        ready!(tick.as_mut().poll(cx));
        tick.as_mut().reset(Instant::now() + TICK);
        // The task must be woken for the next tick too.
        let _ = tick.as_mut().poll(cx);
        Poll::Ready(began.elapsed())
    }
}
