// A review, from the proposal to its approval.

import * as api from "./api.js";
import { catalog } from "./catalog.js";
import { changeViews, heldBackViews } from "./changes.js";
import * as dialog from "./dialog.js";
import { banner, button, el, setDisabled, setText } from "./dom.js";
import { openFor, showReceipt } from "./receipt.js";
import { CAUSES, counted, mayPass, number, tokens } from "./words.js";

const APPROVED = { code: "already-approved", message: "It had already been approved, in another tab or by someone else." };
const PROPOSING_HELPS = ["source-changed", "target-conflict", "stale-plan", "plan-not-found"];

/** `preface` is shown above the plan. */
export function openReview(sessionId, preface) {
  const signal = openFor(sessionId);
  const words = el("p", "Freezing the Session…");
  const bar = el("progress", { ariaLabel: "Progress" });
  const request = api.propose(sessionId, signal, ({ done, total }) => {
    setText(words, `Asking the model: ${number(done)} of ${counted(total, "turn")} done`);
    if (done) Object.assign(bar, { max: total, value: done });
  });
  function proposed(plan) {
    if (plan.receipt) showReceipt(plan.receipt, signal);
    else if (plan.unreadable.length) showBlocked(plan);
    else showPlan(plan, signal, preface);
  }
  const failed = (error) =>
    dialog.show({
      status: banner("bad", "Nothing was proposed.", error.message, error.cause ?? error.code),
      actions: [dialog.closeButton(), mayPass(error) && button("Try again", () => openReview(sessionId), "primary")],
    });
  dialog.show({ status: el("div.working", words, bar), actions: dialog.closeButton("Cancel") });
  dialog.read(signal, request, proposed, failed).then(() => dispatchEvent(new Event("outdated")));
}

const filesView = (names) => el("p.affected", names.map((name) => el("code", `${name}.md`)));

function showBlocked({ unreadable, changes, turns }) {
  const status = banner("bad", "A memory file that this plan needs cannot be read.",
    "Repair it, or forget it under Memory. `coldsnap doctor` names the fault. The plan waits until then.");
  status.append(filesView(unreadable));
  dialog.show({ status, body: changeViews(changes, turns), actions: dialog.closeButton() });
}

function showPlan(plan, signal, preface) {
  const picked = new Set(plan.changes.map(({ name }) => name));
  const isWhole = () => picked.size === plan.changes.length && plan.changes.every(({ name }) => picked.has(name));
  const pick = ({ name }) => el("label.pick", el("input", {
    type: "checkbox",
    checked: picked.has(name),
    ariaLabel: `Include ${name}`,
    onchange: ({ target }) => {
      picked[target.checked ? "add" : "delete"](name);
      updateApprove();
    },
  }), " Include");
  const body = [...changeViews(plan.changes, plan.turns, plan.changes.length + plan.heldBackChanges.length > 1 ? pick : undefined), ...heldBackViews(plan, pick)];
  const refused = (error, status) => {
    if (error.receipt) return showReceipt(error.receipt, signal, status);
    if (error.free) return openReview(plan.sessionId, offeredAgain(error));
    // Without an answer nobody knows whether it landed. Proposing again finds out, at no cost.
    const helps = mayPass(error) || PROPOSING_HELPS.includes(error.code);
    if (error.names) status.append(filesView(error.names));
    const again = helps && button("Propose again", () => openReview(plan.sessionId), "primary");
    dialog.show({ status, body, actions: [dialog.closeButton(), again] });
  };
  const decide = (request, failure) =>
    dialog.write(signal, request, failure, (receipt) => showReceipt({ ...receipt, turns: plan.turns }, signal), refused);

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
  dialog.show({ status: [preface, status], body, actions: [aside, discard, approve] });
}

async function discarded(plan) {
  const receipt = await api.discard(plan.planId);
  if (receipt.state !== "declined") throw new api.ApiError({ ...APPROVED, receipt });
  return receipt;
}

function offeredAgain({ code }) {
  const what = code === "target-conflict" ? "Memory" : "The Session's log";
  return banner("warn", "Not written yet.", `${what} changed in the meantime. The plan was checked again, at no cost. Approve it once more.`);
}
