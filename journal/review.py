"""A review: an entry whose changes a model drafts from one revision of one Session. No I/O."""

from collections.abc import Mapping, Set
from dataclasses import dataclass, field, replace
from typing import Literal, Self

from coldsnap.journal.changes import Change
from coldsnap.journal.entry import Entry, Write
from coldsnap.journal.states import Phase, Trigger, allows
from coldsnap.ports.errors import ColdsnapError, TargetConflict
from coldsnap.ports.model import FailureCause, Usage
from coldsnap.ports.sessions import SessionHeader
from coldsnap.runtime.clock import now

ReceiptState = Literal[
    "committing",
    "committed",
    "no-change",
    "undone",
    "cancelled",
    "source-changed",
    "target-conflict",
    "invalid-proposal",
    "provider-failed",
    "evidence-too-large",
    "internal-error",
    "forgotten",
]

Cause = Literal[
    "no-evidence",
    "nothing-new",
    "nothing-to-keep",
    "discarded",
    "empties-workspace",
    "in-doubt",
    FailureCause,
]

MEMORY_MOVED = "the Workspace's memory changed after the Session was frozen"

_DETAILS: dict[Cause | None, str] = {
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


@dataclass(frozen=True)
class Outcome:
    """How an attempt ended."""

    state: ReceiptState
    cause: Cause | None = None
    detail: str = ""


@dataclass(frozen=True)
class Reply:
    """What the model proposed for some turns, before the rules of time. It is what was paid for.

    It begins at `start` in the first turn, and ends at `end` in the last, or with it if that is 0.
    """

    turns: str
    changes: tuple[Change, ...]
    start: int = 0
    end: int = 0


@dataclass(frozen=True)
class Draft:
    """What the `replies` make of the first `done` of `total` turns, at the revision `expected`.

    `held_back` names the records whose proposed change the rules of time forbid.
    """

    plan_id: str
    turns: str
    total: int
    expected: str
    done: int = 0
    replies: tuple[Reply, ...] = ()
    changes: tuple[Change, ...] = ()
    dates: Mapping[str, int] = field(default_factory=dict)
    held_back: tuple[str, ...] = ()
    cause: Cause | None = None
    redo: bool = False

    @property
    def complete(self) -> bool:
        return self.done == self.total

    @property
    def names(self) -> set[str]:
        """Of every record that it mentions."""
        proposed = (change for reply in self.replies for change in reply.changes)
        return {*self.dates, *self.held_back, *(each.name for each in (*self.changes, *proposed))}

    @property
    def no_change_cause(self) -> Cause | None:
        return None if self.changes else self.cause or "nothing-to-keep"


@dataclass(frozen=True, kw_only=True)
class Review(Entry):
    """`token` is the id of the plan that settled it, and `reviewed` marks that plan's turns."""

    consolidator_version: str
    header: SessionHeader
    source_revision: str
    # The order of a Session's reviews, which the clock cannot be trusted with.
    ordinal: int = 0
    draft: Draft | None = None
    reviewed: str = ""
    held_back: tuple[str, ...] = ()
    outcome: Outcome | None = None
    attempt: int = 0
    usage: Usage = field(default_factory=Usage)
    # The most of these turns that any draft has done, and the failures paid for since then.
    furthest: int = 0
    paid_failures: int = 0

    @property
    def set_aside(self) -> bool:
        """Its turns left nothing in memory, and are offered again to a caller who asks."""
        return self.phase in (Phase.UNDONE, Phase.IN_DOUBT)

    @property
    def names(self) -> set[str]:
        return {*super().names, *self.held_back, *(self.draft.names if self.draft else ())}

    @property
    def is_open(self) -> bool:
        return allows(self.phase, Trigger.DRAFT)

    def drafted(self, draft: Draft) -> Self:
        return self._after(Trigger.PLAN if draft.complete else Trigger.DRAFT, draft=draft)

    def charged(self, usage: Usage) -> Self:
        return replace(self, usage=self.usage + usage)

    def answered(self, draft: Draft) -> Self:
        review = self.drafted(draft)
        if draft.done > self.furthest:
            return replace(review, furthest=draft.done, paid_failures=0)
        return review

    def failed(self, outcome: Outcome, *, paid: bool = False) -> Self:
        """The draft stays, so that a retry need not pay for it."""
        review = self._after(Trigger.FAIL, write=None, paid_failures=self.paid_failures + paid)
        return self._attempt_ended(review, outcome)

    def discarded(self) -> Self:
        review = self._after(Trigger.DISCARD, draft=None)
        return self._attempt_ended(review, Outcome("cancelled", "discarded"))

    def kept_nothing(self) -> Self:
        assert self.draft is not None
        cause = self.draft.no_change_cause
        event = Trigger.FIND_NO_TURNS if cause == "no-evidence" else Trigger.KEEP_NOTHING
        return self._settled(self._after(event, changes=()), Outcome("no-change", cause))

    def committing(self, write: Write) -> Self:
        review = super().committing(write)
        return replace(review, outcome=Outcome("committing"), attempt=self.attempt + 1)

    def landed(self) -> Self:
        if self.phase is Phase.UNDOING:
            return replace(super().landed(), outcome=Outcome("undone"))
        return self._settled(super().landed(), Outcome("committed"))

    def missed(self, error: ColdsnapError) -> Self:
        if self.phase is Phase.UNDOING:
            return super().missed(error)
        if isinstance(error, TargetConflict):
            return self.failed(Outcome("target-conflict", detail=MEMORY_MOVED))
        return self.failed(Outcome("internal-error", detail=str(error)), paid=True)

    def lost_track(self) -> Self:
        if self.phase is Phase.UNDOING:
            return super().lost_track()
        review = replace(super().lost_track(), changes=())
        return self._settled(review, Outcome("internal-error", "in-doubt"))

    def without(self, names: Set[str]) -> Self:
        """A draft that names one of them goes whole, since its other replies may build on that."""
        review, draft, outcome = super().without(names), self.draft, self.outcome
        if outcome and any(name in outcome.detail for name in names):
            review = replace(review, outcome=replace(outcome, detail=""))
        if draft and not names.isdisjoint(draft.names):
            review = review._after(Trigger.DISCARD, draft=None)
        return replace(review, held_back=tuple(n for n in self.held_back if n not in names))

    def forgotten(self) -> Self:
        reviewed = self.reviewed + (self.draft.turns if self.draft else "")
        return replace(
            super().forgotten(),
            draft=None,
            reviewed=reviewed,
            held_back=(),
            outcome=Outcome("forgotten"),
        )

    def _settled(self, review: Self, outcome: Outcome) -> Self:
        """The draft is spent: it can never be applied again, and its turns count as reviewed."""
        assert self.draft is not None
        review = replace(
            review,
            draft=None,
            paid_failures=0,
            token=self.draft.plan_id,
            reviewed=self.reviewed + self.draft.turns,
            dates=self.draft.dates,
            held_back=self.draft.held_back,
            settled_at=now(),
        )
        return self._attempt_ended(review, outcome)

    def _attempt_ended(self, review: Self, outcome: Outcome) -> Self:
        detail = _DETAILS.get(outcome.cause, outcome.detail)
        if review.held_back:
            names = ", ".join(review.held_back)
            detail = f"not changed, because something newer was said or done: {names}"
        return replace(
            review,
            outcome=replace(outcome, detail=detail),
            attempt=self.attempt + (self.phase is not Phase.COMMITTING),  # Counted as it began.
            completed_at=now(),
        )
