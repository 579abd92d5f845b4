//! What has gone wrong lately, for the metrics and the status page.

use std::collections::{BTreeMap, HashMap, VecDeque};
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use seawall::Event;
use serde::Serialize;
use tokio::sync::broadcast::{Receiver, error::RecvError};

const RECENT: usize = 50;
/// How long the log says no more about one unsupported command.
const QUIET_FOR: Duration = Duration::from_secs(60);

#[derive(Clone, Serialize)]
pub(crate) struct Alert {
    pub time: String,
    pub kind: &'static str,
    pub message: String,
}

#[derive(Default)]
pub(crate) struct Alerts {
    recent: Mutex<VecDeque<Alert>>,
    counts: Mutex<BTreeMap<&'static str, u64>>,
    /// When each message about an unsupported command was last logged.
    unsupported: Mutex<HashMap<String, Instant>>,
}

impl Alerts {
    /// Records the library's events, which it has already logged.
    pub async fn record_events(&self, mut events: Receiver<Event>) {
        loop {
            match events.recv().await {
                Ok(event) => self.record(event.kind(), event.to_string()),
                Err(RecvError::Lagged(_)) => {}
                Err(RecvError::Closed) => return,
            }
        }
    }

    /// Logs and records that a client was refused with `-UNSUPPORTED`, since many catch every error.
    pub fn report_unsupported(&self, message: &str) {
        let mut logged = self.unsupported.lock();
        logged.retain(|_, at| at.elapsed() < QUIET_FOR);
        if !logged.contains_key(message) {
            logged.insert(message.to_owned(), Instant::now());
            let (kind, message) =
                ("unsupported_command", format!("a client got UNSUPPORTED: {message}"));
            tracing::warn!(kind, "{message}");
            self.record(kind, message);
        }
    }

    pub fn record(&self, kind: &'static str, message: String) {
        *self.counts.lock().entry(kind).or_default() += 1;
        let mut recent = self.recent.lock();
        recent.truncate(RECENT - 1);
        recent.push_front(Alert { time: format!("{:.0}", jiff::Timestamp::now()), kind, message });
    }

    /// Newest first.
    pub fn recent(&self) -> Vec<Alert> {
        self.recent.lock().iter().cloned().collect()
    }

    pub fn counts(&self) -> BTreeMap<&'static str, u64> {
        self.counts.lock().clone()
    }
}
