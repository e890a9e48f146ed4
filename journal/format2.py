"""Format 2, which is what is written, and the way to it from format 1.

Each type is closed, and each word is spelled out here: to add either is to make a new format.
"""

from typing import Literal

from coldsnap.journal import format1
from coldsnap.journal.format1 import Change, Header, Marks, Part, State, Usage, Workspace
from coldsnap.journal.marks import pack, unpack

Cause = Literal[
    format1.Cause,
    "key-refused",
    "rate-limited",
    "unreachable",
    "timed-out",
    "context-too-small",
    "no-usable-reply",
]
Phase = Literal[
    "NEW",
    "DRAFTING",
    "PLANNED",
    "COMMITTING",
    "COMMITTED",
    "UNDOING",
    "UNDONE",
    "NO_CHANGE",
    "NO_EVIDENCE",
    "IN_DOUBT",
    "FORGOTTEN",
]


class Write(Part):
    token: str
    expected: str
    changes: list[Change]


class Reply(Part):
    turns: Marks
    changes: list[Change]
    start: int
    end: int


class Draft(Part):
    plan_id: str
    turns: Marks
    total: int
    expected: str
    done: int
    replies: list[Reply]
    changes: list[Change]
    dates: dict[str, int]
    held_back: list[str]
    cause: Cause | None
    redo: bool


class Outcome(Part):
    state: Literal[State, "forgotten"]
    cause: Cause | None
    detail: str


class Review(Part):
    consolidator_version: str
    header: Header
    source_revision: str
    ordinal: int
    draft: Draft | None
    reviewed: Marks
    held_back: list[str]
    outcome: Outcome | None
    attempt: int
    usage: Usage
    furthest: int
    paid_failures: int


class Document(Part):
    """Without a `review`, it is a person's edit."""

    format: Literal[2]
    id: str
    workspace: Workspace
    phase: Phase
    write: Write | None
    token: str | None
    changes: list[Change]
    dates: dict[str, int]
    updated_at: int
    settled_at: int | None
    completed_at: int | None
    review: Review | None
    files: dict[str, tuple[str, str]] | None = None
    erased: tuple[str, ...] = ()
    forgotten_until: int | None = None
    bars_turns: bool = False
    erasing: tuple[str, ...] = ()
    filed_under: str | None = None
    order: int | None = None
    undo_order: int | None = None


def upgraded(old: format1.Document) -> Document:
    return Document(
        format=2,
        id=old.review_id,
        workspace=old.workspace,
        phase=_phase(old),
        write=Write(old.write.token, old.write.expected, old.write.changes) if old.write else None,
        token=old.settled_plan,
        changes=old.changes,
        dates=_dates(old.changes, old.reviewed),
        updated_at=old.updated_at,
        # An undo wrote its own time over that of the commit.
        settled_at=(old.completed_at or old.updated_at) if old.settled_plan else None,
        completed_at=old.completed_at,
        review=Review(
            consolidator_version=old.consolidator_version,
            header=old.header,
            source_revision=old.source_revision,
            ordinal=old.ordinal,
            draft=_draft(old.draft, redo=old.set_aside) if old.draft else None,
            reviewed=old.reviewed,
            held_back=[],
            outcome=Outcome(old.state, old.cause, old.detail) if old.state else None,
            attempt=old.attempt,
            usage=old.usage,
            furthest=old.furthest,
            paid_failures=old.paid_failures,
        ),
    )


def _phase(old: format1.Document) -> Phase:
    if old.write:
        return "UNDOING" if old.write.kind == "undo" else "COMMITTING"
    # Format 1 drafted a redo in the same document. Its replies go to the redo's own review.
    if old.set_aside:
        return "UNDONE" if old.changes else "IN_DOUBT"
    if old.draft:
        return "PLANNED" if old.draft.done == old.draft.total else "DRAFTING"
    if old.state == "no-change":
        return "NO_EVIDENCE" if old.cause == "no-evidence" else "NO_CHANGE"
    return "COMMITTED" if old.state == "committed" else "NEW"


def _draft(old: format1.Draft, *, redo: bool) -> Draft:
    """Format 1 kept only the sum of the replies, which serves as one."""
    answered = pack(unpack(old.turns)[: old.done])
    return Draft(
        plan_id=old.plan_id,
        turns=old.turns,
        total=old.total,
        expected=old.expected,
        done=old.done,
        replies=[Reply(answered, old.changes, 0, 0)] if answered else [],
        changes=old.changes,
        dates=_dates(old.changes, old.turns),
        held_back=[],
        cause=old.cause,
        redo=redo,
    )


def _dates(changes: list[Change], marks: str) -> dict[str, int]:
    """From when the cited turns began."""
    if not changes:
        return {}
    whole = ((mark.from_seq, mark.time.partition(".")[0]) for mark in unpack(marks))
    began = {seq: int(time) for seq, time in whole if time.isdecimal()}
    cited = {
        c.name: [began[e.from_seq] for e in c.evidence if e.from_seq in began] for c in changes
    }
    return {name: max(times) for name, times in cited.items() if times}
