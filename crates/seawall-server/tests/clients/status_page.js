// The status page in Chromium. The arguments are the page's URL, the Redis-protocol port, and a hot key.

import assert from "node:assert/strict";
import { execFileSync } from "node:child_process";
import { once } from "node:events";
import { createServer } from "node:http";
import { chromium } from "playwright-core";
import { createClient } from "redis";

const [url, port, hotKey] = process.argv.slice(2);
const findBrowser = "command -v chromium || command -v chromium-browser || command -v google-chrome";
const browser = await chromium.launch({
  executablePath: execFileSync("sh", ["-c", findBrowser]).toString().trim(),
  // As a site does that points its own name at this machine.
  args: ["--host-resolver-rules=MAP rebound.test 127.0.0.1, MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"],
});
const page = await browser.newPage();
page.setDefaultTimeout(120_000);
const problems = [];
page.on("console", (message) => message.type() === "error" && problems.push(message.text()));
page.on("pageerror", (error) => problems.push(error.message));
page.on("request", (request) => request.url().startsWith(url) || problems.push(`outside asset ${request.url()}`));

await page.goto(url);
await page.locator("#hot-keys code").getByText(hotKey, { exact: true }).waitFor();
assert.equal(await page.locator("#hot-keys b").count(), 0, "a key became markup");
await page.locator("#health").getByText("An origin is failing").waitFor();
await page.locator("#origins").getByText("Breaker open").waitFor();
await page.locator("#store").getByText("can't push").waitFor();
await page.locator("#alerts li").first().waitFor();
await page.locator("#routes tr", { hasText: "own:" }).getByText(/^(9\d|100)\.\d%$/).waitFor();
await page.waitForFunction(() => document.querySelector("#chart polyline.reads")?.points.length >= 2);
assert.notEqual(await page.locator("#reads").textContent(), "0");

const background = () => page.evaluate(() => getComputedStyle(document.body).backgroundColor);
const light = await background();
await page.emulateMedia({ colorScheme: "dark" });
assert.notEqual(await background(), light);
await page.setViewportSize({ width: 340, height: 700 });
assert.equal(await page.evaluate(() => document.documentElement.scrollWidth), 340, "the page scrolls sideways");
assert.deepEqual(problems, []);

await page.route("**/stats", (route) => route.abort());
await page.locator("#health").getByText("Can't reach the server").waitFor();

// Another page in the same browser can neither read this one nor send commands.
const site = createServer((_, response) => response.end("another site")).listen(0, "127.0.0.1");
await once(site, "listening");
const other = await browser.newPage();
await other.goto(`http://127.0.0.1:${site.address().port}/`);
const attempt = (address, options) =>
  other.evaluate(([address, options]) => fetch(address, options).then(() => "read", () => "refused"), [address, options]);
assert.equal(await attempt(`${url}stats`), "refused");
await attempt(`http://127.0.0.1:${port}/`, { method: "POST", mode: "no-cors", body: "\r\nSW.CLEAR own\r\n" });
const client = await createClient({ url: `redis://127.0.0.1:${port}` }).connect();
assert.equal(await client.get(hotKey), "value");
assert.equal((await other.goto(`${url.replace("127.0.0.1", "rebound.test")}stats`)).status(), 403);

await client.close();
await browser.close();
site.close();
console.log("ok");
