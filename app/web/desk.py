"""What a viewer can ask for, and the checks that come first. It knows nothing of HTTP.

Whatever a viewer may not see is answered exactly as if it did not exist.
"""

import re
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from hashlib import sha256

from coldsnap.consolidation import (
    Plan,
    Progress,
    Receipt,
    Reviewer,
    ReviewNotFound,
    WorkspaceMemory,
)
from coldsnap.pipeline import Pipeline
from coldsnap.ports import (
    BackendError,
    CatalogRow,
    SessionRefused,
    UnsupportedFormat,
    WorkspaceUnavailable,
)
from coldsnap.web.errors import Refusal
from coldsnap.web.viewer import Viewer

_REVIEW_ID = re.compile(r"review-[0-9a-f]{64}")
_MAX_HOMES = 65_536


class Desk:
    def __init__(
        self, pipeline: Pipeline, reviewer: Reviewer | None, *, max_proposals: int, max_plans: int
    ) -> None:
        self._pipeline = pipeline
        self._given_reviewer = reviewer
        self._free_slots = max_proposals
        self._max_plans = max_plans
        self._plans: dict[str, Plan] = {}  # Oldest first.
        self._homes: dict[str, str] = {}
        self.has_memory = reviewer is not None
        self.has_model = reviewer is not None and reviewer.has_model

    @property
    def _reviewer(self) -> Reviewer:
        if self._given_reviewer is None:
            raise Refusal("reviewer-missing")
        return self._given_reviewer

    async def sessions(self, viewer: Viewer) -> Sequence[CatalogRow]:
        rows = (await self._pipeline.catalog.list()).sessions
        if (seen := viewer.workspaces) == "all":
            return rows
        return await self._without_foreign_receipts(
            viewer, [row for row in rows if row.workspace_id in seen]
        )

    async def _without_foreign_receipts(
        self, viewer: Viewer, rows: list[CatalogRow]
    ) -> list[CatalogRow]:
        """A receipt of an earlier revision may be from when the id was another Workspace's."""
        for position, row in enumerate(rows):
            receipt = row.latest_receipt
            if not receipt or receipt.current:
                continue
            if not viewer.sees(await self._home_of(receipt.review_id)):
                rows[position] = row.model_copy(update={"latest_receipt": None})
        return rows

    async def _home_of(self, review_id: str) -> str | None:
        """The Workspace of a review, which never changes. None if that cannot be learned."""
        if review_id not in self._homes and self._given_reviewer:
            with suppress(ReviewNotFound, UnsupportedFormat):
                home = (await self._given_reviewer.receipt(review_id)).workspace_id
                if len(self._homes) >= _MAX_HOMES:
                    self._homes.clear()
                self._homes[review_id] = home
        return self._homes.get(review_id)

    async def memory(
        self, viewer: Viewer, workspace_id: str
    ) -> tuple[WorkspaceMemory, Sequence[Receipt]]:
        reviewer = self._reviewer
        if not viewer.sees(workspace_id):
            raise Refusal("workspace-not-found")
        try:
            return await reviewer.memory_of(workspace_id), await reviewer.receipts(workspace_id)
        except WorkspaceUnavailable:
            raise Refusal("workspace-not-found") from None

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

    async def propose(
        self, viewer: Viewer, session_id: str, redo: bool, on_progress: Callable[[Progress], None]
    ) -> Plan:
        """Cancelling ends the model call. No plan is held then."""
        _require_review(viewer)
        if not self._reviewer.has_model:
            raise Refusal("model-missing")
        with self._slot():
            # The listing only says which Workspace to insist on. The freeze decides.
            workspace_id = await self._workspace_to_insist_on(viewer, session_id)
            try:
                plan = await self._reviewer.propose(
                    session_id, workspace_id=workspace_id, redo=redo, on_progress=on_progress
                )
            except (SessionRefused, BackendError):
                # If the Session has just left the viewer's sight, even the reason says too much.
                await self._workspace_to_insist_on(viewer, session_id)
                raise
        return self._hold(plan)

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
        receipt = await self._reviewer.commit(plan, allow_empty=allow_empty)
        if receipt.state in ("committed", "no-change", "undone"):
            return receipt
        if receipt.state in ("source-changed", "target-conflict"):
            raise Refusal(receipt.state)
        if receipt.state != "internal-error":  # Of a later attempt, after this plan was undone.
            raise Refusal("stale-plan")
        raise BackendError(f"{receipt.review_id} ended as {receipt.state}: {receipt.detail}")

    async def discard(self, viewer: Viewer, plan_id: str) -> Receipt:
        plan = self._held(viewer, plan_id)
        receipt = await self._reviewer.discard(plan)
        self._plans.pop(plan_id, None)
        return receipt

    async def undo(self, viewer: Viewer, review_id: str) -> Receipt:
        _require_review(viewer)
        await self.receipt(viewer, review_id)
        return await self._reviewer.undo(review_id)

    def _held(self, viewer: Viewer, plan_id: str) -> Plan:
        _require_review(viewer)
        plan = self._plans.get(plan_id)
        if plan is None or not viewer.sees(plan.workspace_id):
            raise Refusal("plan-not-found")
        return plan

    async def _workspace_to_insist_on(self, viewer: Viewer, session_id: str) -> str | None:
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


def _require_review(viewer: Viewer) -> None:
    if not viewer.may_review:
        raise Refusal("forbidden")
