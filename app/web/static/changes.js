// A change's diff, beside the turns that it cites.

import { banner, el, prose, revealed, startOf } from "./dom.js";
import { IN_CLEAR, counted, moment } from "./words.js";

const ACTIONS = { add: ["Add", "good"], update: ["Update", "info"], delete: ["Delete", "bad"] };
const LINES = { "+": "ins", "-": "del" };

const range = ({ fromSeq, toSeq }) => `${fromSeq}–${toSeq}`;

export const observedTag = () =>
  el("span.tags", { title: "Learned from the agent's work, not from your words. Agents are told that it is no order." }, "observed");
export const inClearView = () => el("p.caution", prose(IN_CLEAR));

/** A tick for each change or merge. `picked` holds the names of the ticked ones. */
export const picker = (picked, onChange) => ({ name }) => {
  const onchange = ({ target }) => {
    picked[target.checked ? "add" : "delete"](name);
    onChange();
  };
  return el("label.pick", el("input", { type: "checkbox", checked: picked.has(name), ariaLabel: `Include ${name}`, onchange }), " Include");
};

/** Without `turns`, the changes show only which events they cite. `control(change)` ends each header. */
export function changeViews(changes, turns, control) {
  const byRange = new Map(turns?.map((turn) => [range(turn), turn]));
  return changes.map((change) => {
    const [label, tone] = ACTIONS[change.action];
    const ranges = change.evidence.map(range);
    const cited = ranges.map((key) => byRange.get(key)).filter(Boolean);
    return el(
      "article.change",
      el("header", el(`span.pill.${tone}`, label), el("h3", change.name), change.observed && observedTag(),
        change.everywhere && el("span.tags", "suggested as global"),
        ranges.length > 0 && el("span.quiet", `from events ${ranges.join(", ")}`), control?.(change)),
      change.masked && inClearView(),
      el("div.sides", el("div.diff", change.diff.map(lineView)),
        cited.length > 0 && el("div.turns", cited.map(turnView))),
    );
  });
}

/** What undoing the change does. */
export function inverted({ name, action, diff }) {
  const signs = diff.map((line) => line[0]).join("");
  const runs = [...signs.matchAll(/(-*)(\+*)( ?)/g)].flatMap(({ index, 1: gone, 2: come, 3: same }) => {
    const signed = (sign, start, length) => diff.slice(start, start + length).map((line) => sign + line.slice(1));
    const [middle, end] = [index + gone.length, index + gone.length + come.length];
    return [...signed("-", middle, come.length), ...signed("+", index, gone.length), ...signed(" ", end, same.length)];
  });
  return { name, action: { add: "delete", delete: "add" }[action] ?? action, diff: runs, evidence: [] };
}

export const heldBackViews = ({ heldBack, heldBackChanges, turns }, control) =>
  heldBack.length === 0 ? [] : [
    banner("dull", "Held back, because something newer was said or done:", heldBack.join(", ")),
    ...changeViews(heldBackChanges, turns, control),
  ];

function lineView(line) {
  const sign = el("span.sign", line[0]);
  return el(`${LINES[line[0]] ?? "div"}.line`, sign, el("span.theirs", revealed(line.slice(1))));
}

export const said = (who, text) => el("div.said", el("h4", who), passage(text));

function turnView(turn) {
  const failed = turn.tools.filter((tool) => tool.status === "failed").length;
  const names = [...new Set(turn.tools.map((tool) => tool.name))].join(", ");
  const tools = `${counted(turn.tools.length, "tool call")}${failed ? `, ${failed} failed` : ""}: ${names}`;
  return el(
    "blockquote",
    turn.date && el("p.quiet", moment(Date.parse(turn.date))),
    turn.summaries.map((text) => said("Summary", text)),
    turn.user.map((text) => said("User", text)),
    turn.answers?.flatMap(({ question, answer }) => [said("Asked", question), said("User", answer)]),
    turn.work && el("ol.work", { ariaLabel: "Work" }, turn.work.map(stepView)),
    turn.assistantFinal && said("Agent", turn.assistantFinal),
    turn.tools.length > 0 && el("p.quiet.theirs", tools),
  );
}

const OUTCOMES = { failed: "bad", refused: "warn", started: "dull" };
const WRITTEN = { note: "Note", memoryNote: "Its memory", approvedPlan: "Plan" };

function stepView(step) {
  const { tool, command, paths = [], status, exitCode, output, times, omitted } = step;
  if (omitted) return el("li.quiet", `${counted(omitted, "step")} left out`);
  const written = Object.keys(WRITTEN).find((key) => step[key]);
  if (written) return el("li", said(WRITTEN[written], step[written]));
  const outcome = OUTCOMES[status] && el(`span.pill.${OUTCOMES[status]}`, exitCode ? `${status}, exit ${exitCode}` : status);
  return el(
    "li.said",
    el("h4", command ? "Ran" : paths.length ? "Edited" : "Called"),
    el("div", el("code.theirs", revealed(command ?? (paths.join("\n") || tool || ""))), times && ` ×${times}`, " ", outcome,
      output && el("pre.theirs", revealed(output))),
  );
}

const LONG = 1200;

function passage(text) {
  if (text.length <= LONG) return el("p.theirs", revealed(text));
  const head = startOf(text, LONG);
  const rest = el("details", el("summary", `${counted(text.length - head.length, "more character")}`));
  const unfold = () => rest.append(el("p.theirs", revealed(text.slice(head.length))));
  rest.addEventListener("toggle", unfold, { once: true });
  return el("div", el("p.theirs", revealed(head)), rest);
}
