"""What there is to do for a frozen Session, given its earlier reviews. No I/O."""

import secrets
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from anyio.from_thread import check_cancelled

from coldsnap.consolidation.changes import applied, empties
from coldsnap.consolidation.novelty import digest, mark_of, pack, unpack, unreviewed
from coldsnap.consolidation.packing import Packer
from coldsnap.consolidation.review import Draft, Review
from coldsnap.pipeline.evidence import project_evidence
from coldsnap.ports.clock import now
from coldsnap.ports.events import Event, EventLog
from coldsnap.ports.evidence import Turn
from coldsnap.ports.memory import MemoryRecord
from coldsnap.ports.plans import Cause, Plan, Preview
from coldsnap.ports.results import FrozenInput

# Or a few hours of timeouts would keep every waiting Session out of all later batches.
_FAILURES_COUNT_FOR_MS = 24 * 3600 * 1000


@dataclass(frozen=True)
class Situation:
    """`turns` are those of the review's draft. If `settled`, there is nothing to do."""

    review: Review
    records: tuple[MemoryRecord, ...]
    turns: tuple[Turn, ...] = ()
    reviewed_turns: int = 0
    settled: bool = False

    def preview(self, budget: int, max_parts: int) -> Preview:
        draft = None if self.settled else self.review.draft
        unsent = self.turns[draft.done :] if draft else ()
        records = applied(self.records, draft.changes if draft else ())
        sizes = Packer(budget).sizes(unsent, records, max_parts)
        return Preview(
            review_id=self.review.review_id,
            session_id=self.review.header.id,
            workspace_id=self.review.workspace.id,
            workspace_name=self.review.workspace.name,
            turns=len(unsent),
            reviewed_turns=self.reviewed_turns + len(self.turns) - len(unsent),
            records=len(records),
            requests=len(sizes or ()),
            request_bytes=sum(sizes or ()),
            too_large=sizes is None,
        )

    def plan(self, review: Review) -> Plan:
        """Of the review once it is settled, or its draft is complete."""
        draft = None if self.settled else review.draft
        changes = draft.changes if draft else ()
        cited = {(turn.from_seq, turn.to_seq) for change in changes for turn in change.evidence}
        return Plan(
            plan_id=draft.plan_id if draft else str(review.settled_plan),
            review_id=review.review_id,
            session_id=review.header.id,
            workspace_id=review.workspace.id,
            workspace_name=review.workspace.name,
            changes=changes,
            turns=tuple(turn for turn in self.turns if (turn.from_seq, turn.to_seq) in cited),
            empties_workspace=empties(self.records, changes),
            cause=no_change_cause(draft) if draft else review.cause,
            usage=review.usage,
            receipt=None if draft else review.receipt(),
        )


class _Interruptible(EventLog):
    """Lets a cancellation stop the projection of a long log."""

    def __iter__(self) -> Iterator[Event]:
        for position, event in enumerate(super().__iter__()):
            if position % 256 == 0:
                check_cancelled()
            yield event


def no_change_cause(draft: Draft) -> Cause | None:
    return None if draft.changes else draft.cause or "nothing-to-keep"


def assess(frozen: FrozenInput, history: Sequence[Review], redo: bool) -> Situation:
    """`history` is oldest first. Takes time in step with the log, and must run in a thread."""
    records = frozen.generation.records
    interruptible = frozen.model_copy(update={"events": _Interruptible(frozen.events.lines)})
    turns = project_evidence(interruptible).turns
    marks = [mark_of(turn, frozen.events) for turn in turns]
    compacted = any(turn.summaries for turn in turns)

    own = next((past for past in history if past.review_id == frozen.review_id), None)
    reviewed = "".join(past.reviewed for past in history)
    # Only a dry run meets an unfinished commit. A real run would finish it, and send nothing.
    reviewed += "".join(past.draft.turns for past in history if past.write and past.draft)
    new = unreviewed(marks, unpack(reviewed), compacted=compacted)
    last = next((past for past in reversed(history) if past.reviewed), None)
    redoing = False
    if redo and not new and last and last.set_aside:
        others = set(unreviewed(marks, unpack(last.reviewed), compacted=compacted))
        new, redoing = [position for position in range(len(marks)) if position not in others], True
    # Only a review that found no turns at all is not final: a later release may find some.
    if own and own.settled_plan and not (new and (redoing or not own.reviewed)):
        return Situation(own, records, reviewed_turns=len(turns), settled=True)

    latest = history[-1] if history else None
    draft = Draft(
        plan_id=f"plan-{secrets.token_hex(16)}",
        turns=pack(marks[position] for position in new),
        total=len(new),
        memory_digest=digest(repr([r.model_dump() for r in applied(records, ())])),
        expected=frozen.generation.revision,
        cause=None if new else "nothing-new" if turns else "no-evidence",
    )
    failures = furthest = 0
    if latest and latest.draft and latest.draft.turns == draft.turns:
        furthest = latest.furthest
        if now() - latest.updated_at < _FAILURES_COUNT_FOR_MS:
            failures = latest.paid_failures
        if latest.draft.memory_digest == draft.memory_digest:  # The same question: keep the answer.
            draft = latest.draft.model_copy(update={"expected": draft.expected})
    review = own or Review(
        review_id=frozen.review_id,
        consolidator_version=frozen.consolidator_version,
        header=frozen.header,
        source_revision=frozen.source_revision,
        workspace=frozen.workspace,
        ordinal=0,
    )
    ordinal = latest.ordinal + (latest is not own) if latest else 1
    return Situation(
        review.but(draft=draft, paid_failures=failures, furthest=furthest, ordinal=ordinal),
        records,
        turns=tuple(turns[position] for position in new),
        reviewed_turns=len(turns) - len(new),
    )
