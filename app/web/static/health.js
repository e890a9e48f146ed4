// What the list alone would hide: sources that fail, files that are passed over, the agents and the service.

import { catalog, sourceTitle } from "./catalog.js";
import { banner, byId, el, fill, prose } from "./dom.js";
import { age, counted, moment, number } from "./words.js";

const OUTAGES = {
  "source-not-found": "It has been moved or deleted. Put it back or name its new place with `--source`, and restart the server.",
  "source-timeout": "It does not answer. Check its disk or its server.",
};
const PAUSES = {
  "daily-budget": "Today's tokens are spent.",
  "model-failing": "The model keeps failing.",
  "store-failing": "A store keeps failing. The server's log has the cause.",
  "pipeline-closed": "The Host is shutting down.",
};
let drawn = null;

/** Whether Sessions may be missing from the list. */
export const hidesSessions = () =>
  catalog.unavailable.length + (catalog.status?.emptied?.length ?? 0) + Object.keys(catalog.status?.passedOver ?? {}).length > 0;

export function showHealth() {
  const { passedOver = {}, emptied = [], staleCopies, agents, service, failure } = catalog.status ?? {};
  const outages = catalog.unavailable.map(({ kind, code }) => ["bad", `The ${sourceTitle(kind)} source is unavailable, so its Sessions are missing.`,
    OUTAGES[code] ?? "`coldsnap doctor` says why, and what to do.", code]);
  const connections = agents?.connections.map(connectionWords) ?? [];
  const notices = [
    ...emptied.map((kind) => ["warn", `Every ${sourceTitle(kind)} Session has gone since the server started.`,
      "If their folder was moved, put it back, or restart the server with `--source` and its new place."]),
    ...Object.entries(passedOver).map(([kind, count]) => ["warn", `${counted(count, "file")} of ${sourceTitle(kind)} could not be listed.`,
      "A log that is empty, damaged or in a newer format is left out. `coldsnap doctor` names each file, with its remedy."]),
    agents?.stopped && ["warn", "The last background run stopped.", "`coldsnap doctor` says why. The next start of an agent catches up."],
    failure && ["warn", "Review states and waiting plans could not be checked.", failure.message, failure.code],
  ].filter(Boolean);
  const key = JSON.stringify([outages, notices, staleCopies, connections, service]);
  if (key === drawn) return;
  drawn = key;
  fill(byId("outages"), outages.map((outage) => banner(...outage)));
  fill(byId("agents"), connections.length > 0 && el("ul.card.agents", { ariaLabel: "Agents" }, connections.map(connectionView)));
  fill(byId("health"), notices.map((notice) => banner(...notice)));
  fill(byId("copies"), staleCopies && banner("warn", "An instruction file may still show the old memory.",
    "It could not be updated after the last change. The server's log names it."));
  fill(byId("service"), service && serviceView(service));
}

function connectionWords({ kind, connected, working, givenAt, learnedAt }) {
  const when = (time) => (time === null ? "never" : age(time));
  const title = sourceTitle(kind);
  if (!connected) return [title, "Not connected", "dull", `\`coldsnap connect ${kind}\` connects it.`];
  if (!working) return [title, "Not working", "bad", "`coldsnap doctor` says why, and what to do."];
  return [title, "Connected", "good", `Given memory: ${when(givenAt)}\nLearned from: ${when(learnedAt)}`];
}

const connectionView = ([title, state, tone, more]) =>
  el("li", el("b", title), " ", el(`span.pill.${tone}`, state), el("p.quiet", prose(more)));

function serviceView({ waiting, done, failed, tokens, dailyTokens, paused, cause, resumesAt }) {
  const figure = (value, label) => el("span", el("b", value), ` ${label}`);
  const advice = catalog.viewer.causes[cause];
  const why = [PAUSES[paused], advice?.why, advice?.remedy, resumesAt && `Next try: ${moment(resumesAt)}.`];
  return el(
    "div.card.service",
    el("b", "Background reviews"),
    el(paused ? "span.pill.warn" : "span.pill.good", paused ? "Paused" : "Running"),
    el("span.figures", figure(number(waiting), "waiting"), figure(number(done), "done"), figure(number(failed), "failed"),
      figure(number(tokens), dailyTokens === null ? "tokens today" : `of ${number(dailyTokens)} tokens today`)),
    paused && banner("warn", "Why:", why.filter(Boolean).join(" ")),
  );
}
