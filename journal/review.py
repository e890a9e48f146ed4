"""A review: an entry whose changes a model drafts from one revision of one Session. No I/O."""

import secrets
from collections.abc import Callable, Iterable, Mapping, Sequence, Set
from dataclasses import dataclass, field, replace
from typing import Literal, Self

from coldsnap.journal.changes import Change, merged
from coldsnap.journal.entry import Entry, Write
from coldsnap.journal.states import Phase, Trigger, allows
from coldsnap.ports.errors import ColdsnapError, TargetConflict
from coldsnap.ports.memory import MemoryRecord
from coldsnap.ports.model import FailureCause, Usage
from coldsnap.ports.sessions import SessionHeader
from coldsnap.runtime.clock import now

ReceiptState = Literal[
    "committing",
    "committed",
    "no-change",
    "undone",
    "declined",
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
    "excluded",
    "nothing-to-keep",
    "held-back",
    "discarded",
    "empties-workspace",
    "in-doubt",
    "memory-refused",
    FailureCause,
]

# True: the turns of undone reviews, if no turn is new. "all": every turn.
Redo = bool | Literal["all"]

MEMORY_MOVED = "the Workspace's memory changed after the Session was frozen"

_DETAILS: dict[Cause | None, str] = {
    "no-evidence": "the Session has no turns of its own yet, so no model was asked",
    "nothing-new": "every turn was reviewed before, so no model was asked",
    "excluded": "its new turns are in an excluded directory, so no model was asked",
    "nothing-to-keep": "the model found nothing worth changing",
    "held-back": "all that the model proposed would undo something newer",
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
class Withheld:
    """A change that was proposed and not made, and the date of the turns that it rests on."""

    change: Change
    time: int | None


@dataclass(frozen=True)
class Draft:
    """What the `replies` make of the first `done` of `total` turns, at the revision `expected`.

    `held_back` names the records whose proposed change the rules of time forbid, and `withheld`
    has those changes. If it `asks`, the plan is for a person to answer; with "hold", until it
    has landed.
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
    redo: bool | str = False
    withheld: tuple[Withheld, ...] = ()
    asks: bool | str = False
    restated: Mapping[str, bool] = field(default_factory=dict)

    @property
    def complete(self) -> bool:
        return self.done == self.total

    @property
    def names(self) -> set[str]:
        """Of every record that it mentions."""
        proposed = (change for reply in self.replies for change in reply.changes)
        return {
            *self.dates,
            *self.restated,
            *self.held_back,
            *(each.name for each in (*self.changes, *proposed)),
        }

    @property
    def no_change_cause(self) -> Cause | None:
        return None if self.changes else self.cause or "nothing-to-keep"


# Raise it when more of a log counts as evidence. Each reviewed Session is then read once more.
READING = 1


@dataclass(frozen=True, kw_only=True)
class Review(Entry):
    """`token` is the id of the plan that settled it, and `reviewed` marks that plan's turns.

    While it is `waiting` for a person's answer, no unattended run commits it.
    """

    consolidator_version: str
    header: SessionHeader
    source_revision: str
    # The order of a Session's reviews, which the clock cannot be trusted with.
    ordinal: int = 0
    draft: Draft | None = None
    reviewed: str = ""
    held_back: tuple[str, ...] = ()
    withheld: tuple[Withheld, ...] = ()
    declined: tuple[Withheld, ...] = ()
    waiting: bool = False
    outcome: Outcome | None = None
    attempt: int = 0
    usage: Usage = field(default_factory=Usage)
    # The most of these turns that any draft has done, and the failures paid for since then.
    furthest: int = 0
    paid_failures: int = 0
    # Turns were left out that are still to review once they are no longer excluded.
    has_excluded: bool = False
    # Set if it left out the turns until then, so that it does not settle its revision.
    said_after: int | None = None
    # The `READING` under which its revision was last found to hold nothing more.
    reading: int = 0

    @property
    def set_aside(self) -> bool:
        """Its turns left nothing in memory, and are offered again to a caller who asks."""
        return self.phase in (Phase.UNDONE, Phase.IN_DOUBT)

    @property
    def names(self) -> set[str]:
        drafted = self.draft.names if self.draft else ()
        return {*super().names, *self.held_back, *drafted, *(e.change.name for e in self.declined)}

    @property
    def is_open(self) -> bool:
        return allows(self.phase, Trigger.DRAFT)

    def drafted(self, draft: Draft) -> Self:
        if not draft.complete:
            return self._after(Trigger.DRAFT, draft=draft)
        waiting = bool(draft.changes and (self.waiting or draft.asks))
        return self._after(Trigger.PLAN, draft=draft, waiting=waiting)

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

    def approved(self, names: Set[str], records: Mapping[str, MemoryRecord]) -> Self:
        """With only these changes, held-back ones too. The plan's others are declined."""
        assert self.draft is not None
        draft = self.draft
        refused = {change.name: change for change in draft.changes if change.name not in names}
        accepted = overriding(draft.withheld, names, records)
        changes = [change for change in draft.changes if change.name in names]
        draft = replace(
            draft,
            changes=merged(changes, accepted),
            dates={name: time for name, time in draft.dates.items() if name not in refused}
            | {change.name: now() for change in accepted},
            held_back=tuple(name for name in draft.held_back if name not in names),
            withheld=tuple(each for each in draft.withheld if each.change.name not in names),
        )
        dates = self.draft.dates
        declined = tuple(Withheld(change, dates.get(name)) for name, change in refused.items())
        return replace(self, draft=draft, declined=declined)

    def accepting(self, changes: Sequence[Change], revision: str) -> "Review":
        """Another review of its turns, whose plan is to make changes that this one held back."""
        key, dates = f"review-{secrets.token_hex(32)}", {change.name: now() for change in changes}
        draft = Draft(key, self.reviewed, 0, revision, changes=tuple(changes), dates=dates)
        review = Review(
            id=key,
            workspace=self.workspace,
            consolidator_version=self.consolidator_version,
            header=self.header,
            source_revision=self.source_revision,
            ordinal=self.ordinal,
            reading=self.reading,
        )
        return review.drafted(draft)

    def refused(self) -> Self:
        """The turns are settled, and every change is declined."""
        review = self.approved(frozenset(), {})
        return review._settled(review._after(Trigger.DECLINE, changes=()), Outcome("declined"))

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
        review = replace(self, declined=())  # The plan waits, and is answered afresh.
        if isinstance(error, TargetConflict):
            return review.failed(Outcome("target-conflict", detail=MEMORY_MOVED))
        return review.failed(Outcome("internal-error", detail=str(error)), paid=True)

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
        return review.without_withheld(lambda change: change.name in names, names)

    def without_withheld(self, goes: Callable[[Change], bool], names: Set[str]) -> Self:
        """With no trace of these changes that were not made, nor of these names among them."""
        gone = {*names, *(each.change.name for each in self.withheld if goes(each.change))}
        outcome = self.outcome
        if outcome and not gone.isdisjoint(self.held_back):
            outcome = replace(outcome, detail="")
        return replace(
            self,
            outcome=outcome,
            held_back=tuple(name for name in self.held_back if name not in gone),
            withheld=tuple(each for each in self.withheld if each.change.name not in gone),
            declined=tuple(each for each in self.declined if not goes(each.change)),
        )

    def forgotten(self) -> Self:
        reviewed = self.reviewed + (self.draft.turns if self.draft else "")
        return replace(
            super().forgotten(),
            draft=None,
            reviewed=reviewed,
            held_back=(),
            withheld=(),
            declined=(),
            waiting=False,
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
            restated=self.draft.restated,
            held_back=self.draft.held_back,
            withheld=self.draft.withheld,
            waiting=False,
            settled_at=now(),
        )
        return self._attempt_ended(review, outcome)

    def _attempt_ended(self, review: Self, outcome: Outcome) -> Self:
        detail = _DETAILS.get(outcome.cause, outcome.detail)
        if review.held_back:
            names = ", ".join(review.held_back)
            detail = (
                f"not changed, because {why_held_back(e.change for e in review.withheld)}: {names}"
            )
        return replace(
            review,
            outcome=replace(outcome, detail=detail),
            attempt=self.attempt + (self.phase is not Phase.COMMITTING),  # Counted as it began.
            completed_at=now(),
        )


def why_held_back(changes: Iterable[Change]) -> str:
    outranked = ", or an observation cannot overrule you" * any(each.observed for each in changes)
    return f"something newer was said or done{outranked}"


def overriding(
    withheld: Iterable[Withheld], names: Set[str], records: Mapping[str, MemoryRecord]
) -> list[Change]:
    """The held-back changes with these names, as they apply to the records of today."""
    named = (each.change for each in withheld if each.change.name in names)
    changes = (change.model_copy(update={"before": records.get(change.name)}) for change in named)
    return [change for change in changes if change.before != change.after]
