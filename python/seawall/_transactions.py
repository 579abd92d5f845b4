"""The database transactions that a caller is in. `seawall.django` reports them.

A load inside a transaction that has written could publish rows that are never committed, and one
above READ COMMITTED could publish an old snapshot's. Neither may store what it finds.
"""

from __future__ import annotations

import threading
from collections.abc import Callable
from contextvars import ContextVar
from typing import Any

from . import _callers
from ._background import log
from ._native import Caution, Operation, Unavailable

# Sends invalidations of some keys or tags.
Invalidate = Callable[[list[Any]], "Operation[object]"]


class Transaction:
    """One that has just begun on this thread."""

    def __init__(self) -> None:
        self.is_open = True
        self.reads_snapshot = False
        self._caution: Caution | None = None
        self._at_commit: dict[Invalidate, dict[Any, None]] = {}
        # It belongs to its thread. It also belongs to its context, because `async_to_sync` moves
        # a caller to another thread and sends its queries back to this one.
        _of_thread.transactions = (*(it for it in _of_thread.transactions if it.is_open), self)
        _of_context.set((*(it for it in _of_context.get() if it.is_open), self))

    @property
    def has_written(self) -> bool:
        return self._caution is not None

    def note_write(self) -> None:
        self._caution = self._caution or Caution()

    def invalidate_at_commit(self, invalidate: Invalidate, items: list[Any]) -> None:
        self._at_commit.setdefault(invalidate, {}).update(dict.fromkeys(items))

    def committed(self) -> None:
        due = self._at_commit
        self.end()
        send([invalidate(list(items)) for invalidate, items in due.items()])

    def end(self) -> None:
        self.is_open, self._caution, self._at_commit = False, None, {}


class _OfThread(threading.local):
    transactions: tuple[Transaction, ...] = ()


_of_thread = _OfThread()
_of_context: ContextVar[tuple[Transaction, ...]] = ContextVar("seawall.transactions", default=())

# Each reports this thread's transactions that have yet to run a statement.
finders: list[Callable[[], None]] = []


def _current() -> list[Transaction]:
    return [it for it in _of_thread.transactions + _of_context.get() if it.is_open]


def has_written() -> bool:
    return bool(finders) and any(it.has_written for it in _current())


def may_store() -> bool:
    return not finders or not any(it.has_written or it.reads_snapshot for it in _current())


def repeat_at_commit(invalidate: Invalidate, items: list[Any]) -> None:
    """Until the commit, another process can load the old rows again."""
    for find in finders:
        find()
    for transaction in _current():
        transaction.invalidate_at_commit(invalidate, items)


def send(invalidations: list[Operation[object]]) -> None:
    """For writes that have committed, and so mustn't seem to have failed."""
    for invalidation in invalidations:
        try:
            _callers.wait(invalidation)
        except Unavailable as error:
            log.warning("an invalidation is delayed, and is being retried: %s", error)
