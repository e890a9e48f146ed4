// A person's own changes to a record.

import * as api from "./api.js";
import { catalog } from "./catalog.js";
import { inClearView } from "./changes.js";
import * as dialog from "./dialog.js";
import { banner, button, el, revealed } from "./dom.js";
import { addNote } from "./notes.js";
import { showEntry } from "./receipt.js";

const TYPES = ["feedback", "project", "reference"];
const BLANK = { name: "", description: "", type: TYPES[0], content: "" };
// What was typed and neither saved nor cancelled, so that Esc loses nothing. It is offered, and never put back unasked.
const drafts = new Map();
addEventListener("erasing", () => drafts.clear());

const about = (workspaceId) => el("span.theirs", catalog.workspaces.get(workspaceId));
const field = (label, control, hint) => el("label.field", el("span", label, hint && el("span.quiet", ` ${hint}`)), control);
const textOf = (found) => (found ? { ...found.record, content: found.record.content.trimEnd() } : { ...BLANK });
const textView = ({ record, masked }) => el("div", el("p.quoted.theirs", revealed(record.content.trimEnd())), masked && inClearView());
const keyOf = (workspaceId, found) => `${workspaceId} ${found?.record.name ?? ""}`;

/** Without `found`, a new record. */
export function openEditor(workspaceId, found) {
  const left = drafts.get(keyOf(workspaceId, found));
  const offer = left && banner("dull", "You left a text here unsaved.", "");
  offer?.append(button("Bring it back", () => edit(workspaceId, left), "link"));
  edit(workspaceId, { base: found, values: textOf(found) }, offer);
}

/** A draft keeps the version that it began from as its `base`, so that a change in between is still noticed. */
function edit(workspaceId, draft, preface) {
  const key = keyOf(workspaceId, draft.base);
  const signal = dialog.open(draft.base ? `Edit ${draft.base.record.name}` : "Add a record", about(workspaceId));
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
  const optional = draft.base ? "" : "(optional)";
  const form = el("div.form", draft.base?.masked && inClearView(), field("Text", controls.content), field("Description", controls.description, optional),
    el("div.pair", !draft.base && field("Name", controls.name, optional), field("Type", controls.type)));

  const finish = (entry) => (entry ? showEntry(entry) : dialog.close());

  function cancel() {
    drafts.delete(key);
    dialog.close();
  }

  function save(refuseCredentials) {
    const { base, values } = draft;
    const changed = Object.fromEntries(Object.entries(values).filter(([name, value]) => value !== textOf(base)[name]));
    const request = base
      ? api.editRecord({ workspaceId, name: base.record.name, tag: base.tag, refuseCredentials, ...changed })
      : api.addRecord({ workspaceId, content: "", refuseCredentials, ...changed });
    // These hold also if the dialog has closed meanwhile.
    request.then(() => drafts.get(key) === draft && drafts.delete(key), ({ code }) => code === "record-not-found" && keepAsNew());
    dialog.write(signal, request, "It was not saved.", finish, refused);
  }

  /** Its record is gone, and with it the only way back to this draft. */
  function keepAsNew() {
    drafts.delete(key);
    if (draft.values.name.startsWith("hidden-")) draft.values.name = "";
    draft.base = undefined;
    drafts.set(keyOf(workspaceId), draft);
  }

  function refused({ code }, status) {
    if (code === "record-not-found") {
      edit(workspaceId, draft, banner("warn", "This record was removed meanwhile.", "Save adds your text as a new record."));
    } else if (code === "holds-credential") {
      const why = "It would be stored, and given to agents, in clear. Take it out, or name where it is kept.";
      show(banner("warn", "Not saved yet: this seems to hold a credential.", why), button("Store it in clear", () => save(false), "danger"));
    } else if (code === "record-changed") {
      const place = el("div");
      show([status, place]);
      dialog.read(signal, api.memory(workspaceId, signal), (memory) => catchUp(memory, place), () => {});
    } else {
      show(status);
    }
  }

  /** Only what the user typed replaces the other change. */
  function catchUp({ records }, place) {
    const now = records.find((each) => each.record.name === draft.base?.record.name);
    if (!now) return;
    for (const [name, value] of Object.entries(textOf(now))) {
      if (draft.values[name] === textOf(draft.base)[name]) draft.values[name] = controls[name].value = value;
    }
    draft.base = now;
    place.append(el("p.quiet", "It now says this. Save again to replace it."), textView(now));
  }

  function show(status, otherWay) {
    dialog.show({ status, body: form, actions: [otherWay, button("Cancel", cancel), button("Save", () => save(true), "primary")] });
    controls.content.focus();
  }

  show(preface);
}

export function askToRemove(workspaceId, found) {
  const { name } = found.record;
  const signal = dialog.open(`Remove ${name}`, about(workspaceId));
  const asked = { workspaceId, name, tag: found.tag };
  const remove = () => dialog.write(signal, api.removeRecord(asked), "It was not removed.", showEntry, (_, status) => dialog.showFailure(status));
  dialog.show({
    status: banner("info", "Agents will no longer be given this.", "Its text stays in the history, where you can undo the removal or forget it."),
    body: textView(found),
    actions: [dialog.closeButton("Cancel"), button("Remove", remove, "primary")],
  });
}

export function askToPromote(workspaceId, found) {
  const { name } = found.record;
  const signal = dialog.open(`Make ${name} global`, about(workspaceId));
  const asked = { workspaceId, name, tag: found.tag };
  const promote = () => dialog.write(signal, api.promote(asked), "It was not moved.", dialog.close, (_, status) => dialog.showFailure(status));
  dialog.show({
    status: banner("info", "Agents in every Workspace will be given this,", "as your own words. It moves to global memory."),
    body: textView(found),
    actions: [dialog.closeButton("Cancel"), button("Move to global memory", promote, "primary")],
  });
}

export async function togglePin(workspaceId, { record: { name }, pinned }) {
  const heading = pinned ? "It was not unpinned." : "It was not pinned.";
  await api.pin({ workspaceId, name, pinned: !pinned }).catch(({ message }) => addNote({ about: name, heading, message }));
  dispatchEvent(new Event("outdated"));
}
