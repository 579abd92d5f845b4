"""`cache_page`, rendering once for the fleet. Django's own middleware decides what may be cached.

A URL's first entry says which request headers its page varies on, and holds the first page that
was rendered. Each other variant has an entry of its own, under Django's key for it.
"""

from __future__ import annotations

import contextlib
import functools
import pickle
from collections.abc import Callable
from typing import Any, NamedTuple, TypeVar, cast

from asgiref.sync import iscoroutinefunction
from django.core.cache import DEFAULT_CACHE_ALIAS, caches
from django.middleware.cache import CacheMiddleware
from django.utils.cache import get_cache_key, patch_vary_headers

from .. import _transactions
from .._cache import Key
from .._callers import AWAITING, BLOCKING, Caller, run
from .._loads import Load
from .._native import MISSING, Lease, StoreUnavailable
from ._backend import cache_of

View = TypeVar("View", bound=Callable[..., Any])

# For this many seconds after a page couldn't be cached, its requests don't wait for one another.
_UNCACHEABLE_FOR = 2.0


class _Page(NamedTuple):
    varies_on: tuple[str, ...]
    key: str
    response: bytes


def cache_page(
    timeout: float | None, *, cache: str | None = None, key_prefix: str | None = None
) -> Callable[[View], View]:
    """Django's `cache_page`, with one render for all who miss together. The view may call `depends_on`."""

    def decorate(view: View) -> View:
        async def respond(caller: Caller, request: Any, render: Callable[[], Any]) -> Any:
            if request.method not in ("GET", "HEAD"):
                return await caller.call(render)
            return await _Request(request, timeout, cache or DEFAULT_CACHE_ALIAS, key_prefix).respond(caller, render)

        def sync_view(request: Any, *args: Any, **kwargs: Any) -> Any:
            return run(respond(BLOCKING, request, functools.partial(view, request, *args, **kwargs)))

        async def async_view(request: Any, *args: Any, **kwargs: Any) -> Any:
            return await respond(AWAITING, request, functools.partial(view, request, *args, **kwargs))

        return cast(View, functools.wraps(view)(async_view if iscoroutinefunction(view) else sync_view))

    return decorate


class _Script:
    """Stands for the cache in Django's middleware: it gives these answers, and notes what it is told."""

    def __init__(self, *answers: Any) -> None:
        self._answers = [*answers]
        self.asked: list[str] = []
        self.told: list[tuple[str, Any, float]] = []

    def get(self, key: str) -> Any:
        self.asked.append(key)
        return self._answers.pop(0) if self._answers else None

    def set(self, key: str, value: Any, timeout: float) -> None:
        self.told.append((key, value, timeout))


class _Rules(CacheMiddleware):
    cache: Any = None


@functools.cache
def _with_own_render(kind: type) -> type:
    """A method on the response itself would make a cycle, and one that is thrown away would keep its lease."""

    def render(response: Any) -> Any:
        return vars(response).pop("_seawall_render")(response)

    return type(kind.__name__, (kind,), {"render": render})


class _Request:
    def __init__(self, request: Any, timeout: float | None, alias: str, key_prefix: str | None) -> None:
        self._request, self._cache, self._backend = request, cache_of(alias), caches[alias]
        self._rules = _Rules(cast(Any, repr), page_timeout=timeout, cache_alias=alias, key_prefix=key_prefix)
        self._lease: Lease | None = None
        # The URL's first entry, if the lease is for another variant.
        self._first: _Page | None = None

    async def respond(self, caller: Caller, render: Callable[[], Any]) -> Any:
        page = await self._read(caller, self._first_key())
        if page and page.key != (variant := self._variant_key(page)):
            self._drop_lease()
            self._first, page = page, await self._read(caller, self._key(variant))
        if page and self._lease is None:
            self._rules.cache = _Script([*page.varies_on], pickle.loads(page.response))
            return self._rules.process_request(self._request)
        load = Load(self._cache.wall, self._lease.token) if self._lease else contextlib.nullcontext()
        try:
            with load:
                response = await caller.call(render)
            if getattr(response, "is_rendered", True):
                await self._finish(caller, response, load)
            else:
                self._finish_after_render(response, load)
            return response
        except BaseException:
            self._drop_lease()
            raise

    async def _read(self, caller: Caller, key: Key) -> _Page | None:
        """Gives the page, if there is one, and may take the lease as well."""
        if (page := self._cache.hit(key[0])) is MISSING:
            if _transactions.may_store():
                page, self._lease = await self._cache.read(caller, self._cache.native.lease, key)
            else:
                [page] = await self._cache.peek(caller, [key])
        return page if isinstance(page, _Page) else None

    def _finish_after_render(self, response: Any, load: Any) -> None:
        """A template is rendered after the view has returned, and after middleware has had its say."""
        kind: type = type(response)

        def render(response: Any) -> Any:
            response.__class__ = kind
            try:
                with load:
                    rendered = response.render()
                run(self._finish(BLOCKING, rendered, load))
                return rendered
            finally:
                self._drop_lease()

        response._seawall_render, response.__class__ = render, _with_own_render(kind)

    async def _finish(self, caller: Caller, response: Any, load: Any) -> None:
        page, ttl = self._judge(response)
        if self._lease is None:
            return
        if page and self._first and page.varies_on != self._first.varies_on:
            # The page now varies on other headers, so the URL's entries are under the wrong keys.
            self._drop_lease()
            with contextlib.suppress(StoreUnavailable):
                await caller.wait(self._cache.native.invalidate([self._first_key()]))
        else:
            ttl = ttl if load.ttl is None or not page else load.ttl
            await caller.wait(self._cache.fill(self._lease, page, ttl, load.dependencies))
            self._drop_lease()

    def _judge(self, response: Any) -> tuple[_Page | None, float]:
        request, script = self._request, _Script()
        # The middleware for sessions and CSRF adds this only later, when the page is cached already.
        session = getattr(request, "session", None)
        uses_csrf = request.META.get("CSRF_COOKIE_NEEDS_UPDATE")
        if uses_csrf or getattr(session, "accessed", False):
            patch_vary_headers(response, ("Cookie",))
        # That middleware is about to set a cookie, and Django caches no page that does and varies on it.
        request._cache_update_cache = not uses_csrf and not getattr(session, "modified", False)
        self._rules.cache = script
        self._rules.process_response(request, response)
        request._cache_update_cache = False
        if len(script.told) < 2:
            return None, _UNCACHEABLE_FOR
        (_, varies_on, _), (key, _, ttl) = script.told
        return _Page(tuple(varies_on), key, pickle.dumps(response, 5)), ttl

    def _first_key(self) -> Key:
        script = _Script()
        get_cache_key(self._request, self._rules.key_prefix, cache=cast(Any, script))
        return self._key(f"{script.asked[0]}.{self._request.method}")

    def _variant_key(self, page: _Page) -> str:
        script = cast(Any, _Script([*page.varies_on]))
        return str(get_cache_key(self._request, self._rules.key_prefix, self._request.method, script))

    def _key(self, name: str) -> Key:
        """Apart from the entries of Django's own `cache_page`, which hold something else."""
        return self._cache.key(self._backend.make_key(f"seawall.{name}"))

    def _drop_lease(self) -> None:
        if self._lease is not None:
            self._lease.abandon()
            self._lease = None
