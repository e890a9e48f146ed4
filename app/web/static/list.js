// One page of rows. The whole list is searched, but only a page is ever in the document.

import { byId, onPress, setDisabled, setText } from "./dom.js";
import { kept } from "./kept.js";
import { createRow } from "./row.js";
import { number } from "./words.js";

const PAGE = 100;
const list = byId("rows");
let drawn = new Map();
let rows = [];
let start = kept("start", () => start) ?? 0;

/** After a change of filter. */
export function showFromTop(next) {
  rows = next;
  start = 0;
  draw();
  dispatchEvent(new Event("turned"));
}

/** After a refresh: the row that the user is at stays where it is on the screen. */
export function showInPlace(next) {
  const before = new Map(rows.map((row, index) => [row.sessionId, index]));
  const after = new Map(next.map((row, index) => [row.sessionId, index]));
  // Behind the dialog the row that opened it must stay, so that focus can go back to it.
  if (byId("dialog").open && [...drawn.keys()].some((id) => !after.has(id))) return;
  const focused = list.contains(document.activeElement) ? document.activeElement : null;
  const survives = (node) => after.has(node.dataset.session);
  const heir = focused && nearest(focused.closest("li"), survives);
  const nodes = [...list.children].filter(survives);
  const anchor = heir && inSight(heir) ? heir : (nodes.find(inSight) ?? nodes[0]);
  const top = anchor?.getBoundingClientRect().top;
  const scrolledIn = start > 0 || list.getBoundingClientRect().top < 0;
  if (anchor) {
    const index = after.get(anchor.dataset.session);
    // The first page takes new Sessions in, unless they would push the user's row off it.
    if (start > 0 || (index >= PAGE && (scrolledIn || focused))) {
      start = Math.max(0, start + index - before.get(anchor.dataset.session));
    }
  }
  rows = next;
  if (start >= rows.length) start = Math.max(0, rows.length - PAGE);
  draw();
  if (focused && document.activeElement !== focused) {
    [focused, heir, byId("sessions-heading")].find((node) => node?.isConnected).focus({ preventScroll: true });
  }
  if (anchor?.isConnected && scrolledIn) scrollBy(0, anchor.getBoundingClientRect().top - top);
}

function inSight(node) {
  const { top, bottom } = node.getBoundingClientRect();
  return bottom > 0 && top < innerHeight;
}

/** The first row from this one on that passes the test, else the last before it. */
function nearest(row, test) {
  const nodes = [...list.children];
  return nodes.slice(nodes.indexOf(row)).find(test) ?? nodes.findLast(test);
}

export const shownRows = () => rows.slice(start, start + PAGE);

function draw() {
  const page = shownRows();
  const next = new Map(page.map(({ sessionId: id }) => [id, drawn.get(id) ?? createRow(id)]));
  for (const [id, { node }] of drawn) if (!next.has(id)) node.remove();
  let place = list.firstChild;
  for (const row of page) {
    const { node, update } = next.get(row.sessionId);
    update(row);
    if (node === place) place = place.nextSibling;
    else list.insertBefore(node, place);
  }
  drawn = next;

  const end = start + page.length;
  byId("list").hidden = !rows.length;
  setText(byId("range"), `${number(start + 1)}–${number(end)} of ${number(rows.length)}`);
  byId("page-buttons").hidden = page.length === rows.length;
  for (const id of ["newest", "newer"]) setDisabled(byId(id), start === 0);
  for (const id of ["older", "oldest"]) setDisabled(byId(id), end === rows.length);
}

function turnTo(index) {
  start = Math.max(0, index);
  draw();
  list.firstChild.focus({ preventScroll: true });
  byId("list").scrollIntoView();
  dispatchEvent(new Event("turned"));
}

function turnToOldest() {
  turnTo(rows.length - 1 - ((rows.length - 1) % PAGE));
  list.lastChild.focus();
}

export const focusFirstRow = () => list.firstChild?.focus();

onPress(byId("newest"), () => turnTo(0));
onPress(byId("newer"), () => turnTo(start - PAGE));
onPress(byId("older"), () => turnTo(start + PAGE));
onPress(byId("oldest"), turnToOldest);

list.addEventListener("keydown", (event) => {
  const row = event.target.closest("li");
  if (event.altKey || event.ctrlKey || event.metaKey) return;
  if (event.key === "ArrowDown") (row.nextSibling ?? byId("older")).focus();
  else if (event.key === "ArrowUp") (row.previousSibling ?? byId("search")).focus();
  else if (event.key === "Home") turnTo(0);
  else if (event.key === "End") turnToOldest();
  else if (event.key === "Enter" && event.target === row) row.querySelector(".act > :not([hidden])")?.click();
  else return;
  event.preventDefault();
});
