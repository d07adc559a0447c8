// The parts that several pages share.

import { problemsOf } from "./api.js";
import { fill, h, path } from "./dom.js";
import { number, relative, time, words } from "./format.js";

const PAGE = 100;
const SHOWN_CHARACTERS = 500;
/** @type {Record<string, string[]>} */
const TONES = {
  good: ["ok", "loaded", "success", "succeeded", "pass", "passed", "insert", "mapped"],
  warn: ["warning", "warn", "update", "sensitive", "unmapped"],
  bad: ["failed", "fail", "error", "rejected", "delete"],
  info: ["running", "key"],
};

/** @param {string} status */
export function tone(status) {
  return Object.keys(TONES).find((name) => TONES[name].includes(status)) ?? "plain";
}

/** @param {string} status @param {string} [label] */
export function badge(status, label = words(status)) {
  return h("span", `badge ${tone(status)}`, label);
}

/** @param {string} table @param {string} [tab] */
export function tableLink(table, tab) {
  const dot = table.indexOf(".") + 1;
  const href = path`/tables/${table}` + (tab ? `/${tab}` : "");
  return h("a", { href, class: "name" }, h("span", "muted", table.slice(0, dot)), table.slice(dot));
}

/** @param {string | null} instant */
export function when(instant) {
  return instant ? h("time", { title: time(instant) }, relative(instant)) : h("span", "muted", "–");
}

/** @param {Child} title @param {Child} [note] @param {Child[]} actions */
export function heading(title, note, ...actions) {
  return h("header", "", h("div", "", h("h1", "", title), note && h("p", "muted", note)), h("div", "actions", actions));
}

/** @param {Child} title @param {Child} content @param {Child[]} actions */
export function card(title, content, ...actions) {
  return h(
    "section",
    "card",
    title && h("div", "card-head", h("h2", "", title), h("div", "actions", actions)),
    content,
  );
}

/** @param {string} label @param {Child} value @param {Child[]} notes */
export function figure(label, value, ...notes) {
  return h("div", "card figure", h("span", "muted", label), h("strong", "", value), notes);
}

/** @param {Child[]} text */
export function empty(...text) {
  return h("p", "empty", text);
}

/** Links, of which one is the page that is shown. @param {[string, string, boolean][]} links */
export function tabs(links) {
  return h(
    "nav",
    "tabs",
    links.map(([label, href, isShown]) => h("a", { href, "aria-current": isShown && "page" }, label)),
  );
}

/** A message, in which backticks stand around names and values. @param {string} text */
export function prose(text) {
  return text.split(/`([^`]+)`/).map((part, at) => (at % 2 ? h("code", "quoted", part) : part));
}

/** @param {string | undefined} text */
export function remedy(text) {
  return text && h("div", "remedy", h("b", "", "Fix: "), prose(text));
}

/** @param {Problem[]} list @param {string} [level] */
export function problems(list, level = "bad") {
  return list.map(({ message, file, line, column, remedy: fix }) => {
    const place = [file, line && `line ${line}`, column && `column ${column}`].filter(Boolean).join(", ");
    return h("div", `problem ${level}`, place && h("code", "", place), h("div", "", prose(message)), remedy(fix));
  });
}

/** @param {Counts} rows */
export function counts({ inserted, updated, deleted, rejected }) {
  const parts = [
    [inserted, "good", "+", ""],
    [updated, "warn", "~", ""],
    [deleted, "bad", "−", ""],
    [rejected, "bad", "", " rejected"],
  ];
  const shown = parts
    .filter(([count]) => count)
    .map(([count, level, sign, label]) => h("span", `${level}`, `${sign}${number(Number(count))}${label}`));
  const title = `${inserted} inserted, ${updated} updated, ${deleted} deleted, ${rejected} rejected`;
  return h("span", { class: "counts", title }, shown.length ? shown : h("span", "muted", "–"));
}

/** Long lists are drawn a page at a time. @template Row @param {Heading<Row>[]} headings @param {Row[]} rows @param {Child} [none] */
export function list(headings, rows, none = "There are none.") {
  if (!rows.length) return empty(none);
  const body = h("tbody");
  const more = h("button", { class: "more", click: () => addPage() });
  const addPage = () => {
    const page = rows.slice(body.rows.length, body.rows.length + PAGE);
    body.append(
      ...page.map((row) =>
        h(
          "tr",
          "",
          headings.map(([, cell, style]) => h("td", style, cell(row))),
        ),
      ),
    );
    more.hidden = body.rows.length === rows.length;
    more.textContent = `Show more (${number(rows.length - body.rows.length)} left)`;
  };
  addPage();
  const head = h(
    "thead",
    "",
    h(
      "tr",
      "",
      headings.map(([title, , style]) => h("th", style, title)),
    ),
  );
  return h("div", "", h("div", "scroll", h("table", "", head, body)), more);
}

/** @param {string | null} text */
export function value(text) {
  if (text === null) return h("span", "null", "null");
  return text.length > SHOWN_CHARACTERS ? `${text.slice(0, SHOWN_CHARACTERS)}…` : text;
}

/** @param {Grid} result @param {Child} [none] */
export function grid({ columns, rows, has_more }, none = "There are no rows.") {
  /** @type {Heading<(string | null)[]>[]} */
  const headings = columns.map(({ name, is_number }, at) => [
    name,
    (row) => value(row[at]),
    is_number ? "data number" : "data",
  ]);
  return [list(headings, rows, none), has_more && h("p", "foot", `These are the first ${number(rows.length)} rows.`)];
}

/** @param {Check[]} results */
export function checks(results) {
  const sample = (/** @type {Record<string, unknown>[]} */ rows) => {
    const text = (/** @type {unknown} */ cell = null) =>
      cell === null || typeof cell === "string" ? cell : JSON.stringify(cell);
    const columns = Object.keys(rows[0]).map((name) => ({ name, type: "", is_number: false }));
    const cells = rows.map((row) => columns.map(({ name }) => text(row[name])));
    return h("div", "sample", grid({ columns, rows: cells, has_more: false }));
  };
  return list(
    [
      ["Outcome", (own) => badge(own.outcome)],
      ["Name", (own) => [h("div", "name", own.name), own.type === "signal" && h("span", "muted", "signal")]],
      ["Result", (own) => [prose(own.message), own.sample?.length ? sample(own.sample) : null], "wide"],
      ["Failing rows", (own) => number(own.failed_rows), "number"],
    ],
    results,
    "There are no checks, and no signal has been raised.",
  );
}

/** A button that is disabled while its work goes on. Failures are shown in `output`.
 * @param {string} label @param {() => Promise<unknown>} work @param {{output?: Element, style?: string}} [options] */
export function action(label, work, { output, style } = {}) {
  const click = async () => {
    button.disabled = true;
    await work().catch((error) => {
      if (output) fill(output, problems(problemsOf(error)));
      else dialog(label, problems(problemsOf(error)));
    });
    button.disabled = false;
  };
  const button = h("button", { type: "button", class: style, click }, label);
  return button;
}

/** @param {string} title @param {Child} content @param {Child[]} actions */
export function dialog(title, content, ...actions) {
  const close = h("button", { click: () => box.close() }, actions.length ? "Cancel" : "Close");
  /** @type {HTMLDialogElement} */
  const box = h(
    "dialog",
    { close: () => box.remove() },
    h("h2", "", title),
    content,
    h("div", "actions", close, actions),
  );
  document.querySelector("main")?.append(box);
  box.showModal();
}

/** @param {string} label @param {Child[]} content */
export function labelled(label, ...content) {
  return h("label", "", h("span", "", label), content);
}

/** @param {string[]} options @param {string} chosen @param {import("./dom.js").Attributes} attributes */
export function select(options, chosen, attributes) {
  const all = options.includes(chosen) ? options : [...options, chosen];
  return h(
    "select",
    attributes,
    all.map((own) => h("option", { selected: own === chosen }, own)),
  );
}
