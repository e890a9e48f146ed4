// The plans that wait for an answer, oldest first.

import { catalog, titleOf } from "./catalog.js";
import { byId, el, link, redraw, titled } from "./dom.js";
import { openWaiting } from "./review.js";
import { counted, number } from "./words.js";

const FEW = 4;
const inbox = byId("inbox");
let unfolded = false;
let drawn = null;

export function showInbox() {
  const plans = catalog.status?.plans ?? [];
  const shown = (unfolded ? plans : plans.slice(0, FEW)).map(described);
  const key = JSON.stringify([shown, plans.length]);
  // Behind the dialog the button that opened it must stay, so that focus can go back to it.
  if (key === drawn || byId("dialog").open) return;
  drawn = key;
  redraw(inbox, plans.length > 0 && inboxView(shown, plans.length), () => inbox.querySelector("button") ?? byId("sessions-heading"));
}

const described = (plan) => ({ ...plan, title: titleOf(plan.sessionId), workspace: catalog.workspaces.get(plan.workspaceId) ?? plan.workspaceName });

function inboxView(shown, total) {
  const toggle = () => {
    unfolded = !unfolded;
    showInbox();
  };
  return el(
    "section.card.inbox",
    { ariaLabel: "Waiting plans" },
    el("h2", `${counted(total, "plan")} ${total === 1 ? "waits" : "wait"} for your answer`),
    el("ul", shown.map(planView)),
    total > FEW && link("more", unfolded ? "Show fewer" : `Show all ${number(total)}`, toggle),
  );
}

function planView({ reviewId, sessionId, title, workspace, actions }) {
  const changes = Object.entries(actions).map(([action, count]) => `${number(count)} to ${action}`).join(", ");
  return el(
    "li",
    link(reviewId, el("span.theirs", titled(title, 80)), () => openWaiting(reviewId, sessionId)),
    el("span.quiet", el("span.theirs", workspace), ` · ${changes || "only what was held back"}`),
  );
}
