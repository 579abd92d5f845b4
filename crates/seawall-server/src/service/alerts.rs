//! What has gone wrong lately, for the metrics and the status page.

use std::collections::{BTreeMap, VecDeque};

use parking_lot::Mutex;
use seawall::Event;
use serde::Serialize;
use tokio::sync::broadcast::{Receiver, error::RecvError};

const RECENT: usize = 50;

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
