"""Entries to and from documents, whose types are their own: no public value can change them."""

import json
from types import SimpleNamespace
from typing import Any, TypeVar

import msgspec
from msgspec.structs import asdict

from coldsnap.journal import format1, format2
from coldsnap.journal.changes import Change, Citation
from coldsnap.journal.entry import Entry, Write
from coldsnap.journal.review import Draft, Outcome, Reply, Review
from coldsnap.journal.states import Phase
from coldsnap.ports.errors import UnsupportedFormat
from coldsnap.ports.memory import MemoryRecord, SavedFile, Workspace
from coldsnap.ports.model import Usage
from coldsnap.ports.reviews import StoredReview
from coldsnap.ports.sessions import SessionHeader
from coldsnap.runtime.clock import now

Note = TypeVar("Note", bound=msgspec.Struct)

FORMAT = 2

# The value that each stored type stands for. Their fields have the same names.
_VALUES: dict[type, Any] = {
    format1.Change: Change,
    format1.Citation: Citation,
    format1.Header: SessionHeader,
    format1.Record: MemoryRecord,
    format1.Usage: Usage,
    format1.Workspace: Workspace,
    format2.Draft: Draft,
    format2.Outcome: Outcome,
    format2.Reply: Reply,
    format2.Write: Write,
}


def encode(entry: Entry) -> StoredReview:
    review = entry if isinstance(entry, Review) else None
    fields = vars(entry) | {"format": FORMAT, "phase": entry.phase.name, "review": review}
    document = msgspec.convert(SimpleNamespace(**fields), format2.Document, from_attributes=True)
    return StoredReview(
        review_id=entry.id,
        session_id=review.header.id if review else "",
        source_revision=review.source_revision if review else "",
        workspace_id=entry.filed_under or entry.workspace.id,  # A head's never changes.
        state=review.outcome.state if review and review.outcome else None,
        attempt=review.attempt if review else 0,
        unfinished=entry.write is not None,
        updated_at=entry.updated_at,
        completed_at=entry.completed_at,
        document=_dump(document),
    )


def decode(stored: StoredReview) -> Entry | None:
    """None for a damaged document. Raises UnsupportedFormat for one that is whole, but foreign.

    To take that for absent would be to pay for its turns again, and to overwrite its receipt.
    """
    try:
        fields = json.loads(stored.document)
        version = fields["format"]
        if version <= 1 and fields["reviewId"] != stored.review_id:
            return None
        if version == FORMAT and fields.get("id", stored.review_id) != stored.review_id:
            return None
    except (ValueError, LookupError, TypeError, RecursionError):
        return None
    try:
        if version == 1:
            return _entry(format2.upgraded(msgspec.convert(fields, format1.Document)))
        return _entry(msgspec.convert(fields, format2.Document))
    except (msgspec.ValidationError, ValueError) as error:
        fault = f"it has format {version}" if version > FORMAT else error
        raise UnsupportedFormat(
            f"{stored.review_id} was written by another release of coldsnap, and this one cannot "
            f"read it ({fault}); upgrade coldsnap"
        ) from None


def encode_note(note_id: str, note: msgspec.Struct) -> StoredReview:
    return StoredReview(
        review_id=note_id,
        session_id="",
        source_revision="",
        workspace_id="",
        state=None,
        attempt=0,
        unfinished=False,
        updated_at=now(),
        completed_at=None,
        document=_dump({"format": FORMAT, "note": note}),
    )


def decode_note(stored: StoredReview, kind: type[Note]) -> Note | None:
    try:
        return msgspec.convert(json.loads(stored.document)["note"], kind)
    except (msgspec.ValidationError, ValueError, LookupError, TypeError, RecursionError):
        return None


def _dump(document: object) -> str:
    # Not msgspec's JSON, which rejects the lone surrogates that a cwd may hold.
    return json.dumps(msgspec.to_builtins(document), separators=(",", ":"))


def _entry(document: format2.Document) -> Entry:
    fields = asdict(document) | (asdict(document.review) if document.review else {})
    del fields["format"], fields["review"]
    fields = {name: _value(value) for name, value in fields.items()}
    fields["phase"] = Phase[document.phase]
    if document.files:
        fields["files"] = {name: SavedFile(*file) for name, file in document.files.items()}
    return Review(**fields) if document.review else Entry(**fields)


def _value(stored: Any) -> Any:
    if isinstance(stored, list):
        return tuple(map(_value, stored))
    if make := _VALUES.get(type(stored)):
        return make(**{name: _value(value) for name, value in asdict(stored).items()})
    return stored
