"""Four processes with 50 callers each, one cache in each, and an origin that they all load from."""

import asyncio
import concurrent.futures
import contextlib
import logging
import multiprocessing
import threading
import time
from typing import NamedTuple

import cashews
import dogpile.cache
from servers import Redis

import seawall

PROCESSES, CALLERS = 4, 50
TTL = 600
ROWS = 10_000
# How long the peers' locks last: long enough for a slow load, short enough for a dead one.
LOCK = 10

forking = multiprocessing.get_context("fork")


class Origin:
    """Each row's value is `version` as it was when the load began."""

    def __init__(self, delay):
        self.delay = forking.RawValue("d", delay)
        self.version, self.loads, self.running, self.most_running = (forking.RawValue("q", 0) for _ in range(4))
        self.answered = forking.RawValue("d", 0)
        self._lock = forking.Lock()

    @contextlib.contextmanager
    def _query(self, id):
        with self._lock:
            row, delay = f"v{self.version.value}" if id < ROWS else None, self.delay.value
            self.loads.value += 1
            self.running.value += 1
            self.most_running.value = max(self.most_running.value, self.running.value)
        yield row, delay
        with self._lock:
            self.running.value -= 1
            self.answered.value = time.monotonic()

    def load(self, id):
        with self._query(id) as (row, delay):
            time.sleep(delay)
            return row

    async def load_async(self, id):
        with self._query(id) as (row, delay):
            await asyncio.sleep(delay)
            return row


def with_seawall(server, origin, options):
    @seawall.Seawall(server.url).cached(ttl=TTL, name="item", timeout=20, **options)
    def item(id: int):
        return origin.load(id)

    while "filter" in options and not item.stats().filter_bytes:
        time.sleep(0.02)
    return item, item.invalidate


def with_cashews(server, origin, _options):
    """Its callers are tasks. Each thread hands its read to the process's event loop."""
    cache, loop = cashews.Cache(), asyncio.new_event_loop()
    cache.setup(server.url)
    threading.Thread(target=loop.run_forever, daemon=True).start()

    # `lock=True` would hold a dead process's lock for the whole TTL. Its lock is taken on hits too,
    # so a plain read goes first.
    @cache(ttl=TTL, key="item:{id}")
    @cache.locked(ttl=LOCK, key="lock:{id}")
    @cache(ttl=TTL, key="item:{id}")
    async def item(id: int):
        return await origin.load_async(id)

    def blocking(function):
        return lambda id: asyncio.run_coroutine_threadsafe(function(id), loop).result()

    return blocking(item), blocking(lambda id: cache.delete(f"item:{id}"))


def with_dogpile(server, origin, _options):
    arguments = {"port": server.port, "distributed_lock": True, "thread_local_lock": False, "lock_timeout": LOCK}
    region = dogpile.cache.make_region().configure("dogpile.cache.redis", expiration_time=TTL, arguments=arguments)

    @region.cache_on_arguments()
    def item(id):
        return origin.load(id)

    return item, item.invalidate


CACHES = {"seawall": with_seawall, "cashews": with_cashews, "dogpile.cache": with_dogpile}


class Read(NamedTuple):
    value: str | None
    began: float
    ended: float


def serve(pipe, make_cache):
    logging.disable()
    read, invalidate = make_cache()
    callers = concurrent.futures.ThreadPoolExecutor(2 * CALLERS)

    def call(ids, until, reads):
        """Reads `ids` once, or over and over until then."""
        while True:
            for id in ids:
                reads.append(Read("error", began := time.monotonic(), float("inf")))
                try:
                    value = read(id)
                except Exception:
                    value = "error"
                reads[-1] = Read(value, began, time.monotonic())
                if until:
                    time.sleep(0.02)
                    if time.monotonic() > until:
                        return
            if not until:
                return

    while True:
        match pipe.recv():
            case "invalidate", id:
                pipe.send(invalidate(id) and None)
            case plans, until, patience:
                reads = [[] for _ in plans]
                calls = [callers.submit(call, ids, until, own) for ids, own in zip(plans, reads, strict=True)]
                concurrent.futures.wait(calls, patience)
                pipe.send([read for own in reads for read in own])


class Fleet:
    def __init__(self, cache, delay, **seawall_options):
        self.server, self.origin, self.pipes, self.processes = Redis(), Origin(delay), [], []
        for _ in range(PROCESSES):
            ours, theirs = forking.Pipe()
            arguments = (theirs, lambda: CACHES[cache](self.server, self.origin, seawall_options))
            self.processes.append(forking.Process(target=serve, args=arguments, daemon=True))
            self.processes[-1].start()
            self.pipes.append(ours)

    def __enter__(self):
        # Connections are made before anything is measured.
        delay, self.origin.delay.value = self.origin.delay.value, 0
        self.read(lambda caller: [ROWS - 1 - caller])
        self.origin.delay.value, self.origin.loads.value, self.origin.most_running.value = delay, 0, 0
        return self

    def __exit__(self, *_exception):
        for process in self.processes:
            process.kill()
        self.server.stop()

    def read(self, ids_of, span=0, patience=60, pipes=None):
        """Each caller reads `ids_of(its number)`: once, or for `span` seconds. No answer in `patience` is an error."""
        pipes, until = pipes or self.pipes, span and time.monotonic() + span
        for index, pipe in enumerate(pipes):
            pipe.send(([ids_of(index * CALLERS + caller) for caller in range(CALLERS)], until, span + patience))
        return [read for pipe in pipes for read in pipe.recv()]
