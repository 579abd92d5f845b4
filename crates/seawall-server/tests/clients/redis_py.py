"""redis-py with its default options. The argument is the server's URL."""

import asyncio
import json
import sys

import redis
import redis.asyncio

url = sys.argv[1]
client = redis.from_url(url)

assert client.ping()
assert json.loads(client.get("product:1"))["name"] == "Kettle"
assert client.get("product:999") is None
assert [row and json.loads(row)["id"] for row in client.mget("product:2", "product:x", "product:1")] == [2, None, 1]
assert client.exists("product:1", "product:999") == 1
assert client.info()["loading"] == 0
assert client.client_setname("worker") and client.client_getname() in ("worker", b"worker")
assert client.config_get("databases") in ({"databases": "1"}, {b"databases": b"1"})
assert client.command()["get"]["arity"] == 2

row, deleted, absent = client.pipeline().get("product:1").delete("product:1").get("product:999").execute()
assert (json.loads(row)["id"], deleted, absent) == (1, 1, None)

# It sends all of this before it reads a reply, which is more than the sockets' buffers hold.
value, token = client.execute_command("SW.LEASE", "own:big")
assert value is None and client.execute_command("SW.FILL", "own:big", token, b"\xff" * 1000) == 1
pipeline = client.pipeline(transaction=False)
for _ in range(20_000):
    pipeline.get("own:big").echo("x" * 300)
assert pipeline.execute() == [b"\xff" * 1000, b"x" * 300] * 20_000

for command, code in [(("GET", "nowhere"), "NOROUTE"), (("HSET", "a", "b", "c"), "UNSUPPORTED")]:
    try:
        client.execute_command(*command)
    except redis.ResponseError as error:
        assert code in str(error), error
    else:
        raise AssertionError(command)


async def share_one_load():
    pool = redis.asyncio.from_url(url)
    loads = []

    async def read():
        value, token = await pool.execute_command("SW.LEASE", "own:async")
        if token is None:
            return value
        loads.append(token)
        await asyncio.sleep(0.05)
        assert await pool.execute_command("SW.FILL", "own:async", token, "loaded") == 1
        return b"loaded"

    assert await asyncio.gather(*(read() for _ in range(50))) == [b"loaded"] * 50
    assert len(loads) == 1
    assert await pool.pipeline().get("own:async").unlink("own:async").get("own:async").execute() == [b"loaded", 1, None]
    await pool.aclose()


asyncio.run(share_one_load())
print("ok")
