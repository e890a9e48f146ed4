"""What there is to do for a frozen Session, given its earlier reviews. No I/O."""

import secrets
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from hashlib import sha256
from typing import Literal

from anyio.from_thread import check_cancelled

from coldsnap.consolidation.draft import DraftBuilder
from coldsnap.consolidation.novelty import Conversation, MarkedTurn
from coldsnap.consolidation.packing import Packer
from coldsnap.consolidation.results import Plan, Preview, receipt_of
from coldsnap.consolidation.support import newest
from coldsnap.evidence.projection import read_turns
from coldsnap.journal.changes import deletes_everything
from coldsnap.journal.review import Cause, Draft, Review
from coldsnap.journal.states import Phase
from coldsnap.memory.history import History
from coldsnap.ports._internal.dates import to_date, to_time
from coldsnap.ports.events import Event, EventLog
from coldsnap.ports.results import FrozenInput
from coldsnap.runtime.clock import now

# True: the turns of undone reviews, if no turn is new. "all": every turn.
Redo = bool | Literal["all"]

# Or a few hours of timeouts would keep every waiting Session out of all later batches.
_FAILURES_COUNT_FOR_MS = 24 * 3600 * 1000


@dataclass(frozen=True)
class NewTurns:
    """`reviews` are all of the Session's, oldest first. `own` are those of this revision."""

    frozen: FrozenInput
    conversation: Conversation
    turns: Sequence[MarkedTurn]
    reviews: Sequence[Review]
    own: Sequence[Review]
    redo: bool

    @property
    def settled(self) -> Review | None:
        """The review that has left nothing to do, if there is one."""
        closed = [review for review in self.own if not review.is_open]
        return closed[-1] if closed and not self.turns else None

    def said_after(self, forgotten_until: int | None) -> "NewTurns":
        """Without turns that may be older, and without summaries, which may retell them."""
        if forgotten_until is None:
            return self
        later = [
            each.keeping([text for text in each.texts if text.role != "summary"])
            for each in self.turns
            if (turn := each.turn).date and to_time(turn.date) > forgotten_until
            if turn.user or turn.answers or turn.assistant_final or not turn.summaries
        ]
        return replace(self, turns=later)


def find_new_turns(frozen: FrozenInput, reviews: Sequence[Review], redo: Redo) -> NewTurns:
    """Takes time in step with the log, and must run in a thread."""
    interruptible = frozen.model_copy(update={"events": _Interruptible(frozen.events.lines)})
    conversation = Conversation(read_turns(interruptible), frozen.events)
    reviewed = "".join(review.reviewed for review in reviews)
    # Only a dry run meets an unfinished commit. A real run would finish it, and send nothing.
    reviewed += "".join(each.draft.turns for each in reviews if each.write and each.draft)
    turns = conversation.to_send(reviewed)
    again: set[int] = set()
    if redo == "all":
        again = set(range(len(conversation)))
    elif redo and not turns:
        for review in reviews:
            if review.set_aside or again:
                covered = conversation.covered_by(review.reviewed)
                again = again | covered if review.set_aside else again - covered
    if again:
        forgotten = "".join(each.reviewed for each in reviews if each.phase is Phase.FORGOTTEN)
        again -= conversation.covered_by(forgotten)
        turns = conversation.to_send(reviewed, again)
    this = (frozen.source_revision, frozen.consolidator_version, frozen.workspace.id)
    own = [
        review
        for review in reviews
        if (review.source_revision, review.consolidator_version, review.workspace.id) == this
    ]
    barred = (each.forgotten_until or 0 for each in reviews if each.bars_turns)
    new = NewTurns(frozen, conversation, turns, reviews, own, redo=bool(again))
    return new.said_after(max(barred, default=None))


class _Interruptible(EventLog):
    """Lets a cancellation stop the projection of a long log."""

    def __iter__(self) -> Iterator[Event]:
        for position, event in enumerate(super().__iter__()):
            if position % 256 == 0:
                check_cancelled()
            yield event


class PendingWork:
    """A review with the draft that stored replies give it. Making one may take long."""

    def __init__(self, new: NewTurns, history: History) -> None:
        self._new = new
        self.history = history
        self._records = new.frozen.generation.records
        self.latest = new.reviews[-1] if new.reviews else None
        self._earlier = self.latest.draft if self.latest else None
        self._plan_id = f"plan-{secrets.token_hex(16)}"
        self.builder = self._new_builder()
        self.review = new.settled or self._open_review()

    def draft(self) -> Draft:
        new, earlier = self._new, self._earlier
        cause: Cause = "nothing-new" if len(new.conversation) else "no-evidence"
        draft = self.builder.draft(
            self._plan_id,
            new.frozen.generation.revision,
            cause=None if new.turns else cause,
            redo=new.redo,
        )
        # The same answer to the same question is the same plan, for whoever still holds it.
        if earlier and (earlier.turns, earlier.changes) == (draft.turns, draft.changes):
            return replace(draft, plan_id=earlier.plan_id)
        return draft

    @property
    def empties_workspace(self) -> bool:
        return deletes_everything(self._records, self.draft().changes)

    def preview(self, budget: int, max_parts: int) -> Preview:
        builder, packer = self._new_builder(), Packer(budget)
        records = len(builder.records)
        sizes: list[int] = []
        unsent: set[int] = set()
        too_large = False
        while not builder.complete:
            check_cancelled()
            if len(sizes) < max_parts:
                part = builder.next_part(packer)
                turns = list(part.turns)
                sizes.append(part.size)
            else:
                turns, too_large = builder.unsent(), True
            unsent.update(turn.from_seq for turn in turns)
            builder.add(turns, ())
        return Preview(
            review_id=self.review.id,
            session_id=self.review.header.id,
            workspace_id=self.review.workspace.id,
            workspace_name=self.review.workspace.name,
            turns=len(unsent),
            reviewed_turns=len(self._new.conversation) - len(unsent),
            records=records,
            requests=len(sizes),
            request_bytes=sum(sizes),
            too_large=too_large,
            date=to_date(newest(each.turn for each in self._new.turns)),
        )

    def plan(self, review: Review) -> Plan:
        """Of the review once it is settled, or its draft is complete."""
        draft = review.draft if review.is_open else None
        changes = draft.changes if draft else ()
        cited = {turn.from_seq for change in changes for turn in change.evidence}
        return Plan(
            plan_id=draft.plan_id if draft else str(review.token),
            review_id=review.id,
            session_id=review.header.id,
            workspace_id=review.workspace.id,
            workspace_name=review.workspace.name,
            changes=changes,
            held_back=draft.held_back if draft else (),
            turns=tuple(each.turn for each in self._new.turns if each.turn.from_seq in cited),
            empties_workspace=deletes_everything(self._records, changes),
            cause=draft.no_change_cause if draft else receipt_of(review).cause,
            usage=review.usage,
            receipt=None if draft else receipt_of(review),
        )

    def superseded(self) -> list[Review]:
        """The reviews that say nothing once this one is stored. The last plan may still be held."""
        others = [r for r in self._new.reviews if r.id != self.review.id and not r.bars_turns]
        plans = [each for each in others if each.draft and each.draft.done == each.draft.total > 0]
        return [each for each in others if not (each.reviewed or each.write or each in plans[-1:])]

    def _new_builder(self) -> DraftBuilder:
        builder = DraftBuilder(self._new.turns, self._records, self.history)
        builder.reuse(self._earlier.replies if self._earlier else (), self._new.conversation)
        return builder

    def _open_review(self) -> Review:
        frozen, own, latest = self._new.frozen, self._new.own, self.latest
        ordinal = latest.ordinal + 1 if latest else 1
        if own and own[-1].is_open:
            review = own[-1]
            ordinal -= review is latest
        else:
            # A review lands once. Another of the same revision needs an id that `undo` can tell.
            again = sha256(f"{frozen.review_id} {ordinal}".encode()).hexdigest()
            review = Review(
                id=f"review-{again}" if own else frozen.review_id,
                consolidator_version=frozen.consolidator_version,
                header=frozen.header,
                source_revision=frozen.source_revision,
                workspace=frozen.workspace,
                attempt=own[-1].attempt if own else 0,
            )
        draft = self.draft()
        failures = furthest = 0
        if latest and self._earlier and self._earlier.turns == draft.turns:
            furthest = latest.furthest
            if abs(now() - latest.updated_at) < _FAILURES_COUNT_FOR_MS:  # A clock can go back.
                failures = latest.paid_failures
        review = replace(review, paid_failures=failures, furthest=furthest, ordinal=ordinal)
        return review.drafted(draft)
