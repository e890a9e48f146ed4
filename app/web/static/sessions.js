// The Sessions view: counts, filters, and what to say when there is nothing to list.

import { catalog, matching } from "./catalog.js";
import { button, byId, el, empty, fill, setOptions, setText } from "./dom.js";
import { kept } from "./kept.js";
import { focusFirstRow, showFromTop, showInPlace } from "./list.js";
import { STATUSES, number } from "./words.js";

const FIELDS = ["search", "workspace", "reviewed", "kind"];
const filters = { search: "", workspace: "", reviewed: "", kind: "", status: "" };
setFilters(kept("filters", () => filters));

const tiles = Object.entries({ "": ["All", "any"], ...STATUSES }).map(([status, [label, tone]]) => {
  const count = el("span.count");
  const choose = () => change({ status: filters.status === status ? "" : status });
  const node = button([count, " ", el(`span.label.${tone}`, label)], choose, "tile");
  byId("counts").append(node);
  return { status, node, count };
});

const NO_SESSIONS = empty(
  "No Sessions yet",
  el("p", "Nothing is stored here that you can see. A Session appears once an agent has begun one."),
  el("p", "Expected some? ", el("code", "coldsnap doctor"), " names each file that was passed over, and ",
    el("code", "--source"), " chooses another store."),
);
const NO_MATCH = empty(
  "No Session matches",
  el("p", "Try fewer words, or another filter."),
  button("Clear filters", () => {
    change({ search: "", workspace: "", reviewed: "", kind: "", status: "" });
    byId("search").focus();
  }),
);

function setFilters(changed) {
  Object.assign(filters, changed);
  for (const name of FIELDS) if (byId(name).value !== filters[name]) byId(name).value = filters[name];
}

function change(changed) {
  setFilters(changed);
  show(showFromTop);
}

export function showSessions() {
  const { hasMemory, hasModel, mayReview } = catalog.viewer;
  byId("no-model").hidden = hasModel || !hasMemory || !mayReview;
  byId("tools").hidden = !catalog.rows.length;
  if (!catalog.workspaces.has(filters.workspace)) filters.workspace = "";
  setOptions(byId("workspace"), [["", "All Workspaces"], ...catalog.workspaces], filters.workspace);
  show(showInPlace);
}

function show(draw) {
  const rows = matching(filters);
  const having = (status) => (status ? rows.filter((row) => row.status === status) : rows);
  for (const { status, node, count } of tiles) {
    setText(count, number(having(status).length));
    node.setAttribute("aria-pressed", String(status === filters.status));
  }
  const shown = having(filters.status);
  draw(shown);
  const note = shown.length ? null : catalog.rows.length ? NO_MATCH : NO_SESSIONS;
  if (byId("nothing").firstChild !== note) fill(byId("nothing"), note);
}

for (const name of FIELDS) {
  byId(name).addEventListener("input", (event) => change({ [name]: event.target.value }));
}

byId("search").addEventListener("keydown", (event) => {
  if (event.key !== "ArrowDown" || event.isComposing) return;
  event.preventDefault();
  focusFirstRow();
});

addEventListener("keydown", (event) => {
  const elsewhere = byId("sessions").hidden || event.target.closest("input, select, dialog");
  if (event.key !== "/" || event.ctrlKey || event.metaKey || elsewhere) return;
  event.preventDefault();
  byId("search").focus();
});
