"""Each path's speed. Contenders take turns within a round, and a figure is the median of the rounds."""

import asyncio
import itertools
import logging
import pickle
import statistics
import time

import cachebox
import cashews
import dogpile.cache
import redis
import redis.asyncio
from django.conf import settings
from django.core.cache import caches
from redis.cache import CacheConfig
from servers import Redis

import seawall

KEYS = list(range(1000))
TTL = 3600
TASKS = 64
TEXT = "x" * 100
FLAT = {"id": 42, "name": "Anchor", "sku": "AN-0042", "price": 1250, "stock": 7, "weight": 4.5, "live": True}
NESTED = FLAT | {"brand": {"id": 7, "name": "Acme"}, "sizes": [{"size": size, "stock": 3} for size in "SML"]}

names = (f"f{number}" for number in itertools.count())
fresh_keys = itertools.count(len(KEYS))
loop = asyncio.new_event_loop()


def giving(value):
    def load(id: int):
        return value

    return load


def giving_async(value):
    async def load(id: int):
        return value

    return load


def calls(function, passes, keys=lambda: KEYS):
    """Gives a timer, which gives the seconds for one call."""

    def timer():
        ids = keys() * passes
        began = time.perf_counter()
        for id in ids:
            function(id)
        return (time.perf_counter() - began) / len(ids)

    return timer


def awaits(function, passes, tasks=1):
    async def read(ids):
        for id in ids:
            await function(id)

    async def timer():
        ids = KEYS * passes
        began = time.perf_counter()
        await asyncio.gather(*(read(ids[task::tasks]) for task in range(tasks)))
        return (time.perf_counter() - began) / len(ids)

    return lambda: loop.run_until_complete(timer())


def cache_aside(client, value):
    name = next(names)

    def read(id):
        if (found := client.get(f"{name}:{id}")) is not None:
            return pickle.loads(found)
        client.set(f"{name}:{id}", pickle.dumps(value), TTL)
        return value

    return read


def cache_aside_async(client, value):
    name = next(names)

    async def read(id):
        if (found := await client.get(f"{name}:{id}")) is not None:
            return pickle.loads(found)
        await client.set(f"{name}:{id}", pickle.dumps(value), TTL)
        return value

    return read


def rows(server):
    """Gives the path, Seawall's timer, and the peer's name, timer and target."""
    wall = seawall.Seawall(server.url)

    def ours(load, **options):
        return wall.cached(ttl=TTL, name=next(names), **options)(load)

    def boxed(value, **options):
        return calls(cachebox.cached(cachebox.TTLCache(10_000, TTL), **options)(giving(value)), 100)

    yield "Hit, immutable", calls(ours(giving(TEXT)), 100), ("cachebox", boxed(TEXT), "2x")
    yield (
        "Hit, shared dict",
        calls(ours(giving(FLAT), shared=True), 100),
        ("cachebox, not copying", boxed(FLAT, postprocess=None), "2x"),
    )
    tracking = redis.Redis(port=server.port, protocol=3, cache_config=CacheConfig())
    tracked = cache_aside(tracking, TEXT)
    yield "Hit, immutable", calls(ours(giving(TEXT)), 100), ("redis-py, client-side cache", calls(tracked, 1), "100x")
    client_side = cashews.Cache()
    client_side.setup(server.url, client_side=True)
    client_side = client_side(ttl=TTL, key="cashews:{id}")(giving_async(TEXT))
    yield (
        "Hit, immutable, async",
        awaits(ours(giving_async(TEXT)), 50),
        ("cashews, client-side cache", awaits(client_side, 1), "100x"),
    )
    yield "Hit, flat dict, copied", calls(ours(giving(FLAT)), 50), ("cachebox", boxed(FLAT), "2x")
    pickled = [pickle.dumps(NESTED, 5) for _ in KEYS]
    yield (
        "Hit, nested object",
        calls(ours(giving(NESTED)), 10),
        ("`pickle.loads` alone", calls(pickle.loads, 10, lambda: pickled), "within 1 µs"),
    )

    backends = {"default": "seawall.django.SeawallCache", "stock": "django.core.cache.backends.redis.RedisCache"}
    settings.configure(CACHES={alias: {"BACKEND": it, "LOCATION": server.url} for alias, it in backends.items()})

    def get_or_set(cache):
        return lambda id: cache.get_or_set(f"product:{id}", FLAT.copy, TTL)

    yield (
        "Django's `get_or_set`, hit",
        calls(get_or_set(caches["default"]), 10),
        ("`RedisCache`", calls(get_or_set(caches["stock"]), 1), "10x"),
    )
    yield (
        "Hit in Redis",
        calls(ours(giving(FLAT), local=False), 1),
        ("redis-py with hiredis", calls(cache_aside(redis.Redis(port=server.port), FLAT), 1), "1x pinned, else 0.67x"),
    )
    yield (
        f"Hit in Redis, {TASKS} tasks",
        awaits(ours(giving_async(FLAT), local=False), 4, TASKS),
        ("`redis.asyncio`", awaits(cache_aside_async(redis.asyncio.Redis(port=server.port), FLAT), 4, TASKS), "4x"),
    )
    arguments = {"port": server.port, "distributed_lock": True, "thread_local_lock": False, "lock_timeout": 10}
    region = dogpile.cache.make_region().configure("dogpile.cache.redis", expiration_time=TTL, arguments=arguments)

    def unseen():
        return list(itertools.islice(fresh_keys, 500))

    yield (
        "Miss",
        calls(ours(giving(FLAT)), 1, unseen),
        ("dogpile.cache, distributed lock", calls(region.cache_on_arguments()(giving(FLAT)), 1, unseen), "2x"),
    )


def run(rounds):
    server = Redis()
    if [*map(int, (version := server.client.info()["redis_version"]).split("."))] < [7, 4]:
        server.stop()
        raise SystemExit(f"redis-py's client-side cache needs Redis 7.4, not {version}; name one in SEAWALL_TEST_REDIS")
    print("| Path | Seawall, µs | Peer | Its µs | Times as fast | Target |\n|---|--:|---|--:|--:|---|")
    try:
        for path, ours, (peer, theirs, target) in rows(server):
            # The first passes fill the store, and then any local tier.
            times = [(ours(), theirs()) for _ in range(2 + rounds)][2:]
            our_time, their_time = (1e6 * statistics.median(column) for column in zip(*times, strict=True))
            ratio = statistics.median(their / our for our, their in times)
            print(f"| {path} | {our_time:.3g} | {peer} | {their_time:.3g} | {ratio:.3g} | {target} |", flush=True)
    finally:
        logging.disable()  # The walls are about to lose their store.
        server.stop()
