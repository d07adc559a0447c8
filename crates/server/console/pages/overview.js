import { api, keepFresh } from "../api.js";
import { meter } from "../charts.js";
import { fill, h } from "../dom.js";
import { number, time } from "../format.js";
import {
  badge,
  card,
  counts,
  empty,
  figure,
  heading,
  list,
  prose,
  remedy,
  select,
  tableLink,
  tone,
  when,
} from "../widgets.js";
import { activity, runButton, runLink } from "./runs.js";

const STATUSES = ["failed", "warning", "ok", "never_run"];
const SHOWN = 8;

/** @param {number | null} score */
export function scoreBar(score) {
  if (score === null) return h("span", "muted", "–");
  return h("div", "score", meter(100, [score, score > 90 ? "good" : score > 60 ? "warn" : "bad"]), score);
}

/** @param {Health[]} items */
function healthList(items) {
  return list(
    [
      ["Table", (own) => tableLink(own.table), "wide"],
      ["Kind", (own) => own.kind, "muted"],
      ["Health", (own) => badge(own.status)],
      ["Score", (own) => scoreBar(own.score)],
      ["Rows", (own) => number(own.rows), "number"],
      ["Last run", (own) => own.last_run && counts(own.last_run)],
      ["Loaded", (own) => when(own.loaded_at)],
      ["Next run", (own) => when(own.next_slot)],
    ],
    items.toSorted((a, b) => STATUSES.indexOf(a.status) - STATUSES.indexOf(b.status)),
    "No table matches.",
  );
}

/** @param {Health[]} items */
function attention(items) {
  const findings = items.flatMap((item) =>
    item.checks.filter((check) => !check.passed).map((check) => ({ item, check })),
  );
  const rows = findings.map(({ item, check }) => {
    const run = check.name === "failed_run" ? item.last_run : null;
    const status = run ? "failed" : check.outcome;
    const link = run ? runLink(run, "Open the run") : h("span", "muted", check.name);
    return {
      status,
      item,
      link,
      text: [h("div", "", prose(check.message)), remedy(run?.errors[0]?.remedy)],
    };
  });
  rows.sort((a, b) => Number(tone(b.status) === "bad") - Number(tone(a.status) === "bad"));
  const entries = rows.map(({ status, item, link, text }) =>
    h("li", "", badge(status), h("div", "", h("div", "actions", tableLink(item.table, "checks"), link), text)),
  );
  return entries.length ? h("ul", "findings", entries) : empty("Nothing needs attention.");
}

/** @param {Healths} health */
function summary({ score, items }) {
  const having = (/** @type {string} */ status) => items.filter((own) => own.status === status).length;
  const loads = items.flatMap((own) => own.loaded_at ?? []).sort();
  const overdue = items.filter((own) =>
    own.checks.some((check) => check.type === "signal" && ["late", "stale"].includes(check.name)),
  );
  const next = items
    .filter((own) => own.next_slot)
    .sort((a, b) => Date.parse(a.next_slot ?? "") - Date.parse(b.next_slot ?? ""));
  const shares = STATUSES.map((status) => /** @type {[number, string]} */ ([having(status), tone(status)]));
  return [
    h(
      "div",
      "figures",
      figure("Quality score", number(score), score !== null && meter(100, [score, "info"])),
      figure("Healthy tables", `${number(having("ok"))} of ${number(items.length)}`, meter(items.length, ...shares)),
      figure("Failing", number(having("failed")), h("span", "muted", `${number(having("warning"))} with warnings`)),
      figure(
        "Latest load",
        when(loads.at(-1) ?? null),
        h("span", overdue.length ? "warn" : "muted", `${number(overdue.length)} late or stale`),
      ),
    ),
    h(
      "div",
      "split",
      card("Needs attention", attention(items)),
      card(
        "Next runs",
        list(
          [
            ["Table", (own) => tableLink(own.table), "wide"],
            ["Slot", (own) => time(own.next_slot).slice(5, 16), "muted"],
            ["Due", (own) => when(own.next_slot)],
          ],
          next.slice(0, SHOWN),
          "No entity has a schedule.",
        ),
      ),
    ),
  ];
}

/** @param {View} view */
export async function overview(view) {
  const body = h("div", "stack");
  const draw = async () => {
    /** @type {Healths} */
    const health = await api("/health");
    const latest = health.items.toSorted((a, b) => (b.loaded_at ?? "").localeCompare(a.loaded_at ?? "")).slice(0, 25);
    const all = h("a", { href: "/tables" }, `All ${number(health.items.length)}`);
    fill(
      body,
      summary(health),
      card(health.items.length > latest.length ? "Latest tables" : "Tables", healthList(latest), all),
    );
  };
  const [running] = await Promise.all([activity(view, draw), keepFresh(view.signal, 15_000, draw)]);
  return [heading("Overview", null, runButton(view, "Run everything", {}, "primary")), running, body];
}

/** @param {View} view */
export async function tables({ query }) {
  /** @type {Healths} */
  const { items } = await api("/health");
  const body = h("div");
  const draw = () => {
    const [text, status] = [search.value.toLowerCase(), health.value.replace(" ", "_")];
    const chosen = Object.entries({ q: search.value, health: health.selectedIndex ? health.value : "" }).filter(
      ([, own]) => own,
    );
    if (body.isConnected) history.replaceState(null, "", `?${new URLSearchParams(chosen)}`);
    fill(
      body,
      healthList(
        items.filter(
          (own) => own.table.toLowerCase().includes(text) && (!health.selectedIndex || own.status === status),
        ),
      ),
    );
  };
  const search = h("input", {
    type: "search",
    placeholder: "Filter by name",
    "aria-label": "Filter by name",
    value: query.get("q"),
    input: draw,
  });
  const health = select(["any health", "failed", "warning", "ok", "never run"], query.get("health") ?? "any health", {
    "aria-label": "Health",
    change: draw,
  });
  draw();
  return [heading("Tables", "One for each entity, model and pipeline.", search, health), card(null, body)];
}
