// Keeps the list fresh, and shows the view that the address names.

import * as api from "./api.js";
import { catalog, setRows } from "./catalog.js";
import { banner, byId, el, empty, fill, setText } from "./dom.js";
import { kept } from "./kept.js";
import { showMemory } from "./memory.js";
import { showSessions } from "./sessions.js";

const PAUSE = 5000;
const PATIENCE = 15_000;
const CLOCK = new Intl.DateTimeFormat(undefined, { timeStyle: "medium" });
const scrolled = { sessions: 0, memory: 0, ...kept("scroll", noteScroll) };
let view = null;
let tag = null;
let timer;
let tookBefore = 0;
let attempt = new AbortController();
let showing = new AbortController();
let troubleShown = null;

/** Replaces a listing that is under way: it may be hung, or older than the change that asks. */
async function refresh() {
  attempt.abort();
  attempt = new AbortController();
  const { signal } = attempt;
  clearTimeout(timer);
  timer = setTimeout(showTrouble, PATIENCE, { code: "slow" });
  const began = performance.now();
  try {
    const [viewer, listing] = await Promise.all([api.viewer(signal), api.sessions(tag, signal)]);
    if (signal.aborted) return;
    catalog.viewer = viewer;
    if (listing) setRows(listing.rows);
    if (listing) tag = listing.tag;
    setText(byId("updated"), `Updated ${CLOCK.format()}`);
    showTrouble(null);
  } catch (error) {
    if (signal.aborted) return;
    if (error.code === "unauthorized") catalog.viewer = null;
    showTrouble(error);
  }
  clearTimeout(timer);
  byId("waiting").hidden = true;
  byId("refresh").classList.remove("busy");
  await show(); // The next refresh would replace a slow read of memory before it had ended.
  if (signal.aborted) return;
  // An open page takes about a tenth of a slow backend's time. One cold start is not slowness.
  const took = performance.now() - began;
  timer = setTimeout(refreshIfSeen, Math.max(PAUSE, 10 * Math.min(took, tookBefore)));
  tookBefore = took;
}

const refreshIfSeen = () => document.hidden || refresh();

function showTrouble(error) {
  const key = error && `${error.code} ${Boolean(catalog.viewer)}`;
  if (key === troubleShown) return;
  troubleShown = key;
  fill(byId("trouble"), error && troubleView(error));
}

function troubleView({ code, message }) {
  if (code === "slow") return banner("warn", "Still waiting for the list.", "The store is slow to answer. Refresh asks it again.");
  if (code === "unauthorized") {
    return empty("This page is locked", el("p", "Open the whole address that ", el("code", "coldsnap serve"),
      " printed, with its token, or sign in to the Host. Each start has a new token."));
  }
  if (catalog.viewer) return banner("bad", "This list may be out of date.", message, code);
  return empty("The Sessions could not be listed", el("p", message, " ", el("code", code)), el("p", "This page keeps trying."));
}

function place() {
  const [name, id = ""] = location.hash.slice(1).split("/");
  if (name !== "memory" || !catalog.viewer.hasMemory) return ["sessions"];
  try {
    return [name, decodeURIComponent(id)];
  } catch {
    return [name, id];
  }
}

function noteScroll() {
  if (view) scrolled[view] = scrollY;
  return scrolled;
}

async function show() {
  showing.abort();
  showing = new AbortController();
  const { signal } = showing;
  const { viewer } = catalog;
  const [name, id] = viewer ? place() : [null];
  const left = view;
  noteScroll();
  view = name;
  for (const each of ["sessions", "memory"]) {
    byId(each).hidden = each !== name;
    byId(`to-${each}`).setAttribute("aria-current", each === name ? "page" : "false");
  }
  byId("to-memory").hidden = !viewer?.hasMemory;
  byId("notice").hidden = !viewer?.notice;
  if (!viewer) return;
  setText(byId("notice"), viewer.notice ?? "");
  document.title = `${byId(`to-${name}`).textContent} · coldsnap`;
  if (left && left !== name) {
    byId(`${name}-heading`).focus({ preventScroll: true });
    scrollTo(0, scrolled[name]);
  }
  if (name === "memory") await showMemory(id, signal);
  else showSessions();
  if (!left && !signal.aborted && !scrollY) scrollTo(0, scrolled[name]); // Only now is there content.
}

byId("refresh").addEventListener("click", () => {
  byId("refresh").classList.add("busy");
  refresh();
});
history.scrollRestoration = "manual";
addEventListener("hashchange", show);
addEventListener("outdated", refresh);
document.addEventListener("visibilitychange", refreshIfSeen);
refresh();
