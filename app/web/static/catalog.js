// The latest list, and the questions that the views ask of it.

import { stateOf } from "./words.js";

export const catalog = { viewer: null, rows: [], workspaces: new Map(), byId: new Map() };

export function setRows(rows) {
  const names = new Map();
  for (const row of rows) {
    row.status = row.reason ?? "eligible";
    row.text = `${row.title ?? ""}\n${row.sessionId}\n${row.workspaceName ?? ""}`.toLowerCase();
    if (row.workspaceId !== null) names.set(row.workspaceId, row.workspaceName);
  }
  catalog.rows = rows;
  catalog.byId = new Map(rows.map((row) => [row.sessionId, row]));
  catalog.workspaces = labelled(names);
}

/** Two directories can have one name, and the page never learns their paths. */
function labelled(names) {
  const uses = new Map();
  for (const name of names.values()) uses.set(name, (uses.get(name) ?? 0) + 1);
  const labels = [...names].map(([id, name]) => [id, uses.get(name) > 1 ? `${name} · ${id.slice(-4)}` : name]);
  const { compare } = new Intl.Collator();
  return new Map(labels.sort((one, other) => compare(one[1], other[1])));
}

export const titleOf = (sessionId) => catalog.byId.get(sessionId)?.title?.trim() || sessionId;

export const isUpToDate = ({ latestReceipt: receipt }) =>
  Boolean(receipt?.current) && ["committed", "no-change"].includes(receipt.state);

const TESTS = {
  "": () => true,
  due: (row) => !isUpToDate(row),
  done: isUpToDate,
  failed: (row) => row.latestReceipt && ["warn", "bad"].includes(stateOf(row.latestReceipt).tone),
  main: (row) => !row.subagent && !row.archived,
  subagent: (row) => row.subagent,
  archived: (row) => row.archived,
};

/** The rows that pass every filter but the status, which the counts are taken over. */
export function matching({ search, workspace, reviewed, kind }) {
  const words = search.toLowerCase().split(/\s+/).filter(Boolean);
  return catalog.rows.filter(
    (row) =>
      (!workspace || row.workspaceId === workspace) &&
      TESTS[reviewed](row) &&
      TESTS[kind](row) &&
      words.every((word) => row.text.includes(word)),
  );
}
