"""The steps of one review in their order, under their locks. `Reviewer` documents each."""

import logging
from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial

from coldsnap.consolidation.budget import RequestBudget
from coldsnap.consolidation.drafting import Drafter, OnProgress, Supervisor
from coldsnap.consolidation.errors import ModelMissing, ReviewFailed, StalePlan
from coldsnap.consolidation.pending import PendingWork, Redo, find_new_turns
from coldsnap.consolidation.results import Plan, Preview, Receipt, receipt_of
from coldsnap.journal.changes import deletes_everything
from coldsnap.journal.entry import Entry, Write
from coldsnap.journal.review import MEMORY_MOVED, Draft, Outcome, Review
from coldsnap.journal.states import Phase
from coldsnap.journal.store import Journal
from coldsnap.memory.errors import ReviewNotFound
from coldsnap.memory.history import History, Support, forgotten_since, read_history
from coldsnap.memory.writer import MemoryWriter
from coldsnap.pipeline import Pipeline
from coldsnap.ports.errors import SessionRefused
from coldsnap.ports.events import EventLog
from coldsnap.ports.memory import Generation, MemoryRecord, Workspace
from coldsnap.ports.model import Model
from coldsnap.ports.results import FrozenInput
from coldsnap.runtime.telemetry import count, logger, span
from coldsnap.runtime.threads import run_blocking

_FAILURES = ("provider-failed", "invalid-proposal", "internal-error")
_log = logger("review")


@dataclass(frozen=True)
class Workflow:
    pipeline: Pipeline
    journal: Journal
    writer: MemoryWriter
    model: Model | None
    budget: RequestBudget
    max_parts: int
    supervisor: Supervisor | None = None

    def require_model(self) -> Model:
        if self.model is None:
            raise ModelMissing("this Reviewer has no model, so it cannot propose")
        return self.model

    async def freeze(self, session_id: str, workspace_id: str | None = None) -> FrozenInput:
        with span("freeze", session_id=session_id):
            frozen = await self.pipeline.consolidator.prepare(session_id)
        if workspace_id not in (None, frozen.workspace.id):
            raise SessionRefused("not-found", session_id)
        return frozen

    async def assess(self, frozen: FrozenInput, *, redo: Redo) -> PendingWork:
        reviews = await self.journal.of_session(frozen.workspace, frozen.header)
        new = await run_blocking(find_new_turns, frozen, reviews, redo)
        history = History(())
        if new.turns:
            records = frozen.generation.records
            history = await self._history(frozen.workspace, records, frozen.session_id, new.redo)
        return await run_blocking(
            lambda: PendingWork(new.said_after(history.barred_until), history)
        )

    async def _history(
        self, workspace: Workspace, records: Sequence[MemoryRecord], session_id: str, redo: bool
    ) -> History:
        def asked_for_again(entry: Entry) -> bool:
            own = isinstance(entry, Review) and entry.header.id == session_id
            return redo and own and entry.phase is Phase.UNDONE

        return await read_history(
            self.journal, self.writer, workspace, records, ignoring=asked_for_again
        )

    async def preview(self, pending: PendingWork) -> Preview:
        return await run_blocking(pending.preview, await self.budget.current(), self.max_parts)

    async def recover_session(self, session_id: str) -> None:
        """Before the freeze, which may refuse: a crashed commit does not need its Session."""
        for stored in await self.journal.unfinished():
            if stored.session_id == session_id:
                await self.writer.recover(stored.workspace_id)

    async def recover_workspace(self, workspace_id: str) -> None:
        if any(stored.workspace_id == workspace_id for stored in await self.journal.unfinished()):
            await self.writer.recover(workspace_id)

    async def propose(
        self, frozen: FrozenInput, *, redo: Redo, on_progress: OnProgress | None
    ) -> Plan:
        async with self.journal.session_lock(frozen.session_id):
            # The wait for the lock may have been long, and recovery may change memory.
            await self.recover_workspace(frozen.workspace.id)
            generation = await self.writer.read(frozen.workspace)
            await self.pipeline.consolidator.recheck(frozen)
            frozen = frozen.model_copy(update={"generation": generation})
            return await self.draft(await self.assess(frozen, redo=redo), on_progress)

    async def draft(self, pending: PendingWork, on_progress: OnProgress | None = None) -> Plan:
        """The caller has held the Session's lock since before `pending` was assessed."""
        review = pending.review
        if not review.is_open:
            return pending.plan(review)
        with span("propose", session_id=review.header.id, workspace_id=review.workspace.id):
            if review.phase is Phase.DRAFTING:  # No model is paid for what could not be kept.
                await self.writer.check(review.workspace)
            await self.journal.save(review)
            await self.journal.prune(pending.superseded())
            if review.phase is Phase.PLANNED:
                return pending.plan(review)
            await self._refuse_if_forgotten(review, pending.history)
            drafter = Drafter(
                pending,
                self.require_model(),
                self.journal,
                budget=self.budget,
                max_parts=self.max_parts,
                drift=partial(self._drift, review),
                supervisor=self.supervisor,
                on_progress=on_progress,
            )
            try:
                await drafter.run()
            except ReviewFailed as failure:
                _record(failure.receipt)
                raise
            return pending.plan(drafter.review)

    async def _refuse_if_forgotten(self, review: Review, history: History) -> None:
        """Or erased text would be sent, and stored again with the answer."""
        assert review.draft is not None
        revision, workspace = review.draft.expected, review.workspace
        if await forgotten_since(history, revision, self.journal, self.writer, workspace):
            failed = review.failed(Outcome("target-conflict", detail=MEMORY_MOVED))
            raise ReviewFailed(receipt_of(await self.journal.save(failed)))

    async def commit(self, plan: Plan, *, allow_empty: bool) -> Receipt:
        await self._planned(plan)  # So that a forged plan takes no lock.
        async with self.journal.session_lock(plan.session_id):
            return await self.apply(plan, allow_empty=allow_empty)

    async def apply(self, plan: Plan, *, allow_empty: bool) -> Receipt:
        """The caller holds the Session's lock."""
        with span("commit", review_id=plan.review_id, workspace_id=plan.workspace_id) as annotate:
            async with self.writer.locked(plan.workspace_id):
                review, draft = await self._planned(plan)
                if draft is None:
                    return receipt_of(review)
                ended = await self._without_a_write(review, draft, allow_empty)
                # If the locks were lost during those checks, another process's outcome stands.
                stored, _ = await self._planned(plan)
                if not stored.is_open:
                    return receipt_of(stored)
                if ended:
                    review = await self.journal.save(ended)
                else:
                    write = Write(draft.plan_id, draft.expected, draft.changes)
                    review, _ = await self.writer.commit(review, write)
            _record(receipt := receipt_of(review))
            annotate(state=receipt.state, cause=receipt.cause, changes=len(receipt.changes))
            return receipt

    async def _without_a_write(
        self, review: Review, draft: Draft, allow_empty: bool
    ) -> Review | None:
        """How the review ends, unless memory is to be written."""
        if drifted := await self._drift(review):
            return review.failed(drifted)
        generation = await self.writer.read(review.workspace)
        moved = draft.total and generation.revision != draft.expected
        if moved or await self._is_overtaken(review, draft, generation.records):
            return review.failed(Outcome("target-conflict", detail=MEMORY_MOVED))
        if not draft.changes:
            return review.kept_nothing()
        if deletes_everything(generation.records, draft.changes) and not allow_empty:
            return review.failed(Outcome("invalid-proposal", "empties-workspace"), paid=True)
        return None

    async def _drift(self, review: Review) -> Outcome | None:
        try:
            await self.pipeline.consolidator.recheck(_pin(review))
        except SessionRefused as refusal:
            what = "is live again" if refusal.code == "live" else "changed after it was frozen"
            return Outcome("source-changed", detail=f"the Session {what}")
        return None

    async def _is_overtaken(
        self, review: Review, draft: Draft, records: Sequence[MemoryRecord]
    ) -> bool:
        """The same records can have newer dates: said again, or changed and changed back."""
        if not draft.changes:
            return False
        history = await self._history(review.workspace, records, review.header.id, draft.redo)
        times = ((change, draft.dates.get(change.name)) for change in draft.changes)
        return any(history.forbids(change, Support(time, True, time)) for change, time in times)

    async def discard(self, plan: Plan) -> Receipt:
        await self._planned(plan)
        async with self.journal.session_lock(plan.session_id):
            await self.recover_session(plan.session_id)
            review, draft = await self._planned(plan)
            if draft:
                review = await self.journal.save(review.discarded())
            return receipt_of(review)

    async def _planned(self, plan: Plan) -> tuple[Review, Draft | None]:
        """The stored review of a plan, and its draft unless it is settled. Raises StalePlan."""
        if not isinstance(plan, Plan):
            raise TypeError(f"expected a Plan from propose(), not a {type(plan).__name__}")
        review = await self.journal.get(plan.review_id)
        if isinstance(review, Review) and (review.header.id, review.workspace.id) == (
            plan.session_id,
            plan.workspace_id,
        ):
            draft = review.draft
            if plan.plan_id == review.token and not review.is_open:
                return review, None
            if (
                draft
                and review.phase in (Phase.PLANNED, Phase.COMMITTING)
                and (draft.plan_id, draft.changes) == (plan.plan_id, plan.changes)
            ):
                return review, draft
        raise StalePlan("the plan was altered, discarded or replaced by a newer one; propose again")

    async def reviewed(self, review_id: str) -> Review:
        review = await self.journal.get(review_id)
        if not isinstance(review, Review) or review.outcome is None:
            raise ReviewNotFound(f"no review has the id {review_id!r}")
        return review

    async def undo(self, review_id: str) -> Receipt:
        review = await self.reviewed(review_id)
        # No Session lock, which a model call may hold: a committed review is only ever undone.
        async with self.writer.locked(review.workspace.id):
            return receipt_of(await self.writer.undo(await self.reviewed(review_id)))


def _record(receipt: Receipt) -> None:
    """Without its `detail` or the names of its changes, which are the model's words."""
    state, cause = receipt.state, receipt.cause
    count("reviews", state=state, cause=cause)
    _log.log(
        logging.WARNING if state in _FAILURES else logging.INFO,
        "Session %r: %s; changes=%d tokens=%d review=%s",
        receipt.session_id,
        f"{state} ({cause})" if cause else state,
        len(receipt.changes),
        receipt.usage.input_tokens + receipt.usage.output_tokens,
        receipt.review_id,
    )


def _pin(review: Review) -> FrozenInput:
    """Enough of the frozen input for `recheck`, so that a held plan keeps no log in memory."""
    return FrozenInput(
        review_id=review.id,
        consolidator_version=review.consolidator_version,
        session_id=review.header.id,
        header=review.header,
        source_revision=review.source_revision,
        events=EventLog(),
        workspace=review.workspace,
        generation=Generation(revision=""),
    )
