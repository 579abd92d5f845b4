"""A cache that protects its database.

>>> import seawall
>>> wall = seawall.Seawall()  # or Seawall("redis://127.0.0.1"), for a fleet
>>> @wall.cached(ttl=300)
... def name(id: int) -> str | None:
...     return f"Product {id}"
>>> name(42)
'Product 42'
>>> name.invalidate(42)
"""

from ._cached import AsyncCached, Cached
from ._loads import depends_on, depends_on_for, expires_in, without_inheriting
from ._native import SetupError, StoreUnavailable, Unavailable
from ._reports import Explanation, HotKey, OriginStats, Stats, Status, Warmed
from ._wall import Origin, Seawall

__all__ = [
    "AsyncCached",
    "Cached",
    "Explanation",
    "HotKey",
    "Origin",
    "OriginStats",
    "Seawall",
    "SetupError",
    "Stats",
    "Status",
    "StoreUnavailable",
    "Unavailable",
    "Warmed",
    "depends_on",
    "depends_on_for",
    "expires_in",
    "without_inheriting",
]
