"""The steps of one review in their order, under their locks. `Reviewer` documents each."""

from dataclasses import dataclass

from coldsnap.consolidation.archive import Archive
from coldsnap.consolidation.changes import empties
from coldsnap.consolidation.drafting import Drafter, OnProgress
from coldsnap.consolidation.landing import MEMORY_MOVED, Landing
from coldsnap.consolidation.review import Draft, Review
from coldsnap.consolidation.situation import Situation, assess, no_change_cause
from coldsnap.pipeline import Pipeline
from coldsnap.ports.errors import SessionRefused
from coldsnap.ports.events import EventLog
from coldsnap.ports.memory import Generation
from coldsnap.ports.model import Model
from coldsnap.ports.plans import Plan, Preview, Receipt
from coldsnap.ports.results import FrozenInput
from coldsnap.ports.review_errors import ModelMissing, NothingToUndo, ReviewNotFound, StalePlan
from coldsnap.ports.threads import run_blocking


@dataclass(frozen=True)
class Workflow:
    pipeline: Pipeline
    archive: Archive
    landing: Landing
    model: Model | None
    budget: int
    max_parts: int

    def require_model(self) -> Model:
        if self.model is None:
            raise ModelMissing("this Reviewer has no model, so it cannot propose")
        return self.model

    async def freeze(self, session_id: str, workspace_id: str | None = None) -> FrozenInput:
        frozen = await self.pipeline.consolidator.prepare(session_id)
        if workspace_id not in (None, frozen.workspace.id):
            raise SessionRefused("not-found", session_id)
        return frozen

    async def assess(self, frozen: FrozenInput, *, redo: bool) -> Situation:
        history = await self.archive.of_session(frozen.workspace.id, frozen.session_id)
        return await run_blocking(assess, frozen, history, redo)

    async def preview(self, situation: Situation) -> Preview:
        return await run_blocking(situation.preview, self.budget, self.max_parts)

    async def recover_session(self, session_id: str) -> None:
        """Before the freeze, which may refuse: a crashed commit does not need its Session."""
        for stored in await self.archive.unfinished():
            if stored.session_id == session_id:
                await self.landing.recover(stored.workspace_id)

    async def propose(
        self, frozen: FrozenInput, *, redo: bool, on_progress: OnProgress | None
    ) -> Plan:
        workspace = frozen.workspace
        async with self.archive.session_lock(frozen.session_id):
            # The wait for the lock may have been long, and recovery may change memory.
            async with self.archive.workspace_lock(workspace.id):
                await self.landing.recover_locked(workspace.id)
                generation = await self.landing.read(workspace)
            await self.pipeline.consolidator.recheck(frozen)
            frozen = frozen.model_copy(update={"generation": generation})
            situation = await self.assess(frozen, redo=redo)
            review = situation.review
            if situation.settled:
                return situation.plan(review)
            if review.draft and review.draft.complete:
                return situation.plan(await self.archive.save(review))
            drafter = Drafter(
                situation,
                self.require_model(),
                self.archive,
                budget=self.budget,
                max_parts=self.max_parts,
                on_progress=on_progress,
            )
            await drafter.run()
            return situation.plan(drafter.review)

    async def commit(self, plan: Plan, *, allow_empty: bool) -> Receipt:
        await self._planned(plan)  # So that a forged plan takes no lock.
        async with (
            self.archive.session_lock(plan.session_id),
            self.archive.workspace_lock(plan.workspace_id),
        ):
            await self.landing.recover_locked(plan.workspace_id)
            review, draft = await self._planned(plan)
            if draft is None:
                return review.receipt()
            if ended := await self._without_a_write(review, draft, allow_empty):
                return (await self.archive.save(ended)).receipt()
            return (await self.landing.commit(review)).receipt()

    async def _without_a_write(
        self, review: Review, draft: Draft, allow_empty: bool
    ) -> Review | None:
        """How the review ends, unless memory is to be written."""
        generation = await self.landing.read(review.workspace)
        try:
            await self.pipeline.consolidator.recheck(_pin(review, generation))
        except SessionRefused as refusal:
            what = "is live again" if refusal.code == "live" else "changed after it was frozen"
            return review.ended("source-changed", detail=f"the Session {what}")
        if draft.total and generation.revision != draft.expected:
            return review.ended("target-conflict", detail=MEMORY_MOVED)
        if not draft.changes:
            return review.settled("no-change", no_change_cause(draft))
        if empties(generation.records, draft.changes) and not allow_empty:
            return review.ended("invalid-proposal", "empties-workspace").wasted()
        return None

    async def discard(self, plan: Plan) -> Receipt:
        await self._planned(plan)
        async with self.archive.session_lock(plan.session_id):
            await self.recover_session(plan.session_id)
            review, draft = await self._planned(plan)
            if draft:
                review = review.ended("cancelled", "discarded").but(draft=None)
                await self.archive.save(review)
            return review.receipt()

    async def _planned(self, plan: Plan) -> tuple[Review, Draft | None]:
        """The stored review of a plan, and its draft unless it is settled. Raises StalePlan."""
        if not isinstance(plan, Plan):
            raise TypeError(f"expected a Plan from propose(), not a {type(plan).__name__}")
        review = await self.archive.get(plan.review_id)
        if review and (review.header.id, review.workspace.id) == (
            plan.session_id,
            plan.workspace_id,
        ):
            draft = review.draft
            if plan.plan_id == review.settled_plan:
                return review, None
            if (
                draft
                and draft.complete
                and (draft.plan_id, draft.changes) == (plan.plan_id, plan.changes)
            ):
                return review, draft
        raise StalePlan("the plan was altered, discarded or replaced by a newer one; propose again")

    async def reviewed(self, review_id: str) -> Review:
        review = await self.archive.get(review_id)
        if review is None or review.state is None:
            raise ReviewNotFound(f"no review has the id {review_id!r}")
        return review

    async def undo(self, review_id: str) -> Receipt:
        review = await self.reviewed(review_id)
        # No Session lock, which a model call may hold: a committed review is only ever undone.
        async with self.archive.workspace_lock(review.workspace.id):
            await self.landing.recover_locked(review.workspace.id)
            review = await self.reviewed(review_id)
            if review.state == "committed":
                review = await self.landing.undo(review)
            elif review.state != "undone":
                raise NothingToUndo(f"{review_id} changed nothing: its state is {review.state}")
            return review.receipt()


def _pin(review: Review, generation: Generation) -> FrozenInput:
    """Enough of the frozen input for `recheck`, so that a held plan keeps no log in memory."""
    return FrozenInput(
        review_id=review.review_id,
        consolidator_version=review.consolidator_version,
        session_id=review.header.id,
        header=review.header,
        source_revision=review.source_revision,
        events=EventLog(),
        workspace=review.workspace,
        generation=generation,
    )
