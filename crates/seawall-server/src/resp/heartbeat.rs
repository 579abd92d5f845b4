//! Signs of life while a reply is late, so that a client can tell a long wait from a frozen server.

use std::task::Context;
use std::time::Duration;

use seawall::store::redis::resp::write_array_header;
use tokio::time::{Instant, Interval, MissedTickBehavior, interval_at};

pub(super) struct Heartbeat(Interval);

impl Heartbeat {
    pub fn every(period: Duration) -> Self {
        let mut interval = interval_at(Instant::now() + period, period);
        interval.set_missed_tick_behavior(MissedTickBehavior::Delay);
        Self(interval)
    }

    /// Writes an empty array if one is due, and tells whether it did.
    pub fn write_if_due(&mut self, cx: &mut Context<'_>, output: &mut Vec<u8>) -> bool {
        let is_due = self.0.poll_tick(cx).is_ready();
        if is_due {
            write_array_header(output, 0);
        }
        is_due
    }
}
