// Erasing for good: what would go, the question, and what went.

import * as api from "./api.js";
import { catalog, titleOf } from "./catalog.js";
import * as dialog from "./dialog.js";
import { banner, button, el, setDisabled, titled } from "./dom.js";
import { counted } from "./words.js";

const EFFECTS = { removed: "Removed", restored: "Put back to an earlier version", later: "Later versions erased too" };

/** `target` has a `workspaceId`, and one of `name`, `sessionId` and `all`. `preface` is shown above the question. */
export function askToForget(target, preface) {
  const workspace = catalog.workspaces.get(target.workspaceId);
  const title = target.all ? "Forget everything" : target.name ? `Forget ${target.name}` : "Forget this Session";
  const signal = dialog.open(title, el("span.theirs", target.sessionId ? titled(titleOf(target.sessionId), 80) : workspace));
  const done = (forgotten) =>
    dialog.show({
      status: banner("good", "Forgotten.", "The agent's own log, and your backups, are as they were."),
      body: effectsView(forgotten),
      actions: button("Done", dialog.close, "primary"),
    });

  const refused = ({ code, message }, status) =>
    code === "erasure-changed" ? askToForget(target, banner("warn", "Not forgotten yet.", message)) : dialog.showFailure(status);

  function ask(planned) {
    function erase() {
      dispatchEvent(new Event("erasing"));
      dialog.write(signal, api.forget({ ...target, tag: planned.tag }), "Forgetting did not finish.", done, refused);
    }

    const confirm = button("Forget for good", erase, "danger");
    const consent = el("input", { type: "checkbox", onchange: () => setDisabled(confirm, !consent.checked) });
    setDisabled(confirm, true);
    const turns = target.name ? "" : " The turns behind it are never reviewed again.";
    dialog.show({
      status: [preface, banner("warn", "This cannot be undone.", `The text is erased from memory and from its history.${turns}`)],
      body: effectsView(planned),
      actions: [el("label.aside", consent, " I understand"), dialog.closeButton("Cancel"), confirm],
    });
  }

  dialog.showWaiting("Finding what would go…");
  dialog.read(signal, api.forget({ ...target, dryRun: true }), ask, (error) =>
    dialog.showFailure(banner("bad", "Nothing was forgotten.", error.message, error.code)));
}

function effectsView(forgotten) {
  const named = Object.entries(EFFECTS).filter(([key]) => forgotten[key].length);
  return el(
    "dl.effects",
    named.flatMap(([key, label]) => [el("dt", label), el("dd", forgotten[key].map((name) => el("code", name)))]),
    el("dt", "In the history"),
    el("dd", `The text of ${counted(forgotten.entryCount, "change")}`),
  );
}
