"""Django's cache API. Each method is written once, and has a blocking and an async form."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from django.core.cache import DEFAULT_CACHE_ALIAS, caches
from django.core.cache.backends.base import DEFAULT_TIMEOUT, BaseCache
from django.core.exceptions import ImproperlyConfigured

from .. import _transactions
from .._cache import Key
from .._callers import AWAITING, BLOCKING, Caller, run, wait
from .._native import MISSING, Operation, gather
from .._reports import Stats
from .._wall import Seawall
from . import _connections
from ._settings import DjangoCache, cache_for

_FOREVER = 5 * 365 * 24 * 3600.0

Version = int | None


def wall(alias: str = DEFAULT_CACHE_ALIAS) -> Seawall:
    """The `Seawall` under one of `CACHES`, for `@wall().cached` and `wall().invalidate_tag`."""
    return cache_of(alias).seawall


def cache_of(alias: str) -> DjangoCache:
    backend = caches[alias]
    if not isinstance(backend, SeawallCache):
        raise ImproperlyConfigured(f'the BACKEND of the cache {alias!r} must be "seawall.django.SeawallCache"')
    return backend._cache


class SeawallCache(BaseCache):
    """`get_or_set` loads once for the fleet. `set`, `add`, `incr` and `touch` act as on Redis."""

    def __init__(self, location: str | Sequence[str], params: dict[str, Any]) -> None:
        super().__init__(params)
        self._cache = cache_for(location, self.key_prefix, params.get("OPTIONS", {}))
        self._native = self._cache.native
        _connections.follow_all()

    def stats(self) -> Stats:
        return Stats(**wait(self._native.stats()))

    def _key(self, key: Any, version: Version) -> Key:
        return self._cache.key(self.make_and_validate_key(key, version))

    def _ttl(self, timeout: Any) -> float:
        timeout = self.default_timeout if timeout is DEFAULT_TIMEOUT else timeout
        return _FOREVER if timeout is None else min(timeout, _FOREVER)

    def get_or_set(self, key: Any, default: Any, timeout: Any = DEFAULT_TIMEOUT, version: Version = None) -> Any:
        value = self._cache.hit(self.make_key(key, version))
        return run(self._get_or_set(BLOCKING, key, default, timeout, version)) if value is MISSING else value

    async def aget_or_set(self, key: Any, default: Any, timeout: Any = DEFAULT_TIMEOUT, version: Version = None) -> Any:
        value = self._cache.hit(self.make_key(key, version))
        return await self._get_or_set(AWAITING, key, default, timeout, version) if value is MISSING else value

    async def _get_or_set(self, caller: Caller, key: Any, default: Any, timeout: Any, version: Version) -> Any:
        ttl, load = self._ttl(timeout), default if callable(default) else lambda: default
        if ttl <= 0:
            value = await self._get(caller, key, MISSING, version)
            return await caller.call(load) if value is MISSING else value
        if type(default) is not int:
            return await self._cache.get(caller, self._key(key, version), load, ttl)
        # `get_or_set(key, 0)` begins a counter, which must be as exact as one that was `set`.
        value = await self._get(caller, key, MISSING, version)
        if value is MISSING and not await self._add(caller, key, default, timeout, version):
            return await self._get(caller, key, default, version)
        return default if value is MISSING else value

    def get(self, key: Any, default: Any = None, version: Version = None) -> Any:
        return run(self._get(BLOCKING, key, default, version))

    async def aget(self, key: Any, default: Any = None, version: Version = None) -> Any:
        return await self._get(AWAITING, key, default, version)

    async def _get(self, caller: Caller, key: Any, default: Any, version: Version) -> Any:
        [value] = await self._cache.peek(caller, [self._key(key, version)])
        return default if value is MISSING else value

    def get_many(self, keys: Iterable[Any], version: Version = None) -> dict[Any, Any]:
        return run(self._get_many(BLOCKING, [*keys], version))

    async def aget_many(self, keys: Iterable[Any], version: Version = None) -> dict[Any, Any]:
        return await self._get_many(AWAITING, [*keys], version)

    async def _get_many(self, caller: Caller, keys: list[Any], version: Version) -> dict[Any, Any]:
        values = await self._cache.peek(caller, [self._key(key, version) for key in keys])
        return {key: value for key, value in zip(keys, values, strict=True) if value is not MISSING}

    def has_key(self, key: Any, version: Version = None) -> bool:
        return self.get(key, MISSING, version) is not MISSING

    async def ahas_key(self, key: Any, version: Version = None) -> bool:
        return await self.aget(key, MISSING, version) is not MISSING

    def set(self, key: Any, value: Any, timeout: Any = DEFAULT_TIMEOUT, version: Version = None) -> None:
        wait(self._set({key: value}, timeout, version))

    async def aset(self, key: Any, value: Any, timeout: Any = DEFAULT_TIMEOUT, version: Version = None) -> None:
        await AWAITING.wait(self._set({key: value}, timeout, version))

    def set_many(self, data: Mapping[Any, Any], timeout: Any = DEFAULT_TIMEOUT, version: Version = None) -> list[Any]:
        wait(self._set(data, timeout, version))
        return []

    async def aset_many(
        self, data: Mapping[Any, Any], timeout: Any = DEFAULT_TIMEOUT, version: Version = None
    ) -> list[Any]:
        await AWAITING.wait(self._set(data, timeout, version))
        return []

    def _set(self, data: Mapping[Any, Any], timeout: Any, version: Version) -> Operation[Any]:
        if (ttl := self._ttl(timeout)) <= 0:
            return self._delete(data, version)
        return self._native.set([(self._key(key, version), self._cache.dumps(it)) for key, it in data.items()], ttl)

    def add(self, key: Any, value: Any, timeout: Any = DEFAULT_TIMEOUT, version: Version = None) -> bool:
        return run(self._add(BLOCKING, key, value, timeout, version))

    async def aadd(self, key: Any, value: Any, timeout: Any = DEFAULT_TIMEOUT, version: Version = None) -> bool:
        return await self._add(AWAITING, key, value, timeout, version)

    async def _add(self, caller: Caller, key: Any, value: Any, timeout: Any, version: Version) -> bool:
        if (ttl := self._ttl(timeout)) <= 0:
            return await self._get(caller, key, MISSING, version) is MISSING
        return await caller.wait(self._native.add(self._key(key, version), self._cache.dumps(value), ttl))

    def touch(self, key: Any, timeout: Any = DEFAULT_TIMEOUT, version: Version = None) -> bool:
        return run(self._touch(BLOCKING, key, timeout, version))

    async def atouch(self, key: Any, timeout: Any = DEFAULT_TIMEOUT, version: Version = None) -> bool:
        return await self._touch(AWAITING, key, timeout, version)

    async def _touch(self, caller: Caller, key: Any, timeout: Any, version: Version) -> bool:
        if (ttl := self._ttl(timeout)) <= 0:
            return any(await caller.wait(self._delete([key], version)))
        return await caller.wait(self._native.touch(self._key(key, version), ttl))

    def incr(self, key: Any, delta: int = 1, version: Version = None) -> int:
        return run(self._incr(BLOCKING, key, delta, version))

    async def aincr(self, key: Any, delta: int = 1, version: Version = None) -> int:
        return await self._incr(AWAITING, key, delta, version)

    async def _incr(self, caller: Caller, key: Any, delta: int, version: Version) -> int:
        total = await caller.wait(self._native.incr(self._key(key, version), delta))
        if total is None:
            raise ValueError(f"Key '{key}' not found")
        return total

    def delete(self, key: Any, version: Version = None) -> bool:
        return any(wait(self._delete([key], version)))

    async def adelete(self, key: Any, version: Version = None) -> bool:
        return any(await AWAITING.wait(self._delete([key], version)))

    def delete_many(self, keys: Iterable[Any], version: Version = None) -> None:
        wait(self._delete(keys, version))

    async def adelete_many(self, keys: Iterable[Any], version: Version = None) -> None:
        await AWAITING.wait(self._delete(keys, version))

    def _delete(self, keys: Iterable[Any], version: Version) -> Operation[list[bool]]:
        stored = [self._key(key, version) for key in keys]
        _transactions.repeat_at_commit(self._native.invalidate_loaded, stored)
        return gather([self._native.delete(key) for key in stored])

    def clear(self) -> None:
        wait(self._cache.clear())

    async def aclear(self) -> None:
        await AWAITING.wait(self._cache.clear())
