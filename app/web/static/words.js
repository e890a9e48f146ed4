// Codes, counts and times in plain words.

export const STATUSES = {
  eligible: ["Eligible", "good"],
  live: ["Live", "info"],
  unstable: ["Unstable", "warn"],
  "missing-cwd": ["No directory", "dull"],
  "workspace-unavailable": ["No Workspace", "dull"],
};

// For each receipt state: its name, its tone, and what it means.
const STATES = {
  committing: ["Committing", "info", "The change is being written, or was interrupted."],
  committed: ["Committed", "good", "These changes were written to memory."],
  "no-change": ["No change", "dull", "Memory was left as it was."],
  undone: ["Undone", "dull", "These changes were taken back."],
  cancelled: ["Cancelled", "dull", "Nothing was written."],
  "source-changed": ["Session changed", "warn", "The Session moved on, so nothing was written."],
  "target-conflict": ["Memory changed", "warn", "Memory moved on, so nothing was written."],
  "invalid-proposal": ["Invalid proposal", "bad", "The model's proposal could not be used."],
  "provider-failed": ["Model failed", "bad", "The model gave no usable reply."],
  "evidence-too-large": ["Too large", "bad", "It needs more requests than the server allows."],
  "internal-error": ["Failed", "bad", "A store failed while the change was being written."],
};

export const CAUSES = {
  "no-evidence": "The Session has no turns of its own yet, so no model was asked.",
  "nothing-new": "Every turn was reviewed before, so no model was asked.",
  "nothing-to-keep": "The model found nothing worth changing.",
  discarded: "The plan was discarded, and nothing was written.",
  "empties-workspace": "The plan would have deleted every record of the Workspace.",
  "in-doubt": "A commit was interrupted, and the store cannot tell whether it landed.",
};

export function stateOf({ state, cause }) {
  const [label, tone, meaning] = STATES[state] ?? [state, "dull", ""];
  return { label, tone, meaning: (state !== "undone" && CAUSES[cause]) || meaning };
}

export const number = new Intl.NumberFormat("en").format;
export const counted = (count, noun) => `${number(count)} ${noun}${count === 1 ? "" : "s"}`;
export const shortId = (reviewId) => reviewId.slice(0, "review-".length + 8);

const RELATIVE = new Intl.RelativeTimeFormat("en");
const ABSOLUTE = new Intl.DateTimeFormat(undefined, { dateStyle: "medium", timeStyle: "short" });
const MINUTES = { year: 525_960, month: 43_830, day: 1440, hour: 60, minute: 1 };

const isTime = (time) => time !== null && !Number.isNaN(new Date(time).getTime());

export const moment = (time) => (isTime(time) ? ABSOLUTE.format(time) : "at an unknown time");

export function age(time) {
  if (!isTime(time)) return "unknown";
  const minutes = (time - Date.now()) / 60_000;
  for (const [unit, size] of Object.entries(MINUTES)) {
    if (Math.abs(minutes) >= size) return RELATIVE.format(Math.trunc(minutes / size), unit);
  }
  return "just now";
}
