import { api } from "../api.js";
import { go, h, path, svg } from "../dom.js";
import { number, words } from "../format.js";
import { badge, heading, select, tone } from "../widgets.js";

const [WIDTH, HEAD, LINE, ACROSS, DOWN, MARGIN] = [204, 52, 24, 76, 18, 24];
const SHOWN_COLUMNS = 40;
/** The leftmost layer of each zone. @type {Record<string, number>} */
const LAYERS = { source: 0, silver: 1, core: 2 };

/** @typedef {{table: Table, columns: Column[], inputs: Box[], layer: number, x: number, y: number, height: number}} Box */

/** Each table goes to the right of its inputs, and as nearly level with them as there is room for.
 * @param {Table[]} tables @param {(table: Table) => Column[]} shown */
function layOut(tables, shown) {
  /** @type {Map<string, Box>} */
  const boxes = new Map();
  const byName = new Map(tables.map((table) => [table.name, table]));
  /** @param {Table} table @returns {Box} */
  const place = (table) => {
    const known = boxes.get(table.name);
    if (known) return known;
    const columns = shown(table);
    const lines = columns.length + Number(columns.length < table.columns.length);
    /** @type {Box} */
    const box = { table, columns, inputs: [], layer: -1, x: 0, y: 0, height: HEAD + (lines && lines * LINE + 8) };
    boxes.set(table.name, box);
    box.inputs = table.inputs
      .flatMap((name) => byName.get(name) ?? [])
      .map(place)
      .filter((input) => input !== box);
    box.layer = Math.max(LAYERS[table.name.split(".")[0]] ?? 1, ...box.inputs.map((input) => input.layer + 1));
    return box;
  };
  const layers = [...Map.groupBy(tables.map(place), (box) => box.layer)].sort(([a], [b]) => a - b);
  const level = (/** @type {Box} */ box) => box.inputs.reduce((sum, input) => sum + input.y / box.inputs.length, 0);
  layers.forEach(([, layer], position) => {
    let free = MARGIN;
    for (const box of layer.toSorted((a, b) => level(a) - level(b))) {
      [box.x, box.y] = [MARGIN + position * (WIDTH + ACROSS), Math.max(free, Math.round(level(box)))];
      free = box.y + box.height + DOWN;
    }
  });
  return boxes;
}

/** @param {Box} from @param {number} fromY @param {Box} to @param {number} toY @param {string} style @param {string} [title] */
function curve(from, fromY, to, toY, style, title) {
  const [x1, y1, x2, y2] = [from.x + WIDTH, from.y + fromY, to.x, to.y + toY];
  return svg(
    "path",
    { class: style, d: `M${x1},${y1}C${x1 + ACROSS / 2},${y1} ${x2 - ACROSS / 2},${y2} ${x2},${y2}` },
    title && svg("title", {}, title),
  );
}

/** @param {Box} box @param {string} column */
function lineOf(box, column) {
  const at = box.columns.findIndex((own) => own.name === column);
  return HEAD + 4 + LINE * (0.5 + (at < 0 ? box.columns.length : at));
}

/** @param {Box} box @param {Health | undefined} health @param {(table: string, column: string) => boolean} isLit @param {boolean} isChosen */
function node({ table, columns, x, y, height }, health, isLit, isChosen) {
  const [zone, ...name] = table.name.split(".");
  const line = (/** @type {Column} */ own) => {
    const link = {
      href: path`/lineage?table=${table.name}&column=${own.name}`,
      class: isLit(table.name, own.name) ? "column lit" : "column",
      title: own.type,
    };
    return h(
      "a",
      link,
      h("span", "clip", own.name),
      own.mask
        ? h("small", "good", "masked")
        : own.sensitive
          ? h("small", "warn", "sensitive")
          : own.is_key && h("small", "info", "key"),
    );
  };
  const rows = health?.table === table.name && health.rows !== null && ` · ${number(health.rows)} rows`;
  const element = h(
    "div",
    {
      class: `node ${health ? tone(health.status) : "plain"}${isChosen ? " chosen" : ""}`,
      title: health && words(health.status),
    },
    h(
      "a",
      { href: isChosen ? path`/tables/${table.name}` : path`/lineage?table=${table.name}`, class: "node-head" },
      h("b", "clip", name.join(".")),
      h("span", "muted", zone, rows),
    ),
    columns.map(line),
    columns.length < table.columns.length &&
      h("span", "column muted", `and ${table.columns.length - columns.length} more`),
  );
  Object.assign(element.style, { left: `${x}px`, top: `${y}px`, width: `${WIDTH}px`, height: `${height}px` });
  return element;
}

/** @param {View} view */
export async function lineage({ project, query }) {
  const [table, column] = [query.get("table"), query.get("column")];
  /** @type {[Lineage, Lineage | null, Healths]} */
  const [graph, trace, { items }] = await Promise.all([
    api(table ? path`/lineage?name=${table}` : "/lineage?columns=false"),
    table && column ? api(path`/lineage?name=${table}.${column}`) : null,
    api("/health"),
  ]);
  const lit = new Set(trace?.tables.flatMap((own) => own.columns.map(({ name }) => `${own.name}\n${name}`)));
  const isLit = (/** @type {string} */ own, /** @type {string} */ name) => lit.has(`${own}\n${name}`);
  const boxes = layOut(graph.tables, (own) =>
    own.columns.filter(({ name }, at) => at < SHOWN_COLUMNS || isLit(own.name, name)),
  );
  const all = [...boxes.values()];
  const ofTables = () => all.flatMap((box) => box.inputs.map((input) => curve(input, HEAD / 2, box, HEAD / 2, "")));
  const ofColumns = graph.edges.map(({ from, to, via }) => {
    const [a, b] = [boxes.get(from.table), boxes.get(to.table)];
    const style = isLit(from.table, from.column) && isLit(to.table, to.column) ? "lit" : trace ? "faint" : "";
    return a && b && curve(a, lineOf(a, from.column), b, lineOf(b, to.column), style, via);
  });
  const [width, height] = [
    Math.max(0, ...all.map((box) => box.x + WIDTH)) + MARGIN,
    Math.max(0, ...all.map((box) => box.y + box.height)) + MARGIN,
  ];
  const healths = new Map(items.map((own) => [`${own.kind} ${own.name}`, own]));
  const nodes = all.map((box) =>
    node(box, healths.get(`${box.table.owner?.kind} ${box.table.owner?.name}`), isLit, box.table.name === table),
  );
  const change = () => go(picker.selectedIndex ? path`/lineage?table=${picker.value}` : "/lineage");
  const picker = select(["All tables", ...project.items.map((own) => own.table)], table ?? "All tables", {
    "aria-label": "Table",
    change,
  });
  const open = table && boxes.has(table) && h("a", { class: "button", href: path`/tables/${table}` }, "Open the table");
  return [
    heading(
      "Lineage",
      table ? "Choose a column to trace it." : "Choose a table to see its columns.",
      ["ok", "warning", "failed", "never_run"].map((own) => badge(own)),
      picker,
      open,
    ),
    h("div", "card graph", svg("svg", { width, height }, table ? ofColumns : ofTables()), nodes),
  ];
}
