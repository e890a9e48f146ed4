// The one dialog, and its requests. The page stays as it is behind it.

import { banner, button, byId, el, fill, setDisabled, setText, titled } from "./dom.js";
import { addNote, atStake } from "./notes.js";

const dialog = byId("dialog");
const LEFT = { heading: "The outcome is not known.", message: "The page was left before the answer came. Memory's history shows whether it was done." };
let visit = new AbortController();
let subject = "";
let refusal = null;

/** The signal that it gives is aborted when the dialog closes. */
export function open(title, about) {
  visit.abort();
  visit = new AbortController();
  subject = title;
  fill(byId("dialog-title"), titled(title));
  fill(byId("dialog-about"), about);
  if (!dialog.open) dialog.showModal();
  return visit.signal;
}

/** Focus goes to the heading, so that a key that is still held down approves nothing. */
export function show({ status, body, actions }) {
  setRefusal(null);
  fill(byId("dialog-status"), status);
  Object.assign(fill(byId("dialog-body"), body), { inert: false, scrollTop: 0 });
  fill(byId("dialog-actions"), actions);
  byId("dialog-title").focus();
}

/** Gives a function that brings back what is shown now, as far as it was scrolled and with its focus. */
export function bookmark() {
  const parts = ["dialog-status", "dialog-body", "dialog-actions"].map(byId).map((part) => [part, [...part.childNodes]]);
  const { activeElement } = document;
  const { scrollTop } = byId("dialog-body");
  return () => {
    for (const [part, children] of parts) fill(part, children);
    byId("dialog-body").scrollTop = scrollTop;
    activeElement.focus({ preventScroll: true });
  };
}

/** While a model works. Gives the function that takes its progress, which `describe` puts in words. */
export function showProgress(first, describe) {
  const words = el("p", first);
  const bar = el("progress", { ariaLabel: "Progress" });
  show({ status: el("div.working", words, bar), actions: closeButton("Cancel") });
  return ({ done, total }) => {
    setText(words, describe(done, total));
    if (done) Object.assign(bar, { max: total, value: done });
  };
}

export const close = () => dialog.close();
export const closeButton = (label = "Close") => button(label, close);
export const showWaiting = (words) => show({ status: el("div.working", el("p", words)), actions: closeButton() });
export const showFailure = (status) => show({ status, actions: closeButton() });
export const showUnread = ({ message, code }) => showFailure(banner("bad", "It could not be read.", message, code));

/** An answer that comes after the dialog has closed is dropped. */
export async function read(signal, request, onAnswer, onFailure) {
  const next = await request.then((answer) => () => onAnswer(answer), (error) => () => onFailure(error));
  if (!signal.aborted) next();
}

/**
 * A change goes on whatever becomes of the dialog, so its refusal must outlive that.
 * `onRefusal` gets the error, and a banner for it that is headed by `failure`.
 */
export async function write(signal, request, failure, onAnswer, onRefusal) {
  for (const node of byId("dialog-actions").querySelectorAll("button")) setDisabled(node, true);
  for (const box of byId("dialog-actions").querySelectorAll("input")) box.disabled = true; // It would enable its button again.
  byId("dialog-body").inert = true; // So would a tick there, and what is typed now would be lost.
  const pending = { about: subject, ...LEFT };
  atStake.add(pending);
  const { answer, error } = await request.then((answer) => ({ answer }), (error) => ({ error }));
  atStake.delete(pending);
  dispatchEvent(new Event("outdated"));
  if (!error) {
    if (!signal.aborted) onAnswer(answer);
    return;
  }
  const heading = error.code === "unreachable" ? LEFT.heading : failure;
  const names = error.names ?? error.conflicts?.map((each) => each.name);
  const note = { about: pending.about, heading, message: error.message + (names ? ` Records: ${names.join(", ")}.` : "") };
  if (signal.aborted || !dialog.open) return addNote(note);
  onRefusal(error, banner("bad", heading, error.message, error.code));
  setRefusal(note);
}

function setRefusal(note) {
  atStake.delete(refusal);
  refusal = note;
  if (note) atStake.add(note);
}

/** Esc and Back may have been pressed before the refusal was seen. */
function leave() {
  if (refusal) addNote(refusal);
  setRefusal(null);
  close();
}

// The second click of a double click would land on a button that has only just appeared.
dialog.addEventListener("click", (event) => event.detail > 1 && event.stopPropagation(), { capture: true });
byId("dialog-close").addEventListener("click", close);
dialog.addEventListener("cancel", leave);
addEventListener("hashchange", leave);
dialog.addEventListener("close", () => {
  if (dialog.open) return; // The event comes late, and the dialog has been opened again.
  setRefusal(null);
  visit.abort();
});
