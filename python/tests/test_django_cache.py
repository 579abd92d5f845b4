import asyncio
import json
import os
import subprocess
import sys
import time
from pathlib import Path

import pytest
import servers
from django.contrib.sessions.backends.cache import SessionStore
from django.core.cache import cache, caches
from django.core.exceptions import ImproperlyConfigured
from django.test import override_settings
from servers import ROOT, TESTS, together

from seawall.django import SeawallCache

pytestmark = pytest.mark.usefixtures("models")


def worker(number):
    return caches[("default", "elsewhere")[number % 2]]


def test_djangos_own_cache_tests_pass(redis, tmp_path):
    """They come with Django's source, which scripts/test-python downloads."""
    path = os.pathsep.join([str(TESTS / "programs"), str(Path(sys.prefix, "django-source", "tests"))])
    result = subprocess.run(
        [sys.executable, "-m", "djangos_tests"],
        env=os.environ | {"STORE": redis.url, "PYTHONPATH": path},
        cwd=tmp_path,
        capture_output=True,
        text=True,
    )
    assert result.returncode == 0, result.stderr
    assert "test_get_or_set_racing" in result.stderr


def test_get_or_set_loads_once_for_the_fleet():
    loads = []

    def load():
        loads.append(1)
        time.sleep(0.3)

    assert together(30, lambda n: worker(n).get_or_set("key", load)) == [None] * 30
    assert len(loads) == 1
    assert cache.get("key", "missing") is None


@pytest.mark.parametrize("write", [lambda: worker(1).delete("key"), lambda: worker(1).set("key", "new")])
def test_a_write_defeats_a_load_that_is_under_way(write):
    assert cache.get_or_set("key", lambda: write() and "old" or "old") == "old"
    assert cache.get_or_set("key", "new") == "new"


def test_async_calls_are_atomic_and_load_once():
    loads = []

    async def load():
        loads.append(1)
        await asyncio.sleep(0.05)
        return [1]

    async def main():
        assert await asyncio.gather(*(cache.aget_or_set("key", load) for _ in range(50))) == [[1]] * 50
        await cache.aset("count", 0)
        assert sorted(await asyncio.gather(*(cache.aincr("count") for _ in range(50)))) == list(range(1, 51))

    asyncio.run(main())
    assert len(loads) == 1


def test_add_is_a_lock():
    for _ in range(10):
        assert sum(together(8, lambda n: worker(n).add("lock", n, 60))) == 1
        assert cache.delete("lock")


@pytest.mark.parametrize("start", [0, lambda: 0])
def test_incr_is_a_rate_limit(start):
    def count(n):
        worker(n).get_or_set("hits", start, 60)
        return worker(n).incr("hits")

    assert sorted(together(40, count)) == list(range(1, 41))
    assert worker(1).get_or_set("hits", start) == 40


def test_a_logout_holds_at_once():
    def session_at(alias, key=None):
        with override_settings(SESSION_CACHE_ALIAS=alias):
            return SessionStore(key)

    for _ in range(30):
        session = session_at("default")
        session["user"] = 7
        session.save()
        key = session.session_key
        assert session_at("elsewhere", key)["user"] == session_at("elsewhere", key)["user"] == 7
        session.flush()
        assert "user" not in session_at("elsewhere", key)


def test_clear_touches_only_this_cache(shared_redis):
    shared_redis.client.set("celery-task", 1)
    for backend in (cache, caches["other"]):
        backend.set("set", 1)
        backend.get_or_set("loaded", lambda: 2)
    cache.clear()
    assert cache.get_many(["set", "loaded"]) == {}
    assert caches["other"].get_many(["set", "loaded"]) == {"set": 1, "loaded": 2}
    assert shared_redis.client.exists("celery-task")


@pytest.mark.filterwarnings("ignore::django.core.cache.CacheKeyWarning")
def test_any_key_that_redis_takes_is_a_key():
    keys = ["x" * 10_000, "x" * 10_001, "é {a} \n", ":", 7]
    cache.set_many({key: n for n, key in enumerate(keys)})
    assert [cache.get_or_set(key, "missed") for key in keys] == list(range(len(keys)))


def test_the_stock_backends_settings_keep_working(redis):
    redis.client.config_set("requirepass", "p@ss/?")
    options = {"db": "3", "password": "p@ss/?", "pool_class": "redis.BlockingConnectionPool", "serializer": json}
    for location in ([redis.url, "redis://127.0.0.1:1"], f"{redis.url};redis://127.0.0.1:1"):
        backend = SeawallCache(location, {"OPTIONS": options})
        backend.set("key", (1, "a"))
        assert backend.get("key") == [1, "a"]
    assert "db3" in redis.client.info("keyspace")
    with servers.memcached() as url:
        backend = SeawallCache([url.removeprefix("memcached://")], {})
        assert backend.add("count", 1)
        assert backend.incr("count") == 2
    with pytest.raises(ImproperlyConfigured, match="max_lagg"):
        SeawallCache(redis.url, {"OPTIONS": {"max_lagg": 1}})


def test_a_slow_load_elsewhere_does_not_fail_a_caller(shared_redis):
    backend = SeawallCache(shared_redis.url, {"KEY_PREFIX": "slow", "OPTIONS": {"wait": 0.1, "fleet_concurrency": 4}})
    assert backend.get_or_set("key", lambda: together(1, lambda _: backend.get_or_set("key", "own"))) == ["own"]


def test_the_manuals_recipe_keeps_sessions_across_the_switch(shared_redis):
    stock = {"BACKEND": "django.core.cache.backends.redis.RedisCache", "LOCATION": shared_redis.url}
    with override_settings(CACHES={"default": stock}):
        session = SessionStore()
        session["user"] = 7
        session.save()
    assert "user" not in SessionStore(session.session_key)
    recipe = (ROOT / "docs/django.md").read_text().split("```")[-2].removeprefix("python")
    exec(recipe.replace("redis://127.0.0.1:6379", shared_redis.url), {})
    assert SessionStore(session.session_key)["user"] == 7
