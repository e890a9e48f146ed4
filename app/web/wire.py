"""Values as a Browser gets them. Memory may have been edited by hand, so it is redacted too."""

import json
from collections.abc import Sequence
from hashlib import sha256

from anyio.lowlevel import checkpoint
from pydantic import TypeAdapter

from coldsnap.consolidation import Change, Plan, Receipt, WorkspaceMemory
from coldsnap.pipeline.redaction import redact
from coldsnap.ports import CatalogRow, MemoryRecord

_ROWS = TypeAdapter(list[CatalogRow])
_SLICE = 256  # Rows between two checkpoints: under a millisecond.
_LISTED_REVIEWS = 100


def encode(value: object) -> bytes:
    return json.dumps(value, separators=(",", ":")).encode()


async def catalog(rows: Sequence[CatalogRow]) -> tuple[bytes, str]:
    """The catalog's wire form, byte for byte, and its entity tag."""
    pieces, digest = [], sha256()
    for start in range(0, len(rows), _SLICE):
        await checkpoint()
        pieces.append(_ROWS.dump_json(list(rows[start : start + _SLICE]), by_alias=True)[1:-1])
        digest.update(pieces[-1])
    return b'{"sessions":[%b]}' % b",".join(pieces), f'"{digest.hexdigest()[:32]}"'


def plan(value: Plan) -> bytes:
    fields = value.model_dump(by_alias=True, exclude={"changes", "receipt"})
    fields["changes"] = [_change(change) for change in value.changes]
    fields["receipt"] = _receipt(value.receipt) if value.receipt else None
    return encode({"plan": fields})


def receipt(value: Receipt) -> bytes:
    return encode({"receipt": _receipt(value)})


def memory(value: WorkspaceMemory, receipts: Sequence[Receipt]) -> bytes:
    fields = value.model_dump(by_alias=True, exclude={"records"})
    fields["records"] = [
        each.model_dump(by_alias=True) | {"record": _redacted(each.record).model_dump()}
        for each in value.records
    ]
    fields["reviews"] = [
        each.model_dump(by_alias=True, exclude={"changes"}) | {"changeCount": len(each.changes)}
        for each in receipts[:_LISTED_REVIEWS]
    ]
    return encode(fields)


def _receipt(value: Receipt) -> dict[str, object]:
    fields = value.model_dump(by_alias=True, exclude={"changes"})
    return fields | {"changes": [_change(change) for change in value.changes]}


def _change(change: Change) -> dict[str, object]:
    before, after = (record and _redacted(record) for record in (change.before, change.after))
    shown = change.model_copy(update={"before": before, "after": after})
    diff = shown.diff()
    if not diff:  # The two differ only in what is hidden.
        diff = [f" {line[1:]}" for line in shown.model_copy(update={"before": None}).diff()]
    evidence = [citation.model_dump(by_alias=True) for citation in change.evidence]
    return {"name": change.name, "action": change.action, "diff": diff, "evidence": evidence}


def _redacted(record: MemoryRecord) -> MemoryRecord:
    update = {"description": redact(record.description), "content": redact(record.content)}
    return record.model_copy(update=update)
