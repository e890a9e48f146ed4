// The Memory view: choosing a Workspace, reading it, and searching it.

import * as api from "./api.js";
import { catalog, hasLostSource, setStored } from "./catalog.js";
import { openConversations } from "./conversations.js";
import { banner, byId, el, empty, fill, link, onPress, redraw, setOptions } from "./dom.js";
import { openEditor } from "./editor.js";
import { askToForget } from "./forget.js";
import { askToTidy } from "./tidy.js";
import { answersFor, budgetView, eventView, eventsOf, recordView, unreadableView } from "./workspace.js";
import { age, counted, folded, number, searchWords } from "./words.js";

const STEPS = { records: 200, events: 20 };
const LIST_PAUSE = 60_000;
const FILTERS = {
  "": () => true,
  given: (found) => answersFor(found).includes(true),
  left: (found) => answersFor(found).includes(false),
  pinned: (found) => found.pinned,
  stated: (found) => found.kind === "stated",
  observed: (found) => found.kind === "observed",
  everywhere: (found) => found.everywhere,
};
const filter = byId("memory-filter");
const select = byId("memory-workspace");
const search = byId("memory-search");
const body = byId("memory-body");
const trouble = byId("memory-trouble");
let workspaceId = null;
let memory = null;
let ranked = [];
// The date that each record had when it was first shown, so that an edit does not move it.
const places = new Map();
let limits = { ...STEPS };
let drawn = null;
let listedAt = -Infinity;
let searching = new AbortController();

/** Without an id, the Workspace that was shown last, else that of the newest Session. */
export async function showMemory(wanted, signal) {
  const listing = listWorkspaces(signal);
  const usual = () => wanted || workspaceId || catalog.rows.find((row) => row.workspaceId)?.workspaceId;
  if (!usual()) await listing;
  if (signal.aborted) return;
  choose(usual() ?? [...catalog.workspaces.keys()][0] ?? null);
  await Promise.all([listing, workspaceId && read(signal)]);
}

/** Not with each refresh: it reads every Workspace's memory, and only adds those without Sessions. */
async function listWorkspaces(signal) {
  if (performance.now() < listedAt + LIST_PAUSE) return;
  const listed = await api.workspaces(signal).catch(() => null);
  if (signal.aborted) return;
  if (listed) {
    setStored(listed);
    listedAt = performance.now();
  }
  byId("memory-partial").hidden = listed !== null;
  showChoices();
}

function showChoices() {
  const choices = new Map(catalog.workspaces);
  if (workspaceId && !choices.has(workspaceId)) choices.set(workspaceId, memory?.workspaceName ?? "Unknown Workspace");
  byId("memory-tools").hidden = !choices.size;
  setOptions(select, [...choices], workspaceId ?? "");
}

function choose(id) {
  if (id !== workspaceId) {
    searching.abort();
    [workspaceId, memory, ranked, limits, search.value] = [id, null, [], { ...STEPS }, ""];
    filter.value = "";
    places.clear();
    fill(trouble);
    draw("waiting", () => el("div.empty", el("p", "Reading memory…")));
  }
  if (!id) draw("none", () => empty("No Workspaces yet", el("p", "One appears with the first Session that has a working directory.")));
  const { mayEdit, mayReview, hasModel, hasHistory, globalId } = catalog.viewer;
  byId("memory-add").hidden = !mayEdit;
  byId("memory-tidy").hidden = !(mayEdit && mayReview && hasModel) || id === globalId;
  byId("memory-conversations").hidden = !(mayReview && hasHistory) || id === globalId;
  byId("memory-global").hidden = !id || id !== globalId;
  for (const option of filter.querySelectorAll("[value=given], [value=left]")) option.hidden = id === globalId;
  showChoices();
}

async function read(signal) {
  try {
    const answer = await api.memory(workspaceId, signal);
    if (signal.aborted) return;
    const changed = JSON.stringify([answer.records, answer.globalRecords]) !== JSON.stringify([memory?.records, memory?.globalRecords]);
    memory = answer;
    for (const found of [...memory.records, ...memory.globalRecords]) if (!places.has(keyOf(found))) places.set(keyOf(found), found.date);
    fill(trouble);
    drawMemory();
    if (changed) rank();
  } catch (error) {
    if (signal.aborted) return;
    fill(trouble, banner("bad", "This memory could not be read.", error.message, error.code));
    if (!memory) draw("failed", () => null); // Otherwise the records stay.
  }
}

/** The server finds other forms of a word. Until it answers, or if it fails, parts of words do. */
async function rank() {
  searching.abort();
  searching = new AbortController();
  const { signal } = searching;
  const query = search.value.trim();
  const hits = query ? await api.search({ workspaceId, query }, signal).catch(() => null) : null;
  if (signal.aborted) return;
  ranked = hits?.names.map((name, index) => keyOf({ scope: hits.scopes[index], record: { name } })) ?? [];
  drawMemory();
}

const keyOf = ({ scope, record }) => `${scope} ${record.name}`;
const isNarrowed = () => Boolean(search.value.trim() || filter.value);

/** Agents are given the global records too, so a search or a filter takes them in. */
const candidates = () => (isNarrowed() ? [...memory.records, ...memory.globalRecords] : memory.records);

function matching() {
  const words = searchWords(search.value);
  const newest = candidates().filter(FILTERS[filter.value]).sort((one, other) => places.get(keyOf(other)) - places.get(keyOf(one)));
  if (!words.length) return newest;
  const byKey = new Map(newest.map((found) => [keyOf(found), found]));
  const literal = newest.filter(({ record }) => {
    const text = folded(`${record.name}\n${record.description}\n${record.content}`);
    return words.every((word) => text.includes(word));
  });
  return [...new Set([...ranked.map((key) => byKey.get(key)).filter(Boolean), ...literal])];
}

function drawMemory() {
  if (!memory) return;
  const events = eventsOf(memory);
  const ages = events.slice(0, limits.events).map((event) => age(event.date));
  draw(JSON.stringify([memory, ages, search.value, filter.value, ranked, limits, hasLostSource(), catalog.listed]), () => memoryView(matching(), events));
}

function draw(key, view) {
  // Behind the dialog the button that opened it must stay, so that focus can go back to it.
  if (key === drawn || byId("dialog").open) return;
  drawn = key;
  const items = () => [...body.querySelectorAll(".record, .history li")];
  const position = items().findIndex((item) => item.contains(document.activeElement));
  const heir = () => items()[position]?.querySelector("button") ?? byId("memory-heading");
  const top = scrollY;
  redraw(body, view(), heir);
  scrollTo(0, top);
}

function memoryView(records, events) {
  const { unreadable, history } = memory;
  const all = counted(candidates().length, "record");
  const erasable = catalog.viewer.mayForget && (memory.records.length || unreadable.length || history.some((entry) => entry.changes.length));
  return el(
    "div.workspace-view",
    el("section", unreadableView(memory), budgetView(memory),
      el("h2", isNarrowed() ? `${number(records.length)} of ${all}` : all),
      records.slice(0, limits.records).map((found) => recordView(workspaceId, found)),
      moreView("records", records), !records.length && nothingView()),
    el("section", el("h2", "History"),
      events.length ? el("ul.card.history", events.slice(0, limits.events).map(eventView)) : el("p.quiet", "Nothing yet."),
      moreView("events", events),
      erasable && el("p.more.bad", link("all", "Forget everything here…", () => askToForget({ workspaceId, all: true })))),
  );
}

function moreView(kind, items) {
  const more = () => {
    limits[kind] *= 5;
    drawMemory();
  };
  return items.length > limits[kind] && el("p.more", link(kind, `Show more of ${number(items.length)}`, more));
}

function nothingView() {
  if (candidates().length) return empty("No record matches", el("p", "Try fewer words, or other ones."));
  if (memory.unreadable.length) return null;
  if (hasLostSource() && !memory.history.length) {
    return empty("No memory was found", el("p", "A home has been moved or deleted. If the memory was in it, put it back before you add a record."));
  }
  const when = workspaceId === catalog.viewer.globalId ? "a person adds one" : "a review is approved, or a person adds one";
  return empty("Nothing is remembered yet", el("p", `Records appear here once ${when}.`));
}

select.addEventListener("change", () => location.replace(`#memory/${encodeURIComponent(select.value)}`));
search.addEventListener("input", () => {
  ranked = [];
  drawMemory();
  rank();
});
filter.addEventListener("change", drawMemory);
byId("dialog").addEventListener("close", drawMemory);
byId("refresh").addEventListener("click", () => (listedAt = -Infinity));
onPress(byId("memory-add"), () => openEditor(workspaceId));
onPress(byId("memory-tidy"), () => askToTidy(workspaceId));
onPress(byId("memory-conversations"), () => openConversations(workspaceId, search.value));
