"""What a viewer can ask of Sessions and reviews, and the checks that come first.

It knows nothing of HTTP. Whatever a viewer may not see is answered exactly as if it did not exist.
"""

import re
from collections.abc import AsyncIterator, Callable, Iterator, Sequence
from contextlib import asynccontextmanager, contextmanager, suppress
from hashlib import sha256

from coldsnap.consolidation import Plan, Progress, Receipt, Reviewer, ReviewNotFound
from coldsnap.consolidation.citations import cited_turns
from coldsnap.consolidation.standing import DAMAGE, Standing, Standings
from coldsnap.evidence.values import Turn
from coldsnap.pipeline import Pipeline
from coldsnap.ports import (
    BackendError,
    Catalog,
    CatalogRow,
    ColdsnapError,
    SessionRefused,
    UnsupportedFormat,
)
from coldsnap.web.access import Refusal, Viewer, require
from coldsnap.web.memory import MemoryService

_REVIEW_ID = re.compile(r"review-[0-9a-f]{64}")
_MAX_KNOWN_REVIEWS = 65_536


class ReviewService:
    def __init__(
        self,
        pipeline: Pipeline,
        reviewer: Reviewer | None,
        memory: MemoryService | None,
        *,
        max_proposals: int,
        max_plans: int,
    ) -> None:
        self._pipeline = pipeline
        self._given_reviewer = reviewer
        self._given_memory = memory
        self._standings = Standings(reviewer) if reviewer else None
        self._free_slots = max_proposals
        self._max_plans = max_plans
        self._plans: dict[str, Plan] = {}  # Oldest first.
        self._review_workspaces: dict[str, str] = {}
        self.has_model = reviewer is not None and reviewer.has_model

    @property
    def _reviewer(self) -> Reviewer:
        if self._given_reviewer is None:
            raise Refusal("reviewer-missing")
        return self._given_reviewer

    @property
    def _memory(self) -> MemoryService:
        if self._given_memory is None:
            raise Refusal("reviewer-missing")
        return self._given_memory

    async def sessions(self, viewer: Viewer) -> Catalog:
        catalog = await self._pipeline.catalog.list()
        if (seen := viewer.workspaces) == "all":
            return catalog
        rows = [row for row in catalog.sessions if row.workspace_id in seen]
        rows = await self._without_foreign_receipts(viewer, rows)
        return catalog.model_copy(update={"sessions": tuple(rows)})

    async def _without_foreign_receipts(
        self, viewer: Viewer, rows: list[CatalogRow]
    ) -> list[CatalogRow]:
        """A receipt of an earlier revision may be from when the id was another Workspace's."""
        for position, row in enumerate(rows):
            receipt = row.latest_receipt
            if not receipt or receipt.current:
                continue
            if not viewer.sees(await self._workspace_of(receipt.review_id)):
                rows[position] = row.model_copy(update={"latest_receipt": None})
        return rows

    async def _workspace_of(self, review_id: str) -> str | None:
        """The Workspace of a review, which never changes. None if that cannot be learned."""
        if review_id not in self._review_workspaces and self._given_reviewer:
            with suppress(ReviewNotFound, UnsupportedFormat):
                workspace_id = (await self._given_reviewer.receipt(review_id)).workspace_id
                if len(self._review_workspaces) >= _MAX_KNOWN_REVIEWS:
                    self._review_workspaces.clear()
                self._review_workspaces[review_id] = workspace_id
        return self._review_workspaces.get(review_id)

    async def standings(self, viewer: Viewer) -> dict[str, Standing]:
        if self._standings is None:
            return {}
        seen = None if viewer.workspaces == "all" else viewer.workspaces
        return {
            session_id: each
            for session_id, each in (await self._standings.of(seen)).items()
            if each.review is None or viewer.sees(each.review.workspace_id)
        }

    async def receipt(self, viewer: Viewer, review_id: str) -> Receipt:
        reviewer = self._reviewer
        try:
            if _REVIEW_ID.fullmatch(review_id):
                receipt = await reviewer.receipt(review_id)
                if viewer.sees(receipt.workspace_id):
                    return receipt
        except UnsupportedFormat:
            if viewer.workspaces == "all":  # Nobody can say whose it is.
                raise
        raise Refusal("review-not-found")

    async def turns(self, viewer: Viewer, review_id: str) -> Sequence[Turn]:
        """Those that the review cites, as far as its Session still holds them."""
        require(viewer.may_review)
        session_id = (await self.receipt(viewer, review_id)).session_id
        async with self._reading(viewer, session_id) as workspace_id:
            frozen = await self._pipeline.consolidator.prepare(session_id)
        if workspace_id not in (None, frozen.workspace.id):
            raise Refusal("not-found")
        return await cited_turns(self._reviewer, review_id, frozen)

    async def propose(
        self, viewer: Viewer, session_id: str, redo: bool, on_progress: Callable[[Progress], None]
    ) -> Plan:
        """Cancelling ends the model call. No plan is held then."""
        require(viewer.may_review)
        if not self._reviewer.has_model:
            raise Refusal("model-missing")
        with self._slot():
            async with self._reading(viewer, session_id) as workspace_id:
                plan = await self._reviewer.propose(
                    session_id, workspace_id=workspace_id, redo=redo, on_progress=on_progress
                )
        return self._hold(plan)

    @asynccontextmanager
    async def _reading(self, viewer: Viewer, session_id: str) -> AsyncIterator[str | None]:
        """Around a freeze, which decides. The listing only says which Workspace to insist on."""
        workspace_id = await self._required_workspace(viewer, session_id)
        try:
            yield workspace_id
        except (SessionRefused, BackendError) as error:
            # If the Session has just left the viewer's sight, even the reason says too much.
            await self._required_workspace(viewer, session_id)
            if self._standings and isinstance(error, DAMAGE):
                self._standings.suspect(session_id)
            raise

    def _hold(self, plan: Plan) -> Plan:
        """The plan, under an id that names its revision of the Session too.

        A Reviewer's id outlives a revision that adds no turn. Held under that, a later proposal
        would make a stale approval good.
        """
        plan_id = "plan-" + sha256(f"{plan.review_id} {plan.plan_id}".encode()).hexdigest()[:32]
        self._plans.pop(plan_id, None)
        self._plans[plan_id] = plan
        if len(self._plans) > self._max_plans:
            del self._plans[next(iter(self._plans))]
        return plan.model_copy(update={"plan_id": plan_id})

    async def approve(self, viewer: Viewer, plan_id: str, allow_empty: bool) -> Receipt:
        """The plan stays held, so that a repeated approval gets the same receipt."""
        plan = self._held(viewer, plan_id)
        if plan.empties_workspace and not allow_empty:
            raise Refusal("empties-workspace")
        async with self._memory.changing(viewer, plan.workspace_id):
            receipt = await self._reviewer.commit(plan, allow_empty=allow_empty)
        if receipt.state in ("committed", "no-change", "undone"):
            return receipt
        if receipt.state in ("source-changed", "target-conflict"):
            raise Refusal(receipt.state, free=await self._is_free(plan))
        if receipt.state != "internal-error":  # Of a later attempt, after this plan was undone.
            raise Refusal("stale-plan")
        if names := await self.in_the_way(viewer, plan):
            raise Refusal("unreadable-record", names=names)
        raise BackendError(f"{receipt.review_id} ended as {receipt.state}: {receipt.detail}")

    async def in_the_way(self, viewer: Viewer, plan: Plan) -> list[str]:
        """The plan's records whose files cannot be read."""
        names = [change.name for change in plan.changes]
        unreadable = await self._memory.unreadable(viewer, plan.workspace_id) if names else ()
        return [name for name in names if name in unreadable]

    async def _is_free(self, plan: Plan) -> bool:
        """Whether the stored answers still do, so that proposing again asks no model."""
        with suppress(ColdsnapError):
            preview = await self._reviewer.preview(plan.session_id, redo=True)
            return preview.workspace_id == plan.workspace_id and not preview.requests
        return False

    async def discard(self, viewer: Viewer, plan_id: str) -> Receipt:
        plan = self._held(viewer, plan_id)
        receipt = await self._reviewer.discard(plan)
        self._plans.pop(plan_id, None)
        return receipt

    async def undo(self, viewer: Viewer, review_id: str) -> Receipt:
        require(viewer.may_review)
        receipt = await self.receipt(viewer, review_id)
        async with self._memory.changing(viewer, receipt.workspace_id):
            return await self._reviewer.undo(review_id)

    def _held(self, viewer: Viewer, plan_id: str) -> Plan:
        require(viewer.may_review)
        plan = self._plans.get(plan_id)
        if plan is None or not viewer.sees(plan.workspace_id):
            raise Refusal("plan-not-found")
        return plan

    async def _required_workspace(self, viewer: Viewer, session_id: str) -> str | None:
        if viewer.workspaces == "all":
            return None
        for row in (await self._pipeline.catalog.list()).sessions:
            if row.session_id == session_id and viewer.sees(row.workspace_id):
                return row.workspace_id
        raise Refusal("not-found")

    @contextmanager
    def _slot(self) -> Iterator[None]:
        if not self._free_slots:
            raise Refusal("busy")
        self._free_slots -= 1
        try:
            yield
        finally:
            self._free_slots += 1
