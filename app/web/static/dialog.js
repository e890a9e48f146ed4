// The one dialog. The list stays as it is behind it.

import { byId, fill, setDisabled } from "./dom.js";

const dialog = byId("dialog");
let visit = new AbortController();

/** The signal that it gives is aborted when the dialog closes. */
export function open(title, about) {
  visit.abort();
  visit = new AbortController();
  fill(byId("dialog-title"), title);
  fill(byId("dialog-about"), about);
  if (!dialog.open) dialog.showModal();
  return visit.signal;
}

/** Focus goes to the heading, so that a key that is still held down approves nothing. */
export function show({ status, body, actions }) {
  fill(byId("dialog-status"), status);
  fill(byId("dialog-body"), body).scrollTop = 0;
  fill(byId("dialog-actions"), actions);
  byId("dialog-title").focus();
}

export function setBusy() {
  for (const node of byId("dialog-actions").querySelectorAll("button")) setDisabled(node, true);
}

export const close = () => dialog.close();

// The second click of a double click would land on a button that has only just appeared.
dialog.addEventListener("click", (event) => event.detail > 1 && event.stopPropagation(), { capture: true });
byId("dialog-close").addEventListener("click", close);
dialog.addEventListener("close", () => {
  if (dialog.open) return; // The event comes late, and the dialog has been opened again.
  visit.abort();
  dispatchEvent(new Event("outdated"));
});
