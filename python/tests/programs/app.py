"""A cached function for the process tests. Its "database" and its count of loads are keys in Redis."""

import os
import time

import redis

import seawall

wall = seawall.Seawall(os.environ["STORE"])
database = redis.Redis.from_url(os.environ["STORE"], protocol=2)


@wall.cached(ttl=600, wait=60)
def row(id: int):
    database.incr(f"loads:{id}")
    time.sleep(0.2)
    return int(database.get(f"row:{id}") or 0)


def write(id):
    database.incr(f"row:{id}")
    row.invalidate(id)


def application(environ, start_response):
    _, action, id = environ["PATH_INFO"].split("/")
    if action == "write":
        write(int(id))
    start_response("200 OK", [])
    # Long enough that one worker can't take every request.
    time.sleep(0.05)
    return [f"{os.getpid()} {row(int(id))}".encode()]


# The parent has an engine, and a local copy, before it forks.
if os.environ.get("PRELOAD"):
    row(1)
    row(1)
