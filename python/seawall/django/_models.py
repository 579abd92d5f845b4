"""Values that depend on rows, and the writes that invalidate them.

One row's change invalidates the tags `TABLE:PK` and `TABLE`. A change to many, or to rows
unknown, invalidates `TABLE:*` and `TABLE`.
"""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterable
from typing import Any

from django.apps import apps
from django.conf import settings
from django.core.cache import caches
from django.core.exceptions import ImproperlyConfigured
from django.db import router
from django.db.models import Model, QuerySet, signals
from django.db.models.sql import UpdateQuery
from django.utils.module_loading import import_string

from .. import _loads, _transactions
from .._native import MISSING
from .._wall import Seawall
from . import _connections, _settings
from ._backend import SeawallCache

# Concrete models, which is to say tables.
_watched: set[type[Model]] = set()
# The tables of many-to-many relations that have a watched side, with the foreign keys to both sides.
_links: dict[type[Model], list[Any]] = {}


def watch(*models: type[Model]) -> None:
    """From now on, this process's writes to these models invalidate the values that depend on them.

    Call it in an `AppConfig.ready`, so that every process that writes does.
    """
    every_model = apps.get_models(include_auto_created=True)
    _wrap_bulk_methods()
    for model in models:
        _watched.update(_tables_of(model))
    for field in (field for model in every_model for field in model._meta.local_many_to_many):
        link: Any = field.remote_field.through
        sides = [link._meta.get_field(name) for name in (field.m2m_field_name(), field.m2m_reverse_field_name())]
        if any(_watched_tables(side.related_model) for side in sides):
            _links[link] = sides
            signals.m2m_changed.connect(_on_link_change, link)
    # By sender, because a receiver for all would turn off fast deletes for all.
    linked = {side.related_model for sides in _links.values() for side in sides}
    for model in every_model:
        if not model._meta.auto_created and {*_tables_of(model)} & (_watched | linked | _links.keys()):
            signals.post_save.connect(_on_save, model)
            signals.post_delete.connect(_on_delete, model)


def depends_on(target: Model | type[Model], pk: Any = MISSING) -> None:
    """Ties the value being loaded to one row, or to every row of a model.

    `depends_on(Product, pk)` names a row that may not exist yet. Outside a load it does nothing.
    """
    model = target if isinstance(target, type) else target.__class__
    if not issubclass(model, Model):
        raise TypeError(f"depends_on takes a model or an instance of one, not {model.__name__}")
    if not _watched.issuperset(_tables_of(model)):
        raise ImproperlyConfigured(
            f"{model._meta.label} is not watched, so nothing would invalidate this value; "
            f"call seawall.django.watch({model.__name__}) in an AppConfig.ready"
        )
    load = _loads.current()
    if load is not None and not any(load.wall is wall._native for wall in _settings.walls()):
        raise ImproperlyConfigured("models invalidate only the walls in CACHES; use @seawall.django.wall().cached")
    if not isinstance(target, type):
        pk = target.pk
    if pk is None:
        raise ValueError(f"this {model.__name__} has no primary key yet")
    _loads.depends_on(*(_table(it) if pk is MISSING else _row(it, pk) for it in _tables_of(model)))


def _tables_of(model: Any) -> list[type[Model]]:
    """A proxy has its model's table, and a child has its parents' too."""
    concrete = model._meta.concrete_model
    return [concrete, *(it for it in concrete._meta.get_parent_list() if not it._meta.proxy)]


def _watched_tables(model: type[Model]) -> list[type[Model]]:
    return [table for table in _tables_of(model) if table in _watched]


def _table(model: type[Model]) -> str:
    """The bare name, of `"schema"."table"` too."""
    return model._meta.db_table.rpartition('"."')[2].strip('"`')


def _row(model: type[Model], pk: Any) -> str:
    """`to_python` makes one spelling of `7` and `"07"`, and of a UUID and its text."""
    fields = getattr(model._meta, "pk_fields", [model._meta.pk])
    values = pk if len(fields) > 1 else [pk]
    return ":".join([_table(model), *(str(it.to_python(value)) for it, value in zip(fields, values, strict=True))])


def _rows(model: type[Model], pks: Iterable[Any]) -> list[str]:
    return [tag for table in _watched_tables(model) for tag in (_table(table), *(_row(table, pk) for pk in pks))]


def _all_rows(model: type[Model]) -> list[str]:
    return [tag for table in _watched_tables(model) for tag in (_table(table), f"{_table(table)}:*")]


def _linked_rows(link: type[Model]) -> list[str]:
    return [tag for side in _links.get(link._meta.concrete_model or link, ()) for tag in _all_rows(side.related_model)]


def _on_save(sender: type[Model], instance: Model, using: str, created: bool, **_signal: object) -> None:
    # A link that is changed may have been taken from any row.
    linked = _rows_linked_by(instance) if created else _linked_rows(sender)
    _invalidate(using, _rows(sender, [instance.pk]) + linked)


def _on_delete(sender: type[Model], instance: Model, using: str, **_signal: object) -> None:
    tags = _rows(sender, [instance.pk]) + _rows_linked_by(instance)
    # Django deletes the row's links too, and sends no signal for those in tables of its own making.
    for link, sides in _links.items():
        for side, other in (sides, sides[::-1]):
            if link._meta.auto_created and side.related_model in _tables_of(sender):
                tags += _all_rows(link) + _all_rows(other.related_model)
    _invalidate(using, tags)


def _rows_linked_by(link: Model) -> list[str]:
    tags = []
    for side in _links.get(link._meta.concrete_model or type(link), ()):
        model = side.related_model
        tags += _rows(model, [getattr(link, side.attname)]) if side.target_field.primary_key else _all_rows(model)
    return tags


def _on_link_change(
    sender: type[Model], instance: Model, action: str, model: type[Model], pk_set: Any, using: str, **_signal: object
) -> None:
    if action.startswith("post_"):
        are_known = pk_set is not None and all(side.target_field.primary_key for side in _links[sender])
        others = _rows(model, pk_set) if are_known else _all_rows(model)
        _invalidate(using, _all_rows(sender) + _rows(instance.__class__, [instance.pk]) + others)


@functools.cache
def _wrap_bulk_methods() -> None:
    """They send no signals. `bulk_update` and the async forms call these."""

    def wrap(owner: type, name: str, changed: Callable[..., tuple[str, list[str]]]) -> None:
        method = getattr(owner, name)

        @functools.wraps(method)
        def wrapper(self: Any, /, *args: Any, **kwargs: Any) -> Any:
            result = method(self, *args, **kwargs)
            _invalidate(*changed(self, args, result))
            return result

        setattr(owner, name, wrapper)

    def updated(rows: Any, _args: Any, _count: int) -> tuple[str, list[str]]:
        return rows.db, _all_rows(rows.model) + _linked_rows(rows.model)

    def created(rows: Any, _args: Any, instances: list[Model]) -> tuple[str, list[str]]:
        # `add` on a many-to-many relation comes this way, and shouldn't invalidate every row.
        linked = [tag for instance in instances for tag in _rows_linked_by(instance)] if rows.model in _links else []
        return rows._db or router.db_for_write(rows.model, **rows._hints), _all_rows(rows.model) + linked

    wrap(QuerySet, "update", updated)
    wrap(QuerySet, "bulk_create", created)
    # A delete uses this for `on_delete=SET_NULL` and the like.
    wrap(UpdateQuery, "update_batch", lambda query, args, _: (args[2], _all_rows(query.model)))


def _invalidate(using: str, tags: list[str]) -> None:
    if not tags:
        return
    senders = [wall._native.invalidate_tags for wall in _walls_in_settings()]
    if transaction := _connections.transaction_on(using):
        for sender in senders:
            transaction.invalidate_at_commit(sender, tags)
    else:
        _transactions.send([sender([*dict.fromkeys(tags)]) for sender in senders])


def _walls_in_settings() -> set[Seawall]:
    """Each of them, since a process that only writes may never have used its caches."""
    backends = {alias: import_string(str(it["BACKEND"])) for alias, it in settings.CACHES.items()}
    ours: list[Any] = [
        caches[alias] for alias, it in backends.items() if isinstance(it, type) and issubclass(it, SeawallCache)
    ]
    return {backend._cache.seawall for backend in ours}
