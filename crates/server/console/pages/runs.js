import { api, keepFresh } from "../api.js";
import { meter } from "../charts.js";
import { fill, go, h, path } from "../dom.js";
import { bytes, duration, number, time } from "../format.js";
import {
  action,
  badge,
  card,
  checks,
  counts,
  dialog,
  empty,
  figure,
  heading,
  labelled,
  list,
  problems,
  select,
  tableLink,
  when,
} from "../widgets.js";

const PAGE = 50;

/** @param {Subject} subject */
export function runsOf({ kind, name }) {
  return path`/runs?kind=${kind}&name=${name}`;
}

/** @param {Run} run @param {Child} label */
export function runLink(run, label) {
  const id = run.id ?? "latest";
  return h("a", { href: path`/runs/${id}?kind=${run.kind}&name=${run.name}` }, label);
}

/** @param {View} view @param {string} label @param {{only?: string[], at?: string | null}} request @param {string} [style] */
export function runButton({ project }, label, request, style) {
  return project.can_write && action(label, () => start(request), { style });
}

/** @param {object} request */
async function start(request) {
  /** @type {Job} */
  const job = await api("/runs", request);
  go(`/runs?job=${job.id}`);
}

/** @param {View} view @param {string[]} only */
export function backfillButton({ project }, only) {
  const click = () => {
    const [from, to, output] = [h("input", { type: "date" }), h("input", { type: "date" }), h("div")];
    const note = h("p", "muted", `Loads each missed slot of ${only[0] ?? "every entity"}, oldest first.`);
    const submit = action("Start", () => start({ only, from: from.value, to: to.value || null }), {
      output,
      style: "primary",
    });
    dialog("Backfill", [note, labelled("From", from), labelled("To (now, if empty)", to), output], submit);
  };
  return project.can_write && h("button", { click }, "Backfill…");
}

/** @param {Job} job */
export function jobProgress(job) {
  const parts = Object.entries(job.progress).map(([name, own]) => {
    const read = own.total_bytes ? `${bytes(own.bytes)} of ${bytes(own.total_bytes)}` : bytes(own.bytes);
    const isRead = own.total_bytes > 0 && own.bytes >= own.total_bytes;
    const doing = own.is_waiting
      ? "waiting for another run"
      : own.rows
        ? `${number(own.rows)} rows`
        : isRead
          ? "writing tables"
          : read;
    return h(
      "div",
      "progress",
      h("span", "name", name),
      own.total_bytes ? meter(own.total_bytes, [own.bytes, "info"]) : h("div", "meter busy"),
      h("span", "muted", doing),
    );
  });
  const what = job.only.length > 3 ? `${job.only.length} tables` : job.only.join(", ") || "Everything";
  const since = `${job.trigger === "schedule" ? "scheduled" : "requested"}, ${duration(Math.max(0, Date.now() - Date.parse(job.started_at)) / 1000)}`;
  return h("div", "job", h("div", "actions", badge("running"), h("b", "", what), h("span", "muted", since)), parts);
}

/** The jobs that are running, kept up to date. @param {View} view @param {() => Promise<unknown>} onEnd */
export async function activity({ signal }, onEnd) {
  const box = h("div", "activity");
  /** @type {number[] | undefined} */
  let before;
  await keepFresh(signal, 700, async () => {
    /** @type {{jobs: Job[]}} */
    const { jobs } = await api("/jobs");
    const running = jobs.filter((job) => job.state === "running");
    fill(box, running.length > 0 && card(null, running.map(jobProgress)));
    const hasEnded = before?.some((id) => !running.some((job) => job.id === id));
    before = running.map((job) => job.id);
    if (hasEnded) await onEnd();
  });
  return box;
}

/** @param {View} view @param {Run} run */
function retryButton(view, run, style = "small") {
  return (
    run.status === "failed" &&
    run.command === "run" &&
    runButton(view, "Retry", { only: [run.table], at: run.slot }, style)
  );
}

/** @param {View} view @param {Run[]} records */
function runList(view, records) {
  const outcome = (/** @type {Run} */ run) =>
    run.errors.length
      ? h("span", "bad clip", run.errors[0].message)
      : run.reason && !run.read
        ? h("span", "muted clip", run.reason)
        : counts(run);
  return list(
    [
      ["Started", (run) => runLink(run, time(run.started_at))],
      ["Table", (run) => [tableLink(run.table), run.command !== "run" && [" ", badge(run.command)]]],
      ["Status", (run) => badge(run.status)],
      ["Result", outcome, "wide"],
      ["Read", (run) => number(run.read), "number"],
      ["Time", (run) => duration(run.seconds), "number"],
      ["", (run) => retryButton(view, run)],
    ],
    records,
    "Nothing has run yet.",
  );
}

/** @param {View} view */
async function oneRun(view) {
  const [id, asked] = [view.path[0], new URLSearchParams(view.query)];
  if (id !== "latest") asked.set("before", String(BigInt(id) + 1n));
  /** @type {{runs: Run[]}} */
  const found = await api(`/runs?${asked}`);
  const run = found.runs.find((own) => (id === "latest" ? own.command !== "check" : own.id === id));
  if (!run) return empty("The journal has no such run.");
  const changes =
    run.kind === "entity" &&
    run.version !== null &&
    h("a", { class: "button", href: path`/tables/${run.table}/changes/${run.version}` }, "What changed");
  const note = [
    `Started ${time(run.started_at)}`,
    run.slot && ` for the slot ${time(run.slot)}`,
    run.reason && ` · ${run.reason}`,
  ];
  return [
    heading([tableLink(run.table), badge(run.status)], note, changes, retryButton(view, run, "primary")),
    problems(run.errors),
    problems(run.warnings, "warn"),
    h(
      "div",
      "figures",
      figure("Rows read", number(run.read)),
      figure("Changes", counts(run)),
      figure("Time", duration(run.seconds)),
      figure("Started", when(run.started_at)),
    ),
    card("Checks and signals", checks(run.checks)),
  ];
}

/** How the job that the user has just started ended. @param {string} id */
async function jobEnding(id) {
  /** @type {Job | null} */
  const job = await api(path`/jobs/${id}`).catch(() => null);
  if (!job?.report) return null;
  const idle = (job.report.entities ?? []).filter((own) => own.status !== "loaded" && own.status !== "failed");
  const notes =
    idle.length === job.report.entities?.length
      ? idle.slice(0, 3).map((own) => ` ${own.name}: ${own.reason ?? "its slot was loaded already"}.`)
      : [];
  return [
    problems([{ message: `The run ${job.state}.${notes.join("")}` }], job.state === "failed" ? "bad" : "good"),
    problems(job.report.errors ?? []),
  ];
}

/** @param {View} view */
export async function runs(view) {
  if (view.path.length) return oneRun(view);
  const [body, asked, job] = [h("div", "stack"), new URLSearchParams(view.query), view.query.get("job")];
  asked.delete("job");
  const draw = async () => {
    /** @type {[Child, {runs: Run[]}]} */
    const [ending, found] = [job && (await jobEnding(job)), await api(`/runs?${asked}&limit=${PAGE}`)];
    const older = new URLSearchParams(asked);
    older.set("before", found.runs.at(-1)?.id ?? "");
    fill(
      body,
      ending,
      card(null, [
        runList(view, found.runs),
        found.runs.length === PAGE && h("a", { class: "more", href: `/runs?${older}` }, "Older runs"),
      ]),
    );
  };
  const running = await activity(view, draw);
  await keepFresh(view.signal, 5000, draw);
  const { items } = view.project;
  const chosen = items.find((own) => own.name === asked.get("name") && own.kind === (asked.get("kind") ?? "entity"));
  const change = () => go(filter.selectedIndex ? runsOf(items[filter.selectedIndex - 1]) : "/runs");
  const filter = select(["All tables", ...items.map((own) => own.table)], chosen?.table ?? "All tables", {
    "aria-label": "Table",
    change,
  });
  const only = chosen ? [chosen.table] : [];
  return [
    heading(
      "Runs",
      null,
      filter,
      backfillButton(view, only),
      runButton(view, chosen ? "Run" : "Run everything", { only }, "primary"),
    ),
    running,
    body,
  ];
}
