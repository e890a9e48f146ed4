// A review, from the proposal to its approval.

import * as api from "./api.js";
import { catalog } from "./catalog.js";
import { changeViews, heldBackViews, picker } from "./changes.js";
import * as dialog from "./dialog.js";
import { banner, button, el, setDisabled, setText } from "./dom.js";
import { openFor, showReceipt } from "./receipt.js";
import { CAUSES, counted, mayPass, number, tokens } from "./words.js";

const APPROVED = { code: "already-approved", message: "It had already been approved, in another tab or by someone else." };
const PROPOSING_HELPS = ["source-changed", "target-conflict", "stale-plan", "plan-not-found"];

/** `refused` is the approval that led here: its `error`, and the names that it had `offered` and `picked`. */
export function openReview(sessionId, refused) {
  const signal = openFor(sessionId);
  const onProgress = dialog.showProgress("Freezing the Session…", (done, total) => `Asking the model: ${number(done)} of ${counted(total, "turn")} done`);
  const failed = (error) =>
    dialog.show({
      status: banner("bad", "Nothing was proposed.", error.message, error.cause ?? error.code),
      actions: [dialog.closeButton(), mayPass(error) && button("Try again", () => openReview(sessionId), "primary")],
    });
  const request = api.propose(sessionId, signal, onProgress);
  dialog.read(signal, request, (plan) => showProposed(plan, signal, refused), failed).then(() => dispatchEvent(new Event("outdated")));
}

/** Proposing again brings it up to date, and gives its turns. Where the model would be asked, it is shown as stored. */
export function openWaiting(reviewId, sessionId) {
  const signal = openFor(sessionId);
  const show = (plan) => (plan.free && catalog.viewer.hasModel ? openReview(sessionId) : showProposed(plan, signal));
  dialog.showWaiting("Reading the plan…");
  dialog.read(signal, api.waitingPlan(reviewId, signal), show, dialog.showUnread);
}

function showProposed(plan, signal, refused) {
  if (plan.receipt) showReceipt(plan.receipt, signal);
  else if (plan.unreadable.length) showBlocked(plan);
  else showPlan(plan, signal, refused);
}

const filesView = (names) => el("p.affected", names.map((name) => el("code", `${name}.md`)));

function showBlocked({ unreadable, changes, turns }) {
  const status = banner("bad", "A memory file that this plan needs cannot be read.",
    "Repair it, or forget it under Memory. `coldsnap doctor` names the fault. The plan waits until then.");
  status.append(filesView(unreadable));
  dialog.show({ status, body: changeViews(changes, turns), actions: dialog.closeButton() });
}

function showPlan(plan, signal, earlier) {
  const offered = [...plan.changes, ...plan.heldBackChanges].map(({ name }) => name);
  // What was ticked or unticked before the plan was checked again stays so.
  const isPicked = (name, index) => (earlier?.offered.includes(name) ? earlier.picked.has(name) : index < plan.changes.length);
  const picked = new Set(offered.filter(isPicked));
  const isWhole = () => picked.size === plan.changes.length && plan.changes.every(({ name }) => picked.has(name));
  const pick = picker(picked, updateApprove);
  const body = [...changeViews(plan.changes, plan.turns, offered.length > 1 || !isWhole() ? pick : undefined), ...heldBackViews(plan, pick)];
  const refused = (error, status) => {
    const proposeAgain = () => openReview(plan.sessionId, { error, offered, picked });
    if (error.receipt) return showReceipt(error.receipt, signal, status);
    if (error.free && catalog.viewer.hasModel) return proposeAgain();
    // Without an answer nobody knows whether it landed. Proposing again finds out, at no cost.
    const helps = mayPass(error) || PROPOSING_HELPS.includes(error.code);
    if (error.names) status.append(filesView(error.names));
    const again = helps && catalog.viewer.hasModel && button("Propose again", proposeAgain, "primary");
    dialog.show({ status, body, actions: [dialog.closeButton(), again] });
  };
  const decide = (request, failure) =>
    dialog.write(signal, request, failure, (receipt) => showReceipt({ ...receipt, turns: plan.turns.length ? plan.turns : undefined }, signal), refused);

  const consent = el("input", { type: "checkbox", onchange: updateApprove });
  const approve = button(
    "Approve",
    () => decide(api.approve(plan.planId, consent.checked, isWhole() ? undefined : [...picked]), "The approval was refused."),
    "primary",
  );
  function updateApprove() {
    const whole = plan.changes.length ? "Approve" : "Mark as reviewed";
    setText(approve, isWhole() ? whole : `Approve ${counted(picked.size, "change")}`);
    setDisabled(approve, isWhole() ? plan.emptiesWorkspace && !consent.checked : picked.size === 0);
  }
  updateApprove();
  const discard = button("Discard", () => decide(discarded(plan), "It was not discarded."));
  const workspace = el("span.theirs", catalog.workspaces.get(plan.workspaceId) ?? plan.workspaceName);
  const status = plan.changes.length
    ? banner("info", [`${counted(plan.changes.length, "change")} to the memory of `, workspace, "."],
        "Nothing is written until you approve. Close this to decide later.")
    : banner("dull", "No change.", CAUSES[plan.cause]);
  const aside = plan.emptiesWorkspace
    ? el("label.aside", consent, " Delete every record of this Workspace")
    : el("span.aside.quiet", tokens(plan.usage));
  dialog.show({ status: [earlier?.error.free && offeredAgain(earlier.error, plan), status], body, actions: [aside, discard, approve] });
}

async function discarded(plan) {
  const receipt = await api.discard(plan.planId);
  if (receipt.state !== "declined") throw new api.ApiError({ ...APPROVED, receipt });
  return receipt;
}

function offeredAgain({ code }, { changes }) {
  const what = code === "target-conflict" ? "Memory" : "The Session's log";
  const next = changes.length ? "Approve it once more." : "Nothing is left to approve.";
  return banner("warn", "Not written yet.", `${what} changed in the meantime. The plan was checked again, at no cost. ${next}`);
}
