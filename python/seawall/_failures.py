"""Which exceptions are the origin's failures. Any other belongs to the caller who caused it."""

from __future__ import annotations

import errno
import socket

# Drivers share no base class, and importing them all is out of the question, so they go by name.
_NAMES = {
    # DB-API, and so psycopg, mysqlclient, sqlite3, Django and SQLAlchemy
    "OperationalError",
    "InterfaceError",
    # asyncio before 3.11, SQLAlchemy's pool, redis-py, requests, urllib3, httpx and aiohttp
    "TimeoutError",
    "Timeout",
    "TimeoutException",
    "ConnectionError",
    "ClientConnectionError",
    "MaxRetryError",
    "NetworkError",
    "RemoteProtocolError",
    # asyncpg
    "PostgresConnectionError",
    "InsufficientResourcesError",
    "OperatorInterventionError",
    # PyMongo
    "ConnectionFailure",
    "ExecutionTimeout",
}
_UNREACHABLE = {errno.EHOSTUNREACH, errno.EHOSTDOWN, errno.ENETUNREACH, errno.ENETDOWN}


def is_origin_failure(error: BaseException) -> bool:
    if any(kind.__name__ in _NAMES for kind in type(error).__mro__):
        return True
    if any(kind.__name__ == "BaseExceptionGroup" for kind in type(error).__mro__):
        return any(map(is_origin_failure, getattr(error, "exceptions", ())))
    if (status := _http_status(error)) is not None:
        return status in (408, 429) or 500 <= status < 600
    if isinstance(error, OSError):
        # urllib wraps the socket's error.
        reason = getattr(error, "reason", None)
        is_wrapped = isinstance(reason, OSError) and is_origin_failure(reason)
        return is_wrapped or isinstance(error, socket.gaierror) or error.errno in _UNREACHABLE
    return False


def _http_status(error: BaseException) -> int | None:
    """From the errors of requests, httpx, aiohttp and urllib."""
    for holder in (getattr(error, "response", None), error):
        for name in ("status_code", "status"):
            if isinstance(status := getattr(holder, name, None), int):
                return status
    return None
