// A review, from the proposal to its receipt and its undoing.

import * as api from "./api.js";
import { catalog, titleOf } from "./catalog.js";
import { changeViews } from "./changes.js";
import * as dialog from "./dialog.js";
import { banner, button, el, setDisabled, setText } from "./dom.js";
import { CAUSES, counted, moment, number, shortId, stateOf } from "./words.js";

const closeButton = (label = "Close") => button(label, dialog.close);

function openFor(sessionId) {
  const workspace = catalog.workspaces.get(catalog.byId.get(sessionId)?.workspaceId);
  const about = [workspace && `${workspace} · `, el("span.id.theirs", sessionId)];
  return dialog.open(titleOf(sessionId), about);
}

/** Runs one request of the dialog. An answer that comes after it has closed is dropped. */
async function step(signal, request, onAnswer, onFailure) {
  dialog.setBusy();
  const next = await request.then(
    (answer) => () => onAnswer(answer),
    (error) => () => onFailure(error),
  );
  if (!signal.aborted) next();
  dispatchEvent(new Event("outdated"));
}

export function openReview(sessionId) {
  const signal = openFor(sessionId);
  const words = el("p", "Freezing the Session…");
  const bar = el("progress", { ariaLabel: "Progress" });
  const request = api.propose(sessionId, signal, ({ done, total }) => {
    setText(words, `Asking the model: ${number(done)} of ${counted(total, "turn")} done`);
    if (done) Object.assign(bar, { max: total, value: done });
  });
  const failed = (error) =>
    dialog.show({
      status: banner("bad", "Nothing was proposed.", error.message, error.code),
      actions: [closeButton(), button("Try again", () => openReview(sessionId), "primary")],
    });
  step(signal, request, (plan) => (plan.receipt ? showReceipt(plan.receipt, signal) : showPlan(plan, signal)), failed);
  dialog.show({ status: el("div.working", words, bar), actions: closeButton("Cancel") });
}

function showPlan(plan, signal) {
  const body = changeViews(plan.changes, plan.turns);
  const again = () => button("Propose again", () => openReview(plan.sessionId), "primary");
  const decide = (request, failure) =>
    step(signal, request, (receipt) => showReceipt(receipt, signal), (error) => {
      // Without an answer nobody knows whether it landed. Proposing again finds out, at no cost.
      const heading = error.code === "unreachable" ? "The outcome is not known." : failure;
      const status = banner("bad", heading, error.message, error.code);
      dialog.show({ status, body, actions: [closeButton(), again()] });
    });

  const consent = el("input", { type: "checkbox", onchange: () => setDisabled(approve, !consent.checked) });
  const approve = button(
    plan.changes.length ? "Approve" : "Mark as reviewed",
    () => decide(api.approve(plan.planId, consent.checked), "The approval was refused."),
    "primary",
  );
  setDisabled(approve, plan.emptiesWorkspace);
  const discard = button("Discard", () => decide(api.discard(plan.planId), "It was not discarded."));
  const status = plan.changes.length
    ? banner("info", `${counted(plan.changes.length, "change")} to the memory of ${plan.workspaceName}.`,
        "Nothing is written until you approve.")
    : banner("dull", "No change.", CAUSES[plan.cause]);
  const aside = plan.emptiesWorkspace
    ? el("label.aside", consent, " Delete every record of this Workspace")
    : el("span.aside.quiet", tokens(plan.usage));
  dialog.show({ status, body, actions: [aside, discard, approve] });
}

export function openReceipt(reviewId, sessionId) {
  const signal = openFor(sessionId);
  step(signal, api.receipt(reviewId), (receipt) => showReceipt(receipt, signal), (error) =>
    dialog.show({
      status: banner("bad", "The review could not be read.", error.message, error.code),
      actions: closeButton(),
    }));
  dialog.show({ status: el("div.working", el("p", "Reading the review…")), actions: closeButton() });
}

function showReceipt(receipt, signal, trouble) {
  const { label, tone, meaning } = stateOf(receipt);
  const undo = () =>
    step(signal, api.undo(receipt.reviewId), (undone) => showReceipt(undone, signal), (error) => {
      const heading = error.code === "unreachable" ? "The outcome is not known." : "It was not undone.";
      showReceipt(receipt, signal, banner("bad", heading, error.message, error.code));
    });
  const facts = [receipt.completedAt && moment(receipt.completedAt), `attempt ${receipt.attempt}`, tokens(receipt.usage)];
  dialog.show({
    status: trouble ?? banner(tone, `${label}.`, meaning),
    body: el(receipt.state === "undone" ? "div.undone" : "div", changeViews(receipt.changes)),
    actions: [
      el("span.aside.quiet", el("span.id", { title: receipt.reviewId }, shortId(receipt.reviewId)),
        facts.filter(Boolean).map((fact) => ` · ${fact}`)),
      receipt.state === "committed" && catalog.viewer?.mayReview && button("Undo", undo),
      button("Done", dialog.close, "primary"),
    ],
  });
}

function tokens({ inputTokens, outputTokens }) {
  return inputTokens + outputTokens ? `${number(inputTokens)} tokens in, ${number(outputTokens)} out` : "";
}
