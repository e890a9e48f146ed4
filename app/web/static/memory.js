// The Memory view: one Workspace's records, and its reviews.

import * as api from "./api.js";
import { catalog, titleOf } from "./catalog.js";
import { banner, button, byId, el, empty, fill, revealed, setOptions } from "./dom.js";
import { openReceipt } from "./review.js";
import { age, counted, moment, shortId, stateOf } from "./words.js";

const select = byId("memory-workspace");
const body = byId("memory-body");
const trouble = byId("memory-trouble");
let drawn = { workspaceId: null, key: null };

/** Without an id, the Workspace that was shown last, else that of the newest Session. */
export async function showMemory(wanted, signal) {
  const newest = catalog.rows.find((row) => row.workspaceId)?.workspaceId;
  const workspaceId = wanted || drawn.workspaceId || newest;
  select.hidden = !catalog.workspaces.size;
  setOptions(select, [...catalog.workspaces], workspaceId ?? "");
  if (!workspaceId) {
    fill(trouble);
    draw(null, "none", () => empty("No Workspaces yet", el("p", "One appears with the first Session that has a working directory.")));
    return;
  }
  if (workspaceId !== drawn.workspaceId) {
    fill(trouble);
    draw(workspaceId, "waiting", () => el("div.empty", el("p", "Reading memory…")));
  }
  try {
    const memory = await api.memory(workspaceId, signal);
    if (signal.aborted) return;
    fill(trouble);
    const ages = memory.reviews.map((each) => age(each.completedAt));
    draw(workspaceId, JSON.stringify([memory, ages]), () => memoryView(memory));
  } catch (error) {
    if (signal.aborted) return;
    fill(trouble, banner("bad", "This memory could not be read.", error.message, error.code));
    if (drawn.key === "waiting") draw(workspaceId, "failed", () => null); // Records stay.
  }
}

function draw(workspaceId, key, view) {
  if (workspaceId === drawn.workspaceId && key === drawn.key) return;
  // Behind the dialog the button that opened it must stay, so that focus can go back to it.
  if (byId("dialog").open) return;
  drawn = { workspaceId, key };
  const place = body.contains(document.activeElement) && document.activeElement.dataset.place;
  fill(body, view());
  if (!place) return;
  const same = [...body.querySelectorAll("button")].find((node) => node.dataset.place === place);
  (same ?? byId("memory-heading")).focus({ preventScroll: true });
}

function memoryView({ records, reviews }) {
  const nothing = () => empty("Nothing is remembered yet", el("p", "Records appear here once a review of one of this Workspace's Sessions is approved."));
  return el(
    "div.shelves",
    el("section", el("h2", counted(records.length, "record")), records.length ? records.map(recordView) : nothing()),
    el("section", el("h2", "Latest reviews"),
      reviews.length ? el("ul.card.history", reviews.map(reviewView)) : el("p.quiet", "None yet.")),
  );
}

function receiptButton(place, label, { reviewId, sessionId }) {
  const node = button(label, () => openReceipt(reviewId, sessionId), "link");
  node.dataset.place = place;
  return node;
}

function recordView(remembered) {
  const { record, reviewId, sessionId } = remembered;
  const origin = reviewId
    ? ["From ", receiptButton(record.name, shortId(reviewId), remembered), " of ", el("span.theirs", titleOf(sessionId))]
    : "Written or last edited outside a review";
  return el(
    "article.card.record",
    el("header", el("h3", record.name), el("span.tags", record.type)),
    el("p.quiet.theirs", revealed(record.description)),
    el("p.content.theirs", revealed(record.content.trimEnd())),
    el("footer.quiet", origin),
  );
}

function reviewView(review) {
  const { label, tone } = stateOf(review);
  const changes = review.changeCount > 0 && ` · ${counted(review.changeCount, "change")}`;
  const when = review.completedAt !== null && el("span", { title: moment(review.completedAt) }, ` · ${age(review.completedAt)}`);
  return el(
    "li",
    receiptButton(`/${review.reviewId}`, el("span.theirs", titleOf(review.sessionId)), review),
    el("p.quiet", el(`span.state.${tone}`, label), changes, when),
  );
}

select.addEventListener("change", () => location.replace(`#memory/${encodeURIComponent(select.value)}`));
