"""What happens in a process without a caller: alerts, the engine's requests, and the exit."""

from __future__ import annotations

import atexit
import contextvars
import logging
import selectors
import sys
import threading
import weakref
from collections.abc import Callable
from typing import Protocol

from . import _native

log = logging.getLogger("seawall")

_GOOD_NEWS = {"breaker_closed", "store_restored"}


class Worker(Protocol):
    """A cached function, as the engine asks things of it. Neither method may block."""

    def _start_scan(self, scan: _native.Scan) -> None: ...

    def _start_refresh(self, lease: _native.Lease) -> None: ...


# By the id of the native cache.
workers: weakref.WeakValueDictionary[int, Worker] = weakref.WeakValueDictionary()

# Called at the end of each background thread, so that a framework can close its connections.
thread_cleanups: list[Callable[[], None]] = []

# By `_native.forks()`, since a forked child inherits no thread.
_listeners: dict[int, object] = {}


def ensure_listening() -> None:
    if _native.forks() in _listeners:
        return
    claim = object()
    if _listeners.setdefault(_native.forks(), claim) is claim:
        _shut_down_with_worker()
        try:
            start_thread(_listen)
        except RuntimeError:
            # Python starts no thread once it is exiting, but the call that got here must still work.
            log.debug("alerts will not be logged", exc_info=True)


def start_thread(work: Callable[[], None]) -> None:
    def run() -> None:
        try:
            contextvars.Context().run(work)
        finally:
            for cleanup in thread_cleanups:
                cleanup()

    threading.Thread(target=run, name="seawall-background", daemon=True).start()


def _listen() -> None:
    forks = _native.forks()
    selector = selectors.PollSelector()
    selector.register(_native.open_inbox(), selectors.EVENT_READ)
    # Under gevent this is a greenlet, which does survive a fork. The child has a listener of its own.
    while selector.select() and forks == _native.forks():
        try:
            _answer_messages()
        except Exception:
            log.exception("background work could not be started")


def _answer_messages() -> None:
    for kind, subject, detail in _native.take_messages():
        if kind == "alert":
            log.log(logging.INFO if subject in _GOOD_NEWS else logging.WARNING, "%s", detail, extra={"kind": subject})
        elif (worker := workers.get(subject)) is None:
            continue
        elif kind == "scan":
            worker._start_scan(detail)
        else:
            worker._start_refresh(detail)


@atexit.register
def _shut_down(**_signal: object) -> None:
    """Gives pending invalidations a few seconds to land, and releases leases."""
    operation = _native.shut_down_all()
    try:
        if operation is not None:
            operation.wait()
    except _native.Unavailable as error:
        log.error("the process is exiting with invalidations that never landed: %s", error)


def _shut_down_with_worker() -> None:
    """These two end their workers with `os._exit`, which skips `atexit`."""
    if (multiprocessing := sys.modules.get("multiprocessing")) and multiprocessing.parent_process():
        sys.modules["multiprocessing.util"].Finalize(None, _shut_down, exitpriority=0)
    if signals := sys.modules.get("celery.signals"):
        signals.worker_process_shutdown.connect(_shut_down)
