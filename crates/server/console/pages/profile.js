import { api } from "../api.js";
import { bars, meter, trend } from "../charts.js";
import { h, path } from "../dom.js";
import { number, percent, time } from "../format.js";
import { card, empty, list } from "../widgets.js";

const FREQUENT = 4;

/** @param {ColumnProfile} column @param {number} rows */
function values({ is_private, histogram, frequent, distinct, min, max, mean_length }, rows) {
  if (is_private) return h("span", "muted", "Not shown: it is masked or sensitive");
  if (distinct > FREQUENT && histogram.length > 1 && mean_length === null) {
    return h("div", "spread", bars(histogram), h("div", "ends muted", h("span", "clip", min), h("span", "clip", max)));
  }
  const share = (/** @type {[string, number]} */ [text, count]) => [
    h("span", "clip", text),
    meter(rows, [count, "info"]),
    h("span", "muted", percent(count, rows)),
  ];
  return frequent.length
    ? h("div", "frequent", frequent.slice(0, FREQUENT).map(share))
    : h("span", "muted clip", min !== null && `${min} to ${max}`);
}

/** @param {Profile[]} history Oldest first. */
function columns(history) {
  const latest = history[history.length - 1];
  const byName = history.map((batch) => new Map(batch.columns.map((own) => [own.name, own])));
  /** @param {ColumnProfile} column @param {Child} now @param {(column: ColumnProfile, rows: number) => number | null} measure */
  const overTime = ({ name }, now, measure) => {
    const series = history.flatMap((batch, at) => {
      const own = byName[at].get(name);
      return (own && measure(own, batch.rows)) ?? [];
    });
    return [h("div", "", now), series.length > 1 && trend(series)];
  };
  return list(
    [
      ["Column", (own) => [h("div", "name", own.name), h("code", "muted", own.type)]],
      ["Values", (own) => values(own, latest.rows), "wide"],
      [
        "Nulls",
        (own) => overTime(own, percent(own.nulls, latest.rows), (each, rows) => (100 * each.nulls) / Math.max(rows, 1)),
        "number",
      ],
      [
        "Distinct",
        (own) => overTime(own, (own.is_exact ? "" : "≈ ") + number(own.distinct), (each) => each.distinct),
        "number",
      ],
      ["Mean", (own) => overTime(own, number(own.mean), (each) => each.mean), "number"],
    ],
    latest.columns,
  );
}

/** Of the table as it stands, or of its batches over time. @param {Table} table @param {boolean} isWhole */
export async function profile({ name }, isWhole) {
  const here = path`/tables/${name}/profile`;
  if (isWhole) {
    /** @type {Profile} */
    const whole = await api(here);
    return card(
      `All ${number(whole.rows)} rows`,
      columns([whole]),
      name.startsWith("silver.") && h("a", { href: here }, "Batches over time"),
    );
  }
  /** @type {{batches: Profile[]}} */
  const { batches } = await api(`${here}s`);
  const whole = h("a", { href: `${here}?whole` }, "Profile the whole table");
  if (!batches.length) return card("Profile", empty("No batch has been profiled."), whole);
  const sizes = bars(batches.map((own) => [time(own.slot), own.rows]));
  const period = `${time(batches[0].slot)} to ${time(batches.at(-1)?.slot)}`;
  return [
    batches.length > 1 && card("Rows in each batch", h("div", "chart", sizes), h("span", "muted", period)),
    card(`The latest batch: ${number(batches.at(-1)?.rows)} rows`, columns(batches), whole),
  ];
}
