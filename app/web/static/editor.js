// Adding, editing and removing a record by hand.

import * as api from "./api.js";
import { catalog } from "./catalog.js";
import * as dialog from "./dialog.js";
import { banner, button, el, revealed } from "./dom.js";
import { showEntry } from "./receipt.js";

const TYPES = ["feedback", "project", "reference"];
const BLANK = { name: "", description: "", type: TYPES[0], content: "" };
// What was typed and neither saved nor cancelled, so that Esc loses nothing.
const drafts = new Map();

const about = (workspaceId) => el("span.theirs", catalog.workspaces.get(workspaceId));
const field = (label, control, hint) => el("label.field", el("span", label, hint && el("span.quiet", ` ${hint}`)), control);

/** Without `found`, a new record. */
export function openEditor(workspaceId, found) {
  const key = `${workspaceId} ${found?.record.name ?? ""}`;
  const signal = dialog.open(found ? `Edit ${found.record.name}` : "Add a record", about(workspaceId));
  // A draft keeps the version that it began from, so that a change in between is still noticed.
  const draft = drafts.get(key) ?? { base: found, values: textOf(found) };
  const controls = {
    content: el("textarea", { rows: 7, dir: "auto" }),
    name: el("input", { type: "text", spellcheck: false }),
    description: el("input", { type: "text", dir: "auto" }),
    type: el("select", TYPES.map((type) => el("option", type))),
  };
  for (const [name, control] of Object.entries(controls)) {
    control.value = draft.values[name];
    control.addEventListener("input", () => {
      draft.values[name] = control.value;
      drafts.set(key, draft);
    });
  }
  const optional = found ? "" : "(optional)";
  const form = el("div.form", field("Text", controls.content), field("Description", controls.description, optional),
    el("div.pair", !found && field("Name", controls.name, optional), field("Type", controls.type)));

  const finish = (entry) => (entry ? showEntry(entry) : dialog.close());

  /** Also if the dialog has closed while it was being saved. */
  function dropDraft(entry) {
    if (drafts.get(key) === draft) drafts.delete(key);
    return entry;
  }

  function save() {
    const { base, values } = draft;
    const changed = Object.fromEntries(Object.entries(values).filter(([name, value]) => value !== textOf(base)[name]));
    const request = base
      ? api.editRecord({ workspaceId, name: base.record.name, tag: base.tag, ...changed })
      : api.addRecord({ workspaceId, content: "", ...changed });
    dialog.write(signal, request.then(dropDraft), "It was not saved.", finish, refused);
  }

  function refused(error, status) {
    const place = el("div");
    show([status, place]);
    if (error.code !== "record-changed") return;
    dialog.read(signal, api.memory(workspaceId, signal), ({ records }) => {
      const now = records.find((each) => each.record.name === found.record.name);
      if (!now) return;
      // Only what the user typed replaces the other change.
      for (const [name, value] of Object.entries(textOf(now))) {
        if (draft.values[name] === textOf(draft.base)[name]) draft.values[name] = controls[name].value = value;
      }
      draft.base = now;
      place.append(el("p.quiet", "It now says this. Save again to replace it."), textView(now));
    }, () => {});
  }

  function show(status) {
    dialog.show({ status, body: form, actions: [button("Cancel", () => finish(dropDraft(null))), button("Save", save, "primary")] });
    controls.content.focus();
  }

  show();
}

const textOf = (found) => (found ? { ...found.record, content: found.record.content.trimEnd() } : { ...BLANK });
const textView = ({ record }) => el("p.quoted.theirs", revealed(record.content.trimEnd()));

export function askToRemove(workspaceId, found) {
  const { name } = found.record;
  const signal = dialog.open(`Remove ${name}`, about(workspaceId));
  const refused = (_, status) => dialog.show({ status, actions: dialog.closeButton() });
  const asked = { workspaceId, name, tag: found.tag };
  const remove = () => dialog.write(signal, api.removeRecord(asked), "It was not removed.", showEntry, refused);
  dialog.show({
    status: banner("info", "Agents will no longer be given this.", "Its text stays in the history, where you can undo the removal."),
    body: textView(found),
    actions: [dialog.closeButton("Cancel"), button("Remove", remove, "primary")],
  });
}
