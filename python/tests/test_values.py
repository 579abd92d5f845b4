import collections
import contextlib
import datetime
import json
import os
import sqlite3
import sys
import types
from pathlib import Path

import pytest
from redis import Redis
from servers import ROOT, eventually, free_port, running, together

import seawall

Row = collections.namedtuple("Row", "id tags")


@pytest.mark.parametrize(
    ("value", "change"),
    [
        ({"a": 1}, lambda it: it.clear()),
        ([1, 2], lambda it: it.clear()),
        ({"a": [1]}, lambda it: it["a"].clear()),
        ((1, [2]), lambda it: it[1].clear()),
        (Row(1, ["new"]), lambda it: it.tags.clear()),
        (types.SimpleNamespace(a=1), lambda it: vars(it).clear()),
        (bytearray(b"a"), lambda it: it.clear()),
    ],
)
def test_a_caller_cannot_change_what_another_gets(connect, value, change):
    expected = repr(value)
    here, there = (connect().cached(ttl=60, name="f")(lambda: value) for _ in range(2))
    for f in (here, here, here, there, there, there):
        result = f()
        assert repr(result) == expected
        change(result)
    assert here.stats().local_hits > 0


@pytest.mark.parametrize("value", ["text" * 9, Row(1, ("a", datetime.date.max)), frozenset({1.5})])
def test_an_immutable_value_is_shared(value):
    f = seawall.Seawall().cached(ttl=60)(lambda: value)
    assert f() is f() is f()


def test_shared_opts_out_of_copying():
    f = seawall.Seawall().cached(ttl=60, shared=True)(lambda: {"a": [1]})
    assert f() is f() is f()


def test_an_entry_that_no_longer_unpickles_is_one_miss(connect, monkeypatch):
    module = types.ModuleType("old_models")
    exec("class Product: pass", vars(module))
    monkeypatch.setitem(sys.modules, "old_models", module)
    connect().cached(ttl=60, name="f")(lambda: module.Product())()
    del module.Product

    loads = []
    new = connect().cached(ttl=60, name="f")(lambda: loads.append(1) or "new")
    assert together(20, lambda _: new()) == ["new"] * 20
    assert len(loads) == 1


def test_a_value_that_cannot_be_pickled_raises_and_frees_the_key(wall):
    values = [(x for x in ()), "fine"]
    f = wall.cached(ttl=60)(lambda: values.pop(0))
    with pytest.raises(TypeError, match="pickle"):
        f()
    assert f() == "fine"


def test_a_value_over_the_limit_is_returned_but_not_stored(wall, caplog):
    f = wall.cached(ttl=60)(lambda: b"x" * (17 << 20))
    assert len(f()) == 17 << 20
    assert f.explain().state == "missing"
    assert "16 MiB" in caplog.text


def test_json_gives_every_caller_the_value_as_it_decodes(redis):
    @seawall.Seawall(redis.url).cached(ttl=60, name="product", codec="json")
    def product(id: int):
        return {"name": "Café", "sizes": (1, 2)}

    assert product(1) == product(1) == {"name": "Café", "sizes": [1, 2]}
    assert redis.client.get("sw:product:1").endswith('{"name":"Café","sizes":[1,2]}'.encode())


def test_a_json_function_shares_entries_with_a_route(redis, tmp_path):
    with contextlib.closing(sqlite3.connect(tmp_path / "shop.db")) as database:
        database.executescript("CREATE TABLE products (id INTEGER PRIMARY KEY); INSERT INTO products VALUES (1)")
    port = free_port()
    (tmp_path / "seawall.toml").write_text(f"""
        store = "{redis.url}"
        listen = "127.0.0.1:{port}"
        http = "127.0.0.1:{free_port()}"
        origin.shop.url = "sqlite://shop.db"
        route.product = {{ key = "product:{{id:int}}", origin = "shop", table = "products", ttl = "5m" }}
    """)

    @seawall.Seawall(redis.url).cached(ttl=600, name="product", codec="json")
    def product(id: int):
        return {"from": "Python"}

    server = Path(os.environ.get("CARGO_TARGET_DIR", ROOT / "target"), "debug/seawall")
    with running(server, "serve", "seawall.toml", cwd=tmp_path, port=port), Redis(port=port) as client:
        assert json.loads(client.get("product:1")) == product(1) == {"id": 1}
        assert product(2) == json.loads(client.get("product:2")) == {"from": "Python"}
        client.delete("product:1")
        eventually(lambda: product(1) == {"from": "Python"})


def test_a_codec_of_the_users_own(wall):
    codec = types.SimpleNamespace(dumps=lambda value: json.dumps(value).encode(), loads=lambda it: json.loads(it) + 1)
    f = wall.cached(ttl=60, codec=codec)(lambda: 1)
    assert f() == f() == 2


def test_absence_is_cached_for_its_own_ttl(wall):
    loads = []
    f = wall.cached(ttl=600, absent_ttl=datetime.timedelta(seconds=1))(lambda: loads.append(1))
    assert f() is None
    assert f.explain().state == "absent"
    eventually(lambda: f() is None and len(loads) > 1)
