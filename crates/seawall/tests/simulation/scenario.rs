//! One mix of features: the store's shape and the cache's options.

use std::time::Duration;

use seawall_testkit::history::Promises;

use crate::ms;
use crate::network::Shape;

pub const FOLLOW_LAG: Duration = Duration::from_secs(5);

#[derive(Clone, Debug)]
pub struct Scenario {
    pub shape: Shape,
    pub keys: usize,
    pub max_lag: Duration,
    pub ttl: Duration,
    pub strict: bool,
    pub stale_while_refresh: Duration,
    pub stale_if_error: Duration,
    pub keep_warm: Duration,
    pub batched: bool,
    pub filter: bool,
    /// Whether the cache needs a proof to serve what is older than [`FOLLOW_LAG`].
    pub followed: bool,
    pub local: bool,
    pub spread: usize,
    pub cap: usize,
    pub fleet_cap: usize,
    /// Whether readers load for themselves, under leases.
    pub leased: bool,
    /// Whether a load names its tag once it has read its row. Otherwise the key has the tag.
    pub dependent: bool,
    pub timeout: Duration,
    /// The longest that a healthy load takes.
    pub load: Duration,
}

pub fn pick<T: Copy>(options: &[T]) -> T {
    options[fastrand::usize(..options.len())]
}

impl Scenario {
    /// The default options.
    pub fn plain(shape: Shape) -> Self {
        Self {
            shape,
            keys: 100,
            max_lag: ms(2000),
            ttl: ms(60_000),
            strict: false,
            stale_while_refresh: Duration::ZERO,
            stale_if_error: Duration::ZERO,
            keep_warm: Duration::ZERO,
            batched: false,
            filter: false,
            followed: false,
            local: true,
            spread: 1,
            cap: 8,
            fleet_cap: 64,
            leased: false,
            dependent: false,
            timeout: ms(10_000),
            load: ms(20),
        }
    }

    pub fn random() -> Self {
        let shape = pick(&[Shape::REDIS, Shape::REDIS, Shape::PROXY, Shape::MEMCACHED]);
        let strict = fastrand::u8(..5) == 0;
        let unless_strict = |one_in| !strict && fastrand::u8(..one_in) == 0;
        let span_if = |on: bool| ms(u64::from(on) * pick(&[3000, 60_000]));
        let spread = if unless_strict(6) { 3 } else { 1 };
        Self {
            shape: Shape { nodes: pick(&[1, 3]), delay: pick(&[0, 1, 5]), ..shape },
            keys: pick(&[1, 3, 8]),
            max_lag: ms(pick(&[500, 2000, 2000])),
            ttl: ms(pick(&[1000, 4000, 60_000, 60_000])),
            strict,
            stale_while_refresh: span_if(unless_strict(3)),
            stale_if_error: span_if(unless_strict(3)),
            keep_warm: span_if(fastrand::u8(..6) == 0),
            batched: fastrand::bool(),
            filter: unless_strict(3),
            followed: false,
            local: spread == 1 && fastrand::u8(..6) > 0,
            spread,
            cap: pick(&[2, 8]),
            fleet_cap: pick(&[2, 4, 64]),
            leased: fastrand::u8(..4) == 0,
            dependent: fastrand::u8(..3) == 0,
            timeout: ms(5000),
            load: ms(pick(&[0, 10, 150])),
        }
    }

    pub fn promises(&self) -> Promises {
        let slack = ms(50 + 40 * self.shape.delay);
        // Absence lasts 30 s at most, jitter takes a tenth, and a refresh is due a fifth early.
        let fresh_for = self.ttl.min(ms(30_000)).mul_f64(0.9 * 0.8);
        Promises {
            strict: self.strict,
            max_lag: self.max_lag,
            ttl: self.ttl,
            fresh_for: fresh_for.saturating_sub(2 * self.shape.tick + slack),
            stale_while_refresh: self.stale_while_refresh,
            stale_if_error: self.stale_if_error,
            wait: self.timeout,
            cap: self.cap,
            fleet_cap: self.fleet_cap,
            slack,
        }
    }
}
