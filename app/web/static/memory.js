// The Memory view: choosing a Workspace, reading it, and searching it.

import * as api from "./api.js";
import { catalog, hasLostSource, setStored } from "./catalog.js";
import { banner, byId, el, empty, fill, onPress, setOptions } from "./dom.js";
import { openEditor } from "./editor.js";
import { askToForget } from "./forget.js";
import { eventView, eventsOf, link, recordView, unreadableView } from "./workspace.js";
import { age, counted, folded, number, searchWords } from "./words.js";

const STEPS = { records: 200, events: 20 };
const LIST_PAUSE = 60_000;
const select = byId("memory-workspace");
const search = byId("memory-search");
const body = byId("memory-body");
const trouble = byId("memory-trouble");
let workspaceId = null;
let memory = null;
let ranked = [];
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
  if (signal.aborted || !catalog.viewer) return;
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
    fill(trouble);
    draw("waiting", () => el("div.empty", el("p", "Reading memory…")));
  }
  if (!id) draw("none", () => empty("No Workspaces yet", el("p", "One appears with the first Session that has a working directory.")));
  byId("memory-add").hidden = !catalog.viewer.mayEdit;
  byId("memory-global").hidden = !id || id !== catalog.viewer.globalId;
  showChoices();
}

async function read(signal) {
  try {
    const answer = await api.memory(workspaceId, signal);
    if (signal.aborted) return;
    const changed = JSON.stringify(answer.records) !== JSON.stringify(memory?.records);
    memory = answer;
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
  const names = search.value.trim() ? await api.search(workspaceId, search.value, signal).catch(() => []) : [];
  if (signal.aborted) return;
  ranked = names;
  drawMemory();
}

function matching() {
  const words = searchWords(search.value);
  const newest = memory.records.toSorted((one, other) => other.date - one.date);
  if (!words.length) return newest;
  const byName = new Map(newest.map((found) => [found.record.name, found]));
  const literal = newest.filter(({ record }) => {
    const text = folded(`${record.name}\n${record.description}\n${record.content}`);
    return words.every((word) => text.includes(word));
  });
  return [...new Set([...ranked.map((name) => byName.get(name)).filter(Boolean), ...literal])];
}

function drawMemory() {
  if (!memory || !catalog.viewer) return;
  const events = eventsOf(memory);
  const ages = events.slice(0, limits.events).map((event) => age(event.date));
  draw(JSON.stringify([memory, ages, search.value, ranked, limits, hasLostSource()]), () => memoryView(matching(), events));
}

function draw(key, view) {
  // Behind the dialog the button that opened it must stay, so that focus can go back to it.
  if (key === drawn || byId("dialog").open) return;
  drawn = key;
  const place = body.contains(document.activeElement) && document.activeElement.dataset.place;
  fill(body, view());
  if (!place) return;
  const same = [...body.querySelectorAll("button")].find((node) => node.dataset.place === place);
  (same ?? byId("memory-heading")).focus({ preventScroll: true });
}

function memoryView(records, events) {
  const { unreadable, history } = memory;
  const all = counted(memory.records.length, "record");
  const erasable = catalog.viewer.mayForget && (memory.records.length || unreadable.length || history.some((entry) => entry.changes.length));
  return el(
    "div.workspace-view",
    el("section", unreadableView(memory),
      el("h2", search.value.trim() ? `${number(records.length)} of ${all}` : all),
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
  if (memory.records.length) return empty("No record matches", el("p", "Try fewer words, or other ones."));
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
byId("dialog").addEventListener("close", drawMemory);
byId("refresh").addEventListener("click", () => (listedAt = -Infinity));
onPress(byId("memory-add"), () => openEditor(workspaceId));
