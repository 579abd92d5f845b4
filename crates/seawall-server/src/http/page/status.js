// Polls /stats and draws it. Keys and messages come from clients, so they are only ever added as text nodes.

import { MAX_SPAN, compact, drawChart } from "./chart.js";

/**
 * @typedef {typeof OUTCOMES[number]} Outcome
 * @typedef {"good" | "warn" | "bad"} Tone
 *
 * @typedef {object} Route
 * @property {string} name
 * @property {string} key
 * @property {Record<Outcome, number>} reads
 * @property {number} origin_queries
 * @property {number} stale_reads
 * @property {number} shed_loads
 *
 * @typedef {object} Following
 * @property {string} origin
 * @property {string | null} leader
 * @property {boolean} is_leader
 * @property {number} lag_seconds
 * @property {boolean} is_stalled
 * @property {number | null} last_gap
 * @property {string[]} problems
 *
 * @typedef {object} Stats
 * @property {string} version
 * @property {number} uptime_seconds
 * @property {boolean} ready
 * @property {boolean} reload_failed
 * @property {{ open: number }} connections
 * @property {{ kind: string, pushes: boolean, nodes: number, nodes_up: number, pending_invalidations: number }} store
 * @property {{ entries: number, bytes: number }} local
 * @property {Route[]} routes
 * @property {{ name: string, running: number, places: number, queued: number, breaker_open: boolean }[]} origins
 * @property {Following[]} following
 * @property {{ key: string, reads_per_second: number }[]} hot_keys
 * @property {{ time: string, kind: string, message: string }[]} alerts
 */

const OUTCOMES = /** @type {const} */ (["local_hit", "store_hit", "filtered", "loaded", "miss", "default", "error"]);
const POLL_MS = 1000;

/** @type {import("./chart.js").Sample[]} */
let samples = [];
/** @type {Stats | undefined} */
let previous;

async function poll() {
  try {
    // Without the user name and password that the page's own address may hold, which fetch refuses.
    const response = await fetch(new URL("stats", location.origin + location.pathname), {
      signal: AbortSignal.timeout(5 * POLL_MS),
    });
    /** @type {Stats} */
    const stats = await response.json();
    record(stats);
    draw(stats);
    document.body.classList.remove("unreachable");
  } catch {
    document.body.classList.add("unreachable");
    showHealth("bad", "Can't reach the server");
  }
  setTimeout(poll, POLL_MS);
}

/** @param {Stats} stats */
function record(stats) {
  const time = stats.uptime_seconds;
  const elapsed = time - (previous?.uptime_seconds ?? time);
  const before = new Map(previous?.routes.map((route) => [route.name, route]));
  /** @param {(route: Route) => number} count */
  const rate = (count) => {
    const growth = stats.routes.map((route) => {
      const old = before.get(route.name);
      // A reload starts a changed route's counters again.
      return old && count(old) <= count(route) ? count(route) - count(old) : count(route);
    });
    return sum(growth) / elapsed;
  };
  samples = samples.filter((sample) => elapsed > 0 && time - sample.time <= MAX_SPAN);
  if (elapsed > 0) samples.push({ time, reads: rate(readsOf), queries: rate((route) => route.origin_queries) });
  previous = stats;
}

/** @param {Stats} stats */
function draw(stats) {
  const { routes, store, local, hot_keys: hotKeys } = stats;
  const latest = samples.at(-1);
  showHealth(...health(stats));
  const connections = counted(stats.connections.open, "connection");
  fill("about", `Version ${stats.version} · up ${duration(stats.uptime_seconds)} · ${connections}`);

  fill("reads", latest ? compact(latest.reads) : "–");
  fill("queries", latest ? compact(latest.queries) : "–");
  fill("reads-total", `${whole(sum(routes.map(readsOf)))} in all`);
  fill("queries-total", `${whole(sum(routes.map((route) => route.origin_queries)))} in all`);
  fill("hits", hitRatio(routes));
  fill("local", size(local.bytes));
  fill("local-entries", counted(local.entries, "entry", "entries"));
  drawChart(byId("chart"), samples);

  fill("routes", ...routes.map(routeRow));
  fill("hot-keys", ...hotKeys.map(({ key, reads_per_second: rate }) => row(
    element("code", "grow", key),
    bar([["reads", rate / hotKeys[0].reads_per_second]]),
    element("span", "number", `${compact(rate)}/s`),
  )));
  fill("store", ...storeRows(store));
  fill("origins", ...stats.origins.flatMap((origin) => [
    row(
      titled(origin.name, `${origin.running} running · ${origin.places} places · ${origin.queued} queued`),
      origin.breaker_open ? pill("bad", "Breaker open") : pill("good", "Breaker closed"),
    ),
    ...stats.following.filter((following) => following.origin === origin.name).map(followingRow),
  ]));
  fill("alerts", ...stats.alerts.map((alert) => row(
    element("time", "muted", dateAndTime(alert.time)),
    element("span", "pill", alert.kind.replaceAll("_", " ")),
    element("span", "grow", alert.message),
  )));
}

/**
 * @param {Stats} stats
 * @returns {[Tone, string]}
 */
function health({ store, origins, following, ready, reload_failed: reloadFailed }) {
  if (origins.some((origin) => origin.breaker_open)) return ["bad", "An origin is failing"];
  if (store.nodes_up < store.nodes) return ["bad", store.nodes_up ? "Part of the store is down" : "The store is down"];
  if (following.some((it) => it.is_stalled)) return ["warn", "Following has stalled"];
  if (!ready) return ["warn", "Not ready"];
  if (reloadFailed) return ["warn", "The last reload failed"];
  return ["good", "Healthy"];
}

/**
 * @param {Tone} tone
 * @param {string} text
 */
function showHealth(tone, text) {
  byId("health").className = `pill ${tone}`;
  fill("health", text);
}

/** @param {Route} route */
function routeRow(route) {
  const reads = readsOf(route);
  return element("tr", "",
    element("td", "", route.name, element("code", "", route.key)),
    element("td", "outcomes", bar(OUTCOMES.map((outcome) => [outcome, route.reads[outcome] / (reads || 1)]))),
    element("td", "number", hitRatio([route])),
    element("td", "number", compact(reads)),
    element("td", "number", compact(route.origin_queries)),
    element("td", "number optional", compact(route.stale_reads)),
    element("td", "number optional", compact(route.shed_loads)),
  );
}

/** @param {Following} following */
function followingRow({ origin, leader, is_leader: isLeader, last_gap: lastGap, problems, ...lag }) {
  const who = isLeader ? "This server follows" : `${leader ?? "No server"} follows`;
  const gap = lastGap ? `last gap ${dateAndTime(1000 * lastGap)}` : "no gap";
  const behind = lag.lag_seconds < 10 ? `${lag.lag_seconds.toFixed(1)} s` : duration(lag.lag_seconds);
  return row(
    titled(`Changes to ${origin}`, [who, gap, ...problems].join(" · ")),
    pill(lag.is_stalled ? "bad" : "good", `Lag under ${behind}`),
  );
}

/** @param {string | number} time */
function dateAndTime(time) {
  return new Date(time).toLocaleString([], { dateStyle: "short", timeStyle: "medium" });
}

/** @param {Stats["store"]} store */
function storeRows({ kind, pushes, nodes, nodes_up: up, pending_invalidations: pending }) {
  const reach = kind === "in-process" ? "Only this server sees them." : "The store pushes them to every server.";
  const coherence = pushes
    ? reach
    : "This store can't push, so they take up to max_lag to reach other servers.";
  return [
    row(element("span", "grow", kind), pill(up < nodes ? "bad" : "good", `${up} of ${counted(nodes, "node")} up`)),
    row(titled("Invalidations", coherence), pill(pending ? "warn" : "good", `${whole(pending)} pending`)),
  ];
}

/** @param {Route} route */
function readsOf(route) {
  return sum(Object.values(route.reads));
}

/**
 * Rounded down, so that 100% means every read.
 * @param {Route[]} routes
 */
function hitRatio(routes) {
  const hits = sum(routes.map(({ reads }) => reads.local_hit + reads.store_hit + reads.filtered));
  const reads = sum(routes.map(readsOf));
  return reads ? `${(Math.floor((1000 * hits) / reads) / 10).toFixed(1)}%` : "–";
}

/** @param {number[]} numbers */
function sum(numbers) {
  return numbers.reduce((total, number) => total + number, 0);
}

/** @param {number} count */
function whole(count) {
  return count.toLocaleString("en");
}

/**
 * @param {number} count
 * @param {string} one
 */
function counted(count, one, many = `${one}s`) {
  return `${whole(count)} ${count === 1 ? one : many}`;
}

/** @param {number} bytes */
function size(bytes) {
  const power = Math.min(3, Math.floor(Math.log2(bytes || 1) / 10));
  return `${(bytes / 1024 ** power).toFixed(power ? 1 : 0)} ${["B", "KiB", "MiB", "GiB"][power]}`;
}

/** @param {number} seconds */
function duration(seconds) {
  /** @type {[number, string][]} */
  const units = [[86400, "d"], [3600, "h"], [60, "min"]];
  const [length, unit] = units.find(([length]) => seconds >= 2 * length) ?? [1, "s"];
  return `${Math.floor(seconds / length)} ${unit}`;
}

/** @param {[string, number][]} shares Each part's class, and its share of the width. */
function bar(shares) {
  const parts = shares.map(([className, share]) => {
    const part = element("span", className);
    part.style.width = `${(100 * share).toFixed(1)}%`;
    return part;
  });
  return element("div", "bar", ...parts);
}

/**
 * @param {Tone} tone
 * @param {string} text
 */
function pill(tone, text) {
  return element("span", `pill ${tone}`, text);
}

/**
 * @param {string} title
 * @param {string} detail
 */
function titled(title, detail) {
  return element("div", "grow", title, element("div", "muted", detail));
}

/** @param {Node[]} cells */
function row(...cells) {
  return element("li", "", ...cells);
}

/**
 * @param {string} tag
 * @param {string} className
 * @param {(Node | string)[]} children
 */
function element(tag, className, ...children) {
  const node = Object.assign(document.createElement(tag), { className });
  node.append(...children);
  return node;
}

/**
 * Leaves alone what hasn't changed, so that the reader can select it.
 * @param {string} id
 * @param {(Node | string)[]} children
 */
function fill(id, ...children) {
  const current = byId(id);
  const next = /** @type {Element} */ (current.cloneNode());
  next.append(...children);
  if (!next.isEqualNode(current)) current.replaceChildren(...next.childNodes);
}

/** @param {string} id */
function byId(id) {
  return /** @type {HTMLElement} */ (document.getElementById(id));
}

addEventListener("resize", () => drawChart(byId("chart"), samples));
await poll();
