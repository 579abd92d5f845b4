"""The entry point: one store, its origins, and the decorator."""

from __future__ import annotations

import inspect
from collections.abc import AsyncIterable, Awaitable, Callable, Coroutine, Iterable, Sequence
from datetime import timedelta
from typing import TYPE_CHECKING, Any, Literal, ParamSpec, Protocol, TypedDict, TypeVar, overload

from . import _native, _transactions
from ._cache import Cache, Codec, Failures
from ._cached import AsyncCached, Cached
from ._callers import AWAITING, wait
from ._keys import Keys, qualified_name
from ._loads import check_tags
from ._native import MISSING, Operation, SetupError
from ._reports import HotKey, OriginStats, Status

if TYPE_CHECKING:
    from typing_extensions import Unpack

P = ParamSpec("P")
R = TypeVar("R")

Seconds = float | timedelta


class Origin:
    """A database or service, as far as its protection goes. Made by `Seawall.origin`."""

    def __init__(self, name: str, failures: Failures, options: dict[str, Any]) -> None:
        self.name, self._failures, self._options = name, failures, options
        self._native = _native.Origin(name, options)

    def stats(self) -> OriginStats:
        return OriginStats(**self._native.stats())


class Options(TypedDict, total=False):
    """The options of `Seawall.cached`."""

    name: str
    key: Callable[..., Any]
    ignore: str | Iterable[str]
    codec: Literal["pickle", "json"] | Codec
    shared: bool
    origin: Origin
    failures: type[BaseException] | Iterable[type[BaseException]]
    default: Any
    tags: Iterable[str] | Callable[..., Iterable[str]]
    batch_loader: Callable[..., Any]
    filter: Callable[[], Iterable[Any] | AsyncIterable[Any] | Awaitable[Iterable[Any]]]
    # The engine takes the rest as they are.
    absent_ttl: Seconds
    jitter: float
    timeout: Seconds
    wait: Seconds
    consistency: Literal["bounded", "strict"]
    stale_while_refresh: Seconds
    stale_if_error: Seconds
    keep_warm: Seconds
    local: bool
    spread: int
    settle: Seconds
    max_batch: int
    version: str
    whole_keys: bool


_OWN_OPTIONS = {"name", "key", "ignore", "codec", "shared", "origin", "failures", "default", "batch_loader", "filter"}


class _Decorator(Protocol):
    @overload
    def __call__(self, function: Callable[P, Coroutine[Any, Any, R]], /) -> AsyncCached[P, R]: ...  # type: ignore[overload-overlap]
    @overload
    def __call__(self, function: Callable[P, R], /) -> Cached[P, R]: ...


class Seawall:
    """A store, and the local tier that its caches share. Each process connects on first use.

    `store` is a URL such as `redis://127.0.0.1`. Without one, the store is inside this process.
    """

    def __init__(
        self,
        store: str | None = None,
        *,
        namespace: str | None = None,
        max_lag: Seconds | None = None,
        local_size: int | None = None,
        redlock: Sequence[str] = (),
    ) -> None:
        self._native = _native.Wall(
            store, redlock, {"namespace": namespace, "max_lag": max_lag, "local_size": local_size}
        )
        self._origins: dict[str, Origin] = {}
        self._nameless: set[str] = set()

    def origin(
        self,
        name: str,
        *,
        max_concurrency: int | None = None,
        fleet_concurrency: int | None = None,
        breaker_min_failures: int | None = None,
        breaker_failure_ratio: float | None = None,
        breaker_cooldown: Seconds | None = None,
        failures: type[BaseException] | Iterable[type[BaseException]] = (),
    ) -> Origin:
        """Names a budget and a breaker, which every function and process that uses the name shares.

        `failures` are more exceptions that mean the origin is failing. With no options, this gives
        the origin that already has the name.
        """
        options = {
            "max_concurrency": max_concurrency,
            "fleet_concurrency": fleet_concurrency,
            "breaker_min_failures": breaker_min_failures,
            "breaker_failure_ratio": breaker_failure_ratio,
            "breaker_cooldown": breaker_cooldown,
        }
        new = Origin(name, _exception_types(failures), {k: v for k, v in options.items() if v is not None})
        origin = self._origins.setdefault(name, new)
        if (new._options, new._failures) not in (({}, ()), (origin._options, origin._failures)):
            raise SetupError(f"the origin {name!r} was made with other options; make it once, and share it")
        return origin

    def cached(self, *, ttl: Seconds, **options: Unpack[Options]) -> _Decorator:
        """Caches a function's results for `ttl`, and loads each once for the whole fleet.

        The function may be a coroutine function or a method. `None` is absence, kept for `absent_ttl`.
        """
        if unknown := options.keys() - Options.__optional_keys__:
            hint = '; write consistency="strict"' if "strict" in unknown else ""
            raise SetupError(f"`{min(unknown)}` is not an option{hint}")

        def decorate(function: Any) -> Any:
            if isinstance(function, classmethod | staticmethod | property):
                raise SetupError(f"put @{type(function).__name__} above @wall.cached, not below it")
            if inspect.isgeneratorfunction(function) or inspect.isasyncgenfunction(function):
                raise SetupError("a generator can't be cached; return a list")
            name = options["name"] if "name" in options else self._name_for(function)
            keys = Keys(function, name, options.get("key"), options.get("ignore", ()))
            if options.get("keep_warm") and keys.hides_arguments:
                raise SetupError("`keep_warm` calls the function later, so it can't be used with `ignore` or `key`")
            is_async = inspect.iscoroutinefunction(function)
            if inspect.iscoroutinefunction(options.get("batch_loader")) and not is_async:
                raise SetupError("`batch_loader` may be async only if the function is")
            if not isinstance(options.get("origin"), Origin | None):
                raise SetupError("`origin` must come from `wall.origin(name)`")
            cache = Cache(
                self._native,
                name,
                {"ttl": ttl} | {option: value for option, value in options.items() if option not in _OWN_OPTIONS},
                codec=options.get("codec", "pickle"),
                origin=options.get("origin"),
                failures=_exception_types(options.get("failures", ())),
                shared=options.get("shared", False),
                has_filter=options.get("filter") is not None,
                default=options.get("default", MISSING),
            )
            return (AsyncCached if is_async else Cached)(function, cache, keys, dict(options))

        return decorate

    def invalidate_tag(self, *tags: str) -> None:
        """Invalidates every value that has one of these tags, or depends on one, in every cache."""
        wait(self._invalidate_tags(tags))

    async def ainvalidate_tag(self, *tags: str) -> None:
        await AWAITING.wait(self._invalidate_tags(tags))

    def hot_keys(self) -> list[HotKey]:
        """This process's most read keys, hottest first; at most 100."""
        return [HotKey(*hot) for hot in wait(self._native.hot_keys())]

    def status(self) -> Status:
        return Status(**wait(self._native.status()))

    def shutdown(self) -> None:
        """Releases leases, ends `keep_warm`, and waits about 5 s at most for pending invalidations.

        A process does this by itself when it exits.
        """
        wait(self._native.shutdown())

    def _invalidate_tags(self, tags: tuple[str, ...]) -> Operation[object]:
        checked = check_tags(tags)
        _transactions.repeat_at_commit(self._native.invalidate_tags, checked)
        return self._native.invalidate_tags(checked)

    def _name_for(self, function: Any) -> str:
        if not inspect.isfunction(inspect.unwrap(function)) or inspect.ismethod(function):
            raise SetupError(f"{function!r} has no name of its own; give its cache one with `name=`")
        name = qualified_name(function)
        # Closures and lambdas can have one name and still give different answers.
        if "<" in name:
            if name in self._nameless:
                raise SetupError(f"two functions are called {name}; give each cache its own `name=`")
            self._nameless.add(name)
        return name


def _exception_types(failures: type[BaseException] | Iterable[type[BaseException]]) -> Failures:
    kinds = (failures,) if isinstance(failures, type) else tuple(failures)
    if not all(isinstance(kind, type) and issubclass(kind, BaseException) for kind in kinds):
        raise SetupError("`failures` must be exception classes")
    return kinds
