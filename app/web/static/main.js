// Keeps the list fresh, and shows the view that the address names.

import * as api from "./api.js";
import { catalog, setRows, setStatus } from "./catalog.js";
import { checkLogs } from "./damage.js";
import { banner, byId, el, empty, fill, prose, setText } from "./dom.js";
import { showHealth } from "./health.js";
import { showInbox } from "./inbox.js";
import { kept } from "./kept.js";
import { showMemory } from "./memory.js";
import { showSessions } from "./sessions.js";

const PAUSE = 5000;
const PATIENCE = 15_000;
const MOST_PATIENCE = 240_000;
const CLOCK = new Intl.DateTimeFormat(undefined, { timeStyle: "medium" });
const scrolled = { sessions: null, memory: null, ...kept("scroll", noteScroll) };
let view = null;
let tag = null;
let timer;
let patience = PATIENCE;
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
  timer = setTimeout(askAgain, patience);
  const began = performance.now();
  let failure = null;
  try {
    const asked = [refreshViewer(signal), api.sessions(tag, signal)];
    await Promise.allSettled(asked);
    const [, listing] = await Promise.all(asked);
    if (signal.aborted) return;
    if (listing) {
      setRows(listing.sessions, listing.unavailable);
      tag = listing.tag;
    }
    setText(byId("updated"), `Updated ${CLOCK.format()}`);
    if (!troubleShown?.startsWith("slow")) showTrouble(null);
  } catch (error) {
    if (signal.aborted) return;
    failure = error;
    showTrouble(error);
  }
  catalog.failure = failure;
  byId("refresh").classList.remove("busy");
  // The next refresh would replace a slow read of memory before it had ended.
  await Promise.all([show(), failure || refreshStatus(signal)]);
  if (signal.aborted) return;
  clearTimeout(timer);
  showTrouble(failure);
  if (!failure) checkLogs();
  // An open page takes about a tenth of a slow backend's time. One cold start is not slowness.
  const took = performance.now() - began;
  timer = setTimeout(refreshIfSeen, Math.max(PAUSE, 10 * Math.min(took, tookBefore)));
  tookBefore = took;
  patience = Math.min(Math.max(PATIENCE, 3 * took), MOST_PATIENCE);
}

/** Apart from the list, so that memory can be opened while that fails or hangs. */
async function refreshViewer(signal) {
  const viewer = await api.viewer(signal);
  if (signal.aborted) return;
  catalog.viewer = viewer;
  byId("to-memory").hidden = !viewer.hasMemory;
  byId("notes").hidden = false; // Only now is it known that they are this viewer's.
}

/** After the list, because it tells what that listing passed over. */
async function refreshStatus(signal) {
  const { mayReview, hasMemory } = catalog.viewer;
  const asked = Promise.all([api.status(signal), mayReview && hasMemory ? api.waiting(signal) : []]);
  const status = await asked.then(([answer, plans]) => ({ ...answer, plans }), (failure) => ({ ...catalog.status, failure }));
  if (signal.aborted) return;
  setStatus(status);
  showStatus();
}

function showStatus() {
  showHealth();
  showInbox();
  if (view === "sessions") showSessions();
}

/** A request may hang for ever. The next gets longer, in case the store is only slow. */
function askAgain() {
  showTrouble({ code: "slow" });
  if (!view) show();
  patience = Math.min(2 * patience, MOST_PATIENCE);
  refreshIfSeen();
}

const refreshIfSeen = () => document.hidden || refresh();

function showTrouble(error) {
  const key = error && `${error.code} ${catalog.listed}`;
  if (key === troubleShown) return;
  troubleShown = key;
  fill(byId("trouble"), error && troubleView(error));
}

function troubleView({ code, message }) {
  if (code === "slow") return banner("warn", "Still waiting for the server.", "This page may be out of date, and keeps asking.");
  if (code === "unauthorized") return empty("This page is locked", el("p", prose(message)));
  if (catalog.listed) return banner("bad", "This list may be out of date.", message, code);
  return banner("bad", "The Sessions could not be listed.", `${message} This page keeps trying.`, code);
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

/** Where a view's scroll position is counted from. What stands above the list comes later, and changes. */
const originOf = (name) => (name === "sessions" ? byId("tools").offsetTop : 0);

function noteScroll() {
  if (view) scrolled[view] = scrollY ? scrollY - originOf(view) : null;
  return scrolled;
}

const restoreScroll = () => scrollTo(0, scrolled[view] === null ? 0 : scrolled[view] + originOf(view));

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
  byId("waiting").hidden = catalog.listed || troubleShown !== null || name === "memory";
  byId("to-memory").hidden = !viewer?.hasMemory;
  byId("notice").hidden = !viewer?.notice;
  if (!viewer) return;
  showHealth();
  setText(byId("notice"), viewer.notice ?? "");
  document.title = `${byId(`to-${name}`).textContent} · coldsnap`;
  if (left && left !== name) {
    byId(`${name}-heading`).focus({ preventScroll: true });
    restoreScroll();
  }
  if (name === "memory") await showMemory(id, signal);
  else showSessions();
  if (!left && !signal.aborted && !scrollY) restoreScroll(); // Only now is there content.
}

byId("refresh").addEventListener("click", () => {
  byId("refresh").classList.add("busy");
  refresh();
});
addEventListener("keydown", (event) => {
  const elsewhere = !view || event.target.closest("input, select, dialog");
  if (event.key !== "/" || event.ctrlKey || event.metaKey || elsewhere) return;
  event.preventDefault();
  byId(view).querySelector("[type=search]").focus();
});
// So that the keyboard's row is not scrolled to behind a notice.
new ResizeObserver(([{ target }]) => document.documentElement.style.setProperty("--alerts", `${target.offsetHeight}px`)).observe(byId("alerts"));
history.scrollRestoration = "manual";
addEventListener("hashchange", show);
addEventListener("outdated", () => {
  if (view === "memory") show(); // A change is seen without waiting for the list.
  refresh();
});
byId("dialog").addEventListener("close", showStatus); // What was kept in place behind it.
document.addEventListener("visibilitychange", refreshIfSeen);
refresh();
