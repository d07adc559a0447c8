let timeZone = "UTC";

/** Times are shown in the project's zone, which its schedules use. @param {string} zone */
export function useZone(zone) {
  timeZone = zone;
}

/** @type {Map<string, Intl.DateTimeFormat>} */
const clocks = new Map();
const numbers = new Intl.NumberFormat("en");
const distances = new Intl.RelativeTimeFormat("en", { style: "short" });

/** @param {string | null | undefined} instant */
export function time(instant) {
  // This locale writes 2026-08-13 02:05:09.
  const clock =
    clocks.get(timeZone) ?? new Intl.DateTimeFormat("sv-SE", { timeZone, dateStyle: "short", timeStyle: "medium" });
  clocks.set(timeZone, clock);
  return instant ? clock.format(new Date(instant)) : "–";
}

/** @param {string} instant */
export function relative(instant) {
  const seconds = (Date.parse(instant) - Date.now()) / 1000;
  /** @type {[Intl.RelativeTimeFormatUnit, number][]} */
  const units = [
    ["day", 86400],
    ["hour", 3600],
    ["minute", 60],
  ];
  const unit = units.find(([, length]) => Math.abs(seconds) >= length);
  if (!unit) return seconds > 1 ? "in a moment" : "just now";
  return distances.format(Math.round(seconds / unit[1]), unit[0]).replace(".", "");
}

/** @param {number | null | undefined} value */
export function number(value) {
  return value === null || value === undefined ? "–" : numbers.format(value);
}

/** Only none and all are shown as 0% and 100%. @param {number} part @param {number} whole */
export function percent(part, whole) {
  const share = (100 * part) / Math.max(whole, 1);
  if (share > 0 && share < 0.1) return "<0.1%";
  return `${Math.floor(share * 10) / 10}%`;
}

/** @param {number} seconds */
export function duration(seconds) {
  if (seconds < 1) return `${Math.round(seconds * 1000)} ms`;
  return seconds < 120 ? `${seconds.toFixed(1)} s` : `${Math.round(seconds / 60)} min`;
}

/** @param {number} count */
export function bytes(count) {
  const power = Math.min(Math.floor(Math.log10(Math.max(count, 1)) / 3), 4);
  return `${Number((count / 1000 ** power).toPrecision(3))} ${["bytes", "kB", "MB", "GB", "TB"][power]}`;
}

/** @param {string} keyword */
export function words(keyword) {
  return keyword.replaceAll("_", " ");
}
