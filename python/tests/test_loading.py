import asyncio
import builtins
import contextvars
import inspect
import itertools
import logging
import sqlite3
import sys
import threading
import time
import urllib.error

import pytest
from servers import eventually, together

import seawall


def test_a_fleet_loads_a_key_once(connect):
    loads = []

    def slow(id: int):
        loads.append(id)
        time.sleep(0.3)
        return id

    fleet = [connect().cached(ttl=60, name="f")(slow) for _ in range(4)]
    assert together(40, lambda n: fleet[n % 4](7)) == [7] * 40
    assert loads == [7]


def test_tasks_load_a_key_once_without_blocking_their_loop(wall):
    loads = []

    @wall.cached(ttl=60)
    async def slow(id: int):
        loads.append(id)
        await asyncio.sleep(0.1)
        return len(loads)

    async def main():
        assert await asyncio.gather(*(slow(1) for _ in range(200))) == [1] * 200
        await slow.ainvalidate(1)
        assert await slow(1) == 2

    asyncio.run(main())
    assert asyncio.run(slow(1)) == 2
    assert inspect.iscoroutinefunction(slow)
    assert str(inspect.signature(slow)) == "(id: int)"


def test_an_invalidation_defeats_a_load_that_is_under_way(connect):
    row, writer = ["old"], connect().cached(ttl=60, name="f")(lambda: None)

    @connect().cached(ttl=60, name="f")
    def reader():
        seen, row[0] = row[0], "new"
        if seen == "old":
            writer.invalidate()
        return seen

    assert [reader(), reader()] == ["old", "new"]


def test_another_process_sees_an_invalidation(connect):
    numbers = itertools.count()
    here, there = (connect().cached(ttl=600, name="f")(lambda: next(numbers)) for _ in range(2))
    assert here() == there() == there() == 0
    here.invalidate()
    eventually(lambda: there() == 1)
    here.clear()
    eventually(lambda: there() == 2)


def test_strict_reads_see_an_invalidation_at_once(connect):
    numbers = itertools.count()
    here, there = (connect().cached(ttl=60, name="f", consistency="strict")(lambda: next(numbers)) for _ in range(2))
    for expected in range(50):
        assert there() == there() == expected
        here.invalidate()


def test_the_function_runs_on_its_callers_thread_with_its_context(wall):
    user = contextvars.ContextVar("user")
    f = wall.cached(ttl=0.5, jitter=0)(lambda: (threading.get_ident(), user.get(), time.monotonic()))
    user.set("ann")
    first = f()
    # The refresh before expiry too.
    refreshed = eventually(lambda: (value := f()) != first and value)
    assert first[:2] == refreshed[:2] == (threading.get_ident(), "ann")


@pytest.mark.parametrize("error", [KeyError(1), StopIteration(1), TimeoutError("slow"), SystemExit(3)])
def test_its_exception_reaches_its_caller_unchanged(wall, error):
    @wall.cached(ttl=60)
    def f():
        raise error

    with pytest.raises(type(error)) as raised:
        f()
    assert raised.value is error
    assert error.__context__ is None


def http_error(status):
    return urllib.error.HTTPError("http://shop.invalid", status, "", {}, None)


class Overload(Exception):
    pass


@pytest.mark.parametrize("error", [LookupError("no such user"), FileNotFoundError(), http_error(404)])
def test_bad_ids_do_not_open_the_breaker(error):
    wall = seawall.Seawall()

    @wall.cached(ttl=60, origin=wall.origin("db"), default="default")
    def f(id: int):
        raise error.with_traceback(None)

    for id in [*range(1000), 1, 1]:
        with pytest.raises(type(error)):
            f(id)
    assert not wall.origin("db").stats().breaker_open


@pytest.mark.parametrize(
    "error",
    [TimeoutError(), ConnectionRefusedError(), sqlite3.OperationalError(), sqlite3.InterfaceError(), Overload()]
    + [http_error(503), http_error(429), urllib.error.URLError(ConnectionResetError())]
    + ([builtins.ExceptionGroup("tasks", [TimeoutError()])] if sys.version_info >= (3, 11) else []),
)
def test_the_origins_failures_open_the_breaker(wall, error, caplog):
    db = wall.origin("db", failures=[Overload], breaker_min_failures=3, breaker_cooldown=600)

    @wall.cached(ttl=60, origin=db)
    def f(id: int):
        raise error

    for id in range(3):
        with pytest.raises(type(error)):
            f(id)
    with pytest.raises(seawall.Unavailable, match="breaker"):
        f(4)
    alert = ("seawall", logging.WARNING, 'the breaker of "db" is open')
    eventually(lambda: alert in caplog.record_tuples)


def test_a_stale_value_or_the_default_stands_in_for_a_failure(wall):
    rows = {1: "old"}

    @wall.cached(ttl=0.2, stale_if_error=600, default=["default"])
    def f(id: int):
        if id not in rows:
            raise ConnectionError
        return rows.pop(id)

    assert f(1) == "old"
    eventually(lambda: f.explain(1).state == "stale")
    assert f(1) == "old"
    f(2).clear()
    assert f(2) == ["default"]


def test_a_nested_read_that_fails_leaves_the_outer_breaker_closed(wall):
    outer_origin = wall.origin("outer", breaker_min_failures=1)

    @wall.cached(ttl=0.2, stale_if_error=600, origin=outer_origin)
    def outer():
        if is_failing:
            raise seawall.Unavailable("an inner origin's breaker is open")
        return "old"

    is_failing = False
    outer()
    is_failing = True
    eventually(lambda: outer.explain().state == "stale")
    assert outer() == "old"
    assert not outer_origin.stats().breaker_open


def test_the_fleet_keeps_to_its_budget(connect):
    running, peaks = [], []

    def load(id: int):
        running.append(id)
        peaks.append(len(running))
        time.sleep(0.02)
        running.remove(id)
        return id

    walls = [connect() for _ in range(3)]
    fleet = [it.cached(ttl=60, name="f", wait=60, origin=it.origin("db", fleet_concurrency=3))(load) for it in walls]
    assert together(30, lambda n: fleet[n % 3](n)) == list(range(30))
    assert max(peaks) <= 3


def test_nested_loads_need_only_one_place_and_a_cycle_fails_at_once(wall):
    @wall.cached(ttl=60, wait=600, origin=wall.origin("db", max_concurrency=1))
    def total(n: int):
        return total(n) if n < 0 else n and n + total(n - 1)

    assert total(40) == 820
    with pytest.raises(RecursionError, match="cycle"):
        total(-1)


def test_tags_and_dependencies_invalidate_and_are_inherited(wall):
    numbers = itertools.count()

    @wall.cached(ttl=60, tags=lambda number: [f"products:{number}"])
    def product(id: int):
        seawall.depends_on("brands:7")
        return next(numbers)

    page = wall.cached(ttl=60, name="page")(lambda: product(id=1))

    @wall.cached(ttl=60)
    def detached():
        with seawall.without_inheriting():
            return product(1)

    assert product(1) == product(1) == page() == detached() == 0
    for expected, tag in enumerate(["brands:7", "products:1", "brands:*"], start=1):
        wall.invalidate_tag("brands:8")
        assert page() == expected - 1
        wall.invalidate_tag(tag)
        assert page() == expected
    assert detached() == 0


def test_a_dependency_that_is_named_late_is_fenced(wall):
    row = ["old"]

    @wall.cached(ttl=60)
    def f():
        seen, row[0] = row[0], "new"
        if seen == "old":
            wall.invalidate_tag("brands:7")
        seawall.depends_on("brands:7")
        return seen

    assert [f(), f()] == ["old", "new"]


def test_a_load_can_choose_its_ttl(wall):
    f = wall.cached(ttl=1)(lambda: seawall.expires_in(1000) or "value")
    f()
    assert f.explain().life > 800


def test_a_batch_loads_only_the_misses(wall):
    batches = []

    @wall.cached(ttl=60)
    def currency():
        seawall.depends_on("currency")
        return "EUR"

    def load_names(ids, session):
        batches.append(ids)
        for id in ids:
            seawall.depends_on_for(id, f"products:{id}")
        return {id: f"{id} {currency()}" for id in reversed(ids) if id < 10}

    @wall.cached(ttl=60, batch_loader=load_names, ignore="session", max_batch=4)
    def name(session, id: int):
        return "alone"

    assert name(None, 2) == "alone"
    assert name.get_many([1, 2, 1, 404, 3], session=None) == ["1 EUR", "alone", "1 EUR", None, "3 EUR"]
    assert batches == [[1, 404], [3]]
    wall.invalidate_tag("products:3")
    assert name.warm([1, 3, 404, 5], session=None) == seawall.Warmed(found=3, absent=1)
    assert batches[2:] == [[3, 5]]
    wall.invalidate_tag("currency")
    name.get_many([3, 5], session=None)
    assert batches[3:] == [[3, 5]]


def test_a_batch_that_respells_a_key_caches_no_absence(wall):
    async def load_users(names):
        return [(name.lower(), name) for name in names]

    @wall.cached(ttl=60, batch_loader=load_users)
    async def user(name: str): ...

    with pytest.raises(ValueError, match="not asked for"):
        asyncio.run(user.get_many(["Ann"]))
    assert user.explain("Ann").state == "missing"
    assert asyncio.run(user.get_many(["bob"])) == ["bob"]


def test_a_failing_batch_counts_as_one_failure(wall):
    def load_all(ids):
        raise TimeoutError

    db = wall.origin("db", breaker_min_failures=3)
    f = wall.cached(ttl=60, origin=db, batch_loader=load_all, default=0)(lambda id: id)
    assert f.get_many(range(20)) == [0] * 20
    assert not db.stats().breaker_open


async def list_ids():
    for id in range(2500):
        yield id


@pytest.mark.parametrize("keys", [lambda: range(2500), list_ids])
def test_the_filter_answers_for_keys_that_do_not_exist(wall, keys):
    loads = []

    @wall.cached(ttl=60, filter=keys)
    def f(id: int):
        loads.append(id)
        return id if id in (2499, 9999) else None

    eventually(lambda: f.stats().filter_bytes)
    assert [f(id) for id in range(5000, 6000)] == [None] * 1000
    assert len(loads) < 50
    f.invalidate(9999)
    assert [f(2499), f(9999)] == [2499, 9999]


def test_a_scan_that_fails_midway_rejects_nothing(wall, caplog):
    def keys():
        yield from range(1500)
        raise ConnectionError("lost")

    f = wall.cached(ttl=60, filter=keys)(lambda id: id)
    f(1)
    eventually(lambda: "was not built" in caplog.text)
    assert f.get_many(range(2000, 2050)) == list(range(2000, 2050))


def test_nobody_waits_for_a_refresh_with_stale_while_refresh(wall):
    values, may_finish = ["new", "old"], threading.Event()

    @wall.cached(ttl=0.2, stale_while_refresh=600)
    def f():
        assert len(values) == 2 or may_finish.wait(60)
        return values.pop() if values else "new"

    assert f() == "old"
    eventually(lambda: f() == "old" and f.explain().loading)
    may_finish.set()
    eventually(lambda: f() == "new")


def test_an_async_refresh_runs_in_a_task_of_its_own(wall):
    tasks = []

    @wall.cached(ttl=0.2, stale_while_refresh=600)
    async def f():
        tasks.append(asyncio.current_task())
        return len(tasks)

    async def main():
        while await f() == 1:
            await asyncio.sleep(0.02)
        assert tasks[0] is asyncio.current_task() is not tasks[1]

    asyncio.run(main())


def test_an_ignored_argument_never_goes_to_the_background(wall):
    threads = []

    @wall.cached(ttl=0.1, stale_while_refresh=600, ignore="session")
    def f(session):
        threads.append(threading.current_thread())
        return 1

    eventually(lambda: f(object()) and len(threads) > 2)
    assert set(threads) == {threading.current_thread()}
    with pytest.raises(seawall.SetupError, match="keep_warm"):
        wall.cached(ttl=1, name="g", keep_warm=60, ignore="session")(lambda session: 1)


def test_keep_warm_refreshes_a_key_that_nobody_reads(wall):
    loads = []

    @wall.cached(ttl=0.5, keep_warm=600)
    def f(ids):
        seawall.depends_on("brands:7")
        loads.append(ids.pop())
        return 1

    f([7])
    eventually(lambda: len(loads) >= 3)
    wall.shutdown()
    assert set(loads) == {7}


def test_keep_warm_runs_a_coroutine_on_its_callers_loop(wall):
    loops = []

    @wall.cached(ttl=0.5, keep_warm=600)
    async def f():
        loops.append(asyncio.get_running_loop())
        return 1

    async def main():
        await f()
        while len(loops) < 2:
            await asyncio.sleep(0.02)
        wall.shutdown()

    asyncio.run(main())
    assert loops[0] is loops[1]


def test_a_cancelled_loader_hands_its_lease_to_a_waiter(wall):
    calls = []

    @wall.cached(ttl=60, timeout=600)
    async def f():
        calls.append(1)
        await asyncio.sleep(600 if len(calls) == 1 else 0)
        return len(calls)

    async def main():
        loader = asyncio.create_task(f())
        while not calls:
            await asyncio.sleep(0.01)
        quitter, waiter = asyncio.create_task(f()), asyncio.create_task(f())
        await asyncio.sleep(0.05)
        quitter.cancel()
        loader.cancel()
        assert await waiter == 2
        assert loader.cancelled() and quitter.cancelled()

    asyncio.run(main())


def test_a_cancelled_invalidation_still_lands(connect):
    numbers = itertools.count()
    reader, writer = (connect().cached(ttl=600, name="f")(lambda: next(numbers)) for _ in range(2))

    async def main():
        invalidation = asyncio.create_task(writer.ainvalidate())
        await asyncio.sleep(0)
        invalidation.cancel()

    assert reader() == 0
    asyncio.run(main())
    eventually(lambda: reader() == 1)
