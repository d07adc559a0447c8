import { api, pause, problemsOf, Refusal } from "../api.js";
import { fill, go, h, path } from "../dom.js";
import { bytes, number } from "../format.js";
import { action, card, counts, empty, heading, problems, prose, select } from "../widgets.js";
import { diff } from "./changes.js";
import { jobProgress } from "./runs.js";

/** Uploads the file, and follows its run to the end. @param {Item} item @param {File} file @param {Element} output */
async function load({ name, table }, file, output) {
  fill(output, card(null, empty(`Uploading ${file.name}…`)));
  await api(path`/entities/${name}/uploads?file=${file.name}`, file);
  /** @type {Job} */
  let job = await api("/runs", { only: [table] });
  while (job.state === "running") {
    fill(output, card(null, jobProgress(job)));
    await pause(200);
    job = await api(path`/jobs/${job.id}`);
  }
  const outcome = job.report?.entities?.[0];
  if (!outcome) throw new Refusal(job.report?.errors ?? []);
  const changes =
    outcome.version !== null &&
    h("a", { class: "button primary", href: path`/tables/${table}/changes/${outcome.version}` }, "See what changed");
  const title = outcome.errors.length ? `The load of ${name} failed` : `Loaded ${file.name}`;
  const result = h("p", "summary", `Rows read: ${number(outcome.read)}`, counts(outcome), outcome.reason);
  fill(output, problems(outcome.errors), problems(outcome.warnings, "warn"), card(title, result, changes));
}

/** @param {Item} item @param {File} file @param {Element} output */
async function preview(item, file, output) {
  fill(output, card(null, empty(`Trying ${file.name}…`)));
  /** @type {Preview} */
  const found = await api(path`/entities/${item.name}/preview?file=${file.name}`, file);
  const button = action("Load", () => load(item, file, output), { output, style: "primary" });
  const summary = h(
    "p",
    "summary",
    `Rows read: ${number(found.read)}`,
    counts(found),
    h("span", "muted", "Nothing has been loaded yet."),
  );
  const changes = found.changes.rows.length ? diff(found.changes) : empty(found.reason ?? "No row would change.");
  return [
    problems(found.errors),
    problems([...found.warnings, ...found.schema_changes.map((message) => ({ message }))], "warn"),
    !found.errors.length && card(`Preview of ${file.name}`, [summary, changes], button),
  ];
}

/** @param {View} view */
export async function upload({ project, path: [name] }) {
  const items = project.items.filter((own) => own.takes_uploads);
  const item = name ? items.find((own) => own.name === name) : items[0];
  if (!item || !project.can_write) {
    return [
      heading("Upload"),
      card(
        null,
        empty(
          item
            ? "Uploading takes a token that may write."
            : prose("Files can be uploaded to an entity whose source has `type: manual`."),
        ),
      ),
    ];
  }
  const result = h("div");
  const choose = async (/** @type {File | undefined} */ file) => {
    if (!file) return;
    // Each file gets its own, so a slow preview cannot show up under a later file.
    const output = h("div", "stack");
    fill(result, output);
    const tooLarge = {
      message: `The file is larger than the limit of ${bytes(project.max_upload_bytes)}.`,
      remedy: "raise --max-upload, or use `headwater upload`",
    };
    fill(
      output,
      file.size > project.max_upload_bytes
        ? problems([tooLarge])
        : await preview(item, file, output).catch((error) => problems(problemsOf(error))),
    );
  };
  const change = () => {
    choose(input.files?.[0]);
    input.value = "";
  };
  const drop = (/** @type {Event} */ event) => {
    event.preventDefault();
    choose(/** @type {DragEvent} */ (event).dataTransfer?.files[0]);
  };
  const input = h("input", { type: "file", change });
  const picker = select(
    items.map((own) => own.name),
    item.name,
    { "aria-label": "Entity", change: () => go(path`/upload/${picker.value}`) },
  );
  return [
    heading("Upload", "You see what a file would change before it is loaded.", picker),
    h(
      "label",
      { class: "drop", drop, dragover: (event) => event.preventDefault() },
      h("b", "", `Drop a file for ${item.name} here, or choose one`),
      h("span", "muted", `CSV, JSON, XML, xlsx or Parquet, up to ${bytes(project.max_upload_bytes)}`),
      input,
    ),
    result,
  ];
}
