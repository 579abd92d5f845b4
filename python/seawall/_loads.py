"""A load that is running, and what the user's function can say to it."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Iterator
from contextvars import ContextVar
from datetime import timedelta
from typing import Any

from . import _transactions
from ._native import Wall


class Load:
    """One run of a user's function, for one key or for a batch. Reads within `with load` are nested in it."""

    __slots__ = ("_outer", "dependencies", "dependencies_by_key", "is_running", "text_of", "token", "ttl", "wall")

    def __init__(self, wall: Wall, token: str, ttl: float | timedelta | None = None) -> None:
        self.wall, self.token, self.ttl = wall, token, ttl
        self.dependencies: list[str] = []
        self.dependencies_by_key: dict[str, list[str]] = {}
        # In a batch, spells one of its keys.
        self.text_of: Callable[[Any], str] | None = None

    def __enter__(self) -> None:
        self.is_running = True
        self._outer = _current.set((self, True))

    def __exit__(self, *_exception: object) -> None:
        # A task that the function started keeps the context, and may outlive the load.
        self.is_running = False
        with contextlib.suppress(ValueError):  # The garbage collector is closing a coroutine.
            _current.reset(self._outer)


# The load, and whether it inherits the dependencies of what it reads.
_current: ContextVar[tuple[Load, bool] | None] = ContextVar("seawall.load", default=None)


def current() -> Load | None:
    scope = _current.get()
    return scope[0] if scope is not None and scope[0].is_running else None


def within() -> tuple[str, bool] | None:
    scope = _current.get()
    return (scope[0].token, scope[1]) if scope is not None and scope[0].is_running else None


def may_use_local() -> bool:
    return current() is None and not _transactions.has_written()


def check_tags(tags: tuple[str, ...] | list[str]) -> list[str]:
    for tag in tags:
        if not isinstance(tag, str):
            raise TypeError(f"a tag is a string, not {type(tag).__name__}; for models, see seawall.django.depends_on")
    return list(tags)


def depends_on(*tags: str) -> None:
    """Ties the value being loaded to these tags, for `Seawall.invalidate_tag`.

    Call it before or after reading the data. Outside a load it does nothing.
    """
    checked = check_tags(tags)
    if load := current():
        load.dependencies += checked


def depends_on_for(key: Any, *tags: str) -> None:
    """`depends_on` in a batch loader, for one of its keys alone."""
    load = current()
    if load is None or load.text_of is None:
        depends_on(*tags)
    else:
        load.dependencies_by_key.setdefault(load.text_of(key), []).extend(check_tags(tags))


def expires_in(ttl: float | timedelta) -> None:
    """Gives the value being loaded a TTL of its own. Outside a load it does nothing."""
    if load := current():
        load.ttl = ttl


@contextlib.contextmanager
def without_inheriting() -> Iterator[None]:
    """The value being loaded won't depend on the tags of the cached values that are read in this block."""
    load = current()
    outer = _current.set((load, False) if load else None)
    try:
        yield
    finally:
        _current.reset(outer)
