//! A snapshot of the server: the body of `/stats`, and the source of `/metrics`.

use std::collections::BTreeMap;
use std::sync::atomic::Ordering;
use std::time::Duration;

use serde::Serialize;
use tokio::runtime::Handle;

use crate::VERSION;
use crate::routes::Route;
use crate::service::{Alert, Service};

const HOT_KEYS: usize = 10;

/// A counter's name in `/stats` and `/metrics`, help and value.
type RouteCounter = (&'static str, &'static str, fn(&seawall::Stats) -> u64);

#[rustfmt::skip]
pub(super) const ROUTE_COUNTERS: &[RouteCounter] = &[
    ("absent_reads", "Reads of keys that don't exist.", |s| s.absent),
    ("stale_reads", "Reads answered with a value past its TTL.", |s| s.stale),
    ("loads", "Keys loaded.", |s| s.loads),
    ("leases", "Tokens given to applications.", |s| s.leases),
    ("failed_loads", "Loads that failed or timed out.", |s| s.failed_loads),
    ("origin_queries", "Queries to the origin; a batch is one.", |s| s.origin_calls),
    ("refreshes", "Loads started before a key expired, or while it was served stale.", |s| s.refreshes),
    ("failed_refreshes", "Refreshes that failed.", |s| s.failed_refreshes),
    ("shed_loads", "Loads refused to protect the origin.", |s| s.shed),
    ("invalidations", "Invalidations.", |s| s.invalidations),
    ("filter_misses", "Rows that the filter had rejected.", |s| s.filter_misses),
];

#[derive(Serialize)]
pub(super) struct Stats {
    pub version: &'static str,
    pub uptime_seconds: f64,
    pub ready: bool,
    pub reload_failed: bool,
    pub tasks: usize,
    pub connections: Connections,
    pub client_memory: ClientMemory,
    pub dropped_log_lines: u64,
    pub store: Store,
    pub local: Local,
    pub routes: Vec<RouteStats>,
    pub origins: Vec<Origin>,
    pub following: Vec<seawall_origins::follow::Status>,
    pub hot_keys: Vec<HotKey>,
    pub alerts: Vec<Alert>,
    pub alert_counts: BTreeMap<&'static str, u64>,
}

#[derive(Serialize)]
pub(super) struct Connections {
    pub open: usize,
    pub limit: usize,
    pub refused: u64,
}

#[derive(Serialize)]
pub(super) struct ClientMemory {
    pub bytes: usize,
    pub limit: usize,
    pub evicted_connections: u64,
}

#[derive(Serialize)]
pub(super) struct Store {
    pub kind: String,
    pub pushes: bool,
    pub nodes: usize,
    pub nodes_up: usize,
    pub pending_invalidations: usize,
}

#[derive(Serialize)]
pub(super) struct Local {
    pub entries: usize,
    pub bytes: usize,
}

#[derive(Serialize)]
pub(super) struct RouteStats {
    pub name: String,
    pub key: String,
    /// Whether Seawall loads it, rather than the application.
    pub has_loader: bool,
    /// By outcome. Each read has exactly one.
    pub reads: BTreeMap<&'static str, u64>,
    /// By their names in [`ROUTE_COUNTERS`].
    #[serde(flatten)]
    pub counters: BTreeMap<&'static str, u64>,
    pub filter_bytes: Option<usize>,
    pub load_seconds: f64,
    /// Upper bounds in seconds, with the loads in each bucket.
    #[serde(skip)]
    pub load_buckets: Vec<(f64, u64)>,
}

#[derive(Serialize)]
pub(super) struct Origin {
    pub name: String,
    pub running: usize,
    pub places: usize,
    pub queued: usize,
    pub breaker_open: bool,
}

#[derive(Serialize)]
pub(super) struct HotKey {
    pub key: String,
    pub reads_per_second: f64,
}

impl Stats {
    pub fn of(service: &Service) -> Self {
        let (routes, status, clients) =
            (service.routes.load(), service.wall.status(), &service.clients);
        let origins = routes.origin_stats().map(|(name, stats)| Origin {
            name,
            running: stats.running,
            places: stats.places,
            queued: stats.queued,
            breaker_open: stats.breaker_open,
        });
        let hot_keys = service.wall.hot_keys().into_iter().take(HOT_KEYS);
        Self {
            version: VERSION,
            uptime_seconds: service.uptime().as_secs_f64(),
            ready: service.is_ready(),
            reload_failed: service.reload_failed.load(Ordering::Relaxed),
            tasks: Handle::current().metrics().num_alive_tasks(),
            connections: Connections {
                open: clients.connected(),
                limit: clients.limit(),
                refused: clients.refused(),
            },
            client_memory: ClientMemory {
                bytes: service.memory.used(),
                limit: service.memory.limit(),
                evicted_connections: service.memory.evictions(),
            },
            dropped_log_lines: crate::logs::dropped_lines(),
            store: Store {
                kind: status.store.kind.to_owned(),
                pushes: status.store.pushes,
                nodes: status.store.nodes,
                nodes_up: status.store.nodes_up,
                pending_invalidations: status.pending_invalidations,
            },
            local: Local { entries: status.local_entries, bytes: status.local_bytes },
            routes: routes.iter().map(|route| RouteStats::of(route)).collect(),
            origins: origins.collect(),
            following: service.followers.statuses(),
            hot_keys: hot_keys
                .map(|hot| HotKey { key: hot.key, reads_per_second: hot.reads_per_second })
                .collect(),
            alerts: service.alerts.recent(),
            alert_counts: service.alerts.counts(),
        }
    }
}

impl RouteStats {
    fn of(route: &Route) -> Self {
        let stats = route.cache.stats();
        let seconds = |bound: Duration| {
            if bound == Duration::MAX { f64::INFINITY } else { bound.as_secs_f64() }
        };
        Self {
            name: route.name.clone(),
            key: route.template.clone(),
            has_loader: route.loads,
            reads: BTreeMap::from([
                ("local_hit", stats.local_hits),
                ("store_hit", stats.store_hits),
                ("loaded", stats.loaded_reads),
                ("filtered", stats.filtered),
                ("miss", stats.uncached),
                ("default", stats.defaults),
                ("error", stats.errors),
            ]),
            counters: ROUTE_COUNTERS
                .iter()
                .map(|&(name, _, count)| (name, count(&stats)))
                .collect(),
            filter_bytes: stats.filter_bytes,
            load_seconds: stats.load_latency.sum.as_secs_f64(),
            load_buckets: stats
                .load_latency
                .buckets
                .iter()
                .map(|&(bound, count)| (seconds(bound), count))
                .collect(),
        }
    }
}
