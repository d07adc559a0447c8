// A table's versions, and what changed in one.

import { api } from "../api.js";
import { go, h, path } from "../dom.js";
import { number, time } from "../format.js";
import { badge, card, counts, empty, list, problems, select, tabs, value } from "../widgets.js";

/** @param {Table} table @returns {Promise<Batch[]>} The latest first. */
async function batches(table) {
  /** @type {{batches: Batch[]}} */
  const found = await api(path`/tables/${table.name}/history`);
  return found.batches.reverse();
}

/** @param {Table} table */
export async function versions(table) {
  const version = (/** @type {number} */ own) =>
    table.name.startsWith("silver.")
      ? h("a", { href: path`/tables/${table.name}/changes/${own}` }, `Version ${own}`)
      : `Version ${own}`;
  const files = (/** @type {string[]} */ own) =>
    h("span", "muted", own.slice(0, 3).join(", "), own.length > 3 && ` and ${own.length - 3} more`);
  const all = list(
    [
      ["Version", (own) => (own.version === null ? h("span", "muted", "–") : version(own.version))],
      ["Batch", (own) => number(own.batch), "number"],
      ["Slot", (own) => time(own.slot)],
      ["Status", (own) => badge(own.status)],
      ["Read", (own) => number(own.read), "number"],
      ["Changes", counts],
      ["From", (own) => [files(own.files), own.error && problems([own.error])], "wide"],
    ],
    await batches(table),
    "Nothing has been loaded yet.",
  );
  return card("Latest batches", all);
}

/** A feed with each update as one row, in which the cells that changed show both values. @param {Grid} feed */
export function diff({ columns, rows, has_more }) {
  const kind = columns.findIndex((own) => own.name === "_change_type");
  const entries = rows.flatMap((row, at) => {
    if (row[kind] === "update_preimage") return [];
    const isUpdate = row[kind] === "update_postimage";
    return [
      {
        change: isUpdate ? "update" : (row[kind] ?? ""),
        row,
        old: isUpdate && rows[at - 1]?.[kind] === "update_preimage" ? rows[at - 1] : row,
      },
    ];
  });
  /** @type {Heading<(typeof entries)[number]>[]} */
  const headings = columns
    .slice(0, kind)
    .map(({ name, is_number }, at) => [
      name,
      ({ row, old }) =>
        old[at] === row[at] ? value(row[at]) : [h("del", "", value(old[at])), h("ins", "", value(row[at]))],
      is_number ? "data number" : "data",
    ]);
  return [
    list([["Change", (own) => badge(own.change)], ...headings], entries, "There are no such changes."),
    has_more && h("p", "foot", `These are the first ${number(entries.length)} changes.`),
  ];
}

/** @param {View} view @param {Table} table */
export async function changes({ path: parts, query }, table) {
  const known = (await batches(table)).filter((own) => own.version !== null && own.status !== "compacted");
  const [version, only] = [parts[2] ?? known[0]?.version, query.get("only")];
  if (version === undefined) return card(null, empty("Nothing has been loaded yet."));
  const [batch, here] = [
    known.find((own) => own.version === Number(version)),
    path`/tables/${table.name}/changes/${version}`,
  ];
  /** @type {Grid} */
  const feed = await api(
    path`/tables/${table.name}/changes?limit=400&version=${version}` + (only ? path`&only=${only}` : ""),
  );
  const change = () => go(path`/tables/${table.name}/changes/${picker.value.replace("Version ", "")}`);
  const picker = select(
    known.map((own) => `Version ${own.version}`),
    `Version ${version}`,
    { "aria-label": "Version", change },
  );
  const kinds = tabs([
    ["All", here, !only],
    ...["insert", "update", "delete"].map(
      (kind) => /** @type {[string, string, boolean]} */ ([`${kind}s`, `${here}?only=${kind}`, kind === only]),
    ),
  ]);
  return card([picker, batch && [h("span", "muted", time(batch.slot)), counts(batch)]], diff(feed), kinds);
}
