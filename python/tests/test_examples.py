"""The examples and the READMEs, run as a user would run them."""

import json
import os
import re
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from urllib.error import HTTPError

import psycopg
import pytest
from servers import BIN, ROOT, eventually, free_port, http, running, together


@pytest.fixture
def database(postgres):
    login = {"host": postgres["PGHOST"], "port": postgres["PGPORT"], "user": "postgres"}
    with psycopg.connect(**login, autocommit=True) as connection:
        yield connection


def status(port, path, data=None):
    try:
        http(port, path, data)
    except HTTPError as error:
        return error.code
    return 200


def stampede(database, table, request):
    """Gives the answers to a crowd of requests, and how many queries they had waiting on the table at once."""
    waiting = "SELECT count(*) FROM pg_locks WHERE NOT granted"
    with ThreadPoolExecutor(1) as crowd:
        with database.transaction():
            database.execute(f"LOCK {table}")
            answers = crowd.submit(together, 16, lambda _: json.loads(request()))
            eventually(lambda: database.execute(waiting).fetchone()[0])
            time.sleep(0.5)  # Any other query has time to join it.
            queries = database.execute(waiting).fetchone()[0]
        return answers.result(), queries


def test_the_django_shop_under_gunicorn(postgres, database, redis):
    folder, port, env = ROOT / "examples/django", free_port(), postgres | {"REDIS_URL": redis.url}
    subprocess.run([sys.executable, "manage.py", "migrate"], cwd=folder, env=os.environ | env, check=True)
    command = f"--workers 4 --preload --no-control-socket --bind 127.0.0.1:{port} shop.wsgi"
    with running(BIN / "gunicorn", *command.split(), cwd=folder, env=env, port=port):
        assert together(8, lambda _: status(port, "/products/1")) == [404] * 8
        for name in ("Anchor", "Buoy"):
            product = {"name": name, "price": 5}
            assert json.loads(http(port, "/products/1", f"name={name}&price=5".encode())) == product
            time.sleep(2.1)  # By `max_lag`, no worker has its old copy.
            assert stampede(database, "shop_product", lambda: http(port, "/products/1")) == ([product] * 16, 1)
            catalogue = {"products": [{"id": 1, "name": name}]}
            assert stampede(database, "shop_product", lambda: http(port, "/")) == ([catalogue] * 16, 1)
        assert sorted(together(24, lambda _: status(port, "/products/1", b"name="))) == [400] * 18 + [429] * 6


def test_the_fastapi_service_under_uvicorn(postgres, database, redis):
    database.execute("CREATE TABLE prices (id bigint PRIMARY KEY, cents integer NOT NULL)")
    port, env = free_port(), postgres | {"REDIS_URL": redis.url}
    command = f"--workers 4 --port {port} --timeout-worker-healthcheck 60 service:app"
    with running(BIN / "uvicorn", *command.split(), cwd=ROOT / "examples/fastapi", env=env, port=port):
        eventually(
            lambda: database.execute("SELECT count(*) FROM pg_stat_activity WHERE query = ''").fetchone()[0] >= 4
        )
        assert stampede(database, "prices", lambda: http(port, "/prices?id=1&id=2")) == ([[None, None]] * 16, 1)
        assert status(port, "/prices/1") == 404
        for cents in (1250, 999):
            http(port, f"/prices/1?cents={cents}", b"")
            eventually(lambda cents=cents: together(16, lambda _: http(port, "/prices?id=1")) == [f"[{cents}]"] * 16)
        assert http(port, "/prices/1") == "999"


@pytest.mark.parametrize("readme", ["README.md", "README.zh-CN.md", "python/README.md"])
def test_the_readme_opens_with_an_example_that_runs(readme, tmp_path):
    language, source = re.search(r"```(\w+)\n(.*?)```", (ROOT / readme).read_text(), re.DOTALL).groups()
    assert language == "python"
    assert len(source.splitlines()) < 10
    (tmp_path / "example.py").write_text(source)
    result = subprocess.run([sys.executable, "example.py"], cwd=tmp_path, capture_output=True, text=True)
    assert (result.stdout, result.stderr) == ("{'id': 42, 'name': 'Anchor'}\n", "")
