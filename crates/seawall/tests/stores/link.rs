//! When a link probes, and how long it lets a probe take.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::Duration;

use futures_util::FutureExt;
use seawall::store::StoreError;
use seawall::store::link::{Dial, Link, Pushes};
use tokio::time::{Instant, sleep};

use crate::client::context;

const SECOND: Duration = Duration::from_secs(1);

/// A dial that begins before `back_at` never ends, and any other takes `takes`.
struct Node {
    back_at: Instant,
    takes: Duration,
    /// Each dial under way holds a clone.
    dials: Arc<()>,
    most_dials: Arc<AtomicUsize>,
}

impl Dial for Node {
    type Connection = ();

    async fn dial(&self, _: Pushes) -> Result<(), StoreError> {
        let dial = self.dials.clone();
        self.most_dials.fetch_max(Arc::strong_count(&dial) - 1, Ordering::Relaxed);
        sleep(if Instant::now() < self.back_at { Duration::MAX } else { self.takes }).await;
        Ok(())
    }

    async fn heartbeat(&self, (): &()) -> Result<(), StoreError> {
        Ok(())
    }

    fn can_push((): &()) -> bool {
        false
    }
}

/// How long after its return a node is in use.
async fn recovery(outage: Duration, takes: Duration) -> Duration {
    let (began, most_dials) = (Instant::now(), Arc::new(AtomicUsize::new(0)));
    let back_at = began + outage;
    let node = Node { back_at, takes, dials: Arc::default(), most_dials: most_dials.clone() };
    let (link, first) = Link::open(node, 0, context().0);
    assert!(first.await.unwrap().is_err() && began.elapsed() <= SECOND);
    while link.session().now_or_never().expect("a call waits for a probe").is_err() {
        assert!(back_at.elapsed() < 60 * SECOND, "the node stays down");
        sleep(SECOND / 100).await;
    }
    assert!(most_dials.load(Ordering::Relaxed) <= 2);
    back_at.elapsed()
}

#[tokio::test(start_paused = true)]
async fn a_node_is_in_use_a_second_after_an_outage_of_any_length() {
    for quarters in 1..100 {
        let took = recovery(SECOND * quarters / 4, SECOND / 100).await;
        assert!(took <= SECOND, "{took:?} after {quarters} quarters of a second");
    }
}

#[tokio::test(start_paused = true)]
async fn a_dial_may_take_ten_seconds() {
    let takes = SECOND * 19 / 2;
    assert!(recovery(Duration::ZERO, takes).await < 10 * SECOND);
    assert!(recovery(25 * SECOND, takes).await < 20 * SECOND);
}
