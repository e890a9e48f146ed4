"""Values as a Browser gets them."""

import json
from collections import Counter
from collections.abc import Callable, Sequence
from hashlib import sha256

from anyio.lowlevel import checkpoint
from pydantic import TypeAdapter

from coldsnap.consolidation import Change, Plan, Receipt
from coldsnap.consolidation.tidy import TidyPlan
from coldsnap.evidence.values import Turn
from coldsnap.history import Passages
from coldsnap.memory import Forgotten, Found, LogEntry, WorkspaceInfo
from coldsnap.memory.results import traits_json
from coldsnap.ports import Catalog, CatalogRow
from coldsnap.ports._internal.dates import to_time
from coldsnap.web.access import masked, tag_of, tag_of_erasure
from coldsnap.web.memory import Listed, WorkspaceView

_ROWS = TypeAdapter(list[CatalogRow])
_SLICE = 256  # Rows between two checkpoints: under a millisecond.
_CHANGES = {"changes", "held_back_changes"}  # They hold records, which are shown masked.
_NAMES = {"held_back", "declined"}
_LISTED_REVIEWS = 100


def encode(value: object) -> bytes:
    return json.dumps(value, separators=(",", ":")).encode()


async def catalog(value: Catalog) -> tuple[bytes, str]:
    """The catalog's wire form, byte for byte, and its entity tag."""
    rows, pieces = value.sessions, []
    rest = value.model_dump_json(by_alias=True, exclude={"sessions"}).encode()[1:]
    digest = sha256(rest)
    for start in range(0, len(rows), _SLICE):
        await checkpoint()
        pieces.append(_ROWS.dump_json(list(rows[start : start + _SLICE]), by_alias=True)[1:-1])
        digest.update(pieces[-1])
    return b'{"sessions":[%b],%b' % (b",".join(pieces), rest), f'"{digest.hexdigest()[:32]}"'


def plan(value: Plan, **more: object) -> bytes:
    fields = value.model_dump(by_alias=True, exclude={*_CHANGES, "receipt"}) | _changes(value)
    fields["receipt"] = _receipt(value.receipt) if value.receipt else None
    return encode({"plan": fields | more})


def waiting(values: Sequence[Plan]) -> bytes:
    fields = {"review_id", "session_id", "workspace_id", "workspace_name"}
    shown = [
        each.model_dump(by_alias=True, include=fields)
        | {"actions": Counter(change.action for change in each.changes)}
        for each in values
    ]
    return encode({"plans": shown})


def tidying(value: TidyPlan) -> bytes:
    merges = [{"name": m.name, "changes": [*map(_change, m.changes)]} for m in value.merges]
    fields = value.model_dump(by_alias=True, exclude={"merges"})
    return encode({"plan": fields | {"merges": merges, "failed": bool(value.failure)}})


def hits(values: Sequence[Found]) -> bytes:
    scopes = [each.scope for each in values]
    return encode({"names": [each.record.name for each in values], "scopes": scopes})


def passages(value: Passages) -> bytes:
    """Not why Sessions were skipped: the code of a Host's own error could say anything."""
    fields = value.model_dump(by_alias=True, exclude={"skipped"})
    return encode(fields | {"skipped": sum(value.skipped.values())})


def receipt(value: Receipt) -> bytes:
    return encode({"receipt": _receipt(value)})


def turns(values: Sequence[Turn]) -> bytes:
    return encode({"turns": [each.model_dump(by_alias=True) for each in values]})


def workspaces(listed: Sequence[WorkspaceInfo]) -> bytes:
    shown = [
        {
            "workspaceId": each.workspace.id,
            "workspaceName": each.workspace.name,
            "records": each.records,
        }
        for each in listed
    ]
    return encode({"workspaces": shown})


def memory(view: WorkspaceView) -> bytes:
    reviews = [
        each.model_dump(by_alias=True, exclude=_CHANGES | _NAMES)
        for each in view.receipts[:_LISTED_REVIEWS]
    ]
    fields = {
        "workspaceId": view.workspace.id,
        "workspaceName": view.workspace.name,
        "records": [_record(each) for each in view.records],
        "globalRecords": [_record(each) for each in view.global_records],
        "unreadable": view.unreadable,
        "history": [_entry(each, _summary) for each in view.history],
        "reviews": reviews,
    }
    return encode(fields)


def entry(value: LogEntry | None) -> bytes:
    return encode({"entry": value and _entry(value, _change)})


def forgotten(value: Forgotten) -> bytes:
    names = value.model_dump(include={"removed", "restored", "later"})
    tag = tag_of_erasure(value)
    return encode({"forgotten": names | {"entryCount": len(value.entries), "tag": tag}})


def _record(listed: Listed) -> dict[str, object]:
    found = listed.found
    shown = masked(found.record)
    return {
        "record": shown.model_dump(),
        "scope": found.scope,
        "masked": shown != found.record,
        "given": listed.given,
        "givenTo": listed.given_to,
        "tag": tag_of(shown),
        "date": found.date and to_time(found.date),
        "entryId": found.entry_id,
        **traits_json(found),
        "evidence": [citation.model_dump(by_alias=True) for citation in found.evidence],
    }


def _entry(value: LogEntry, show: Callable[[Change], dict[str, object]]) -> dict[str, object]:
    return value.model_dump(by_alias=True, exclude={"changes"}) | {
        "workspaceId": value.workspace.id,
        "date": value.date and to_time(value.date),
        "changes": [show(change) for change in value.changes],
    }


def _summary(change: Change) -> dict[str, object]:
    return {"name": change.name, "action": change.action}


def _receipt(value: Receipt) -> dict[str, object]:
    return value.model_dump(by_alias=True, exclude=_CHANGES) | _changes(value)


def _changes(value: Plan | Receipt) -> dict[str, object]:
    return {
        "changes": [_change(change) for change in value.changes],
        "heldBackChanges": [_change(change) for change in value.held_back_changes],
    }


def _change(change: Change) -> dict[str, object]:
    before, after = (record and masked(record) for record in (change.before, change.after))
    shown = change.model_copy(update={"before": before, "after": after})
    diff = shown.diff()
    if not diff:  # The two differ only in what is hidden.
        diff = [f" {line[1:]}" for line in shown.model_copy(update={"before": None}).diff()]
    evidence = [citation.model_dump(by_alias=True) for citation in change.evidence]
    traits = change.model_dump(include={"observed", "everywhere", "replaces"})
    own = {"diff": diff, "evidence": evidence, "masked": after != change.after}
    return _summary(change) | own | traits
