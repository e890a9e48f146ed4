// Codes, counts and times in plain words.

export const STATUSES = {
  eligible: ["Eligible", "good"],
  live: ["Live", "info"],
  unstable: ["Unstable", "warn"],
  "missing-cwd": ["No directory", "dull"],
  "workspace-unavailable": ["No Workspace", "dull"],
  damaged: ["Damaged", "bad"],
};

// For each receipt state: its name, its tone, and what it means.
const STATES = {
  "plan-waiting": ["Plan waiting", "info", "A plan awaits approval."],
  unfinished: ["Unfinished", "info", "The review is under way, or was interrupted."],
  forgotten: ["Forgotten", "dull", "The text was erased for good."],
  forgetting: ["Interrupted", "warn", "Forgetting has not finished. The next change finishes it."],
  "in-doubt": ["In doubt", "warn", "A commit was interrupted, and the store cannot tell whether it landed."],
  committing: ["Committing", "info", "The change is being written, or was interrupted."],
  committed: ["Committed", "good", "These changes were written to memory."],
  "no-change": ["No change", "dull", "Memory was left as it was."],
  undone: ["Undone", "dull", "These changes were taken back."],
  declined: ["Declined", "dull", "Nothing was written, and these turns are not reviewed again."],
  cancelled: ["Cancelled", "dull", "Nothing was written."],
  "source-changed": ["Session changed", "warn", "The Session moved on, so nothing was written."],
  "target-conflict": ["Memory changed", "warn", "Memory moved on, so nothing was written."],
  "invalid-proposal": ["Invalid proposal", "bad", "The model's proposal could not be used."],
  "provider-failed": ["Model failed", "bad", "The model gave no usable reply."],
  "evidence-too-large": ["Too large", "bad", "It needs more requests than one review may make. Review it again to go on."],
  "internal-error": ["Failed", "bad", "A store failed while the change was being written."],
};

export const CAUSES = {
  "no-evidence": "The Session has no turns of its own yet, so no model was asked.",
  excluded: "Its new turns are in an excluded directory, so no model was asked.",
  "nothing-new": "Every turn was reviewed before, so no model was asked.",
  "nothing-to-keep": "The model found nothing worth changing.",
  "held-back": "All that the model proposed would undo something newer.",
  discarded: "The plan was discarded, and nothing was written.",
  "empties-workspace": "The plan would have deleted every record of the Workspace.",
  "in-doubt": "A commit was interrupted, and the store cannot tell whether it landed.",
};

// The causes that say more than their state.
const LABELS = { discarded: "Discarded", excluded: "Excluded", "held-back": "Held back", "content-refused": "Set aside", "memory-refused": "Set aside" };

/** `failures` are the server's words for each way in which a model fails. */
export function stateOf({ state, cause }, failures = {}) {
  const [label, tone, meaning] = STATES[state] ?? [state, "dull", ""];
  if (state === "undone") return { label, tone, meaning };
  const explained = failures[cause] ? `${failures[cause].why} ${failures[cause].remedy}` : CAUSES[cause];
  return { label: LABELS[cause] ?? label, tone, meaning: explained ?? meaning };
}

export const IN_CLEAR = "`[REDACTED]` is only on this page. The credential is stored, and given to agents, in clear.";

const VERBS = { add: "Added", update: "Edited", delete: "Removed" };

export function entryTitle({ kind, changes: [change] }) {
  if (kind === "forget") return "Erased for good";
  if (kind === "tidy") return "Tidied";
  if (change?.replaces) return `Renamed ${change.replaces[0]} to ${change.name}`;
  return change ? `${VERBS[change.action]} ${change.name}` : "An edit";
}

// The codes and causes of failures that can pass while the server stays as it is.
const PASSING = [
  "unreachable", "busy", "live", "unstable", "source-changed", "evidence-too-large", "backend-error", "source-timeout",
  "internal-error", "rate-limited", "timed-out", "no-usable-reply", "not-signed-in", "usage-limit", "program-too-old",
];

export const mayPass = ({ code, cause }) => PASSING.includes(cause ?? code);

// What people type in place of letters with a stroke, which Unicode does not take apart, and of curly quotes.
const TYPED = { Đ: "D", Ħ: "H", Ł: "L", Ø: "O", "‘": "'", "’": "'", ʼ: "'", "“": '"', "”": '"' };
// In other scripts a mark makes another letter, or another word.
const ACCENTS = /(?<=[\p{sc=Latn}\p{sc=Grek}\p{sc=Cyrl}\p{sc=Hebr}\p{sc=Arab}])\p{Mn}+/gu;

/** Without case, accents or invisible marks: İ, I, ı and i are one letter, as are ß and ss. */
export const folded = (text) =>
  text.normalize("NFKD").replace(/[\p{Cf}\p{Variation_Selector}]/gu, "").replace(ACCENTS, "").normalize("NFC")
    .toLowerCase().toUpperCase().replace(/[ĐĦŁØ‘’ʼ“”]/g, (letter) => TYPED[letter]);

export const searchWords = (query) => folded(query).split(/\s+/).filter(Boolean);

export const number = new Intl.NumberFormat("en").format;
export const counted = (count, noun) => `${number(count)} ${noun}${count === 1 ? "" : "s"}`;
export const shortId = (id) => id.slice(0, id.indexOf("-") + 9);

export function tokens({ inputTokens, outputTokens }) {
  return inputTokens + outputTokens ? `${number(inputTokens)} tokens in, ${number(outputTokens)} out` : "";
}

const RELATIVE = new Intl.RelativeTimeFormat("en");
const ABSOLUTE = new Intl.DateTimeFormat(undefined, { dateStyle: "medium", timeStyle: "short" });
const DAY = new Intl.DateTimeFormat(undefined, { dateStyle: "medium" });
const MINUTES = { year: 525_960, month: 43_830, day: 1440, hour: 60, minute: 1 };

const isTime = (time) => time !== null && !Number.isNaN(new Date(time).getTime());

export const moment = (time) => (isTime(time) ? ABSOLUTE.format(time) : "at an unknown time");

export const day = (time) => (isTime(time) ? DAY.format(time) : "");

export function age(time) {
  if (!isTime(time)) return "unknown";
  const minutes = (time - Date.now()) / 60_000;
  for (const [unit, size] of Object.entries(MINUTES)) {
    if (Math.abs(minutes) >= size) return RELATIVE.format(Math.trunc(minutes / size), unit);
  }
  return "just now";
}
