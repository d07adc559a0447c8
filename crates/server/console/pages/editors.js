// The editors of mappings and fields. They send only what the user has changed.

import { api, problemsOf } from "../api.js";
import { fill, h, path } from "../dom.js";
import { action, badge, card, heading, labelled, list, problems, select, tableLink, tabs } from "../widgets.js";

const TYPES = [
  "string",
  "integer",
  "double",
  "decimal(12,2)",
  "boolean",
  "date",
  "time",
  "timestamp",
  "binary",
  "json",
];
const MASKS = ["", "redact", "hash", "last4", "nullify"];

/** Validates as the user types, and saves on request.
 * @param {View} view @param {Child} title @param {Child} inputs @param {() => object} edit */
function editor({ project }, title, inputs, edit) {
  const output = h("div", { class: "outcome", role: "status" });
  let [timer, turn] = [0, 0];
  const validate = async () => {
    const own = ++turn;
    const shown = await api("/edits?dry_run=true", edit()).then(
      ({ warnings }) => [
        ...problems([{ message: "Valid, and not saved yet." }], "info"),
        ...problems(warnings, "warn"),
      ],
      (error) => problems(problemsOf(error)),
    );
    if (own === turn) fill(output, shown);
  };
  const input = () => {
    clearTimeout(timer);
    timer = setTimeout(validate, 400);
  };
  const save = async () => {
    clearTimeout(timer);
    turn++;
    const { file, has_changed, warnings } = await api("/edits", edit());
    const message = has_changed ? `Saved to ${file}.` : "Nothing has changed.";
    fill(output, [...problems([{ message }], "good"), ...problems(warnings, "warn")]);
  };
  const button = project.can_write
    ? action("Save", save, { output, style: "primary" })
    : h("span", "muted", "Read only");
  return card(title, [output, h("fieldset", { input, disabled: !project.can_write }, inputs)], button);
}

/** Notes what an input holds in `changes`, with null for nothing.
 * @param {Record<string, unknown>} changes @param {string} key */
function noting(changes, key) {
  return (/** @type {Event} */ event) => {
    const target = /** @type {HTMLInputElement} */ (event.target);
    changes[key] = (target.type === "checkbox" ? target.checked : target.value.trim()) || null;
  };
}

/** @param {string} id @param {string[]} options */
function suggestions(id, options) {
  return h(
    "datalist",
    { id },
    options.map((own) => h("option", { value: own })),
  );
}

/** Names match as they do in the project's files. @template T @param {Record<string, T>} written @param {string} name */
function lookUp(written, name) {
  const folded = (/** @type {string} */ own) =>
    own
      .trim()
      .toLowerCase()
      .replace(/[\s,;{}()=]+/g, "_")
      .replaceAll(".", "__")
      .replaceAll("@", "");
  return Object.entries(written).find(([key]) => folded(key) === folded(name))?.[1];
}

/** @param {View} view */
export async function mappingEditor(view) {
  /** @type {Mappings} */
  const { model, attributes, mappings } = await api(path`/models/${view.path[0]}/mappings`);
  const mapping = mappings.find((own) => own.name === view.path[1]) ?? mappings[0];
  /** @type {Table} */
  const source = await api(path`/tables/silver.${mapping.entity}`);
  const edit = { model, mapping: mapping.name, attributes: {}, settings: {} };
  /** @param {"attributes" | "settings"} part @param {string} key @param {string} placeholder */
  const expression = (part, key, placeholder) => {
    const written = lookUp(mapping[part], key)?.trim() ?? "";
    const common = {
      class: "code",
      "aria-label": key,
      placeholder,
      spellcheck: "false",
      input: noting(edit[part], key),
    };
    return written.includes("\n")
      ? h("textarea", { ...common, rows: 3 }, written)
      : h("input", { ...common, value: written, list: "fields" });
  };
  const inputs = [
    list(
      [
        ["Attribute", (own) => h("div", "actions", h("span", "name", own.name), own.is_key && badge("key"))],
        ["Type", (own) => own.type, "data muted"],
        ["SQL expression", (own) => expression("attributes", own.name, "not from this source"), "wide"],
      ],
      attributes,
    ),
    h(
      "div",
      "settings",
      labelled("Only rows where", expression("settings", "where", "all rows")),
      labelled("Valid from", expression("settings", "valid_from", "the batch's slot")),
    ),
    suggestions(
      "fields",
      source.columns.map((own) => own.name),
    ),
  ];
  const fields = list(
    [
      ["Field", (own) => own.name, "name"],
      ["Type", (own) => own.type, "data muted"],
    ],
    source.columns,
    "It has not been loaded yet.",
  );
  return [
    heading(
      `Mappings of ${model}`,
      "The model's next run takes in what is saved.",
      h("a", { class: "button", href: path`/tables/core.${model}` }, "Open the table"),
    ),
    tabs(mappings.map((own) => [own.name, path`/mappings/${model}/${own.name}`, own === mapping])),
    h(
      "div",
      "split",
      editor(view, `From ${mapping.entity}`, inputs, () => edit),
      card(tableLink(source.name), fields),
    ),
  ];
}

/** @param {View} view @param {Table} table @param {string} entity */
export async function fieldEditor(view, table, entity) {
  /** @type {[{fields: Record<string, Record<string, string> | null>}, Lineage]} */
  const [{ fields }, { edges }] = await Promise.all([
    api(path`/entities/${entity}/fields`),
    api(path`/lineage?name=${table.name}`),
  ]);
  // Settings go by the name that the source gives a field.
  const delivered = new Map(
    edges.filter((edge) => edge.to.table === table.name).map((edge) => [edge.from.column, edge.to.column]),
  );
  /** @type {Record<string, Record<string, unknown>>} */
  const changes = Object.create(null);
  /** @param {string} field @param {string} key */
  const control = (field, key) => {
    changes[field] ??= {};
    const [written, common] = [
      lookUp(fields, field)?.[key] ?? "",
      { "aria-label": `${key} of ${field}`, input: noting(changes[field], key) },
    ];
    if (key === "mask") return select(MASKS, written, common);
    if (key === "required" || key === "sensitive")
      return h("input", { ...common, type: "checkbox", checked: /^(true|yes|on)$/i.test(written) });
    const inferred = key === "type" && table.columns.find((own) => own.name === delivered.get(field))?.type;
    return h("input", { ...common, value: written, placeholder: inferred, list: key === "type" && "types" });
  };
  /** @type {Heading<string>[]} */
  const headings = ["type", "alias", "mask", "required", "sensitive", "domain", "description"].map((key) => [
    key,
    (field) => control(field, key),
    key === "description" ? "caps roomy" : "caps",
  ]);
  const inputs = [
    list(
      [["Field", (field) => field, "name"], ...headings],
      [...delivered.keys()],
      "Its fields are known once it has run.",
    ),
    h("p", "foot", "Changes hold from the next load. For rows that are loaded, a new type or mask takes a rebuild."),
    suggestions("types", TYPES),
  ];
  return editor(view, "Field settings", inputs, () => ({ entity, fields: changes }));
}
