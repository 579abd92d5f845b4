import itertools

import pytest
import servers
from redis import Redis
from servers import eventually

import seawall


def test_reads_go_on_while_the_store_is_down(redis, caplog):
    wall = seawall.Seawall(redis.url)
    f = wall.cached(ttl=60)(lambda id: id)
    assert f(1) == 1
    redis.stop()
    assert f(2) == 2
    with pytest.raises(seawall.StoreUnavailable):
        f.invalidate(1)
    assert wall.status().pending_invalidations == 1
    eventually(lambda: "is bypassed" in caplog.text)
    redis.start()
    eventually(lambda: wall.status().pending_invalidations == 0)


def test_memcached_is_a_store_too():
    numbers = itertools.count()
    with servers.memcached() as url:
        here, there = (seawall.Seawall(url).cached(ttl=600, name="f")(lambda: next(numbers)) for _ in range(2))
        assert here() == there() == 0
        here.invalidate()
        eventually(lambda: there() == 1)


def test_a_cluster_with_redlock_is_a_store_too(redis, tmp_path):
    port, numbers = servers.free_port(), itertools.count()
    command = f"redis-server --port {port} --bind 127.0.0.1 --cluster-enabled yes --cluster-port {servers.free_port()}"
    with servers.running(*command.split(), port=port, cwd=tmp_path), Redis(port=port, protocol=2) as node:
        node.execute_command("CLUSTER ADDSLOTSRANGE 0 16383")
        node.config_set("cluster-announce-ip", "127.0.0.1")
        eventually(lambda: "ok" in str(node.execute_command("CLUSTER INFO")["cluster_state"]))
        walls = [seawall.Seawall(f"redis+cluster://127.0.0.1:{port}", redlock=[redis.url]) for _ in range(2)]
        here, there = (wall.cached(ttl=600, name="f")(lambda: next(numbers)) for wall in walls)
        assert here() == there() == 0
        assert (walls[0].status().store, walls[0].status().redlock_servers_up) == ("Redis Cluster", 1)


def test_statistics_and_hot_keys():
    wall = seawall.Seawall()

    @wall.cached(ttl=60, name="product")
    def product(id: int):
        return id

    for id in [1, *[42] * 999]:
        product(id)
    stats = product.stats()
    assert (stats.loads, stats.loaded_reads, stats.local_hits + stats.store_hits) == (2, 2, 998)
    assert wall.hot_keys()[0].key == "product:42"


@pytest.mark.parametrize(
    ("options", "complaint"),
    [
        ({"ttl": 0}, "ttl"),
        ({"ttl": "5m"}, "`ttl` must be seconds or a timedelta"),
        ({"ttl": -1}, "not negative"),
        ({"ttl": 1, "tll": 1}, "`tll` is not an option"),
        ({"ttl": 1, "ignore": "session"}, "not a parameter"),
        ({"ttl": 1, "name": "a:b"}, "colon"),
        ({"ttl": 1, "consistency": "strict", "stale_if_error": 1}, "strict"),
    ],
)
def test_a_wrong_option_fails_where_it_is_written(options, complaint):
    with pytest.raises(seawall.SetupError, match=complaint):
        seawall.Seawall().cached(**options)(lambda: 1)


def test_a_wrong_url_is_an_error_that_keeps_its_password():
    f = seawall.Seawall("http://user:secret@127.0.0.1:1").cached(ttl=1)(lambda: 1)
    with pytest.raises(seawall.SetupError, match="store") as raised:
        f()
    assert "secret" not in str(raised.value)
