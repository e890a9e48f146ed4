// One Session in the list. Its elements are made once and updated in place, so focus stays put.

import { catalog, isUpToDate } from "./catalog.js";
import { button, el, setDisabled, setText } from "./dom.js";
import { openReceipt, openReview } from "./review.js";
import { STATUSES, age, moment, stateOf } from "./words.js";

let made = 0;

export function createRow(sessionId) {
  let row;
  const key = `row-${++made}`;
  const title = el("span.title.theirs", { id: `${key}-title` });
  const id = el("span.id.theirs", sessionId);
  const tags = el("span.tags");
  const workspace = el("a.theirs");
  const started = el("span.started");
  const receipt = button("", () => openReceipt(row.latestReceipt.reviewId, sessionId), "link");
  const receiptNote = el("span.note");
  const status = el("span");
  const review = button("Review", () => openReview(sessionId));
  const why = el("span");
  const remedy = el("span.remedy");
  const reason = el("p.reason", { id: `${key}-reason` }, why, " ", remedy);
  review.setAttribute("aria-describedby", `${title.id} ${reason.id}`);
  const node = el(
    "li.row",
    { tabIndex: -1 },
    el("div.name", title, el("span.under", id, tags)),
    el("div.facts", el("span.workspace", workspace), started, el("span.receipt", receipt, receiptNote)),
    el("span.status", status),
    el("span.act", review),
    reason,
  );
  node.dataset.session = sessionId;

  function showReceipt(latest) {
    receipt.hidden = !latest;
    setText(receiptNote, latest ? receiptWords(latest) : "Not reviewed");
    if (!latest) return;
    const { label, tone } = stateOf(latest);
    setText(receipt, label);
    receipt.className = `link ${tone}`;
    setDisabled(receipt, !catalog.viewer.hasMemory);
  }

  function update(next) {
    row = next;
    const { mayReview, hasMemory, hasModel, reasons } = catalog.viewer;
    node.classList.toggle("ineligible", !row.eligible);
    setText(title, row.title?.trim() || "Untitled");
    title.classList.toggle("untitled", !row.title?.trim());
    title.title = row.title ?? "";
    id.title = sessionId;
    setText(tags, [row.subagent && "subagent", row.archived && "archived"].filter(Boolean).join(" · "));

    setText(workspace, catalog.workspaces.get(row.workspaceId) ?? "No Workspace");
    if (hasMemory && row.workspaceId) workspace.href = `#memory/${encodeURIComponent(row.workspaceId)}`;
    else workspace.removeAttribute("href");
    setText(started, age(row.createdAt));
    started.title = `Started ${moment(row.createdAt)}; last written ${moment(row.modifiedAt)}`;
    showReceipt(row.latestReceipt);

    const [label, tone] = STATUSES[row.status];
    setText(status, label);
    status.className = `pill ${tone}`;
    reason.hidden = row.eligible;
    setText(why, reasons[row.reason]?.why ?? "");
    setText(remedy, reasons[row.reason]?.remedy ?? "");

    const possible = row.eligible && hasModel;
    review.hidden = !(mayReview && hasMemory);
    review.className = possible && !isUpToDate(row) ? "primary" : "";
    review.title = hasModel ? "" : "No model is configured";
    setDisabled(review, !possible);
  }

  return { node, update };
}

function receiptWords({ current, completedAt }) {
  if (!current) return "of an older revision";
  return completedAt === null ? "" : age(completedAt);
}
