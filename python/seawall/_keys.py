"""Turns a call's arguments into a key that every process spells alike.

A key has a part for each parameter. `src/hit.rs` spells the plainest of them too, and must agree.
"""

from __future__ import annotations

import dataclasses
import datetime
import decimal
import enum
import hashlib
import inspect
import ipaddress
import json
import pathlib
import typing
import uuid
from collections.abc import Callable, Iterable
from inspect import Parameter
from typing import Any, Literal

from ._native import MAX_KEY_LEN, MISSING, SetupError, join_key

Kind = Literal["int", "str", "any", "ignored"]
Args = tuple[Any, ...]
Kwargs = dict[str, Any]

_HASHED = "#sha256"
_LONGEST_PART = 256  # `src/hit.rs` has this too.
_VARIADIC = (Parameter.VAR_POSITIONAL, Parameter.VAR_KEYWORD)

# Types whose `str` says all there is to say of a value.
_TEXTUAL = {
    complex,
    range,
    datetime.date,
    datetime.timedelta,
    decimal.Decimal,
    uuid.UUID,
    pathlib.PosixPath,
    pathlib.PurePosixPath,
    ipaddress.IPv4Address,
    ipaddress.IPv6Address,
}


class Keys:
    """The keys of one function."""

    def __init__(
        self, function: Callable[..., Any], name: str, key: Callable[..., Any] | None, ignore: str | Iterable[str]
    ) -> None:
        self._name, self._key = name, key
        self._signature = inspect.signature(function)
        self._room = MAX_KEY_LEN - len(name.encode()) - 1
        parameters = self._signature.parameters
        ignored = {ignore} if isinstance(ignore, str) else set(ignore)
        if unknown := ignored - parameters.keys():
            raise SetupError(f"`ignore` names {min(unknown)!r}, which is not a parameter of {name}")
        if ignored and key is not None:
            raise SetupError("`key` decides the whole key, so leave `ignore` out")
        self._kinds: dict[str, Kind] = {
            parameter.name: "ignored" if parameter.name in ignored else _kind(parameter, function)
            for parameter in parameters.values()
        }
        self.positional = sum(it.kind <= Parameter.POSITIONAL_OR_KEYWORD for it in parameters.values())
        self.hides_arguments = bool(ignored) or key is not None

    def for_native(self) -> list[tuple[str, str, Any]] | None:
        """The parameters, if the native module can bind them."""
        parameters = self._signature.parameters.values()
        if self._key is not None or any(it.kind in _VARIADIC for it in parameters):
            return None
        return [
            # No caller can give an argument by the empty name.
            (
                "" if it.kind is Parameter.POSITIONAL_ONLY else it.name,
                self._kinds[it.name],
                MISSING if it.default is Parameter.empty else it.default,
            )
            for it in parameters
        ]

    def text(self, args: Args, kwargs: Kwargs) -> str:
        """Ignored arguments may be left out."""
        if self._key is not None:
            parts = [self._spell("the result of `key`", "any", self.apply(self._key, args, kwargs))]
        else:
            is_bound = not kwargs and len(args) == self.positional == len(self._kinds)
            pairs = zip(self._kinds.items(), args if is_bound else self._bind(args, kwargs), strict=True)
            parts = [self._spell(name, kind, value) for (name, kind), value in pairs if kind != "ignored"]
        text = parts[0] if len(parts) == 1 else join_key(parts)
        return text if len(text.encode()) <= self._room else _hash(json.dumps(parts))

    def apply(self, function: Callable[..., Any], args: Args, kwargs: Kwargs) -> Any:
        """Gives `function` a call's arguments in one form, however the caller wrote them."""
        bound = self._signature.bind(*args, **kwargs)
        bound.apply_defaults()
        return function(*bound.args, **bound.kwargs)

    def call_for(self, item: Any, first: Args, fixed: Kwargs) -> tuple[Args, Kwargs]:
        """The arguments that one of many keys stands for: a tuple of them, unless there is only one."""
        names = list(self._kinds)
        free = [name for name in names[len(first) :] if self._kinds[name] != "ignored" and name not in fixed]
        values = item if isinstance(item, tuple) and len(free) != 1 else (item,)
        if unknown := fixed.keys() - self._kinds.keys():
            raise TypeError(f"{self._name} has no parameter {min(unknown)!r}")
        if len(values) > len(free):
            raise TypeError(f"a key of {self._name} has at most {len(free)} parts, and this has {len(values)}")
        if not first and not fixed and len(values) == self.positional == len(names):
            return values, {}
        arguments = dict(zip([*names[: len(first)], *free], [*first, *values], strict=False)) | fixed
        bound = inspect.BoundArguments(self._signature, typing.cast(Any, arguments))
        return bound.args, bound.kwargs

    def _bind(self, args: Args, kwargs: Kwargs) -> list[Any]:
        bound = self._signature.bind_partial(*args, **kwargs)
        bound.apply_defaults()
        for name, kind in self._kinds.items():
            if kind != "ignored" and name not in bound.arguments:
                raise TypeError(f"{self._name} is missing the argument {name!r}")
        return [bound.arguments.get(name) for name in self._kinds]

    def _spell(self, name: str, kind: Kind, value: Any) -> str:
        if kind == "int" and isinstance(value, int) and not isinstance(value, bool):
            return int.__repr__(value)
        if kind == "str" and isinstance(value, str):
            text = str.__str__(value)
            return _hash(text) if text.startswith(_HASHED) or not _is_unicode(text) else text
        if kind != "any":
            raise TypeError(f"{self._name} takes {kind} for {name!r}, not {type(value).__name__}")
        try:
            text = f"'{value}'" if type(value) is str else _spell_with_type(value)
        except _Unstable as unstable:
            raise TypeError(
                f"{self._name} can't make a key of {name!r}: {unstable} has no stable spelling. "
                "Say what identifies the call with `key=`, or leave the argument out with `ignore=`"
            ) from None
        return text if len(text) <= _LONGEST_PART and _is_unicode(text) else _hash(text)


def _kind(parameter: Parameter, function: Callable[..., Any]) -> Kind:
    annotation = parameter.annotation
    if isinstance(annotation, str):
        # Each by itself, since another may name a type that is imported only for type checkers.
        try:
            annotation = eval(annotation, getattr(inspect.unwrap(function), "__globals__", {}))
        except Exception:
            return "any"
    if typing.get_origin(annotation) is typing.Annotated:
        annotation = typing.get_args(annotation)[0]
    while isinstance(annotation, typing.NewType):
        annotation = annotation.__supertype__
    if parameter.kind in _VARIADIC or parameter.default is None:
        return "any"
    return "int" if annotation is int else "str" if annotation is str else "any"


class _Unstable(Exception):
    pass


def _spell_with_type(value: Any) -> str:
    """Types must match exactly, because a subclass may hold more than its base class shows."""
    kind = type(value)
    if value is None or kind in (bool, int, float, bytes):
        return repr(value)
    if kind is str:
        return json.dumps(value)
    if kind is tuple:
        return f"({','.join(map(_spell_with_type, value))})"
    if kind is list:
        return f"[{','.join(map(_spell_with_type, value))}]"
    if kind in (set, frozenset):
        return f"{kind.__name__}({','.join(sorted(map(_spell_with_type, value)))})"
    if kind is dict:
        items = (f"{_spell_with_type(key)}={_spell_with_type(item)}" for key, item in value.items())
        return f"{{{','.join(sorted(items))}}}"
    if kind in _TEXTUAL:
        return f"{kind.__name__}({json.dumps(str(value))})"
    if kind in (datetime.datetime, datetime.time):
        # Two zones can have one offset today, and different ones tomorrow.
        zone = getattr(value.tzinfo, "key", None)
        return f"{kind.__name__}({value.isoformat()}{f',{zone}' if zone else ''})"
    if isinstance(value, enum.Enum):
        return f"{qualified_name(kind)}({value.value if isinstance(value, enum.Flag) else value.name})"
    if isinstance(value, tuple) and hasattr(kind, "_fields"):
        return qualified_name(kind) + _spell_with_type(tuple(value))
    if isinstance(value, type):
        if "<locals>" not in value.__qualname__:
            return f"class({qualified_name(value)})"
    elif getattr(vars(kind).get("__dataclass_params__"), "frozen", False):
        fields = tuple(getattr(value, field.name) for field in dataclasses.fields(value))
        return qualified_name(kind) + _spell_with_type(fields)
    raise _Unstable(f"a {kind.__name__}")


def qualified_name(thing: Any) -> str:
    """The same whether its module was imported, run as a script, or run again by `multiprocessing`."""
    module = thing.__module__
    if module in ("__main__", "__mp_main__"):
        main = inspect.getmodule(thing)
        spec, path = getattr(main, "__spec__", None), getattr(main, "__file__", None)
        module = spec.name if spec else pathlib.Path(path).stem if path else "__main__"
    return f"{module}.{thing.__qualname__}"


def fit(text: str, room: int) -> str:
    """A key that the application spelled, hashed if the engine wouldn't take it."""
    return text if _is_unicode(text) and len(text.encode()) <= room and not text.startswith(_HASHED) else _hash(text)


def _is_unicode(text: str) -> bool:
    """A Python string can hold lone surrogates, as from a file name that isn't UTF-8."""
    try:
        return text.isascii() or bool(text.encode())
    except UnicodeEncodeError:
        return False


def _hash(text: str) -> str:
    return f"{_HASHED}-{hashlib.sha256(text.encode(errors='surrogatepass')).hexdigest()}"
