// Reads through Seawall with node-redis. Start the server as examples/shop.toml says, then:
//
//     cd examples/node && npm install && node shop.js

import { AsyncLocalStorage } from "node:async_hooks";
import { setTimeout as sleep } from "node:timers/promises";
import { createClient, createClientPool } from "redis";

const url = `redis://127.0.0.1:${process.env.SEAWALL_PORT ?? 6479}`;
const cache = await createClient({ url }).connect();

// Replies come in order, so a loader's read would be stuck behind any SW.LEASE that waits for that
// loader. Each `remember` therefore borrows a connection to itself. A bounded pool could fill with
// waiters, and leave none for a loader that calls `remember` too. So every call in flight
// costs one of the server's connections, 10,000 by default: limit the requests you handle at once.
const leases = createClientPool({ url }, { maximum: Infinity, acquireTimeout: 0 });
await leases.connect();

/** @type {AsyncLocalStorage<string[]>} While a loader runs, the words that name its load. */
const within = new AsyncLocalStorage();

/** Stands for a time-out, a lost connection or overload. */
class ServiceDown extends Error {}

/**
 * Gives the key's value. However many processes miss it, one calls `load`.
 * @param {string} key
 * @param {() => Promise<string | null>} load It may read other keys, through `cache` or `remember`.
 * @returns {Promise<string | null>}
 */
async function remember(key, load) {
  // The connection is kept until the fill, since the lease would end if the pool closed it as idle.
  return await leases.execute(async (connection) => {
    /** @type {[string | null, string | null]} */
    const [value, token] = await connection.sendCommand(["SW.LEASE", key, ...(within.getStore() ?? [])]);
    if (token === null) return value;
    let fresh;
    try {
      fresh = await within.run(["WITHIN", token], load);
    } catch (error) {
      // The origin's own failure counts towards its breaker. The reply is a stale value, or an error.
      if (error instanceof ServiceDown) {
        /** @type {string | null} */
        const stale = await connection.sendCommand(["SW.FAIL", key, token, "ORIGIN"]);
        return stale;
      }
      // Any other is this caller's own, so the next caller loads.
      await connection.sendCommand(["SW.RELEASE", key, token]);
      throw error;
    }
    await connection.sendCommand(fresh === null ? ["SW.ABSENT", key, token] : ["SW.FILL", key, token, fresh]);
    return fresh;
  });
}

// Stands for a slow service of your own.
const rates = new Map([["EUR", "0.92"]]);
let serviceIsUp = true;

/** @param {string} currency */
function rate(currency) {
  return remember(`rate:${currency}`, async () => {
    if (!serviceIsUp) throw new ServiceDown("the rate service is down");
    console.log(`loading ${currency}`);
    return rates.get(currency) ?? null;
  });
}

// A route: Seawall queries the database, and a row arrives as JSON.
for (const id of [1, 999]) {
  const row = await cache.get(`product:${id}`);
  console.log(`product ${id}:`, row === null ? "none" : JSON.parse(row).name);
}

// Your own loader: two reads at once make one load.
for (const value of await Promise.all([rate("EUR"), rate("EUR")])) console.log("rate:", value);

// Write first, then invalidate. A product's row is no different: commit, then DEL product:1.
rates.set("EUR", "0.95");
await cache.del("rate:EUR");
console.log("after the write:", await rate("EUR"));

// An outage: an expired value is still served, and without one there is an error, never "none".
serviceIsUp = false;
await sleep(2100);
console.log("in the outage:", await rate("EUR"));
await rate("JPY").catch(() => console.log("never cached: unavailable"));
await cache.del("rate:EUR");
await Promise.all([cache.close(), leases.close()]);
