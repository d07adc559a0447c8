import { api } from "../api.js";
import { go, h, path } from "../dom.js";
import { number } from "../format.js";
import {
  action,
  badge,
  card,
  checks,
  empty,
  figure,
  grid,
  heading,
  list,
  problems,
  tableLink,
  tabs,
  when,
} from "../widgets.js";
import { changes, versions } from "./changes.js";
import { fieldEditor } from "./editors.js";
import { scoreBar } from "./overview.js";
import { profile } from "./profile.js";
import { backfillButton, runButton, runsOf } from "./runs.js";

/** @param {Column} column */
function flags({ is_key, mask, sensitive, domain }) {
  return h(
    "div",
    "actions",
    is_key && badge("key"),
    mask ? badge("ok", `masked: ${mask}`) : sensitive && badge("sensitive"),
    domain && badge("", domain),
  );
}

/** @param {TableDetail} table */
function schema(table) {
  const links = (/** @type {string[]} */ names) =>
    names.length
      ? h(
          "div",
          "links",
          names.map((name) => tableLink(name)),
        )
      : empty("Nothing");
  const columns = list(
    [
      [
        "Column",
        (own) => h("a", { class: "name", href: path`/lineage?table=${table.name}&column=${own.name}` }, own.name),
      ],
      ["Type", (own) => own.type, "data muted"],
      ["Flags", flags],
      ["Description", (own) => own.description, "wide"],
    ],
    table.columns,
    "Its columns are known once it has run.",
  );
  return h(
    "div",
    "split",
    card("Columns", columns),
    h("div", "stack", card("Made from", links(table.inputs)), card("Read by", links(table.readers))),
  );
}

/** @param {string} title @param {string} table @param {string} none */
async function rows(title, table, none) {
  const [zone, ...name] = table.split(".");
  const query = `select * from ${zone}."${name.join(".")}"`;
  /** @type {Grid | null} */
  const result = await api(path`/tables/${table}/rows`).catch((error) =>
    error.message.startsWith("there is no table") ? null : Promise.reject(error),
  );
  return card(
    title,
    result ? grid(result, none) : empty(none),
    result && h("a", { href: path`/sql?q=${query}` }, "Open in SQL"),
  );
}

/** @param {View} view @param {TableDetail} table @param {Item | undefined} item @returns {[string, string, () => Child | Promise<Child>][]} */
function sections(view, table, item) {
  const zone = table.name.split(".")[0];
  const [isStored, isSilver] = [!["source", "sink"].includes(zone), zone === "silver"];
  const checkNow =
    item &&
    view.project.can_write &&
    isStored &&
    action("Check now", () => api("/checks", { only: [item.table] }).then(() => go()), { style: "small" });
  /** @type {([string, string, () => Child | Promise<Child>] | false | undefined)[]} */
  const all = [
    ["", "Schema", () => schema(table)],
    isStored && ["rows", "Rows", () => rows("Rows", table.name, "There are no rows.")],
    isStored && ["profile", "Profile", () => profile(table, view.query.has("whole") || !isSilver)],
    item && ["checks", "Checks", () => card("Checks and signals", checks(table.health?.checks ?? []), checkNow)],
    isSilver &&
      item && [
        "quarantine",
        "Quarantine",
        () => rows("Rejected rows", `quarantine.${item.name}`, "No row has been rejected."),
      ],
    (isSilver || zone === "core") && ["versions", "Versions", () => versions(table)],
    isSilver && ["changes", "Changes", () => changes(view, table)],
    isSilver && item && ["fields", "Fields", () => fieldEditor(view, table, item.name)],
  ];
  return all.filter((own) => !!own);
}

/** @param {View} view */
export async function table(view) {
  const [name, tab = ""] = view.path;
  /** @type {TableDetail} */
  const found = await api(path`/tables/${name}`);
  const { health, owner } = found;
  const item = view.project.items.find((own) => own.kind === owner?.kind && own.name === owner.name);
  const own = sections(view, found, item);
  const link = (/** @type {string} */ href, /** @type {string} */ label) => h("a", { class: "button", href }, label);
  const actions = item && [
    link(runsOf(item), "Runs"),
    item.kind === "model" && link(path`/mappings/${item.name}`, "Mappings"),
    item.takes_uploads && link(path`/upload/${item.name}`, "Upload"),
    item.kind === "entity" && !item.takes_uploads && backfillButton(view, [item.table]),
    runButton(view, "Run", { only: [item.table] }, "primary"),
  ];
  const origin =
    item && (item.source ? `The entity ${item.name}, from ${item.source}` : `The ${item.kind} ${item.name}`);
  return [
    heading(
      [found.name, health && badge(health.status)],
      found.description ?? origin,
      link(path`/lineage?table=${found.name}`, "Lineage"),
      actions,
    ),
    problems(health?.last_run?.errors ?? []),
    health &&
      h(
        "div",
        "figures compact",
        figure(health.table === found.name ? "Rows" : `Rows of ${health.name}`, number(health.rows)),
        figure("Score", scoreBar(health.score)),
        figure("Loaded", when(health.loaded_at)),
        figure("Next run", when(health.next_slot)),
      ),
    tabs(own.map(([key, label]) => [label, path`/tables/${found.name}/${key}`, key === tab])),
    await (own.find(([key]) => key === tab) ?? own[0])[2](),
  ];
}
