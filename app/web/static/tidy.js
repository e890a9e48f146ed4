// A model's plan to merge the records that repeat or contradict each other.

import * as api from "./api.js";
import { catalog } from "./catalog.js";
import { changeViews, picker } from "./changes.js";
import * as dialog from "./dialog.js";
import { banner, button, el, setDisabled, setText } from "./dom.js";
import { showEntry } from "./receipt.js";
import { counted, mayPass, number, tokens } from "./words.js";

export function askToTidy(workspaceId) {
  const signal = dialog.open("Tidy this memory", el("span.theirs", catalog.workspaces.get(workspaceId)));
  const again = () => button("Try again", ask, "primary");
  const failed = (error, status) =>
    dialog.show({ status, actions: [dialog.closeButton(), (mayPass(error) || error.code === "target-conflict") && again()] });

  function ask() {
    const onProgress = dialog.showProgress("Reading the records…", (done, total) => `Asking the model: ${number(done)} of ${counted(total, "request")} done`);
    dialog.read(signal, api.tidy(workspaceId, signal, onProgress), (plan) => showPlan(plan, signal, failed), (error) =>
      failed(error, banner("bad", "Nothing was proposed.", error.message, error.cause ?? error.code)));
  }

  dialog.show({
    status: banner("info", "The model is sent this Workspace's records, redacted.", "It proposes to merge those that repeat or contradict each other. Nothing is written until you approve."),
    actions: [dialog.closeButton("Cancel"), button("Ask the model", ask, "primary")],
  });
}

function showPlan({ planId, merges, leftOut, failed, usage }, signal, refused) {
  const why = failed ? "The model failed before it came to them." : "They are too large for a request.";
  const gap = leftOut.length > 0 && banner("warn", `${counted(leftOut.length, "record")} went unchecked.`, why);
  if (!merges.length) return dialog.showFailure([banner("good", "Nothing to merge.", "Memory was left as it was."), gap]);

  const picked = new Set(merges.map(({ name }) => name));
  const approve = button("", () => dialog.write(signal, api.merge(planId, [...picked]), "Nothing was merged.", showEntry, refused), "primary");
  function updateApprove() {
    setText(approve, `Approve ${counted(picked.size, "merge")}`);
    setDisabled(approve, picked.size === 0);
  }
  updateApprove();
  const pick = picker(picked, updateApprove);
  const mergeView = ({ name, changes }) => el("div.merge", changeViews(changes, [], (change) => change.name === name && pick(change)));
  dialog.show({
    status: [banner("info", `${counted(merges.length, "merge")}.`, "Each lands whole or not at all. Closing this drops the plan."), gap],
    body: merges.map(mergeView),
    actions: [el("span.aside.quiet", tokens(usage)), dialog.closeButton("Cancel"), approve],
  });
}
