// The frame around every page, and the router.

import { api, keepFresh, problemsOf } from "./api.js";
import { fill, go, h, svg } from "./dom.js";
import { useZone } from "./format.js";
import { lineage } from "./pages/lineage.js";
import { governance, mappings } from "./pages/mappings.js";
import { overview, tables } from "./pages/overview.js";
import { runs } from "./pages/runs.js";
import { sql } from "./pages/sql.js";
import { table } from "./pages/table.js";
import { upload } from "./pages/upload.js";
import { empty, problems } from "./widgets.js";

/** The first part of the path, the label, the page and the icon.
 * @type {[string, string, (view: View) => Promise<Child>, string][]} */
const PAGES = [
  ["", "Overview", overview, "M4 4h6v8H4zM14 4h6v4h-6zM14 12h6v8h-6zM4 16h6v4H4z"],
  ["tables", "Tables", (view) => (view.path.length ? table(view) : tables(view)), "M4 5h16v14H4zM4 10h16M10 10v9"],
  ["lineage", "Lineage", lineage, "M3 4h6v5H3zM3 15h6v5H3zM15 9.5h6v5h-6zM9 6.5h3v11H9M12 12h3"],
  ["runs", "Runs", runs, "M7 4l13 8-13 8z"],
  ["mappings", "Mappings", mappings, "M4 8h15l-4-4M20 16H5l4 4"],
  ["governance", "Governance", governance, "M12 3l8 3v6c0 5-4 8-8 9-4-1-8-4-8-9V6z"],
  ["upload", "Upload", upload, "M12 16V4M7 9l5-5 5 5M4 16v4h16v-4"],
  ["sql", "SQL", sql, "M5 7l5 5-5 5M13 18h7"],
];

const [aside, notices, main] = document.querySelectorAll("aside, #notices, main");
let leaving = new AbortController();

function switchTheme() {
  const isDark = (localStorage.theme ?? (matchMedia("(prefers-color-scheme: dark)").matches && "dark")) === "dark";
  localStorage.theme = document.documentElement.style.colorScheme = isDark ? "light" : "dark";
}

/** @param {Project} project @param {string} section */
function drawFrame(project, section) {
  const links = PAGES.map(([own, label, , icon]) => {
    const picture = svg("svg", { viewBox: "0 0 24 24", "aria-hidden": "true" }, svg("path", { d: icon }));
    return h("a", { href: `/${own}`, "aria-current": own === section && "page" }, picture, label);
  });
  fill(
    aside,
    h(
      "div",
      "brand",
      h("img", { src: "/assets/icon.svg", alt: "" }),
      h("div", "", h("b", "", "Headwater"), h("div", "muted", project.name)),
    ),
    h("nav", "", links),
    h(
      "footer",
      "muted",
      h("div", "", `Times are in ${project.timezone}`),
      !project.can_write && h("div", "", "Signed in to read only"),
      h(
        "form",
        { method: "post", action: "/sign-out", class: "actions" },
        h("button", { type: "button", click: switchTheme }, "Theme"),
        h("button", "", "Sign out"),
      ),
    ),
  );
}

/** Says what is wrong with the project's files, or with the server. @returns {Promise<Project>} */
async function readProject() {
  /** @type {Project} */
  const project = await api("/project").catch((error) => {
    fill(notices, problems(problemsOf(error)));
    throw error;
  });
  const note = { message: "The project's files have a fault. The last good project keeps running." };
  fill(notices, project.problems.length > 0 && [problems([note], "warn"), problems(project.problems)]);
  useZone(project.timezone);
  return project;
}

async function show() {
  leaving.abort();
  leaving = new AbortController();
  const { signal } = leaving;
  main.ariaBusy = "true";
  /** @type {Child} */
  let content;
  try {
    const [section = "", ...path] = location.pathname.split("/").filter(Boolean).map(decodeURIComponent);
    const [page, project] = [PAGES.find(([own]) => own === section), await readProject()];
    if (signal.aborted) return;
    drawFrame(project, section);
    document.title = [path[0] ?? page?.[1], project.name, "Headwater"].filter(Boolean).join(" · ");
    content = page
      ? await page[2]({ project, path, query: new URLSearchParams(location.search), signal })
      : empty("There is no such page.");
  } catch (error) {
    content = problems(problemsOf(error));
  }
  if (signal.aborted) return;
  fill(main, content).ariaBusy = "false";
}

addEventListener("click", (event) => {
  const link = event.target instanceof Element && event.target.closest("a[href^='/']");
  if (!link || event.ctrlKey || event.metaKey || event.shiftKey) return;
  event.preventDefault();
  go(link.getAttribute("href") ?? "/");
  scrollTo(0, 0);
});
addEventListener("popstate", show);
document.documentElement.style.colorScheme = localStorage.theme ?? "";
await show();
keepFresh(new AbortController().signal, 5000, () => readProject().catch(() => {}));
