"""Choosing the Sessions of a batch. Writes nothing and calls no model."""

from collections.abc import Sequence
from dataclasses import dataclass, field

from coldsnap.consolidation.review import Review
from coldsnap.consolidation.situation import Situation
from coldsnap.consolidation.workflow import Workflow
from coldsnap.ports.clock import now
from coldsnap.ports.errors import ColdsnapError, PipelineClosed, SessionRefused
from coldsnap.ports.plans import Preview, Skipped
from coldsnap.ports.results import CatalogRow
from coldsnap.ports.review_errors import StalePlan
from coldsnap.ports.tasks import open_tasks

_SIDE_BY_SIDE = 4


def skipped_for(session_id: str, error: ColdsnapError) -> Skipped:
    if isinstance(error, PipelineClosed):
        raise error
    failed = not isinstance(error, SessionRefused | StalePlan)
    return Skipped(session_id=session_id, reason=error.code, failed=failed, detail=str(error))


@dataclass
class Survey:
    workflow: Workflow
    idle: float
    limit: int | None
    max_failures: int
    chosen: list[Preview] = field(default_factory=list)
    skipped: list[Skipped] = field(default_factory=list)
    _reviews: dict[str, dict[str, Review]] = field(default_factory=dict)

    async def take(self, rows: Sequence[CatalogRow]) -> None:
        """`rows` are oldest first."""
        waiting = []
        for row in rows:
            try:
                if reason := self._from_the_row(row) or await self._from_its_receipt(row):
                    self._skip(row, reason)
                else:
                    waiting.append(row)
            except ColdsnapError as error:
                self.skipped.append(skipped_for(row.session_id, error))
        # Sessions that always fail must not fill the limit for ever.
        waiting.sort(key=self._often_tried)
        position = 0
        while position < len(waiting) and len(self.chosen) != self.limit:
            room = _SIDE_BY_SIDE if self.limit is None else self.limit - len(self.chosen)
            group = waiting[position : position + min(room, _SIDE_BY_SIDE)]
            position += len(group)
            async with open_tasks() as tasks:
                for row in group:
                    tasks.start_soon(self._look_at, row)
        for row in waiting[position:]:
            self._skip(row, "limit")

    def _skip(self, row: CatalogRow, reason: str) -> None:
        self.skipped.append(Skipped(session_id=row.session_id, reason=reason))

    def _often_tried(self, row: CatalogRow) -> bool:
        receipt = row.latest_receipt
        return receipt is not None and receipt.current and receipt.attempt >= self.max_failures

    def _from_the_row(self, row: CatalogRow) -> str | None:
        if not row.eligible:
            return row.reason
        if row.subagent:
            return "subagent"
        if row.modified_at is None:
            return "not-idle" if self.idle else None
        # A write that seems to lie in the future is not idle, unless no wait was asked for.
        return "not-idle" if self.idle and now() - row.modified_at < self.idle * 1000 else None

    async def _from_its_receipt(self, row: CatalogRow) -> str | None:
        """Spares most Sessions a freeze, where the pipeline was given the receipts."""
        receipt, workspace_id = row.latest_receipt, row.workspace_id
        if receipt is None or not receipt.current or workspace_id is None:
            return None
        if receipt.state in ("committed", "undone"):
            return "undone" if receipt.state == "undone" else "already-reviewed"
        if receipt.state != "no-change":
            return None
        if workspace_id not in self._reviews:
            reviews = await self.workflow.archive.of_workspace(workspace_id)
            self._reviews[workspace_id] = {review.review_id: review for review in reviews}
        review = self._reviews[workspace_id].get(receipt.review_id)
        return "already-reviewed" if review and review.cause != "no-evidence" else None

    async def _look_at(self, row: CatalogRow) -> None:
        try:
            frozen = await self.workflow.freeze(row.session_id)
            situation = await self.workflow.assess(frozen, redo=False)
            if reason := self._from_its_reviews(situation):
                self._skip(row, reason)
            else:
                self.chosen.append(await self.workflow.preview(situation))
        except ColdsnapError as error:
            self.skipped.append(skipped_for(row.session_id, error))

    def _from_its_reviews(self, situation: Situation) -> str | None:
        review = situation.review
        if not situation.settled:
            costs_more = review.draft is not None and not review.draft.complete
            return (
                "keeps-failing"
                if costs_more and review.paid_failures >= self.max_failures
                else None
            )
        if review.cause in ("no-evidence", "in-doubt"):
            return review.cause
        return "undone" if review.set_aside else "already-reviewed"
