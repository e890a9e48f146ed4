// Refusals that the user may have missed. They stay on the page until they are dismissed.

import { banner, button, byId, el, fill, titled } from "./dom.js";
import { kept } from "./kept.js";

/** Notes that are due only if the page is left now. */
export const atStake = new Set();

let notes = [];
notes = kept("notes", () => [...notes, ...atStake]) ?? [];
draw();

/** A note is `{ about, heading, message }`. */
export function addNote(note) {
  notes.push(note);
  draw();
}

function draw() {
  fill(byId("notes"), notes.map(noteView));
}

function noteView(note) {
  const dismiss = button("Dismiss", () => {
    notes = notes.filter((other) => other !== note);
    draw();
    (byId("notes").querySelector("button") ?? document.querySelector("section:not([hidden]) > h1"))?.focus({ preventScroll: true });
  }, "link");
  const view = banner("bad", note.heading, note.message);
  view.prepend(dismiss, el("span.subject.theirs", titled(note.about)));
  return view;
}
