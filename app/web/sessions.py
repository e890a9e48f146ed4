"""What a viewer can ask of Sessions and reviews, and the checks that come first.

It knows nothing of HTTP. Whatever a viewer may not see is answered exactly as if it did not exist.
"""

from collections import Counter
from collections.abc import AsyncIterator, Callable, Iterator, Sequence
from contextlib import asynccontextmanager, contextmanager, suppress
from hashlib import sha256
from typing import get_args

from coldsnap.consolidation import Plan, Progress, Receipt, Reviewer, ReviewNotFound, Service
from coldsnap.consolidation.standing import DAMAGE, Standing, Standings
from coldsnap.evidence.values import Turn
from coldsnap.memory import GLOBAL
from coldsnap.pipeline import Pipeline
from coldsnap.ports import (
    BackendError,
    Catalog,
    CatalogRow,
    ColdsnapError,
    SessionRefused,
)
from coldsnap.ports.results import Reason
from coldsnap.ports.sources import AdviceTable, Source
from coldsnap.reasons import advice_for_kind
from coldsnap.sources import KINDS
from coldsnap.web.access import RequestRefused, Viewer, require
from coldsnap.web.errors import DAMAGED_LOGS, MODEL_FAILURES
from coldsnap.web.memory import MemoryService

_MAX_KNOWN_REVIEWS = 65_536


class SessionService:
    def __init__(
        self,
        pipeline: Pipeline,
        memory: MemoryService | None,
        *,
        max_proposals: int,
        max_plans: int,
    ) -> None:
        self._pipeline = pipeline
        self._memory = memory
        self._standings = Standings(memory.reviewer) if memory else None
        self._free_slots = max_proposals
        self._max_plans = max_plans
        self._plans: dict[str, Plan] = {}  # Oldest first.
        self._review_workspaces: dict[str, str] = {}
        self.has_model = memory is not None and memory.reviewer.has_model

    @property
    def memory(self) -> MemoryService:
        if self._memory is None:
            raise RequestRefused("reviewer-missing")
        return self._memory

    @property
    def _reviewer(self) -> Reviewer:
        return self.memory.reviewer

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
        if review_id not in self._review_workspaces and self._memory:
            with suppress(ReviewNotFound):
                workspace_id = (await self._reviewer.receipt(review_id)).workspace_id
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

    async def turns(self, viewer: Viewer, review_id: str) -> Sequence[Turn]:
        """Those that the review cites, as far as its Session still holds them."""
        require(viewer.may_review)
        session_id = (await self.memory.receipt(viewer, review_id)).session_id
        async with self._reading(viewer, session_id) as workspace_id:
            frozen = await self._pipeline.consolidator.prepare(session_id)
        if workspace_id not in (None, frozen.workspace.id):
            raise RequestRefused("not-found")
        return await self._reviewer.cited_turns(review_id, frozen)

    async def propose(
        self, viewer: Viewer, session_id: str, redo: bool, on_progress: Callable[[Progress], None]
    ) -> Plan:
        """Cancelling ends the model call. No plan is held then."""
        require(viewer.may_review)
        if not self._reviewer.has_model:
            raise RequestRefused("model-missing")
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

    async def approve(
        self, viewer: Viewer, plan_id: str, allow_empty: bool, only: Sequence[str] | None
    ) -> Receipt:
        """The plan stays held, so that a repeated approval gets the same receipt."""
        plan = self._held(viewer, plan_id)
        if not {change.name for change in (*plan.changes, *plan.held_back_changes)} >= {
            *(only or ())
        }:
            raise RequestRefused("bad-request")
        whole = only is None or all(change.name in only for change in plan.changes)
        if plan.empties_workspace and whole and not allow_empty:
            raise RequestRefused("empties-workspace")
        async with self.memory.changing(viewer, plan.workspace_id):
            receipt = await self._reviewer.commit(plan, allow_empty=allow_empty, only=only)
        if receipt.state in ("committed", "no-change", "undone", "declined"):
            return receipt
        if receipt.cause == "empties-workspace":
            raise RequestRefused("empties-workspace")
        if receipt.state in ("source-changed", "target-conflict"):
            raise RequestRefused(receipt.state, free=await self._is_free(plan))
        if receipt.state != "internal-error":  # Of a later attempt, after this plan was undone.
            raise RequestRefused("stale-plan")
        if names := await self.in_the_way(viewer, plan):
            raise RequestRefused("unreadable-record", names=names)
        raise BackendError(f"{receipt.review_id} ended as {receipt.state}: {receipt.detail}")

    async def in_the_way(self, viewer: Viewer, plan: Plan) -> list[str]:
        """The plan's records whose files cannot be read."""
        names = [change.name for change in plan.changes]
        unreadable = await self.memory.unreadable(viewer, plan.workspace_id) if names else ()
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

    def _held(self, viewer: Viewer, plan_id: str) -> Plan:
        require(viewer.may_review)
        plan = self._plans.get(plan_id)
        if plan is None or not viewer.sees(plan.workspace_id):
            raise RequestRefused("plan-not-found")
        return plan

    async def _required_workspace(self, viewer: Viewer, session_id: str) -> str | None:
        if viewer.workspaces == "all":
            return None
        for row in (await self._pipeline.catalog.list()).sessions:
            if row.session_id == session_id and viewer.sees(row.workspace_id):
                return row.workspace_id
        raise RequestRefused("not-found")

    @contextmanager
    def _slot(self) -> Iterator[None]:
        if not self._free_slots:
            raise RequestRefused("busy")
        self._free_slots -= 1
        try:
            yield
        finally:
            self._free_slots += 1


class Overview:
    """What the page says around the list: the viewer's rights, the sources' health, the service."""

    def __init__(
        self,
        sessions: SessionService,
        memory: MemoryService | None,
        sources: Sequence[Source],
        *,
        advice: AdviceTable,
        service: Service | None,
        notice: str | None,
    ) -> None:
        self._sessions, self._memory, self._sources = sessions, memory, sources
        self._advice, self._service, self._notice = advice, service, notice
        self._had_sessions: set[str] = set()
        self._emptied: set[str] = set()

    def viewer(self, viewer: Viewer) -> dict[str, object]:
        sees_global = self._memory and self._memory.sees(viewer, GLOBAL.id)
        return {
            "mayReview": viewer.may_review,
            "mayEdit": viewer.may_edit,
            "mayForget": viewer.may_forget,
            "hasMemory": self._memory is not None,
            "hasModel": self._sessions.has_model,
            "globalId": GLOBAL.id if sees_global else None,
            "notice": self._notice,
            "reasons": _reasons(self._advice),
            "sources": {source.kind: self._described(source.kind) for source in self._sources},
            "causes": {code: words._asdict() for code, words in MODEL_FAILURES.items()},
            "damage": {code: words._asdict() for code, words in DAMAGED_LOGS.items()},
        }

    def _described(self, kind: str) -> dict[str, object]:
        reasons = _reasons(advice_for_kind(self._sources, kind))
        return {"title": KINDS[kind].title if kind in KINDS else kind, "reasons": reasons}

    def note(self, catalog: Catalog) -> None:
        """A home whose folder of Sessions was moved looks like a new one, but for its past."""
        listed = {row.source for row in catalog.sessions}
        self._had_sessions |= listed
        self._emptied = self._had_sessions - listed - {each.kind for each in catalog.unavailable}

    async def status(self, viewer: Viewer) -> dict[str, object]:
        """What is counted over all Workspaces is for a viewer of all."""
        standings = await self._sessions.standings(viewer)
        sees_all = viewer.workspaces == "all"
        passed_over = Counter[str]()
        for source in self._sources if sees_all else ():
            if source.diagnostics:
                passed_over[source.kind] += len(source.diagnostics.passed_over())
        service = self._service if sees_all else None
        return {
            "sessions": {key: each.model_dump(by_alias=True) for key, each in standings.items()},
            "passedOver": +passed_over,
            "emptied": sorted(self._emptied & passed_over.keys()),
            "staleCopies": bool(self._memory and self._memory.copies_are_stale(viewer)),
            "service": service and service.status().model_dump(by_alias=True),
        }


def _reasons(advice: AdviceTable) -> dict[str, dict[str, str]]:
    return {code: advice[code]._asdict() for code in get_args(Reason)}
