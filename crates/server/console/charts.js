import { h, svg } from "./dom.js";
import { number } from "./format.js";

/** A bar for each label and count. @param {[string, number][]} bins */
export function bars(bins) {
  const most = Math.max(1, ...bins.map(([, count]) => count));
  const width = Math.max(bins.length, 12);
  const bar = (/** @type {[string, number]} */ [label, count], /** @type {number} */ x) => {
    const height = count && Math.max(count / most, 0.03);
    return svg(
      "rect",
      { x: x + 0.08, y: 1 - height, width: 0.84, height },
      svg("title", {}, `${label}: ${number(count)}`),
    );
  };
  return svg(
    "svg",
    { class: "bars", viewBox: `0 0 ${width} 1`, preserveAspectRatio: "none", role: "img" },
    bins.map(bar),
  );
}

/** A line over time. @param {number[]} values */
export function trend(values) {
  const [low, high] = [Math.min(0, ...values), Math.max(...values)];
  const points = values.map((value, x) => `${x},${1 - (value - low) / (high - low || 1)}`).join(" ");
  const last = values.length - 1;
  return svg(
    "svg",
    { class: "trend", viewBox: `0 -0.1 ${last} 1.2`, preserveAspectRatio: "none", role: "img" },
    svg("title", {}, values.map(number).join(" → ")),
    svg("polygon", { points: `0,1.1 ${points} ${last},1.1` }),
    svg("polyline", { points }),
  );
}

/** Shares of a whole side by side, each with its class. @param {number} whole @param {[number, string][]} parts */
export function meter(whole, ...parts) {
  const share = (/** @type {[number, string]} */ [part, tone]) => {
    const element = h("i", tone);
    element.style.width = `${(100 * part) / Math.max(whole, 1)}%`;
    return element;
  };
  return h("div", "meter", parts.map(share));
}
