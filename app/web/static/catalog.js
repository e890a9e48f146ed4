// The latest list, and the questions that the views ask of it.

import { isolated } from "./dom.js";
import { folded, searchWords, stateOf } from "./words.js";

export const catalog = {
  viewer: null,
  listed: false, // Whether a list has ever come.
  failure: null, // Why the latest has not.
  rows: [],
  byId: new Map(),
  unavailable: [],
  status: null, // Until it has first been asked for.
  logs: "", // Changes whenever an eligible log does.
  unchecked: 0,
  workspaces: new Map(), // A label for each id.
};
let stored = [];
let damaged = new Map();

/** Without the kind of its source, which may come first. */
export const ownId = ({ sessionId, source }) => (sessionId.startsWith(`${source}:`) ? sessionId.slice(source.length + 1) : sessionId);

export function setRows(rows, unavailable) {
  for (const [position, row] of rows.entries()) {
    Object.assign(row, { position, text: folded(`${row.title ?? ""}\n${ownId(row)}\n${row.workspaceName ?? ""}`) });
  }
  catalog.logs = JSON.stringify(rows.filter((row) => row.eligible).map((row) => [row.sessionId, row.modifiedAt]));
  Object.assign(catalog, { listed: true, rows, unavailable, byId: new Map(rows.map((row) => [row.sessionId, row])) });
  setStatus(catalog.status);
  setStored(stored);
}

/** A Session's standing replaces what its latest receipt would suggest. */
export function setStatus(status) {
  catalog.status = status;
  const standings = new Map(Object.entries(status?.sessions ?? {}));
  for (const row of catalog.rows) {
    const receipt = row.latestReceipt;
    const standing = standings.get(row.sessionId) ?? { review: receipt, newTurns: receipt?.current ? false : null };
    const { review, newTurns } = standing;
    const damage = standing.damage ?? damaged.get(row.sessionId);
    Object.assign(row, { review, newTurns, damage, status: row.reason ?? (damage ? "damaged" : "eligible") });
  }
}

/** What reading the logs has found so far. */
export function setDamage(found) {
  damaged = new Map(Object.entries(found.damaged));
  catalog.unchecked = found.unchecked;
  setStatus(catalog.status);
}

/** The Workspaces that have memory, whether or not they have a Session. */
export function setStored(workspaces) {
  stored = workspaces;
  const owned = [...stored, ...catalog.rows].filter((each) => each.workspaceId !== null);
  catalog.workspaces = labelled(new Map(owned.map((each) => [each.workspaceId, each.workspaceName])));
  if (catalog.viewer?.globalId) catalog.workspaces.set(catalog.viewer.globalId, "Global memory");
}

/** Two directories can have one name, and the page never learns their paths. */
function labelled(names) {
  const uses = new Map();
  for (const name of names.values()) uses.set(name, (uses.get(name) ?? 0) + 1);
  const labels = [...names].map(([id, name]) => [id, isolated(name) + (uses.get(name) > 1 ? ` · ${id.slice(-4)}` : "")]);
  const { compare } = new Intl.Collator();
  return new Map(labels.sort((one, other) => compare(one[1], other[1])));
}

/** A home that was moved may have taken the memory with it. */
export const hasLostSource = () => [catalog.failure, ...catalog.unavailable].some((each) => each?.code === "source-not-found");

export const titleOf = (sessionId) => catalog.byId.get(sessionId)?.title?.trim() || sessionId;

const sourceOf = (kind) => (Object.hasOwn(catalog.viewer.sources, kind) ? catalog.viewer.sources[kind] : null);
export const sourceTitle = (kind) => sourceOf(kind)?.title ?? kind;

/** Why a row cannot be reviewed, and the remedy, in its own source's words. */
export function adviceFor({ source, reason, damage }) {
  return reason ? (sourceOf(source) ?? catalog.viewer).reasons[reason] : catalog.viewer.damage[damage];
}

export const isUpToDate = ({ review, newTurns }) =>
  newTurns === false && ["committed", "no-change", "declined", "undone", "forgotten"].includes(review?.state);

const TESTS = {
  "": () => true,
  due: (row) => !isUpToDate(row),
  done: isUpToDate,
  waiting: (row) => row.review?.state === "plan-waiting",
  failed: (row) => row.review && ["warn", "bad"].includes(stateOf(row.review).tone),
  main: (row) => !row.subagent && !row.automated && !row.archived,
  automated: (row) => row.automated,
  subagent: (row) => row.subagent,
  archived: (row) => row.archived,
};

/** A source is found by its name, but not by a part of that: "code" is no search for Claude Code. */
function searchIn(kind, search) {
  const title = searchWords(sourceTitle(kind));
  let query = ` ${searchWords(search).join(" ")} `;
  for (const name of kind === "host" ? [] : [title.join(" "), title[0], folded(kind)]) query = query.replaceAll(` ${name} `, " ");
  const words = searchWords(query.replaceAll(` ${folded(kind)}:`, " "));
  return (row) => words.every((word) => row.text.includes(word));
}

/** The rows that pass every filter but the status, which the counts are taken over. */
export function matching({ search, source, workspace, reviewed, kind }) {
  const kinds = new Set(catalog.rows.map((row) => row.source));
  const searches = new Map([...kinds].map((each) => [each, searchIn(each, search)]));
  return catalog.rows.filter(
    (row) =>
      (!source || row.source === source) &&
      (!workspace || row.workspaceId === workspace) &&
      TESTS[reviewed](row) &&
      TESTS[kind](row) &&
      searches.get(row.source)(row),
  );
}
