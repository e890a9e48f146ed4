// Searching what was said in a Workspace's past conversations.

import * as api from "./api.js";
import { catalog, sourceTitle, titleOf } from "./catalog.js";
import { said } from "./changes.js";
import * as dialog from "./dialog.js";
import { banner, button, el, empty, fill, link, titled } from "./dom.js";
import { counted, day } from "./words.js";

export function openConversations(workspaceId, query) {
  const signal = dialog.open("Search conversations", el("span.theirs", catalog.workspaces.get(workspaceId)));
  const input = el("input", { type: "text", value: query, dir: "auto", ariaLabel: "Words that were said", placeholder: "Words that were said" });
  const results = el("div.passages", { ariaLive: "polite" });
  let searching = new AbortController();

  function search() {
    if (!input.value.trim()) return;
    searching.abort();
    searching = new AbortController();
    const either = AbortSignal.any([signal, searching.signal]);
    fill(results, el("p.working.quiet", "Searching. The first search reads every log of this Workspace…"));
    dialog.read(either, api.searchHistory({ workspaceId, query: input.value }, either), (found) => fill(results, resultsView(found, openTurns)),
      ({ message, code }) => fill(results, banner("bad", "The search failed.", message, code)));
  }

  function openTurns({ sessionId, turn }) {
    const back = dialog.bookmark();
    const body = el("div.passages", el("p.working.quiet", "Reading the conversation…"));
    dialog.show({ status: el("p.heading.theirs", titled(titleOf(sessionId), 140)), body, actions: button("Back to the results", back) });
    const turnView = (each) => passageView(each, each.turn === turn && el("span.pill.info", "Found"));
    dialog.read(signal, api.turnsAround({ workspaceId, sessionId, turn }, signal), ({ turns }) => fill(body, turns.map(turnView)),
      ({ message, code }) => fill(body, banner("bad", "It could not be read.", message, code)));
  }

  input.addEventListener("keydown", ({ key, isComposing }) => key === "Enter" && !isComposing && search());
  dialog.show({ status: el("div.filters", input, button("Search", search, "primary")), body: results, actions: dialog.closeButton() });
  input.focus();
  search();
}

function resultsView({ turns, skipped, unavailable }, openTurns) {
  const source = (each) => link(each.sessionId, el("span.theirs", titled(titleOf(each.sessionId), 80)), () => openTurns(each));
  return [
    ...unavailable.map((kind) => banner("warn", `The ${sourceTitle(kind)} source is unavailable,`, "and was not searched.")),
    ...turns.map((each) => passageView(each, source(each))),
    !turns.length && empty("Nothing that was said matches", el("p", "Try fewer words, or other ones.")),
    skipped > 0 && el("p.quiet", `Not searched to the end: ${counted(skipped, "Session")}, such as live, automated or damaged ones.`),
  ];
}

/** A message starts a line with its speaker, and its further lines are indented. */
function passageView({ text, date, agent, turn }, lead) {
  const messages = text.split(/\n(?! )/).map((message) => /^(\w+): (.*)$/s.exec(message.replaceAll("\n  ", "\n")));
  const facts = [agent !== "host" && sourceTitle(agent), `turn ${turn}`, date && day(Date.parse(date))];
  return el(
    "article.change",
    el("header", lead, el("span.quiet", facts.filter(Boolean).join(" · "))),
    el("blockquote", messages.map(([, speaker, words]) => said(speaker, words))),
  );
}
