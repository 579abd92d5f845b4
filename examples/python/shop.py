"""Reads through Seawall with redis-py.

Start the server as examples/shop.toml says, then:

    pip install redis
    python examples/python/shop.py
"""

import json
import os
import time
from collections.abc import Callable

import redis

port = int(os.environ.get("SEAWALL_PORT", "6479"))
# A read can wait for a load, so allow more than the route's `wait` (10 s).
cache = redis.Redis(host="127.0.0.1", port=port, decode_responses=True, socket_timeout=15)


def remember(key: str, load: Callable[[], str | None]) -> str | None:
    """Gives the key's value. However many processes miss it, one calls `load`."""
    value: str | None
    value, token = cache.execute_command("SW.LEASE", key)
    if token is None:
        return value
    try:
        fresh = load()
    except Exception:
        cache.execute_command("SW.FAIL", key, token)
        if value is None:
            raise
        return value  # stale, and better than an error
    cache.execute_command(*(("SW.ABSENT", key, token) if fresh is None else ("SW.FILL", key, token, fresh)))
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
    row = cache.get(f"product:{product_id}")
    print(f"product {product_id}:", "none" if row is None else json.loads(row)["name"])

# Your own loader: the second read doesn't load.
print("rate:", rate("EUR"))
print("rate:", rate("EUR"))

# Write first, then invalidate. A product's row is no different: commit, then DEL product:1.
rates["EUR"] = "0.95"
cache.delete("rate:EUR")
print("after the write:", rate("EUR"))

# An outage: an expired value is still served, and without one there is an error, never "none".
service_is_up = False
time.sleep(2.1)
print("in the outage:", rate("EUR"))
try:
    rate("JPY")
except (ConnectionError, redis.ResponseError):  # our own load failed, or another caller's did
    print("never cached: unavailable")
cache.delete("rate:EUR")
