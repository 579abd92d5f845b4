"""The story of a miss: ask the engine for a value or a lease, run the user's function, and report."""

from __future__ import annotations

import datetime
import decimal
import functools
import json
import pickle
import uuid
from collections.abc import Callable, Mapping, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple, Protocol, TypeVar

from . import _loads, _native, _transactions
from ._background import log
from ._callers import Caller
from ._failures import is_origin_failure
from ._loads import Load
from ._native import MISSING, Lease, Operation, SetupError, Unavailable, Undecodable

if TYPE_CHECKING:
    from ._wall import Origin

T = TypeVar("T")

# The text, the tags, and what `keep_warm` needs to make the call again.
Key = tuple[str, Sequence[str], Any]
Failures = tuple[type[BaseException], ...]

# A read that is nested in a load skips the local tier, even if there is no such load.
_NO_LOAD = ("0", False)
_IMMUTABLE = (complex, datetime.date, datetime.datetime, datetime.time, datetime.timedelta, decimal.Decimal, uuid.UUID)


class Codec(Protocol):
    """How values become bytes. The `pickle` module is one."""

    def dumps(self, value: Any, /) -> bytes: ...

    def loads(self, encoded: bytes, /) -> Any: ...


class FunctionCodec(NamedTuple):
    dumps: Callable[[Any], bytes]
    loads: Callable[[bytes], Any]


_to_json = json.JSONEncoder(ensure_ascii=False, allow_nan=False, separators=(",", ":")).encode

CODECS = {
    # A fixed protocol, so that a fleet can run several versions of Python.
    "pickle": FunctionCodec(functools.partial(pickle.dumps, protocol=5), pickle.loads),
    "json": FunctionCodec(lambda value: _to_json(value).encode(), json.loads),
}


class Cache:
    def __init__(
        self,
        wall: _native.Wall,
        name: str,
        options: dict[str, Any],
        *,
        codec: Codec | FunctionCodec | str,
        origin: Origin | None,
        failures: Failures = (),
        shared: bool = False,
        has_filter: bool = False,
        default: Any = MISSING,
    ) -> None:
        if isinstance(codec, str):
            if codec not in CODECS:
                raise SetupError("`codec` must be 'pickle', 'json', or an object with `dumps` and `loads`")
            codec = CODECS[codec]
        self.wall, self.name, self.dumps = wall, name, codec.dumps
        self._failures = failures + (origin._failures if origin else ())
        self.native = _native.Cache(
            wall,
            name,
            options | {"default": None if default is MISSING else codec.dumps(default)},
            origin=origin._native if origin else None,
            loads=codec.loads,
            immutable_types=_IMMUTABLE,
            shared=shared,
            has_filter=has_filter,
        )

    def encode(self, value: Any) -> bytes | None:
        """`None` is absence."""
        return None if value is None else self.dumps(value)

    async def get(
        self,
        caller: Caller,
        key: Key,
        function: Callable[[], Any],
        ttl: float | None = None,
        for_background: Callable[[], Callable[[], Any]] | None = None,
    ) -> Any:
        """`for_background` gives a form of `function` that may outlive the caller, if there is one."""
        if not _transactions.may_store():
            [value] = await self.peek(caller, [key])
            if value is not MISSING:
                return value
            _loads.depends_on(*key[1])
            return await caller.call(function)
        value, lease = await self.read(caller, self.native.lease, key)
        if lease is None:
            return value
        if value is MISSING or for_background is None:
            return await self.load(caller, lease, function, ttl)
        caller.spawn(self.refresh(caller, lease, for_background(), ttl))
        return value

    async def read(self, caller: Caller, begin: Callable[[Any, Any], Operation[T]], keys: Any) -> T:
        within = _loads.within()
        # An entry can be replaced by another that doesn't decode either, but not for ever.
        for _attempt in range(4):
            try:
                return await caller.wait(begin(keys, within))
            except Undecodable as error:
                within, cause = within or _NO_LOAD, str(error)
                log.info("an entry of %r doesn't decode, and counts as a miss: %r", self.name, cause)
        raise Unavailable(f"the entries of {self.name!r} don't decode: {cause}")

    async def peek(self, caller: Caller, keys: list[Key]) -> list[Any]:
        """Each key's value or `MISSING`. To a transaction that has written, loaded values are out of date."""
        if _transactions.has_written():
            return [MISSING] * len(keys)
        return await self.read(caller, self.native.cached, keys)

    async def load(self, caller: Caller, lease: Lease, function: Callable[[], Any], ttl: float | None) -> Any:
        load = Load(self.wall, lease.token, ttl)
        try:
            try:
                with load:
                    value = await caller.call(function)
            except Exception as error:
                if (instead := await caller.wait(self.fail(lease, error))) is MISSING:
                    raise
                return instead
            stored = await caller.wait(self.fill(lease, value, load.ttl, load.dependencies))
            return value if stored is MISSING else stored
        finally:
            lease.abandon()

    async def refresh(self, caller: Caller, lease: Lease, function: Callable[[], Any], ttl: float | None) -> None:
        try:
            await self.load(caller, lease, function, ttl)
        except Exception:
            log.warning("a refresh of %r raised", self.name, exc_info=True)

    async def get_batch(
        self,
        caller: Caller,
        keys: dict[str, Key],
        load_batch: Callable[[list[str]], Any],
        text_of: Callable[[Any], str],
    ) -> dict[str, Any]:
        """Reads keys by their text, and loads those that miss with one call."""
        if _transactions.may_store():
            leased = dict(zip(keys, await self.read(caller, self.native.lease_many, [*keys.values()]), strict=True))
            values = {text: value for text, (value, _) in leased.items()}
            leases = {text: lease for text, (_, lease) in leased.items() if lease is not None}
            return values | await self._load_batch(caller, leases, load_batch, text_of) if leases else values
        values = dict(zip(keys, await self.peek(caller, [*keys.values()]), strict=True))
        if missed := [text for text, value in values.items() if value is MISSING]:
            _loads.depends_on(*(tag for text in missed for tag in keys[text][1]))
            values |= _match_rows(missed, await caller.call(lambda: load_batch(missed)), text_of)
        return values

    async def _load_batch(
        self,
        caller: Caller,
        leases: dict[str, Lease],
        load_batch: Callable[[list[str]], Any],
        text_of: Callable[[Any], str],
    ) -> dict[str, Any]:
        load = Load(self.wall, next(iter(leases.values())).token)
        load.text_of = text_of
        try:
            try:
                with load:
                    rows = _match_rows([*leases], await caller.call(lambda: load_batch([*leases])), text_of)
            except Exception as error:
                instead = await caller.wait(_native.gather([self.fail(lease, error) for lease in leases.values()]))
                if any(value is MISSING for value in instead):
                    raise
                return dict(zip(leases, instead, strict=True))
            fills = [
                self.fill(lease, rows[text], load.ttl, load.dependencies + load.dependencies_by_key.get(text, []))
                for text, lease in leases.items()
            ]
            stored = zip(leases, await caller.wait(_native.gather(fills)), strict=True)
            return {text: rows[text] if value is MISSING else value for text, value in stored}
        finally:
            for lease in leases.values():
                lease.abandon()

    def clear(self) -> Operation[object]:
        _transactions.repeat_at_commit(self._clear_again, [])
        return self.native.clear()

    def _clear_again(self, _items: list[Any]) -> Operation[object]:
        return self.native.clear_loaded()

    def fill(self, lease: Lease, value: Any, ttl: Any, dependencies: list[str]) -> Operation[Any]:
        """The result is the value as other callers will get it, or `MISSING` if they won't."""
        # The function itself may have been the first to write in its transaction.
        if not _transactions.may_store():
            return lease.release()
        encoded = self.encode(value)
        if encoded is not None and len(encoded) > _native.MAX_VALUE_LEN:
            log.warning(
                "a value of %r is not cached: it has %d bytes, and the limit is 16 MiB", self.name, len(encoded)
            )
            return lease.release()
        return lease.fill(encoded, ttl, dependencies)

    def fail(self, lease: Lease, error: Exception) -> Operation[Any]:
        """The result is what to serve instead of raising `error`, or `MISSING`."""
        cause = f"{type(error).__name__}: {error}".encode(errors="replace").decode()
        if isinstance(error, Unavailable):
            # A nested read has been held against its own origin already.
            return lease.fail(cause)
        if isinstance(error, self._failures) or is_origin_failure(error):
            return lease.fail_origin(cause)
        return lease.release()


def _match_rows(texts: list[str], rows: Any, text_of: Callable[[Any], str]) -> dict[str, Any]:
    """Rows are matched by key: a database gives them in any order, and only those that it has."""
    found = {text_of(key): value for key, value in (rows.items() if isinstance(rows, Mapping) else rows)}
    strays, left_out = found.keys() - texts, set(texts) - found.keys()
    if strays and left_out:
        # The stray row may be the one left out, as from a column that ignores case.
        raise ValueError(
            f"the batch loader gave {min(strays)!r}, which was not asked for, and not {min(left_out)!r}; "
            "give each key as it was asked for"
        )
    return {text: found.get(text) for text in texts}
