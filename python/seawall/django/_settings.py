"""Turns an entry of `CACHES` into a wall and a cache, which all of a process's threads share."""

from __future__ import annotations

import pickle
import re
from collections.abc import Sequence
from typing import Any
from urllib.parse import quote, urlsplit

from django.core.exceptions import ImproperlyConfigured
from django.utils.module_loading import import_string

from .. import _loads, _transactions
from .._cache import CODECS, Cache, FunctionCodec, Key
from .._callers import Caller
from .._keys import fit
from .._native import MAX_KEY_LEN, MISSING, Caution, SetupError, Unavailable, gather
from .._wall import Origin, Seawall

_WALL_OPTIONS = {"namespace", "max_lag", "local_size", "redlock"}
_BUDGET_OPTIONS = {"max_concurrency", "fleet_concurrency"}
_CACHE_OPTIONS = {
    "jitter",
    "timeout",
    "wait",
    "consistency",
    "stale_while_refresh",
    "stale_if_error",
    "local",
    "settle",
}
_OTHER_OPTIONS = {"name", "shared", "serializer", "db", "username", "password"}
# These tune the clients that Seawall replaces. They may stay, so that `BACKEND` is the only change.
_IGNORED_OPTIONS = {
    *("pool_class", "parser_class", "max_connections", "health_check_interval", "retry_on_timeout"),
    *("socket_timeout", "socket_connect_timeout", "socket_keepalive", "max_entries", "cull_frequency"),
    *("client_class", "connection_pool_class", "connection_pool_kwargs"),
    *("no_delay", "use_pooling", "max_pool_size", "ignore_exc"),
}

_walls: dict[str, Seawall] = {}
_caches: dict[str, DjangoCache] = {}


class DjangoCache(Cache):
    def __init__(self, seawall: Seawall, name: str, options: dict[str, Any]) -> None:
        budget = _pick(options, _BUDGET_OPTIONS)
        super().__init__(
            seawall._native,
            name,
            # Each call brings a TTL of its own.
            {"ttl": 300, "any_origin": True} | _pick(options, _CACHE_OPTIONS),
            codec=_codec(options.get("serializer")),
            origin=Origin(name, (), budget | {"without_breaker": True}) if budget else None,
            shared=options.get("shared", False),
        )
        self.seawall, self._room = seawall, MAX_KEY_LEN - len(name) - 1

    def key(self, text: str) -> Key:
        return fit(text, self._room), (), None

    def hit(self, text: str) -> Any:
        if Caution.is_needed() and not _loads.may_use_local():
            return MISSING
        return self.native.hit(text) if text.isascii() else self.native.hit(fit(text, self._room))

    def encode(self, value: Any) -> bytes:
        """To Django, `None` is a value like any other."""
        return self.dumps(value)

    async def peek(self, caller: Caller, keys: list[Key]) -> list[Any]:
        """A transaction that has written still sees set values, such as sessions and locks."""
        if not _transactions.has_written():
            return await super().peek(caller, keys)
        try:
            states = await caller.wait(gather([self.native.explain(key) for key in keys]))
        except Unavailable:
            return [MISSING] * len(keys)
        values = await self.read(caller, self.native.cached, keys)
        return [value if it["state"] == "set" else MISSING for it, value in zip(states, values, strict=True)]


def cache_for(location: str | Sequence[str], key_prefix: str, options: dict[str, Any]) -> DjangoCache:
    """Django makes a backend for each thread, and under ASGI for each request, so this must be quick."""
    identity = repr((location, key_prefix, options))
    if identity not in _caches:
        try:
            _caches.setdefault(identity, _make_cache(location, key_prefix, options))
        except SetupError as error:
            raise ImproperlyConfigured(f"SeawallCache: {error}") from error
    return _caches[identity]


def _make_cache(location: str | Sequence[str], key_prefix: str, given: dict[str, Any]) -> DjangoCache:
    options = {name.lower(): value for name, value in given.items()}
    if unknown := options.keys() - _WALL_OPTIONS - _BUDGET_OPTIONS - _CACHE_OPTIONS - _OTHER_OPTIONS - _IGNORED_OPTIONS:
        hint = "; settings for TLS go in the URL" if min(unknown).startswith("ssl") else ""
        raise SetupError(f"`{min(unknown)}` is not one of its OPTIONS{hint}")
    url, wall_options = _url(location, options), _pick(options, _WALL_OPTIONS)
    seawall = _walls.setdefault(repr((url, wall_options)), Seawall(url, **wall_options))
    # `clear` goes by the name, so caches that a prefix keeps apart have names of their own.
    name = options.get("name") or (f"django.{fit(quote(key_prefix, safe=''), 100)}" if key_prefix else "django")
    return DjangoCache(seawall, name, options)


def _pick(options: dict[str, Any], names: set[str]) -> dict[str, Any]:
    return {name: options[name] for name in sorted(names & options.keys())}


def _url(location: str | Sequence[str], options: dict[str, Any]) -> str | None:
    """Takes `LOCATION` as Django's own backends for Redis and Memcached do."""
    if not location:
        return None
    servers = re.split(r"[;,](?=rediss?://)", location) if isinstance(location, str) else location
    if "://" not in servers[0]:
        return f"memcached://{','.join(servers).replace(';', ',')}"
    # Any others are replicas, which could lag behind an invalidation.
    if not options.keys() & {"db", "username", "password"}:
        return servers[0]
    url = urlsplit(servers[0])
    if "@" not in url.netloc and options.get("password"):
        login = ":".join(quote(options.get(name) or "", safe="") for name in ("username", "password"))
        url = url._replace(netloc=f"{login}@{url.netloc}")
    if "db" in options and url.scheme == "unix":
        url = url._replace(query=f"{url.query}&db={options['db']}".lstrip("&"))
    elif "db" in options and not url.path.strip("/"):
        url = url._replace(path=f"/{options['db']}")
    return f"{url.scheme}://{url.netloc}{url.path}{'?' if url.query else ''}{url.query}"


def _codec(serializer: Any) -> FunctionCodec:
    """Whole numbers are stored as text, so that the store can add to them."""
    if serializer is not None:
        serializer = import_string(serializer) if isinstance(serializer, str) else serializer
        serializer = serializer() if callable(serializer) else serializer

    def dumps(value: Any) -> bytes:
        if type(value) is int and -(2**63) <= value < 2**63:
            return b"%d" % value
        encoded = (serializer or CODECS["pickle"]).dumps(value)
        return encoded if isinstance(encoded, bytes) else str(encoded).encode()

    def loads(encoded: bytes) -> Any:
        if len(encoded) <= 20 and encoded.lstrip(b"-").isdigit():
            return int(encoded)
        return (serializer or pickle).loads(encoded)

    return FunctionCodec(dumps, loads)


def walls() -> list[Seawall]:
    return [*_walls.values()]
