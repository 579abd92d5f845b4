//! `/metrics`, for Prometheus. No label holds a key.

use std::fmt;

use prometheus_client::collector::Collector;
use prometheus_client::encoding::{DescriptorEncoder, NoLabelSet};
use prometheus_client::metrics::MetricType::{self, Counter, Gauge, Histogram};
use prometheus_client::registry::Registry;
use seawall_origins::follow;

use super::stats::{Origin, ROUTE_COUNTERS, RouteStats, Stats};

pub(super) const CONTENT_TYPE: &str = "application/openmetrics-text; version=1.0.0; charset=utf-8";

/// A metric's name after `seawall_`, type, help and value.
type Metric<T> = (&'static str, MetricType, &'static str, fn(&T) -> u64);

#[rustfmt::skip]
const SERVER_METRICS: &[Metric<Stats>] = &[
    ("ready", Gauge, "1 after the warm-up, until a stop.", |s| s.ready.into()),
    ("reload_failed", Gauge, "1 while the last reload has failed.", |s| s.reload_failed.into()),
    ("tasks", Gauge, "Tasks alive: connections, loads and upkeep.", |s| s.tasks as u64),
    ("connections", Gauge, "Open Redis-protocol connections.", |s| s.connections.open as u64),
    ("connections_limit", Gauge, "The most connections allowed.", |s| s.connections.limit as u64),
    ("refused_connections", Counter, "Connections refused at the limit.", |s| s.connections.refused),
    ("client_memory_bytes", Gauge, "Memory of requests and replies.", |s| s.client_memory.bytes as u64),
    ("client_memory_limit_bytes", Gauge, "The setting client_memory.", |s| s.client_memory.limit as u64),
    ("evicted_connections", Counter, "Connections closed for stalling while memory was short.", |s| s.client_memory.evicted_connections),
    ("dropped_log_lines", Counter, "Log lines that standard error didn't take.", |s| s.dropped_log_lines),
    ("store_nodes", Gauge, "Nodes of the store.", |s| s.store.nodes as u64),
    ("store_nodes_up", Gauge, "Nodes of the store that answer.", |s| s.store.nodes_up as u64),
    ("store_pushes", Gauge, "1 if the store pushes invalidations.", |s| s.store.pushes.into()),
    ("pending_invalidations", Gauge, "Invalidations being retried.", |s| s.store.pending_invalidations as u64),
    ("local_entries", Gauge, "Entries in the local tier.", |s| s.local.entries as u64),
    ("local_bytes", Gauge, "Memory of the local tier.", |s| s.local.bytes as u64),
];

#[rustfmt::skip]
const ORIGIN_METRICS: &[Metric<Origin>] = &[
    ("origin_running", Gauge, "Loads running, or leased.", |o| o.running as u64),
    ("origin_places", Gauge, "This server's part of the fleet's places.", |o| o.places as u64),
    ("origin_queued", Gauge, "Loads waiting for their turn.", |o| o.queued as u64),
    ("origin_breaker_open", Gauge, "1 while the breaker is open.", |o| o.breaker_open.into()),
];

#[rustfmt::skip]
const FOLLOW_METRICS: &[Metric<follow::Status>] = &[
    ("follow_leader", Gauge, "1 on the server that follows the origin.", |f| f.is_leader.into()),
    ("follow_stalled", Gauge, "1 while the lag is over follow_lag.", |f| f.is_stalled.into()),
    ("follow_last_gap_timestamp_seconds", Gauge, "When a gap was last healed by clearing, or 0.", |f| f.last_gap.unwrap_or(0)),
    ("follow_gaps", Counter, "Gaps that this server healed by clearing.", |f| f.gaps),
    ("follow_rows", Counter, "Changed rows that this server turned into keys.", |f| f.rows),
    ("follow_keys", Counter, "Keys and row tags that its follower invalidated.", |f| f.keys),
    ("follow_clears", Counter, "Clears by its follower, of a route or a table's row tags.", |f| f.clears),
];

pub(super) fn render(stats: Stats) -> String {
    let mut registry = Registry::with_prefix("seawall");
    registry.register_collector(Box::new(Metrics(stats)));
    let mut text = String::new();
    prometheus_client::encoding::text::encode(&mut text, &registry)
        .expect("writing to a String can't fail");
    text
}

struct Metrics(Stats);

impl Collector for Metrics {
    fn encode(&self, mut encoder: DescriptorEncoder<'_>) -> fmt::Result {
        let (stats, out) = (&self.0, &mut encoder);
        write_metric(
            out,
            ("build_info", Gauge, "The version, as a label."),
            [([("version", stats.version)], 1)],
        )?;
        for &(name, kind, help, value) in SERVER_METRICS {
            write_metric(out, (name, kind, help), [([], value(stats))])?;
        }
        let alerts = stats.alert_counts.iter().map(|(&kind, &count)| ([("kind", kind)], count));
        write_metric(out, ("alerts", Counter, "Alerts, after rate limiting."), alerts)?;

        let reads = stats.routes.iter().flat_map(|route| {
            route
                .reads
                .iter()
                .map(|(&outcome, &count)| ([("route", &*route.name), ("outcome", outcome)], count))
        });
        write_metric(
            out,
            ("reads", Counter, "Reads, by the tier that answered or by what went wrong."),
            reads,
        )?;
        let routes = || stats.routes.iter().map(|route| ([("route", &*route.name)], route));
        for &(name, help, _) in ROUTE_COUNTERS {
            write_metric(
                out,
                (name, Counter, help),
                routes().map(|(label, it)| (label, it.counters[name])),
            )?;
        }
        write_metric(
            out,
            ("filter_bytes", Gauge, "Memory of the filter; 0 while it rejects nothing."),
            routes().map(|(label, it)| (label, it.filter_bytes.unwrap_or(0) as u64)),
        )?;
        for &(name, kind, help, value) in ORIGIN_METRICS {
            write_metric(
                out,
                (name, kind, help),
                stats.origins.iter().map(|it| ([("origin", &*it.name)], value(it))),
            )?;
        }
        let following = || stats.following.iter().map(|it| ([("origin", &*it.origin)], it));
        for &(name, kind, help, value) in FOLLOW_METRICS {
            write_metric(
                out,
                (name, kind, help),
                following().map(|(label, it)| (label, value(it))),
            )?;
        }
        let help = "The age of the latest proof that all changes are invalidated.";
        let mut lag = out.encode_descriptor("follow_lag_seconds", help, None, Gauge)?;
        following()
            .try_for_each(|(label, it)| lag.encode_family(&label)?.encode_gauge(&it.lag_seconds))?;

        let mut latency = out.encode_descriptor(
            "load_duration_seconds",
            "How long the origin took.",
            None,
            Histogram,
        )?;
        stats.routes.iter().try_for_each(
            |RouteStats { name, load_seconds, load_buckets, .. }| {
                let count = load_buckets.iter().map(|(_, count)| count).sum();
                let labels = [("route", name.as_str())];
                latency.encode_family(&labels)?.encode_histogram::<NoLabelSet>(
                    *load_seconds,
                    count,
                    load_buckets,
                    None,
                )
            },
        )
    }
}

impl fmt::Debug for Metrics {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("Metrics")
    }
}

/// Writes one metric, with a sample for each set of labels.
fn write_metric<'a, const LABELS: usize>(
    out: &mut DescriptorEncoder<'_>,
    (name, kind, help): (&str, MetricType, &str),
    samples: impl IntoIterator<Item = ([(&'a str, &'a str); LABELS], u64)>,
) -> fmt::Result {
    let mut family = out.encode_descriptor(name, help, None, kind)?;
    samples.into_iter().try_for_each(|(labels, value)| {
        let write = |sample: &mut prometheus_client::encoding::MetricEncoder<'_>| match kind {
            Counter => sample.encode_counter::<NoLabelSet, _, u64>(&value, None),
            _ => sample.encode_gauge(&value),
        };
        if LABELS == 0 { write(&mut family) } else { write(&mut family.encode_family(&labels)?) }
    })
}
