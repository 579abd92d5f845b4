// node-redis and ioredis with their default options. The argument is the server's URL.

import assert from "node:assert/strict";
import { setTimeout as sleep } from "node:timers/promises";
import { Redis } from "ioredis";
import { createClient } from "redis";

const url = process.argv[2];

/** Thousands of callers share the one connection, so each fill is sent behind reads that wait for it. */
async function shareLoads(send, prefix) {
  const loaded = [];
  const read = async (key) => {
    const [value, token] = await send("SW.LEASE", key);
    if (token === null) return value;
    loaded.push(key);
    await sleep(5);
    assert.equal(await send("SW.FILL", key, token, `value of ${key}`), 1);
    return `value of ${key}`;
  };
  const keys = Array.from({ length: 2000 }, (_, index) => `own:${prefix}${index % 4}`);
  assert.deepEqual(await Promise.all(keys.map(read)), keys.map((key) => `value of ${key}`));
  assert.equal(loaded.length, 4);
}

const nodeRedis = await createClient({ url }).connect();
assert.equal(JSON.parse(await nodeRedis.get("product:1")).name, "Kettle");
assert.deepEqual(await nodeRedis.mGet(["product:999", "product:x"]), [null, null]);
assert.deepEqual(await nodeRedis.multi().del("product:1").get("product:999").exists("product:1").exec(), [1, null, 1]);
await assert.rejects(nodeRedis.get("nowhere"), /NOROUTE/);
await shareLoads((...words) => nodeRedis.sendCommand(words), "node-redis");
await nodeRedis.close();

const ioredis = new Redis(url);
ioredis.on("error", assert.fail);
assert.equal(JSON.parse(await ioredis.get("product:2")).name, "Lantern");
assert.deepEqual(await ioredis.pipeline().del("product:2").get("product:999").exec(), [[null, 1], [null, null]]);
assert.deepEqual(await ioredis.multi().unlink("product:2").exists("product:2").exec(), [[null, 1], [null, 1]]);
await assert.rejects(ioredis.get("nowhere"), /NOROUTE/);
await shareLoads((...words) => ioredis.call(...words), "ioredis");
await ioredis.quit();

console.log("ok");
