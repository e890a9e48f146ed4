// One Workspace's records and history, as elements.

import { catalog, sourceTitle, titleOf } from "./catalog.js";
import { inClearView, observedTag } from "./changes.js";
import { banner, el, link, revealed, titled } from "./dom.js";
import { askToPromote, askToRemove, openEditor, togglePin } from "./editor.js";
import { askToForget } from "./forget.js";
import { openEntry, openReceipt } from "./receipt.js";
import { age, counted, day, entryTitle, moment, number, shortId, stateOf } from "./words.js";

/** `shown` is the Workspace on the screen, where a search also finds global records. */
export function recordView(shown, found) {
  const { record, date, scope } = found;
  const { name } = record;
  const workspaceId = scope === "global" ? catalog.viewer.globalId : shown;
  const onPage = scope === "global" && !found.entryId && name.startsWith("global-");
  const content = record.content.trimEnd();
  return el(
    "article.card.record",
    el("header", el("h3", name), el("span.tags", record.type), workspaceId !== shown && el("span.tags", "global"),
      found.kind === "observed" && observedTag(), found.pinned && el("span.pill.info", "Pinned"), givenView(found, workspaceId !== shown),
      date !== null && el("time.quiet", { title: moment(date) }, day(date))),
    record.description !== content && el("p.quiet.theirs", revealed(record.description)),
    el("p.content.theirs", revealed(content)),
    found.masked && inClearView(),
    found.everywhere && el("p.suggestion", "The model suggests that this holds in every project."),
    el("footer.quiet", el("span", onPage ? "From GLOBAL.md, and changed in that file" : originView(found), repeatsWords(found)),
      el("span.actions", !onPage && actionsView(workspaceId, found))),
  );
}

function actionsView(workspaceId, found) {
  const { record: { name }, scope } = found;
  const { mayEdit, mayForget, globalId } = catalog.viewer;
  const action = (key, label, act) => link(`${key} ${scope} ${name}`, label, () => act(workspaceId, found), name);
  return [
    mayEdit && action("edit", "Edit", openEditor),
    mayEdit && action("pin", found.pinned ? "Unpin" : "Pin", togglePin),
    mayEdit && globalId && scope !== "global" && action("promote", "Make global", askToPromote),
    mayEdit && action("remove", "Remove", askToRemove),
    mayForget && action("forget", "Forget", () => askToForget({ workspaceId, name })),
  ];
}

function givenView({ given, givenTo }, isBorrowed) {
  if (given === null) return isBorrowed && el("span.pill.dull", "Hidden here by a record of the same name");
  const others = Object.keys(givenTo).filter((kind) => givenTo[kind] !== given).map(sourceTitle).join(" and ");
  if (others) return el("span.pill.warn", given ? `Left out for ${others}` : `Given only to ${others}`);
  return given ? el("span.pill.good", "Given at the start") : el("span.pill.warn", "Left out at the start");
}

/** Whether the record is given, for each size of an agent's room. */
export const answersFor = ({ given, givenTo }) => [given, ...Object.values(givenTo)];

const repeatsWords = ({ repeats }) => repeats > 0 && `. You have said it again ${counted(repeats, "time")}`;

/** How much of memory fits into what an agent is given, unless all of it does. */
export function budgetView({ records, globalRecords }) {
  const all = [...records, ...globalRecords].filter(({ given }) => given !== null);
  if (all.flatMap(answersFor).every(Boolean)) return null;
  const count = (test) => all.filter(test).length;
  const given = count((each) => each.given);
  const global = count((each) => each.scope === "global");
  const smaller = Object.keys(all[0].givenTo).map((kind) => `${sourceTitle(kind)} has room for ${number(count((each) => each.givenTo[kind]))}. `);
  const total = counted(all.length, "record") + (global ? `, counting ${number(global)} global` : "");
  return banner("info", `At the start, agents get ${given === all.length ? "all" : `${number(given)} of`} ${total}.`,
    `${smaller.join("")}They can search for the rest. A pinned record goes first.`);
}

function originView({ record, entryId, sessionId }) {
  const place = `origin ${record.name}`;
  if (sessionId !== null) {
    const open = () => openReceipt(entryId, sessionId, record.name);
    return ["From ", link(place, shortId(entryId), open), " of ", el("span.theirs", titled(titleOf(sessionId), 80))];
  }
  if (entryId?.startsWith("tidy-")) return ["Merged in ", link(place, shortId(entryId), () => openEntry(entryId))];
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
