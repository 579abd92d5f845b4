"""What `@wall.cached` makes of a function."""

from __future__ import annotations

import asyncio
import copy
import functools
import inspect
import itertools
import sys
from collections.abc import AsyncIterable, AsyncIterator, Callable, Coroutine, Iterable, Iterator
from typing import TYPE_CHECKING, Any, ClassVar, Concatenate, Generic, ParamSpec, TypeVar, overload

from . import _background, _loads, _native, _transactions
from ._cache import Cache, Key
from ._callers import AWAITING, BLOCKING, Caller, run, wait
from ._keys import Args, Keys, Kwargs
from ._native import MISSING, Lease, Operation, Scan, Undecodable
from ._reports import Explanation, Stats, Warmed

if TYPE_CHECKING:
    from typing_extensions import Self

P = ParamSpec("P")
Q = ParamSpec("Q")
R = TypeVar("R")
T = TypeVar("T")

_SCAN_CHUNK = 1000
_UNREAD: tuple[Any, Lease | None] = (MISSING, None)


class _Cached(_native.Function, Generic[P]):
    """What functions and coroutine functions have in common. The native base class answers local hits."""

    _caller: ClassVar[Caller]
    _may_use_local = staticmethod(_loads.may_use_local)

    __name__: str
    __qualname__: str

    def __new__(cls, function: Callable[..., Any], cache: Cache, keys: Keys, options: dict[str, Any]) -> Self:
        return super().__new__(cls, cache.native, keys.for_native(), keys.positional)

    def __init__(self, function: Callable[..., Any], cache: Cache, keys: Keys, options: dict[str, Any]) -> None:
        functools.update_wrapper(self, function)
        # With these, `inspect` and frameworks take it for a function, and see whether it is async.
        for name in ("__code__", "__defaults__", "__kwdefaults__", "__annotations__", "__globals__"):
            if hasattr(function, name):
                setattr(self, name, getattr(function, name))
        self._function, self._cache, self._keys = function, cache, keys
        self._tags, self._filter = options.get("tags"), options.get("filter")
        self._batch_loader, self._max_batch = options.get("batch_loader"), options.get("max_batch") or 500
        self._keeps_warm = bool(options.get("keep_warm"))
        # An argument that isn't in the key, such as a session, may not outlive its call.
        is_asked_for = self._keeps_warm or bool(options.get("stale_while_refresh"))
        self._refreshes_in_background = is_asked_for and not keys.hides_arguments
        self._is_plain = not self._tags and not is_asked_for
        self._loop: asyncio.AbstractEventLoop | None = None
        _background.workers[cache.native.id] = self

    def invalidate(self, /, *args: P.args, **kwargs: P.kwargs) -> None:
        """Drops this call's value, and defeats a load of it that is under way.

        Call it after the write has committed: after an insert too. Ignored arguments may be left out.
        """
        wait(self._invalidate([(args, kwargs)]))

    async def ainvalidate(self, /, *args: P.args, **kwargs: P.kwargs) -> None:
        await AWAITING.wait(self._invalidate([(args, kwargs)]))

    def invalidate_many(self, keys: Iterable[Any]) -> None:
        """Each key is a call's one argument, or a tuple of its arguments."""
        wait(self._invalidate(self._keys.call_for(key, (), {}) for key in keys))

    async def ainvalidate_many(self, keys: Iterable[Any]) -> None:
        await AWAITING.wait(self._invalidate(self._keys.call_for(key, (), {}) for key in keys))

    def clear(self) -> None:
        """Invalidates every call's value, at a cost that doesn't depend on their number."""
        wait(self._cache.clear())

    async def aclear(self) -> None:
        await AWAITING.wait(self._cache.clear())

    def stats(self) -> Stats:
        return Stats(**wait(self._cache.native.stats()))

    def explain(self, /, *args: P.args, **kwargs: P.kwargs) -> Explanation:
        """What the store and this process know of a call. It loads nothing."""
        return Explanation(**wait(self._cache.native.explain(self._key(args, kwargs))))

    def __reduce__(self) -> str:
        """It is pickled by name, as a function is, so a process pool can be given it."""
        return self.__qualname__

    def __repr__(self) -> str:
        return f"<cached function {self._cache.name}>"

    def _bind(self, instance: object) -> Any:
        return self if instance is None else _Method(self, instance)

    def _invalidate(self, calls: Iterable[tuple[Args, Kwargs]]) -> Operation[object]:
        keys: list[Key] = [(self._keys.text(*call), (), None) for call in calls]
        _transactions.repeat_at_commit(self._cache.native.invalidate_loaded, keys)
        return self._cache.native.invalidate(keys)

    def _key(self, args: Args, kwargs: Kwargs) -> Key:
        text, tags = self._keys.text(args, kwargs), self._tags or ()
        if tags:
            tags = self._keys.apply(tags, args, kwargs) if callable(tags) else tags
            tags = _loads.check_tags([tags] if isinstance(tags, str) else [*tags])
        return text, tags, copy.deepcopy((args, kwargs)) if self._keeps_warm else None

    def _read_plainly(self, args: Args, kwargs: Kwargs) -> Operation[tuple[Any, Lease | None]] | None:
        """A short cut for the usual call. It saves microseconds, which count for a hit in the store."""
        if self._is_plain and (text := self._plain_key(args, kwargs)) is not None and _transactions.may_store():
            return self._cache.native.lease((text, (), None), None)
        return None

    def _go_on(self, args: Args, kwargs: Kwargs, lease: Lease | None) -> Coroutine[Any, Any, Any]:
        """The rest of a read that the short cut didn't answer."""
        if lease is None:
            return self._get(args, kwargs)
        return self._cache.load(self._caller, lease, functools.partial(self._function, *args, **kwargs), None)

    async def _get(self, args: Args, kwargs: Kwargs) -> Any:
        def for_background() -> Callable[[], Any]:
            own_args, own_kwargs = copy.deepcopy((args, kwargs))
            return lambda: self._function(*own_args, **own_kwargs)

        return await self._cache.get(
            self._caller,
            self._key(args, kwargs),
            functools.partial(self._function, *args, **kwargs),
            for_background=for_background if self._refreshes_in_background else None,
        )

    async def _get_many(self, keys: Iterable[Any], first: Args, fixed: Kwargs) -> list[Any]:
        if self._batch_loader is None:
            return [await self._get(*self._keys.call_for(key, first, fixed)) for key in keys]
        values: list[Any] = []
        for batch in _chunks(keys, self._max_batch):
            values += await self._get_batch(self._batch_loader, batch, first, fixed)
        return values

    async def _get_batch(self, loader: Callable[..., Any], batch: list[Any], first: Args, fixed: Kwargs) -> list[Any]:
        keys = [self._key(*self._keys.call_for(item, first, fixed)) for item in batch]
        items = {key[0]: item for key, item in zip(keys, batch, strict=True)}
        values = await self._cache.get_batch(
            self._caller,
            {key[0]: key for key in keys},
            lambda texts: loader(*first, [items[text] for text in texts], **fixed),
            lambda item: self._keys.text(*self._keys.call_for(item, first, fixed)),
        )
        return [values[key[0]] for key in keys]

    async def _warm(self, keys: Iterable[Any], first: Args, fixed: Kwargs) -> Warmed:
        warmed = Warmed()
        for batch in _chunks(keys, self._max_batch if self._batch_loader else 1):
            try:
                absent = sum(value is None for value in await self._get_many(batch, first, fixed))
            except Exception as error:
                warmed.failed += len(batch)
                warmed.first_error = warmed.first_error or error
            else:
                warmed.absent += absent
                warmed.found += len(batch) - absent
        return warmed

    def _start_refresh(self, lease: Lease) -> None:
        args, kwargs = copy.deepcopy(lease.arguments)
        self._start(self._cache.refresh(self._caller, lease, lambda: self._function(*args, **kwargs), None))

    def _start_scan(self, scan: Scan) -> None:
        assert self._filter is not None
        if inspect.iscoroutinefunction(self._filter) or inspect.isasyncgenfunction(self._filter):
            self._start_async(self._scan(AWAITING, self._filter, scan))
        else:
            BLOCKING.spawn(self._scan(BLOCKING, self._filter, scan))

    def _start(self, work: Coroutine[Any, Any, None]) -> None:
        (BLOCKING.spawn if self._caller is BLOCKING else self._start_async)(work)

    def _start_async(self, work: Coroutine[Any, Any, None]) -> None:
        """On the loop of the latest caller, since connection pools belong to a loop."""
        if self._loop is not None and self._loop.is_running():
            self._loop.call_soon_threadsafe(AWAITING.spawn, work)
        else:
            _background.start_thread(lambda: asyncio.run(work))

    async def _scan(self, caller: Caller, list_keys: Callable[[], Any], scan: Scan) -> None:
        try:
            async for chunk in _chunks_of_either(await caller.call(list_keys), _SCAN_CHUNK):
                if not await caller.wait(
                    scan.send([self._keys.text(*self._keys.call_for(it, (), {})) for it in chunk])
                ):
                    return
        except Exception as error:
            await caller.wait(scan.fail(ascii(error)))
        else:
            await caller.wait(scan.send([]))


class Cached(_Cached[P], Generic[P, R]):
    """A function whose results are cached."""

    _caller = BLOCKING

    if TYPE_CHECKING:

        def __call__(self, /, *args: P.args, **kwargs: P.kwargs) -> R: ...

    def _miss(self, args: Args, kwargs: Kwargs | None) -> Any:
        kwargs = kwargs or {}
        try:
            read = self._read_plainly(args, kwargs)
            value, lease = wait(read) if read else _UNREAD
        except Undecodable:
            value, lease = _UNREAD
        return value if lease is None and value is not MISSING else run(self._go_on(args, kwargs, lease))

    def get_many(self, keys: Iterable[Any], /, **fixed: Any) -> list[R]:
        """The results for `keys`, in their order. With a `batch_loader`, misses are loaded together.

        Each key is a call's one argument, or a tuple of its arguments. `fixed` are given to every call.
        """
        return run(self._get_many(keys, (), fixed))

    def warm(self, keys: Iterable[Any], /, **fixed: Any) -> Warmed:
        """Loads those of `keys` that aren't cached, one call or batch at a time, and counts its failures."""
        return run(self._warm(keys, (), fixed))

    @overload
    def __get__(self, instance: None, owner: type | None = None) -> Self: ...
    @overload
    def __get__(self: Cached[Concatenate[T, Q], R], instance: T, owner: type | None = None) -> Cached[Q, R]: ...
    @overload
    def __get__(self, instance: object, owner: type | None = None) -> Self: ...
    def __get__(self, instance: Any, owner: type | None = None) -> Any:
        return self._bind(instance)


class AsyncCached(_Cached[P], Generic[P, R]):
    """A coroutine function whose results are cached. Its methods are those of `Cached`."""

    _caller = AWAITING

    def __init__(self, function: Callable[..., Any], cache: Cache, keys: Keys, options: dict[str, Any]) -> None:
        super().__init__(function, cache, keys, options)
        if sys.version_info >= (3, 12):
            inspect.markcoroutinefunction(self)
        else:
            self._is_coroutine = vars(asyncio.coroutines)["_is_coroutine"]

        hit, miss = self._hit, self._miss

        async def call(*args: Any, **kwargs: Any) -> Any:
            value = hit(args, kwargs)
            return await miss(args, kwargs) if value is MISSING else value

        setattr(self, "__call__", call)  # noqa: B010 (type checkers take it for a method)

    if TYPE_CHECKING:

        async def __call__(self, /, *args: P.args, **kwargs: P.kwargs) -> R: ...
    else:
        # A function of each instance's own, in place of a method, takes a sixth off a hit.
        __slots__ = ("__call__",)

    async def _miss(self, args: Args, kwargs: Kwargs) -> Any:
        self._loop = asyncio.get_running_loop()
        try:
            read = self._read_plainly(args, kwargs)
            value, lease = await AWAITING.wait(read) if read else _UNREAD
        except Undecodable:
            value, lease = _UNREAD
        return value if lease is None and value is not MISSING else await self._go_on(args, kwargs, lease)

    async def get_many(self, keys: Iterable[Any], /, **fixed: Any) -> list[R]:
        return await self._get_many(keys, (), fixed)

    async def warm(self, keys: Iterable[Any], /, **fixed: Any) -> Warmed:
        return await self._warm(keys, (), fixed)

    async def _get_many(self, keys: Iterable[Any], first: Args, fixed: Kwargs) -> list[Any]:
        self._loop = asyncio.get_running_loop()
        return await super()._get_many(keys, first, fixed)

    @overload
    def __get__(self, instance: None, owner: type | None = None) -> Self: ...
    @overload
    def __get__(
        self: AsyncCached[Concatenate[T, Q], R], instance: T, owner: type | None = None
    ) -> AsyncCached[Q, R]: ...
    @overload
    def __get__(self, instance: object, owner: type | None = None) -> Self: ...
    def __get__(self, instance: Any, owner: type | None = None) -> Any:
        return self._bind(instance)


class _Method(functools.partial[Any]):
    """A cached function with its first argument given, in its calls and in its methods."""

    func: _Cached[...]

    def __getattr__(self, name: str) -> Any:
        if name == "__wrapped__":
            raise AttributeError(name)  # It would show `inspect` the first parameter again.
        if name == "__signature__":
            return inspect.signature(functools.partial(self.func._function, *self.args))
        attribute = getattr(self.func, name)
        takes_call = name in ("invalidate", "ainvalidate", "explain")
        return functools.partial(attribute, *self.args) if takes_call else attribute

    def invalidate_many(self, keys: Iterable[Any]) -> None:
        wait(self._invalidate_many(keys))

    async def ainvalidate_many(self, keys: Iterable[Any]) -> None:
        await AWAITING.wait(self._invalidate_many(keys))

    def get_many(self, keys: Iterable[Any], /, **fixed: Any) -> Any:
        return self._finish(self.func._get_many(keys, self.args, fixed))

    def warm(self, keys: Iterable[Any], /, **fixed: Any) -> Any:
        return self._finish(self.func._warm(keys, self.args, fixed))

    def _invalidate_many(self, keys: Iterable[Any]) -> Operation[object]:
        return self.func._invalidate(self.func._keys.call_for(key, self.args, {}) for key in keys)

    def _finish(self, work: Coroutine[Any, Any, Any]) -> Any:
        return run(work) if self.func._caller is BLOCKING else work


def _chunks(items: Iterable[T], size: int) -> Iterator[list[T]]:
    items = iter(items)
    while chunk := list(itertools.islice(items, size)):
        yield chunk


async def _chunks_of_either(items: Iterable[T] | AsyncIterable[T], size: int) -> AsyncIterator[list[T]]:
    """Django's query sets are both, and can be iterated asynchronously only on an event loop."""
    if isinstance(items, Iterable):
        for chunk in _chunks(items, size):
            yield chunk
        return
    chunk = []
    async for item in items:
        chunk.append(item)
        if len(chunk) == size:
            yield chunk
            chunk = []
    if chunk:
        yield chunk
