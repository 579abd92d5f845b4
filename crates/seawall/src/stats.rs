//! Counters that threads can bump without sharing a cache line.

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::Duration;

use parking_lot::Mutex;
use thread_local::ThreadLocal;

const LATENCY_BOUNDS_MS: [u64; 13] = [1, 2, 5, 10, 25, 50, 100, 250, 500, 1000, 2500, 5000, 10_000];

macro_rules! counters {
    ($($(#[$doc:meta])* $field:ident: $counter:ident,)*) => {
        /// One cache's counts in this process, since it was built.
        ///
        /// Each read is counted in exactly one of the first seven fields.
        #[derive(Clone, Debug, Default, PartialEq, Eq)]
        #[non_exhaustive]
        pub struct Stats {
            $($(#[$doc])* pub $field: u64,)*
            /// How long calls to the origin took.
            pub load_latency: Histogram,
            /// The filter's size, while it is able to reject keys.
            pub filter_bytes: Option<usize>,
        }

        #[derive(Clone, Copy)]
        pub(crate) enum Count {
            $($counter,)*
        }

        const COUNTERS: usize = [$(Count::$counter),*].len();

        impl Counters {
            pub fn snapshot(&self, filter_bytes: Option<usize>) -> Stats {
                let load_latency = self.latency.lock().clone();
                Stats { $($field: self.total(Count::$counter),)* load_latency, filter_bytes }
            }
        }
    };
}

counters! {
    /// Reads answered by the local tier.
    local_hits: LocalHit,
    /// Reads answered by the store, perhaps after another process's load.
    store_hits: StoreHit,
    /// Reads answered by a load in this process.
    loaded_reads: LoadedRead,
    /// Reads that the filter rejected.
    filtered: Filtered,
    /// Reads answered with the default.
    defaults: Default,
    /// Reads that gave [`Error::NotCached`](crate::Error::NotCached).
    uncached: Uncached,
    /// Reads that gave any other error.
    errors: Error,
    /// Reads that found the key absent, in a tier or at the origin.
    absent: Absent,
    /// Reads given a value past its TTL.
    stale: Stale,
    /// Keys loaded, or tried.
    loads: Load,
    /// Leases given to applications. A read that gets one without a value is counted when it ends.
    leases: Lease,
    /// Loads that failed or timed out.
    failed_loads: FailedLoad,
    /// Calls to the loader. A batch is one call.
    origin_calls: OriginCall,
    /// Loads that ran while the old value was served.
    refreshes: Refresh,
    /// Those of them that failed.
    failed_refreshes: FailedRefresh,
    /// Loads refused by the concurrency cap or the breaker.
    shed: Shed,
    /// Keys invalidated.
    invalidations: Invalidation,
    /// Rows that existed although the filter rejected them.
    filter_misses: FilterMiss,
}

/// Durations, counted in buckets.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Histogram {
    /// Each bucket's upper bound and its own count. The last bound is [`Duration::MAX`].
    pub buckets: Vec<(Duration, u64)>,
    /// All the durations together.
    pub sum: Duration,
}

impl Default for Histogram {
    fn default() -> Self {
        let bounds = LATENCY_BOUNDS_MS.map(Duration::from_millis).into_iter();
        let buckets = bounds.chain([Duration::MAX]).map(|bound| (bound, 0)).collect();
        Self { buckets, sum: Duration::ZERO }
    }
}

#[derive(Default)]
#[repr(align(128))]
struct Stripe([AtomicU64; COUNTERS]);

#[derive(Default)]
pub(crate) struct Counters {
    stripes: ThreadLocal<Stripe>,
    latency: Mutex<Histogram>,
}

impl Counters {
    /// Gives a number that grows by one with each such call on this thread, to sample by.
    #[inline]
    pub fn count(&self, counter: Count) -> u64 {
        self.add(counter, 1)
    }

    #[inline]
    pub fn add(&self, counter: Count, amount: u64) -> u64 {
        // Only this thread writes it, so it needs no locked instruction.
        let count = &self.stripes.get_or_default().0[counter as usize];
        let before = count.load(Relaxed);
        count.store(before + amount, Relaxed);
        before
    }

    pub fn origin_call(&self, took: Duration) {
        self.count(Count::OriginCall);
        let mut latency = self.latency.lock();
        let bucket = latency.buckets.partition_point(|&(bound, _)| bound < took);
        latency.buckets[bucket].1 += 1;
        latency.sum += took;
    }

    fn total(&self, counter: Count) -> u64 {
        self.stripes.iter().map(|stripe| stripe.0[counter as usize].load(Relaxed)).sum()
    }
}
