"""The stored form of a review, and every step that it can take. No I/O.

    propose:  draft grows part by part ──▶ complete draft (the plan)
    commit:   write is stored ──▶ memory is swapped ──▶ settled
    undo:     write is stored ──▶ memory is swapped ──▶ undone

A draft is what has been paid for. A stored `write` means that memory may or may not have been
swapped, and whoever next holds the Workspace's lock finds out.
"""

from typing import Any, Literal, Self

from coldsnap.consolidation.novelty import PackedMarks
from coldsnap.ports.base import WireValue
from coldsnap.ports.clock import now
from coldsnap.ports.memory import Workspace
from coldsnap.ports.model import Usage
from coldsnap.ports.plans import Cause, Change, Receipt, ReceiptState
from coldsnap.ports.sessions import SessionHeader

FORMAT = 1

_DETAILS: dict[Cause, str] = {
    "no-evidence": "the Session has no turns of its own yet, so no model was asked",
    "nothing-new": "every turn was reviewed before, so no model was asked",
    "nothing-to-keep": "the model found nothing worth changing",
    "discarded": "the plan was discarded",
    "empties-workspace": (
        "the plan would delete every record of the Workspace; "
        "permit that with --allow-empty or allow_empty=True"
    ),
    "in-doubt": (
        "a commit was interrupted, and the memory store cannot tell whether it landed; "
        "it is not repeated unless you ask for this Session to be reviewed again"
    ),
}


class Draft(WireValue):
    """What came of the first `done` of `total` turns, given the records of `memory_digest`."""

    plan_id: str
    turns: PackedMarks
    total: int
    memory_digest: str
    expected: str
    done: int = 0
    changes: tuple[Change, ...] = ()
    cause: Cause | None = None

    @property
    def complete(self) -> bool:
        return self.done == self.total


class Write(WireValue):
    """A swap of memory whose outcome is not recorded yet."""

    kind: Literal["commit", "undo"]
    token: str
    expected: str
    changes: tuple[Change, ...]


class Review(WireValue):
    """Everything about one revision of one Session."""

    format: Literal[1] = 1
    review_id: str
    consolidator_version: str
    header: SessionHeader
    source_revision: str
    workspace: Workspace
    # The order of a Session's reviews, which the clock cannot be trusted with.
    ordinal: int
    updated_at: int = 0
    usage: Usage = Usage()

    state: ReceiptState | None = None
    attempt: int = 0
    cause: Cause | None = None
    detail: str = ""
    completed_at: int | None = None
    # The most of these turns that any draft has done, and the attempts paid in vain since then.
    furthest: int = 0
    paid_failures: int = 0

    draft: Draft | None = None
    write: Write | None = None

    settled_plan: str | None = None
    reviewed: PackedMarks = ""
    changes: tuple[Change, ...] = ()
    # Undone or in doubt: its turns are offered again only to a caller who asks for that.
    set_aside: bool = False

    def but(self, **fields: Any) -> Self:
        return self.model_copy(update={**fields, "updated_at": now()})

    def ended(self, state: ReceiptState, cause: Cause | None = None, detail: str = "") -> Self:
        """The present attempt is over. Its draft stays, so that a retry need not pay for it."""
        return self.but(
            state=state,
            cause=cause,
            detail=_DETAILS[cause] if cause else detail,
            attempt=self.attempt + (self.state != "committing"),
            completed_at=now(),
            write=None,
        )

    def wasted(self) -> Self:
        return self.but(paid_failures=self.paid_failures + 1)

    def writing(self, write: Write) -> Self:
        if write.kind == "undo":
            return self.but(write=write)
        return self.but(
            write=write,
            state="committing",
            attempt=self.attempt + 1,
            cause=None,
            detail="",
            completed_at=None,
        )

    def settled(self, state: ReceiptState, cause: Cause | None = None) -> Self:
        """The draft is spent: it can never be applied again, and its turns count as reviewed."""
        assert self.draft is not None
        return self.ended(state, cause).but(
            draft=None,
            paid_failures=0,
            settled_plan=self.draft.plan_id,
            reviewed=self.draft.turns,
            changes=self.draft.changes if state == "committed" else (),
            set_aside=cause == "in-doubt",
        )

    def undone(self) -> Self:
        return self.but(state="undone", write=None, set_aside=True, completed_at=now())

    def receipt(self) -> Receipt:
        assert self.state is not None
        return Receipt(
            review_id=self.review_id,
            session_id=self.header.id,
            workspace_id=self.workspace.id,
            state=self.state,
            attempt=self.attempt,
            cause=self.cause,
            detail=self.detail,
            changes=self.changes if self.state in ("committed", "undone") else (),
            usage=self.usage,
            completed_at=self.completed_at,
        )
