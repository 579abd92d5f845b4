"""What Seawall tells of itself. Counts are this process's, and times are in seconds."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Literal


@dataclass(frozen=True)
class Stats:
    """One cache's counts. Each read is in exactly one of the first seven."""

    local_hits: int
    store_hits: int
    loaded_reads: int
    filtered: int
    defaults: int
    uncached: int
    errors: int
    absent: int
    stale: int
    loads: int
    failed_loads: int
    origin_calls: int
    refreshes: int
    failed_refreshes: int
    shed: int
    invalidations: int
    filter_misses: int
    load_seconds: float
    filter_bytes: int | None
    """The filter's size, while it is able to reject keys."""


@dataclass(frozen=True)
class OriginStats:
    running: int
    queued: int
    places: int
    """The most loads that this process may run now: its part of the fleet's."""
    breaker_open: bool


@dataclass(frozen=True)
class Status:
    store: str
    nodes: int
    nodes_up: int
    pushes: bool
    """Whether the store reports changes. If not, local copies live for `max_lag`."""
    redlock_servers: int
    redlock_servers_up: int
    pending_invalidations: int
    local_entries: int
    local_bytes: int


@dataclass(frozen=True)
class HotKey:
    key: str
    reads_per_second: float


@dataclass(frozen=True)
class Explanation:
    state: Literal["fresh", "stale", "absent", "failed", "unreadable", "missing", "set"]
    life: float | None
    """What is left of its TTL."""
    loading: bool
    local: bool
    rejected_by_filter: bool


@dataclass
class Warmed:
    found: int = 0
    absent: int = 0
    failed: int = 0
    first_error: Exception | None = None
