"""What there is to do for a frozen Session, given its earlier reviews. No I/O."""

import secrets
from collections.abc import Collection
from dataclasses import replace
from hashlib import sha256

from anyio.from_thread import check_cancelled

from coldsnap.consolidation.draft import DraftBuilder, Surroundings, newest
from coldsnap.consolidation.novelty import Exclusion, NewTurns
from coldsnap.consolidation.packing import Packer
from coldsnap.consolidation.prompt import Prompt
from coldsnap.consolidation.results import Plan, Preview, plan_of
from coldsnap.journal.changes import deletes_everything
from coldsnap.journal.history import SKEW_MS, History
from coldsnap.journal.queries import Barriers
from coldsnap.journal.review import READING, Cause, Draft, Review
from coldsnap.journal.states import Phase
from coldsnap.ports._internal.dates import to_date
from coldsnap.runtime.clock import now

# Or a few hours of timeouts would keep every waiting Session out of all later batches.
_FAILURES_COUNT_FOR_MS = 24 * 3600 * 1000


class PendingWork:
    """A review with the draft that stored replies give it. Making one may take long."""

    def __init__(
        self,
        new: NewTurns,
        history: History,
        barriers: Barriers,
        around: Surroundings,
        *,
        asks: bool | str,
        exclude: Collection[str],
    ) -> None:
        self.new, self.around, self._asks = new, around, asks
        self.history, self.barriers, self.exclude = history, barriers, frozenset(exclude)
        self._records = [
            r for r in new.frozen.generation.records if r.name not in history.resurrected
        ]
        self.latest = new.reviews[-1] if new.reviews else None
        self._earlier = self.latest.draft if self.latest else None
        self._plan_id = f"plan-{secrets.token_hex(16)}"
        self.builder = self._new_builder()
        self.review = new.settled or self._open_review()

    def draft(self) -> Draft:
        new, earlier = self.new, self._earlier
        cause: Cause = "nothing-new" if len(new.conversation) else "no-evidence"
        cause = "excluded" if new.excluded else cause
        draft = self.builder.draft(
            self._plan_id,
            new.frozen.generation.revision,
            cause=None if new.turns else cause,
            redo=new.redo,
            asks=self._asks,
        )
        # The same answer to the same question is the same plan, for whoever still holds it.
        if earlier and (earlier.turns, earlier.changes) == (draft.turns, draft.changes):
            return replace(draft, plan_id=earlier.plan_id)
        return draft

    @property
    def excluded(self) -> Exclusion | None:
        """Why nothing is sent, though there are new turns."""
        return None if self.new.turns else self.new.excluded

    @property
    def turn_ids(self) -> set[str]:
        return {each.span.id for each in self.new.turns if each.span.id}

    @property
    def clock_was_ahead(self) -> bool:
        """When the Workspace was forgotten. Were it behind now, the turns would be ahead too."""
        until, limit = self.barriers.forgotten_until, now() + SKEW_MS
        if until is None or until <= limit:
            return False
        said = newest(each.turn for each in self.new.conversation.turns)
        return said is not None and said <= limit

    @property
    def empties_workspace(self) -> bool:
        return deletes_everything(self._records, self.draft().changes)

    @property
    def refusal(self) -> str | None:
        """The cause, if the model's provider refused what would be sent again.

        A write that adds no turn changes nothing. Refused memory is tried once it has changed.
        """
        outcome, earlier = self.latest.outcome if self.latest else None, self._earlier
        if outcome is None or earlier is None or self.review.phase is not Phase.DRAFTING:
            return None
        if outcome.cause == "content-refused" and earlier.turns == self.draft().turns:
            return outcome.cause
        if outcome.cause == "memory-refused" and earlier.expected == self.draft().expected:
            return outcome.cause
        return None

    def preview(self, budget: int, max_parts: int, prompt: Prompt) -> Preview:
        builder, packer = self._new_builder(), Packer(budget, prompt)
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
            reviewed_turns=len(self.new.conversation) - len(unsent),
            records=records,
            requests=len(sizes),
            request_bytes=sum(sizes),
            too_large=too_large,
            date=to_date(newest(each.turn for each in self.new.turns)),
        )

    def plan(self, review: Review) -> Plan:
        """Of the review once it is settled, or its draft is complete."""
        plan = plan_of(review)
        changes = (*plan.changes, *plan.held_back_changes)
        cited = {turn.from_seq for change in changes for turn in change.evidence}
        turns = tuple(each.turn for each in self.new.turns if each.turn.from_seq in cited)
        empties = deletes_everything(self._records, plan.changes)
        return plan.model_copy(update={"turns": turns, "empties_workspace": empties})

    def superseded(self) -> list[Review]:
        """The reviews that say nothing once this one is stored. The last plan may still be held."""
        others = [r for r in self.new.reviews if r.id != self.review.id]
        others = [each for each in others if each.phase is not Phase.FORGOTTEN]
        plans = [each for each in others if each.draft and each.draft.done == each.draft.total > 0]
        return [each for each in others if not (each.reviewed or each.write or each in plans[-1:])]

    def _new_builder(self) -> DraftBuilder:
        builder = DraftBuilder(
            self.new.turns, self._records, self.history, self.around, self.new.redo
        )
        builder.reuse(self._earlier.replies if self._earlier else (), self.new.conversation)
        return builder

    def _open_review(self) -> Review:
        frozen, own, latest = self.new.frozen, self.new.own, self.latest
        ordinal = latest.ordinal + 1 if latest else 1
        if own and own[-1].is_open:
            review = own[-1]
            ordinal -= review is latest
        else:
            # A review lands once. Another of the same revision needs an id that `undo` can tell.
            again = sha256(f"{frozen.review_id} {ordinal}".encode()).hexdigest()
            taken = own or any(each.id == frozen.review_id for each in self.new.reviews)
            review = Review(
                id=f"review-{again}" if taken else frozen.review_id,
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
        review = replace(review, waiting=bool(latest and latest.waiting))
        review = replace(review, said_after=self.new.said_after, reading=READING)
        return replace(review, has_excluded=bool(self.new.excluded)).drafted(draft)
