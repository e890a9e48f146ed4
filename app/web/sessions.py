"""What a viewer can ask of Sessions and reviews, and the checks that come first.

It knows nothing of HTTP. Whatever a viewer may not see is answered exactly as if it did not exist.
"""

from collections.abc import AsyncIterator, Callable, Iterator, Sequence
from contextlib import asynccontextmanager, contextmanager, suppress
from hashlib import sha256
from typing import TypeVar

from coldsnap.consolidation import Change, Plan, Progress, Receipt, Reviewer, ReviewNotFound
from coldsnap.consolidation.standing import DAMAGE, Standing, Standings
from coldsnap.consolidation.tidy import Merge, TidyPlan
from coldsnap.evidence.values import Turn
from coldsnap.journal.changes import deletes_everything
from coldsnap.journal.review import Review
from coldsnap.memory import GLOBAL, LogEntry
from coldsnap.pipeline import Pipeline
from coldsnap.ports import BackendError, Catalog, CatalogRow, ColdsnapError, SessionRefused
from coldsnap.ports.model import ModelError
from coldsnap.runtime.threads import run_blocking
from coldsnap.web.access import Aliases, RequestRefused, Viewer, require, without_directories
from coldsnap.web.errors import log, words_for
from coldsnap.web.memory import MemoryService

Held = TypeVar("Held", Plan, TidyPlan)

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
        self._plans: dict[str, Plan | TidyPlan] = {}  # Oldest first.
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
        session_id = (await self.memory.stored_receipt(viewer, review_id)).session_id
        async with self._reading(viewer, session_id) as workspace_id:
            frozen = await self._pipeline.consolidator.prepare(session_id)
        if workspace_id not in (None, frozen.workspace.id):
            raise RequestRefused("not-found")
        turns = await self._reviewer.cited_turns(review_id, frozen)
        return await run_blocking(without_directories, turns, frozen.header.cwd)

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
        return await self._offer(viewer, plan)

    async def waiting(self, viewer: Viewer) -> list[Plan]:
        require(viewer.may_review)
        return [each for each in await self._reviewer.waiting() if viewer.sees(each.workspace_id)]

    async def reopen(self, viewer: Viewer, review_id: str) -> Plan:
        """A waiting plan as it was stored. That needs neither a model nor its Session."""
        plan = next((p for p in await self.waiting(viewer) if p.review_id == review_id), None)
        if plan is None:
            raise RequestRefused("plan-not-found")
        manager, workspace = await self.memory.open(viewer, plan.workspace_id)
        records = [each.record for each in (await manager.read(workspace)).records]
        update = {"empties_workspace": deletes_everything(records, plan.changes)}
        return await self._offer(viewer, plan.model_copy(update=update))

    async def tidy(
        self, viewer: Viewer, workspace_id: str, on_progress: Callable[[Progress], None]
    ) -> TidyPlan:
        """Cancelling ends the model call."""
        require(viewer.may_review and viewer.may_edit)
        _, workspace = await self.memory.open(viewer, workspace_id)
        if workspace.id == GLOBAL.id:
            raise RequestRefused("bad-request")
        try:
            with self._slot():
                plan = await self._reviewer.tidier.propose(workspace, on_progress=on_progress)
        except ModelError as error:
            if error.cause != "content-refused":
                raise
            log.warning("tidying was refused: %s", error)  # Only records were sent.
            raise RequestRefused("provider-failed", **words_for("memory-refused")) from None
        if plan.failure:
            log.warning("tidying stopped early: %s", plan.failure)
        self._hold(plan.plan_id, plan)
        aliases = await self.memory.aliases(viewer, workspace_id, _changes_of(plan))
        merges = [
            Merge(name=aliases.name(each.name), changes=aliases.changes(each.changes))
            for each in plan.merges
        ]
        return plan.model_copy(update={"merges": merges, "left_out": aliases.names(plan.left_out)})

    async def merge(
        self, viewer: Viewer, plan_id: str, only: Sequence[str] | None
    ) -> LogEntry | None:
        require(viewer.may_edit)
        plan = self._held(viewer, plan_id, TidyPlan)
        aliases = await self.memory.aliases(viewer, plan.workspace_id, _changes_of(plan))
        only = _chosen(only, aliases, plan.merges)
        async with self.memory.changing(viewer, plan.workspace_id):
            entry = await self._reviewer.tidier.commit(plan, only=only)
        return entry and aliases.entry(entry)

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

    async def _offer(self, viewer: Viewer, plan: Plan) -> Plan:
        """The plan, under an id that names its revision of the Session too.

        A Reviewer's id outlives a revision that adds no turn. Held under that, a later proposal
        would make a stale approval good.
        """
        plan_id = "plan-" + sha256(f"{plan.review_id} {plan.plan_id}".encode()).hexdigest()[:32]
        self._hold(plan_id, plan)
        review = await self._reviewer.manager.journal.get(plan.review_id)
        cwd = review.header.cwd if isinstance(review, Review) else None
        turns = await run_blocking(without_directories, plan.turns, cwd)
        update = {"plan_id": plan_id, "turns": turns}
        return await self.memory.shown(viewer, plan.model_copy(update=update))

    def _hold(self, plan_id: str, plan: Plan | TidyPlan) -> None:
        self._plans.pop(plan_id, None)
        self._plans[plan_id] = plan
        if len(self._plans) > self._max_plans:
            del self._plans[next(iter(self._plans))]

    async def approve(
        self, viewer: Viewer, plan_id: str, allow_empty: bool, only: Sequence[str] | None
    ) -> Receipt:
        """The plan stays held, so that a repeated approval gets the same receipt."""
        plan = self._held(viewer, plan_id, Plan)
        offered = *plan.changes, *plan.held_back_changes
        aliases = await self.memory.aliases(viewer, plan.workspace_id, offered)
        only = _chosen(only, aliases, offered)
        whole = only is None or all(change.name in only for change in plan.changes)
        if plan.empties_workspace and whole and not allow_empty:
            raise RequestRefused("empties-workspace")
        async with self.memory.changing(viewer, plan.workspace_id):
            receipt = await self._reviewer.commit(plan, allow_empty=allow_empty, only=only)
        if receipt.state in ("committed", "no-change", "undone", "declined"):
            return aliases.review(receipt)
        if receipt.cause == "empties-workspace":
            raise RequestRefused("empties-workspace")
        if receipt.state in ("source-changed", "target-conflict"):
            raise RequestRefused(receipt.state, free=await self.is_free(plan))
        if receipt.state != "internal-error":  # Of a later attempt, after this plan was undone.
            raise RequestRefused("stale-plan")
        if names := await self.in_the_way(viewer, aliases.review(plan)):
            raise RequestRefused("unreadable-record", names=names)
        raise BackendError(f"{receipt.review_id} ended as {receipt.state}: {receipt.detail}")

    async def in_the_way(self, viewer: Viewer, plan: Plan) -> list[str]:
        """The plan's records whose files cannot be read."""
        unreadable = await self.memory.unreadable(viewer, plan.workspace_id) if plan.changes else ()
        return [change.name for change in plan.changes if change.name in unreadable]

    async def is_free(self, plan: Plan) -> bool:
        """Whether the stored answers still do, so that proposing again asks no model."""
        with suppress(ColdsnapError):
            preview = await self._reviewer.preview(plan.session_id, redo=True)
            return preview.workspace_id == plan.workspace_id and not preview.requests
        return False

    async def discard(self, viewer: Viewer, plan_id: str) -> Receipt:
        plan = self._held(viewer, plan_id, Plan)
        receipt = await self._reviewer.discard(plan)
        self._plans.pop(plan_id, None)
        return await self.memory.shown(viewer, receipt)

    def _held(self, viewer: Viewer, plan_id: str, kind: type[Held]) -> Held:
        require(viewer.may_review)
        plan = self._plans.get(plan_id)
        if not isinstance(plan, kind) or not viewer.sees(plan.workspace_id):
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


def _changes_of(plan: TidyPlan) -> list[Change]:
    return [change for merge in plan.merges for change in merge.changes]


def _chosen(
    only: Sequence[str] | None, aliases: Aliases, offered: Sequence[Change | Merge]
) -> list[str] | None:
    if only is None:
        return None
    names = [aliases.stored(name) for name in only]
    if not {each.name for each in offered}.issuperset(names):
        raise RequestRefused("bad-request")
    return names
