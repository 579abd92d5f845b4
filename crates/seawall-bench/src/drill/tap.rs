//! A relay to Redis that counts invalidation pushes, of which Redis keeps no count.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use seawall_testkit::Link;

pub struct Tap {
    pub link: Link,
    pushes: Arc<AtomicU64>,
}

impl Tap {
    pub async fn to(target: u16) -> Self {
        let pushes = Arc::<AtomicU64>::default();
        let shared = pushes.clone();
        Self { link: Link::tapped(target, move || counter(shared.clone())).await, pushes }
    }

    pub fn pushes(&self) -> f64 {
        self.pushes.load(Relaxed) as f64
    }
}

/// Counts on one connection, where a line may arrive in pieces.
fn counter(pushes: Arc<AtomicU64>) -> impl FnMut(&[u8]) {
    let mut line = Vec::new();
    move |bytes| {
        for piece in bytes.split_inclusive(|&byte| byte == b'\n') {
            line.extend_from_slice(piece);
            if line.ends_with(b"\n") {
                pushes.fetch_add(u64::from(line == b"invalidate\r\n"), Relaxed);
                line.clear();
            }
        }
    }
}
