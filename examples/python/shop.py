"""Reads through Seawall with redis-py.

Start the server as examples/shop.toml says, then:

    pip install redis
    python examples/python/shop.py
"""

import json
import os
import time
from collections.abc import Callable
from contextvars import ContextVar
from typing import cast

import redis

port = int(os.environ.get("SEAWALL_PORT", "6479"))
# A read can wait for a load, so allow more than the route's `wait` (10 s).
pool = redis.BlockingConnectionPool(
    max_connections=10, host="127.0.0.1", port=port, decode_responses=True, socket_timeout=15
)
shared = redis.Redis(connection_pool=pool)
# While a loader runs: its connection, and its token.
loading: ContextVar[tuple[redis.Redis, str] | None] = ContextVar("loading", default=None)


def get(key: str) -> str | None:
    """A plain read, which a loader may make too."""
    if outer := loading.get():
        return cast("str | None", outer[0].execute_command("SW.GET", key, "WITHIN", outer[1]))
    return cast("str | None", shared.get(key))


def remember(key: str, load: Callable[[], str | None]) -> str | None:
    """Gives the key's value. However many processes miss it, one calls `load`."""
    if outer := loading.get():
        return remember_on(outer[0], key, load, "WITHIN", outer[1])
    # One connection serves from the lease to the fill, and every read between them. If it went back
    # to the pool, callers who wait for this load could take them all, and leave none for the fill.
    with shared.client() as connection:
        return remember_on(connection, key, load)


def remember_on(connection: redis.Redis, key: str, load: Callable[[], str | None], *within: str) -> str | None:
    value: str | None
    value, token = connection.execute_command("SW.LEASE", key, *within)
    if token is None:
        return value
    entered = loading.set((connection, token))
    try:
        fresh = load()
    except (ConnectionError, TimeoutError):
        # The origin's own failure counts towards its breaker. The reply is a stale value, or an error.
        return cast("str | None", connection.execute_command("SW.FAIL", key, token, "ORIGIN"))
    except BaseException:
        # Any other is this caller's own, so the next caller loads.
        connection.execute_command("SW.RELEASE", key, token)
        raise
    finally:
        loading.reset(entered)
    connection.execute_command(*(("SW.ABSENT", key, token) if fresh is None else ("SW.FILL", key, token, fresh)))
    return fresh


# Stands for a slow service of your own.
rates = {"EUR": "0.92"}
service_is_up = True


def rate(currency: str) -> str | None:
    def load() -> str | None:
        if not service_is_up:
            raise ConnectionError("the rate service is down")
        print(f"loading {currency}")
        return rates.get(currency)

    return remember(f"rate:{currency}", load)


# A route: Seawall queries the database, and a row arrives as JSON.
for product_id in (1, 999):
    row = get(f"product:{product_id}")
    print(f"product {product_id}:", "none" if row is None else json.loads(row)["name"])

# Your own loader: the second read doesn't load.
print("rate:", rate("EUR"))
print("rate:", rate("EUR"))

# Write first, then invalidate. A product's row is no different: commit, then DEL product:1.
rates["EUR"] = "0.95"
shared.delete("rate:EUR")
print("after the write:", rate("EUR"))

# An outage: an expired value is still served, and without one there is an error, never "none".
service_is_up = False
time.sleep(2.1)
print("in the outage:", rate("EUR"))
try:
    rate("JPY")
except redis.ResponseError:  # our own load failed, or another caller's did
    print("never cached: unavailable")
shared.delete("rate:EUR")
