"""How a caller waits: by blocking its thread or greenlet, or in its asyncio task.

The rest of the package is written once, as coroutines that take a `Caller`. A blocking caller's
waits never suspend, so `run` finishes such a coroutine in one step, with no event loop.
"""

from __future__ import annotations

import asyncio
import contextvars
import importlib
import inspect
import itertools
import sys
import weakref
from collections.abc import Callable, Coroutine
from typing import Any, Protocol, TypeVar, cast

from . import _background
from ._native import Bell, Operation, forks

T = TypeVar("T")

_tickets = itertools.count()


class Caller(Protocol):
    async def wait(self, operation: Operation[T]) -> T: ...

    async def call(self, function: Callable[[], Any]) -> Any:
        """Runs the user's function."""

    def spawn(self, work: Coroutine[Any, Any, None]) -> None:
        """Runs `work` in the background, without the caller's context."""


class _Stopped(Exception):
    """Carries a `StopIteration` out of coroutines, which would turn it into a `RuntimeError`."""


def run(work: Coroutine[Any, Any, T]) -> T:
    try:
        work.send(None)
    except StopIteration as finished:
        return cast(T, finished.value)
    except _Stopped as stopped:
        raised = stopped.args[0]
    else:
        raised = AssertionError("a blocking caller never suspends")
    raise raised


def wait(operation: Operation[T]) -> T:
    _background.ensure_listening()
    monkey = sys.modules.get("gevent.monkey")
    if monkey is not None and monkey.is_module_patched("socket"):
        return _wait_in_greenlet(operation)
    return operation.wait()


class _Blocking:
    async def wait(self, operation: Operation[T]) -> T:
        return wait(operation)

    async def call(self, function: Callable[[], Any]) -> Any:
        try:
            return function()
        except StopIteration as stop:
            raise _Stopped(stop) from None

    def spawn(self, work: Coroutine[Any, Any, None]) -> None:
        _background.start_thread(lambda: run(work))


class _Waiters:
    """Those who wait on one event loop, and the bell that wakes them."""

    def __init__(self) -> None:
        self.forks = forks()
        self.bell = Bell()
        self.wakers: dict[int, Callable[[], object]] = {}
        self.watcher: Any = None

    def wake(self) -> None:
        for ticket in self.bell.take_tickets():
            if waker := self.wakers.get(ticket):
                waker()


_waiters: weakref.WeakKeyDictionary[Any, _Waiters] = weakref.WeakKeyDictionary()


def _wait_in_greenlet(operation: Operation[T]) -> T:
    hub = importlib.import_module("gevent").get_hub()
    waiters = _waiters.get(hub)
    if waiters is None or waiters.forks != forks():
        waiters = _waiters[hub] = _Waiters()
        waiters.watcher = hub.loop.io(waiters.bell.fileno(), 1)
    ticket, woken = next(_tickets), importlib.import_module("gevent.event").Event()
    waiters.wakers[ticket] = woken.set
    waiters.watcher.start(waiters.wake)
    try:
        while (result := operation.poll(waiters.bell, ticket)) is operation:
            woken.wait()
            woken.clear()
        return cast(T, result)
    finally:
        operation.cancel()
        del waiters.wakers[ticket]
        if not waiters.wakers:
            waiters.watcher.stop()


class _Awaiting:
    def __init__(self) -> None:
        # An event loop holds its tasks only weakly.
        self._tasks: set[asyncio.Task[None]] = set()

    async def wait(self, operation: Operation[T]) -> T:
        loop = asyncio.get_running_loop()
        waiters = _waiters.get(loop)
        if waiters is None or waiters.forks != forks():
            _background.ensure_listening()
            waiters = _waiters[loop] = _Waiters()
            contextvars.Context().run(loop.add_reader, waiters.bell.fileno(), waiters.wake)
        ticket, woken = next(_tickets), loop.create_future()

        def wake() -> None:
            if not woken.done():
                woken.set_result(None)

        waiters.wakers[ticket] = wake
        try:
            while (result := operation.poll(waiters.bell, ticket)) is operation:
                await woken
                woken = loop.create_future()
            return cast(T, result)
        finally:
            operation.cancel()
            del waiters.wakers[ticket]

    async def call(self, function: Callable[[], Any]) -> Any:
        result = function()
        return await result if inspect.isawaitable(result) else result

    def spawn(self, work: Coroutine[Any, Any, None]) -> None:
        task = contextvars.Context().run(asyncio.create_task, work)
        self._tasks.add(task)
        task.add_done_callback(self._tasks.discard)


BLOCKING: Caller = _Blocking()
AWAITING: Caller = _Awaiting()
