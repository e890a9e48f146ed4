"""Reviews and notes as releases 0.1 (format 1) and 0.2 (format 2) stored them, into the tables.

Each was one JSON document under an id. All of it blocks.
"""

import json
import os
from base64 import b64decode
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import replace
from functools import cache
from typing import Any, NamedTuple

import msgspec
from pydantic.alias_generators import to_snake

from coldsnap.journal import queries, tables
from coldsnap.journal.entry import Entry
from coldsnap.journal.kinds import (
    Block,
    Checkout,
    Day,
    Forgetting,
    ForgottenSession,
    Move,
    Place,
    RecordCopy,
    RequestSize,
    Target,
)
from coldsnap.journal.marks import digest, pack, unpack
from coldsnap.journal.review import Review
from coldsnap.journal.states import Phase
from coldsnap.journal.tables import CONSEQUENCE, convert
from coldsnap.ports.errors import JournalDamaged, UnsupportedFormat
from coldsnap.ports.memory import Workspace
from coldsnap.ports.reviews import Transaction

Fields = dict[str, Any]

_snake = cache(to_snake)
_BY_NAME = ("dates", "files")
_DAMAGE = (ValueError, LookupError, TypeError, AttributeError, RecursionError, msgspec.MsgspecError)


class OldDocument(NamedTuple):
    """`place` tells a person where it is stored."""

    id: str
    text: str | bytes
    place: str


@contextmanager
def reading(place: str) -> Iterator[None]:
    """To pass over what cannot be read would be to send its turns again, forgotten or not."""
    try:
        yield
    except _DAMAGE as error:
        raise JournalDamaged(
            f"{place}, which an earlier release wrote, is damaged. {CONSEQUENCE}. Restore it from "
            "a backup, or delete it and accept that its turns are sent again, even if forgotten"
        ) from error


def import_documents(sql: Transaction, documents: Iterable[OldDocument]) -> None:
    notes: dict[str, Fields] = {}
    places: dict[str, str] = {}
    entries: list[Entry] = []
    forgettings: list[Forgetting] = []
    barred: list[Forgetting] = []
    by_session: dict[tuple[str, str], list[tuple[Review, int | None]]] = defaultdict(list)
    for document in documents:
        with reading(document.place):
            if not (fields := json.loads(document.text)):
                continue  # A forgetting has emptied it.
            if fields["format"] > 2:
                raise UnsupportedFormat(f"{document.place} has a format that no release wrote")
            if "note" in fields:
                name = document.id.removeprefix("note-")
                notes[name], places[name] = fields["note"], document.place
                continue
            fields = _in_snake_case(fields)
            fields = _as_format_2(fields) if fields["format"] == 1 else fields
            until = fields.get("forgotten_until")
            if until is not None and not fields["review"]:
                forgettings.append(forgetting := _forgetting(fields))
                if fields["bars_turns"]:
                    barred.append(forgetting)
                continue
            entries.append(entry := _entry(fields))
            if isinstance(entry, Review):
                filed_under = fields.get("filed_under") or entry.workspace.id
                by_session[entry.header.id, filed_under].append((entry, until))

    for (session_id, _), reviews in by_session.items():
        if times := [until for _, until in reviews if until is not None]:
            queries.forget_turns(sql, ForgottenSession(session_id, max(times)))
            forgettings += _never_begun([each for each, _ in reviews], max(times), forgettings)
    for name, place in places.items():
        with reading(place):
            _import_note(sql, name, notes)
    for entry in entries:
        tables.ENTRIES.put(sql, entry)
        queries.note_workspace_of(sql, entry)
    for forgetting in forgettings:
        tables.FORGETTINGS.put(sql, forgetting)
        queries.note_place(sql, forgetting.workspace, None)
    for forgetting in barred:
        queries.forget_turns_in(sql, forgetting.workspace, forgetting.time)
    for each in tables.PLACES.where(sql):
        queries.replay_history(sql, each.workspace.id)


def _in_snake_case(value: Any) -> Any:
    if isinstance(value, list):
        return list(map(_in_snake_case, value))
    if isinstance(value, dict):
        return {_snake(k): v if k in _BY_NAME else _in_snake_case(v) for k, v in value.items()}
    return value


def _entry(fields: Fields) -> Entry:
    own = fields | (fields["review"] or {}) | {"phase": fields["phase"].lower()}
    # Nobody can tell whether a person was looking at it, so it is not committed unasked.
    if own["phase"] == "planned" and own.get("draft") and not own["outcome"]:
        own["waiting"] = bool(own["draft"]["changes"])
    return convert(own, Review if fields["review"] else Entry)


def _forgetting(fields: Fields) -> Forgetting:
    own = {
        "run": fields["id"],
        "planned": True,
        "cited": None,
        "target": fields["token"],
        "time": fields["forgotten_until"],
        "stage": "done" if fields["completed_at"] else "records",
    }
    return convert(fields | own, Forgetting)


def _never_begun(reviews: list[Review], until: int, known: list[Forgetting]) -> list[Forgetting]:
    """0.2 barred a Session's turns before it stored the forgetting, and could die in between."""
    left = [r for r in reviews if r.phase is not Phase.FORGOTTEN and r.updated_at < until]
    if not left or any(f.workspace.id == left[0].workspace.id and f.stage != "done" for f in known):
        return []
    key = f"forget-{digest(left[0].id)}"
    target = Target(session_id=left[0].header.id).token
    return [
        Forgetting(
            id=key,
            run=key,
            workspace=left[0].workspace,
            target=target,
            time=until,
            order=until,
            planned=True,
        )
    ]


def _import_note(sql: Transaction, name: str, notes: Mapping[str, Fields]) -> None:
    note = notes[name]
    if name == "places":
        for directory, main in note["checkouts"].items():
            tables.CHECKOUTS.put(sql, Checkout(directory, main))
        former = {each["id"]: each for merged in note["merged"].values() for each in merged}
        for old_id, new in note["moved"].items():
            _import_move(sql, _place(former[old_id]), _place(new), notes)
    elif name.startswith("place-"):
        queries.note_place(sql, (place := _place(note)).workspace, place.directory)
    elif name == "instruction-blocks":
        for block in note["blocks"]:
            paths = {key: _decoded(block[key]) for key in ("path", "query", "inside")}
            tables.BLOCKS.put(sql, convert(block | paths, Block))
    elif name == "daily-tokens":
        tables.DAYS.put(sql, convert(note, Day))
    elif name.startswith("request-size-"):
        model = name.removeprefix("request-size-")
        tables.REQUEST_SIZES.put(sql, convert(note | {"model": model}, RequestSize))


def _import_move(sql: Transaction, old: Place, new: Place, notes: Mapping[str, Fields]) -> None:
    """Only the records can show whether it ended, so it is left for the next writer to finish."""
    tables.PLACES.put(sql, old := replace(old, moved_to=new.workspace))
    queries.note_place(sql, new.workspace, new.directory)
    copy = notes.get(f"move-{digest(old.workspace.id)}", {})
    begun = copy.get("target") == new.workspace.id
    tables.MOVES.put(sql, Move(old, new, convert(copy, RecordCopy) if begun else None))


def _place(note: Fields) -> Place:
    return Place(Workspace(key=note["key"], id=note["id"], name=note["name"]), note["directory"])


def _decoded(text: str | None) -> str | None:
    return None if text is None else os.fsdecode(b64decode(text))


def _as_format_2(old: Fields) -> Fields:
    outcome = {name: old[name] for name in ("state", "cause", "detail")}
    draft = _draft(old["draft"], redo=old["set_aside"]) if old["draft"] else None
    return old | {
        "id": old["review_id"],
        "phase": _phase(old),
        "token": old["settled_plan"],
        "dates": _dates(old["changes"], old["reviewed"]),
        # An undo wrote its own time over that of the commit.
        "settled_at": (old["completed_at"] or old["updated_at"]) if old["settled_plan"] else None,
        "review": {"draft": draft, "outcome": outcome if old["state"] else None},
    }


def _phase(old: Fields) -> str:
    if write := old["write"]:
        return "UNDOING" if write["kind"] == "undo" else "COMMITTING"
    # Format 1 drafted a redo in the same document. Its replies go to the redo's own review.
    if old["set_aside"]:
        return "UNDONE" if old["changes"] else "IN_DOUBT"
    if draft := old["draft"]:
        return "PLANNED" if draft["done"] == draft["total"] else "DRAFTING"
    if old["state"] == "no-change":
        return "NO_EVIDENCE" if old["cause"] == "no-evidence" else "NO_CHANGE"
    return "COMMITTED" if old["state"] == "committed" else "NEW"


def _draft(old: Fields, *, redo: bool) -> Fields:
    """Format 1 kept only the sum of the replies, which serves as one."""
    answered = pack(unpack(old["turns"])[: old["done"]])
    replies = [{"turns": answered, "changes": old["changes"]}] if answered else []
    return old | {"replies": replies, "dates": _dates(old["changes"], old["turns"]), "redo": redo}


def _dates(changes: list[Fields], marks: str) -> dict[str, int]:
    """From when the cited turns began."""
    whole = ((mark.from_seq, mark.time.partition(".")[0]) for mark in unpack(marks))
    began = {seq: int(time) for seq, time in whole if time.isdecimal()}
    cited = {
        change["name"]: [began[e["from_seq"]] for e in change["evidence"] if e["from_seq"] in began]
        for change in changes
    }
    return {name: max(times) for name, times in cited.items() if times}
