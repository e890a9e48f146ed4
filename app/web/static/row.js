// One Session in the list. Its elements are made once and updated in place, so focus stays put.

import { adviceFor, catalog, isUpToDate, ownId, sourceTitle } from "./catalog.js";
import { button, el, fill, prose, setDisabled, setText, titled } from "./dom.js";
import { openReceipt } from "./receipt.js";
import { openReview, openWaiting } from "./review.js";
import { STATUSES, age, moment, stateOf } from "./words.js";

const UNDAMAGED = { "limit-exceeded": "Too large", "unsupported-format": "Unreadable" };
const SKIPPED = [
  ["subagent", "Unattended reviews skip the Sessions of subagents."],
  ["automated", "A program drove it, so unattended reviews skip it unless they are given --automated."],
];
const SET_ASIDE = ["content-refused", "memory-refused"];
const LONG_TITLE = 140;
let made = 0;

export function createRow(sessionId) {
  let row;
  let unfolded = false;
  let written = null;
  const key = `row-${++made}`;
  const title = el("span.title.theirs", { id: `${key}-title` });
  const unfold = button("", () => {
    unfolded = !unfolded;
    update(row);
  }, "link");
  const source = el("span.tags.source");
  const id = el("span.id.theirs");
  const tags = el("span.tags");
  const workspace = el("a.theirs");
  const started = el("span.started");
  const isPlan = () => row.review.state === "plan-waiting";
  const receipt = button("", () => (isPlan() ? openWaiting(row.review.reviewId, sessionId) : openReceipt(row.review.reviewId, sessionId)), "link");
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
    el("div.name", title, el("span.under", source, id, tags, unfold)),
    el("div.facts", el("span.workspace", workspace), started, el("span.receipt", receipt, receiptNote)),
    el("span.status", status),
    el("span.act", review),
    reason,
  );
  node.dataset.session = sessionId;

  function showReview() {
    const latest = catalog.status && row.review; // Until then, the receipt may mislead.
    receipt.hidden = !latest;
    setText(receiptNote, latest ? reviewWords(row) : catalog.status ? "Not reviewed" : "…");
    receiptNote.classList.toggle("news", row.newTurns === true);
    if (!latest) return;
    const { label, tone } = stateOf(latest);
    setText(receipt, label);
    receipt.className = `link ${tone}`;
    setDisabled(receipt, isPlan() ? !catalog.viewer.mayReview : !catalog.viewer.hasMemory || latest.state === "unfinished");
  }

  /** Only when they change, so that a selection survives. */
  function showTexts() {
    const text = row.title?.trim() ?? "";
    const advice = adviceFor(row) ?? (SET_ASIDE.includes(row.review?.cause) && catalog.viewer.causes[row.review.cause]);
    const key = JSON.stringify([text, unfolded, advice]);
    if (key === written) return;
    written = key;
    fill(title, titled(text || "Untitled", unfolded ? Infinity : LONG_TITLE));
    title.classList.toggle("untitled", !text);
    unfold.hidden = text.length <= LONG_TITLE;
    setText(unfold, unfolded ? "Less" : "Whole title");
    reason.hidden = !advice;
    fill(why, prose(advice?.why));
    fill(remedy, prose(advice?.remedy));
  }

  function update(next) {
    row = next;
    const { mayReview, hasMemory, hasModel } = catalog.viewer;
    const [label, tone] = STATUSES[row.status];
    // A limit or a format may be the memory's, which can be mended without a change to the log.
    const possible = row.eligible && row.damage !== "corrupt-session" && hasModel;
    node.classList.toggle("ineligible", row.status !== "eligible");
    showTexts();
    setText(source, row.source === "host" ? "" : sourceTitle(row.source));
    setText(id, ownId(row));
    setText(tags, ["subagent", "automated", "archived"].filter((tag) => row[tag]).join(" · "));
    tags.title = SKIPPED.filter(([tag]) => row[tag]).map(([, why]) => why).join(" ");

    // Without one, the column says what the row is counted as.
    setText(workspace, catalog.workspaces.get(row.workspaceId) ?? (row.reason === "live" ? "None" : label));
    if (hasMemory && row.workspaceId) workspace.href = `#memory/${encodeURIComponent(row.workspaceId)}`;
    else workspace.removeAttribute("href");
    setText(started, age(row.createdAt));
    started.title = `Started ${moment(row.createdAt)}; last written ${moment(row.modifiedAt)}`;
    showReview();

    setText(status, (row.eligible && UNDAMAGED[row.damage]) || label);
    status.className = `pill ${tone}`;
    review.hidden = !(mayReview && hasMemory);
    review.className = possible && !row.damage && !isUpToDate(row) ? "primary" : "";
    review.title = hasModel ? "" : "No model is configured";
    setDisabled(review, !possible);
  }

  return { node, update };
}

function reviewWords({ review, newTurns }) {
  if (newTurns !== false) return newTurns ? "has new turns" : "log written since";
  return review.completedAt === null ? "" : age(review.completedAt);
}
