// What a review or a person did to memory, and taking it back.

import * as api from "./api.js";
import { catalog, titleOf } from "./catalog.js";
import { changeViews, heldBackViews, inverted } from "./changes.js";
import * as dialog from "./dialog.js";
import { banner, button, el, fill, link } from "./dom.js";
import { askToForget } from "./forget.js";
import { counted, entryTitle, moment, shortId, stateOf, tokens } from "./words.js";

const NO_TURNS = {
  live: "The Session is live. They can be read once it has ended.",
  "not-found": "The Session is no longer stored.",
};

export function openFor(sessionId) {
  const workspace = catalog.workspaces.get(catalog.byId.get(sessionId)?.workspaceId);
  const about = [workspace && el("span.theirs", workspace), workspace && " · ", el("span.id.theirs", sessionId)];
  return dialog.open(titleOf(sessionId), about);
}

/** The change to the record named `first` is shown first. */
export function openReceipt(reviewId, sessionId, first) {
  const signal = openFor(sessionId);
  dialog.showWaiting("Reading the review…");
  dialog.read(signal, api.receipt(reviewId), (receipt) => {
    receipt.changes.sort((one, other) => (other.name === first) - (one.name === first));
    showReceipt(receipt, signal);
  }, dialog.showUnread);
}

/** Any entry of the history, by its id alone. */
export function openEntry(id) {
  const signal = dialog.open("A change to memory");
  dialog.showWaiting("Reading the history…");
  dialog.read(signal, api.entry(id), (entry) => (entry.kind === "review" ? openReceipt(id, entry.sessionId) : showEntry(entry)), dialog.showUnread);
}

export function showReceipt(receipt, signal, trouble) {
  const { reviewId, sessionId, workspaceId, state, changes } = receipt;
  const { label, tone, meaning } = stateOf(receipt, catalog.viewer?.causes);
  const { mayReview, mayForget } = catalog.viewer ?? {};
  const back = (next = receipt, status) => showReceipt(next, signal, status);
  // The undo stands even if its receipt cannot be read.
  const undo = () => api.undo(reviewId).then((entry) => api.receipt(reviewId).catch(() => ({ ...receipt, state: entry.state })));
  const accepted = (entry) => openReceipt(entry.id, sessionId);
  const acceptButton = ({ name }) => link(name, "Accept", () =>
    dialog.write(signal, api.accept(reviewId, [name]), "It was not accepted.", accepted, (error, status) => back(receipt, status)), name);
  const facts = [receipt.completedAt && moment(receipt.completedAt), `attempt ${receipt.attempt}`, tokens(receipt.usage)];
  const body = el(state === "undone" ? "div.undone" : "div", changeViews(changes, receipt.turns, forgetLink(workspaceId)));
  dialog.show({
    status: trouble ?? banner(tone, `${label}.`, meaning),
    body: [
      body,
      receipt.declined.length > 0 && banner("dull", "Declined:", receipt.declined.join(", ")),
      ...heldBackViews(receipt, mayReview ? acceptButton : undefined),
    ],
    actions: [
      factsView(reviewId, facts),
      changes.length > 0 && mayForget && button("Forget Session…", () => askToForget({ workspaceId, sessionId }), "danger"),
      state === "committed" && mayReview && button("Undo", () => askToUndo(changes, signal, undo, back)),
      button("Done", dialog.close, "primary"),
    ],
  });
  if (changes.length && mayReview && !receipt.turns) addTurns(receipt, signal, body);
}

/** The way to a record that is no longer in memory. */
const forgetLink = (workspaceId) => ({ name }) =>
  catalog.viewer.mayForget && link(name, "Forget", () => askToForget({ workspaceId, name }), name);

function addTurns({ reviewId, workspaceId, changes }, signal, body) {
  const show = (turns, why) =>
    fill(body, why && banner("dull", "Cited turns are missing.", why), changeViews(changes, turns, forgetLink(workspaceId)));
  body.classList.add("cited"); // Wide from the start, so that no button moves from under the pointer.
  const cited = new Set(changes.flatMap((change) => change.evidence.map((each) => each.fromSeq)));
  dialog.read(signal, api.turns(reviewId, signal),
    (turns) => show(turns, turns.length < cited.size && "The Session's log has been compacted or rewritten since."),
    (error) => show([], NO_TURNS[error.code] ?? error.message));
}

/** A person's edit, a tidying or a forgetting. */
export function showEntry(entry, trouble) {
  const signal = dialog.open(entryTitle(entry), el("span.theirs", catalog.workspaces.get(entry.workspaceId)));
  const { label, tone, meaning } = stateOf(entry);
  const undo = () => askToUndo(entry.changes, signal, () => api.undo(entry.id), (next = entry, status) => showEntry(next, status));
  dialog.show({
    status: trouble ?? banner(tone, `${label}.`, meaning),
    body: el(entry.state === "undone" ? "div.undone" : "div", changeViews(entry.changes, [], forgetLink(entry.workspaceId))),
    actions: [
      factsView(entry.id, [moment(entry.date)]),
      entry.state === "committed" && entry.changes.length > 0 && catalog.viewer?.mayEdit && button("Undo", undo),
      button("Done", dialog.close, "primary"),
    ],
  });
}

const factsView = (id, facts) =>
  el("span.aside.quiet", el("span.id", { title: id }, shortId(id)), facts.filter(Boolean).map((fact) => ` · ${fact}`));

/** `back(outcome, trouble)` shows how it ended. The harmless answer lies where Undo just was. */
function askToUndo(changes, signal, undo, back) {
  const keep = dialog.bookmark();
  function refused(error, status) {
    if (error.conflicts) status.append(el("ul.affected", error.conflicts.map(conflictView)));
    back(undefined, status);
  }
  dialog.show({
    status: banner("warn", `Take back ${counted(changes.length, "change")}?`, "Undoing does this to memory:"),
    body: changeViews(changes.map(inverted)),
    actions: [
      button("Yes, undo", () => dialog.write(signal, undo(), "It was not undone.", back, refused), "danger"),
      button("No, keep it", keep, "wide"),
    ],
  });
}

function conflictView({ name, laterId }) {
  const by = laterId
    ? ["was changed by ", button(shortId(laterId), () => openEntry(laterId), "link"), ". Undo that first."]
    : "was edited by hand. Edit or remove it under Memory.";
  return el("li", el("code", name), " ", by);
}
