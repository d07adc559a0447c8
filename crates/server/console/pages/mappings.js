// The reports that are read off the lineage: mapping coverage and governance.

import { api } from "../api.js";
import { meter } from "../charts.js";
import { h, path } from "../dom.js";
import { number, percent } from "../format.js";
import { badge, card, figure, heading, list, tableLink } from "../widgets.js";
import { mappingEditor } from "./editors.js";

const NAMED = 12;

/** @param {Coverage[]} fields */
function mapped(fields) {
  return fields.filter((own) => own.is_mapped).length;
}

/** @param {Coverage[]} fields @param {string} gaps @param {(table: string) => Child} link */
function byTable(fields, gaps, link) {
  const missing = (/** @type {Coverage[]} */ own) => {
    const names = own.filter((field) => !field.is_mapped);
    return h(
      "div",
      "actions",
      names.slice(0, NAMED).map((field) => badge("", field.column)),
      names.length > NAMED && h("span", "muted", `and ${names.length - NAMED} more`),
    );
  };
  return list(
    [
      ["Table", ([table]) => tableLink(table)],
      [
        "Mapped",
        ([, own]) => h("div", "score", meter(own.length, [mapped(own), "good"]), `${mapped(own)} of ${own.length}`),
      ],
      [gaps, ([, own]) => missing(own), "wide"],
      ["", ([table]) => link(table)],
    ],
    [...Map.groupBy(fields, (own) => own.table)].sort(([, a], [, b]) => Math.sign(mapped(b)) - Math.sign(mapped(a))),
  );
}

/** @param {View} view */
export async function mappings(view) {
  if (view.path.length) return mappingEditor(view);
  /** @type {{fields: Coverage[]}} */
  const { fields } = await api("/coverage");
  const [attributes, sources] = ["attribute", "source"].map((direction) =>
    fields.filter((own) => own.direction === direction),
  );
  const share = (/** @type {string} */ label, /** @type {Coverage[]} */ own) =>
    figure(
      label,
      percent(mapped(own), own.length),
      meter(own.length, [mapped(own), "info"]),
      h("span", "muted", `${number(mapped(own))} of ${number(own.length)}`),
    );
  const edit = (/** @type {string} */ table) =>
    h(
      "a",
      { class: "button small", href: path`/mappings/${table.replace("core.", "")}` },
      view.project.can_write ? "Edit" : "View",
    );
  return [
    heading("Mappings", "How much of the sources reaches the models."),
    h(
      "div",
      "figures",
      share("Attributes that have a source", attributes),
      share("Source fields that reach a model", sources),
    ),
    card("Models", byTable(attributes, "Attributes with no source", edit)),
    card(
      "Sources",
      byTable(sources, "Fields that reach no model", () => null),
    ),
  ];
}

export async function governance() {
  /** @type {Governance} */
  const { domains, sensitive } = await api("/governance");
  const trace = (/** @type {string} */ column) =>
    h("a", { class: "name", href: path`/lineage?table=${column}` }, column);
  const reach = (/** @type {Governance["sensitive"][string]} */ places) =>
    h(
      "div",
      "actions",
      places.map(({ place, mask }) => badge(mask ? "ok" : "sensitive", `${place} · ${mask ?? "in clear"}`)),
    );
  return [
    heading("Governance", "Where sensitive fields go, and whose domain each field is in."),
    card(
      "Sensitive and masked fields",
      list(
        [
          ["Field", ([column]) => trace(column)],
          ["Held in", ([, places]) => reach(places), "wide"],
        ],
        Object.entries(sensitive),
        "No field is masked or marked sensitive.",
      ),
    ),
    card(
      "Domains",
      list(
        [
          ["Domain", ([name]) => name, "name"],
          ["Fields", ([, columns]) => h("div", "actions", columns.map(trace)), "wide"],
        ],
        Object.entries(domains),
        "No field has a domain.",
      ),
    ),
  ];
}
