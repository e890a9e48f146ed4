// One Workspace's records and history, as elements.

import { catalog, titleOf } from "./catalog.js";
import { banner, button, el, revealed, titled } from "./dom.js";
import { askToRemove, openEditor } from "./editor.js";
import { askToForget } from "./forget.js";
import { openEntry, openReceipt } from "./receipt.js";
import { age, counted, day, entryTitle, moment, shortId, stateOf } from "./words.js";

/** `place` finds the button again after the view was drawn anew. */
export function link(place, label, action, name) {
  const node = button(label, action, "link");
  node.dataset.place = place;
  if (name) node.ariaLabel = `${label} ${name}`;
  return node;
}

export function recordView(workspaceId, found) {
  const { record, date } = found;
  const { name } = record;
  const { mayEdit, mayForget, globalId } = catalog.viewer;
  const onPage = workspaceId === globalId && !found.entryId && name.startsWith("global-");
  const content = record.content.trimEnd();
  const actions = !onPage && [
    mayEdit && link(`edit ${name}`, "Edit", () => openEditor(workspaceId, found), name),
    mayEdit && link(`remove ${name}`, "Remove", () => askToRemove(workspaceId, found), name),
    mayForget && link(`forget ${name}`, "Forget", () => askToForget({ workspaceId, name }), name),
  ];
  return el(
    "article.card.record",
    el("header", el("h3", name), el("span.tags", record.type), date !== null && el("time.quiet", { title: moment(date) }, day(date))),
    record.description !== content && el("p.quiet.theirs", revealed(record.description)),
    el("p.content.theirs", revealed(content)),
    el("footer.quiet", el("span", onPage ? "From GLOBAL.md, and changed in that file" : originView(found)), el("span.actions", actions)),
  );
}

function originView({ record, entryId, sessionId }) {
  const place = `origin ${record.name}`;
  if (sessionId !== null) {
    const open = () => openReceipt(entryId, sessionId, record.name);
    return ["From ", link(place, shortId(entryId), open), " of ", el("span.theirs", titled(titleOf(sessionId), 80))];
  }
  if (entryId) return ["Written by a person in ", link(place, shortId(entryId), () => openEntry(entryId))];
  return "Written or last edited outside coldsnap";
}

export function unreadableView({ workspaceId, unreadable }) {
  if (!unreadable.length) return null;
  const file = (name) =>
    el("li", el("code", `${name}.md`), " ", catalog.viewer.mayForget && link(`erase ${name}`, "Forget", () => askToForget({ workspaceId, name }), name));
  const view = banner("warn", `${counted(unreadable.length, "file")} cannot be read.`,
    "No agent is given what is in there. `coldsnap doctor` names the fault, so that you can repair it.");
  view.append(el("ul.affected", unreadable.filter(Boolean).map(file)));
  return view;
}

/** The history, and among it the latest reviews that changed nothing. Newest first. */
export function eventsOf({ history, reviews }) {
  const logged = new Set(history.map((entry) => entry.id));
  const others = reviews
    .filter((review) => !logged.has(review.reviewId) && review.state !== "forgotten")
    .map((review) => ({ ...review, id: review.reviewId, kind: "review", date: review.completedAt, changes: [] }));
  return [...history, ...others].sort((one, other) => other.date - one.date);
}

export function eventView(event) {
  const { id, kind, sessionId, date, changes } = event;
  const { label, tone } = stateOf(event);
  const isReview = kind === "review";
  const title = isReview ? el("span.theirs", titled(titleOf(sessionId), 80)) : entryTitle(event);
  const names = changes.slice(0, 3).map((change) => change.name).join(", ") + (changes.length > 3 ? ` and ${changes.length - 3} more` : "");
  return el(
    "li",
    link(id, title, () => (isReview ? openReceipt(id, sessionId) : openEntry(id))),
    el("p.quiet", el(`span.state.${tone}`, label), date !== null && el("span", { title: moment(date) }, ` · ${age(date)}`)),
    isReview && names && el("p.id.quiet", names),
  );
}
