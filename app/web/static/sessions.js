// The Sessions view: counts, filters, and what to say when there is nothing to list.

import { catalog, matching, sourceTitle } from "./catalog.js";
import { button, byId, el, empty, fill, setOptions, setText } from "./dom.js";
import { hidesSessions } from "./health.js";
import { kept } from "./kept.js";
import { focusFirstRow, showFromTop, showInPlace } from "./list.js";
import { STATUSES, counted, number } from "./words.js";

const NO_FILTERS = { search: "", source: "", workspace: "", reviewed: "", kind: "", status: "" };
const FIELDS = ["search", "source", "workspace", "reviewed", "kind"];
const filters = { ...NO_FILTERS };
let workspaceLabel = kept("label", () => workspaceLabel);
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
const NONE_LISTED = empty("No Session can be listed", el("p", "The notice above says why. This page keeps looking."));
const NO_MATCH = empty(
  "No Session matches",
  el("p", "Try fewer words, or another filter."),
  button("Clear filters", () => {
    change(NO_FILTERS);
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
  byId("tools").hidden = !catalog.rows.length;
  if (!catalog.listed) return;
  const { hasMemory, hasModel, mayReview } = catalog.viewer;
  byId("no-model").hidden = hasModel || !hasMemory || !mayReview;
  setText(byId("unchecked"), catalog.unchecked ? `${counted(catalog.unchecked, "log")} not yet checked for damage` : "");
  show(showInPlace);
}

/** What is chosen stays on offer even while nothing has it, for it may be back with the next list. */
function showChoices() {
  const used = new Set(catalog.rows.map((row) => row.workspaceId));
  const workspaces = new Map([...catalog.workspaces].filter(([id]) => used.has(id)));
  workspaceLabel = workspaces.get(filters.workspace) ?? workspaceLabel;
  if (filters.workspace) workspaces.set(filters.workspace, workspaceLabel);
  setOptions(byId("workspace"), [["", "All Workspaces"], ...workspaces], filters.workspace);

  const kinds = new Set([...catalog.rows.map((row) => row.source), ...catalog.unavailable.map((each) => each.kind)]);
  if (filters.source) kinds.add(filters.source);
  byId("source").hidden = kinds.size < 2 && !filters.source;
  setOptions(byId("source"), [["", "All sources"], ...[...kinds].sort().map((kind) => [kind, sourceTitle(kind)])], filters.source);
}

function show(draw) {
  showChoices();
  const rows = matching(filters);
  const having = (status) => (status ? rows.filter((row) => row.status === status) : rows);
  for (const { status, node, count } of tiles) {
    setText(count, number(having(status).length));
    node.hidden = status === "damaged" && filters.status !== status && !having(status).length;
    node.setAttribute("aria-pressed", String(status === filters.status));
  }
  const shown = having(filters.status);
  draw(shown);
  const note = shown.length ? null : catalog.rows.length ? NO_MATCH : hidesSessions() ? NONE_LISTED : NO_SESSIONS;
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
