// The chart of reads against origin queries.

/** @typedef {{ time: number, reads: number, queries: number }} Sample Rates a second, at a time in seconds. */

/** The most history that the chart shows, in seconds. */
export const MAX_SPAN = 120;

const MARGIN = { left: 44, right: 6, top: 8, bottom: 22 };
const GRID_LINES = 4;

/** Formats a figure in a few characters: 1.2K, 34M. */
export const compact = new Intl.NumberFormat("en", { notation: "compact", maximumSignificantDigits: 3 }).format;

/**
 * @param {Element} svg
 * @param {Sample[]} samples Oldest first.
 */
export function drawChart(svg, samples) {
  const { width, height } = svg.getBoundingClientRect();
  const now = samples.at(-1)?.time ?? 0;
  const span = [20, 60].find((seconds) => now - (samples[0]?.time ?? 0) <= seconds) ?? MAX_SPAN;
  const step = roundUp(Math.max(...samples.flatMap(({ reads, queries }) => [reads, queries]), 1) / GRID_LINES);
  /** @param {number} time */
  const x = (time) => width - MARGIN.right - ((now - time) / span) * (width - MARGIN.left - MARGIN.right);
  /** @param {number} rate */
  const y = (rate) => height - MARGIN.bottom - (rate / step / GRID_LINES) * (height - MARGIN.top - MARGIN.bottom);

  const shapes = [];
  for (let line = 0; line <= GRID_LINES; line++) {
    const level = y(line * step);
    const ago = (line * span) / GRID_LINES;
    const anchor = line === 0 ? "end" : "middle";
    shapes.push(
      shape("line", { x1: MARGIN.left, x2: x(now), y1: level, y2: level }),
      shape("text", { x: MARGIN.left - 8, y: level + 4, "text-anchor": "end" }, compact(line * step)),
      shape("text", { x: x(now - ago), y: height - 4, "text-anchor": anchor }, ago ? `−${ago} s` : "now"),
    );
  }
  for (const series of samples.length ? /** @type {const} */ (["reads", "queries"]) : []) {
    const points = samples.map((sample) => `${x(sample.time)},${y(sample[series])}`).join(" ");
    shapes.push(
      shape("polygon", { class: series, points: `${x(samples[0].time)},${y(0)} ${points} ${x(now)},${y(0)}` }),
      shape("polyline", { class: series, points }),
      shape("circle", { class: series, cx: x(now), cy: y(samples[samples.length - 1][series]), r: 3.5 }),
    );
  }
  svg.replaceChildren(...shapes);
}

/**
 * The nearest round number that is no smaller, and at least 1.
 * @param {number} value
 */
function roundUp(value) {
  const power = 10 ** Math.max(0, Math.floor(Math.log10(value)));
  return power * ([1, 2, 3, 5].find((factor) => factor * power >= value) ?? 10);
}

/**
 * @param {string} tag
 * @param {Record<string, string | number>} attributes
 */
function shape(tag, attributes, text = "") {
  const node = document.createElementNS("http://www.w3.org/2000/svg", tag);
  for (const [name, value] of Object.entries(attributes)) node.setAttribute(name, String(value));
  node.textContent = text;
  return node;
}
