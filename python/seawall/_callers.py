"""How a caller waits: by blocking its thread or greenlet, or in its asyncio task.

The rest of the package is written once, as coroutines that take a `Caller`. A blocking caller's
waits never suspend, so `run` finishes such a coroutine in one step, with no event loop.
"""

from __future__ import annotations

import asyncio
import contextvars
import importlib
import inspect
import sys
import weakref
from collections.abc import Callable, Coroutine
from typing import Any, Protocol, TypeVar, cast

from . import _background
from ._native import Bell, Finished, Operation, forks

T = TypeVar("T")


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


# By event loop or gevent hub, with the count of forks when it was made, and the hub's watcher.
_bells: weakref.WeakKeyDictionary[Any, tuple[Bell, int, Any]] = weakref.WeakKeyDictionary()
_NO_BELL: Any = (None, -1, None)


def _wait_in_greenlet(operation: Operation[T]) -> T:
    hub = importlib.import_module("gevent").get_hub()
    bell, made, watcher = _bells.get(hub, _NO_BELL)
    if made != forks():
        bell = Bell()
        watcher = hub.loop.io(bell.fileno(), 1)
        _bells[hub] = bell, forks(), watcher
    waiter = importlib.import_module("gevent.event").AsyncResult()
    ticket, must_send = bell.submit(operation, waiter)
    try:
        if must_send:
            hub.loop.run_callback(bell.send)
        watcher.start(bell.wake)
        finished: Finished[T] = waiter.get()
    finally:
        bell.cancel(ticket)
        if not bell:
            watcher.stop()
    return finished.result()


class _Awaiting:
    def __init__(self) -> None:
        # An event loop holds its tasks only weakly.
        self._tasks: set[asyncio.Task[None]] = set()

    async def wait(self, operation: Operation[T]) -> T:
        loop = asyncio.get_running_loop()
        bell, made, _ = _bells.get(loop, _NO_BELL)
        if made != forks():
            _background.ensure_listening()
            bell = Bell()
            _bells[loop] = bell, forks(), None
            contextvars.Context().run(loop.add_reader, bell.fileno(), bell.wake)
        waiter: asyncio.Future[Finished[T]] = loop.create_future()
        ticket, must_send = bell.submit(operation, waiter)
        try:
            if must_send:
                loop.call_soon(bell.send)
            return (await waiter).result()
        except BaseException:
            bell.cancel(ticket)
            raise

    async def call(self, function: Callable[[], Any]) -> Any:
        result = function()
        return await result if inspect.isawaitable(result) else result

    def spawn(self, work: Coroutine[Any, Any, None]) -> None:
        task = contextvars.Context().run(asyncio.create_task, work)
        self._tasks.add(task)
        task.add_done_callback(self._tasks.discard)


BLOCKING: Caller = _Blocking()
AWAITING: Caller = _Awaiting()
