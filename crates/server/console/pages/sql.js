import { api, send } from "../api.js";
import { fill, h, path } from "../dom.js";
import { duration, number } from "../format.js";
import { action, card, empty, grid, heading } from "../widgets.js";

/** A longer query is left out of the address, which servers limit. */
const LINKED_CHARACTERS = 4000;
const SYSTEM_TABLES = ["runs", "checks", "profiles", "coverage", "lineage"].map((name) => `system.${name}`);

/** @param {string} query */
async function download(query) {
  const href = URL.createObjectURL(await (await send("/sql", { query, format: "csv" })).blob());
  h("a", { href, download: "result.csv" }).click();
  setTimeout(() => URL.revokeObjectURL(href), 60_000);
}

/** @param {View} view */
export async function sql({ project, query }) {
  const output = h("div", "stack", card(null, empty("Run a query to see its rows.")));
  const execute = async () => {
    history.replaceState(null, "", editor.value.length > LINKED_CHARACTERS ? "/sql" : path`/sql?q=${editor.value}`);
    const started = performance.now();
    /** @type {Grid} */
    const result = await api("/sql", { query: editor.value });
    const title = `${number(result.rows.length)}${result.has_more ? "+" : ""} ${result.rows.length === 1 ? "row" : "rows"}`;
    fill(output, card(title, grid(result), h("span", "muted", duration((performance.now() - started) / 1000))));
  };
  const run = action("Run query", execute, { output, style: "primary" });
  const keydown = (/** @type {Event} */ event) => {
    if (event instanceof KeyboardEvent && event.key === "Enter" && (event.ctrlKey || event.metaKey)) run.click();
  };
  const names = [
    ...project.items.map((own) => own.table).filter((name) => !name.startsWith("sink.")),
    ...SYSTEM_TABLES,
  ];
  const editor = h(
    "textarea",
    {
      class: "code query",
      "aria-label": "Query",
      spellcheck: "false",
      placeholder: `select * from ${names[0]}`,
      keydown,
    },
    query.get("q"),
  );
  if (editor.value) run.click();
  return [
    heading(
      "SQL",
      "Read-only, over every zone of the lake. Ctrl+Enter runs the query.",
      action("Download CSV", () => download(editor.value), { output }),
      run,
    ),
    h(
      "div",
      "split",
      editor,
      card(
        null,
        h(
          "div",
          "links catalog",
          names.map((name) => h("a", { href: path`/sql?q=select * from ${name} limit 100` }, name)),
        ),
      ),
    ),
    output,
  ];
}
