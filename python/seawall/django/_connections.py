"""Follows Django's database connections, and reports their transactions to `_transactions`.

It wraps each connection's `commit`, and doesn't use `on_commit`. So invalidations go out before
the application's own hooks run, and manual transactions count too.
"""

from __future__ import annotations

import functools
import re
from collections.abc import Callable
from typing import Any

from django.conf import settings
from django.core.signals import request_started
from django.db import connections
from django.db.backends.signals import connection_created

from .. import _background, _transactions
from .._transactions import Transaction

# Any other statement is taken for a write.
_READ = re.compile(
    r"[\s(]*(/\*.*?\*/[\s(]*)?(SELECT|SHOW|SAVEPOINT|RELEASE|ROLLBACK|BEGIN)\b", re.IGNORECASE | re.DOTALL
)
_SETS_ISOLATION = re.compile(r"\s*SET\b.*ISOLATION", re.IGNORECASE | re.DOTALL)

# By alias, so that a connection for each request doesn't mean a query for each.
_snapshots_by_default: dict[str, bool] = {}


def install() -> None:
    _transactions.finders.append(_find_transactions)
    _background.thread_cleanups.append(_close_all)
    connection_created.connect(_on_connection)
    request_started.connect(follow_all)
    follow_all()


def follow_all(**_signal: object) -> None:
    """For this thread's connections that were opened before this module was imported."""
    for connection in _open_connections():
        _follower_of(connection)


def transaction_on(alias: str) -> Transaction | None:
    return _follower_of(connections[alias]).transaction()


def _open_connections() -> list[Any]:
    known = connections.all(initialized_only=True) if settings.configured else []
    return [connection for connection in known if connection.connection is not None]


def _find_transactions() -> None:
    for connection in _open_connections():
        _follower_of(connection).transaction()


def _close_all() -> None:
    for connection in _open_connections():
        connection.close()


def _on_connection(connection: Any, **_signal: object) -> None:
    _follower_of(connection)


def _follower_of(connection: Any) -> _Follower:
    if not hasattr(connection, "_seawall"):
        connection._seawall = _Follower(connection)
    follower: _Follower = connection._seawall
    return follower


class _Follower:
    def __init__(self, connection: Any) -> None:
        self._connection = connection
        self._transaction: Transaction | None = None
        self._has_set_isolation = False
        # First, because Django removes a temporary wrapper by taking the last.
        connection.execute_wrappers.insert(0, self._execute)
        # A commit that raises may still have happened.
        self._after(connection, "commit", Transaction.committed)
        self._after(connection, "rollback", Transaction.end)
        self._after(connection, "close", Transaction.end)
        # Nobody saw what a transaction that is already open has done.
        if connection.in_atomic_block and (transaction := self.transaction()):
            transaction.note_write()

    def transaction(self) -> Transaction | None:
        if not self._is_in_transaction():
            # SQLite commits when autocommit is turned back on.
            self._finish(Transaction.committed)
        elif self._transaction is None:
            self._transaction = Transaction()
        return self._transaction

    def _is_in_transaction(self) -> bool:
        connection = self._connection
        if connection.connection is None or connection.autocommit:
            return False
        # `TestCase` wraps each test in a transaction that stands for the committed state.
        return not (connection.atomic_blocks and getattr(connection.atomic_blocks[0], "_from_testcase", False))

    def _execute(self, execute: Callable[..., Any], sql: Any, *rest: Any) -> Any:
        text = sql if isinstance(sql, str) else ""
        self._has_set_isolation |= bool(_SETS_ISOLATION.match(text))
        if transaction := self.transaction():
            if not _READ.match(text):
                transaction.note_write()
            elif not transaction.has_written:
                transaction.reads_snapshot = self._has_set_isolation or self._reads_snapshots()
        return execute(sql, *rest)

    def _reads_snapshots(self) -> bool:
        connection = self._connection
        if connection.vendor == "mysql":
            return bool(connection.isolation_level != "read committed")
        if connection.vendor != "postgresql":
            return bool(connection.vendor != "oracle")
        # The level can come from Django's settings, the server's, the database's or the role's.
        if connection.alias not in _snapshots_by_default:
            with connection.wrap_database_errors, connection.connection.cursor() as cursor:
                cursor.execute("SHOW transaction_isolation")
                _snapshots_by_default[connection.alias] = not cursor.fetchone()[0].startswith("read ")
        return _snapshots_by_default[connection.alias]

    def _after(self, connection: Any, name: str, finish: Callable[[Transaction], None]) -> None:
        method = getattr(connection, name)

        @functools.wraps(method)
        def wrapper() -> None:
            # Inside `atomic`, Django refuses a commit or a rollback, and the transaction goes on.
            ends_it = name == "close" or not connection.in_atomic_block
            try:
                method()
            finally:
                if ends_it:
                    self._finish(finish)

        setattr(connection, name, wrapper)

    def _finish(self, finish: Callable[[Transaction], None]) -> None:
        transaction, self._transaction = self._transaction, None
        if transaction is not None:
            finish(transaction)
